//! A request that can be made again.

use reqwest::Method;
use serde_json::Value;
use url::Url;

/// A request.
#[derive(Clone)]
pub struct Request {
    pub(crate) method: Method,
    pub(crate) url: Url,
    pub(crate) body: Option<Value>,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// Where a page of its reply has the items, unless that is as in the service's other listings.
    pub(crate) items: Option<&'static str>,
}

impl Request {
    /// A request with any method.
    pub fn new(method: Method, url: Url, body: Option<Value>) -> Self {
        Self {
            method,
            url,
            body,
            headers: Vec::new(),
            items: None,
        }
    }

    /// Adds a parameter to the query, in the place of any with that name.
    #[must_use]
    pub fn query(mut self, name: &str, value: &str) -> Self {
        let others: Vec<_> = self
            .url
            .query_pairs()
            .into_owned()
            .filter(|(other, _)| other != name)
            .collect();
        self.url
            .query_pairs_mut()
            .clear()
            .extend_pairs(others)
            .append_pair(name, value);
        self
    }

    /// Sets a header, in the place of the service's usual one.
    #[must_use]
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    /// Has the service answer "304 Not Modified" if the resource still has this ETag.
    #[must_use]
    pub fn unless(self, tag: Option<&str>) -> Self {
        tag.into_iter()
            .fold(self, |request, tag| request.header("if-none-match", tag))
    }

    /// Says, as a JSON pointer, where a page of the reply has its items.
    #[must_use]
    pub fn items_at(self, pointer: &'static str) -> Self {
        Self {
            items: Some(pointer),
            ..self
        }
    }
}
