//! A record as a sink gets it.

use serde::Deserialize;
use serde_json::value::RawValue;
use tidemark_protocol::{ChangeType, Error, Result};

use crate::source::selection::SelectedStream;

pub(crate) struct Record<'a> {
    pub(crate) stream: &'a SelectedStream,
    /// The index of `stream` in the selection.
    pub(crate) stream_index: usize,
    /// The record's fields, as the JSON text that the source wrote.
    pub(crate) data: &'a str,
    /// The JSON of `meta.changes`, which lists the values that the source had to alter, if there are any.
    pub(crate) altered_values: Option<&'a str>,
    /// The whole RECORD message.
    pub(crate) line: &'a [u8],
}

/// What a sink that holds a current table does with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    /// Insert the row, or replace the row with its key. Some sources say whether it was created or updated.
    Upsert(Option<ChangeType>),
    /// Remove the row with this key.
    Delete,
}

impl Record<'_> {
    /// How the row changed, if the record says so.
    #[inline]
    pub(crate) fn change_type(&self) -> Option<ChangeType> {
        if !self.stream.has_change_fields {
            return None;
        }
        // Tidemark's database sources write this field last, which saves parsing the record.
        match self.data.as_bytes().last_chunk() {
            Some(br#","_change_type":"created"}"#) => Some(ChangeType::Created),
            Some(br#","_change_type":"updated"}"#) => Some(ChangeType::Updated),
            _ => match self.operation().ok()? {
                Operation::Upsert(change) => change,
                Operation::Delete => Some(ChangeType::Deleted),
            },
        }
    }

    /// Parses the record if its stream has change fields, so a sink that only passes text on does not call
    /// this.
    pub(crate) fn operation(&self) -> Result<Operation> {
        #[derive(Deserialize)]
        struct ChangeFields<'a> {
            #[serde(rename = "_change_type", borrow)]
            change_type: Option<&'a RawValue>,
            #[serde(rename = "_ab_cdc_deleted_at", borrow)]
            deleted_at: Option<&'a RawValue>,
        }
        if !self.stream.has_change_fields {
            return Ok(Operation::Upsert(None));
        }
        let fields: ChangeFields<'_> = serde_json::from_str(self.data).map_err(|cause| {
            Error::system(format!("A record of {} cannot be read", self.stream.id)).with_cause(cause)
        })?;
        // Another author's source may use the field for something else.
        let change_type = fields
            .change_type
            .and_then(|text| serde_json::from_str(text.get()).ok());
        if fields.deleted_at.is_some() || change_type == Some(ChangeType::Deleted) {
            return Ok(Operation::Delete);
        }
        Ok(Operation::Upsert(change_type))
    }
}
