//! The state is lost and the destination keeps its rows, as under Airbyte's "Refresh and retain records".

use integration_tests::servers::mysql::{Flavour, on_both};
use serde_json::json;

use super::fixtures::{Capture, TWO_ROWS, alone, recommended};
use super::positions::reset;

fn the_cursor_rises_when_the_state_is_lost_and_the_position_has_fallen(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::new(&server, &format!("FLUSH BINARY LOGS; {TWO_ROWS}"));
    reset(&t.db);
    t.assert_lost(&["reset"]);
    for round in 0..5 {
        t.follower.state = None;
        let sql = format!("UPDATE t SET note = 'snapshot {round}'");
        t.assert_after(&sql, &["created 1", "created 2", "created 99"]);
        t.assert_after(
            &format!("UPDATE t SET note = 'log {round}' WHERE id = 1"),
            &["updated 1"],
        );
    }
}

fn a_replay_after_the_clock_was_set_back_gets_the_cursors_that_it_had(flavour: Flavour) {
    let mut t = Capture::new(recommended(flavour), TWO_ROWS);
    t.db.execute("UPDATE t SET note = 'first'; UPDATE t SET note = 'second'");
    let failed = t.follower.read().success();
    t.follower.keep(&failed);
    // Only the checkpoint before the records is saved.
    t.follower.state = Some(json!([failed.payloads("state")[0]]));
    t.configure("jdbc_url_params", "sessionVariables=timestamp=1700000000");

    let replay = t.sync_after("UPDATE t SET note = 'third' WHERE id = 2");
    replay.assert_warning(&["ahead of the server's clock"]);
    assert_eq!(replay.rows(&t.stream)[..4], failed.rows(&t.stream));
    t.assert_matches();
}

/// This is the recovery that `docs/sources/mysql-cdc.md` describes.
fn a_start_position_brings_back_the_deletions_of_a_lost_state(flavour: Flavour) {
    let mut t = Capture::new(recommended(flavour), TWO_ROWS);
    let (file, offset) = t.db.binlog_end();
    t.follower.state = None;
    t.set("snapshot", "never");
    t.set("start_position", format!("{file}:{offset}"));
    t.assert_after(
        "DELETE FROM t WHERE id = 1; UPDATE t SET note = 'z'",
        &["deleted 1", "updated 2"],
    );
}

on_both!(
    the_cursor_rises_when_the_state_is_lost_and_the_position_has_fallen,
    a_replay_after_the_clock_was_set_back_gets_the_cursors_that_it_had,
    a_start_position_brings_back_the_deletions_of_a_lost_state,
);
