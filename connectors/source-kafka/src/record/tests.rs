use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::{Message, Timestamp};
use serde_json::{Value, json};
use tidemark_protocol::testing::{self, Recording};
use tidemark_protocol::{ColumnSize, StreamWriter};

use super::{Decoders, Encoder, stream};
use crate::config::OnBadMessage;
use crate::native::MessageWithHeaders;
use crate::payload::Decoder;

const TIME: &str = "2024-03-05T10:20:30.123000Z";
const MILLIS: i64 = 1_709_634_030_123;

impl MessageWithHeaders for OwnedMessage {
    fn raw_headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let headers = self.headers().into_iter().flat_map(Headers::iter);
        headers.map(|header| (header.key.as_bytes(), header.value))
    }
}

fn message(key: Option<&[u8]>, value: Option<&[u8]>) -> OwnedMessage {
    let timestamp = Timestamp::CreateTime(MILLIS);
    OwnedMessage::new(
        value.map(Vec::from),
        key.map(Vec::from),
        "orders".into(),
        timestamp,
        1,
        7,
        None,
    )
}

fn without_key(value: &[u8]) -> OwnedMessage {
    message(None, Some(value))
}

/// The settings of a read.
struct Read {
    decoders: Decoders,
    policy: OnBadMessage,
    is_keyed: bool,
    /// The fields in the catalog, or none for all of them.
    selected: &'static [&'static str],
}

impl Read {
    fn new(policy: OnBadMessage) -> Self {
        let decoders = Decoders {
            key: Decoder::TextOrBase64,
            value: Decoder::Json,
        };
        Self {
            decoders,
            policy,
            is_keyed: false,
            selected: &[],
        }
    }

    async fn run(self, messages: &[OwnedMessage]) -> Recording {
        let mut configured = stream("orders", &self.decoders, self.is_keyed)
            .unwrap()
            .configure();
        if !self.selected.is_empty() {
            let fields = configured.stream.json_schema["properties"]
                .as_object_mut()
                .unwrap();
            fields.retain(|name, _| self.selected.contains(&name.as_str()));
        }
        let settings = testing::settings(&json!({}));
        testing::read_stream(
            configured,
            &settings,
            &[],
            async |writer: &mut StreamWriter<()>| {
                let mut encoder =
                    Encoder::new(writer.configured(), self.decoders, self.policy, self.is_keyed)?;
                for message in messages {
                    let mut batch = writer.batches().empty();
                    encoder.push(message, &mut batch)?;
                    writer.send(batch).await?;
                }
                encoder.warn_of_bad_messages();
                Ok(())
            },
        )
        .await
    }
}

async fn read(messages: &[OwnedMessage]) -> Recording {
    Read::new(OnBadMessage::Fail).run(messages).await
}

fn column(recording: &Recording, field: &str) -> Value {
    recording
        .records
        .iter()
        .map(|record| record[field].clone())
        .collect()
}

#[track_caller]
fn assert_one(messages: &[String], part: &str) {
    assert!(messages.len() == 1 && messages[0].contains(part), "{messages:?}");
}

#[test]
fn a_topic_is_a_stream_whose_cursor_is_the_offset() {
    let decoders = Read::new(OnBadMessage::Fail).decoders;
    let by_offset = stream("orders", &decoders, false).unwrap();
    assert_eq!(by_offset.namespace, None);
    assert_eq!(
        json!(by_offset.supported_sync_modes),
        json!(["full_refresh", "incremental"])
    );
    assert!(by_offset.source_defined_cursor);
    assert_eq!(by_offset.default_cursor_field, ["offset"]);
    assert_eq!(by_offset.source_defined_primary_key, [["partition"], ["offset"]]);
    assert_eq!(
        by_offset.column_types["partition"].size,
        Some(ColumnSize::Integer {
            bits: 32,
            is_unsigned: false
        })
    );

    let by_key = stream("orders", &decoders, true).unwrap();
    assert_eq!(by_key.source_defined_primary_key, [["key_id"]]);
}

#[tokio::test]
async fn a_tombstone_is_a_record_with_its_key_and_a_deletion_time() {
    let messages = [Some(&b"1"[..]), None, Some(b"null")].map(|value| message(Some(b"k"), value));
    let recording = read(&messages).await;
    assert_eq!(column(&recording, "key_id"), json!(["k", "k", "k"]));
    assert_eq!(column(&recording, "value"), json!([1, null, null]));
    assert_eq!(
        column(&recording, "_ab_cdc_deleted_at"),
        json!([null, TIME, null])
    );
}

#[tokio::test]
async fn a_tombstone_without_a_valid_timestamp_still_deletes() {
    let timestamps = [Timestamp::NotAvailable, Timestamp::CreateTime(MILLIS * 1000)];
    let messages = timestamps.map(|timestamp| message(Some(b"k"), None).set_timestamp(timestamp));
    let recording = read(&messages).await;
    assert_eq!(column(&recording, "timestamp"), json!([null, null]));
    for record in &recording.records {
        assert!(record["_ab_cdc_deleted_at"].is_string(), "{record}");
    }
}

#[tokio::test]
async fn a_null_value_without_a_key_deletes_nothing() {
    let expected = json!({"topic": "orders", "partition": 1, "offset": 7, "timestamp": TIME, "key": null,
        "key_id": null, "headers": [], "value": null, "_ab_cdc_deleted_at": null});
    assert_eq!(read(&[message(None, None)]).await.records, [expected]);
}

#[tokio::test]
async fn different_keys_never_share_a_key_id() {
    let keys: [&[u8]; 5] = [b"", "ключ".as_bytes(), b"\xff", b"base64:/w==", b"a\0"];
    let recording = read(&keys.map(|key| message(Some(key), Some(b"1")))).await;
    let expected = json!([
        "",
        "ключ",
        "base64:/w==",
        "base64:YmFzZTY0Oi93PT0=",
        "base64:YQA="
    ]);
    assert_eq!(column(&recording, "key_id"), expected);
}

#[tokio::test]
async fn headers_keep_their_order_and_their_repeated_names() {
    let mut headers = OwnedHeaders::new();
    for value in [Some(&b"a"[..]), Some(b"\xff"), None] {
        headers = headers.insert(Header { key: "h", value });
    }
    let recording = read(&[without_key(b"1").replace_headers(Some(headers))]).await;
    let expected = [json!("a"), json!("base64:/w=="), json!(null)];
    let expected = expected.map(|value| json!({"key": "h", "value": value}));
    assert_eq!(recording.records[0]["headers"], json!(expected));
}

#[tokio::test]
async fn every_field_that_is_sent_is_discovered() {
    let read = Read::new(OnBadMessage::Keep);
    let schema = stream("orders", &read.decoders, false).unwrap().json_schema;
    let recording = read.run(&[without_key(b"not json")]).await;
    let [sent, discovered] = [&recording.records[0], &schema["properties"]].map(|object| {
        let mut names: Vec<_> = object.as_object().unwrap().keys().collect();
        names.sort();
        names
    });
    assert_eq!(sent, discovered);
}

#[tokio::test]
async fn a_field_that_is_not_selected_is_neither_decoded_nor_sent() {
    let read = Read {
        selected: &["offset", "key"],
        ..Read::new(OnBadMessage::Fail)
    };
    let recording = read.run(&[message(Some(b"k"), Some(b"not json"))]).await;
    assert_eq!(recording.records, [json!({"offset": 7, "key": "k"})]);
}

#[tokio::test]
async fn a_bad_message_is_kept_only_if_raw_value_is_selected() {
    let messages = [without_key(b"1"), without_key(b"not json")];
    let kept = Read::new(OnBadMessage::Keep).run(&messages).await;
    assert_eq!(column(&kept, "value"), json!([1, null]));
    assert_eq!(column(&kept, "raw_value"), json!([null, "bm90IGpzb24="]));
    assert_one(&kept.warnings, "1 bad message was kept as bytes");

    let narrow = Read {
        selected: &["value"],
        ..Read::new(OnBadMessage::Keep)
    };
    assert_one(&narrow.run(&messages).await.errors, "lacks `raw_value`");
}

#[tokio::test]
async fn bad_json_of_every_kind_can_be_skipped_and_is_counted() {
    let values: [&[u8]; 7] = [
        b"",
        b"\"\xff\"",
        b"{\"n\": 1",
        b"{} {}",
        b"\"a\nb\"",
        br#"1},"emitted_at":{"a":1"#,
        b"2",
    ];
    let recording = Read::new(OnBadMessage::Skip).run(&values.map(without_key)).await;
    assert_eq!(column(&recording, "value"), json!([2]));
    assert_one(&recording.warnings, "6 bad messages were skipped");
}

#[tokio::test]
async fn a_bad_message_names_its_field_its_offset_and_the_reason() {
    for (key, value, expected) in [
        (
            Decoder::Bytes,
            Decoder::Text,
            "the value at partition 1, offset 7 cannot be decoded: it is not UTF-8",
        ),
        (
            Decoder::Json,
            Decoder::Bytes,
            "it starts like a schema registry's header. Check `MessageFormat` and `key_",
        ),
    ] {
        let read = Read {
            decoders: Decoders { key, value },
            ..Read::new(OnBadMessage::Fail)
        };
        let recording = read.run(&[message(Some(b"\0"), Some(b"\xff"))]).await;
        assert_one(&recording.errors, expected);
        assert!(recording.records.is_empty());
    }
}

#[tokio::test]
async fn a_keyed_stream_can_skip_a_message_without_a_key_but_cannot_keep_it() {
    let messages = [without_key(b"1"), message(Some(b"k"), Some(b"2"))];
    let keyed = |policy| Read {
        is_keyed: true,
        ..Read::new(policy)
    };
    for policy in [OnBadMessage::Fail, OnBadMessage::Keep] {
        assert_one(&keyed(policy).run(&messages).await.errors, "offset 7 has no key");
    }
    let skipped = keyed(OnBadMessage::Skip).run(&messages).await;
    assert_eq!(column(&skipped, "value"), json!([2]));
}
