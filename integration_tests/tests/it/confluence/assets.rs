//! Spaces, pages and blog posts in `_assets`.

use integration_tests::fakes::confluence::{Confluence, minute};
use serde_json::{Value, json};

use super::{NOTHING, Syncs, URN};

#[test]
fn assets_have_meteors_entities_and_edges() {
    let confluence = Confluence::with_pages(1);
    confluence.site().add(2, |page| {
        (page.parent, page.labels) = (Some(("page", 1)), vec!["runbook".into()]);
        page.body =
            "<p>See urn:postgres:prod:table:shop.orders. Yes, <b>urn:postgres:prod:table:shop.orders</b></p>";
    });
    confluence.site().add(3, |page| page.parent = Some(("folder", 9)));
    confluence.site().add(4, |post| post.is_blog_post = true);
    let rows = confluence.connector().read_all("_assets").rows("_assets");
    let asset = |name: &str| {
        rows.iter()
            .find(|row| row["urn"] == format!("{URN}{name}"))
            .expect(name)
    };
    let edges = |name: &str| -> Vec<_> {
        let describe = |edge: &Value| {
            format!("{} {}", edge["type"], edge["target_urn"])
                .replace(URN, "")
                .replace('"', "")
        };
        asset(name)["edges"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe)
            .collect()
    };
    assert_eq!(rows.len(), 6);

    let space = asset("space:ENG");
    assert_eq!(
        [&space["type"], &space["name"], &space["description"]],
        ["space", "Team ENG", "About ENG"]
    );
    let web_url = "https://acme.example/wiki/spaces/ENG";
    assert_eq!(
        space["properties"],
        json!({"space_key": "ENG", "space_type": "global", "status": "current", "web_url": web_url})
    );

    let page = asset("document:2");
    assert_eq!(
        [&page["type"], &page["name"], &page["update_time"]],
        ["document", "Page 2", "2024-01-01T00:02:00.000000Z"]
    );
    let properties = json!({
        "page_id": "2", "content_type": "page", "space_key": "ENG", "status": "current",
        "version": 1, "labels": ["runbook"],
        "created_at": minute(0), "updated_at": minute(2), "web_url": "https://acme.example/wiki/pages/2",
    });
    assert_eq!(page["properties"], properties);
    let documented = "documented_by urn:postgres:prod:table:shop.orders";
    assert_eq!(
        edges("document:2"),
        [
            "belongs_to space:ENG",
            "child_of document:1",
            "owned_by user:ada",
            documented
        ]
    );
    assert_eq!(edges("document:3")[1], "child_of folder:9");
    assert_eq!(edges("document:4"), ["belongs_to space:ENG", "owned_by user:ada"]);
    assert_eq!(asset("document:4")["properties"]["content_type"], "blog_post");
}

#[test]
fn an_edit_a_rename_a_move_and_archiving_are_updates() {
    let confluence = Confluence::with_pages(7);
    let mut syncs = Syncs::caught_up(&confluence, "_assets");
    let mut site = confluence.site();
    site.edit(1, |page| page.body = "<p>New</p>");
    site.alter(2, |page| page.title = "Renamed".into());
    site.alter(3, |page| page.parent = Some(("page", 1)));
    site.alter(4, |page| page.space = 2);
    site.alter(5, |page| page.status = "archived");
    site.alter(6, |page| page.position = 0);
    site.add(8, |_| ());
    site.spaces[0].name = "Renamed".into();
    drop(site);
    let updated = (1..=5).map(|id| format!("updated document:{id}"));
    let expected: Vec<_> = ["created document:8".into()]
        .into_iter()
        .chain(updated)
        .chain(["updated space:ENG".into()])
        .collect();
    assert_eq!(syncs.changes(), expected);
    syncs.assert_requests(2, 6);
    assert_eq!(syncs.changes(), NOTHING);
    syncs.assert_requests(2, 0);
}

#[test]
fn a_label_arrives_only_with_the_next_version() {
    let confluence = Confluence::with_pages(1);
    let mut syncs = Syncs::caught_up(&confluence, "_assets");
    confluence.site().alter(1, |page| page.labels.push("new".into()));
    assert_eq!(syncs.changes(), NOTHING);
    confluence.site().edit(1, |_| ());
    assert_eq!(
        syncs.run().rows("_assets")[0]["properties"]["labels"],
        json!(["new"])
    );
}

#[test]
fn what_is_trashed_or_purged_is_deleted_once_and_can_be_restored() {
    let confluence = Confluence::with_pages(3);
    confluence.site().add(4, |post| post.is_blog_post = true);
    let mut syncs = Syncs::caught_up(&confluence, "_assets");
    confluence.site().alter(1, |page| page.status = "trashed");
    confluence.site().remove(2);
    confluence.site().remove(4);
    confluence.site().spaces[1].status = "trashed";
    assert_eq!(
        syncs.changes(),
        [
            "deleted document:1",
            "deleted document:2",
            "deleted document:4",
            "deleted space:OPS"
        ]
    );
    assert_eq!(syncs.changes(), NOTHING);

    confluence.site().alter(1, |page| page.status = "current");
    assert_eq!(syncs.changes(), ["created document:1"]);
}

#[test]
fn what_a_listing_lacks_is_looked_up_before_it_is_deleted() {
    let confluence = Confluence::with_pages(2);
    confluence.site().add(3, |post| post.is_blog_post = true);
    let mut syncs = Syncs::caught_up(&confluence, "_assets");
    for id in [1, 3] {
        confluence.site().alter(id, |document| document.is_listed = false);
    }
    let space = confluence.site().spaces.remove(1);
    confluence
        .site()
        .before("keys=OPS", |site| site.spaces.push(space));
    assert_eq!(syncs.changes(), NOTHING);

    confluence.site().remove(1);
    assert_eq!(syncs.changes(), ["deleted document:1"]);
}

#[test]
fn deletions_may_span_several_lookups() {
    let confluence = Confluence::with_pages(260);
    let mut syncs = Syncs::caught_up(&confluence, "_assets");
    (1..=260).for_each(|id| drop(confluence.site().remove(id)));
    assert_eq!(
        syncs
            .changes()
            .iter()
            .filter(|change| change.starts_with("deleted"))
            .count(),
        260
    );
}

#[test]
fn a_narrower_config_or_a_move_out_of_it_deletes_nothing() {
    let confluence = Confluence::with_pages(2);
    confluence.site().add(3, |page| page.space = 2);
    let mut syncs = Syncs::caught_up(&confluence, "_assets");
    syncs.set("spaces", json!(["ENG"]));
    confluence.site().alter(1, |page| page.space = 2);
    assert_eq!(syncs.changes(), NOTHING);

    syncs.set("spaces", json!([]));
    assert_eq!(syncs.changes(), ["updated document:1"]);
}

#[test]
fn a_token_that_is_revoked_during_a_run_deletes_nothing() {
    for is_public in [false, true] {
        let confluence = Confluence::with_pages(3);
        let syncs = Syncs::caught_up(&confluence, "_assets");
        confluence.site().before("/pages?", move |site| {
            (site.is_token_revoked, site.is_public) = (true, is_public)
        });
        let output = syncs.spawn().finish();
        output.assert_error("config_error", &["`api_token`"]);
        assert_eq!(output.records().count(), 0);
    }
}

#[test]
fn changes_during_paging_hide_no_other_page() {
    let confluence = Confluence::with_pages(6);
    let mut syncs = Syncs::caught_up(&confluence, "_assets");
    confluence.site().page_size = Some(2);
    confluence.site().before("cursor=", |site| {
        site.edit(1, |_| ());
        site.remove(2);
        site.edit(3, |_| ());
    });
    assert_eq!(syncs.changes(), ["updated document:3"]);
    assert_eq!(syncs.changes(), ["deleted document:2", "updated document:1"]);
}

#[test]
fn a_window_holds_back_edits_but_not_spaces_or_deletions() {
    let confluence = Confluence::with_pages(600);
    let mut syncs = Syncs::new(&confluence, "_assets");
    syncs.set("start_date", minute(300));
    syncs.set("end_date", minute(302));
    assert_eq!(
        syncs.changes(),
        [
            "created document:300",
            "created document:301",
            "created space:ENG",
            "created space:OPS"
        ]
    );
    // Three requests for pages, and one for blog posts.
    syncs.assert_requests(4, 2);

    confluence.site().edit(300, |_| ());
    confluence.site().remove(301);
    syncs.set("start_date", minute(600));
    syncs.set("end_date", minute(601));
    assert_eq!(syncs.changes(), ["created document:600", "deleted document:301"]);
    syncs.set("end_date", Value::Null);
    assert_eq!(syncs.changes(), ["updated document:300"]);
}
