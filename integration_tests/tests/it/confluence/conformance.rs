//! source-confluence passes the suite that all connectors share.

use integration_tests::fakes::confluence::Confluence;

use crate::protocol::conformance::{Fixture, source_suite, spec_suite};

spec_suite!("source-confluence");
source_suite!(whole_site, fixture(&[]));
source_suite!(by_space, fixture(&["ENG", "OPS"]));

const PAGES: u64 = 1100;

/// The times fall as the ids rise, and have ties.
fn fixture(spaces: &[&str]) -> Fixture {
    let confluence = Confluence::with_pages(0);
    for id in 1..=PAGES {
        confluence.site().add(id, |page| {
            (page.edited, page.space) = ((PAGES - id) / 7, 1 + u64::from(id % 50 == 0))
        });
    }
    confluence.site().add(PAGES + 1, |post| post.is_blog_post = true);
    let connector = confluence.connector().with("spaces", spaces);
    Fixture {
        refused: connector.clone().with("api_token", "mistaken"),
        connector,
        stream: "pages",
        cursor: None,
        records: PAGES as usize,
        has_inner_checkpoint: true,
        add_record: Box::new(move || confluence.site().add(PAGES + 2, |_| ())),
    }
}
