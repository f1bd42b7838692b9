//! What only the fake can show: costs, quotas, permissions, paging, snapshots and logins.

mod choosing;
mod costs;
mod counts;
mod credentials;
mod default_credentials;
mod jobs;
mod outages;
mod sessions;
mod skipping;
mod table_changes;
mod values;

use std::ops::Range;

use integration_tests::fakes::bigquery::Fake;
use integration_tests::{Connector, Output, Stream};
use serde_json::{Value, json};

const EVENTS: &str = "shop.events";

/// A fake whose table [`EVENTS`] has this metadata and number of rows.
fn shop(metadata: Value, rows: i64) -> Fake {
    let fake = Fake::start();
    // With the fake's clock ahead, the connector never waits for a snapshot time.
    fake.command("advance", json!({"seconds": 60}));
    fake.table(EVENTS, described(metadata), events(0..rows));
    fake
}

fn described(mut metadata: Value) -> Value {
    metadata["schema"] = json!({"fields": [
        {"name": "id", "type": "INTEGER", "mode": "REQUIRED"},
        {"name": "at", "type": "TIMESTAMP"},
        {"name": "day", "type": "DATE"},
    ]});
    metadata
}

/// One event an hour, from the start of 2024.
fn events(ids: Range<i64>) -> impl Iterator<Item = Value> {
    ids.map(|id| {
        let at = chrono::DateTime::from_timestamp(1_704_067_200 + id * 3600, 0)
            .unwrap()
            .naive_utc();
        json!({"id": id, "at": at.to_string(), "day": at.date().to_string()})
    })
}

fn ids(range: Range<i64>) -> Vec<i64> {
    range.collect()
}

fn in_full(connector: &Connector) -> [Stream; 1] {
    [connector.discover().full_refresh(EVENTS)]
}

fn by_time(connector: &Connector) -> [Stream; 1] {
    [connector.discover().incremental(EVENTS, "at")]
}

/// A connector for each way to read: by a read session, and by a query whose result comes in pages.
fn both_paths(fake: &Fake) -> [Connector; 2] {
    [true, false].map(|is_on| fake.connector().with("use_storage_read_api", is_on))
}

/// The string at `pointer` in the body of each call to `method`.
fn sent(fake: &Fake, method: &str, pointer: &str) -> Vec<String> {
    let text = |request: &Value| request["body"].pointer(pointer)?.as_str().map(str::to_owned);
    fake.requests(method)
        .iter()
        .map(|request| text(request).unwrap_or_default())
        .collect()
}

fn queries(fake: &Fake) -> Vec<String> {
    sent(fake, "jobs.insert", "/configuration/query/query")
}

fn restrictions(fake: &Fake) -> Vec<String> {
    sent(
        fake,
        "CreateReadSession",
        "/readSession/readOptions/rowRestriction",
    )
}

#[track_caller]
fn assert_logged(output: &Output, text: &str) {
    assert!(
        output.logs("INFO").iter().any(|log| log.contains(text)),
        "expected {text:?}\n{output}"
    );
}
