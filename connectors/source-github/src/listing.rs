//! The listings of issues, comments, pull requests, releases, teams and users.
//!
//! Page numbers shift when an item moves or goes. So a rising listing is asked anew from its last time on. In a
//! falling one an edit moves an item to the top, which is read again at the end. One without an order is compared
//! whole in each run.

use chrono::{DateTime, Utc};
use serde_json::Value;
use tidemark_http::{Client, Request};
use tidemark_protocol::feed::{Ask, Feed, Order, Page, Traits};
use tidemark_protocol::{Error, Result};

use crate::api::{self, Hub, OLDER_VERSION, PER_PAGE, VERSION_HEADER, spelled, text};
use crate::records::as_airbyte;

pub(crate) struct Listing<'a> {
    client: &'a Client<Hub>,
    first: Request,
    order: Order,
    /// The repository's flags of which one must be set for the listing to exist.
    features: &'static [&'static str],
    /// The field that each record gets, and its value.
    owner: (&'static str, String),
}

impl<'a> Listing<'a> {
    /// `owner` is a repository's full name, or for teams and users an organization's.
    pub(crate) fn new(client: &'a Client<Hub>, stream: &str, owner: String) -> Self {
        let below = |rest: &str| api::listing(client, &format!("repos/{owner}/{rest}"));
        let sorted =
            |rest: &str, direction: &str| below(rest).query("sort", "updated").query("direction", direction);
        let of_organization = |rest: &str| {
            (
                api::listing(client, &format!("orgs/{owner}/{rest}")),
                Order::Any,
                "organization",
            )
        };
        let (first, order, field) = match stream {
            "issues" => (
                sorted("issues", "asc").query("state", "all"),
                Order::OldestFirst,
                "repository",
            ),
            "comments" => (sorted("issues/comments", "asc"), Order::OldestFirst, "repository"),
            "pull_requests" => {
                let request = sorted("pulls", "desc")
                    .query("state", "all")
                    .header(VERSION_HEADER, OLDER_VERSION);
                (request, Order::NewestFirst, "repository")
            }
            "releases" => (
                below("releases").header("accept", "application/vnd.github.full+json"),
                Order::Any,
                "repository",
            ),
            "teams" => of_organization("teams"),
            _ => of_organization("members"),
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
            owner: (field, owner),
        }
    }

    async fn fetch(&self, first: Request, link: Option<&str>) -> Result<Page> {
        let reply = self
            .client
            .call(&self.client.continued(first.clone(), link)?)
            .await?;
        // An API version that was retired is a 410 too.
        let is_disabled =
            reply.status == 410 && reply.text_at("/message").to_lowercase().contains("disabled");
        if is_disabled || (reply.status == 404 && self.is_turned_off().await?) {
            log::info!("{} is left out, as it has this feature turned off.", self.owner.1);
            // An empty listing would count as delivered, and the items return when the feature does.
            let mut page = Page::default();
            page.is_unchanged = true;
            return Ok(page);
        }
        if reply.status == 422 && reply.text_at("/message").starts_with("Only the first") {
            return Err(Error::config(format!(
                "GitHub lists no more ({}), so the stream cannot be complete. Take this repository out of \
                 `repositories`, or deselect the stream.",
                reply.text_at("/message")
            )));
        }
        let mut page = self.client.page_in(&reply, &first, link)?;
        self.client.verify_end(&page, &first, link).await?;
        // An ETag covers one page. Only in a falling listing does every change show on the first.
        page.tag.take_if(|_| {
            self.order != Order::NewestFirst && (page.items.len() >= PER_PAGE || page.next.is_some())
        });
        Ok(page)
    }

    /// A 404 alone is also the answer for a repository that the token may not see, so the repository must confirm it.
    async fn is_turned_off(&self) -> Result<bool> {
        if self.features.is_empty() {
            return Ok(false);
        }
        let request = api::resource(self.client, &format!("repos/{}", self.owner.1));
        let repository: Option<Value> = self.client.find(&request).await?;
        Ok(repository.is_some_and(|repository| self.features.iter().all(|flag| repository[flag] == false)))
    }

    /// The token is the time to go on from, so a page leaves its last second to the next. Within a tie of over a
    /// page, the token also has the links to the previous page and to this one.
    async fn rising(&self, ask: &Ask<'_>) -> Result<Page> {
        let mut token = ask.token.into_iter().flat_map(|token| token.split(' '));
        let from = token.next().map_or(ask.span.start, |time| time.parse().ok());
        let first = match from.and_then(api::since) {
            Some(since) => self.first.clone().query("since", &since),
            None => self.first.clone(),
        };
        let (previous, link) = (token.next().filter(|link| !link.is_empty()), token.next());
        let mut page = self.fetch(first.clone().unless(ask.tag), link).await?;
        let reached = page.items.last().and_then(updated);
        if link.is_some() {
            // An edit since the previous page has moved an item from this page to that.
            let before = self.fetch(first, previous).await?;
            page.is_unchanged |= before.is_unchanged;
            page.items.splice(..0, before.items);
        }
        let next = page
            .next
            .take()
            .filter(|_| ask.span.end.is_none_or(|end| reached < Some(end)));
        let rest = reached.filter(|_| next.is_some() && reached > from);
        page.items
            .retain(|item| updated(item) >= from && rest.is_none_or(|rest| updated(item) < Some(rest)));
        page.next = next.map(|next| match rest {
            Some(rest) => spelled(rest),
            None => format!(
                "{} {} {next}",
                from.map(spelled).unwrap_or_default(),
                link.unwrap_or_default()
            ),
        });
        Ok(page)
    }

    /// The token has the round, the newest time on the first page, and a link. The second round ends at that time.
    async fn falling(&self, ask: &Ask<'_>) -> Result<Page> {
        let mut token = ask.token.into_iter().flat_map(|token| token.split(' '));
        let (round, newest, link) = (token.next().unwrap_or("first"), token.next(), token.next());
        let mut page = self.fetch(self.first.clone().unless(ask.tag), link).await?;
        let newest = newest.map_or_else(|| page.items.first().and_then(updated), |time| time.parse().ok());
        let (is_first, reached) = (round == "first", page.items.last().and_then(updated));
        let (floor, goes_on) = if is_first {
            (ask.span.start, reached >= ask.span.start)
        } else {
            (newest, reached > newest)
        };
        if ask.token.is_some() {
            // An older item would end the pass before its second round.
            page.items.retain(|item| updated(item) >= floor);
        }
        let time = newest.map(spelled).unwrap_or_default();
        page.next = match page.next.filter(|_| goes_on) {
            Some(next) => Some(format!("{round} {time} {next}")),
            None => {
                (is_first && link.is_some() && ask.span.contains(newest)).then(|| format!("second {time}"))
            }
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
            Order::OldestFirst => self.rising(ask).await,
            Order::NewestFirst => self.falling(ask).await,
            Order::Any => self.fetch(self.first.clone().unless(ask.tag), ask.token).await,
        }
    }

    async fn records(&self, item: Value) -> Result<Vec<Value>> {
        Ok(vec![as_airbyte(item, &self.owner)])
    }

    /// A pull request holds a copy of its repository, and a release counts its downloads.
    fn steady(item: &mut Value) {
        for pointer in ["/base/repo", "/head/repo"] {
            item.pointer_mut(pointer).map(Value::take);
        }
        for asset in item
            .get_mut("assets")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            asset.get_mut("download_count").map(Value::take);
        }
    }
}

fn updated(item: &Value) -> Option<DateTime<Utc>> {
    text(&item["updated_at"]).parse().ok()
}
