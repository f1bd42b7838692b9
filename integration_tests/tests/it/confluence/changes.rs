//! Incremental reads of pages and blog posts, and their windows.

use integration_tests::fakes::confluence::{Confluence, minute};

use super::Syncs;

#[test]
fn only_new_versions_are_fetched_and_sent() {
    let confluence = Confluence::with_pages(60);
    for id in 31..=60 {
        confluence.site().alter(id, |post| post.is_blog_post = true);
    }
    for (stream, id) in [("pages", 2), ("blog_posts", 32)] {
        let mut syncs = Syncs::caught_up(&confluence, stream);
        confluence.site().alter(30, |page| page.position += 1);
        assert_eq!(syncs.run().records().count(), 0);
        syncs.assert_requests(1, 0);

        confluence
            .site()
            .edit(id, |document| document.title = "Renamed".into());
        let rows = syncs.run().rows(stream);
        assert_eq!((rows.len(), rows[0]["title"].as_str()), (1, Some("Renamed")));
        syncs.assert_requests(1, 1);
    }
}

#[test]
fn paging_stops_after_the_window() {
    let confluence = Confluence::with_pages(2000);
    let mut syncs = Syncs::new(&confluence, "pages");
    syncs.set("start_date", minute(1600));
    syncs.set("end_date", minute(1610));
    assert_eq!(syncs.ids(), Vec::from_iter(1600..1610));
    syncs.assert_requests(2, 10);

    assert_eq!(syncs.run().records().count(), 0);
    syncs.assert_requests(0, 0);
}

#[test]
fn a_wider_window_fetches_only_what_was_not_delivered() {
    let confluence = Confluence::with_pages(100);
    let mut syncs = Syncs::new(&confluence, "pages");
    syncs.set("start_date", minute(10));
    syncs.set("end_date", minute(20));
    syncs.run();
    syncs.set("start_date", minute(8));
    syncs.set("end_date", minute(22));
    assert_eq!(syncs.ids(), [8, 9, 20, 21]);
    syncs.assert_requests(2, 4);
}

#[test]
fn a_page_that_is_edited_during_paging_arrives_in_the_next_run() {
    let confluence = Confluence::with_pages(60);
    confluence.site().page_size = Some(20);
    // One page has been sent. The other moves from the unread part of the listing to the top.
    confluence.site().before("cursor=", |site| {
        [55, 5].into_iter().for_each(|id| site.edit(id, |_| ()))
    });
    let mut syncs = Syncs::new(&confluence, "pages");
    assert_eq!(syncs.ids(), Vec::from_iter((1..=60).filter(|id| *id != 5)));
    assert_eq!(syncs.ids(), [5, 55]);
    assert_eq!(syncs.run().records().count(), 0);
}

#[test]
fn two_versions_with_one_time_both_arrive() {
    let confluence = Confluence::with_pages(3);
    let mut syncs = Syncs::caught_up(&confluence, "pages");
    confluence.site().edit(3, |page| page.edited = 3);
    assert_eq!(syncs.ids(), [3]);
}

#[test]
fn a_version_that_is_listed_late_arrives_within_the_lookback() {
    let confluence = Confluence::with_pages(100);
    let mut syncs = Syncs::caught_up(&confluence, "pages");
    confluence.site().edit(1, |page| page.edited = 90);
    assert_eq!(syncs.ids(), [1]);

    confluence.site().edit(2, |page| page.edited = 50);
    assert_eq!(syncs.run().records().count(), 0);
    syncs.set("lookback", "1h");
    assert!(syncs.ids().contains(&2));
}

#[test]
fn a_page_deleted_after_it_is_listed_is_left_out() {
    let confluence = Confluence::with_pages(3);
    confluence.site().before("/pages/1?", |site| drop(site.remove(1)));
    confluence
        .site()
        .before("/pages/2?", |site| site.alter(2, |page| page.status = "trashed"));
    assert_eq!(Syncs::new(&confluence, "pages").ids(), [3]);
}

#[test]
fn a_page_whose_body_is_refused_is_not_skipped() {
    let confluence = Confluence::with_pages(40);
    let mut syncs = Syncs::caught_up(&confluence, "pages");
    confluence.site().edit(1, |_| ());
    confluence.site().add(41, |page| page.edited = 1000);
    // This 404 does not say that the page is gone.
    confluence
        .site()
        .refuse("/pages/1?", 404, "X-Cache: Error from cloudfront");
    let failed = syncs.spawn().finish();
    failed.assert_error("config_error", &["404"]);
    syncs.state = Some(failed.state());
    assert!(syncs.ids().contains(&1));
}

#[test]
fn a_full_refresh_has_a_page_that_is_edited_during_paging() {
    let confluence = Confluence::with_pages(60);
    confluence.site().page_size = Some(20);
    confluence.site().before("cursor=", |site| site.edit(5, |_| ()));
    assert_eq!(
        super::ids(&confluence.connector().read_all("pages")),
        Vec::from_iter(1..=60)
    );
}

#[test]
fn paging_continues_while_the_link_header_has_a_next_page() {
    let confluence = Confluence::with_pages(5);
    confluence.site().page_size = Some(2);
    confluence.site().omits_next_in_body = true;
    assert_eq!(Syncs::new(&confluence, "pages").ids(), [1, 2, 3, 4, 5]);
}
