//! Bookmarks: our own, and those of other taps.

use integration_tests::fakes::help_desk::HelpDesk;
use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use super::{ORDERS, Tap, run};

const NOTHING: [i64; 0] = [];

fn sdk_state(stream: &str, key: &str, value: Value) -> Value {
    json!({"bookmarks": {stream: {"replication_key": key, "replication_key_value": value}}})
}

#[test]
fn what_end_date_held_back_arrives_later_and_nothing_twice() {
    let db = Database::new(ORDERS);
    let mut tap = Tap::new(
        db.standard_connector()
            .with("start_date", "2024-01-02")
            .with("end_date", "2024-01-04"),
        &["public-orders"],
    );
    let first = tap.first_sync();
    assert_eq!(first.ids(), [2, 3]);
    tap.connector = tap.connector.with("end_date", Value::Null);
    let second = tap.sync(&first.state());
    assert_eq!(second.ids(), [4, 5]);

    let state = second.state();
    let killed = format!("{}{{\"type\":\"REC", second.stdout);
    let saved = [
        format!("\u{feff}{state:#}\r\n"),
        json!({"singer_state": state}).to_string(),
        format!("{}\n{state}\n", first.state()),
        killed,
        format!(
            "{}\n{}",
            json!({"type": "state", "value": state}),
            json!({"type": "ACTIVATE_VERSION"})
        ),
    ];
    for text in saved {
        assert_eq!(tap.sync_from(&text).ids(), NOTHING, "{text}");
    }
}

#[test]
fn full_table_reads_everything_in_every_run() {
    let db = Database::new(ORDERS);
    let mut tap = Tap::new(db.connector(), &["public-orders"]);
    tap.set("public-orders", "replication-method", "FULL_TABLE");
    for state in tap.first_sync().of_type("STATE") {
        assert_eq!(tap.sync(&state["value"]).ids(), [1, 2, 3, 4, 5]);
    }
}

#[test]
fn the_bookmark_of_a_stream_that_is_not_read_is_kept() {
    let db = Database::new(ORDERS);
    let first = Tap::new(db.connector(), &["public-orders"]).first_sync().state();
    let second = Tap::new(db.connector(), &["_assets"])
        .sync(&first)
        .success()
        .state();
    assert_eq!(
        second["bookmarks"]["public-orders"],
        first["bookmarks"]["public-orders"]
    );
    assert_eq!(
        Tap::new(db.connector(), &["public-orders", "_assets"])
            .sync(&second)
            .ids(),
        NOTHING
    );
}

#[test]
fn an_sdk_taps_bookmark_is_taken_over() {
    let db = Database::new(ORDERS);
    let mut tap = Tap::new(db.standard_connector(), &["public-orders"]);
    let taken = tap.sync(&sdk_state(
        "public-orders",
        "updated_at",
        json!("2024-01-04T00:00:00+00:00"),
    ));
    assert_eq!(
        (taken.ids(), tap.sync(&taken.state()).ids()),
        (vec![4, 5], vec![])
    );

    let by_id = sdk_state("public-orders", "id", json!(3));
    let other_cursor = tap.sync(&by_id);
    assert!(other_cursor.ids().len() == 5 && other_cursor.stderr.contains("from the beginning"));
    tap.set("public-orders", "replication-key", "id");
    assert_eq!(tap.sync(&by_id).ids(), [3, 4, 5]);
}

#[test]
fn a_feed_takes_over_an_sdk_taps_bookmark() {
    let desk = HelpDesk::start(48);
    let tap = Tap::new(desk.connector(), &["tickets"]);
    let taken = tap.sync(&sdk_state("tickets", "updated_at", json!("2024-01-02T21:00:00Z")));
    assert_eq!(
        (taken.ids(), tap.sync(&taken.state()).ids()),
        (vec![45, 46, 47], vec![])
    );
}

#[test]
fn a_state_that_is_not_understood_is_refused() {
    let db = Database::new(ORDERS);
    let tap = Tap::new(db.connector(), &["public-orders"]);
    for (state, word) in [
        (r#"{"bookmarks": {"public-orders": {"lsn": 7}}}"#, "`lsn`"),
        (
            r#"{"bookmarks": {"public-orders": {"tidemark": "{"}}}"#,
            "damaged",
        ),
        (r#"{"bookmarks": {"#, "damaged"),
        (r#"[{"type": "STREAM"}]"#, "`bookmarks`"),
    ] {
        tap.sync_from(state).assert_error(&["state.json", word]);
    }
}

#[test]
fn a_file_without_a_state_draws_a_warning() {
    let db = Database::new(ORDERS);
    let printed = Tap::new(db.connector(), &["public-orders"]).sync_from("");
    assert!(
        printed.ids().len() == 5 && printed.stderr.contains("holds no state"),
        "{}",
        printed.stderr
    );
}

#[test]
fn a_state_past_its_limit_is_refused() {
    let (db, large) = (Database::new(ORDERS), tempfile::NamedTempFile::new().unwrap());
    large.as_file().set_len((1 << 30) + 1).unwrap();
    let printed = run(&db.connector(), &["--state", large.path().to_str().unwrap()], &[]);
    printed.assert_error(&["limit of 1024 MiB"]);
}

#[test]
fn log_based_follows_the_change_log() {
    let db = Database::new(ORDERS);
    db.publish("FOR TABLE orders");
    let mut tap = Tap::new(db.cdc_connector(), &["public-orders"]);
    assert_eq!(
        tap.entry("public-orders")["metadata"][0]["metadata"]["replication-method"],
        "LOG_BASED"
    );
    let first = tap.first_sync();
    assert_eq!(first.ids(), [1, 2, 3, 4, 5]);

    db.execute("DELETE FROM orders WHERE id = 2");
    let second = tap.sync(&first.state());
    assert_eq!(
        (second.ids(), &second.rows()[0]["_change_type"]),
        (vec![2], &json!("deleted"))
    );
    let of_assets = Tap::new(db.cdc_connector(), &["_assets"])
        .sync(&second.state())
        .success();
    assert_eq!(tap.sync(&of_assets.state()).ids(), NOTHING);
}
