//! The row index in a folder and on S3.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use integration_tests::servers::s3;
use serde_json::Value;

use super::{Db, TOO_MANY_ROWS};

/// A prefix of its own on the shared S3 server, if that can run.
pub(super) fn s3_url() -> Option<String> {
    s3::Server::shared().map(s3::Server::new_url)
}

#[test]
fn keys_that_no_state_could_hold_are_kept_on_s3() {
    let Some(url) = s3_url() else { return };
    let db = Db::postgres();
    db.create_t_with_random_keys(TOO_MANY_ROWS);
    let connector = db.connector().with("row_index_url", &*url);
    assert_eq!(connector.check(), Ok(()));
    let mut follower = db.synced(connector);
    for note in 1..=3 {
        db.execute(&format!("DELETE FROM t WHERE note = {note}"));
        let output = follower.sync();
        assert_eq!(output.changes("public.t", "note"), ["deleted null"]);
        assert!(output.state().to_string().len() < 1_000 && !output.stdout.contains(s3::SECRET_KEY));
    }
    follower.assert_matches_table("public.t");

    follower.connector = db
        .connector()
        .with("row_index_url", url.replace(s3::SECRET_KEY, "mistaken"));
    assert!(
        follower
            .connector
            .check()
            .unwrap_err()
            .contains("`row_index_url`")
    );
    let refused = follower.read();
    refused.assert_error("config_error", &["AWS_SECRET_ACCESS_KEY"]);
    assert!(refused.records().count() == 0 && !refused.stdout.contains("mistaken"));
}

#[test]
fn a_run_writes_only_what_changed_and_only_the_owner_may_read_it() {
    let db = Db::postgres();
    db.create_t(100_000);
    let mut follower = db.synced(db.with_files(db.connector()));
    follower.sync();
    follower.sync();
    let before = db.index_files();
    follower.sync();
    assert_eq!(db.index_files(), before);

    db.execute("UPDATE t SET note = 'new' WHERE id = 50000");
    follower.sync();
    let size = |path: &std::path::PathBuf| fs::metadata(path).unwrap().len();
    let written: u64 = db
        .index_files()
        .iter()
        .filter(|path| !before.contains(path))
        .map(size)
        .sum();
    assert!(
        written < before.iter().map(size).sum::<u64>() / 2,
        "{written} bytes"
    );
    for path in db.index_files() {
        for path in [path.parent().unwrap(), &path] {
            assert_eq!(
                fs::metadata(path).unwrap().permissions().mode() & 0o077,
                0,
                "{path:?}"
            );
        }
    }
}

#[test]
fn a_missing_or_damaged_file_is_an_error_that_deletes_nothing() {
    let db = Db::postgres();
    db.create_t(3);
    let mut follower = db.synced(db.with_files(db.connector()));
    db.execute("DELETE FROM t WHERE id = 1");
    for kind in ["-note-", "-manifest-"] {
        let mut files = db.index_files().into_iter();
        let path = files.rfind(|path| path.to_string_lossy().contains(kind)).unwrap();
        let bytes = fs::read(&path).unwrap();
        fs::write(&path, &bytes[1..]).unwrap();
        let damaged = follower.read();
        fs::remove_file(&path).unwrap();
        for (output, problem) in [(damaged, "damaged"), (follower.read(), "missing")] {
            output.assert_error(
                "config_error",
                &[path.to_str().unwrap(), problem, "clear the stream's state"],
            );
            assert_eq!(output.records().count(), 0);
        }
        fs::write(&path, bytes).unwrap();
    }
    let mut without_url = follower.clone();
    without_url.connector = without_url.connector.with("row_index_url", Value::Null);
    without_url
        .read()
        .assert_error("config_error", &["no `row_index_url`"]);
    db.assert_sends(&mut follower, &["deleted 1"]);
}

#[test]
fn an_index_moves_from_the_state_into_files_and_sends_nothing_again() {
    let db = Db::postgres();
    db.create_t(3_000);
    let mut follower = db.synced(db.connector());
    follower.connector = db.with_files(db.connector());
    db.execute("DELETE FROM t WHERE id = 1");
    db.assert_sends(&mut follower, &["deleted 1"]);
    assert!(
        follower
            .state
            .as_ref()
            .unwrap()
            .to_string()
            .contains("row index in files")
    );
    db.assert_sends(&mut follower, &[]);
}

#[test]
fn two_connections_share_a_config_without_disturbing_each_other() {
    let db = Db::postgres();
    db.create_t(9);
    let [mut often, mut seldom] = [(); 2].map(|()| db.synced(db.with_files(db.connector())));
    for id in 1..=4 {
        db.execute(&format!("DELETE FROM t WHERE id = {id}"));
        db.assert_sends(&mut often, &[&format!("deleted {id}")]);
    }
    db.assert_sends(&mut seldom, &["deleted 1", "deleted 2", "deleted 3", "deleted 4"]);
}

#[test]
fn a_location_that_cannot_be_used_fails_the_check() {
    let db = Db::postgres();
    db.create_t(1);
    let file = tempfile::NamedTempFile::new().unwrap();
    for (url, words) in [
        (file.path().to_str().unwrap(), "Make it a folder"),
        ("gs://bucket/prefix", "s3://bucket/prefix"),
        ("s3:/key:hunter2@bucket/prefix", "no URL"),
        ("key:hunter2@host/x://y", "s3://bucket/prefix"),
        ("$HOME/index", "no URL"),
        ("s3://", "s3://bucket/prefix"),
    ] {
        let error = db.connector().with("row_index_url", url).check().unwrap_err();
        assert!(
            error.contains("`row_index_url`") && error.contains(words) && !error.contains("hunter2"),
            "{error}"
        );
    }
}
