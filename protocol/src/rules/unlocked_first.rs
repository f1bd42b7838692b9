//! Orders streams so that a locked table does not hold up the others.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::{Error, Settings};

/// How long the locked tables are waited for, once every other one has been read.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(250);

/// A queue of streams, in which one that is found locked moves to the end.
pub struct UnlockedFirst<T> {
    untried: VecDeque<T>,
    locked: VecDeque<T>,
    patience: Duration,
    /// When only locked streams were left.
    waiting_since: Option<Instant>,
}

impl<T> UnlockedFirst<T> {
    /// Takes the streams in the order of their catalog.
    pub fn new(streams: Vec<T>, settings: &Settings) -> Self {
        let repeats_soon = settings.repeats_soon();
        Self {
            untried: streams.into(),
            locked: VecDeque::new(),
            patience: if repeats_soon { Duration::ZERO } else { PATIENCE },
            waiting_since: None,
        }
    }

    /// The next stream to try. The caller reads it, or hands it to [`postpone`](Self::postpone).
    pub async fn next(&mut self) -> Option<T> {
        if let Some(stream) = self.untried.pop_front() {
            return Some(stream);
        }
        let stream = self.locked.pop_front()?;
        if self.waiting_since.is_some() && !self.patience.is_zero() {
            tokio::time::sleep(PAUSE).await;
        }
        self.waiting_since.get_or_insert_with(Instant::now);
        Some(stream)
    }

    /// Queues a locked stream again. If it has been waited for long enough, returns it with its error instead.
    pub fn postpone(&mut self, stream: T) -> Option<(T, Error)> {
        if self
            .waiting_since
            .is_some_and(|since| since.elapsed() >= self.patience)
        {
            let error = Error::transient(
                "another session holds a lock on its table, or waits for one, so it was not read. Run the sync again \
                 when that session has ended.",
            );
            return Some((stream, error));
        }
        self.locked.push_back(stream);
        None
    }
}
