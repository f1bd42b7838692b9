//! A request that can be sent more than once.

use std::time::Duration;

use reqwest::Method;
use serde_json::Value;
use url::{Url, form_urlencoded};

/// An HTTP request. The client adds the service's own headers and credentials.
#[derive(Clone)]
pub struct Request {
    pub(crate) method: Method,
    pub(crate) url: Url,
    pub(crate) body: Option<Body>,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) timeout: Option<Duration>,
    /// Overrides [`Paged::ITEMS`](crate::Paged::ITEMS).
    pub(crate) items_pointer: Option<&'static str>,
}

#[derive(Clone)]
pub(crate) enum Body {
    Json(Value),
    /// Already URL-encoded.
    Form(String),
}

impl Request {
    /// A request with any method, and optionally a JSON body.
    pub fn new(method: Method, url: Url, body: Option<Value>) -> Self {
        Self {
            method,
            url,
            body: body.map(Body::Json),
            headers: Vec::new(),
            timeout: None,
            items_pointer: None,
        }
    }

    /// Sets a query parameter, replacing any with the same name.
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

    /// Sets a header, replacing any with the same name, including the service's default.
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Sets a body of type `application/x-www-form-urlencoded`.
    #[must_use]
    pub fn form(mut self, fields: &[(&str, &str)]) -> Self {
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        self.body = Some(Body::Form(body));
        self
    }

    /// Limits each attempt, from connecting to the end of the reply.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Asks for "304 Not Modified" if the resource still has this ETag.
    #[must_use]
    pub fn if_none_match(self, etag: Option<&str>) -> Self {
        match etag {
            Some(etag) => self.header("if-none-match", etag),
            None => self,
        }
    }

    /// Sets the JSON pointer to a page's items, for a listing that differs from the service's others.
    #[must_use]
    pub fn items_at(mut self, pointer: &'static str) -> Self {
        self.items_pointer = Some(pointer);
        self
    }

    /// The full address, with the query.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The decoded value of a query parameter.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let (_, value) = self.url.query_pairs().find(|(found, _)| found == name)?;
        Some(value.into_owned())
    }

    /// The body, if it is JSON.
    pub fn json(&self) -> Option<&Value> {
        match &self.body {
            Some(Body::Json(body)) => Some(body),
            _ => None,
        }
    }

    pub(crate) fn without_etag(mut self) -> Self {
        self.headers.retain(|(name, _)| name != "if-none-match");
        self
    }
}
