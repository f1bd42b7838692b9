//! Later reads send what has changed, lose nothing and repeat nothing.

use integration_tests::fakes::notion::{Kind, Route};

use super::{Syncs, assert_covered};

#[test]
fn a_second_edit_of_a_page_in_one_minute_arrives() {
    let (mut syncs, pages) = Syncs::of("pages", |workspace| workspace.add_pages(3, 0));
    syncs.assert_sends(&pages);
    syncs.change(|workspace| {
        workspace.retype(pages[1], "Again");
        workspace.pass_minutes(600);
    });
    syncs.assert_sends(&pages[1..2]);
    syncs.assert_sends(&[]);
}

#[test]
fn a_second_edit_of_a_block_in_one_minute_arrives_though_its_page_looks_the_same() {
    let (mut syncs, block) = Syncs::of("blocks", |workspace| {
        let page = workspace.add_page("Notes");
        workspace.write(page, "First")
    });
    syncs.assert_sends(&[block]);
    syncs.assert_sends(&[]);
    syncs.change(|workspace| {
        workspace.retype(block, "Second");
        workspace.pass_minutes(600);
    });
    assert_eq!(
        syncs.rows()[0]["paragraph"]["rich_text"][0]["plain_text"],
        "Second"
    );
    syncs.assert_sends(&[]);
    assert_eq!(syncs.count(Route::Children), 0, "the minute is over");
}

#[test]
fn a_changed_schema_of_a_database_arrives() {
    let (mut syncs, source) = Syncs::of("databases", |workspace| {
        let database = workspace.add(Kind::Database, None, "Tasks");
        workspace.add(Kind::DataSource, Some(database), "Tasks")
    });
    syncs.assert_sends(&[source]);
    syncs.change(|workspace| workspace.edit(source, |source| source.columns.push("Done")));
    assert_eq!(syncs.rows()[0]["properties"][0]["name"], "Done");
}

#[test]
fn pages_that_are_edited_during_paging_arrive_by_the_next_read() {
    // Edits a page that was sent, the page at the cursor, and a page that is still unread.
    for edited in [200, 149, 20] {
        let (mut syncs, pages) = Syncs::of("pages", |workspace| workspace.add_pages(250, 10));
        let page = pages[edited];
        syncs.change(|workspace| {
            workspace
                .traffic
                .before(Route::Search, 2, move |now| now.retype(page, "Edited"))
        });
        let outputs = [syncs.attempt().success(), syncs.attempt().success()];
        assert_covered(&outputs, &pages);
        let rows = outputs.iter().flat_map(|output| output.rows("pages"));
        let latest = rows.rev().find(|row| row["id"] == page.to_string()).unwrap();
        assert_eq!(
            latest["properties"][1]["value"]["title"][0]["plain_text"], "Edited",
            "page {edited}"
        );
        syncs.assert_sends(&[]);
    }
}

#[test]
fn a_page_that_search_indexes_late_arrives() {
    let (mut syncs, pages) = Syncs::of("pages", |workspace| workspace.add_pages(3, 600));
    syncs.assert_sends(&pages);
    let (late, prompt) = syncs.change(|workspace| {
        workspace.index_lags = true;
        workspace.retype(pages[0], "Edited");
        let late = workspace.add_page("Late");
        workspace.pass_minutes(50);
        workspace.index_lags = false;
        (late, workspace.add_page("Prompt"))
    });
    syncs.assert_sends(&[prompt]);
    syncs.change(|workspace| {
        workspace.pass_minutes(6000);
        workspace.catch_up();
    });
    syncs.assert_sends(&[pages[0], late]);
    syncs.assert_sends(&[]);
}

#[test]
fn lookback_covers_an_index_that_lags_by_over_an_hour() {
    let (mut syncs, pages) = Syncs::of("pages", |workspace| workspace.add_pages(2, 300));
    syncs.set("lookback", "6h");
    syncs.change(|workspace| workspace.drop_from_index(pages[0]));
    syncs.assert_sends(&pages[1..]);
    syncs.change(|workspace| workspace.catch_up());
    syncs.assert_sends(&pages[..1]);
}

#[test]
fn a_comment_on_an_old_page_arrives_and_an_edit_of_its_page_does_not_repeat_it() {
    let (mut syncs, pages) = Syncs::of("comments", |workspace| workspace.add_pages(3, 600));
    syncs.assert_sends(&[]);
    let comment = syncs.change(|workspace| workspace.add(Kind::Comment, Some(pages[0]), "Still true?"));
    syncs.assert_sends(&[comment]);
    syncs.change(|workspace| workspace.retype(pages[0], "Edited"));
    syncs.assert_sends(&[]);
    syncs.change(|workspace| workspace.retype(comment, "Still so?"));
    syncs.assert_sends(&[comment]);
}

#[test]
fn a_files_new_signature_is_no_change() {
    for stream in ["pages", "blocks", "_assets"] {
        let (mut syncs, _) = Syncs::of(stream, |workspace| {
            let page = workspace.add_page("Pictures");
            workspace.edit(page, |page| page.has_cover = true);
            workspace.add(Kind::Block("image"), Some(page), "")
        });
        assert_eq!([syncs.rows().len(), syncs.rows().len()], [1, 0], "{stream}");
    }
}
