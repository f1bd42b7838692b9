//! The streams, and their compatibility with Airbyte's.

use integration_tests::Connector;
use integration_tests::fakes::notion::{AUTHOR, Kind, Notion, Route, TOKEN, Workspace};
use serde_json::{Value, json};

use super::{Syncs, ids_in, sorted_ids};

/// The fields of Airbyte's source-notion 3.2.0, beside `object` and `id`.
const AIRBYTE: [(&str, &str); 5] = [
    ("users", "name avatar_url type person bot"),
    (
        "pages",
        "created_time created_by last_edited_time last_edited_by archived in_trash icon cover parent url public_url
         properties",
    ),
    (
        "databases",
        "created_time last_edited_time title description created_by last_edited_by archived icon cover parent url
         is_inline public_url properties",
    ),
    ("comments", "parent discussion_id created_time last_edited_time page_last_edited_time created_by rich_text"),
    (
        "blocks",
        "parent created_time created_by last_edited_time last_edited_by archived has_children type bookmark
         breadcrumb bulleted_list_item callout child_page child_database code column column_list divider embed
         equation link_preview link_to_page numbered_list_item paragraph quote synced_block table table_of_contents
         table_row template to_do toggle unsupported file heading_1 heading_2 heading_3 image pdf video",
    ),
];

#[test]
fn streams_have_airbytes_keys_cursors_and_fields() {
    let notion = Notion::start();
    let catalog = notion.connector().discover();
    assert_eq!(catalog.names().len(), AIRBYTE.len() + 1);
    for (name, fields) in AIRBYTE {
        let stream = catalog.stream(name);
        assert_eq!(stream["source_defined_primary_key"], json!([["id"]]), "{name}");
        assert_eq!(
            stream["default_cursor_field"][0].as_str(),
            (name != "users").then_some("last_edited_time")
        );
        for field in fields.split_whitespace().chain(["object", "id"]) {
            assert!(
                catalog.properties(name).contains_key(field),
                "{name} lacks {field}"
            );
        }
    }
}

#[test]
fn each_of_airbytes_configs_is_accepted() {
    let notion = Notion::start();
    let oauth = json!({"auth_type": "OAuth2.0", "client_id": "a-client", "client_secret": "a-secret", "access_token": TOKEN});
    for config in [
        json!({"credentials": oauth, "start_date": "2020-11-16T00:00:00.000Z"}),
        json!({"credentials": {"auth_type": "token", "token": TOKEN}}),
    ] {
        assert_eq!(
            Connector::new("source-notion", config)
                .with("api_url", notion.url() + "/v1/")
                .check(),
            Ok(())
        );
    }
    let bare = Connector::new("source-notion", json!({"api_url": notion.url()}));
    assert!(bare.check().unwrap_err().contains("`credentials`"));
}

#[test]
fn pages_and_databases_have_all_their_properties_as_a_list() {
    let notion = Notion::start();
    notion.workspace().add_one_of_each();
    let [pages, databases] = ["pages", "databases"].map(|name| notion.connector().read_all(name).rows(name));
    let [row, page] = &pages[..] else {
        panic!("{pages:?}")
    };
    assert_eq!(
        row["properties"][0],
        json!({"name": "Done", "value": {"id": "d", "type": "checkbox", "checkbox": false}})
    );
    assert_eq!(
        page["properties"][1]["value"]["title"][0]["plain_text"],
        "Handbook"
    );
    assert_eq!(
        (&page["archived"], &page["last_edited_time"]),
        (&json!(false), &json!("2025-01-01T00:00:00.000Z"))
    );

    let [database] = &databases[..] else {
        panic!("{databases:?}")
    };
    assert_eq!(database["id"], row["parent"]["data_source_id"]);
    assert_eq!(database["database_parent"]["page_id"], page["id"]);
    assert_eq!(database["properties"][0]["name"], "Name");
}

#[test]
fn blocks_are_read_to_any_depth_and_ranked_among_their_siblings() {
    let (mut syncs, (siblings, nested)) = Syncs::of("blocks", |workspace| {
        let page = workspace.add_page("Long");
        workspace.add(Kind::Block("child_page"), Some(page), "Left out");
        let siblings: Vec<_> = (0..150).map(|_| workspace.write(page, "Line")).collect();
        let inner = workspace.write(siblings[120], "Inner");
        (siblings, [inner, workspace.write(inner, "Innermost")])
    });
    let rows = syncs.rows();
    assert_eq!(rows.len(), 152);
    let parent = |id: String| &rows.iter().find(|row| row["id"] == id).unwrap()["parent"];
    assert_eq!(parent(siblings[149].to_string())["sequence_number"], 149);
    let expected = json!({"type": "block_id", "block_id": nested[0].to_string(), "sequence_number": 0});
    assert_eq!(*parent(nested[1].to_string()), expected);
    assert_eq!(syncs.count(Route::Children), 4);
}

#[test]
fn blocks_that_nest_fifty_deep_all_arrive() {
    let (mut syncs, blocks) = Syncs::of("blocks", |workspace| {
        let mut parent = workspace.add_page("Outline");
        let nest = |_| {
            parent = workspace.write(parent, "Deeper");
            parent
        };
        (0..50).map(nest).collect::<Vec<_>>()
    });
    syncs.assert_sends(&blocks);
}

#[test]
fn blocks_that_notion_withholds_cause_a_warning() {
    let (mut syncs, shown) = Syncs::of("blocks", |workspace| {
        let page = workspace.add_page("Mixed");
        let shown = ["synced_block", "toggle", "unsupported"]
            .map(|kind| workspace.add(Kind::Block(kind), Some(page), "x"));
        for block in shown {
            workspace.add(Kind::Block("ai_block"), Some(block), "Hidden");
        }
        workspace.alter(shown[0], |block| block.is_shared = false);
        shown
    });
    let output = syncs.attempt().success();
    assert_eq!(ids_in(&output), sorted_ids(&shown));
    for block in shown {
        output.assert_warning(&[&block.to_string(), "left out"]);
    }
}

#[test]
fn comments_are_paged_and_have_their_pages_time() {
    let (mut syncs, ()) = Syncs::of("comments", |workspace| {
        let page = workspace.add_page("Debate");
        workspace.pass_minutes(5);
        for _ in 0..101 {
            workspace.add(Kind::Comment, Some(page), "No");
        }
    });
    let rows = syncs.rows();
    assert_eq!(rows.len(), 101);
    assert_eq!(rows[100]["page_last_edited_time"], "2025-01-01T00:00:00.000Z");
    assert_eq!(rows[100]["last_edited_time"], "2025-01-01T00:05:00.000Z");
}

#[test]
fn users_are_paged_ignore_windows_and_have_a_bots_owner_under_info() {
    let notion = Notion::start();
    notion.workspace().people = 120;
    let users = notion
        .connector()
        .with("start_date", "2025-06-01")
        .read_all("users")
        .rows("users");
    assert_eq!(users.len(), 121);
    assert_eq!(
        users[0]["bot"]["owner"],
        json!({"type": "workspace", "info": true})
    );
    assert_eq!(
        (&users[1]["id"], &users[120]["name"]),
        (&json!(AUTHOR), &Value::Null)
    );
}

#[test]
fn a_short_page_of_results_is_not_the_last() {
    let (mut syncs, pages) = Syncs::of("pages", |workspace| {
        workspace.longest_page = 7;
        workspace.add_pages(20, 0)
    });
    syncs.assert_sends(&pages);
}

#[test]
fn a_partial_result_is_looked_up() {
    let (mut syncs, page) = Syncs::of("pages", |workspace| {
        let page = workspace.add_page("Terse");
        workspace.alter(page, |page| page.is_partial = true);
        page
    });
    syncs.set("start_date", "2025-01-01");
    assert_eq!(syncs.rows()[0]["url"], format!("https://www.notion.so/{page}"));
}

#[test]
fn an_empty_workspace_has_no_records_until_it_is_filled() {
    for (stream, records) in [
        ("pages", 2),
        ("databases", 1),
        ("blocks", 1),
        ("comments", 1),
        ("_assets", 3),
    ] {
        let (mut syncs, ()) = Syncs::of(stream, |_| {});
        assert_eq!(syncs.rows().len(), 0, "{stream}");
        syncs.change(Workspace::add_one_of_each);
        assert_eq!(syncs.rows().len(), records, "{stream}");
    }
}
