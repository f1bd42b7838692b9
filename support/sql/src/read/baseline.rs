//! Checks a table against what it was when its rows were sent: before a read, and again after one.
//!
//! The [`Basis`] decides all that the server's catalogs show. A [`Sample`] of rows decides the rest.

use serde::{Deserialize, Serialize};
use tidemark_protocol::{ConfiguredStream, Error, Result};
use tidemark_table::basis::{Basis, Comparison, Doubt, StaleRows};
use tidemark_table::lost_key_error;

use super::sample::{EarlierSample, Evidence, Sample};
use super::{Relation, Selection};
use crate::backend::Backend;

/// What the state records of a table.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Baseline {
    pub(super) basis: Basis,
    #[serde(skip_serializing_if = "Option::is_none")]
    sample: Option<Sample>,
}

/// Which rows a stream takes to be unchanged.
pub(super) enum Settled {
    /// No row: the mode sees rewritten rows by itself, so no sample is needed.
    Nothing,
    /// The rows that meet this condition on a date cursor, which every update raises.
    ByTime(String),
    /// The rows that meet this condition on another cursor. They are taken to be written once.
    ByNumber(String),
    /// Most of the table, for as long as one full read takes.
    DuringRead,
}

/// The outcome of a check.
pub(super) struct Review {
    /// The table as it is now.
    pub(super) baseline: Baseline,
    pub(super) comparison: Comparison,
    /// Whether some sampled rows were found again, and none had changed.
    pub(super) is_confirmed: bool,
}

impl<B: Backend> Relation<B> {
    /// Checks the table as it was opened.
    pub(super) async fn review(&self, saved: Option<&Baseline>, settled: &Settled) -> Result<Review> {
        self.review_through(&self.backend, saved, settled).await
    }

    /// Checks the table as it is now, after a read.
    pub(super) async fn review_again(
        &self,
        configured: &ConfiguredStream,
        baseline: &Baseline,
        settled: &Settled,
    ) -> Result<Comparison> {
        let Some(backend) = self.backend.reopen(configured).await? else {
            return Err(Error::transient(
                "the table was dropped during the read. Run the sync again.",
            ));
        };
        Ok(self
            .review_through(&backend, Some(baseline), settled)
            .await?
            .comparison)
    }

    /// The condition for some stale rows. It may match more rows, but never fewer.
    pub(super) fn stale_rows(&self, stale: &StaleRows) -> String {
        let is_selected = |name: &&str| {
            self.table
                .columns_at(self.backend.selected())
                .any(|column| column.name == *name)
        };
        let mut alternatives: Vec<_> = stale.columns().filter(is_selected).map(B::has_value).collect();
        let parts: Vec<_> = stale.parts().collect();
        if !parts.is_empty() {
            alternatives.push(self.backend.in_parts(&parts).unwrap_or_else(|| "true".to_owned()));
        }
        if alternatives.is_empty() {
            alternatives.push(stale.is_everything().to_string());
        }
        format!("{} AND ({})", self.filter, alternatives.join(" OR "))
    }

    async fn review_through(
        &self,
        backend: &B,
        saved: Option<&Baseline>,
        settled: &Settled,
    ) -> Result<Review> {
        let saved_basis = saved.map(|saved| &saved.basis);
        let mut basis = backend.basis(self.key.clone(), saved_basis).await?;
        if self.has_lost_key || basis.verify_key(saved_basis).is_err() {
            self.refuse_shared_keys(backend).await?;
            // This makes the next run check the key again.
            basis.is_key_unique = true;
        }
        let mut comparison = basis.compare(saved_basis);
        let is_settled = match settled {
            Settled::Nothing => None,
            Settled::ByTime(condition) | Settled::ByNumber(condition) => Some(condition.as_str()),
            Settled::DuringRead => Some("true"),
        };
        // A view may be costly to compute, so it is sampled only if its query is hidden.
        let is_hidden_view = self.table.is_derived && basis.table.is_empty();
        if is_hidden_view {
            comparison.doubt = Doubt::Rebuilt;
        }
        // After a read, a column may be gone.
        let can_sample =
            (is_hidden_view || !self.table.is_derived) && backend.selected() == self.backend.selected();
        let Some(is_settled) = is_settled.filter(|_| can_sample) else {
            return Ok(Review {
                baseline: Baseline { basis, sample: None },
                comparison,
                is_confirmed: false,
            });
        };

        let is_during_read = matches!(settled, Settled::DuringRead);
        let earlier = saved
            .filter(|_| !comparison.stale.is_everything() && !self.has_stale_key(&comparison))
            .and_then(|saved| {
                let columns = comparable_columns(&saved.basis, &basis, &comparison.stale);
                Some(EarlierSample {
                    sample: saved.sample.as_ref()?,
                    columns,
                    is_settled,
                    allows_higher_keys: is_during_read,
                })
            });
        let is_keyed = earlier.as_ref().is_some_and(|earlier| earlier.sample.is_keyed());
        let (sample, evidence) = Sample::take(self, backend, earlier).await?;
        let is_confirmed = evidence.same > 0 && (evidence.different == 0 || !is_keyed);
        let is_reloaded = match comparison.doubt {
            Doubt::Widened => !is_confirmed,
            Doubt::Rebuilt if !is_keyed => evidence.different > 0 && !is_confirmed,
            doubt => {
                // A partition that is sent again explains a few rows that differ.
                let is_explained = comparison.stale.parts().next().is_some();
                is_keyed && shows_reload(&evidence, settled, doubt == Doubt::Rebuilt && !is_explained)
            }
        };
        if is_reloaded {
            comparison.resend_all("its table was reloaded or rewritten");
        }
        Ok(Review {
            baseline: Baseline { basis, sample },
            comparison,
            is_confirmed,
        })
    }

    /// Fails if two rows have the same values in the catalog's key, which no constraint keeps apart any more.
    async fn refuse_shared_keys(&self, backend: &B) -> Result<()> {
        let is_readable = |name: &String| self.table.column(name).is_some_and(|column| column.is_readable);
        if !self.key.iter().all(is_readable) {
            return Err(lost_key_error(&self.key));
        }
        let key: Vec<_> = self.key.iter().map(|name| B::name(name)).collect();
        let key = key.join(", ");
        let sql = B::limit(
            &format!("{} GROUP BY {key} HAVING count(*) > 1", self.select("1", "true")),
            1,
            0,
        );
        let (transaction, shared) = backend.begin(&Selection::of(self.filter.clone()), &sql).await?;
        B::finish(transaction).await;
        if shared.is_some() {
            return Err(lost_key_error(&self.key));
        }
        log::warn!(
            "Stream {}: the catalog's key ({key}) is no longer the table's primary key, so each run checks that no two \
             rows share it. Refresh the catalog.",
            self.table.id
        );
        Ok(())
    }

    /// Whether saved values of the key may no longer be valid, as when one of its enum labels was renamed.
    fn has_stale_key(&self, comparison: &Comparison) -> bool {
        let mut key = self.table.columns_at(&self.table.paging_key);
        key.any(|column| comparison.stale.columns().any(|stale| stale == column.name))
    }
}

/// Whether a sample by key differs by more than ordinary work explains, which may purge old rows and update new ones.
fn shows_reload(evidence: &Evidence, settled: &Settled, is_rebuilt: bool) -> bool {
    let Evidence {
        same,
        different,
        has_unknown_key,
        is_top_replaced,
        has_spread_key,
    } = *evidence;
    let has_many_changes = if is_rebuilt {
        has_unknown_key || different * 4 > same
    } else {
        different > same
    };
    match settled {
        // During a full read, even an update of every row is ordinary.
        Settled::DuringRead => same == 0 && (is_rebuilt || !has_spread_key),
        Settled::ByTime(_) => has_many_changes || (same == 0 && is_top_replaced),
        Settled::ByNumber(_) => has_many_changes || same == 0,
        Settled::Nothing => false,
    }
}

/// The indexes, before and now, of the columns whose values should be as they were.
fn comparable_columns(saved: &Basis, present: &Basis, stale: &StaleRows) -> Vec<(usize, usize)> {
    let mut indexes = Vec::new();
    for (now, column) in present.columns.iter().enumerate() {
        let before = saved.columns.iter().position(|before| before.name == column.name);
        if let Some(before) = before.filter(|_| stale.columns().all(|name| name != column.name)) {
            indexes.push((before, now));
        }
    }
    indexes
}
