//! Airbyte's own Python packages validate source-notion and its image.

use integration_tests::fakes::notion::{Fault, Notion, Route};

use crate::image;
use crate::validators::Validators;

fn filled() -> Notion {
    let notion = Notion::start();
    notion.workspace().add_one_of_each();
    notion
}

#[test]
fn messages_match_the_protocol_models() {
    let notion = filled();
    notion
        .workspace()
        .traffic
        .fail(Route::Comments, 1, Fault::RateLimit(0));
    let catalog = notion.connector().discover();
    let mut streams = ["pages", "databases", "blocks", "comments", "_assets"]
        .map(|name| catalog.by_own_cursor(name))
        .to_vec();
    streams.push(catalog.full_refresh("users"));

    let counts = Validators::new().validate_commands(&notion.connector(), &streams);
    // Only the users come in both reads.
    assert_eq!(counts["RECORD"], 2 + 1 + 1 + 1 + 3 + 2 * 2, "{counts}");
}

#[test]
fn pyairbyte_gets_only_the_changes_in_a_second_sync() {
    let (notion, validators) = (Notion::start(), Validators::new());
    let pages = notion.workspace().add_pages(20, 30);
    let sync = || validators.pyairbyte("source-notion", &notion.config(), "pages", None);
    assert_eq!(sync()["received"], 20);

    notion.workspace().retype(pages[7], "Edited");
    notion.workspace().add_page("New");
    let second = sync();
    assert_eq!(
        (
            second["received"].as_u64(),
            second["rows"].as_array().unwrap().len()
        ),
        (Some(2), 21)
    );
}

#[test]
fn the_image_passes_the_cdk_tests() {
    let Some(image) = image::build("source-notion") else {
        return;
    };
    let notion = filled();
    let mut invalid = notion.config();
    invalid["credentials"]["token"] = "ntn_mistaken".into();
    Validators::new().cdk_image_tests(&image, "host", &notion.config(), &invalid);
}
