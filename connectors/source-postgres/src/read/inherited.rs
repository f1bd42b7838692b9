//! Takes over from the state of Airbyte's Postgres source, in its versions 2 and 3.
//!
//! Only what lies strictly below Airbyte's bookmark counts as delivered, so the rows at it are sent once more.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_protocol::Result;
use tidemark_protocol::cursor::{Bookmark, Cursor};

use super::chunks::Selection;
use super::cursor_column::CursorColumn;
use super::mark::CursorFacts;
use super::relation::Relation;
use crate::quote;

/// What Airbyte's connector had read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Inherited {
    Cursor {
        column: String,
        value: String,
    },
    /// A 64-bit transaction id, or only its low half if `has_epoch` is false.
    Xmin {
        xid: u64,
        has_epoch: bool,
    },
    /// It had no position yet, or was in the middle of its first read.
    Nothing {},
}

impl Inherited {
    pub(crate) fn from_airbyte(saved: &Value) -> Option<Self> {
        let text = |value: &Value| match value {
            Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        let is_known_version = saved["version"].is_null() || matches!(saved["version"].as_u64(), Some(2 | 3));
        let kind =
            saved["state_type"].as_str().or(saved["cursor_field"].is_array().then_some("cursor_based"))?;
        let cursor = || {
            let typed = saved["cursors"].as_object().and_then(|cursors| cursors.iter().next());
            let (column, value) = match typed {
                Some((column, value)) => (column.clone(), value),
                None => (text(&saved["cursor_field"][0])?, &saved["cursor"]),
            };
            // A fraction in a JSON number may have been rounded up on its way here.
            let value = if value.is_f64() { value.as_f64()?.next_down().to_string() } else { text(value)? };
            Some(Self::Cursor { column, value })
        };
        let xmin = || {
            let xid = |key: &str| text(&saved[key])?.parse::<u64>().ok();
            let low_half = || xid("xmin").or_else(|| xid("xmin_xid_value")).map(|xid| (xid, xid >> 32 > 0));
            let (xid, has_epoch) = xid("xmin_raw_value").map(|xid| (xid, true)).or_else(low_half)?;
            Some(Self::Xmin { xid, has_epoch })
        };
        let position = match kind {
            _ if !is_known_version => return None,
            "cursor_based" => cursor(),
            "xmin" | "xmin_based" => xmin(),
            "ctid_based" if text(&saved["ctid"]).is_none() => cursor().or_else(xmin),
            "ctid" | "ctid_based" => None,
            _ => return None,
        };
        Some(position.unwrap_or(Self::Nothing {}))
    }

    pub(super) async fn cursor_bookmark(
        &self,
        relation: &Relation,
        name: &str,
        column: &CursorColumn,
        facts: &CursorFacts,
        mark: Option<&Cursor>,
    ) -> Result<Bookmark> {
        let value = match self {
            Self::Cursor { column, value }
                if column == name && relation.options.cursor_fallback.is_none() =>
            {
                value
            }
            _ => return Ok(start_again(relation)),
        };
        let literal = format!("{}::{}", quote::text(value), column.kind.sql_type());
        let is_future =
            if column.kind.is_time() { format!("{literal} > {}", facts.now()) } else { "false".to_owned() };
        let fetched = relation
            .fetch_binary(&Selection::of("false".to_owned()), &format!("SELECT {literal}, {is_future}"))
            .await;
        let [saved, is_future] = fetched.map_err(|error| error.context("the cursor in Airbyte's state"))?;
        let saved = saved.map(|raw| column.decode(&raw)).transpose()?;
        if is_future.is_some_and(|raw| raw == [1]) {
            log::warn!(
                "Stream {}: Airbyte's bookmark, {value}, is in the future, so its connector has skipped every row since it \
                 first read one with that date. This run goes on from the newest row. To get the skipped rows, restate \
                 the period since then: run once with no state and with `start_date` set to that day.",
                relation.table.id
            );
        }
        Ok(saved.min(mark.cloned()).map(Bookmark::below).unwrap_or_default())
    }

    pub(super) fn xmin_bookmark(&self, relation: &Relation, next_xid: u64) -> Bookmark {
        let xid = match *self {
            Self::Xmin { xid, has_epoch: true } => Some(xid),
            Self::Xmin { xid, .. } => next_xid.checked_sub((next_xid as u32).wrapping_sub(xid as u32).into()),
            _ => None,
        };
        let xid = xid.filter(|xid| *xid <= next_xid);
        xid.map_or_else(|| start_again(relation), |xid| Bookmark::below(Cursor::Integer(xid.into())))
    }
}

fn start_again(relation: &Relation) -> Bookmark {
    log::warn!(
        "Stream {} starts again from the beginning, because Airbyte's state holds no finished read by this cursor.",
        relation.table.id
    );
    Bookmark::default()
}
