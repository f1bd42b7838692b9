//! source-mysql passes the suite that all connectors share.

use integration_tests::servers::mysql::{Flavour, Server, series};

use crate::protocol::conformance::{Fixture, source_suite, spec_suite};

/// Enough for several chunks.
const ROWS: usize = 7_000;

spec_suite!("source-mysql");
source_suite!(mysql_compare, compared(Flavour::MySql), if Flavour::MySql.is_available());
source_suite!(mariadb_compare, compared(Flavour::MariaDb).with_index_files());
source_suite!(mysql_keyed, fixture(Flavour::MySql, true), if Flavour::MySql.is_available());
source_suite!(mysql_keyless, fixture(Flavour::MySql, false), if Flavour::MySql.is_available());
source_suite!(mariadb_keyed, fixture(Flavour::MariaDb, true));
source_suite!(mariadb_keyless, fixture(Flavour::MariaDb, false));

fn compared(flavour: Flavour) -> Fixture {
    Fixture {
        cursor: None,
        ..fixture(flavour, true)
    }
}

fn fixture(flavour: Flavour, is_keyed: bool) -> Fixture {
    fixture_on(Server::shared(flavour), is_keyed)
}

/// The cursor's order is the reverse of the key's, and it has ties and NULLs.
pub(super) fn fixture_on(server: &Server, is_keyed: bool) -> Fixture {
    let key = if is_keyed { "PRIMARY KEY" } else { "" };
    let db = server.database_with(&format!(
        "CREATE TABLE t (id int {key}, note text, tags json, updated_at timestamp NULL, INDEX (updated_at));
             INSERT INTO t SELECT n, concat('row ', n), json_array('a', NULL),
                                  timestamp '2024-01-01 00:00:00' - INTERVAL nullif(n DIV 10, 50) MINUTE
             FROM {};
             ANALYZE TABLE t",
        series(ROWS as u64)
    ));
    Fixture {
        connector: db.connector(),
        refused: db.connector().with("password", "mistaken"),
        stream: format!("{}.t", db.name()).leak(),
        cursor: Some("updated_at"),
        records: ROWS,
        // A table without a key is read in one query.
        has_inner_checkpoint: is_keyed,
        add_record: Box::new(move || {
            db.execute("INSERT INTO t (id, updated_at) VALUES (0, now() - INTERVAL 1 MINUTE)");
        }),
    }
}
