//! One attempt at a request: its headers, its redirects and its body.

use bytes::Bytes;
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use tidemark_protocol::{Failure, Result, Secret};
use url::Url;

use crate::request::Body;
use crate::{Api, Client, Reply, Request};

const MAX_REDIRECTS: u32 = 5;

/// The limit for a reply that is held in memory: twice the largest record. A download has no limit.
pub(super) const MAX_REPLY_BYTES: usize = 512 << 20;

/// What to do with the body of a successful reply. An error's body is always buffered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BodyMode {
    Buffer,
    Stream,
}

/// A reply, and the open response if its body is to be streamed.
pub(super) type Outcome = (Reply, Option<Response>);

impl<A: Api> Client<A> {
    pub(super) async fn attempt(&self, request: &Request, mode: BodyMode) -> Result<Outcome> {
        let authorization = self.api.authorization().await?;
        let headers = self.headers(request, authorization.as_ref())?;
        if let Some(reply_to) = &self.canned_replies {
            return Ok((reply_to(request), None));
        }
        let mut url = request.url.clone();
        let mut redirects = 0;
        loop {
            let response = self.transmit(request, &url, &headers).await?;
            let mut reply = Reply {
                status: response.status(),
                headers: response.headers().clone(),
                body: Bytes::new(),
            };
            if A::FOLLOWS_REDIRECTS
                && reply.status.is_redirection()
                && redirects < MAX_REDIRECTS
                && let Some(location) = reply.header("location")
            {
                url = self.redirect_target(&url, location, authorization.is_some())?;
                redirects += 1;
                continue;
            }
            if mode == BodyMode::Stream && reply.status.is_success() {
                return Ok((reply, Some(response)));
            }
            reply.body = self.read_body(response, MAX_REPLY_BYTES).await?;
            return Ok((reply, None));
        }
    }

    async fn transmit(&self, request: &Request, url: &Url, headers: &HeaderMap) -> Result<Response> {
        let mut builder = self.http.request(request.method.clone(), url.clone());
        builder = match &request.body {
            Some(Body::Json(json)) => builder
                .header(CONTENT_TYPE, "application/json")
                .body(json.to_string()),
            Some(Body::Form(form)) => builder
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(form.clone()),
            None => builder,
        };
        if let Some(timeout) = request.timeout {
            builder = builder.timeout(timeout);
        }
        builder
            .headers(headers.clone())
            .send()
            .await
            .map_err(|error| self.no_reply(error))
    }

    /// A later header replaces an earlier one: the service's, then the request's, then the authorization.
    fn headers(&self, request: &Request, authorization: Option<&Secret>) -> Result<HeaderMap> {
        let mut pairs: Vec<(&str, &str)> = self.api.headers();
        pairs.extend(
            request
                .headers
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str())),
        );
        if let Some(secret) = authorization {
            pairs.push(("authorization", secret.expose()));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in pairs {
            let Ok(name) = HeaderName::try_from(name) else {
                return Err(self.error(
                    Failure::Config,
                    "a header's name is not valid. Remove spaces from it.",
                ));
            };
            let Ok(mut value) = HeaderValue::try_from(value) else {
                return Err(self.error(
                    Failure::Config,
                    "the credentials hold a line break. Paste them again.",
                ));
            };
            // Any header may hold a token.
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }

    fn redirect_target(&self, from: &Url, location: &str, has_credentials: bool) -> Result<Url> {
        match from.join(location) {
            // Without credentials any host will do, as long as HTTPS is not downgraded.
            Ok(next) if !has_credentials && [from.scheme(), "https"].contains(&next.scheme()) => Ok(next),
            _ => self.same_origin_url(from, location, "redirect"),
        }
    }

    /// Resolves a link from the service, and refuses one that would send the credentials to another origin.
    pub(crate) fn same_origin_url(&self, base: &Url, address: &str, kind: &str) -> Result<Url> {
        let url = base.join(address).map_err(|_| self.malformed_reply(kind))?;
        if url.origin() == self.endpoint.root.origin() {
            return Ok(url);
        }
        let other = url.origin().ascii_serialization();
        let key = self.endpoint.key;
        let message = format!(
            "a {kind} leads to {other}, and is not followed. If that is the service's own address, \
             give it as `{key}`."
        );
        Err(self.error(Failure::Config, &message))
    }

    pub(super) async fn read_body(&self, mut response: Response, limit: usize) -> Result<Bytes> {
        if response
            .content_length()
            .is_some_and(|length| length > limit as u64)
        {
            return Err(self.too_large(limit));
        }
        // `Content-Length` is optional, so the bytes are counted too.
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.no_reply(error))? {
            if body.len() + chunk.len() > limit {
                return Err(self.too_large(limit));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }
}
