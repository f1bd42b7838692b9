use super::*;

/// Row `n` was written `100 - n` days ago.
fn one_row_a_day(rows: i64) -> Database {
    Database::new((0..rows).map(|n| (n, days_ago(100 - n))))
}

async fn synced(cursor: &'static str, database: &Database) -> Destination {
    let mut destination = Destination::new(Some(cursor));
    destination.sync(database).await;
    destination.assert_holds(database, "true");
    destination
}

async fn sends(destination: &mut Destination, database: &Database) -> Vec<i64> {
    ids(&destination.sync(database).await.records)
}

#[tokio::test]
async fn a_first_read_resumes_from_every_checkpoint_and_the_next_run_sends_nothing() {
    let database = one_row_a_day(60);
    database.write(7, None);
    database.write(8, days_ago(-400));
    for cursor in ["at", "id"] {
        let mut destination = Destination::new(Some(cursor));
        destination.sync_and_resume_from_every_checkpoint(&database).await;
        destination.assert_holds(&database, "true");
        assert_eq!(sends(&mut destination, &database).await, [0; 0]);
    }
}

#[tokio::test]
async fn ties_and_nulls_that_fill_several_chunks_resume_from_every_checkpoint() {
    let database = one_row_a_day(20);
    let mut destination = synced("at", &database).await;
    for id in 100..220 {
        let at = match id % 4 {
            0 => None,
            1 => days_ago(5),
            2 => days_ago(1),
            _ => days_ago(10).map(|at| at + id * 3000),
        };
        database.write(id, at);
    }
    let whole = destination.sync_and_resume_from_every_checkpoint(&database).await;
    assert_eq!(ids(&whole.records), Vec::from_iter(100..220));
    let is_in_a_tie = |state: &Value| state.to_string().contains("\"tie\"");
    assert!(whole.state().iter().any(is_in_a_tie));
    assert_eq!(sends(&mut destination, &database).await, [0; 0]);
}

#[tokio::test]
async fn only_the_changed_row_is_sent_among_those_at_the_bookmark_or_with_a_null_cursor() {
    let database = Database::new((0..10).map(|n| (n, days_ago(1).filter(|_| n < 5))));
    let mut destination = synced("at", &database).await;
    database.write(2, days_ago(1));
    database.write(7, None);
    database.write(10, days_ago(1));
    assert_eq!(sends(&mut destination, &database).await, [2, 7, 10]);
    destination.assert_holds(&database, "true");
}

#[tokio::test]
async fn a_wider_window_sends_only_the_rows_that_it_adds() {
    let database = one_row_a_day(100);
    database.write(100, None);
    let mut destination = Destination::new(Some("at"));
    // Row 69 was written on 2019-12-01.
    destination.config = json!({"start_date": "2019-12-01", "end_date": "2019-12-11"});
    let first = destination.sync(&database).await;
    assert_eq!(ids(&first.records), Vec::from_iter(69..79));
    assert_warns(&first, "is NULL are left out");

    destination.config = json!({});
    let rest = destination.sync_and_resume_from_every_checkpoint(&database).await;
    assert_eq!(ids(&rest.records), Vec::from_iter((0..69).chain(79..=100)));
}

#[tokio::test]
async fn a_row_that_commits_late_is_sent() {
    let mut database = one_row_a_day(10);
    let mut destination = synced("at", &database).await;
    database.open_transaction = Some("slow");
    database.write(11, days_ago(1));
    assert_eq!(sends(&mut destination, &database).await, [11]);

    database.open_transaction = None;
    database.write(10, days_ago(2));
    assert_eq!(sends(&mut destination, &database).await, [10]);
}

#[tokio::test]
async fn random_writes_and_kills_leave_a_right_copy() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let database = one_row_a_day(30);
        let mut destination = Destination::new(Some("at"));
        let mut now = NOW - 60 * DAY;
        for _ in 0..8 {
            for _ in 0..random.usize(..40) {
                now += random.choice([0, 0, 1, 600]).unwrap();
                database.write(random.i64(0..80), Some(now).filter(|_| random.u8(..8) > 0));
            }
            let killed = destination.read(&database).await;
            destination.keep(&killed, random.usize(..killed.checkpoints.len()));
        }
        destination.sync(&database).await;
        destination.assert_holds(&database, "true");
    }
}

#[tokio::test]
async fn a_replaced_table_is_sent_again_and_a_new_key_fails_the_stream() {
    let mut database = one_row_a_day(20);
    let mut destination = synced("at", &database).await;
    database.version += 1;
    let again = destination.sync(&database).await;
    assert_eq!(again.records.len(), 20);
    assert_warns(&again, "its table was replaced");

    database.key = vec![1, 0];
    let refused = destination.read(&database).await;
    assert!(
        refused.errors[0].contains("values of the key (part, id)"),
        "{:?}",
        refused.errors
    );
}

#[tokio::test]
async fn a_numbering_that_restarts_is_read_again_with_a_warning() {
    let database = one_row_a_day(150);
    let mut own = synced("id", &database).await;
    let mut inheriting = Destination::new(Some("id"));
    inheriting.inherited = Some("149".to_owned());
    database.truncate();
    for id in 0..20 {
        database.write(id, None);
    }
    for destination in [&mut own, &mut inheriting] {
        let again = destination.sync(&database).await;
        assert_eq!(ids(&again.records), Vec::from_iter(0..20));
        assert_warns(&again, "restart of the numbering");
    }
}

#[tokio::test]
async fn an_inherited_bookmark_goes_on_from_the_rows_at_its_value() {
    let database = one_row_a_day(72);
    for (cursor, value) in [("id", "69"), ("at", "2019-12-01T00:00:00Z")] {
        let mut destination = Destination::new(Some(cursor));
        destination.inherited = Some(value.to_owned());
        let first = destination.sync(&database).await;
        assert_eq!((ids(&first.records), first.warnings), (vec![69, 70, 71], vec![]));
    }
}

#[tokio::test]
async fn deleting_the_newest_rows_does_not_resend_the_table_under_an_inherited_number() {
    let database = one_row_a_day(70);
    let mut destination = Destination::new(Some("id"));
    destination.inherited = Some("69".to_owned());
    database.delete(68);
    database.delete(69);
    let first = destination.sync(&database).await;
    assert_eq!(ids(&first.records), [67]);
    assert_warns(&first, "the inherited bookmark, 69, is above every row");

    // Some servers hand the deleted ids out again.
    database.write(68, None);
    assert_eq!(sends(&mut destination, &database).await, [68]);
}

#[tokio::test]
async fn a_filter_that_hides_the_high_numbers_does_not_resend_the_table_under_an_inherited_number() {
    let database = one_row_a_day(70);
    let mut destination = Destination::new(Some("id"));
    destination.inherited = Some("69".to_owned());
    destination.config = json!({"streams": [{"name": "t", "filter": "id < 10"}]});
    assert_eq!(sends(&mut destination, &database).await, [9]);
}

#[tokio::test]
async fn an_inherited_time_above_every_row_hides_no_later_row() {
    let database = one_row_a_day(10);
    let mut destination = Destination::new(Some("at"));
    destination.inherited = Some("2019-12-31".to_owned());
    assert_eq!(sends(&mut destination, &database).await, [9]);
    database.write(10, days_ago(50));
    assert_eq!(sends(&mut destination, &database).await, [10]);
}

#[tokio::test]
async fn an_inherited_time_in_the_future_has_everything_read_again() {
    let database = one_row_a_day(10);
    let mut destination = Destination::new(Some("at"));
    destination.inherited = Some("2099-01-01".to_owned());
    let first = destination.sync(&database).await;
    assert_warns(&first, "is in the future");
    destination.assert_holds(&database, "true");
}

#[tokio::test]
async fn a_state_with_an_unknown_field_is_refused() {
    let database = one_row_a_day(10);
    let mut destination = synced("at", &database).await;
    let damaged = destination.state[0]
        .to_string()
        .replace("\"baseline\"", "\"base\"");
    destination.state = vec![serde_json::from_str(&damaged).unwrap()];
    let refused = destination.read(&database).await;
    assert!(
        refused.errors[0].contains("unknown field `base`"),
        "{:?}",
        refused.errors
    );
}
