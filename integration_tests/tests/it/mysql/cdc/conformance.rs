//! Change data capture passes the suite that all connectors share.

use integration_tests::Connector;
use integration_tests::servers::mysql::Flavour;
use serde_json::json;

use super::fixtures::recommended;
use crate::mysql::conformance::fixture_on;
use crate::protocol::conformance::{Fixture, source_suite};

source_suite!(mysql, fixture(Flavour::MySql), if Flavour::MySql.is_available());
source_suite!(mariadb, fixture(Flavour::MariaDb));

fn fixture(flavour: Flavour) -> Fixture {
    let plain = fixture_on(recommended(flavour), true);
    let capturing = |connector: Connector| connector.with("replication_method", json!({"method": "CDC"}));
    Fixture {
        connector: capturing(plain.connector),
        refused: capturing(plain.refused),
        cursor: None,
        ..plain
    }
}
