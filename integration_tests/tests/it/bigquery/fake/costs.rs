//! What a read scans, and what it may be billed.

use super::*;

#[test]
fn every_read_bounds_a_required_partition_column() {
    let by_range = json!({"field": "id", "range": {"start": "0", "end": "100", "interval": "10"}});
    for (key, partitioning) in [
        ("timePartitioning", json!({"type": "DAY", "field": "day"})),
        ("timePartitioning", json!({"type": "DAY"})),
        ("rangePartitioning", by_range),
    ] {
        let fake = shop(json!({key: partitioning, "requirePartitionFilter": true}), 5);
        fake.insert(
            EVENTS,
            json!({}),
            [json!({"id": 5, "at": "2024-01-01 05:00:00", "day": null})],
        );
        for connector in both_paths(&fake) {
            assert_eq!(connector.check(), Ok(()));
            for streams in [in_full(&connector), by_time(&connector)] {
                let output = connector.read(&streams, None).success();
                assert_eq!(output.integers("id"), ids(0..6));
                assert!(!output.stdout.contains("refused"), "{output}");
            }
        }
    }
}

#[test]
fn a_later_sync_has_constant_bounds_and_only_the_selected_columns() {
    let fake = shop(json!({}), 10);
    let paths = both_paths(&fake);
    let streams = by_time(&paths[0]).map(|stream| stream.select(&["id", "at"]));
    let state = paths[0].read(&streams, None).success().state();
    fake.insert(EVENTS, json!({}), events(10..12));
    fake.forget_requests();
    for connector in paths {
        assert_eq!(
            connector.read(&streams, Some(&state)).success().integers("id"),
            [10, 11]
        );
    }

    let (queries, restrictions) = (queries(&fake), restrictions(&fake));
    assert!(queries.len() == 1 && !restrictions.is_empty(), "{queries:?}");
    for text in queries.iter().chain(&restrictions) {
        let is_bounded = text.contains("CAST('2024-01-01 08:45:00.000000+00' AS TIMESTAMP)");
        assert!(
            is_bounded && !text.contains("MAX(") && !text.contains("day"),
            "{text}"
        );
    }
    let columns = |session: &Value| session["body"]["readSession"]["readOptions"]["selectedFields"].clone();
    let sessions = fake.requests("CreateReadSession");
    assert_eq!(
        sessions.iter().map(columns).collect::<Value>(),
        json!([["id", "at"], ["at"]])
    );
}

#[test]
fn nothing_is_read_past_the_cap_on_bytes_billed() {
    let fake = shop(json!({"numBytes": "5000000000000"}), 3);
    for connector in both_paths(&fake) {
        let output = connector
            .clone()
            .with("maximum_bytes_billed", 1 << 30)
            .read(&in_full(&connector), None);
        output.assert_error("config_error", &["maximum_bytes_billed", "5000000000000"]);
    }
    assert!(fake.requests("ReadRows").is_empty() && fake.requests("tabledata").is_empty());
}

#[test]
fn the_cap_covers_all_passes_of_a_cursor_read() {
    let fake = shop(json!({"numBytes": "3000"}), 3);
    let connector = fake.connector().with("maximum_bytes_billed", 3500);
    connector
        .read(&by_time(&connector), None)
        .assert_error("config_error", &["maximum_bytes_billed", "4000"]);
    assert!(fake.requests("ReadRows").is_empty());
}

#[test]
fn bytes_billed_are_logged() {
    let fake = shop(json!({"numBytes": "300000000"}), 3);
    for connector in both_paths(&fake) {
        assert_logged(&connector.read_all(EVENTS), "300000000 bytes billed");
    }
}

#[test]
fn a_table_past_the_response_limit_is_read_without_a_query() {
    let fake = shop(json!({}), 30);
    fake.configure(json!({"response_limit": 10, "deny_jobs": true}));
    assert_eq!(fake.connector().read_all(EVENTS).integers("id"), ids(0..30));
    assert!(fake.requests("jobs").is_empty());
}

#[test]
fn a_view_past_the_response_limit_goes_through_a_table_that_is_then_dropped() {
    let fake = shop(json!({"type": "VIEW"}), 30);
    fake.configure(json!({"response_limit": 10, "page_size": 7}));
    fake.dataset("scratch", json!({}));
    for connector in both_paths(&fake) {
        connector
            .read(&in_full(&connector), None)
            .assert_error("config_error", &["results_dataset"]);
        let connector = connector.with("results_dataset", "scratch");
        assert_eq!(connector.read_all(EVENTS).integers("id"), ids(0..30));
        assert_eq!(connector.discover().tables(), [EVENTS]);
    }
}
