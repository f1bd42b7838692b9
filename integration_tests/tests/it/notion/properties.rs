//! Properties with more references than a page object holds.

use integration_tests::fakes::notion::{Fault, Id, Kind, Route, Workspace};
use serde_json::{Value, json};

use super::Syncs;

/// Adds a page with `count` references. Returns the page and the references.
fn project(workspace: &mut Workspace, count: usize) -> (Id, Vec<Id>) {
    let references: Vec<_> = (0..count)
        .map(|_| workspace.add(Kind::Comment, None, ""))
        .collect();
    let page = workspace.add_page("Project");
    workspace.edit(page, |page| page.references.clone_from(&references));
    (page, references)
}

fn property<'a>(row: &'a Value, name: &str) -> &'a Value {
    &row["properties"]
        .as_array()
        .unwrap()
        .iter()
        .find(|property| property["name"] == name)
        .unwrap()["value"]
}

#[test]
fn relations_people_rollups_and_formulas_cover_every_reference() {
    for count in [24, 25, 26, 230] {
        let (mut syncs, (_, references)) = Syncs::of("pages", |workspace| project(workspace, count));
        let row = &syncs.rows()[0];
        let each = |entry: fn(String) -> Value| {
            references
                .iter()
                .map(|id| entry(id.to_string()))
                .collect::<Value>()
        };
        assert_eq!(property(row, "Tasks")["relation"], each(|id| json!({"id": id})));
        assert_eq!(property(row, "Tasks")["has_more"], false);
        assert_eq!(
            property(row, "Team")["people"],
            each(|id| json!({"object": "user", "id": id}))
        );
        assert_eq!(
            property(row, "Titles")["rollup"]["array"],
            each(|id| json!({"type": "title", "title": [{"type": "text", "plain_text": id}]}))
        );
        assert_eq!(property(row, "Count")["rollup"]["number"], count);
        assert_eq!(property(row, "Double")["formula"]["number"], 2 * count);
        assert_eq!(syncs.count(Route::Property) == 0, count < 25);
    }
}

#[test]
fn a_change_past_the_25th_reference_arrives_though_the_page_looks_the_same() {
    for stream in ["pages", "_assets"] {
        let (mut syncs, (page, _)) = Syncs::of(stream, |workspace| project(workspace, 40));
        assert_eq!([syncs.rows().len(), syncs.rows().len()], [1, 0], "{stream}");
        syncs.change(|workspace| {
            workspace.edit(page, |page| page.references.truncate(30));
            workspace.pass_minutes(10);
        });
        assert_eq!([syncs.rows().len(), syncs.rows().len()], [1, 0], "{stream}");
        assert_eq!(syncs.count(Route::Property), 0, "{stream}");
    }
}

#[test]
fn a_property_that_is_refused_fails_the_stream_unless_its_page_has_gone() {
    let (mut syncs, (page, _)) = Syncs::of("pages", |workspace| project(workspace, 30));
    syncs.change(|workspace| {
        workspace
            .traffic
            .fail(Route::Property, 1, Fault::Error(404, "object_not_found"))
    });
    syncs
        .attempt()
        .assert_error("config_error", &["`Tasks`", "Share the databases"]);

    syncs.change(|workspace| {
        workspace.traffic.before(Route::Property, 1, move |now| {
            now.alter(page, |page| page.is_shared = false)
        })
    });
    syncs.assert_sends(&[]);
}
