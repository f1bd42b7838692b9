//! Finds pages by walking down from the roots, without search.
//!
//! Every shared page is a root, a row of a data source, or a block somewhere inside another shared page, so
//! the walk reaches them all. Rows are queried in order of creation, which no edit changes. The stack of
//! pending tasks is all that a resumed walk needs.

use std::collections::{BTreeSet, HashSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidemark_http::Client;
use tidemark_protocol::feed::Tokens;
use tidemark_protocol::json::text;
use tidemark_protocol::{Error, Result};

use super::results::{self, RESULT_CAP, Results};
use crate::api::{self, CONCURRENCY, NotionApi, Object, id_hash};

/// A step ends after this many pages, or `STEP_ROUNDS` rounds of requests, so that the position can be saved.
const STEP_PAGES: usize = 100;
const STEP_ROUNDS: usize = 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Tree {
    roots: Vec<String>,
    /// A stack, so that a large data source is not queried far ahead of the visits to its rows.
    tasks: Vec<Task>,
    /// Id hashes. A page can be reached twice: a root may be inside another, and a wiki's rows are nested.
    #[serde(skip)]
    visited: HashSet<u64>,
    #[serde(skip)]
    followed: Tokens,
}

#[derive(Serialize, Deserialize)]
enum Task {
    /// Fetches an entry of `root_pages`, which may be a page or a database.
    Root(String),
    Page(String),
    /// Lists a page's top-level blocks.
    Content(String),
    /// Lists the blocks inside a block.
    Block(String),
    /// Like `Block`, for a type of block whose children the API may refuse to show.
    Opaque(String),
    Rows(Query),
}

#[derive(Default, Serialize, Deserialize)]
struct Query {
    data_source: String,
    is_archived: bool,
    /// The earliest creation time to return. A capped query is repeated from the last time that it reached.
    from: Option<DateTime<Utc>>,
    reached: Option<DateTime<Utc>>,
    cursor: Option<String>,
    /// The number of results since `from`.
    count: usize,
    is_capped: bool,
}

enum Found {
    Page(Value),
    Task(Task),
}

impl Tree {
    pub(super) fn new(roots: &[String], data_sources: BTreeSet<String>) -> Self {
        let mut tasks = Vec::new();
        for data_source in data_sources {
            for is_archived in [false, true] {
                tasks.push(Task::Rows(Query {
                    data_source: data_source.clone(),
                    is_archived,
                    ..Query::default()
                }));
            }
        }
        tasks.extend(roots.iter().cloned().map(Task::Root));
        Self {
            roots: roots.to_vec(),
            tasks,
            visited: HashSet::new(),
            followed: Tokens::default(),
        }
    }

    pub(super) fn starts_at(&self, roots: &[String]) -> bool {
        self.roots == roots
    }

    pub(super) fn is_complete(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Runs some tasks, and returns the pages that they found.
    pub(super) async fn step(&mut self, client: &Client<NotionApi>) -> Result<Vec<Value>> {
        let mut pages = Vec::new();
        for _ in 0..STEP_ROUNDS {
            let round = self.tasks.split_off(self.tasks.len().saturating_sub(CONCURRENCY));
            for found in api::fetch_all(round.into_iter().map(|task| task.run(client)).collect()).await? {
                match found {
                    Found::Task(task) => self.push(task)?,
                    Found::Page(page) if self.visited.insert(id_hash(&page)) => {
                        self.tasks.push(Task::Content(text(&page["id"]).to_owned()));
                        pages.push(page);
                    }
                    Found::Page(_) => {}
                }
            }
            if pages.len() >= STEP_PAGES {
                break;
            }
        }
        Ok(pages)
    }

    fn push(&mut self, task: Task) -> Result<()> {
        if let Task::Rows(query) = &task {
            // Fails if the same query comes up twice, which would never end.
            self.followed.follow(Some(json!(query).to_string()))?;
        }
        self.tasks.push(task);
        Ok(())
    }
}

impl Task {
    async fn run(self, client: &Client<NotionApi>) -> Result<Vec<Found>> {
        match self {
            Self::Root(id) => {
                let page = root(client, &id).await?;
                Ok(page.into_iter().map(Found::Page).collect())
            }
            Self::Page(id) => {
                let page = Object::Page.fetch(client, &id).await?;
                Ok(page.into_iter().map(Found::Page).collect())
            }
            Self::Content(id) => Ok(tasks_in(&content(client, Object::Page, &id).await?)),
            Self::Block(id) => Ok(tasks_in(&content(client, Object::Block, &id).await?)),
            Self::Opaque(id) => {
                let request = api::listing(client, &["blocks", &id, "children"]);
                Ok(tasks_in(&api::visible_items(client, request, &id).await?))
            }
            Self::Rows(query) => query.run(client).await,
        }
    }
}

/// The page with this id, or `None` for a database, whose rows are found through its data sources.
async fn root(client: &Client<NotionApi>, id: &str) -> Result<Option<Value>> {
    // Notion refuses a database's id as a page's, with a 400 or a 404.
    let reply = client.call(&client.request(["v1", "pages", id])).await?;
    if !matches!(reply.status.as_u16(), 400 | 404) {
        return Object::Page.fetch(client, id).await;
    }
    if Object::Database.find(client, id).await?.is_some() {
        return Ok(None);
    }
    Err(Error::config(format!(
        "`root_pages` has {id}, which Notion does not find. Share it with the integration, or take it out."
    )))
}

/// The direct children of a page or block. If the owner still exists and they cannot be listed, this fails,
/// because they may contain any number of pages.
async fn content(client: &Client<NotionApi>, owner: Object, id: &str) -> Result<Vec<Value>> {
    let listing = client
        .all(api::listing(client, &["blocks", id, "children"]))
        .await;
    if listing.is_err() && owner.fetch(client, id).await?.is_none() {
        return Ok(Vec::new());
    }
    listing.map_err(|error| error.context(format!("Cannot look for pages inside {} {id}", owner.name())))
}

fn tasks_in(blocks: &[Value]) -> Vec<Found> {
    let task = |block: &Value| {
        let id = text(&block["id"]).to_owned();
        match text(&block["type"]) {
            "child_page" => Some(Task::Page(id)),
            // Neither has pages among its child blocks.
            "child_database" | "table" => None,
            // The original is visited in its own page, and copies can form a cycle.
            "synced_block" if block["synced_block"]["synced_from"].is_object() => None,
            _ if block["has_children"] != true => None,
            "unsupported" | "ai_block" | "meeting_notes" | "transcription" => Some(Task::Opaque(id)),
            _ => Some(Task::Block(id)),
        }
    };
    blocks.iter().filter_map(task).map(Found::Task).collect()
}

impl Query {
    async fn run(mut self, client: &Client<NotionApi>) -> Result<Vec<Found>> {
        let mut body = json!({
            "result_type": "page",
            "sorts": [{"timestamp": "created_time", "direction": "ascending"}],
        });
        if self.is_archived {
            body["is_archived"] = true.into();
        }
        if let Some(from) = self.from {
            body["filter"] = json!({"timestamp": "created_time", "created_time": {"on_or_after": from}});
        }
        let Some(results) =
            Results::of_query(client, &self.data_source, body, self.cursor.as_deref()).await?
        else {
            return Ok(Vec::new());
        };
        self.count += results.items.len();
        let rows = results::complete(client, Object::Page, results.items).await?;
        self.reached = self
            .reached
            .max(rows.last().and_then(|row| api::time(&row["created_time"])));
        self.is_capped |= results.is_capped;
        self.cursor = results.next;
        let mut found = Vec::new();
        if let Some(query) = self.remaining()? {
            found.push(Found::Task(Task::Rows(query)));
        }
        found.extend(rows.into_iter().map(Found::Page));
        Ok(found)
    }

    /// The query for the remaining rows, or `None` if there are none.
    fn remaining(self) -> Result<Option<Self>> {
        if self.cursor.is_some() {
            return Ok(Some(self));
        }
        if !self.is_capped && self.count != RESULT_CAP {
            return Ok(None);
        }
        if self.reached == self.from {
            return Err(Error::config(format!(
                "Notion cut a listing short: data source {} has more rows that were created in one minute \
                 than a query gives. Split its database, or stop sharing it with the integration.",
                self.data_source
            )));
        }
        Ok(Some(Self {
            from: self.reached,
            count: 0,
            is_capped: false,
            ..self
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_that_ends_at_exactly_the_cap_is_continued() {
        let reached = Some(DateTime::UNIX_EPOCH);
        let rest = |count| {
            Query {
                reached,
                count,
                ..Query::default()
            }
            .remaining()
            .unwrap()
        };
        assert_eq!(
            rest(RESULT_CAP).map(|query| (query.from, query.count)),
            Some((reached, 0))
        );
        assert!(rest(RESULT_CAP - 1).is_none() && rest(RESULT_CAP + 1).is_none());
    }
}
