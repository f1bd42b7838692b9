//! The label that a sink keeps on each table, and the rules for who may write to the table.
//!
//! A run sends only changes, so they add up to a right copy only in the table that got the earlier ones. Any
//! other table is refused, and rows are replaced only if the user has asked for an overwrite.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Concealment, Error, Result, StreamId};

use super::TableOptions;
use crate::recipe::Recipe;
use crate::source::selection::{SelectedStream, Selection};
use crate::table::{Layout, Mode};

const FORMAT: u32 = 1;

/// Says whose a table is, and how it was made. It is stored, so the names of its fields must stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::sinks) struct Label {
    format: u32,
    recipe: String,
    /// Tells recipes of one name apart. A backfill before the first run has none.
    state_id: Option<String>,
    /// The generation of the latest `run --overwrite` that the table has had.
    last_rebuild: Option<i64>,
    pub(in crate::sinks) stream: StreamId,
    mode: Mode,
    key: Vec<String>,
    pub(in crate::sinks) columns: Vec<String>,
    /// Columns that the source no longer has. They stay in the table, and rows written since have NULL there.
    pub(in crate::sinks) retired: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    private_columns: BTreeMap<String, Concealment>,
}

/// What is in the place of a stream's table.
pub(in crate::sinks) enum Ownership<'a> {
    Absent,
    /// A table with no label.
    Foreign,
    Labelled(&'a Label),
}

/// What a run wants of one table.
pub(in crate::sinks) struct Claim {
    /// The label of a table that this run makes.
    wanted: Label,
    /// Whether the run replaces all rows.
    pub(in crate::sinks) overwrites: bool,
    /// Whether a row may be older than the one that the table has.
    pub(in crate::sinks) is_restated: bool,
    is_rebuilt: bool,
    /// Whether the saved state covers rows that this table should hold.
    expects_rows: bool,
    /// Whether the recipe has run without this sink, after it had run with it.
    has_missed_runs: bool,
    may_take_over: bool,
}

impl Claim {
    /// `copy` is the sink's name in [`SelectedStream::filled_sinks`].
    pub(in crate::sinks) fn new(
        recipe: &Recipe,
        selection: &Selection,
        stream: &SelectedStream,
        layout: &Layout,
        options: &TableOptions,
        copy: &str,
    ) -> Self {
        Self {
            wanted: Label {
                format: FORMAT,
                recipe: recipe.name.clone(),
                state_id: selection.state_id.clone(),
                last_rebuild: stream.last_rebuild,
                stream: stream.id.clone(),
                mode: layout.mode,
                key: if layout.mode.merges_by_key() {
                    layout.key_names()
                } else {
                    Vec::new()
                },
                columns: layout.columns.iter().map(|column| column.name.clone()).collect(),
                retired: Vec::new(),
                private_columns: stream.configured.stream.private_columns.clone(),
            },
            overwrites: stream.overwrites(),
            is_restated: stream.is_restated,
            is_rebuilt: stream.is_rebuilt,
            expects_rows: stream.filled_sinks.iter().any(|sink| sink == copy),
            has_missed_runs: stream.stale_sinks.iter().any(|sink| sink == copy),
            may_take_over: options.take_over,
        }
    }

    pub(in crate::sinks) fn stream(&self) -> &StreamId {
        &self.wanted.stream
    }

    /// The label that the table gets, or the reason why this run may not write to it. `table` names it.
    pub(in crate::sinks) fn label_for(&self, table: &str, found: Ownership<'_>) -> Result<Label> {
        let wanted = &self.wanted;
        let label = match found {
            Ownership::Absent if self.expects_rows && !self.overwrites => {
                return Err(
                    self.needs_overwrite(format!("{table} is gone, and with it the rows of earlier runs"))
                );
            }
            Ownership::Absent => return Ok(wanted.clone()),
            Ownership::Foreign => return self.take_over(format!("{table} was not made by Tidemark")),
            Ownership::Labelled(label) => label,
        };
        if label.format != FORMAT {
            return Err(Error::config(format!(
                "{table} was made by a newer tidemark. Upgrade this one."
            )));
        }
        let ids = label.state_id.as_ref().zip(wanted.state_id.as_ref());
        let has_same_state = ids.is_some_and(|(found, own)| found == own);
        if label.stream != wanted.stream || (label.recipe != wanted.recipe && !has_same_state) {
            let owner = format!("the stream {} of the recipe `{}`", label.stream, label.recipe);
            return self.take_over(format!("{table} is the copy of {owner}"));
        }
        let may_adopt = self.is_rebuilt || (self.may_take_over && self.overwrites);
        if ids.is_some() && !has_same_state && !may_adopt {
            return Err(Error::config(format!(
                "{table} was written by a recipe with this name and another state. If that is another recipe, give \
                 this sink a place of its own. If the state was deleted or lost, {}.",
                self.overwrite_advice()
            )));
        }
        if !self.is_rebuilt {
            self.refuse_renamed_private_column(label)?;
        }
        let mut next = if self.overwrites {
            wanted.clone()
        } else {
            self.continued(table, label)?
        };
        next.state_id = next.state_id.or(label.state_id.clone());
        Ok(next)
    }

    /// Under a glob of streams, the source cannot know that a private column is missing from one table.
    fn refuse_renamed_private_column(&self, label: &Label) -> Result<()> {
        let wanted = &self.wanted;
        let gone = label.private_columns.keys().find(|name| !wanted.knows(name));
        let is_new_and_plain =
            |name: &&String| !label.knows(name) && !wanted.private_columns.contains_key(*name);
        match (gone, wanted.columns.iter().find(is_new_and_plain)) {
            (Some(gone), Some(new)) => Err(Error::config(format!(
                "the private column `{gone}` is gone and `{new}` is new, so it may have been renamed. If it was, make \
                 `{new}` private too. If not, {}.",
                self.overwrite_advice()
            ))),
            _ => Ok(()),
        }
    }

    fn take_over(&self, problem: String) -> Result<Label> {
        if self.may_take_over && self.overwrites {
            return Ok(self.wanted.clone());
        }
        Err(Error::config(format!(
            "{problem}. Give this sink a place of its own, or leave the stream out. To replace all that is there, \
             set `take_over: true` in the sink's config, and {}.",
            self.overwrite_advice()
        )))
    }

    /// The label of a table that keeps its rows.
    fn continued(&self, table: &str, label: &Label) -> Result<Label> {
        let wanted = &self.wanted;
        if self.has_missed_runs
            || (wanted.last_rebuild.is_some() && wanted.last_rebuild != label.last_rebuild)
        {
            return Err(Error::config(format!(
                "{table} has missed a run, so it may hold rows that were deleted. To put that right, {}.",
                self.overwrite_advice()
            )));
        }
        if label.mode == Mode::Overwrite && self.is_restated {
            return Err(Error::config(format!(
                "each run replaces {table}, so a period cannot be added to it. Restate it with `run --start-date`, \
                 or give the stream `write: append_dedup`."
            )));
        }
        if label.mode != wanted.mode && (label.mode, wanted.mode) != (Mode::Current, Mode::CurrentWithDeleted)
        {
            let cause = format!("{table} was made with another `write` mode, or another `deletes`");
            return Err(self.needs_overwrite(cause));
        }
        if label.key != wanted.key {
            let (old, new) = (label.key.join(", "), wanted.key.join(", "));
            return Err(self.needs_overwrite(format!(
                "{table} has the key ({old}), and the stream now has ({new})"
            )));
        }
        // Sending every row again would miss a history, and the rows outside the dates.
        let has_other_privacy =
            |name: &&String| label.private_columns.get(*name) != wanted.private_columns.get(*name);
        if let Some(name) = label
            .columns
            .iter()
            .chain(&label.retired)
            .filter(|name| wanted.knows(name))
            .find(has_other_privacy)
        {
            return Err(self.needs_overwrite(format!(
                "the privacy of column `{name}`, or the `hash_key`, has changed, and {table} has the earlier values"
            )));
        }
        if let Some(name) = wanted.columns.iter().find(|name| label.retired.contains(name)) {
            let cause =
                format!("the source has a column `{name}` again, and {table} still has the old one's values");
            return Err(self.needs_overwrite(cause));
        }
        let mut next = wanted.clone();
        next.last_rebuild = label.last_rebuild;
        next.retired.clone_from(&label.retired);
        next.retired.extend(
            label
                .columns
                .iter()
                .filter(|name| !wanted.columns.contains(name))
                .cloned(),
        );
        Ok(next)
    }

    /// The error for a table that cannot become a right copy as it is.
    pub(in crate::sinks) fn needs_overwrite(&self, cause: String) -> Error {
        Error::config(format!("{cause}. Undo that, or {}.", self.overwrite_advice()))
    }

    /// The error for a column whose new type would not hold its values.
    pub(in crate::sinks) fn lossy_change(&self, column: &str, from: &str, to: &str) -> Error {
        self.needs_overwrite(format!(
            "column `{column}` has changed from {from} to {to}, which could lose data"
        ))
    }

    fn overwrite_advice(&self) -> String {
        format!(
            "rebuild the copy with `tidemark run --overwrite --stream {} RECIPE`",
            self.wanted.stream
        )
    }
}

impl Label {
    /// Whether the source's table has this column, be it sent or left out.
    fn knows(&self, column: &String) -> bool {
        self.columns.contains(column) || self.private_columns.contains_key(column)
    }

    /// Reports the columns that this label retires and `earlier` did not.
    pub(in crate::sinks) fn warn_of_retired(&self, table: &str, earlier: &Self) {
        for name in self.retired.iter().filter(|name| !earlier.retired.contains(name)) {
            log::warn!(
                "Stream {} no longer has `{name}`. The column stays in {table}, and is NULL in each row that is \
                 written from now on. `run --overwrite` removes it.",
                self.stream
            );
        }
    }
}
