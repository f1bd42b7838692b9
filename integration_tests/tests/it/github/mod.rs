//! source-github against a fake of GitHub.

mod assets;
mod changes;
mod commits;
mod config;
mod conformance;
mod counts;
mod limits;
mod streams;
mod validators;
mod volume;
mod windows;

use integration_tests::fakes::github::{GitHub, Kind, day};
use integration_tests::{Connector, Follower, Output};

/// The streams that list a repository's items, and what they list.
const LISTINGS: [(&str, Kind); 4] = [
    ("issues", Kind::Issue),
    ("comments", Kind::Comment),
    ("pull_requests", Kind::Pull),
    ("releases", Kind::Release),
];

/// `count` timestamps, one hour apart, from the start of 2024.
fn hourly(count: i64) -> impl Iterator<Item = i64> {
    (0..count).map(|hour| day(0) + 3600 * hour)
}

fn with_items(kind: Kind, count: i64) -> GitHub {
    let github = GitHub::start();
    github.world().shop().add(kind, hourly(count));
    github
}

/// Every stream has records. The ids are 1 for `shop`, 2 for `ann`, 3 for `bob` and 4 for the team `core`.
fn populated() -> GitHub {
    let github = GitHub::start();
    let mut world = github.world();
    let (ann, bob) = (world.join("ann"), world.join("bob"));
    world.team_up("core", &[ann]);
    let shop = world.shop();
    LISTINGS.iter().for_each(|(_, kind)| shop.add(*kind, hourly(3)));
    shop.commit("main", hourly(3));
    shop.description = Some("The web shop".into());
    shop.collaborators = vec![(ann, "maintain"), (bob, "pull")];
    shop.files.extend(
        [("README.md", "Hello"), ("docs/guide.md", "# Guide")].map(|(path, text)| (path.into(), text.into())),
    );
    drop(world);
    github
}

/// Reads one stream again and again, each time from the last state.
struct Syncs(Follower);

impl Syncs {
    fn new(connector: Connector, stream: &str) -> Self {
        Self(Follower::new(connector, &[stream]))
    }

    fn set(&mut self, key: &str, value: impl Into<serde_json::Value>) {
        self.0.connector = self.0.connector.clone().with(key, value);
    }

    /// Runs a read that is allowed to fail, and keeps its state.
    #[track_caller]
    fn attempt(&mut self) -> Output {
        let output = self.0.read();
        if !output.payloads("state").is_empty() {
            self.0.state = Some(output.state());
        }
        output
    }

    #[track_caller]
    fn run(&mut self) -> Output {
        self.attempt().success()
    }

    #[track_caller]
    fn numbers(&mut self) -> Vec<i64> {
        numbers(&self.run())
    }

    #[track_caller]
    fn assert_idle(&mut self) {
        let output = self.run();
        assert_eq!(output.records().count(), 0, "{output}");
    }
}

/// The number that the fake gave each item or commit, sorted, with repeats kept.
fn numbers(output: &Output) -> Vec<i64> {
    let number = |row: serde_json::Value| match row["commit"]["message"].as_str() {
        Some(message) => message.parse().unwrap(),
        None => row.get("number").unwrap_or(&row["id"]).as_i64().unwrap(),
    };
    let mut numbers: Vec<_> = output.records().map(|record| number(record.json())).collect();
    numbers.sort_unstable();
    numbers
}

fn range(first: i64, last: i64) -> Vec<i64> {
    (first..=last).collect()
}
