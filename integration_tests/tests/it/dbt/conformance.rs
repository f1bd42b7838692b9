//! source-dbt passes the suite that all connectors share.

use integration_tests::Connector;
use integration_tests::fakes::dbt_site::Site;
use integration_tests::servers::dbt::{ASSETS, Target, altered, artifact};

use crate::protocol::conformance::{Fixture, source_suite, spec_suite};

spec_suite!("source-dbt");
source_suite!(path, on_disk());
source_suite!(url, on_the_web());

fn on_disk() -> Fixture {
    let target = Target::new(artifact("parsed"));
    fixture(target.connector(), move |manifest| {
        drop(target.write("manifest", manifest))
    })
}

fn on_the_web() -> Fixture {
    let (site, connector) = Site::start();
    fixture(connector, move |manifest| site.state().manifest = manifest)
}

fn fixture(connector: Connector, publish: impl Fn(String) + 'static) -> Fixture {
    let missing = format!("{}.missing", connector.config()["manifest"].as_str().unwrap());
    let add = |manifest: &mut serde_json::Value| {
        manifest["nodes"]["model.shop.added"] = manifest["nodes"]["model.shop.legacy"].clone();
    };
    Fixture {
        refused: connector.clone().with("manifest", missing),
        connector,
        stream: "_assets",
        cursor: None,
        records: ASSETS,
        has_inner_checkpoint: false,
        add_record: Box::new(move || publish(altered("parsed_again", add))),
    }
}
