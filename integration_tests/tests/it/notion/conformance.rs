//! source-notion passes the suite that all connectors share.

use integration_tests::fakes::notion::Notion;
use serde_json::json;

use crate::protocol::conformance::{Fixture, source_suite, spec_suite};

/// Enough for a checkpoint in the middle of a read.
const PAGES: usize = 1050;

spec_suite!("source-notion");
source_suite!(pages, fixture());

fn fixture() -> Fixture {
    let notion = Notion::start();
    notion.workspace().add_pages(PAGES - 2, 1);
    notion.workspace().add_one_of_each();
    Fixture {
        connector: notion.connector(),
        refused: notion
            .connector()
            .with("credentials", json!({"auth_type": "token", "token": "mistaken"})),
        stream: "pages",
        cursor: None,
        records: PAGES,
        has_inner_checkpoint: true,
        add_record: Box::new(move || _ = notion.workspace().add_page("New")),
    }
}
