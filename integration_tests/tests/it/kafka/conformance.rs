//! source-kafka passes the suite that all connectors share.

use integration_tests::servers::kafka::{Event, Listener, Topic, is_available};
use serde_json::json;

use super::security::{login, through};
use crate::protocol::conformance::{Fixture, checks, source_suite, spec_suite};

/// The most messages between two checkpoints.
const CHECKPOINT: usize = 50_000;

spec_suite!("source-kafka");
source_suite!(by_offset, fixture("delete", 300), if is_available());
source_suite!(by_key, fixture("compact", 300), if is_available());

checks! { read(fixture("delete", CHECKPOINT + 3_000), if is_available()):
    a_full_refresh_resumes_from_every_checkpoint
    an_incremental_read_resumes_from_every_checkpoint
}

/// The values are of every JSON type, and the timestamps run backwards.
fn fixture(policy: &str, records: usize) -> Fixture {
    let topic = Topic::with_settings(3, &[("cleanup.policy", policy)]);
    let values = ["{\"a\": [1]}", "[null]", "\"text\"", "1.5", "7", "true"].map(Event::new);
    let events = [Event::null().header("h", [255]).null_header("n")]
        .into_iter()
        .chain(values.into_iter().cycle());
    let stamp = |(n, event): (usize, Event)| {
        event
            .key(n.to_string())
            .partition(n as i32 % 3)
            .timestamp(1_700_000_000_000 - n as i64)
    };
    topic.produce(events.take(records).enumerate().map(stamp));
    Fixture {
        // The groups of other tests come and go.
        connector: topic.connector().with("include", json!([topic.name()])),
        refused: through(&topic, Listener::SaslSsl, login("PLAIN", "mistaken")),
        stream: topic.name().to_owned().leak(),
        cursor: None,
        records,
        has_inner_checkpoint: records > CHECKPOINT,
        add_record: Box::new(move || {
            topic.produce([Event::new("{}").key("new")]);
        }),
    }
}
