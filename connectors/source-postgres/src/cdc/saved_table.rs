//! What the state remembers of a table's place in the log, beside its basis.
//!
//! The server does not log a table that is out of the publication, and says nothing of that afterwards. So the
//! catalog rows that publish it are compared from run to run, and a difference counts as a gap.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tidemark_sql::cdc::{FollowedTable, LogProblem};
use tidemark_table::basis::Basis;

use super::published::Published;
use crate::types::Oid;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SavedTable {
    /// Partitions that have gone, and may still have changes in the log.
    pub(super) former: Vec<Oid>,
    /// For the table and each part of it, the catalog rows that publish it.
    memberships: BTreeMap<Oid, String>,
    /// The transaction that last altered the publication itself, and the publication's owner.
    publication: Option<(String, Oid)>,
    /// How many columns the table has had, with the dropped ones.
    columns_ever: Option<i16>,
    #[serde(rename = "parts", skip_serializing)]
    parts_in_0_1_0: Vec<(Oid, IgnoredAny, IgnoredAny)>,
    #[serde(rename = "columns", skip_serializing)]
    _columns_in_0_1_0: IgnoredAny,
}

impl SavedTable {
    pub(super) fn of(table: &Published) -> Self {
        Self {
            memberships: table
                .memberships()
                .map(|(oid, membership)| (oid, membership.to_owned()))
                .collect(),
            publication: Some(table.publication_version()),
            columns_ever: Some(table.definition.columns_ever),
            ..Self::default()
        }
    }

    /// Takes the table as it is now. `basis` is the one that `self` was saved with.
    pub(super) fn update(
        &mut self,
        followed: &FollowedTable<Published>,
        basis: Option<&Basis>,
    ) -> Option<LogProblem> {
        let table = &followed.native.table;
        let saved = std::mem::replace(self, Self::of(&followed.native));
        let saved_parts: BTreeSet<_> = saved
            .memberships
            .keys()
            .copied()
            .chain(saved.parts_in_0_1_0.iter().map(|(oid, ..)| *oid))
            .collect();
        let is_same_table = saved_parts.contains(&table.oid);
        self.former = saved.former;
        let known = self.former.len();
        self.former.extend(
            saved_parts
                .into_iter()
                .filter(|oid| !self.memberships.contains_key(oid)),
        );
        if is_same_table && self.former.len() > known {
            log::warn!(
                "Stream {}: a partition was detached or dropped. Its rows stay in the destination.",
                table.id
            );
        }

        let was_away =
            |(oid, now): (&Oid, &String)| saved.memberships.get(oid).is_some_and(|before| before != now);
        if self.memberships.iter().any(was_away) {
            return Some(LogProblem::Gap(
                "it, or a part of it, was out of the publication for a time. Keep it published",
            ));
        }
        // A new owner explains a new version, and loses no change.
        if saved
            .publication
            .zip(self.publication.clone())
            .is_some_and(|(before, now)| before.0 != now.0 && before.1 == now.1)
        {
            return Some(LogProblem::Gap(
                "the publication's options were altered. Leave them as they are now",
            ));
        }
        // The log names a column only by its name, which a column that has come and gone since may have had too.
        let (columns_before, basis) = saved.columns_ever.zip(basis).filter(|_| is_same_table)?;
        let added = table
            .columns
            .iter()
            .filter(|column| column.number > columns_before)
            .count();
        let has_short_lived_column =
            i64::from(followed.native.definition.columns_ever - columns_before) > added as i64;
        let is_new = |name: &str| basis.columns.iter().all(|column| column.name != name);
        let has_new_column = followed.names(&followed.selected).any(is_new);
        (has_short_lived_column && has_new_column).then_some(LogProblem::Outdated(
            "a new column may have replaced another of its name",
        ))
    }
}
