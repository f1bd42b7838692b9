//! Sets of cursor values, as sorted ranges.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::Cursor;

/// A point between cursor values, where a range starts or ends. NULL sorts before every value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    /// Before NULL.
    Start,
    /// After NULL, and before every value.
    AfterNull,
    /// Just before a value.
    Before(Cursor),
    /// Just after a value.
    After(Cursor),
    /// After every value.
    End,
}

/// A sort key for both bounds and values: 1 for the very end, then the value, then the side of the value (-1
/// before it, 0 the value itself, 1 after it).
type SortKey<'a> = (u8, Option<&'a Cursor>, i8);

impl Bound {
    fn sort_key(&self) -> SortKey<'_> {
        match self {
            Self::Start => (0, None, -1),
            Self::AfterNull => (0, None, 1),
            Self::Before(value) => (0, Some(value), -1),
            Self::After(value) => (0, Some(value), 1),
            Self::End => (1, None, 0),
        }
    }
}

impl Ord for Bound {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl PartialOrd for Bound {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A set of cursor values. Its ranges are sorted, and neither touch nor overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<(Bound, Bound)>")]
pub struct Ranges(Vec<(Bound, Bound)>);

impl TryFrom<Vec<(Bound, Bound)>> for Ranges {
    type Error = &'static str;

    fn try_from(ranges: Vec<(Bound, Bound)>) -> Result<Self, Self::Error> {
        let rising = ranges
            .iter()
            .flat_map(|(from, to)| [from, to])
            .is_sorted_by(|left, right| left < right);
        if rising {
            Ok(Self(ranges))
        } else {
            Err("the ranges are out of order")
        }
    }
}

impl std::fmt::Display for Ranges {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_empty() {
            return formatter.write_str("none");
        }
        let value = |bound: &Bound| bound.sort_key().1.map(Cursor::to_string);
        let ranges = self.0.iter().map(|(from, to)| match (value(from), value(to)) {
            (Some(from), Some(to)) => format!("from {from} to {to}"),
            (Some(from), None) => format!("from {from}"),
            (None, Some(to)) => format!("up to {to}"),
            (None, None) if *to == Bound::End => "any".to_owned(),
            (None, None) => "NULL".to_owned(),
        });
        formatter.write_str(&ranges.collect::<Vec<_>>().join(", "))
    }
}

impl Ranges {
    /// Every value, and NULL.
    pub fn all() -> Self {
        Self::between(Bound::Start, Bound::End)
    }

    /// The values between two bounds.
    pub fn between(from: Bound, to: Bound) -> Self {
        Self(if from < to { vec![(from, to)] } else { Vec::new() })
    }

    /// The ranges, in order.
    pub fn as_slice(&self) -> &[(Bound, Bound)] {
        &self.0
    }

    /// Whether the set has no range.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the set holds a value, or NULL.
    #[inline]
    pub fn contains(&self, value: Option<&Cursor>) -> bool {
        let key = (0, value, 0);
        self.0
            .iter()
            .any(|(from, to)| from.sort_key() < key && key < to.sort_key())
    }

    /// The values in either set.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        let mut sorted: Vec<_> = self.0.iter().chain(&other.0).collect();
        sorted.sort();
        let mut merged: Vec<(Bound, Bound)> = Vec::new();
        for (from, to) in sorted {
            match merged.last_mut() {
                Some((_, end)) if from <= end => *end = to.max(end).clone(),
                _ => merged.push((from.clone(), to.clone())),
            }
        }
        Self(merged)
    }

    /// The values in this set and not in `other`.
    #[must_use]
    pub fn minus(&self, other: &Self) -> Self {
        self.complement().union(other).complement()
    }

    /// The values in both sets.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.minus(&other.complement())
    }

    fn complement(&self) -> Self {
        let starts = [&Bound::Start].into_iter().chain(self.0.iter().map(|(_, to)| to));
        let ends = self.0.iter().map(|(from, _)| from).chain([&Bound::End]);
        Self(
            starts
                .zip(ends)
                .filter(|(from, to)| from < to)
                .map(|(from, to)| (from.clone(), to.clone()))
                .collect(),
        )
    }
}
