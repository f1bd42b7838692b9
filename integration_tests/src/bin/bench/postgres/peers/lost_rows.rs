//! Ordinary writes that a cursor can miss, tried on each tool with its default settings.

use std::collections::BTreeSet;

use super::Source;
use super::tool::{Pipeline, Tool};

const TABLE: &str = "
    CREATE TABLE events (id bigint PRIMARY KEY, updated_at timestamptz);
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

pub(super) const CASES: [Case; 4] = [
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
];

impl Case {
    /// A row is lost if none of three syncs sent it, although all of them succeeded.
    pub(super) fn outcome(&self, tool: Tool) -> String {
        let source = Source::empty();
        source.database.execute(TABLE);
        let pipeline = Pipeline::by_default(tool, &source, "events");
        let mut sent = BTreeSet::new();
        let mut failures = 0;
        let mut sync = || match pipeline.sync() {
            Ok(synced) => sent.extend(synced.ids()),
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
            sent.contains(&1),
            "{} did not even send the first row",
            tool.name()
        );
        let stored: BTreeSet<i64> = source
            .database
            .column("SELECT id FROM events")
            .into_iter()
            .collect();
        match (stored.difference(&sent).count(), failures) {
            (_, 1..) => "sync fails".into(),
            (0, _) => "sent".into(),
            _ => "**lost**".into(),
        }
    }
}
