//! Reads the rows that a stream's bookmark does not cover.
//!
//! The steps keep the order that `tidemark_protocol::cursor` requires: the mark, then the open
//! transactions, then the rows. A checkpoint saves the whole plan along with the position, so a
//! resumed read finishes under the facts that it began with.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::{Bookmark, Delivery, Observation, Ranges};
use tidemark_protocol::{Error, Result, StreamWriter};

use super::State;
use super::chunks::Remainder;
use super::cursor_column::CursorColumn;
use super::relation::Relation;
use super::scan::{FIRST_ROWS, Scan, Tracking};
use crate::encode::Fields;
use crate::source::Postgres;

/// How far an incremental stream has been read.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Position {
    column: CursorColumn,
    bookmark: Bookmark,
    unfinished: Option<(Delivery, Remainder)>,
}

pub(super) async fn read(
    source: &Postgres,
    relation: Arc<Relation>,
    stream: &mut StreamWriter<State>,
) -> Result<()> {
    let [name] = stream.configured().cursor() else {
        return Err(Error::config(
            "it is incremental but has no cursor. Set `cursor_field` to one column in the catalog.",
        ));
    };
    let column = CursorColumn::new(relation.require(name, "cursor")?)?;
    let mut position = match stream.state()? {
        Some(State::Cursor(saved)) if saved.column == column => *saved,
        _ => Position { column: column.clone(), bookmark: Bookmark::default(), unfinished: None },
    };
    if let Some((delivery, remainder)) = position.unfinished.take()
        && remainder.can_resume(&relation).await?
    {
        deliver(&relation, &mut position, delivery, remainder, stream).await?;
    }

    let (mut transaction, _) = relation.lock("true", "").await?;
    let present = column.is_present("now()");
    let mut copy = transaction
        .copy(&format!("SELECT max({}) FROM {} WHERE {present}", column.expression, relation.name))
        .await?;
    let mut seen = Observation::default();
    while let Some(message) = copy.next().await? {
        if let Some(mut row) = Fields::of_message(&message)? {
            seen.mark = row.next()?.map(|raw| column.decode(raw)).transpose()?;
        }
    }
    drop(copy);
    transaction.finish().await;
    seen.horizon = column.horizon(Utc::now());
    if position.bookmark.can_advance(seen.mark.as_ref()) {
        let waited = source.writers.wait(&relation.database, position.bookmark.awaited()).await?;
        (seen.open, seen.listing) = (waited.open, waited.latest);
    }
    let mut delivery = position.bookmark.begin(&Ranges::all(), TimeDelta::zero(), seen);
    if let Some(mut survey) = delivery.survey() {
        let ranges = survey.ranges();
        let selection = column.select("true", &ranges);
        let remainder = Remainder::indexed(&relation, &selection, FIRST_ROWS).await?;
        let mut scan =
            Scan::start(&relation, selection, Some(Tracking { column: column.clone(), ranges }), remainder);
        while let Some(mut piece) = scan.next().await? {
            piece.tracked.iter().for_each(|row| survey.add(row.cursor.as_ref(), row.fingerprint));
            piece.batch.clear();
            stream.send(piece.batch).await?;
        }
        survey.finish();
    }
    let remainder = if *delivery.pending() == Ranges::all() {
        relation.estimate(stream).await?;
        Remainder::table(&relation).await?
    } else {
        Remainder::indexed(&relation, &column.select("true", delivery.pending()), FIRST_ROWS).await?
    };
    deliver(&relation, &mut position, delivery, remainder, stream).await
}

async fn deliver(
    relation: &Arc<Relation>,
    position: &mut Position,
    mut delivery: Delivery,
    remainder: Remainder,
    stream: &mut StreamWriter<State>,
) -> Result<()> {
    let selection = position.column.select("true", delivery.pending());
    let tracking = Tracking { column: position.column.clone(), ranges: delivery.tracked() };
    let mut scan = Scan::start(relation, selection, Some(tracking), remainder);
    while let Some(mut piece) = scan.next().await? {
        let repeats =
            piece.tracked.into_iter().filter(|row| !delivery.admit(row.cursor.as_ref(), row.fingerprint));
        piece.batch.remove(&repeats.map(|row| row.span).collect::<Vec<_>>());
        stream.send(piece.batch).await?;
        if let Some(remainder) = piece.remainder
            && scan.checkpoint_due(stream.is_ahead_of_checkpoint())
        {
            let unfinished = Some((delivery.clone(), remainder));
            stream.checkpoint(&State::Cursor(Box::new(Position { unfinished, ..position.clone() })))?;
        }
    }
    position.bookmark.finish(delivery);
    stream.checkpoint(&State::Cursor(Box::new(position.clone())))
}
