//! Walks one listing, and sends the records of the items that have changed.
//!
//! The state is saved only between pages, when every item that it remembers has been sent.

use std::collections::HashSet;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::position::{ListingPosition, Pass, SentItem};
use super::reader::Sink;
use super::{Ask, Feed, Order, Schema, State, TimeRange, Tokens};
use crate::{Failure, Result};

pub(super) struct Walker<'a, S, K, F> {
    pub(super) state: &'a mut S,
    pub(super) sink: &'a mut K,
    pub(super) schema: &'a Schema,
    /// The key of the listing's position in the state.
    pub(super) name: &'a str,
    pub(super) feed: &'a F,
}

/// An item within the pass's span.
struct Item {
    id: u64,
    cursor: Option<DateTime<Utc>>,
    data: Value,
}

impl<S: AsMut<State>, K: Sink<S>, F: Feed> Walker<'_, S, K, F> {
    pub(super) async fn read(&mut self, window: TimeRange, lookback: Option<TimeDelta>) -> Result<()> {
        let traits = self.feed.traits();
        let lag = match traits.lag {
            Some(lag) if self.schema.cursor.is_some() => Some(lookback.unwrap_or(lag)),
            _ => None,
        };
        if let Some(unfinished) = self.position().unfinished.clone()
            && let Some(pass) = unfinished.within(window, traits.has_children)
        {
            match self.walk(pass, lag).await {
                // The saved page token may have expired.
                Err(error) if error.failure() == Failure::Config => {
                    log::warn!(
                        "Stream {} starts its unfinished read again, so records may repeat. {error}",
                        self.schema.name
                    );
                }
                outcome => outcome?,
            }
        }
        for pass in self.position().plan(window, lag, traits.has_children) {
            self.walk(pass, lag).await?;
        }
        // Cleared only here. If the token was refused because of a bad login, the passes above fail too, and
        // the token is kept for the next run.
        self.position().unfinished = None;
        self.sink.checkpoint_if_due(self.state)
    }

    async fn walk(&mut self, mut pass: Pass, lag: Option<TimeDelta>) -> Result<()> {
        let traits = self.feed.traits();
        // In an unordered listing, a page token that is used later could skip an item, and the mark would
        // then move past that item for good.
        let is_resumable = traits.order != Order::Any || lag.is_none();
        // Without a lag every item is remembered, so those that have disappeared must be found and forgotten.
        let mut seen = (pass.token.is_none() && lag.is_none()).then(HashSet::new);
        let mut tokens = Tokens::default();
        loop {
            let tag = self.position().tag_for(&pass).map(str::to_owned);
            let page = self
                .feed
                .page(&Ask {
                    span: pass.span,
                    token: pass.token.as_deref(),
                    tag: tag.as_deref(),
                })
                .await?;
            if page.is_unchanged {
                return Ok(());
            }
            let now = page.now.unwrap_or_else(Utc::now);
            if pass.started.is_none() {
                pass.started = Some(now);
                pass.tag = page.tag;
            }
            let (mut wanted, mut is_past) = (Vec::new(), false);
            for data in page.items {
                let cursor = self.schema.cursor_of(&data);
                if cursor.is_none() {
                    self.schema.reject_invalid_cursor(&data)?;
                }
                // The page's last item decides, in case a service sorts an earlier one by another time.
                is_past = pass.observe(cursor, traits.order);
                if pass.span.contains(cursor) {
                    wanted.push(Item {
                        id: hash(&data[self.schema.key]),
                        cursor,
                        data,
                    });
                }
            }
            let ids: Vec<_> = wanted.iter().map(|item| item.id).collect();
            if let Some(seen) = &mut seen {
                seen.extend(&ids);
            }
            self.deliver(wanted, pass.window, now).await?;
            pass.token = tokens.follow(page.next.filter(|_| !is_past))?;
            let position = self.position();
            if pass.token.is_none() {
                position.finish(pass, lag, seen.as_ref());
                return Ok(());
            }
            if traits.order == Order::OldestFirst {
                position.release_all(&pass, lag);
            } else {
                position.release(&ids, &pass, lag);
            }
            if is_resumable {
                position.unfinished = Some(pass.clone());
                self.sink.checkpoint_if_due(self.state)?;
            }
        }
    }

    async fn deliver(&mut self, items: Vec<Item>, window: TimeRange, now: DateTime<Utc>) -> Result<()> {
        let (feed, schema) = (self.feed, self.schema);
        let traits = feed.traits();
        let mut fetches = Vec::new();
        for Item { id, cursor, data } in items {
            // A parent past the window's end has more children to send when that end moves, so the end is
            // part of its version.
            let end = window
                .end
                .filter(|end| cursor >= Some(*end))
                .map_or(0, |end| end.timestamp_micros());
            let version = steady_hash::<F>(&data) ^ end.cast_unsigned();
            let is_final = traits.blur.is_zero() || cursor < Some(now - traits.blur);
            if !self.position().was_sent(id, version) {
                let sent = SentItem {
                    cursor,
                    item: is_final.then_some(version),
                    records: 0,
                };
                fetches.push(async move { (id, sent, feed.records(data).await) });
            }
        }
        let mut fetched = stream::iter(fetches).buffered(traits.concurrency);
        while let Some((id, mut sent, records)) = fetched.next().await {
            let mut records = schema.trim(records?);
            records.retain(|record| window.contains(schema.cursor_of(record)));
            sent.records = records.iter().fold(0, |sum: u64, record| {
                sum.rotate_left(1) ^ steady_hash::<F>(record)
            });
            if self.position().remember(id, sent) {
                self.sink.send(records).await?;
            }
        }
        Ok(())
    }

    fn position(&mut self) -> &mut ListingPosition {
        self.state.as_mut().0.entry(self.name.to_owned()).or_default()
    }
}

fn hash(value: &Value) -> u64 {
    xxh3_64(value.to_string().as_bytes())
}

fn steady_hash<F: Feed>(value: &Value) -> u64 {
    let mut value = value.clone();
    F::steady(&mut value);
    crate::json::content_hash(&value)
}
