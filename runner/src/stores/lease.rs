//! A lock for stores that have none which ends with its process.
//!
//! The owner keeps rewriting a key, and a newcomer watches whether it still changes, so their clocks
//! need not agree. A paused owner is taken for dead. That costs repeats but no state, since its next
//! save names a version that is gone.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result};

use super::{Lock, Store, Version, unique_token};
use crate::interrupt;

const RENEWAL: Duration = Duration::from_secs(3);
const EXPIRY: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(500);

/// Further back than clocks disagree, so such a lease needs no watching.
const LONG_DEAD: TimeDelta = TimeDelta::minutes(10);

#[derive(Serialize, Deserialize)]
struct Claim {
    owner: String,
    renewed: DateTime<Utc>,
}

struct Lease {
    store: Arc<dyn Store>,
    key: String,
    owner: String,
    version: Option<Version>,
}

/// Stops the heartbeat when dropped, and waits until that has released the lease.
struct Held(Option<(Sender<()>, JoinHandle<()>)>);

/// Takes the lock on a key, or gives `None` if a live process holds it.
pub(super) fn acquire(store: Arc<dyn Store>, key: &str) -> Result<Option<Lock>> {
    let mut lease = Lease {
        store,
        key: format!("lock.{key}"),
        owner: unique_token(),
        version: None,
    };
    if !lease.wait_until_free(key)? || !lease.write()? {
        return Ok(None);
    }
    let (stop, stopped) = mpsc::channel();
    let heartbeat = thread::Builder::new()
        .spawn(move || lease.keep(&stopped))
        .map_err(Error::system)?;
    Ok(Some(Box::new(Held(Some((stop, heartbeat))))))
}

impl Lease {
    /// Notes the version to replace, or gives `false` if the owner shows a sign of life.
    fn wait_until_free(&mut self, name: &str) -> Result<bool> {
        let Some((text, first)) = self.store.get(&self.key)? else {
            return Ok(true);
        };
        let is_long_dead = parse(&text).is_some_and(|claim| Utc::now() - claim.renewed > LONG_DEAD);
        if !is_long_dead {
            log::info!(
                "{name} is locked. Waiting up to {} s to see if its run is alive.",
                EXPIRY.as_secs()
            );
            let start = Instant::now();
            while start.elapsed() < EXPIRY {
                thread::sleep(POLL);
                interrupt::check()?;
                match self.store.get(&self.key)? {
                    None => return Ok(true),
                    Some((_, version)) if version != first => return Ok(false),
                    Some(_) => {}
                }
            }
        }
        log::warn!("The lock on {name} has expired, so this run takes it over.");
        self.version = Some(first);
        Ok(true)
    }

    fn write(&mut self) -> Result<bool> {
        let claim = Claim {
            owner: self.owner.clone(),
            renewed: Utc::now(),
        };
        let text = serde_json::to_string(&claim).map_err(Error::system)?;
        let written = self.store.put(&self.key, &text, self.version.as_ref())?;
        Ok(written.map(|version| self.version = Some(version)).is_some())
    }

    /// Gives `false` once another process has the lease.
    fn renew(&mut self) -> Result<bool> {
        if self.write()? {
            return Ok(true);
        }
        // A renewal that was reported as failed may have been written all the same.
        let found = self.store.get(&self.key)?;
        let ours = found.filter(|(text, _)| parse(text).is_some_and(|claim| claim.owner == self.owner));
        let Some((_, version)) = ours else {
            return Ok(false);
        };
        self.version = Some(version);
        self.write()
    }

    fn keep(mut self, stopped: &Receiver<()>) {
        while stopped.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
            match self.renew() {
                Ok(true) => {}
                Ok(false) => return log::warn!("Another run has taken over {}.", self.key),
                Err(error) => log::warn!("Cannot renew {}: {error}", self.key),
            }
        }
        // A delete has no condition, so the renewal first proves that the lease is not a successor's.
        let released = self.renew().and_then(|ours| {
            if ours {
                self.store.delete(&self.key)
            } else {
                Ok(())
            }
        });
        if let Err(error) = released {
            log::warn!("Cannot release {}, so it is left to expire: {error}", self.key);
        }
    }
}

fn parse(text: &str) -> Option<Claim> {
    serde_json::from_str(text).ok()
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some((stop, heartbeat)) = self.0.take() {
            drop(stop);
            let _ = heartbeat.join();
        }
    }
}
