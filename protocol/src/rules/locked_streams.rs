//! Waits for the streams whose tables were locked, once all the others have been read.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::{Error, Settings};

/// How long the locked tables are waited for.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(250);

/// A queue of streams, in which one that is still locked moves to the end.
pub struct LockedStreams<T> {
    streams: VecDeque<T>,
    deadline: Instant,
    was_postponed: bool,
}

impl<T> LockedStreams<T> {
    /// Starts the wait.
    pub fn new(streams: Vec<T>, settings: &Settings) -> Self {
        let repeats_soon = settings.repeats_soon();
        Self {
            streams: streams.into(),
            deadline: Instant::now() + if repeats_soon { Duration::ZERO } else { PATIENCE },
            was_postponed: false,
        }
    }

    /// The next stream to try. The caller reads it, or hands it to [`postpone`](Self::postpone).
    pub async fn next(&mut self) -> Option<T> {
        let stream = self.streams.pop_front()?;
        if std::mem::take(&mut self.was_postponed) {
            tokio::time::sleep(PAUSE).await;
        }
        Some(stream)
    }

    /// Queues a locked stream again. If it has been waited for long enough, returns it with its error instead.
    pub fn postpone(&mut self, stream: T) -> Option<(T, Error)> {
        if Instant::now() >= self.deadline {
            let error = Error::transient(
                "another session holds a lock on its table, or waits for one, so it was not read. Run the sync again \
                 when that session has ended.",
            );
            return Some((stream, error));
        }
        self.was_postponed = true;
        self.streams.push_back(stream);
        None
    }
}
