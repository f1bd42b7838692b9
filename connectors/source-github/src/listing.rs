//! The listings of issues, comments, pull requests, releases, teams and users.
//!
//! GitHub numbers its pages, so an edit or a deletion can shift an unread item onto a page that was already
//! read. Each order of listing guards against that in its own way:
//!
//! - Oldest first: each page is requested by the last time seen, not by number.
//! - Newest first: an edit moves an item to the top, so the top is read again at the end.
//! - Unordered: every run reads the whole listing and compares it with what was sent.

use chrono::{DateTime, Utc};
use serde_json::Value;
use tidemark_http::{Client, Request};
use tidemark_protocol::feed::{Ask, Feed, Order, Page, Traits};
use tidemark_protocol::json::text;
use tidemark_protocol::{Error, Result};

use crate::api::{self, GitHubApi, OLDER_VERSION, VERSION_HEADER, format_time};
use crate::records::to_airbyte_record;

pub(crate) struct Listing<'a> {
    client: &'a Client<GitHubApi>,
    first: Request,
    order: Order,
    /// Repository flags. The listing exists only if at least one of them is set.
    features: &'static [&'static str],
    /// The field that is added to each record to hold `owner`.
    owner_field: &'static str,
    owner: String,
}

impl<'a> Listing<'a> {
    /// `owner` is a repository's full name, or an organization's login for teams and users.
    pub(crate) fn new(client: &'a Client<GitHubApi>, stream: &str, owner: String) -> Self {
        let (root, owner_field) = match stream {
            "teams" | "users" => ("orgs", "organization"),
            _ => ("repos", "repository"),
        };
        let listing = |path: &str| api::listing(client, &format!("{root}/{owner}/{path}"));
        let sorted = |path: &str, direction: &str| {
            listing(path)
                .query("sort", "updated")
                .query("direction", direction)
        };
        let (first, order) = match stream {
            "issues" => (sorted("issues", "asc").query("state", "all"), Order::OldestFirst),
            "comments" => (sorted("issues/comments", "asc"), Order::OldestFirst),
            "pull_requests" => {
                let request = sorted("pulls", "desc").query("state", "all");
                (request.header(VERSION_HEADER, OLDER_VERSION), Order::NewestFirst)
            }
            "releases" => (
                listing("releases").header("accept", "application/vnd.github.full+json"),
                Order::Any,
            ),
            "teams" => (listing("teams"), Order::Any),
            _ => (listing("members"), Order::Any),
        };
        let features: &[_] = match stream {
            "pull_requests" => &["has_pull_requests"],
            "issues" | "comments" => &["has_issues", "has_pull_requests"],
            _ => &[],
        };
        Self {
            client,
            first,
            order,
            features,
            owner_field,
            owner,
        }
    }

    async fn fetch(&self, first: Request, link: Option<&str>) -> Result<Page> {
        let request = self.client.page_request(first.clone(), link)?;
        let reply = self.client.call(&request).await?;
        // A retired API version also gets a 410, and only the message tells the two apart.
        let is_disabled =
            reply.status == 410 && reply.text_at("/message").to_lowercase().contains("disabled");
        if is_disabled || (reply.status == 404 && self.is_turned_off().await?) {
            log::info!("{} is left out, as it has this feature turned off.", self.owner);
            // The items come back with the feature. An empty page would mark their times as delivered.
            let mut page = Page::default();
            page.is_unchanged = true;
            return Ok(page);
        }
        // GitHub has no error code for a listing that it caps.
        if reply.status == 422 && reply.text_at("/message").starts_with("Only the first") {
            return Err(Error::config(format!(
                "GitHub lists no more ({}), so the stream cannot be complete. Take this repository out of \
                 `repositories`, or deselect the stream.",
                reply.text_at("/message")
            )));
        }
        let mut page = self.client.parse_page(&reply, &first, link)?;
        self.client.verify_end(&page, &first, link).await?;
        // In a newest-first listing every change shows on the first page, so its ETag is always enough.
        if self.order != Order::NewestFirst && !api::etag_covers_listing(&page) {
            page.tag = None;
        }
        Ok(page)
    }

    /// A repository that the token may not see also answers 404, so its feature flags must confirm the cause.
    async fn is_turned_off(&self) -> Result<bool> {
        if self.features.is_empty() {
            return Ok(false);
        }
        let request = api::resource(self.client, &format!("repos/{}", self.owner));
        let repository: Option<Value> = self.client.find(&request).await?;
        Ok(repository.is_some_and(|repository| self.features.iter().all(|flag| repository[flag] == false)))
    }

    /// The token is normally the time to continue from. A page holds back the items of its last second, and
    /// the next page starts with them. If that makes no progress, because one second fills a whole page, page
    /// links are followed instead, and the token is `TIME PREVIOUS_LINK LINK`.
    async fn ascending_page(&self, ask: &Ask<'_>) -> Result<Page> {
        let mut token = ask.token.into_iter().flat_map(|token| token.split(' '));
        let from = match token.next() {
            Some(time) => time.parse().ok(),
            None => ask.span.start,
        };
        let previous_link = token.next().filter(|link| !link.is_empty());
        let link = token.next();

        let mut first = self.first.clone();
        if let Some(since) = from.and_then(api::since) {
            first = first.query("since", &since);
        }
        let mut page = self.fetch(first.clone().if_none_match(ask.tag), link).await?;
        let reached = page.items.last().and_then(updated_at);
        if link.is_some() {
            // An edit since the last request may have shifted an item from this page onto the previous one.
            let previous = self.fetch(first, previous_link).await?;
            page.is_unchanged |= previous.is_unchanged;
            page.items.splice(..0, previous.items);
        }
        page.items.retain(|item| updated_at(item) >= from);

        let is_past_span = ask.span.end.is_some() && reached >= ask.span.end;
        page.next = match page.next.take() {
            Some(_) if is_past_span => None,
            Some(_) if reached > from => {
                page.items.retain(|item| updated_at(item) < reached);
                reached.map(format_time)
            }
            Some(next_link) => {
                let time = from.map(format_time).unwrap_or_default();
                Some(format!("{time} {} {next_link}", link.unwrap_or_default()))
            }
            None => None,
        };
        Ok(page)
    }

    /// The token is `PASS NEWEST LINK`, where `NEWEST` is the newest time on the very first page. The first
    /// pass reads down to the span's start. If that took several pages, a second pass reads from the top down
    /// to `NEWEST`, to catch the items that were edited meanwhile.
    async fn descending_page(&self, ask: &Ask<'_>) -> Result<Page> {
        let mut token = ask.token.into_iter().flat_map(|token| token.split(' '));
        let pass = token.next().unwrap_or("first");
        let (saved_newest, link) = (token.next(), token.next());
        let is_first_pass = pass == "first";

        let mut page = self
            .fetch(self.first.clone().if_none_match(ask.tag), link)
            .await?;
        let newest = match saved_newest {
            Some(time) => time.parse().ok(),
            None => page.items.first().and_then(updated_at),
        };
        let reached = page.items.last().and_then(updated_at);
        let (floor, continues) = if is_first_pass {
            (ask.span.start, reached >= ask.span.start)
        } else {
            (newest, reached > newest)
        };
        if ask.token.is_some() {
            // The feed reader stops at the first item that is too old, which would skip the second pass.
            page.items.retain(|item| updated_at(item) >= floor);
        }
        let time = newest.map(format_time).unwrap_or_default();
        let needs_second_pass = is_first_pass && link.is_some() && ask.span.contains(newest);
        page.next = match page.next {
            Some(next_link) if continues => Some(format!("{pass} {time} {next_link}")),
            _ if needs_second_pass => Some(format!("second {time}")),
            _ => None,
        };
        Ok(page)
    }
}

impl Feed for Listing<'_> {
    fn traits(&self) -> Traits {
        if self.order == Order::Any {
            Traits::by_content()
        } else {
            Traits::sorted(self.order)
        }
    }

    async fn page(&self, ask: &Ask<'_>) -> Result<Page> {
        match self.order {
            Order::OldestFirst => self.ascending_page(ask).await,
            Order::NewestFirst => self.descending_page(ask).await,
            Order::Any => {
                self.fetch(self.first.clone().if_none_match(ask.tag), ask.token)
                    .await
            }
        }
    }

    async fn records(&self, item: Value) -> Result<Vec<Value>> {
        Ok(vec![to_airbyte_record(item, self.owner_field, &self.owner)])
    }

    /// Blanks the parts that change without an edit: a pull request's copies of its repositories, and a
    /// release's download counts.
    fn steady(item: &mut Value) {
        for pointer in ["/base/repo", "/head/repo"] {
            if let Some(repository) = item.pointer_mut(pointer) {
                *repository = Value::Null;
            }
        }
        if let Some(Value::Array(assets)) = item.get_mut("assets") {
            for count in assets
                .iter_mut()
                .filter_map(|asset| asset.get_mut("download_count"))
            {
                *count = Value::Null;
            }
        }
    }
}

fn updated_at(item: &Value) -> Option<DateTime<Utc>> {
    text(&item["updated_at"]).parse().ok()
}
