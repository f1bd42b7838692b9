//! source-github passes the suite that all connectors share.

use integration_tests::fakes::github::{Kind, day};
use serde_json::json;

use super::populated;
use crate::protocol::conformance::{Fixture, source_suite, spec_suite};

/// Added to the three existing items, just enough to cause a checkpoint.
const MORE: i64 = 1_150;

spec_suite!("source-github");
source_suite!(comments, fixture("comments"));
source_suite!(commits, fixture("commits"));

/// The times have ties.
fn fixture(stream: &'static str) -> Fixture {
    let github = populated();
    let connector = github.connector();
    let add = move |times: Vec<i64>| match stream {
        "commits" => github.world().shop().commit("main", times),
        _ => github.world().shop().add(Kind::Comment, times),
    };
    add((0..MORE).map(|number| day(1) + 600 * (number / 7)).collect());
    Fixture {
        refused: connector
            .clone()
            .with("credentials", json!({"personal_access_token": "mistaken"})),
        connector,
        stream,
        cursor: None,
        records: MORE as usize + 3,
        has_inner_checkpoint: true,
        add_record: Box::new(move || add(vec![day(100)])),
    }
}
