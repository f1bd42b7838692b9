//! Paged listings.
//!
//! A listing never ends early in silence. It is an error if a page has no array of items, if a page links
//! back to itself, or if the listing ends before the last page that the service announced.

use reqwest::StatusCode;
use serde_json::Value;
use tidemark_protocol::feed::{Page, Tokens};
use tidemark_protocol::{Failure, Result};

use crate::request::Body;
use crate::{Api, Client, Reply, Request};

/// In a page token, separates the next page's link from the last page number that was announced with it.
const LAST_PAGE: &str = "#last=";

/// How a service links its pages. Locations in a reply are JSON pointers.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Paging {
    /// The `Link` header has the next page's address.
    LinkHeader,
    /// The reply has a cursor, which is sent back in the JSON body if the request has one, or else in the
    /// query.
    Cursor {
        /// The cursor's location in the reply.
        next: &'static str,
        /// The name of the parameter that takes the cursor.
        parameter: &'static str,
    },
    /// Like `Cursor`, but the cursor is a parameter of a link in the reply. The link itself is not followed.
    CursorInLink {
        /// The link's location in the reply. The `Link` header is the fallback.
        next: &'static str,
        /// The name of the parameter that takes the cursor.
        parameter: &'static str,
    },
}

/// A service with listings.
pub trait Paged: Api {
    /// How the service links its pages.
    const PAGING: Paging;

    /// The JSON pointer to a page's array of items.
    const ITEMS: &'static str;

    /// Fails if a page says that the listing was truncated.
    fn verify(_page: &Value) -> Result<()> {
        Ok(())
    }
}

impl<A: Paged> Client<A> {
    /// Fetches the page that `token` names, or the first page if there is no token.
    pub async fn page(&self, first: Request, token: Option<&str>) -> Result<Page> {
        let reply = self.call(&self.page_request(first.clone(), token)?).await?;
        let page = self.parse_page(&reply, &first, token)?;
        self.verify_end(&page, &first, token).await?;
        Ok(page)
    }

    /// Fails if `page` ends the listing before the last page that the previous page announced. The listing
    /// may have shrunk meanwhile, so the first page is fetched again for the current count.
    pub async fn verify_end(&self, page: &Page, first: &Request, token: Option<&str>) -> Result<()> {
        let Some((link, last)) = token.and_then(|token| token.split_once(LAST_PAGE)) else {
            return Ok(());
        };
        let Some(number) = page_number(link) else {
            return Ok(());
        };
        if page.next.is_some() || last.parse().ok() <= Some(number) {
            return Ok(());
        }
        let reply = self.call(&first.clone().without_etag()).await?;
        if !reply.status.is_success() {
            return Err(self.refusal(&reply));
        }
        self.require_last(&reply, number)
    }

    /// Fails if `reply` announces pages after page `number`.
    fn require_last(&self, reply: &Reply, number: u64) -> Result<()> {
        match reply.link("last").and_then(page_number) {
            Some(last) if last > number => {
                let message = format!("a listing of {last} pages ended at page {number}. Run again.");
                Err(self.error(Failure::Transient, &message))
            }
            _ => Ok(()),
        }
    }

    fn next_in_header(&self, reply: &Reply, token: Option<&str>) -> Result<Option<String>> {
        let Some(next) = reply.link("next") else {
            if let Some(number) = token.map_or(Some(1), page_number) {
                self.require_last(reply, number)?;
            }
            return Ok(None);
        };
        Ok(Some(match reply.link("last").and_then(page_number) {
            Some(last) => format!("{next}{LAST_PAGE}{last}"),
            None => next.to_owned(),
        }))
    }

    /// Parses the reply to a page request. `token` is the one that the request was made with.
    pub fn parse_page(&self, reply: &Reply, request: &Request, token: Option<&str>) -> Result<Page> {
        let mut page = Page::default();
        page.now = reply.date();
        page.is_unchanged = reply.status == StatusCode::NOT_MODIFIED;
        if page.is_unchanged {
            return Ok(page);
        }
        let mut document: Value = self.parse(reply)?;
        let text = |pointer: &str| {
            document
                .pointer(pointer)?
                .as_str()
                .filter(|text| !text.is_empty())
        };
        page.next = match A::PAGING {
            Paging::LinkHeader => self.next_in_header(reply, token)?,
            Paging::Cursor { next, .. } => text(next).map(str::to_owned),
            Paging::CursorInLink { next, parameter } => text(next).or(reply.link("next")).map(|link| {
                // A cursor in base64 may come with its plus signs unescaped.
                parameter_in(link, parameter)
                    .unwrap_or_default()
                    .replace(' ', "+")
            }),
        };
        if page
            .next
            .as_deref()
            .is_some_and(|next| next.is_empty() || Some(next) == token)
        {
            return Err(self.error(
                Failure::Transient,
                "a page does not lead on to the next. Run again.",
            ));
        }
        A::verify(&document)?;
        let pointer = request.items_pointer.unwrap_or(A::ITEMS);
        let Some(Value::Array(items)) = document.pointer_mut(pointer).map(Value::take) else {
            return Err(self.malformed_reply(pointer));
        };
        page.items = items;
        page.tag = reply.header("etag").map(str::to_owned);
        Ok(page)
    }

    /// Fetches a whole listing, passing each item through `keep` as in `filter_map`.
    pub async fn list<T>(&self, first: Request, keep: impl FnMut(Value) -> Option<T>) -> Result<Vec<T>> {
        self.collect_with(self.page(first.clone(), None).await?, first, keep)
            .await
    }

    /// Fetches a whole listing.
    pub async fn all(&self, first: Request) -> Result<Vec<Value>> {
        self.list(first, Some).await
    }

    /// Returns the items of `page` and of all the pages after it.
    pub async fn collect_pages(&self, page: Page, first: Request) -> Result<Vec<Value>> {
        self.collect_with(page, first, Some).await
    }

    async fn collect_with<T>(
        &self,
        mut page: Page,
        first: Request,
        mut keep: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut kept = Vec::new();
        let mut tokens = Tokens::default();
        loop {
            kept.extend(page.items.into_iter().filter_map(&mut keep));
            let Some(token) = tokens.follow(page.next)? else {
                return Ok(kept);
            };
            page = self.page(first.clone(), Some(&token)).await?;
        }
    }

    /// Turns the request for a listing's first page into the request for the page that `token` names.
    pub fn page_request(&self, first: Request, token: Option<&str>) -> Result<Request> {
        let Some(token) = token else { return Ok(first) };
        // The ETag belongs to the first page.
        let mut request = first.without_etag();
        match A::PAGING {
            Paging::LinkHeader => {
                let link = token.split_once(LAST_PAGE).map_or(token, |(link, _)| link);
                request.url = self.same_origin_url(&request.url, link, "link to its next page")?;
            }
            Paging::Cursor { parameter, .. } | Paging::CursorInLink { parameter, .. } => {
                match &mut request.body {
                    Some(Body::Json(body)) => body[parameter] = token.into(),
                    _ => request = request.query(parameter, token),
                }
            }
        }
        Ok(request)
    }
}

fn parameter_in(link: &str, name: &str) -> Option<String> {
    let query = link.split_once('?')?.1.split('#').next()?;
    let mut pairs = url::form_urlencoded::parse(query.as_bytes());
    pairs
        .find(|(found, _)| found == name)
        .map(|(_, value)| value.into_owned())
}

fn page_number(link: &str) -> Option<u64> {
    parameter_in(link, "page")?.parse().ok()
}
