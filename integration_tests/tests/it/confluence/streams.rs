//! The streams other than `_assets`, and what their records hold.

use integration_tests::fakes::confluence::{Confluence, Space, minute};
use serde_json::json;

use super::{Syncs, ids};

#[test]
fn streams_have_the_names_keys_and_fields_of_airbytes() {
    let confluence = Confluence::with_pages(1);
    confluence.site().add(2, |post| post.is_blog_post = true);
    let connector = confluence.connector().with("num_workers", 10);
    let catalog = connector.discover();
    assert_eq!(catalog.names(), ["space", "pages", "blog_posts", "_assets"]);
    for (name, fields) in [
        (
            "space",
            "id key name type status authorId createdAt homepageId description icon _links",
        ),
        (
            "pages",
            "id status title spaceId parentId parentType authorId ownerId lastOwnerId createdAt \
             position version body _links",
        ),
        (
            "blog_posts",
            "id status title spaceId authorId createdAt version body _links",
        ),
    ] {
        assert_eq!(
            catalog.stream(name)["source_defined_primary_key"],
            json!([["id"]])
        );
        let rows = connector.read_all(name).rows(name);
        for field in fields.split(' ') {
            assert!(
                catalog.properties(name).contains_key(field) && rows[0].get(field).is_some(),
                "{name}.{field}"
            );
        }
    }
    // Airbyte's streams have no cursor, so its catalogs ask for the full refreshes above.
    assert_eq!(
        catalog.stream("space")["supported_sync_modes"],
        json!(["full_refresh"])
    );
    for name in ["pages", "blog_posts"] {
        assert_eq!(catalog.stream(name)["default_cursor_field"], json!(["updatedAt"]));
    }
}

#[test]
fn pages_and_blog_posts_have_their_bodies_and_all_their_labels() {
    let confluence = Confluence::with_pages(0);
    let many: Vec<_> = (0..300).map(|number| format!("label-{number:03}")).collect();
    for (id, stream, labels) in [
        (1, "pages", &many[..2]),
        (2, "pages", &many),
        (3, "blog_posts", &many[..0]),
        (4, "blog_posts", &many[..51]),
    ] {
        confluence.site().add(id, |document| {
            (document.is_blog_post, document.body) = (stream == "blog_posts", "<p class=\"a\">Größe</p>");
            document.labels = labels.iter().rev().cloned().collect();
        });
        let newest = &confluence.connector().read_all(stream).rows(stream)[0];
        assert_eq!(
            [&newest["id"], &newest["updatedAt"]],
            [&id.to_string(), &minute(id)]
        );
        assert_eq!(newest["body"]["storage"]["value"], "<p class=\"a\">Größe</p>");
        assert_eq!(newest["labels"], json!(labels));
    }
}

#[test]
fn archived_content_is_read_and_the_trash_is_not() {
    let confluence = Confluence::with_pages(3);
    confluence.site().alter(1, |page| page.status = "archived");
    confluence.site().alter(2, |page| page.status = "trashed");
    assert_eq!(ids(&confluence.connector().read_all("pages")), [1, 3]);

    confluence.site().spaces[0].status = "archived";
    confluence.site().spaces[1].status = "trashed";
    let spaces = confluence.connector().read_all("space").rows("space");
    assert_eq!(
        (spaces.len(), &spaces[0]["description"]["plain"]["value"]),
        (1, &json!("About ENG"))
    );
}

#[test]
fn a_short_page_is_not_the_last_and_an_empty_site_is_no_error() {
    let confluence = Confluence::with_pages(5);
    confluence.site().page_size = Some(1);
    assert_eq!(ids(&confluence.connector().read_all("pages")), [1, 2, 3, 4, 5]);
    assert_eq!(ids(&confluence.connector().read_all("space")), [1, 2]);

    let empty = Confluence::with_pages(0);
    empty.site().spaces.clear();
    assert_eq!(empty.connector().check(), Ok(()));
    for stream in ["space", "pages", "blog_posts", "_assets"] {
        assert_eq!(
            empty.connector().read_all(stream).records().count(),
            0,
            "{stream}"
        );
    }
}

#[test]
fn spaces_narrows_a_stream_and_one_that_is_added_is_read_from_its_start() {
    let confluence = Confluence::with_pages(40);
    confluence.site().alter(1, |page| page.space = 2);
    let mut syncs = Syncs::new(&confluence, "pages");
    syncs.set("spaces", json!(["ENG"]));
    assert_eq!(syncs.ids(), Vec::from_iter(2..=40));
    assert_eq!(ids(&syncs.connector.read_all("space")), [1]);

    syncs.set("spaces", json!(["ENG", "OPS"]));
    assert_eq!(syncs.ids(), [1]);
    syncs.assert_requests(2, 1);
}

#[test]
fn an_unknown_space_fails_the_check_and_the_streams_and_never_widens_a_read() {
    let confluence = Confluence::with_pages(2);
    let connector = confluence.connector().with("spaces", json!(["EGN"]));
    assert!(connector.check().unwrap_err().contains("`EGN`"));
    let assets = connector.read_all("_assets");
    assets.assert_warning(&["`EGN`", "`spaces`"]);
    assert_eq!(assets.records().count(), 0);

    for (stream, keys, sent) in [
        ("space", json!(["EGN"]), vec![]),
        ("pages", json!(["EGN"]), vec![]),
        ("pages", json!(["EGN", "ENG"]), vec![1, 2]),
    ] {
        let output = connector
            .clone()
            .with("spaces", keys)
            .read(&[connector.discover().full_refresh(stream)], None);
        output.assert_error("config_error", &["`EGN`", "`spaces`"]);
        assert_eq!(ids(&output), sent);
    }
}

#[test]
fn spaces_may_be_more_than_a_filter_takes_and_may_repeat() {
    let confluence = Confluence::with_pages(1);
    confluence.site().spaces = (1..=260).map(|id| Space::new(id, &format!("S{id}"))).collect();
    confluence.site().add(2, |page| page.space = 260);
    let keys: Vec<_> = (1..=260).chain([1]).map(|id| format!("S{id}")).collect();
    let connector = confluence.connector().with("spaces", keys);
    assert_eq!(connector.read_all("_assets").records().count(), 262);
    assert_eq!(connector.read_all("space").records().count(), 260);
}
