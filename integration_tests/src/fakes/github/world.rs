//! The fake's content, and the changes that a test can make.

use std::collections::BTreeMap;

use chrono::{DateTime, SecondsFormat};

use super::Gate;
use super::git::Commit;

pub(super) const ORGANIZATIONS: [&str; 2] = ["acme", "labs"];

/// The time `number` days after 2024-01-01. Times are in seconds since 1970.
pub fn day(number: i64) -> i64 {
    1_704_067_200 + 86_400 * number
}

/// A time in GitHub's format.
pub fn timestamp(time: i64) -> String {
    DateTime::from_timestamp(time, 0)
        .expect("a time")
        .to_rfc3339_opts(SecondsFormat::Secs, true)
}

#[derive(Default)]
pub struct World {
    pub now: i64,
    pub repositories: Vec<Repository>,
    /// The teams of `acme`.
    pub teams: Vec<Team>,
    pub users: Vec<User>,
    /// The ids of repositories, teams and users that listings skip, as when their pages shift.
    pub unlisted: Vec<u64>,
    /// Leaves most fields out of issues, so that many are cheap to serve.
    pub is_terse: bool,
    /// Whether `since` leaves out its own second. The docs have said both.
    pub is_since_exclusive: bool,
    /// The number of a page that has no link to the next, whatever follows it.
    pub dead_end: Option<usize>,
    pub gate: Gate,
    last_id: u64,
}

#[derive(Default)]
pub struct Repository {
    pub id: u64,
    pub owner: String,
    pub name: String,
    pub description: Option<String>,
    pub stars: u64,
    pub updated: i64,
    /// Flags such as `has_pull_requests`, of the features that are turned off.
    pub turned_off: Vec<&'static str>,
    /// Each user's id and highest permission.
    pub collaborators: Vec<(u64, &'static str)>,
    /// The default branch's files, by path.
    pub files: BTreeMap<String, String>,
    /// A recursive listing of more entries is truncated.
    pub most_tree_entries: Option<usize>,
    /// Any listing of more entries is truncated.
    pub most_folder_entries: Option<usize>,
    /// Blobs are cut after this many bytes.
    pub most_blob_bytes: Option<usize>,
    /// Each head's index in `commits`. The default branch is `main`.
    pub branches: BTreeMap<String, usize>,
    pub(super) commits: Vec<Commit>,
    pub(super) former_names: Vec<String>,
    /// Each list is in the order of last update. Pull requests are among the issues.
    pub(super) items: [Vec<Item>; 3],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Issue,
    Pull,
    Comment,
    Release,
}

pub struct Item {
    pub kind: Kind,
    /// Counts from 1 in each list of a repository.
    pub number: u64,
    pub created: i64,
    pub updated: i64,
    /// The item's body is `version N`.
    pub version: u32,
    pub downloads: u64,
}

#[derive(Default)]
pub struct Team {
    pub id: u64,
    pub slug: String,
    pub parent: Option<u64>,
    pub members: Vec<u64>,
}

#[derive(Default)]
pub struct User {
    pub id: u64,
    pub login: String,
    pub bio: Option<String>,
    /// Whether the user is a member of `acme`.
    pub is_member: bool,
}

impl World {
    pub fn create(&mut self, owner: &str, name: &str) -> &mut Repository {
        let id = self.new_id();
        self.repositories.push(Repository {
            id,
            owner: owner.into(),
            name: name.into(),
            updated: self.now,
            ..Repository::default()
        });
        self.repositories.last_mut().expect("just added")
    }

    #[track_caller]
    pub fn repository(&mut self, name: &str) -> &mut Repository {
        self.repositories
            .iter_mut()
            .find(|repository| repository.name == name)
            .expect("a repository of that name")
    }

    pub fn shop(&mut self) -> &mut Repository {
        self.repository("shop")
    }

    /// Adds a member, and returns its id.
    pub fn join(&mut self, login: &str) -> u64 {
        let id = self.new_id();
        self.users.push(User {
            id,
            login: login.into(),
            bio: None,
            is_member: true,
        });
        id
    }

    /// Adds a team, and returns its id.
    pub fn team_up(&mut self, slug: &str, members: &[u64]) -> u64 {
        let id = self.new_id();
        self.teams.push(Team {
            id,
            slug: slug.into(),
            parent: None,
            members: members.into(),
        });
        id
    }

    /// Advances the clock by a second, and edits an item of `shop`.
    pub fn edit(&mut self, kind: Kind, number: u64) {
        self.now += 1;
        let now = self.now;
        self.shop().edit(kind, number, now);
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

impl Repository {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    /// Renames or transfers the repository. The old name redirects until another repository takes it.
    pub fn rename(&mut self, owner: &str, name: &str) {
        self.former_names.push(self.full_name());
        self.owner = owner.into();
        self.name = name.into();
    }

    /// Adds an item for each time.
    pub fn add(&mut self, kind: Kind, times: impl IntoIterator<Item = i64>) {
        let items = self.items(kind);
        let first = items.iter().map(|item| item.number).max().unwrap_or_default() + 1;
        let item = |(number, time)| Item {
            kind,
            number,
            created: time,
            updated: time,
            version: 1,
            downloads: 0,
        };
        items.extend((first..).zip(times).map(item));
        items.sort_by_key(|item| (item.updated, item.number));
    }

    pub fn edit(&mut self, kind: Kind, number: u64, time: i64) {
        let items = self.items(kind);
        let item = items
            .iter_mut()
            .find(|item| item.number == number)
            .expect("an item of that number");
        item.updated = time;
        item.version += 1;
        items.sort_by_key(|item| (item.updated, item.number));
    }

    pub fn items(&mut self, kind: Kind) -> &mut Vec<Item> {
        &mut self.items[kind.list()]
    }
}

impl Kind {
    fn list(self) -> usize {
        match self {
            Self::Issue | Self::Pull => 0,
            Self::Comment => 1,
            Self::Release => 2,
        }
    }
}
