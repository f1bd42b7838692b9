//! Workspaces with more pages than a search gives.

use integration_tests::Output;
use integration_tests::fakes::notion::{CapNotice, Fault, Id, Kind, Route, Traffic, Workspace};
use serde_json::json;

use super::{Syncs, assert_covered, sorted_ids};

const STREAMS: [&str; 4] = ["pages", "blocks", "comments", "_assets"];
const CAP: usize = 10;

/// What a workspace holds, by the stream that must send it.
#[derive(Default)]
struct Contents {
    pages: Vec<Id>,
    blocks: Vec<Id>,
    comments: Vec<Id>,
    databases: Vec<Id>,
}

impl Contents {
    /// Adds a page with a block and a comment. Three pages in a row share a time.
    fn add_page(&mut self, workspace: &mut Workspace, parent: Option<Id>) -> Id {
        let page = workspace.add(Kind::Page, parent, "Note");
        self.pages.push(page);
        self.fill(workspace, page);
        if self.pages.len().is_multiple_of(3) {
            workspace.pass_minutes(90);
        }
        page
    }

    fn fill(&mut self, workspace: &mut Workspace, page: Id) {
        self.blocks.push(workspace.write(page, "Text"));
        self.comments
            .push(workspace.add(Kind::Comment, Some(page), "Thanks"));
    }

    fn add_data_source(&mut self, workspace: &mut Workspace, parent: Option<Id>) -> Id {
        let database = workspace.add(Kind::Database, parent, "Tasks");
        self.databases.push(database);
        workspace.add(Kind::DataSource, Some(database), "Tasks")
    }

    fn expected(&self, stream: &str) -> Vec<String> {
        match stream {
            "pages" => sorted_ids(&self.pages),
            "blocks" => sorted_ids(&self.blocks),
            "comments" => sorted_ids(&self.comments),
            _ => sorted_ids(&[self.pages.as_slice(), &self.databases].concat()),
        }
    }
}

fn cap(workspace: &mut Workspace) {
    (workspace.result_limit, workspace.longest_page) = (CAP, 4);
}

fn flat(workspace: &mut Workspace, count: usize) -> Contents {
    cap(workspace);
    let mut contents = Contents::default();
    for _ in 0..count {
        contents.add_page(workspace, None);
    }
    contents
}

/// Pages under every kind of parent, most of them beyond the search cap. Also returns the roots.
fn nested(workspace: &mut Workspace) -> (Contents, Vec<Id>) {
    cap(workspace);
    let mut contents = Contents::default();
    let home = contents.add_page(workspace, None);
    let add_filler = |contents: &mut Contents, workspace: &mut Workspace| {
        for _ in 0..2 * CAP {
            contents.add_page(workspace, Some(home));
        }
    };
    add_filler(&mut contents, workspace);

    // No search result leads to this page.
    let island = contents.add_page(workspace, None);
    let toggle = workspace.add(Kind::Block("toggle"), Some(island), "More");
    contents.blocks.push(toggle);
    let hidden = contents.add_page(workspace, Some(toggle));
    for parent in [Some(hidden), None] {
        let source = contents.add_data_source(workspace, parent);
        let rows: Vec<_> = (0..2 * CAP + 5)
            .map(|_| contents.add_page(workspace, Some(source)))
            .collect();
        workspace.alter(rows[3], |row| row.is_archived = true);
        workspace.alter(rows[4], |row| row.is_partial = true);
        contents.add_page(workspace, Some(rows[CAP + 5]));
    }
    add_filler(&mut contents, workspace);
    let roots = vec![home, island, contents.databases[1]];
    (contents, roots)
}

/// The ids of the records or assets, sorted, with repeats kept.
fn sent(output: &Output) -> Vec<String> {
    let id = |row: serde_json::Value| {
        row.get("urn")
            .unwrap_or(&row["id"])
            .as_str()
            .unwrap()
            .rsplit(':')
            .next()
            .unwrap()
            .to_owned()
    };
    let mut ids: Vec<_> = output.records().map(|record| id(record.json())).collect();
    ids.sort();
    ids
}

#[track_caller]
fn assert_copies(syncs: &mut Syncs, contents: &Contents) {
    let stream = syncs.stream.name();
    assert_eq!(
        sent(&syncs.attempt().success()),
        contents.expected(&stream),
        "{stream}"
    );
    assert_eq!(sent(&syncs.attempt().success()), [""; 0], "{stream}");
}

/// Edits every page, and requires the next run to send the changes.
#[track_caller]
fn assert_follows(syncs: &mut Syncs, contents: &Contents) {
    let mut changes = Contents {
        pages: contents.pages.clone(),
        ..Contents::default()
    };
    // All of a changed page's blocks are sent.
    changes.blocks.clone_from(&contents.blocks);
    syncs.change(|workspace| {
        for page in &contents.pages {
            changes.fill(workspace, *page);
            workspace.pass_minutes(90);
        }
    });
    assert_copies(syncs, &changes);
}

#[test]
fn a_search_that_is_capped_is_finished_from_its_other_end() {
    for stream in STREAMS {
        for (count, notice) in [(CAP + 1, CapNotice::Last), (2 * CAP - 4, CapNotice::First)] {
            let (mut syncs, contents) = Syncs::of(stream, |workspace| flat(workspace, count));
            syncs.change(|workspace| workspace.cap_notice = notice);
            assert_copies(&mut syncs, &contents);
            assert_follows(&mut syncs, &contents);
        }
    }
}

#[test]
fn data_sources_are_listed_from_both_ends_too() {
    let add = |workspace: &mut Workspace| {
        workspace.pass_minutes(90);
        Contents::default().add_data_source(workspace, None)
    };
    let (mut syncs, sources) = Syncs::of("databases", |workspace| {
        cap(workspace);
        (0..CAP + 5).map(|_| add(workspace)).collect::<Vec<_>>()
    });
    syncs.assert_sends(&sources);
    syncs.change(|workspace| (0..2 * CAP).for_each(|_| _ = add(workspace)));
    syncs
        .attempt()
        .assert_error("config_error", &["cut a listing short", "fewer databases"]);
}

#[test]
fn a_search_that_ends_at_exactly_ten_thousand_is_treated_as_capped() {
    let (mut syncs, pages) = Syncs::of("pages", |workspace| {
        (workspace.result_limit, workspace.cap_notice) = (10_000, CapNotice::Never);
        workspace.add_pages(10_150, 1)
    });
    syncs.assert_sends(&pages);
    assert_eq!(syncs.count(Route::Search), 100 + 2);
    syncs.assert_sends(&[]);
    assert_eq!(syncs.count(Route::Search), 1);
}

#[test]
fn pages_between_the_two_ends_are_found_from_the_roots() {
    for stream in STREAMS {
        let (mut syncs, (contents, roots)) = Syncs::of(stream, nested);
        syncs.change(|workspace| workspace.sets_archive_apart = stream != "comments");
        let link = format!(
            "https://www.notion.so/acme/Café-{}?pvs=4",
            roots[0].to_string().replace('-', "")
        );
        syncs.set(
            "root_pages",
            json!([link, roots[1].to_string(), roots[2].to_string()]),
        );
        assert_copies(&mut syncs, &contents);
        assert_follows(&mut syncs, &contents);
    }
}

#[test]
fn without_the_roots_a_gap_is_an_error_and_with_them_the_next_run_closes_it() {
    for stream in STREAMS {
        let (mut syncs, (contents, roots)) = Syncs::of(stream, nested);
        let mut copy = Vec::new();
        for named in [&[], &roots[1..]] {
            syncs.set("root_pages", sorted_ids(named));
            let failed = syncs.attempt();
            failed.assert_error("config_error", &["`root_pages`", &roots[0].to_string()]);
            copy.extend(sent(&failed));
        }
        syncs.set("root_pages", sorted_ids(&roots));
        copy.extend(sent(&syncs.attempt().success()));
        copy.sort();
        copy.dedup();
        assert_eq!(copy, contents.expected(stream), "{stream}");
    }
}

/// A home page with so many pages below it that `middle` is out of the search's reach and `last` is not.
fn around<T>(
    workspace: &mut Workspace,
    middle: impl FnOnce(&mut Workspace, Id) -> T,
    last: impl FnOnce(&mut Workspace, &T),
) -> (Id, T) {
    cap(workspace);
    let home = workspace.add_page("Home");
    let add_filler = |workspace: &mut Workspace| {
        for _ in 0..=CAP {
            workspace.pass_minutes(90);
            workspace.add(Kind::Page, Some(home), "Note");
        }
        workspace.pass_minutes(90);
    };
    add_filler(workspace);
    let made = middle(workspace, home);
    add_filler(workspace);
    last(workspace, &made);
    (home, made)
}

#[test]
fn a_missing_root_is_found_from_whatever_the_search_gives_below_it() {
    for kind in [Kind::Page, Kind::Database] {
        let add_team = |workspace: &mut Workspace, _| {
            let private = workspace.add_page("Private");
            workspace.alter(private, |page| page.is_shared = false);
            let team = workspace.add(Kind::Page, Some(private), "Team");
            let plans = workspace.add(Kind::Page, Some(team), "Plans");
            (
                team,
                plans,
                workspace.add(Kind::Block("toggle"), Some(plans), "More"),
            )
        };
        let add_recent = |workspace: &mut Workspace, (_, _, toggle): &(Id, Id, Id)| {
            let recent = workspace.add(kind, Some(*toggle), "Recent");
            if kind == Kind::Database {
                workspace.add(Kind::DataSource, Some(recent), "Recent");
            }
        };
        let (mut syncs, (home, (team, plans, _))) =
            Syncs::of("pages", |workspace| around(workspace, add_team, add_recent));
        syncs.set("root_pages", sorted_ids(&[home]));
        syncs
            .attempt()
            .assert_error("config_error", &["`root_pages`", &team.to_string()]);
        syncs.set("root_pages", sorted_ids(&[home, team]));
        let sent = sent(&syncs.attempt().success());
        assert!(sent.contains(&team.to_string()) && sent.contains(&plans.to_string()));
    }
}

#[test]
fn naming_only_the_roots_in_the_error_is_not_enough_if_the_search_gave_more() {
    // Enough for a checkpoint, from which the second run resumes.
    let (mut syncs, pages) = Syncs::of("pages", |workspace| {
        workspace.result_limit = 1000;
        workspace.add_pages(2100, 90)
    });
    syncs.attempt().assert_error("config_error", &["`root_pages`"]);
    assert!(syncs.state.is_some());
    syncs.set("root_pages", sorted_ids(&pages[2090..]));
    syncs
        .attempt()
        .assert_error("config_error", &["`root_pages`", &pages[2089].to_string()]);
}

#[test]
fn a_page_that_the_walk_does_not_reach_is_deleted_only_once_notion_says_so() {
    let add_island = |workspace: &mut Workspace, _| workspace.add_page("Island");
    let (mut syncs, (home, island)) =
        Syncs::of("_assets", |workspace| around(workspace, add_island, |_, _| ()));
    syncs.set("root_pages", sorted_ids(&[home, island]));
    assert!(sent(&syncs.attempt().success()).contains(&island.to_string()));
    syncs.set("root_pages", sorted_ids(&[home]));
    assert_eq!(sent(&syncs.attempt().success()), [""; 0]);
    syncs.change(|workspace| workspace.alter(island, |page| page.in_trash = true));
    let rows = syncs.rows();
    assert!(
        matches!(&rows[..], [row] if row["_change_type"] == "deleted"),
        "{rows:?}"
    );
}

#[test]
fn a_page_below_a_trashed_page_is_not_a_missing_root() {
    let add_trashed = |workspace: &mut Workspace, _| {
        let page = workspace.add_page("Old");
        workspace.alter(page, |page| page.in_trash = true);
        page
    };
    let add_child = |workspace: &mut Workspace, page: &Id| _ = workspace.add(Kind::Page, Some(*page), "Note");
    let (mut syncs, (home, _)) = Syncs::of("pages", |workspace| around(workspace, add_trashed, add_child));
    syncs.set("root_pages", sorted_ids(&[home]));
    assert_eq!(syncs.rows().len(), 1 + 2 * (CAP + 1) + 1);
}

#[test]
fn a_walk_passes_an_unsupported_block_but_not_a_column_that_is_withheld() {
    let add_column = |workspace: &mut Workspace, home| {
        let unsupported = workspace.add(Kind::Block("unsupported"), Some(home), "form");
        workspace.write(unsupported, "Question");
        let column = workspace.add(Kind::Block("column"), Some(home), "");
        let withheld = workspace.add(Kind::Block("ai_block"), Some(column), "");
        (withheld, workspace.add(Kind::Page, Some(column), "Beside it"))
    };
    let (mut syncs, (home, (withheld, page))) =
        Syncs::of("pages", |workspace| around(workspace, add_column, |_, _| ()));
    syncs.set("root_pages", sorted_ids(&[home]));
    syncs
        .attempt()
        .assert_error("config_error", &["Cannot look for pages inside block"]);
    syncs.change(|workspace| workspace.alter(withheld, |block| block.in_trash = true));
    assert!(sent(&syncs.attempt().success()).contains(&page.to_string()));
}

#[test]
fn a_walk_that_cannot_be_completed_deletes_nothing() {
    let (mut syncs, (contents, roots)) = Syncs::of("_assets", nested);
    syncs.set("root_pages", sorted_ids(&roots));
    syncs.rows();
    let trashed = contents.pages[CAP + 5];
    let withheld = syncs.change(|workspace| {
        workspace.alter(trashed, |page| page.in_trash = true);
        workspace.add(Kind::Block("ai_block"), Some(roots[0]), "")
    });
    let assert_fails = |syncs: &mut Syncs, words: &[&str]| {
        let failed = syncs.attempt();
        failed.assert_error("config_error", words);
        assert_eq!(failed.records().count(), 0);
    };
    assert_fails(
        &mut syncs,
        &["Cannot look for pages inside", &roots[0].to_string()],
    );

    syncs.change(|workspace| {
        workspace.alter(withheld, |block| block.in_trash = true);
        workspace.alter(roots[2], |database| database.is_shared = false);
    });
    assert_fails(&mut syncs, &["`root_pages`", "does not find"]);

    let rows = syncs.change(|workspace| {
        workspace.alter(roots[2], |database| database.is_shared = true);
        let source = workspace.add(Kind::DataSource, Some(roots[2]), "Import");
        (0..=CAP)
            .map(|_| workspace.add(Kind::Page, Some(source), "Row"))
            .collect::<Vec<_>>()
    });
    assert_fails(&mut syncs, &["created in one minute"]);

    syncs.change(|workspace| workspace.alter(rows[0], |row| row.in_trash = true));
    let mut deleted = syncs.rows();
    deleted.retain(|row| row["_change_type"] == "deleted");
    assert!(matches!(&deleted[..], [row] if row["urn"].as_str().unwrap().ends_with(&trashed.to_string())));
}

#[test]
fn a_walk_resumes_where_it_failed() {
    let (mut syncs, (home, pages)) = Syncs::of("pages", |workspace| {
        workspace.result_limit = CAP;
        let home = workspace.add_page("Home");
        let add = |_| {
            workspace.pass_minutes(90);
            workspace.add(Kind::Page, Some(home), "Note")
        };
        (home, (0..1500).map(add).chain([home]).collect::<Vec<_>>())
    });
    syncs.set("root_pages", sorted_ids(&[home]));
    syncs.change(|workspace| workspace.traffic.fail(Route::Page, 1300, Fault::RateLimit(7200)));
    let failed = syncs.attempt();
    failed.assert_error("transient_error", &["429"]);
    syncs.change(|workspace| workspace.traffic = Traffic::default());
    assert_covered(&[failed, syncs.attempt().success()], &pages);
    assert!(
        syncs.count(Route::Page) < 1000,
        "{} pages were fetched",
        syncs.count(Route::Page)
    );
    syncs.assert_sends(&[]);
}

#[test]
fn editing_the_page_at_the_ascending_cursor_hides_no_other_page() {
    for (has_room, page_size) in [(false, 4), (true, 5)] {
        let (mut syncs, pages) = Syncs::of("pages", |workspace| {
            (workspace.result_limit, workspace.longest_page) = (CAP, page_size);
            workspace.add_pages(2 * CAP - 2, 90)
        });
        let next = pages[page_size];
        let second_rising = CAP.div_ceil(page_size) + 2;
        syncs.change(|workspace| {
            workspace
                .traffic
                .before(Route::Search, second_rising, move |workspace| {
                    workspace.retype(next, "Edited");
                    // Acts as if the cap counted the results returned, not their offsets.
                    if has_room {
                        workspace.result_limit = usize::MAX;
                    }
                });
        });
        assert_covered(&[syncs.attempt().success(), syncs.attempt().success()], &pages);
    }
}

#[test]
fn a_window_at_either_end_needs_no_walk() {
    let (mut syncs, pages) = Syncs::of("pages", |workspace| {
        cap(workspace);
        workspace.add_pages(31, 24 * 60)
    });
    syncs.set("start_date", "2025-01-25");
    syncs.assert_sends(&pages[24..]);
    syncs.set("start_date", "2025-01-06");
    syncs.set("end_date", "2025-01-09");
    syncs.assert_sends(&pages[5..8]);
}
