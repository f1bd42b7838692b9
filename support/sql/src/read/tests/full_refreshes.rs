use super::*;

fn ninety_rows(id: fn(i64) -> i64) -> Database {
    Database::new((0..90).map(|n| (id(n), days_ago(n))))
}

#[tokio::test]
async fn dense_and_sparse_keys_give_each_row_once_from_every_checkpoint() {
    for id in [|n| n, |n| n * n * 7 - 500, |n| n + n / 45 * 1000] {
        let database = ninety_rows(id);
        let mut destination = Destination::new(None);
        let whole = destination.sync_and_resume_from_every_checkpoint(&database).await;
        assert_eq!(whole.records.len(), 90);
        destination.assert_holds(&database, "true");
    }
}

#[tokio::test]
async fn a_key_of_two_columns_gives_each_row_once_from_every_checkpoint() {
    let mut database = ninety_rows(|n| n);
    database.key = vec![1, 0];
    let mut destination = Destination::new(None);
    let whole = destination.sync_and_resume_from_every_checkpoint(&database).await;
    assert_eq!(ids(&whole.records), Vec::from_iter(0..90));
}

#[tokio::test]
async fn a_subquery_is_read_like_a_table() {
    let mut database = ninety_rows(|n| n);
    database.from = "(SELECT id AS id, part AS part, at AS at, note AS note FROM t WHERE part > 0) AS t";
    let mut destination = Destination::new(None);
    destination.sync_and_resume_from_every_checkpoint(&database).await;
    destination.assert_holds(&database, "part > 0");
}

#[tokio::test]
async fn a_filter_and_a_window_narrow_the_rows_and_a_null_date_is_reported() {
    let database = ninety_rows(|n| n);
    database.write(90, None);
    let mut destination = Destination::new(None);
    let options = json!({"name": "t", "filter": "part = 0 OR part = 1", "window_column": "at"});
    destination.config = json!({"start_date": "2019-11-02", "end_date": "2019-12-31", "streams": [options]});
    let whole = destination.sync_and_resume_from_every_checkpoint(&database).await;
    destination.assert_holds(&database, "part < 2 AND id <= 60 AND id > 1");
    assert_warns(&whole, "rows whose `at` is NULL are left out");
}

#[tokio::test]
async fn a_later_run_takes_rows_added_at_the_end_and_starts_again_if_a_sent_row_changed() {
    let database = ninety_rows(|n| n);
    let mut destination = Destination::new(None);
    let interrupted = destination.read(&database).await;
    destination.keep(&interrupted, 0);
    database.write(500, None);
    assert_eq!(
        ids(&destination.read(&database).await.records),
        Vec::from_iter((10..90).chain([500]))
    );

    database.write(3, None);
    let again = destination.sync(&database).await;
    assert_warns(&again, "starts its read again");
    destination.assert_holds(&database, "true");
}
