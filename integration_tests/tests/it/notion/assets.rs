//! `_assets`: Meteor's entities and edges, and their changes.

use integration_tests::fakes::notion::{AUTHOR, Fault, Id, Kind, Route, WORKSPACE, Workspace};
use serde_json::{Value, json};

use super::Syncs;

fn urn(id: Id) -> String {
    format!("urn:notion:{WORKSPACE}:document:{id}")
}

impl Syncs {
    /// Requires a read to report just these items, all with this type of change. Returns their records.
    #[track_caller]
    fn assert_reports(&mut self, change: &str, expected: &[Id]) -> Vec<Value> {
        let mut rows = self.rows();
        rows.sort_by_key(|row| row["urn"].to_string());
        let found: Vec<_> = rows
            .iter()
            .map(|row| json!([row["urn"], row["_change_type"]]))
            .collect();
        assert_eq!(
            found,
            expected
                .iter()
                .map(|id| json!([urn(*id), change]))
                .collect::<Vec<_>>()
        );
        rows
    }
}

/// Three pages and a database with its data source, last edited long ago.
fn settled() -> (Syncs, Vec<Id>, [Id; 2]) {
    let (mut syncs, (pages, database)) = Syncs::of("_assets", |workspace| {
        let database = workspace.add(Kind::Database, None, "Tasks");
        let source = workspace.add(Kind::DataSource, Some(database), "Tasks");
        (workspace.add_pages(3, 600), [database, source])
    });
    assert_eq!(syncs.rows().len(), 4);
    (syncs, pages, database)
}

#[test]
fn pages_and_databases_have_meteors_fields_and_edges() {
    let (mut syncs, ids) = Syncs::of("_assets", |workspace| {
        let top = workspace.add_page("");
        let child = workspace.add(Kind::Page, Some(top), "Orders explained");
        workspace.write(
            child,
            "See urn:postgres:prod:table:shop.orders. Again: (urn:postgres:prod:table:shop.orders)",
        );
        let database = workspace.add(Kind::Database, Some(top), "All tasks");
        let sources = ["Due", "Done"].map(|column| {
            let source = workspace.add(Kind::DataSource, Some(database), "Some tasks");
            workspace.edit(source, |source| source.columns.push(column));
            source
        });
        [
            top,
            child,
            database,
            workspace.add(Kind::Page, Some(sources[1]), "Tidy up"),
        ]
    });
    let rows = syncs.assert_reports("created", &ids);
    let names: Vec<_> = rows.iter().map(|row| &row["name"]).collect();
    assert_eq!(names, ["Untitled", "Orders explained", "All tasks", "Tidy up"]);
    for (row, id) in rows.iter().zip(ids) {
        let (properties, time) = (&row["properties"], "2025-01-01T00:00:00.000Z");
        assert_eq!(
            [&row["type"], &row["source"], &row["update_time"]],
            ["document", "notion", "2025-01-01T00:00:00.000000Z"]
        );
        assert_eq!(
            properties[if id == ids[2] { "database_id" } else { "page_id" }],
            id.to_string()
        );
        assert_eq!(
            ["created_at", "updated_at", "created_by"].map(|key| &properties[key]),
            [time, time, AUTHOR]
        );
        assert_eq!(properties["web_url"], format!("https://www.notion.so/{id}"));
        assert_eq!(properties["archived"], false);
    }
    assert_eq!(rows[2]["properties"]["columns"], json!(["Done", "Due", "Name"]));
    assert_eq!(rows[2]["description"], "To do");

    let edge = |kind: &str, target: String| json!({"type": kind, "target_urn": target});
    let owner = edge("owned_by", format!("urn:notion:{WORKSPACE}:user:{AUTHOR}"));
    let (inside, table) = (
        edge("child_of", urn(ids[0])),
        "urn:postgres:prod:table:shop.orders".to_owned(),
    );
    assert_eq!(rows[0]["edges"], json!([owner]));
    assert_eq!(
        rows[1]["edges"],
        json!([inside, owner, edge("documented_by", table)])
    );
    assert_eq!(rows[2]["edges"], json!([inside, owner]));
    assert_eq!(rows[3]["edges"], json!([edge("belongs_to", urn(ids[2])), owner]));
}

#[test]
fn a_rename_or_a_move_is_an_update_even_if_the_time_stays() {
    let (mut syncs, pages, [database, _]) = settled();
    for id in [pages[0], database] {
        syncs.change(|workspace| workspace.alter(id, |item| item.text = "Renamed".into()));
        assert_eq!(syncs.assert_reports("updated", &[id])[0]["name"], "Renamed");
        syncs.change(|workspace| workspace.alter(id, |item| item.parent = Some(pages[1])));
        assert_eq!(
            syncs.assert_reports("updated", &[id])[0]["edges"][0]["target_urn"],
            urn(pages[1])
        );
    }
    syncs.assert_reports("updated", &[]);
    assert_eq!(
        [Route::Page, Route::Children, Route::DataSource].map(|route| syncs.count(route)),
        [0; 3]
    );
}

#[test]
fn a_new_column_updates_its_database() {
    let (mut syncs, _, [database, source]) = settled();
    syncs.change(|workspace| workspace.edit(source, |source| source.columns.push("Due")));
    assert_eq!(
        syncs.assert_reports("updated", &[database])[0]["properties"]["columns"],
        json!(["Due", "Name"])
    );
}

#[test]
fn each_of_two_edits_in_one_minute_is_an_update_and_a_new_time_alone_is_none() {
    let (mut syncs, pages, _) = settled();
    let block = syncs.change(|workspace| workspace.write(pages[0], "First"));
    syncs.assert_reports("updated", &pages[..1]);
    syncs.change(|workspace| {
        workspace.retype(block, "Second");
        workspace.pass_minutes(600);
    });
    syncs.assert_reports("updated", &pages[..1]);
    syncs.change(|workspace| workspace.edit(block, |_| {}));
    syncs.assert_reports("updated", &[]);
}

#[test]
fn what_search_lacks_is_looked_up_before_it_is_deleted() {
    let (mut syncs, pages, [database, source]) = settled();
    syncs.change(|workspace| [pages[0], source].map(|id| workspace.drop_from_index(id)));
    syncs.assert_reports("deleted", &[]);
    assert_eq!(
        [Route::Page, Route::Database].map(|route| syncs.count(route)),
        [1, 1]
    );

    syncs.change(|workspace| {
        workspace.edit(pages[1], |page| page.in_trash = true);
        workspace.alter(pages[2], |page| page.is_shared = false);
        workspace.edit(database, |database| database.in_trash = true);
    });
    let deleted = syncs.assert_reports("deleted", &[database, pages[1], pages[2]]);
    assert!(
        deleted[1]["name"] == "Page 1" && deleted[1]["_ab_cdc_deleted_at"].is_string(),
        "{deleted:?}"
    );
    syncs.change(|workspace| workspace.edit(pages[1], |page| page.in_trash = false));
    syncs.assert_reports("created", &pages[1..2]);
}

#[test]
fn a_page_that_is_edited_during_paging_is_updated_and_not_deleted() {
    let (mut syncs, pages, _) = settled();
    let page = pages[0];
    syncs.change(|workspace| {
        workspace.longest_page = 1;
        workspace
            .traffic
            .before(Route::Search, 2, move |now| now.retype(page, "Edited"));
    });
    syncs.assert_reports("deleted", &[]);
    syncs.assert_reports("updated", &[page]);
}

#[test]
fn changes_that_search_indexes_late_are_still_reported() {
    let (mut syncs, pages, _) = settled();
    syncs.change(|workspace| {
        workspace.index_lags = true;
        workspace.retype(pages[0], "Edited");
        workspace.pass_minutes(6000);
    });
    syncs.assert_reports("updated", &[]);
    syncs.change(Workspace::catch_up);
    syncs.assert_reports("updated", &pages[..1]);
}

#[test]
fn nothing_is_deleted_after_a_failed_look_up_or_a_listing_that_was_cut_short() {
    let (mut syncs, pages, _) = settled();
    let mut assert_fails = |fault: &dyn Fn(&mut Workspace), failure, words| {
        syncs.change(fault);
        let failed = syncs.attempt();
        failed.assert_error(failure, &[words]);
        assert_eq!(failed.records().count(), 0);
    };
    let lose = |workspace: &mut Workspace| {
        workspace.alter(pages[0], |page| page.is_shared = false);
        workspace
            .traffic
            .fail(Route::Page, 1, Fault::Error(404, "not_notions_own"));
    };
    assert_fails(&lose, "config_error", "404");
    let no_cursor = json!({"object": "list", "results": [], "has_more": true, "next_cursor": null});
    let strand = |workspace: &mut Workspace| {
        workspace
            .traffic
            .fail(Route::Search, 1, Fault::Body(no_cursor.clone()))
    };
    assert_fails(&strand, "transient_error", "no cursor");
    assert_fails(
        &|workspace| workspace.result_limit = 1,
        "config_error",
        "cut a listing short",
    );
}

#[test]
fn filters_apply_to_titles_and_delete_nothing() {
    let (mut syncs, pages, [database, _]) = settled();
    syncs.set("exclude", json!(["page.*"]));
    syncs.change(|workspace| [pages[0], database].map(|id| workspace.retype(id, "Renamed")));
    syncs.assert_reports("updated", &[database]);
}
