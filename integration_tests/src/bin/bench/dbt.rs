//! source-dbt against Python's `json.load`, on a manifest grown from real dbt's nodes.

use integration_tests::servers::dbt::{self, ASSETS, grown};
use integration_tests::{Stream, binary};

use crate::Settings;
use crate::job::{Job, file_argument};
use crate::report::{Baseline, Row, Target};

/// Collecting garbage at exit is not part of loading.
const LOAD: &str = "import json, os, sys; manifest = json.load(open(sys.argv[1])); os._exit(0)";

pub(crate) fn manifest(settings: &Settings) -> Vec<Row> {
    let bytes_per_copy = (grown(&[("parsed", 2_000)]).len() - grown(&[("parsed", 1_000)]).len()) / 1_000;
    let copies = (settings.scaled(200_000_000) as usize)
        .div_ceil(bytes_per_copy)
        .max(2);
    let text = grown(&[("parsed", copies)]);
    let megabytes = text.len() / 1_000_000;
    let target = dbt::Target::new(text);
    let files = tempfile::tempdir().expect("create a folder");

    let job = Job::new(dbt::python()).args(["-c", LOAD, &target.path("manifest")]);
    let limits = Target {
        ratio: 1.0,
        mebibytes: Some((job.peak_memory() / 4.0).floor()),
    };
    let baseline = Baseline {
        name: "Python's `json.load`",
        job,
    };
    let measure = |work: &str, ours: &Job| {
        Row::measure(
            format!("dbt, {megabytes} MB, {work}"),
            ours,
            &baseline,
            limits,
            settings.rounds,
        )
    };

    let connector = target.connector();
    let catalog = Stream::catalog(&[connector.discover().by_own_cursor("_assets")]);
    let inputs = [
        file_argument(&files, "config", connector.config()),
        file_argument(&files, "catalog", &catalog),
    ];
    let first = Job::new(binary("source-dbt")).args(["read"]).args(inputs);
    let sent = first.sent();
    assert_eq!(sent.records as usize, copies * ASSETS);
    let first_row = measure(&format!("{} assets", sent.records), &first);

    target.write("manifest", grown(&[("parsed_again", copies - 2), ("edited", 2)]));
    let next = first.args([file_argument(&files, "state", &sent.state())]);
    assert_eq!(next.sent().records, 10);
    vec![first_row, measure("parsed again, 10 changes", &next)]
}
