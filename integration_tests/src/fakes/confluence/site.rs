//! The fake's content, and the changes that a test can make.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, SecondsFormat};

/// The time `minutes` into 2024, in Confluence's format.
pub fn minute(minutes: u64) -> String {
    let time = DateTime::from_timestamp(1_704_067_200 + 60 * minutes.cast_signed(), 0).expect("a time");
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

pub struct Space {
    pub id: u64,
    pub key: String,
    /// The space's new key, if the key was changed.
    pub alias: Option<String>,
    pub name: String,
    pub status: &'static str,
}

impl Space {
    pub fn new(id: u64, key: &str) -> Self {
        Self {
            id,
            key: key.into(),
            alias: None,
            name: format!("Team {key}"),
            status: "current",
        }
    }
}

/// A page or a blog post.
pub struct Document {
    pub is_blog_post: bool,
    pub space: u64,
    pub title: String,
    pub status: &'static str,
    /// The parent's type and id.
    pub parent: Option<(&'static str, u64)>,
    pub position: u64,
    pub version: u64,
    /// The [`minute`] of the latest version.
    pub edited: u64,
    pub body: &'static str,
    pub labels: Vec<String>,
    /// An unlisted document can only be fetched by id.
    pub is_listed: bool,
}

/// How many requests were for listings of documents, and for single ones with their bodies.
#[derive(Debug, PartialEq)]
pub struct Requests {
    pub listings: usize,
    pub bodies: usize,
}

type Action = Box<dyn FnOnce(&mut Site) + Send>;

#[derive(Default)]
pub struct Site {
    pub spaces: Vec<Space>,
    pub(super) documents: BTreeMap<u64, Document>,
    /// Each document's minute and id.
    pub(super) by_edit: BTreeSet<(u64, u64)>,
    /// The path and query of each request so far.
    pub targets: Vec<String>,
    pub(super) planned: Vec<(String, Action)>,
    /// The status and headers with which the next request is refused.
    pub(super) refusal: Option<(u16, String)>,
    /// Makes pages shorter than the request's limit.
    pub page_size: Option<usize>,
    /// The prefix of links to next pages. The real service's links start at the root.
    pub link_origin: String,
    /// The site's path prefix behind Atlassian's gateway. Links do not have this prefix.
    pub gateway: &'static str,
    /// Whether the filter `keys` knows a changed key, which Atlassian does not say.
    pub filters_by_alias: bool,
    /// Whether the link to the next page is only in the header.
    pub omits_next_in_body: bool,
    pub is_token_revoked: bool,
    /// Whether a caller without a valid token sees an empty site instead of an error.
    pub is_public: bool,
}

impl Site {
    /// Adds a page to the first space, a minute after the latest edit, unless `adjust` says otherwise.
    pub fn add(&mut self, id: u64, adjust: impl FnOnce(&mut Document)) {
        let mut document = Document {
            is_blog_post: false,
            space: 1,
            title: format!("Page {id}"),
            status: "current",
            parent: None,
            position: id,
            version: 1,
            edited: self.next_minute(),
            body: "<p>Hello</p>",
            labels: Vec::new(),
            is_listed: true,
        };
        adjust(&mut document);
        self.by_edit.insert((document.edited, id));
        self.documents.insert(id, document);
    }

    /// Makes a new version, a minute after the latest edit.
    pub fn edit(&mut self, id: u64, change: impl FnOnce(&mut Document)) {
        let now = self.next_minute();
        self.alter(id, |document| {
            document.version += 1;
            document.edited = now;
            change(document);
        });
    }

    /// Changes a document and makes no version, as a move, a label or the trash does.
    pub fn alter(&mut self, id: u64, change: impl FnOnce(&mut Document)) {
        let mut document = self.remove(id);
        change(&mut document);
        self.add(id, |added| *added = document);
    }

    /// Purges a document, or restricts it to others.
    pub fn remove(&mut self, id: u64) -> Document {
        let document = self.documents.remove(&id).expect("a known id");
        self.by_edit.remove(&(document.edited, id));
        document
    }

    /// Acts once, just before the next request that has `text` in its path or query.
    pub fn before(&mut self, text: &str, action: impl FnOnce(&mut Self) + Send + 'static) {
        self.planned.push((text.into(), Box::new(action)));
    }

    /// Refuses the next request that has `text` in its path or query.
    pub fn refuse(&mut self, text: &str, status: u16, header: &str) {
        let refusal = Some((status, header.into()));
        self.before(text, |site| site.refusal = refusal);
    }

    /// Counts the requests since the last call.
    pub fn take_requests(&mut self) -> Requests {
        let targets = std::mem::take(&mut self.targets);
        let count = |texts: &[&str]| {
            targets
                .iter()
                .filter(|target| texts.iter().any(|text| target.contains(text)))
                .count()
        };
        Requests {
            listings: count(&["/pages?", "/blogposts?"]),
            bodies: count(&["body-format="]),
        }
    }

    fn next_minute(&self) -> u64 {
        self.by_edit.last().map_or(1, |(latest, _)| latest + 1)
    }
}
