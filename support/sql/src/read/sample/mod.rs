//! Notices a reload that no catalog shows, by comparing a few rows with those of the last run.
//!
//! `DELETE` and `INSERT` leave no trace in any catalog, and some catalogs do not tell a rebuild from a swap.
//! So each run has the server hash a few rows. An ordinary write gives its row a newer cursor. So if a row
//! differs from the last sample, yet its cursor is in a range that was delivered, the table was reloaded.
//!
//! A sample takes the rows with the lowest keys, those with the highest keys, and some that are spread among
//! the high keys. Ordinary use often changes both ends of a table, but seldom all of the spread rows.

mod query;

use std::collections::BTreeSet;

use query::{HASH_LENGTH, SampleQuery};
use serde::{Deserialize, Serialize};
use tidemark_protocol::Result;
use tidemark_table::Column;

use super::Relation;
use crate::backend::Backend;

/// The sampled rows of one run.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sample {
    /// One string for each row: the short hashes of its selected columns, joined.
    rows: BTreeSet<String>,
    /// Absent if the table has no key. The rows are then those that a scan finds first.
    bounds: Option<Bounds>,
}

/// The keys that a sample covers. It holds every row up to `low`, and every row from `high` to `top`, the
/// highest key. Each key is a list of its columns as text.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Bounds {
    /// The names of the key's columns.
    key: Vec<String>,
    low: Vec<String>,
    high: Vec<String>,
    top: Vec<String>,
    /// The keys of the spread rows.
    spread: Vec<Vec<String>>,
}

/// A saved sample, and what is needed to compare the present rows with it.
pub(super) struct EarlierSample<'a> {
    pub(super) sample: &'a Sample,
    /// For each column that can be compared, its index in the earlier rows and in the present ones.
    pub(super) columns: Vec<(usize, usize)>,
    /// The SQL condition for a settled row: one that no ordinary write can have touched since the sample.
    pub(super) is_settled: &'a str,
    /// Whether a row above the sample's highest key counts as an ordinary insert, even if it is settled.
    pub(super) allows_higher_keys: bool,
}

/// How the present rows compare with an earlier sample.
#[derive(Default)]
pub(super) struct SampleDiff {
    /// The number of rows that are unchanged.
    pub(super) same: usize,
    /// The number of settled rows that lie within the bounds of the earlier sample, and match none of its
    /// rows.
    pub(super) different: usize,
    /// Whether one of those rows has a key that the earlier sample lacks, which no update can explain.
    pub(super) has_unknown_key: bool,
    /// Whether rows at the top of the earlier sample are gone, so that settled rows from below it have moved
    /// up.
    pub(super) is_top_replaced: bool,
    /// Whether any of the earlier spread rows still exists.
    pub(super) has_spread_key: bool,
}

/// The ranges of the key that a sample takes rows from, with one subquery each.
#[derive(Clone, Copy, PartialEq)]
enum Region {
    Low,
    High,
    /// The last rows up to the earlier sample's highest key. New rows may have pushed them out of `High`.
    EarlierHigh,
    Spread,
    /// The rows that have the keys of the earlier spread rows.
    EarlierSpread,
}

struct SampledRow {
    region: Region,
    is_settled: bool,
    /// Whether the row's key lies within the bounds of the earlier sample.
    is_within_bounds: bool,
    key: Vec<String>,
    /// The short hashes of the selected columns, joined.
    hashes: String,
}

impl Sample {
    /// Whether the table had a key when it was sampled.
    pub(super) fn is_keyed(&self) -> bool {
        self.bounds.is_some()
    }

    /// Samples a table through `backend`, and compares the rows with an earlier sample. An empty table has no
    /// sample.
    pub(super) async fn take<B: Backend>(
        relation: &Relation<B>,
        backend: &B,
        earlier: Option<EarlierSample<'_>>,
    ) -> Result<(Option<Self>, SampleDiff)> {
        let key = sampled_key(relation);
        let key_names: Vec<_> = key.iter().map(|column| column.name.clone()).collect();
        let earlier = earlier.filter(|earlier| earlier.sample.has_key(&key_names));
        let query = SampleQuery {
            relation,
            key: &key,
            earlier: earlier.as_ref(),
        };
        let found = query.run(backend).await?;

        let mut diff = SampleDiff::default();
        if let Some(earlier) = &earlier {
            let selected = relation.backend.selected();
            let is_key = |column: usize| {
                selected
                    .get(column)
                    .is_some_and(|index| relation.table.paging_key.contains(index))
            };
            diff = earlier.compare(&found, is_key);
        }
        let bounds = Bounds::of(&found, key_names);
        let mut rows = BTreeSet::new();
        for row in found {
            if matches!(row.region, Region::Low | Region::High | Region::Spread) {
                rows.insert(row.hashes);
            }
        }
        let sample = if rows.is_empty() {
            None
        } else {
            Some(Self { rows, bounds })
        };
        Ok((sample, diff))
    }

    /// Whether the sample was taken by the key with these columns.
    fn has_key(&self, names: &[String]) -> bool {
        match &self.bounds {
            Some(bounds) => bounds.key == names && bounds.is_well_formed(),
            None => names.is_empty(),
        }
    }
}

impl Bounds {
    /// `rows` must be in key order within each region. `None` if the table has no key or no rows.
    fn of(rows: &[SampledRow], key: Vec<String>) -> Option<Self> {
        let keys_in = |region: Region| {
            let in_region = rows.iter().filter(move |row| row.region == region);
            in_region.map(|row| row.key.clone())
        };
        Some(Self {
            key,
            low: keys_in(Region::Low).next_back()?,
            high: keys_in(Region::High).next()?,
            top: keys_in(Region::High).next_back()?,
            spread: keys_in(Region::Spread).collect(),
        })
    }

    /// Guards against a state that was edited: each key must have one value for each column.
    fn is_well_formed(&self) -> bool {
        let mut keys = [&self.low, &self.high, &self.top].into_iter().chain(&self.spread);
        !self.key.is_empty() && keys.all(|key| key.len() == self.key.len())
    }
}

impl EarlierSample<'_> {
    /// `is_key` says whether the column with an index in the present rows belongs to the key.
    fn compare(&self, present: &[SampledRow], is_key: impl Fn(usize) -> bool) -> SampleDiff {
        let mut key_columns = self.columns.clone();
        key_columns.retain(|(_, now)| is_key(*now));
        let mut diff = SampleDiff::default();
        let mut seen = BTreeSet::new();
        for row in present {
            match row.region {
                Region::EarlierHigh if row.is_settled && !row.is_within_bounds => diff.is_top_replaced = true,
                Region::EarlierSpread => diff.has_spread_key = true,
                _ => {}
            }
            // In a small table one row can be in several regions.
            if !seen.insert((&row.key, &row.hashes)) {
                continue;
            }
            if self.has_match(row, &self.columns) {
                diff.same += 1;
            } else if row.is_settled && row.is_within_bounds {
                diff.different += 1;
                diff.has_unknown_key |= !self.has_match(row, &key_columns);
            }
        }
        diff
    }

    /// Whether an earlier row has the same values as `row` in these columns.
    fn has_match(&self, row: &SampledRow, columns: &[(usize, usize)]) -> bool {
        self.sample.rows.iter().any(|earlier| {
            columns
                .iter()
                .all(|(before, now)| hash_at(earlier, *before) == hash_at(&row.hashes, *now))
        })
    }
}

fn hash_at(hashes: &str, column: usize) -> Option<&str> {
    hashes.get(column * HASH_LENGTH..(column + 1) * HASH_LENGTH)
}

/// The paging key, or no columns if part of it is not selected. A change of type is noticed only in a
/// selected column, and would make the saved key values invalid.
fn sampled_key<B: Backend>(relation: &Relation<B>) -> Vec<&Column> {
    let key = &relation.table.paging_key;
    let selected = relation.backend.selected();
    if !key.iter().all(|index| selected.contains(index)) {
        return Vec::new();
    }
    relation.table.columns_at(key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A settled row within the earlier bounds. Its first hash is that of its key.
    fn row(region: Region, hashes: &str) -> SampledRow {
        SampledRow {
            region,
            is_settled: true,
            is_within_bounds: true,
            key: vec![hashes[..HASH_LENGTH].to_owned()],
            hashes: hashes.to_owned(),
        }
    }

    /// The unchanged rows, the different rows, and whether a key is unknown.
    fn compare(present: &[SampledRow]) -> (usize, usize, bool) {
        let sample = Sample {
            rows: ["0001aaaa", "0002bbbb"].map(str::to_owned).into(),
            bounds: None,
        };
        let earlier = EarlierSample {
            sample: &sample,
            columns: vec![(0, 0), (1, 1)],
            is_settled: "true",
            allows_higher_keys: false,
        };
        let diff = earlier.compare(present, |column| column == 0);
        (diff.same, diff.different, diff.has_unknown_key)
    }

    #[test]
    fn a_row_in_two_regions_counts_once() {
        let present = [row(Region::Low, "0001aaaa"), row(Region::High, "0001aaaa")];
        assert_eq!(compare(&present), (1, 0, false));
    }

    #[test]
    fn a_changed_row_differs_only_if_it_is_settled() {
        let mut present = [row(Region::Low, "0002cccc")];
        assert_eq!(compare(&present), (0, 1, false));
        present[0].is_settled = false;
        assert_eq!(compare(&present), (0, 0, false));
    }

    #[test]
    fn a_settled_row_with_a_new_key_is_told_from_an_update() {
        assert_eq!(compare(&[row(Region::Low, "0003aaaa")]), (0, 1, true));
    }
}
