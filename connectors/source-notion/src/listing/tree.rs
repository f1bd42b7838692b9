//! Finds pages without a search for them.
//!
//! Every shared page is a root, a row of a data source, or a block somewhere inside another shared page. Rows are
//! queried by their time of creation, which no edit moves. The tasks that are left are all that a resumed walk needs.

use std::collections::{BTreeSet, HashSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidemark_http::Client;
use tidemark_protocol::feed::Tokens;
use tidemark_protocol::{Error, Result};

use super::results::{self, CAP, Results};
use crate::api::{self, CONCURRENCY, Integration, Object, id_hash, text};

/// A step ends after so many pages or rounds of requests, so that its position can be saved.
const STEP_PAGES: usize = 100;
const STEP_ROUNDS: usize = 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Tree {
    roots: Vec<String>,
    /// A stack, so that a large data source is not queried far ahead of the visits to its rows.
    tasks: Vec<Task>,
    /// The hashes of the pages' ids. A root may lie below another, and a wiki's rows lie below each other.
    #[serde(skip)]
    visited: HashSet<u64>,
    #[serde(skip)]
    followed: Tokens,
}

#[derive(Serialize, Deserialize)]
enum Task {
    /// Fetches a page that the user named, who may have named a database.
    Root(String),
    Page(String),
    /// Lists a page's outermost blocks.
    Content(String),
    /// Lists the blocks inside a block.
    Block(String),
    /// The same, for a kind of block whose content the API may not show.
    Opaque(String),
    Rows(Query),
}

#[derive(Default, Serialize, Deserialize)]
struct Query {
    data_source: String,
    is_archived: bool,
    /// The earliest time of creation. A capped query is made again from the last time that it reached.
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

    /// Does some tasks, and gives the pages that they found.
    pub(super) async fn step(&mut self, client: &Client<Integration>) -> Result<Vec<Value>> {
        let mut pages = Vec::new();
        for _ in 0..STEP_ROUNDS {
            let round = self.tasks.split_off(self.tasks.len().saturating_sub(CONCURRENCY));
            for found in api::each(round.into_iter().map(|task| task.run(client)).collect()).await? {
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
            self.followed.follow(Some(json!(query).to_string()))?;
        }
        self.tasks.push(task);
        Ok(())
    }
}

impl Task {
    async fn run(self, client: &Client<Integration>) -> Result<Vec<Found>> {
        match self {
            Self::Root(id) => Ok(root(client, &id).await?.into_iter().map(Found::Page).collect()),
            Self::Page(id) => Ok(Object::Page
                .fetch(client, &id)
                .await?
                .into_iter()
                .map(Found::Page)
                .collect()),
            Self::Content(id) => Ok(tasks_in(&content(client, Object::Page, &id).await?)),
            Self::Block(id) => Ok(tasks_in(&content(client, Object::Block, &id).await?)),
            Self::Opaque(id) => {
                let request = api::listing(client, &["blocks", &id, "children"]);
                Ok(tasks_in(&api::parts(client, request, &id).await?))
            }
            Self::Rows(query) => query.run(client).await,
        }
    }
}

/// The page with this id, or `None` for a database, whose rows are found through its data sources.
async fn root(client: &Client<Integration>, id: &str) -> Result<Option<Value>> {
    // Notion refuses a database's id as a page's, with a 400 or a 404.
    let reply = client.call(&client.request(["v1", "pages", id])).await?;
    if !matches!(reply.status.as_u16(), 400 | 404) {
        return Object::Page.fetch(client, id).await;
    }
    if client
        .find::<Value>(&client.request(["v1", "databases", id]))
        .await?
        .is_some()
    {
        return Ok(None);
    }
    Err(Error::config(format!(
        "`root_pages` has {id}, which Notion does not find. Share it with the integration, or take it out."
    )))
}

/// The blocks right inside a page or a block. If Notion withholds them, it may hide any number of pages.
async fn content(client: &Client<Integration>, owner: Object, id: &str) -> Result<Vec<Value>> {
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
            // Neither holds a page as a block.
            "child_database" | "table" => None,
            // The original is visited in its own page, and copies could lead in a circle.
            "synced_block" if block["synced_block"]["synced_from"].is_object() => None,
            _ if block["has_children"] != true => None,
            "unsupported" | "ai_block" | "meeting_notes" | "transcription" => Some(Task::Opaque(id)),
            _ => Some(Task::Block(id)),
        }
    };
    blocks.iter().filter_map(task).map(Found::Task).collect()
}

impl Query {
    async fn run(mut self, client: &Client<Integration>) -> Result<Vec<Found>> {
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
        let rest = self.rest()?.map(|query| Found::Task(Task::Rows(query)));
        Ok(rest
            .into_iter()
            .chain(rows.into_iter().map(Found::Page))
            .collect())
    }

    /// The query for the rows that are left, if any are.
    fn rest(self) -> Result<Option<Self>> {
        if self.cursor.is_some() {
            return Ok(Some(self));
        }
        if !self.is_capped && self.count != CAP {
            return Ok(None);
        }
        if self.reached == self.from {
            return Err(Error::config(format!(
                "Notion cut a listing short: data source {} has more rows that were created in one minute than a \
                 query gives. Split its database, or stop sharing it with the integration.",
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
    fn a_query_that_ends_at_the_cap_without_a_word_is_made_again() {
        let reached = Some(DateTime::UNIX_EPOCH);
        let rest = |count| {
            Query {
                reached,
                count,
                ..Query::default()
            }
            .rest()
            .unwrap()
        };
        assert_eq!(
            rest(CAP).map(|query| (query.from, query.count)),
            Some((reached, 0))
        );
        assert!(rest(CAP - 1).is_none() && rest(CAP + 1).is_none());
    }
}
