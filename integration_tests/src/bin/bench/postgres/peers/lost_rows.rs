//! Ordinary writes that a cursor can miss, tried on each tool with its default settings.

use std::collections::BTreeMap;

use super::Source;
use super::tool::{Pipeline, Tool};
use crate::sql_source::SqlSource;

const TABLE: &str = "
    CREATE TABLE events (id bigint PRIMARY KEY, updated_at timestamptz, note text DEFAULT 'new');
    INSERT INTO events VALUES (1, now() - interval '2 days'), (2, now() - interval '1 day')";

pub(super) struct Case {
    pub(super) name: &'static str,
    /// What another session writes before the first sync, and commits after it.
    uncommitted: &'static str,
    before_first_sync: &'static str,
    after_first_sync: &'static str,
}

const PLAIN: Case = Case {
    name: "",
    uncommitted: "",
    before_first_sync: "",
    after_first_sync: "",
};

pub(super) const CASES: [Case; 6] = [
    Case {
        name: "A row that commits late",
        uncommitted: "INSERT INTO events VALUES (3, now())",
        before_first_sync: "INSERT INTO events VALUES (4, now())",
        ..PLAIN
    },
    Case {
        name: "A new row that ties with the cursor",
        after_first_sync: "INSERT INTO events SELECT 3, max(updated_at) FROM events",
        ..PLAIN
    },
    Case {
        name: "New rows after one dated 2099",
        before_first_sync: "INSERT INTO events VALUES (3, '2099-01-01')",
        after_first_sync: "INSERT INTO events VALUES (4, now()), (5, now())",
        ..PLAIN
    },
    Case {
        name: "A new row with a NULL cursor",
        after_first_sync: "INSERT INTO events VALUES (3, NULL)",
        ..PLAIN
    },
    Case {
        name: "An update with no stamp",
        after_first_sync: "UPDATE events SET note = 'changed' WHERE id = 1",
        ..PLAIN
    },
    Case {
        name: "A deleted row",
        after_first_sync: "DELETE FROM events WHERE id = 1",
        ..PLAIN
    },
];

impl Case {
    /// A change is lost if the copy differs from the table after three syncs, although all of them succeeded.
    pub(super) fn outcome(&self, tool: Tool) -> String {
        let source = Source::empty();
        source.database.execute(TABLE);
        let pipeline = Pipeline::by_default(tool, &source, "events");
        let mut copy = BTreeMap::new();
        let mut failures = 0;
        let mut sync = || match pipeline.sync() {
            Ok(synced) => {
                for row in synced.rows() {
                    let note = row["note"].as_str().filter(|_| row["_sdc_deleted_at"].is_null());
                    copy.insert(row["id"].to_string(), note.map(str::to_owned));
                }
            }
            Err(_) => failures += 1,
        };

        let writer = source.database.session();
        writer.execute(&format!("BEGIN; {}", self.uncommitted));
        source.database.execute(self.before_first_sync);
        sync();
        writer.execute("COMMIT");
        source.database.execute(self.after_first_sync);
        sync();
        sync();

        assert!(
            copy.contains_key("1"),
            "{} did not even send the first row",
            tool.name()
        );
        copy.retain(|_, note| note.is_some());
        let rows = source.database.rows("SELECT id, note FROM events");
        let table = rows
            .into_iter()
            .map(|row| (row[0].clone().expect("a key"), row[1].clone()));
        if failures > 0 {
            "sync fails".into()
        } else if copy == table.collect() {
            "sent".into()
        } else {
            "**lost**".into()
        }
    }
}
