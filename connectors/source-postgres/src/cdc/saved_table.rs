//! What a stream's state records about how its table is published.
//!
//! The server sends no changes for a table while it is out of the publication, and does not report that
//! later. So the catalog rows that publish the table are compared between runs, and a difference counts as a
//! gap.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tidemark_sql::cdc::{FollowedTable, LogProblem};
use tidemark_table::basis::Basis;

use super::published::PublishedTable;
use crate::types::Oid;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SavedTable {
    /// Partitions that were detached or dropped, and may still have changes in the log.
    #[serde(rename = "former")]
    pub(super) former_partitions: Vec<Oid>,
    /// For the table and each of its parts, the ids of the catalog rows that publish it.
    memberships: BTreeMap<Oid, String>,
    /// The transaction that last altered the publication itself, and the publication's owner.
    publication: Option<(String, Oid)>,
    /// How many columns the table has had, including dropped ones.
    columns_ever: Option<i16>,
    // The last two fields are only read, from state that version 0.1.0 saved.
    #[serde(rename = "parts", skip_serializing)]
    parts_in_0_1_0: Vec<(Oid, IgnoredAny, IgnoredAny)>,
    #[serde(rename = "columns", skip_serializing)]
    _columns_in_0_1_0: IgnoredAny,
}

impl SavedTable {
    pub(super) fn of(table: &PublishedTable) -> Self {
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

    /// Replaces `self` with the table's current values, and reports what the differences mean for the stream.
    /// `basis` is the basis that was saved with `self`.
    pub(super) fn update(
        &mut self,
        followed: &FollowedTable<PublishedTable>,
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
        self.former_partitions = saved.former_partitions;
        let mut has_lost_part = false;
        for oid in saved_parts {
            if !self.memberships.contains_key(&oid) {
                self.former_partitions.push(oid);
                has_lost_part = true;
            }
        }

        let was_republished =
            |(oid, now): (&Oid, &String)| saved.memberships.get(oid).is_some_and(|before| before != now);
        if self.memberships.iter().any(was_republished) {
            return Some(LogProblem::Gap(
                "it, or a part of it, was out of the publication for a time. Keep it published",
            ));
        }
        // A change of owner also gives the publication a new version, but loses no changes.
        if let Some((old_version, old_owner)) = &saved.publication
            && let Some((version, owner)) = &self.publication
            && version != old_version
            && owner == old_owner
        {
            return Some(LogProblem::Gap(
                "the publication's options were altered. Leave them as they are now",
            ));
        }
        // The basis shows this too, but state that version 0.1.0 saved has none.
        if has_lost_part && basis.is_none() {
            return Some(LogProblem::Removal(
                "the table or one of its partitions was dropped or replaced",
            ));
        }
        // The log identifies a column only by name. If a column was added and dropped again since the last
        // run, its logged values could be mistaken for those of a new column with the same name.
        let (true, Some(columns_before), Some(basis)) = (is_same_table, saved.columns_ever, basis) else {
            return None;
        };
        let added = table
            .columns
            .iter()
            .filter(|column| column.number > columns_before)
            .count();
        let has_short_lived_column =
            i64::from(followed.native.definition.columns_ever - columns_before) > added as i64;
        let is_new = |name: &str| basis.columns.iter().all(|column| column.name != name);
        let has_new_column = followed.names(&followed.selected).any(is_new);
        if has_short_lived_column && has_new_column {
            return Some(LogProblem::Outdated(
                "a new column may have replaced another of its name",
            ));
        }
        None
    }
}
