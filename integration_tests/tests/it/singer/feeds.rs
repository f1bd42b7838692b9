//! Feeds that take over from another tap.

use integration_tests::fakes::help_desk::HelpDesk;
use serde_json::json;

use super::Tap;

#[test]
fn a_feed_starts_again_if_the_inherited_bookmark_is_in_the_future() {
    let desk = HelpDesk::start(48);
    let tap = Tap::new(desk.connector(), &["tickets"]);
    let bookmark = json!({"replication_key": "updated_at", "replication_key_value": "2999-01-01T00:00:00Z"});
    let taken = tap.sync(&json!({"bookmarks": {"tickets": bookmark}})).success();
    assert!(taken.stderr.contains("in the future"), "{}", taken.stderr);
    assert_eq!((taken.ids().len(), tap.sync(&taken.state()).ids().len()), (48, 0));
}
