//! Keeps each key in a document of Compass.
//!
//! Compass has no conditional write. So a writer first adds a claim, then lists the claims, and checks the
//! version and writes only if its own is alone: of two writers, the later one sees the other's claim.
//! A dead writer's claim must expire, so one that stalls that long can still overwrite a newer state.
//!
//! All documents belong to one URN and differ in `source`: a search by both finds one without fetching
//! the rest, and only the listing of a URN's documents is not cut off at 50.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidemark_http::{Method, StatusCode, Url};
use tidemark_protocol::{Error, Result};

use xxhash_rust::xxh3::xxh3_64;

use super::escapes::{decode, encode};
use super::{Lock, Store, Version, lease, unique_token};
use crate::common::compass::{Attempt, Client, retry};

const STATE_PREFIX: &str = "tidemark:";
const CLAIM_PREFIX: &str = "tidemark-claim:";
const CLAIM_EXPIRY: Duration = Duration::from_secs(15);

pub(super) struct CompassStore {
    client: Client,
    urn: String,
}

#[derive(Deserialize)]
struct CompassDocument {
    id: String,
    body: String,
    #[serde(default)]
    source: String,
    #[serde(default)]
    properties: Value,
}

impl CompassDocument {
    fn version(&self) -> Version {
        Version(self.properties["version"].as_str().unwrap_or_default().to_owned())
    }
}

impl CompassStore {
    /// The query of `location` holds the headers. A `+` in it is no space, since tokens contain them.
    pub(super) fn open(location: &str) -> Result<Self> {
        let address = location.strip_prefix("compass+").unwrap_or(location);
        let (host, query) = address.split_once('?').unwrap_or((address, ""));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let headers = pairs.map(|pair| {
            pair.split_once('=')
                .map(|(name, value)| (decode(name), decode(value)))
        });
        let headers: Vec<_> = headers.collect::<Option<_>>().ok_or_else(|| {
            Error::config(
                "`state` has a header without a value. Write compass+https://HOST?NAME=VALUE&NAME=VALUE.",
            )
        })?;
        // Compass ignores this header for documents, so the URN keeps namespaces apart.
        let namespace = headers
            .iter()
            .find(|(name, _)| name.trim().eq_ignore_ascii_case("x-namespace"));
        let urn = format!(
            "urn:tidemark:{}:state",
            namespace.map_or("default", |(_, value)| value.trim())
        );
        Ok(Self {
            client: Client::new(host, &headers)?,
            urn,
        })
    }

    fn list(&self, url: Url) -> Attempt<Vec<CompassDocument>> {
        #[derive(Deserialize)]
        struct Listing {
            data: Vec<CompassDocument>,
        }
        self.client
            .send("reading state", Method::GET, url, None)
            .map(|Listing { data }| data)
    }

    fn search(&self, source: &str) -> Attempt<Vec<CompassDocument>> {
        let mut url = self.client.url(&["v1", "documents"]);
        url.query_pairs_mut()
            .append_pair("entity_urn", &self.urn)
            .append_pair("source", source);
        self.list(url)
    }

    /// Creates or replaces a document, and returns its id. `name` tells it from others with the same
    /// `source`.
    fn write(&self, source: &str, name: &str, text: &str, version: &str) -> Attempt<String> {
        #[derive(Deserialize)]
        struct Written {
            id: String,
        }
        let document = json!({
            "entity_urn": self.urn,
            "source": source,
            "source_id": name,
            "title": source,
            "body": text,
            "format": "plaintext",
            "properties": {"version": version},
        });
        let url = self.client.url(&["v1", "documents"]);
        self.client
            .send("saving state", Method::POST, url, Some(&document))
            .map(|Written { id }| id)
    }

    fn remove(&self, source: &str, id: &str) -> Result<()> {
        retry(|_| {
            let url = self.client.url(&["v1", "documents", id]);
            match self
                .client
                .send::<Map<_, _>>("deleting state", Method::DELETE, url, None)
            {
                // Compass answers 404 for every failed deletion, so a search must show that the document is
                // gone.
                Err(failed) if failed.status == Some(StatusCode::NOT_FOUND) => {
                    if self.search(source)?.iter().all(|saved| saved.id != id) {
                        return Ok(());
                    }
                    let message =
                        format!("Compass failed to delete {source}. Check its database, and try again.");
                    Err(Error::transient(message).into())
                }
                outcome => outcome.map(drop),
            }
        })
    }

    /// Waits until a claim of ours is the only one, and returns its id.
    fn claim(&self, source: &str) -> Result<String> {
        let mut first_seen = HashMap::new();
        loop {
            let token = unique_token();
            let own = retry(|_| self.write(source, &token, "A write is under way.", &token))?;
            let mut other_claims = retry(|_| self.search(source))?;
            other_claims.retain(|claim| claim.id != own);
            if other_claims.is_empty() {
                return Ok(own);
            }
            self.remove(source, &own)?;
            for CompassDocument { id, .. } in other_claims {
                let seen_at = first_seen.entry(id.clone()).or_insert_with(Instant::now);
                if seen_at.elapsed() > CLAIM_EXPIRY {
                    self.remove(source, &id)?;
                }
            }
            // A random pause keeps two writers from colliding again.
            thread::sleep(Duration::from_millis(20 + xxh3_64(token.as_bytes()) % 400));
        }
    }
}

fn source_of(prefix: &str, key: &str) -> String {
    format!("{prefix}{}", encode(key))
}

impl Store for CompassStore {
    fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        let Some(saved) = retry(|_| self.search(&source_of(STATE_PREFIX, key)))?.pop() else {
            return Ok(None);
        };
        let version = saved.version();
        Ok(Some((saved.body.into_bytes(), version)))
    }

    fn put(&self, key: &str, text: &str, expected: Option<&Version>) -> Result<Option<Version>> {
        let (source, claims) = (source_of(STATE_PREFIX, key), source_of(CLAIM_PREFIX, key));
        let claim = self.claim(&claims)?;
        let version = Version(unique_token());
        let is_written = retry(|_| {
            let found = self.search(&source)?.pop().map(|saved| saved.version());
            if found.as_ref() != expected {
                // Finding our own version means that only a reply was lost.
                return Ok(found.as_ref() == Some(&version));
            }
            self.write(&source, "state", text, &version.0).map(|_| true)
        });
        if let Err(error) = self.remove(&claims, &claim) {
            log::warn!("Cannot release {claims}, so it is left to expire: {error}");
        }
        Ok(is_written?.then_some(version))
    }

    fn delete(&self, key: &str) -> Result<()> {
        let source = source_of(STATE_PREFIX, key);
        for saved in retry(|_| self.search(&source))? {
            self.remove(&source, &saved.id)?;
        }
        Ok(())
    }

    fn keys(&self) -> Result<Vec<String>> {
        let all = retry(|_| self.list(self.client.url(&["v1", "entities", &self.urn, "documents"])))?;
        Ok(all
            .iter()
            .filter_map(|saved| saved.source.strip_prefix(STATE_PREFIX))
            .map(decode)
            .collect())
    }

    fn lock(self: Arc<Self>, key: &str) -> Result<Option<Lock>> {
        lease::acquire(self, key)
    }
}
