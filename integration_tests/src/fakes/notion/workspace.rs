//! The fake's content, and the edits that users make. The clock moves only when a test moves it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use chrono::{DateTime, TimeDelta, Utc};

use super::routes::Traffic;
use super::search::CapNotice;

/// An index into the workspace's items, displayed as a UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Page,
    Database,
    DataSource,
    /// Holds the block's type, such as `paragraph`.
    Block(&'static str),
    Comment,
}

#[derive(Clone)]
pub struct Item {
    pub(super) kind: Kind,
    /// `None` at the top of the workspace.
    pub parent: Option<Id>,
    /// A title, or the text of a block or a comment.
    pub text: String,
    /// A data source's properties beside its title.
    pub columns: Vec<&'static str>,
    /// The pages in a page's relation. A page with any also has people, rollups and a formula.
    pub references: Vec<Id>,
    pub has_cover: bool,
    pub in_trash: bool,
    /// A query gives either the archived rows or the others.
    pub is_archived: bool,
    pub is_shared: bool,
    /// Search gives only the item's id.
    pub is_partial: bool,
    pub(super) created: DateTime<Utc>,
    pub(super) edited: DateTime<Utc>,
}

pub struct Workspace {
    pub now: DateTime<Utc>,
    /// While this is set, search does not learn of changes.
    pub index_lags: bool,
    /// The most results in a reply, whatever `page_size` says.
    pub longest_page: usize,
    /// The number of results after which a search or a query is cut short.
    pub result_limit: usize,
    pub cap_notice: CapNotice,
    /// Whether a query takes `is_archived`. If not, a query gives archived rows among the others.
    pub sets_archive_apart: bool,
    /// The number of users beside the bot.
    pub people: usize,
    /// Whether the integration may read comments and users.
    pub has_capabilities: bool,
    pub traffic: Traffic,
    pub(super) items: Vec<Item>,
    /// The search index's copy of each item, which may be stale.
    pub(super) indexed: BTreeMap<Id, Item>,
    pub(super) order: BTreeSet<(Kind, DateTime<Utc>, Id)>,
    pub(super) children: BTreeMap<Id, Vec<Id>>,
}

impl Default for Workspace {
    fn default() -> Self {
        Self {
            now: "2025-01-01T00:00:10Z".parse().expect("a time"),
            index_lags: false,
            longest_page: 100,
            result_limit: usize::MAX,
            cap_notice: CapNotice::Last,
            sets_archive_apart: true,
            people: 1,
            has_capabilities: true,
            traffic: Traffic::default(),
            items: Vec::new(),
            indexed: BTreeMap::new(),
            order: BTreeSet::new(),
            children: BTreeMap::new(),
        }
    }
}

impl Workspace {
    pub fn pass_minutes(&mut self, minutes: i64) {
        self.now += TimeDelta::minutes(minutes);
    }

    /// Adds an item. Adding a block also updates the edit time of its page.
    pub fn add(&mut self, kind: Kind, parent: Option<Id>, text: &str) -> Id {
        let id = Id(self.items.len());
        self.items.push(Item {
            kind,
            parent,
            text: text.to_owned(),
            columns: Vec::new(),
            references: Vec::new(),
            has_cover: false,
            in_trash: false,
            is_archived: false,
            is_shared: true,
            is_partial: false,
            created: self.minute(),
            edited: self.minute(),
        });
        if let Some(parent) = parent {
            self.children.entry(parent).or_default().push(id);
        }
        self.edit(id, |_| {});
        id
    }

    pub fn add_page(&mut self, title: &str) -> Id {
        self.add(Kind::Page, None, title)
    }

    pub fn write(&mut self, parent: Id, text: &str) -> Id {
        self.add(Kind::Block("paragraph"), Some(parent), text)
    }

    /// Adds empty pages, and lets `minutes` pass after each.
    pub fn add_pages(&mut self, count: usize, minutes: i64) -> Vec<Id> {
        let add = |number| {
            let page = self.add_page(&format!("Page {number}"));
            self.pass_minutes(minutes);
            page
        };
        (0..count).map(add).collect()
    }

    /// Makes a page with a paragraph and a comment, and a database with a row. That is three assets.
    pub fn add_one_of_each(&mut self) {
        let page = self.add_page("Handbook");
        self.write(page, "Welcome");
        self.add(Kind::Comment, Some(page), "Thanks");
        let database = self.add(Kind::Database, Some(page), "Tasks");
        let source = self.add(Kind::DataSource, Some(database), "Tasks");
        self.add(Kind::Page, Some(source), "Tidy up");
    }

    /// Changes an item and updates its edit time.
    pub fn edit(&mut self, id: Id, change: impl FnOnce(&mut Item)) {
        self.items[id.0].edited = self.minute();
        self.alter(id, change);
        let mut outer = id;
        while let Item {
            kind: Kind::Block(_),
            parent: Some(parent),
            ..
        } = self.items[outer.0]
        {
            outer = parent;
        }
        if outer != id {
            self.items[outer.0].edited = self.minute();
            self.alter(outer, |_| {});
        }
    }

    pub fn retype(&mut self, id: Id, text: &str) {
        self.edit(id, |item| item.text = text.to_owned());
    }

    /// Changes an item without updating its edit time.
    pub fn alter(&mut self, id: Id, change: impl FnOnce(&mut Item)) {
        change(&mut self.items[id.0]);
        if !self.index_lags {
            self.index(id);
        }
    }

    /// Hides an item from search until the item changes or the index catches up.
    pub fn drop_from_index(&mut self, id: Id) {
        if let Some(known) = self.indexed.remove(&id) {
            self.order.remove(&(known.kind, known.edited, id));
        }
    }

    pub fn catch_up(&mut self) {
        self.index_lags = false;
        for number in 0..self.items.len() {
            self.index(Id(number));
        }
    }

    fn index(&mut self, id: Id) {
        self.drop_from_index(id);
        let item = &self.items[id.0];
        if matches!(item.kind, Kind::Page | Kind::DataSource) && item.is_shared && !item.in_trash {
            self.order.insert((item.kind, item.edited, id));
            self.indexed.insert(id, item.clone());
        }
    }

    /// The children of `parent` that are not in the trash.
    pub(super) fn inside(&self, parent: Id, wanted: impl Fn(Kind) -> bool) -> Vec<Id> {
        let is_listed = |item: &Item| item.parent == Some(parent) && !item.in_trash && wanted(item.kind);
        let all = self.children.get(&parent).into_iter().flatten().copied();
        all.filter(|id| is_listed(&self.items[id.0])).collect()
    }

    fn minute(&self) -> DateTime<Utc> {
        self.now - TimeDelta::seconds(self.now.timestamp() % 60)
    }
}

impl Id {
    pub(super) fn parse(uuid: &str) -> Option<Self> {
        uuid.strip_prefix("00000000-0000-4000-8000-")?
            .parse()
            .ok()
            .map(Self)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "00000000-0000-4000-8000-{:012}", self.0)
    }
}
