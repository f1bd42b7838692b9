//! Airbyte's own Python packages validate source-dbt and its image.

use integration_tests::fakes::dbt_site::Site;
use integration_tests::servers::dbt::{ASSETS, Target, artifact};

use super::EDITS;
use crate::image;
use crate::validators::Validators;

#[test]
fn messages_match_the_protocol_models() {
    let target = Target::new(artifact("compiled"));
    let connector = target
        .connector()
        .with("catalog", target.write("catalog", artifact("catalog")));
    let streams = [connector.discover().by_own_cursor("_assets")];
    let counts = Validators::new().validate_commands(&connector, &streams);
    assert_eq!(counts["RECORD"], ASSETS, "{counts}");
}

#[test]
fn pyairbyte_gets_only_the_changes_in_a_second_sync() {
    let (target, validators) = (Target::new(artifact("parsed")), Validators::new());
    let sync = || validators.pyairbyte("source-dbt", target.connector().config(), "_assets", None);
    assert_eq!(sync()["received"], ASSETS);
    target.write("manifest", artifact("edited"));
    assert_eq!(sync()["received"], EDITS.len());
}

#[test]
fn the_image_passes_the_cdk_tests() {
    let Some(image) = image::build("source-dbt") else {
        return;
    };
    let (site, connector) = Site::start();
    let invalid = connector
        .clone()
        .with("manifest", format!("{}/missing.json", site.url()));
    Validators::new().cdk_image_tests(&image, "host", connector.config(), invalid.config());
}
