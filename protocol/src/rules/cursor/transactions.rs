//! The transactions that may still commit rows below a mark.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Transactions that were open at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Transactions {
    /// The ids of transactions that belong to a connection.
    pub running: BTreeSet<String>,
    /// The ids of transactions that are prepared for a two-phase commit. Query them after the running ones,
    /// or one that is prepared in between would be missed.
    pub prepared: BTreeSet<String>,
    /// The range of open transaction ids, for a server that gives no list.
    pub span: Option<Range<u64>>,
}

impl Transactions {
    /// Whether all of the transactions have ended.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.prepared.is_empty() && self.span.is_none()
    }

    /// Drops the transactions that a later listing shows to have ended.
    pub fn keep_open(&mut self, later: &Self) {
        if self.running.is_subset(&later.running) {
            self.prepared.retain(|id| later.prepared.contains(id));
        } else {
            // A transaction that left its connection may have been prepared, under an id that cannot be
            // linked to it. So wait for every prepared one.
            self.prepared.clone_from(&later.prepared);
            self.running.retain(|id| later.running.contains(id));
        }
        if let Some(span) = &self.span
            && later.span.as_ref().is_none_or(|later| later.start >= span.end)
        {
            self.span = None;
        }
    }

    /// Whether any of these transactions is among `others`.
    pub fn overlaps(&self, others: &Self) -> bool {
        let spans = self.span.as_ref().zip(others.span.as_ref());
        !self.running.is_disjoint(&others.running)
            || !self.prepared.is_disjoint(&others.prepared)
            || spans.is_some_and(|(own, other)| own.start < other.end && other.start < own.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(running: &[&str], prepared: &[&str]) -> Transactions {
        Transactions {
            running: running.iter().map(ToString::to_string).collect(),
            prepared: prepared.iter().map(ToString::to_string).collect(),
            span: None,
        }
    }

    // The simulation seldom loses a row in this way, so the rule has a test of its own.
    #[test]
    fn a_transaction_that_is_prepared_under_another_id_is_still_awaited() {
        let mut open = listing(&["virtual 1"], &[]);
        open.keep_open(&listing(&[], &["xid 7"]));
        assert_eq!(open, listing(&[], &["xid 7"]));
        open.keep_open(&listing(&["virtual 2"], &["xid 8"]));
        assert!(open.is_empty());
    }
}
