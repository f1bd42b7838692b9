//! source-confluence after a few edits to a large site, against its own first read of that site.

use integration_tests::fakes::confluence::Confluence;
use integration_tests::{Stream, binary};

use crate::Settings;
use crate::job::{Job, file_argument};
use crate::report::{Baseline, Row, Target, count};

const CHANGES: u64 = 10;

pub(crate) fn changes(settings: &Settings) -> Vec<Row> {
    let pages = settings.scaled(100_000).max(CHANGES);
    let confluence = Confluence::with_pages(pages);
    let files = tempfile::tempdir().expect("create a folder");
    // The connector holds titles in memory, so they get a realistic length.
    for id in 1..=pages {
        confluence.site().alter(id, |page| {
            page.title = format!("Notes of the weekly platform review, {id}")
        });
    }
    let catalog = confluence.connector().discover();
    let measure = |(stream, ratio)| {
        let inputs = [
            ("config", confluence.config()),
            ("catalog", Stream::catalog(&[catalog.by_own_cursor(stream)])),
        ];
        let inputs = inputs.map(|(flag, content)| file_argument(&files, flag, &content));
        let first = Job::new(binary("source-confluence")).args(["read"]).args(inputs);
        let later = first
            .clone()
            .args([file_argument(&files, "state", &first.sent().state())]);
        for change in 1..=CHANGES {
            confluence.site().edit(pages / CHANGES * change, |_| ());
        }
        confluence.site().take_requests();
        assert_eq!(later.sent().records, CHANGES);
        let requests = confluence.site().take_requests();
        assert_eq!(requests.bodies as u64, CHANGES);

        let work = format!(
            "Confluence `{stream}`, {CHANGES} of {} changed, {} requests",
            count(pages),
            requests.listings + requests.bodies
        );
        let baseline = Baseline {
            name: "The first read",
            job: first,
        };
        let target = Target {
            ratio,
            mebibytes: Some(96.0),
        };
        Row::measure(work, &later, &baseline, target, settings.rounds)
    };
    [("pages", 0.01), ("_assets", 0.25)].map(measure).into()
}
