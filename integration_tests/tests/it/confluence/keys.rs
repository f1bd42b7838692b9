//! A space whose key was changed.

use integration_tests::fakes::confluence::Confluence;
use serde_json::json;

use super::{NOTHING, Syncs};

/// `ENG` has become `DEV`, and has the pages 1 and 2. Page 3 is in another space.
fn renamed(filters_by_alias: bool) -> Confluence {
    let confluence = Confluence::with_pages(2);
    confluence.site().add(3, |page| page.space = 2);
    confluence.site().spaces[0].alias = Some("DEV".into());
    confluence.site().filters_by_alias = filters_by_alias;
    confluence
}

#[test]
fn either_key_selects_the_space_and_switching_keys_repeats_nothing() {
    for filters_by_alias in [false, true] {
        let confluence = renamed(filters_by_alias);
        let mut syncs = Syncs::new(&confluence, "pages");
        syncs.set("spaces", json!(["DEV"]));
        syncs.connector.check().unwrap();
        assert_eq!(syncs.ids(), [1, 2]);
        for keys in [json!(["ENG"]), json!(["ENG", "DEV"])] {
            syncs.set("spaces", keys);
            assert_eq!(syncs.ids(), [0; 0]);
        }
    }
}

#[test]
fn deletions_are_reported_under_its_new_key() {
    for filters_by_alias in [false, true] {
        let confluence = renamed(filters_by_alias);
        let mut syncs = Syncs::caught_up(&confluence, "_assets");
        syncs.set("spaces", json!(["DEV"]));
        assert_eq!(syncs.changes(), NOTHING);
        confluence.site().remove(1);
        confluence.site().remove(3);
        assert_eq!(syncs.changes(), ["deleted document:1"]);
        confluence.site().remove(2);
        confluence.site().spaces.remove(0);
        assert_eq!(syncs.changes(), ["deleted document:2", "deleted space:ENG"]);
    }
}
