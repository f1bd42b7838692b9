//! Checks whether a table has changed since its rows were sent: before a read, and again after it.
//!
//! The [`Basis`] finds every change that the server's catalogs show. A [`Sample`] of rows finds reloads that
//! they do not show.

use serde::{Deserialize, Serialize};
use tidemark_protocol::{ConfiguredStream, Error, Result};
use tidemark_table::basis::{Basis, Comparison, Doubt, StaleRows};
use tidemark_table::lost_key_error;

use super::sample::{EarlierSample, Sample, SampleDiff};
use super::{Relation, Selection};
use crate::backend::Backend;

/// What the state saves of a table, to compare it with later.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Baseline {
    pub(super) basis: Basis,
    #[serde(skip_serializing_if = "Option::is_none")]
    sample: Option<Sample>,
}

/// The rows that a stream assumes to be unchanged. If a sample finds such a row changed, the table was
/// reloaded.
pub(super) enum Settled {
    /// No rows. The sync mode sees rewritten rows by itself, so no sample is needed.
    Nothing,
    /// The rows that meet this condition on a date cursor, which every update raises.
    ByTime(String),
    /// The rows that meet this condition on a number or text cursor. Such rows are assumed never to be
    /// updated.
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
        self.review_with(&self.backend, saved, settled).await
    }

    /// Checks the table as it is now, after a read.
    pub(super) async fn review_after_read(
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
            .review_with(&backend, Some(baseline), settled)
            .await?
            .comparison)
    }

    /// The SQL condition for some stale rows. It may match more rows, but never fewer.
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

    async fn review_with(&self, backend: &B, saved: Option<&Baseline>, settled: &Settled) -> Result<Review> {
        let saved_basis = saved.map(|saved| &saved.basis);
        let mut basis = backend.basis(self.key.clone(), saved_basis).await?;
        if self.has_lost_key || basis.verify_key(saved_basis).is_err() {
            self.require_unique_key(backend).await?;
            // Saving the key as unique makes the next run notice the missing constraint, and check again.
            basis.is_key_unique = true;
        }
        let mut comparison = basis.compare(saved_basis);
        // A view may be costly to compute, so it is sampled only if its definition cannot be read.
        let is_opaque_view = self.table.is_derived && basis.table.is_empty();
        if is_opaque_view {
            comparison.doubt = Doubt::Rebuilt;
        }
        // A selected column may have been dropped during the read, and the sample's query would then fail.
        let can_sample =
            (is_opaque_view || !self.table.is_derived) && backend.selected() == self.backend.selected();
        let mut review = Review {
            baseline: Baseline { basis, sample: None },
            comparison,
            is_confirmed: false,
        };
        if can_sample {
            self.review_sample(backend, saved, settled, &mut review).await?;
        }
        Ok(review)
    }

    /// Adds a new sample to `review`, and makes every row stale if the sample shows a reload.
    async fn review_sample(
        &self,
        backend: &B,
        saved: Option<&Baseline>,
        settled: &Settled,
        review: &mut Review,
    ) -> Result<()> {
        let is_settled = match settled {
            Settled::Nothing => return Ok(()),
            Settled::ByTime(condition) | Settled::ByNumber(condition) => condition,
            Settled::DuringRead => "true",
        };
        let comparison = &mut review.comparison;
        let mut earlier = None;
        if let Some(Baseline {
            basis,
            sample: Some(sample),
        }) = saved
            && !comparison.stale.is_everything()
            && !self.has_stale_key(comparison)
        {
            earlier = Some(EarlierSample {
                sample,
                columns: comparable_columns(basis, &review.baseline.basis, &comparison.stale),
                is_settled,
                allows_higher_keys: matches!(settled, Settled::DuringRead),
            });
        }
        let is_keyed = earlier.as_ref().is_some_and(|earlier| earlier.sample.is_keyed());
        let (sample, diff) = Sample::take(self, backend, earlier).await?;
        review.baseline.sample = sample;
        // Without a key a scan may find other rows first, so rows that differ prove nothing.
        review.is_confirmed = diff.same > 0 && (diff.different == 0 || !is_keyed);
        let is_reloaded = match comparison.doubt {
            Doubt::Widened => !review.is_confirmed,
            Doubt::Rebuilt if !is_keyed => diff.different > 0 && !review.is_confirmed,
            Doubt::None if !is_keyed => false,
            doubt => {
                // A partition that is being sent again accounts for a few rows that differ.
                let has_stale_part = comparison.stale.parts().next().is_some();
                shows_reload(&diff, settled, doubt == Doubt::Rebuilt && !has_stale_part)
            }
        };
        if is_reloaded {
            comparison.resend_all("its table was reloaded or rewritten");
        }
        Ok(())
    }

    /// Fails if two rows have the same value of the catalog's key, now that no constraint prevents it.
    async fn require_unique_key(&self, backend: &B) -> Result<()> {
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
        let (transaction, duplicate) = backend.begin(&Selection::of(self.filter.clone()), &sql).await?;
        B::finish(transaction).await;
        if duplicate.is_some() {
            return Err(lost_key_error(&self.key));
        }
        log::warn!(
            "Stream {}: the catalog's key ({key}) is no longer the table's primary key, so each run checks \
             that no two rows share it. Refresh the catalog.",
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

/// Whether a keyed sample differs by more than ordinary use explains. Ordinary use may purge old rows and
/// update new ones.
///
/// The test is stricter if the catalogs show that the table was rebuilt.
fn shows_reload(diff: &SampleDiff, settled: &Settled, is_rebuilt: bool) -> bool {
    let SampleDiff {
        same,
        different,
        has_unknown_key,
        is_top_replaced,
        has_spread_key,
    } = *diff;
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

/// For each column whose values should be unchanged, its index in the saved basis and in the present one.
fn comparable_columns(saved: &Basis, present: &Basis, stale: &StaleRows) -> Vec<(usize, usize)> {
    let mut indexes = Vec::new();
    for (now, column) in present.columns.iter().enumerate() {
        if stale.columns().any(|name| name == column.name) {
            continue;
        }
        if let Some(before) = saved.columns.iter().position(|before| before.name == column.name) {
            indexes.push((before, now));
        }
    }
    indexes
}
