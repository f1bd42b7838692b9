//! Exponential backoff, for retries and for polling.

use std::time::Duration;

/// A series of pauses, each twice as long as the one before.
#[derive(Clone, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
    has_jitter: bool,
}

impl Backoff {
    /// Pauses that start at `first` and grow without limit. The caller limits the number of attempts.
    pub const fn new(first: Duration) -> Self {
        Self {
            next: first,
            longest: Duration::MAX,
            has_jitter: false,
        }
    }

    /// Stops the pauses from growing past `longest`.
    #[must_use]
    pub const fn up_to(self, longest: Duration) -> Self {
        Self { longest, ..self }
    }

    /// Shortens each pause by up to half at random, so that clients that failed together do not retry
    /// together.
    #[must_use]
    pub const fn with_jitter(self) -> Self {
        Self {
            has_jitter: true,
            ..self
        }
    }

    /// The length of the next pause.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next.min(self.longest);
        self.next = pause.saturating_mul(2);
        if self.has_jitter {
            pause - pause.mul_f32(fastrand::f32() / 2.0)
        } else {
            pause
        }
    }

    /// Sleeps for the next pause.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit() {
        let mut backoff = Backoff::new(Duration::from_millis(10)).up_to(Duration::from_millis(50));
        let pauses = [(); 5].map(|()| backoff.next_pause().as_millis());
        assert_eq!(pauses, [10, 20, 40, 50, 50]);
    }

    #[test]
    fn jitter_takes_off_at_most_half() {
        fastrand::seed(1);
        let mut backoff = Backoff::new(Duration::from_secs(1))
            .up_to(Duration::from_secs(1))
            .with_jitter();
        let pauses: Vec<_> = (0..100).map(|_| backoff.next_pause().as_millis()).collect();
        assert!(
            pauses.iter().all(|pause| (500..=1000).contains(pause)),
            "{pauses:?}"
        );
        assert!(pauses.iter().any(|pause| *pause != pauses[0]));
    }
}
