//! Large sites. The benchmark `confluence-changes` measures memory, after a whole first read.

use std::collections::BTreeSet;

use integration_tests::fakes::confluence::{Confluence, minute};

use super::Syncs;

const PAGES: u64 = 100_000;

/// Returns the ids of the ten pages, which are spread over the site.
fn edit_ten(confluence: &Confluence, pages: u64) -> Vec<u64> {
    let ids = (0..10).map(|tenth| 1 + tenth * pages / 10);
    ids.inspect(|id| confluence.site().edit(*id, |_| ())).collect()
}

#[test]
fn ten_changes_in_100_000_pages_cost_one_listing_and_ten_bodies() {
    // The state holds nothing of older pages, so the first read need not see them.
    let confluence = Confluence::with_pages(0);
    let add = |id| confluence.site().add(id, |page| page.edited = id);
    (PAGES - 99..=PAGES).for_each(add);
    let mut syncs = Syncs::caught_up(&confluence, "pages");
    (1..PAGES - 99).for_each(add);

    let edited = edit_ten(&confluence, PAGES);
    assert_eq!(syncs.ids(), edited);
    syncs.assert_requests(1, 10);
}

#[test]
fn ten_changes_in_100_000_assets_cost_full_listing_pages_and_ten_bodies() {
    // The window stands in for a first read.
    let confluence = Confluence::with_pages(PAGES);
    let mut syncs = Syncs::new(&confluence, "_assets");
    syncs.set("start_date", minute(PAGES + 1));
    edit_ten(&confluence, PAGES);
    assert_eq!(
        syncs
            .changes()
            .iter()
            .filter(|change| change.contains("document"))
            .count(),
        10
    );
    // One more request lists the blog posts.
    syncs.assert_requests(400 + 1, 10);
}

#[test]
fn a_first_read_resumes_after_a_kill() {
    // Each stream has more records than it sends before its first checkpoint.
    for (stream, key, pages, records) in [("pages", "id", 3000, 3000), ("_assets", "urn", 21_000, 21_002)] {
        let confluence = Confluence::with_pages(pages);
        let mut syncs = Syncs::new(&confluence, stream);
        syncs.streams = syncs.streams.map(|stream| stream.select(&[key]));
        let mut running = syncs.spawn();
        running.read_to_checkpoint(1);
        let killed = running.kill();
        syncs.state = Some(killed.state());
        let resumed = syncs.run();

        let keys: BTreeSet<_> = killed
            .records()
            .chain(resumed.records())
            .map(|record| record.raw(key))
            .collect();
        let (before, after) = (killed.records().count(), resumed.records().count());
        assert!(after > 0, "{stream} has no checkpoint before its end");
        assert_eq!((keys.len(), before + after), (records, records), "{stream}");

        edit_ten(&confluence, pages);
        assert_eq!(syncs.run().records().count(), 10);
        assert_eq!(confluence.site().take_requests().bodies, 10);
    }
}
