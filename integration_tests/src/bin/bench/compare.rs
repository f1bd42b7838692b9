//! What the cases of Compare share.

use std::fs;
use std::path::Path;

use integration_tests::{Connector, Stream, unique_name};
use tempfile::TempDir;

use crate::job::{Job, file_argument};

/// Files are moved and not removed, because ext4 is slow to create files just after it has deleted many.
const SET_ASIDE: &str = r#"[ ! -e "$0" ] || mv "$0" "$(mktemp -d "$0.XXXXXX")""#;

/// Reads that keep their row index in files. Each run starts from the same files, since a run that finds the
/// notes of an earlier one has more to do.
pub(crate) struct IndexedRead<'a> {
    job: Job,
    files: &'a TempDir,
    folder: String,
}

impl<'a> IndexedRead<'a> {
    pub(crate) fn new(connector: &Connector, stream: &str, files: &'a TempDir) -> Self {
        let folder = files.path().join(unique_name("index")).display().to_string();
        let catalog = Stream::catalog(&[connector.discover().by_own_cursor(stream)]);
        let connector = connector.clone().with("row_index_url", &*folder);
        let job = Job::new(connector.command(&[]).get_program()).args([
            "read",
            &file_argument(files, "config", connector.config()),
            &file_argument(files, "catalog", &catalog),
        ]);
        Self { job, files, folder }
    }

    /// A read with no state and no files.
    pub(crate) fn first(&self) -> Job {
        self.job.clone().after(&self.shell(SET_ASIDE))
    }

    /// Syncs until the files of the first read are tidied up, and returns the sync that continues from there.
    pub(crate) fn next(&self) -> Job {
        let mut sync = self.first();
        for _ in 0..3 {
            let state = sync.sent().state();
            sync = self
                .job
                .clone()
                .args([file_argument(self.files, "state", &state)]);
        }
        // An index with no keys has no folder yet.
        fs::create_dir_all(Path::new(&self.folder)).expect("create a folder");
        self.shell(r#"cp -al "$0" "$0.kept""#).time();
        sync.after(&self.shell(&format!(r#"{SET_ASIDE}; cp -al "$0.kept" "$0"; sync"#)))
    }

    /// A script that finds the index's folder in `$0`.
    fn shell(&self, script: &str) -> Job {
        Job::new("/bin/sh").args(["-c", script, &self.folder])
    }
}

/// Updates, deletes and inserts `changes` rows in all, evenly spread over the `rows` of `orders`. It works on
/// Postgres and on MySQL, given the server's expression for a `new_uuid`.
pub(crate) fn scattered_changes(rows: u64, changes: u64, new_uuid: &str) -> String {
    let step = rows / changes;
    let is_picked = format!("id <= {rows} AND id % {step} = 0");
    let tenth = format!("id % {}", step * 10);
    format!(
        "UPDATE orders SET status = 'changed' WHERE {is_picked} AND {tenth} > {step};
         DELETE FROM orders WHERE {is_picked} AND {tenth} = {step};
         INSERT INTO orders
         SELECT id + {rows}, customer_id, {new_uuid}, 'new', description, amount, weight, is_gift, order_date,
                updated_at, attrs, note
         FROM orders WHERE {is_picked} AND {tenth} = 0"
    )
}
