//! One attempt at a request: its headers, its redirects and its body.

use bytes::Bytes;
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use tidemark_protocol::{Failure, Result, Secret};
use url::Url;

use crate::{Api, Client, Reply, Request};

const MOST_REDIRECTS: u32 = 5;

/// The most bytes in a reply that is held in memory: twice the largest record. A download has no limit.
const LARGEST_REPLY: usize = 512 << 20;

/// A reply, and its body if that is yet to be read.
pub(super) type Outcome = (Reply, Option<Response>);

impl<A: Api> Client<A> {
    pub(super) async fn attempt(&self, request: &Request, wants_body: bool) -> Result<Outcome> {
        let authorization = self.api.authorization().await?;
        let headers = self.headers(request, authorization.as_ref())?;
        let (mut url, mut redirects) = (request.url.clone(), 0);
        loop {
            let mut builder = self
                .http
                .request(request.method.clone(), url.clone())
                .headers(headers.clone());
            if let Some(body) = &request.body {
                builder = builder
                    .header(CONTENT_TYPE, "application/json")
                    .body(body.to_string());
            }
            let response = builder.send().await.map_err(|error| self.unanswered(error))?;
            let mut reply = Reply {
                status: response.status(),
                headers: response.headers().clone(),
                body: Bytes::new(),
            };
            let follows = A::FOLLOWS_REDIRECTS && reply.status.is_redirection() && redirects < MOST_REDIRECTS;
            match reply.header("location").filter(|_| follows) {
                Some(location) => url = self.redirected(&url, location, authorization.is_some())?,
                None if reply.status.is_success() && !wants_body => return Ok((reply, Some(response))),
                None => {
                    reply.body = self.body(response, LARGEST_REPLY).await?;
                    return Ok((reply, None));
                }
            }
            redirects += 1;
        }
    }

    fn headers(&self, request: &Request, authorization: Option<&Secret>) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        let own = request
            .headers
            .iter()
            .map(|(name, value)| (*name, value.as_str()));
        let secret = authorization.map(|secret| ("authorization", secret.expose()));
        for (name, value) in self.api.headers().into_iter().chain(own).chain(secret) {
            let mut value = HeaderValue::try_from(value).map_err(|_| {
                self.error(
                    Failure::Config,
                    "the credentials hold a line break. Paste them again.",
                )
            })?;
            value.set_sensitive(name == "authorization");
            headers.insert(name, value);
        }
        Ok(headers)
    }

    fn redirected(&self, from: &Url, location: &str, has_credentials: bool) -> Result<Url> {
        match from.join(location) {
            // With no credentials to give away, only the encryption must be kept.
            Ok(next) if !has_credentials && [from.scheme(), "https"].contains(&next.scheme()) => Ok(next),
            _ => self.own(from, location, "redirect"),
        }
    }

    /// An address that the service gave, unless it would take the credentials elsewhere.
    pub(crate) fn own(&self, base: &Url, address: &str, kind: &str) -> Result<Url> {
        let url = base.join(address).map_err(|_| self.undocumented(kind))?;
        if url.origin() == self.endpoint.root.origin() {
            return Ok(url);
        }
        let (other, key) = (url.origin().ascii_serialization(), self.endpoint.key);
        let message = format!(
            "a {kind} leads to {other}, and is not followed. If that is the service's own address, give it as `{key}`."
        );
        Err(self.error(Failure::Config, &message))
    }

    async fn body(&self, mut response: Response, limit: usize) -> Result<Bytes> {
        if response
            .content_length()
            .is_some_and(|length| length > limit as u64)
        {
            return Err(self.too_large(limit));
        }
        // A reply need not state its length, so what arrives is counted too.
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unanswered(error))? {
            if body.len() + chunk.len() > limit {
                return Err(self.too_large(limit));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::Endpoint;

    struct Service;

    impl Api for Service {
        const NAME: &'static str = "The service";

        async fn authorization(&self) -> Result<Option<Secret>> {
            Ok(None)
        }

        fn explain(&self, _: &Reply) -> String {
            String::new()
        }
    }

    /// A client of a server that answers one request with a success, which goes on with this text.
    fn answered_with(rest: String) -> Client<Service> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut connection, _) = listener.accept()?;
            BufReader::new(&connection)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            write!(connection, "HTTP/1.1 200 OK\r\n{rest}")?;
            io::copy(&mut connection, &mut io::sink())
        });
        Client::new(Endpoint::new("api_url", &address).unwrap(), Service).unwrap()
    }

    #[tokio::test]
    async fn a_reply_that_states_too_great_a_length_is_refused_unread() {
        let client = answered_with(format!("Content-Length: {}\r\n\r\n", LARGEST_REPLY + 1));
        let error = client
            .call(&client.request(["items"]))
            .await
            .map(drop)
            .unwrap_err();
        assert_eq!(error.failure(), Failure::Config);
        assert!(
            ["512 MiB", "`api_url`"]
                .iter()
                .all(|words| error.to_string().contains(words)),
            "{error}"
        );
    }

    #[tokio::test]
    async fn a_reply_of_no_stated_length_is_counted() {
        for (limit, expected) in [(6, Ok(Bytes::from("abcdef"))), (5, Err(Failure::Config))] {
            let chunks = "3\r\nabc\r\n3\r\ndef\r\n0\r\n\r\n";
            let client = answered_with(format!("Transfer-Encoding: chunked\r\n\r\n{chunks}"));
            let response = client.http.get(client.url(["items"])).send().await.unwrap();
            assert_eq!(
                client
                    .body(response, limit)
                    .await
                    .map_err(|error| error.failure()),
                expected
            );
        }
    }
}
