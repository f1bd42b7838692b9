//! Listings that come in pages.
//!
//! A page that lacks its items, or leads back to itself, is an error. So is an end before the last page that the
//! service announced. So a listing that ends has ended.

use reqwest::StatusCode;
use serde_json::Value;
use tidemark_protocol::feed::{Page, Tokens};
use tidemark_protocol::{Failure, Result};

use crate::{Api, Client, Reply, Request};

/// Follows the link in a token, with the number of the last page that was announced along with that link.
const LAST_PAGE: &str = "#last=";

/// How a service pages. Places in a reply are JSON pointers.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Paging {
    /// The `Link` header has the next page's address.
    LinkHeader,
    /// The reply has a cursor, to be sent as a parameter: in the body if the request has one.
    Cursor {
        /// Where it is.
        next: &'static str,
        /// The parameter.
        parameter: &'static str,
    },
    /// The same, but the cursor is that parameter in a link, which is not followed.
    CursorInLink {
        /// Where the link is. The `Link` header stands in for it.
        next: &'static str,
        /// The parameter.
        parameter: &'static str,
    },
}

/// A service with listings.
pub trait Paged: Api {
    /// How it pages.
    const PAGING: Paging;

    /// Where a page has its items.
    const ITEMS: &'static str;

    /// Fails for a page that says that the listing is cut short.
    fn verify(_page: &Value) -> Result<()> {
        Ok(())
    }
}

impl<A: Paged> Client<A> {
    /// Fetches a listing's first page, or the one that a token leads to.
    pub async fn page(&self, first: Request, token: Option<&str>) -> Result<Page> {
        let reply = self.call(&self.continued(first.clone(), token)?).await?;
        let page = self.page_in(&reply, &first, token)?;
        self.verify_end(&page, &first, token).await?;
        Ok(page)
    }

    /// Fails if a page ends its listing before the last page that the one before it announced. The listing may have
    /// shrunk meanwhile, so its first page is asked again.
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
        let mut first = first.clone();
        first.headers.retain(|(name, _)| *name != "if-none-match");
        let reply = self.call(&first).await?;
        if !reply.status.is_success() {
            return Err(self.refusal(&reply));
        }
        self.require_last(&reply, number)
    }

    /// Fails if a reply announces pages after the one with this number.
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

    /// The page in the reply to a request.
    pub fn page_in(&self, reply: &Reply, request: &Request, token: Option<&str>) -> Result<Page> {
        let mut page = Page::default();
        (page.now, page.is_unchanged) = (reply.date(), reply.status == StatusCode::NOT_MODIFIED);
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
        let pointer = request.items.unwrap_or(A::ITEMS);
        let Some(Value::Array(items)) = document.pointer_mut(pointer).map(Value::take) else {
            return Err(self.undocumented(pointer));
        };
        (page.items, page.tag) = (items, reply.header("etag").map(str::to_owned));
        Ok(page)
    }

    /// Fetches a whole listing, and keeps what `keep` makes of each item.
    pub async fn list<T>(&self, first: Request, keep: impl FnMut(Value) -> Option<T>) -> Result<Vec<T>> {
        self.gather(self.page(first.clone(), None).await?, first, keep)
            .await
    }

    /// Fetches a whole listing.
    pub async fn all(&self, first: Request) -> Result<Vec<Value>> {
        self.list(first, Some).await
    }

    /// Fetches the rest of a listing, and gives it with the items of its first page.
    pub async fn rest_of(&self, page: Page, first: Request) -> Result<Vec<Value>> {
        self.gather(page, first, Some).await
    }

    async fn gather<T>(
        &self,
        mut page: Page,
        first: Request,
        mut keep: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (mut kept, mut tokens) = (Vec::new(), Tokens::default());
        loop {
            kept.extend(page.items.into_iter().filter_map(&mut keep));
            let Some(token) = tokens.follow(page.next)? else {
                return Ok(kept);
            };
            page = self.page(first.clone(), Some(&token)).await?;
        }
    }

    /// The request for the page that a token leads to.
    pub fn continued(&self, mut request: Request, token: Option<&str>) -> Result<Request> {
        let Some(token) = token else { return Ok(request) };
        request.headers.retain(|(name, _)| *name != "if-none-match");
        Ok(match (A::PAGING, &mut request.body) {
            (Paging::LinkHeader, _) => {
                let link = token.split_once(LAST_PAGE).map_or(token, |(link, _)| link);
                Request {
                    url: self.own(&request.url, link, "link to its next page")?,
                    ..request
                }
            }
            (Paging::Cursor { parameter, .. } | Paging::CursorInLink { parameter, .. }, None) => {
                request.query(parameter, token)
            }
            (Paging::Cursor { parameter, .. } | Paging::CursorInLink { parameter, .. }, Some(body)) => {
                body[parameter] = token.into();
                request
            }
        })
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
