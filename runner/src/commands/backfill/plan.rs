//! A backfill's windows and its progress, which all processes that work on it share through the store.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidemark_protocol::dates::Span;
use tidemark_protocol::{Error, Result};

use crate::state::{Document, SourceState};

const MAX_WINDOWS: i32 = 100_000;

pub(super) type Window = (DateTime<Utc>, DateTime<Utc>);

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    /// The dates that `--from` and `--to` resolved to when the backfill began.
    pub(super) period: Window,
    /// A date before any cursor value that a row can get once the backfill has begun.
    pub(super) recent: DateTime<Utc>,
    /// The source's state after a read from `recent` on, made before the first window was read.
    pub(super) baseline: SourceState,
    /// The streams that the windows cover.
    pub(super) streams: BTreeSet<String>,
    /// The indexes of the windows whose records are durable.
    pub(super) done: BTreeSet<usize>,
    pub(super) is_finished: bool,
}

impl Plan {
    /// Changes the saved plan, on top of what other processes have saved meanwhile.
    pub(super) fn update(document: &mut Document, change: impl Fn(&mut Self)) -> Result<()> {
        loop {
            let mut plan: Self = document
                .load()?
                .ok_or_else(|| Error::transient("The backfill was reset while it ran. Run it again."))?;
            change(&mut plan);
            if document.try_save(&plan)? {
                return Ok(());
            }
        }
    }
}

/// Adjacent windows that cover the period. Each is counted from the period's start, so months do not drift.
pub(super) fn windows((from, to): Window, step: Span) -> Result<Vec<Window>> {
    if from >= to {
        return Err(Error::config(
            "--from is not before --to, so there is nothing to restate. --to itself is left out.",
        ));
    }
    let boundary = |index| step.step(from, index).map_or(to, |boundary| boundary.min(to));
    if boundary(MAX_WINDOWS) < to {
        return Err(Error::config(format!(
            "--step makes more than {MAX_WINDOWS} windows. Choose a longer one."
        )));
    }
    Ok((0..)
        .map(|index| (boundary(index), boundary(index + 1)))
        .take_while(|(start, _)| *start < to)
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn months_meet_without_drifting_and_the_last_is_cut_short() {
        let day = |text: &str| format!("2024-{text}T00:00:00Z").parse().unwrap();
        let found = windows((day("01-31"), day("04-15")), "1mo".parse().unwrap()).unwrap();
        assert_eq!(
            found,
            [
                (day("01-31"), day("02-29")),
                (day("02-29"), day("03-31")),
                (day("03-31"), day("04-15"))
            ]
        );
        assert!(windows((day("01-31"), day("04-15")), "0d".parse().unwrap()).is_err());
    }
}
