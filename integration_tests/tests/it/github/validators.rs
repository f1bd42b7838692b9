//! Airbyte's own Python packages validate source-github and its image.

use integration_tests::fakes::github::{Kind, TOKENS, day};
use serde_json::json;

use super::{populated, with_items};
use crate::image;
use crate::validators::Validators;

#[test]
fn messages_match_the_protocol_models() {
    let github = populated();
    let catalog = github.connector().discover();
    let best = |name: &String| match catalog.stream(name)["source_defined_cursor"] == true {
        true => catalog.by_own_cursor(name),
        false => catalog.full_refresh(name),
    };
    let streams: Vec<_> = catalog.names().iter().map(best).collect();
    github
        .world()
        .gate
        .after(1, "/pulls", |world| world.gate.exhaust(TOKENS[0], 0));

    let counts = Validators::new().validate_commands(&github.connector(), &streams);
    // A repository, 6 issues, 3 of four other kinds and 6 assets come once, and the team and its users in
    // both reads.
    assert_eq!(counts["RECORD"], 1 + 6 + 3 * 4 + 6 + 2 * 3, "{counts}");
    assert_eq!(
        github
            .requests("")
            .iter()
            .filter(|exchange| exchange.status == 403)
            .count(),
        1
    );
}

#[test]
fn pyairbyte_gets_only_the_changes_in_a_second_sync() {
    let (github, validators) = (with_items(Kind::Issue, 120), Validators::new());
    let sync = || validators.pyairbyte("source-github", github.connector().config(), "issues", None);
    assert_eq!(sync()["received"], 120);

    github.world().edit(Kind::Issue, 7);
    github.world().shop().add(Kind::Issue, [day(149)]);
    let second = sync();
    let rows = second["rows"].as_array().unwrap();
    let edited = rows.iter().filter(|row| row["body"] == "version 2").count();
    assert_eq!((&second["received"], rows.len(), edited), (&json!(2), 121, 1));
}

#[test]
fn the_image_passes_the_cdk_tests() {
    let Some(image) = image::build("source-github") else {
        return;
    };
    let github = populated();
    let invalid = github
        .connector()
        .with("credentials", json!({"personal_access_token": "mistaken-secret"}));
    Validators::new().cdk_image_tests(&image, "host", github.connector().config(), invalid.config());
}
