//! Tables and partitions that are left unread because their metadata shows no write.

use chrono::SubsecRound;

use super::*;

/// Syncs by the `at` column, makes a `change`, and syncs again. Returns the second run's output. The fake
/// keeps only that run's requests.
fn resync(fake: &Fake, first: &Connector, change: impl FnOnce(), second: &Connector) -> Output {
    let streams = by_time(first);
    let state = first.read(&streams, None).success().state();
    change();
    fake.forget_requests();
    second.read(&streams, Some(&state)).success()
}

/// The metadata of an unchanged table of five rows, overridden by the fields in `sign`.
fn unchanged_but(mut sign: Value) -> Value {
    for (key, value) in [("lastModifiedTime", "1704067200000"), ("numRows", "5")] {
        sign.as_object_mut().unwrap().entry(key).or_insert(value.into());
    }
    sign
}

#[test]
fn an_unchanged_table_costs_nothing() {
    let fake = shop(json!({}), 5);
    for connector in both_paths(&fake) {
        let output = resync(&fake, &connector, || {}, &connector);
        assert_logged(&output, " 0 bytes billed");
        assert_eq!(fake.requests(""), fake.requests("tables.get"));
    }
}

#[test]
fn each_sign_of_a_write_causes_a_read() {
    let minutes_ago = (chrono::Utc::now().timestamp_millis() - 600_000).to_string();
    for (before, after) in [
        (json!({}), json!({"numRows": "6"})),
        (
            json!({"lastModifiedTime": minutes_ago}),
            json!({"lastModifiedTime": minutes_ago}),
        ),
        (json!({"maxStaleness": "0-0 0 0:15:0"}), json!({})),
        (json!({"type": "VIEW"}), json!({})),
        (json!({"type": "MATERIALIZED_VIEW"}), json!({})),
        (json!({"type": "EXTERNAL"}), json!({})),
    ] {
        let fake = shop(unchanged_but(before.clone()), 5);
        let write = || fake.insert(EVENTS, unchanged_but(after.clone()), events(5..6));
        let output = resync(&fake, &fake.connector(), write, &fake.connector());
        assert_eq!(output.integers("id"), [5], "{before} then {after}");
    }
}

#[test]
fn a_filter_or_a_wider_window_causes_a_read() {
    let fake = shop(unchanged_but(json!({})), 5);
    let narrow = fake.connector().with("start_date", "2024-01-01T03:00:00Z");
    assert_eq!(
        resync(&fake, &narrow, || {}, &fake.connector()).integers("id"),
        ids(0..3)
    );

    let filtered = fake
        .connector()
        .with("streams", json!([{"name": EVENTS, "filter": "id <> 2"}]));
    let write = || fake.insert(EVENTS, unchanged_but(json!({})), events(5..6));
    assert_eq!(resync(&fake, &filtered, write, &filtered).integers("id"), [5]);
}

#[test]
fn a_streamed_row_is_read_though_it_has_no_partition_and_leaves_no_modified_time() {
    let partitioned =
        json!({"timePartitioning": {"type": "DAY"}, "requirePartitionFilter": true, "numBytes": "900000000"});
    for path in 0..2 {
        let fake = shop(unchanged_but(partitioned.clone()), 5);
        let connector = &both_paths(&fake)[path];
        let buffer = unchanged_but(json!({"streamingBuffer": {"estimatedRows": "1"}}));
        let output = resync(
            &fake,
            connector,
            || fake.insert(EVENTS, buffer, events(5..6)),
            connector,
        );
        assert_eq!(output.integers("id"), [5]);
    }
}

/// Adds a late row to the partition of 2 January, and returns the row restrictions of the next sync.
fn restrictions_after_a_write(fake: &Fake, also_written: &[&str]) -> Vec<String> {
    let write = || {
        fake.insert(
            EVENTS,
            json!({}),
            [json!({"id": 99, "at": "2024-02-01 00:00:00", "day": "2024-01-02"})],
        );
        let now = chrono::Utc::now().naive_utc().trunc_subsecs(3).to_string();
        let old = [("20240101", "2024-01-02"), ("20240103", "2024-01-04")];
        let written = ["20240102"]
            .iter()
            .chain(also_written)
            .map(|id| (*id, now.as_str()));
        let partition = |(id, time)| json!({"partition_id": id, "last_modified_time": time});
        let partitions: Vec<_> = old.into_iter().chain(written).map(partition).collect();
        fake.command(
            "put_partitions",
            json!({"name": EVENTS, "partitions": partitions}),
        );
    };
    assert_eq!(
        resync(fake, &fake.connector(), write, &fake.connector()).integers("id"),
        [99]
    );
    let restrictions = restrictions(fake);
    assert!(!restrictions.is_empty());
    restrictions
}

fn large_shop() -> Fake {
    shop(
        json!({"timePartitioning": {"type": "DAY", "field": "day"}, "numBytes": "900000000"}),
        72,
    )
}

#[test]
fn only_the_partitions_that_were_written_are_scanned() {
    let fake = large_shop();
    fake.configure(json!({"slow_polls": 1, "page_size": 1}));
    for condition in restrictions_after_a_write(&fake, &["__NULL__", "20231225"]) {
        // 3 January is scanned too, because it holds the newest row of the first read.
        for (from, to) in [("2024-01-02", "2024-01-04"), ("2023-12-25", "2023-12-26")] {
            let day = format!("(`day` >= CAST('{from}' AS DATE) AND `day` < CAST('{to}' AS DATE))");
            assert!(condition.contains(&day), "{condition}");
        }
    }
}

#[test]
fn recent_rows_in_a_partition_that_was_not_written_stay_remembered() {
    let fake = large_shop();
    let connector = fake.connector();
    let streams = by_time(&connector);
    let mut state = connector.read(&streams, None).success().state();
    for (id, day) in [(101, "2024-01-01"), (102, "2024-01-03"), (103, "2024-01-01")] {
        fake.insert(
            EVENTS,
            json!({}),
            [json!({"id": id, "at": "2024-01-03 23:00:00", "day": day})],
        );
        let written = json!({"partition_id": day.replace('-', ""), "last_modified_time": "2999-01-01"});
        fake.command("put_partitions", json!({"name": EVENTS, "partitions": [written]}));
        let output = connector.read(&streams, Some(&state)).success();
        assert_eq!(output.integers("id"), [id]);
        state = output.state();
    }
}

#[test]
fn a_list_of_partitions_that_lags_its_table_is_not_trusted() {
    let fake = large_shop();
    let write = || fake.insert(EVENTS, json!({}), events(100..101));
    assert_eq!(
        resync(&fake, &fake.connector(), write, &fake.connector()).integers("id"),
        [100]
    );
}

#[test]
fn a_window_that_has_ended_stops_being_read() {
    let fake = shop(json!({}), 72);
    let connector = fake.connector().with("end_date", "2024-01-02");
    let streams = by_time(&connector);
    let mut state = connector.read(&streams, None).success().state();
    for id in [100, 101] {
        // With no NULL cursors to look for, a settled window leaves nothing to read.
        fake.insert(EVENTS, json!({}), events(id..id + 1));
        fake.forget_requests();
        let output = connector
            .clone()
            .with("start_date", "2024-01-01")
            .read(&streams, Some(&state))
            .success();
        assert_eq!(
            (output.records().count(), fake.requests("ReadRows").is_empty()),
            (0, id == 101)
        );
        state = output.state();
    }
}

#[test]
fn every_partition_is_scanned_when_the_written_ones_are_not_known() {
    for (deny_jobs, written) in [(true, "20231225"), (false, "__UNPARTITIONED__")] {
        let fake = large_shop();
        fake.configure(json!({"deny_jobs": deny_jobs}));
        let conditions = restrictions_after_a_write(&fake, &[written]);
        assert!(!conditions.concat().contains("`day`"), "{conditions:?}");
    }
}
