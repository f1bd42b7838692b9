//! Walks one listing, and sends the records of the items that have changed.
//!
//! The state is offered for saving only between pages, when all that it remembers has been sent.

use std::collections::HashSet;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::position::{Memory, Pass, Position};
use super::reader::Sink;
use super::{Ask, Feed, Order, Schema, State, TimeRange, Tokens};
use crate::{Failure, Result};

pub(super) struct Walker<'a, S, K, F> {
    pub(super) state: &'a mut S,
    pub(super) sink: &'a mut K,
    pub(super) schema: &'a Schema,
    /// What the listing's position is kept under.
    pub(super) name: &'a str,
    pub(super) feed: &'a F,
}

/// A wanted item.
struct Item {
    id: u64,
    cursor: Option<DateTime<Utc>>,
    data: Value,
}

impl<S: AsMut<State>, K: Sink<S>, F: Feed> Walker<'_, S, K, F> {
    pub(super) async fn read(&mut self, window: TimeRange, lookback: Option<TimeDelta>) -> Result<()> {
        let traits = self.feed.traits();
        let lag = traits
            .lag
            .filter(|_| self.schema.cursor.is_some())
            .map(|lag| lookback.unwrap_or(lag));
        if let Some(pass) = self
            .position()
            .unfinished
            .clone()
            .and_then(|pass| pass.within(window, traits.has_children))
        {
            match self.walk(pass, lag).await {
                // Its token may have expired.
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
        // Only now, or a token that was refused for the login's sake would be lost.
        self.position().unfinished = None;
        self.sink.offer(self.state)
    }

    async fn walk(&mut self, mut pass: Pass, lag: Option<TimeDelta>) -> Result<()> {
        let traits = self.feed.traits();
        // A token into a listing with no order could later skip an item, which the mark would then pass for good.
        let is_resumable = traits.order != Order::Any || lag.is_none();
        // Only a listing that is remembered whole has items to forget when they have gone.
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
                (pass.started, pass.tag) = (Some(now), page.tag);
            }
            let (mut wanted, mut is_past) = (Vec::new(), false);
            for data in page.items {
                let cursor = self.schema.cursor_of(&data);
                if cursor.is_none() {
                    self.schema.require_no_cursor(&data)?;
                }
                // The page's last item decides, in case a service sorts an earlier one by another time.
                is_past = pass.observe(cursor, traits.order);
                wanted.extend(pass.span.contains(cursor).then(|| Item {
                    id: hash(&data[self.schema.key]),
                    cursor,
                    data,
                }));
            }
            let ids: Vec<_> = wanted.iter().map(|item| item.id).collect();
            seen.iter_mut().for_each(|seen| seen.extend(&ids));
            self.deliver(wanted, pass.window, now).await?;
            pass.token = tokens.follow(page.next.filter(|_| !is_past))?;
            let position = self.position();
            match traits.order {
                _ if pass.token.is_none() => {
                    position.finish(pass, lag, seen.as_ref());
                    return Ok(());
                }
                Order::OldestFirst => position.release_all(&pass, lag),
                _ => position.release(&ids, &pass, lag),
            }
            if is_resumable {
                position.unfinished = Some(pass.clone());
                self.sink.offer(self.state)?;
            }
        }
    }

    async fn deliver(&mut self, items: Vec<Item>, window: TimeRange, now: DateTime<Utc>) -> Result<()> {
        let (feed, schema) = (self.feed, self.schema);
        let (traits, mut fetches) = (feed.traits(), Vec::new());
        for Item { id, cursor, data } in items {
            // A parent past the window's end has more children to send when that end moves.
            let end = window
                .end
                .filter(|end| cursor >= Some(*end))
                .map_or(0, |end| end.timestamp_micros());
            let version = steady_hash::<F>(&data) ^ end.cast_unsigned();
            let is_firm = traits.blur.is_zero() || cursor < Some(now - traits.blur);
            if !self.position().knows(id, version) {
                let memory = Memory {
                    cursor,
                    item: is_firm.then_some(version),
                    records: 0,
                };
                fetches.push(async move { (id, memory, feed.records(data).await) });
            }
        }
        let mut fetched = stream::iter(fetches).buffered(traits.concurrency);
        while let Some((id, memory, records)) = fetched.next().await {
            let mut records = schema.trim(records?);
            records.retain(|record| window.contains(schema.cursor_of(record)));
            let content = records.iter().fold(0, |sum: u64, record| {
                sum.rotate_left(1) ^ steady_hash::<F>(record)
            });
            if self.position().note(
                id,
                Memory {
                    records: content,
                    ..memory
                },
            ) {
                self.sink.send(records).await?;
            }
        }
        Ok(())
    }

    fn position(&mut self) -> &mut Position {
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
