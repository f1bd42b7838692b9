//! A lock for stores that have no lock that ends with its process.
//!
//! The owner keeps rewriting a key, and a second run watches whether the key still changes, so their clocks
//! need not agree. A paused owner is taken for dead. That repeats records but cannot damage the state, since
//! its next save names a version that is gone.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result};

use super::{Lock, Store, Version, unique_token};
use crate::common::interrupt;

const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);
const EXPIRY: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A lease this old is taken over without watching it. No two clocks differ by so much.
const STALE_AFTER: TimeDelta = TimeDelta::minutes(10);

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
struct LeaseGuard(Option<(Sender<()>, JoinHandle<()>)>);

/// Takes the lock on a key, or returns `None` if a live process holds it.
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
        .spawn(move || lease.heartbeat(&stopped))
        .map_err(Error::system)?;
    Ok(Some(Box::new(LeaseGuard(Some((stop, heartbeat))))))
}

impl Lease {
    /// Notes the version to replace, or returns `false` if the owner shows a sign of life.
    fn wait_until_free(&mut self, name: &str) -> Result<bool> {
        let Some((bytes, first)) = self.store.get(&self.key)? else {
            return Ok(true);
        };
        let is_stale = parse(&bytes).is_some_and(|claim| Utc::now() - claim.renewed > STALE_AFTER);
        if !is_stale {
            log::info!(
                "{name} is locked. Waiting up to {} s to see if its run is alive.",
                EXPIRY.as_secs()
            );
            let start = Instant::now();
            while start.elapsed() < EXPIRY {
                thread::sleep(POLL_INTERVAL);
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
        let Some(version) = self.store.put(&self.key, &text, self.version.as_ref())? else {
            return Ok(false);
        };
        self.version = Some(version);
        Ok(true)
    }

    /// Returns `false` once another process has the lease.
    fn renew(&mut self) -> Result<bool> {
        if self.write()? {
            return Ok(true);
        }
        // A renewal that was reported as failed may have been written all the same.
        let found = self.store.get(&self.key)?;
        let ours = found.filter(|(bytes, _)| parse(bytes).is_some_and(|claim| claim.owner == self.owner));
        let Some((_, version)) = ours else {
            return Ok(false);
        };
        self.version = Some(version);
        self.write()
    }

    fn release(&mut self) -> Result<()> {
        // A delete has no condition, so a renewal first proves that the lease is not a successor's.
        if self.renew()? {
            self.store.delete(&self.key)?;
        }
        Ok(())
    }

    /// Renews the lease until the guard is dropped, and then releases it.
    fn heartbeat(mut self, stopped: &Receiver<()>) {
        while stopped.recv_timeout(RENEWAL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            match self.renew() {
                Ok(true) => {}
                Ok(false) => return log::warn!("Another run has taken over {}.", self.key),
                Err(error) => log::warn!("Cannot renew {}: {error}", self.key),
            }
        }
        if let Err(error) = self.release() {
            log::warn!("Cannot release {}, so it is left to expire: {error}", self.key);
        }
    }
}

fn parse(bytes: &[u8]) -> Option<Claim> {
    serde_json::from_slice(bytes).ok()
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        if let Some((stop, heartbeat)) = self.0.take() {
            drop(stop);
            let _ = heartbeat.join();
        }
    }
}
