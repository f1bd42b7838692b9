//! A row of values as the server prints them.

use std::str::FromStr;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tidemark_postgres::messages::text_row;
use tidemark_protocol::{ByteReader, Error, Malformed, Result};
use tidemark_sql::backend::TextRow;

use crate::types::Oid;

#[derive(Clone)]
pub(crate) struct Row {
    values: TextRow,
    columns: Arc<[ResultColumn]>,
}

/// The server's description of one column of a result.
pub(crate) struct ResultColumn {
    pub(crate) name: String,
    /// The table and the column's number in it, or 0 for a value that is computed.
    pub(crate) relation: Oid,
    pub(crate) number: i16,
    pub(crate) type_oid: Oid,
}

impl ResultColumn {
    /// Parses the body of a RowDescription.
    pub(super) fn list(mut body: ByteReader<'_>) -> Result<Arc<[Self]>, Malformed> {
        let mut columns = Vec::new();
        for _ in 0..body.big_endian(2)? {
            columns.push(Self {
                name: String::from_utf8_lossy(body.until_nul()?).into_owned(),
                relation: Oid::from_be_bytes(body.array()?),
                number: i16::from_be_bytes(body.array()?),
                type_oid: Oid::from_be_bytes(body.array()?),
            });
            // The type's size, its modifier and the format.
            body.take(8)?;
        }
        Ok(columns.into())
    }
}

impl Row {
    /// Parses the body of a DataRow.
    pub(super) fn new(body: &[u8], columns: &Arc<[ResultColumn]>) -> Result<Self, Malformed> {
        Ok(Self {
            values: text_row(ByteReader(body))?,
            columns: Arc::clone(columns),
        })
    }

    pub(crate) fn get(&self, index: usize) -> Option<&str> {
        self.values.get(index)?.as_deref()
    }

    /// A value that is not expected to be NULL. NULL reads as empty text.
    pub(crate) fn text(&self, index: usize) -> &str {
        self.get(index).unwrap_or_default()
    }

    pub(crate) fn texts(&self) -> TextRow {
        self.values.clone()
    }

    pub(crate) fn columns(&self) -> &[ResultColumn] {
        &self.columns
    }

    pub(crate) fn flag(&self, index: usize) -> bool {
        self.get(index) == Some("t")
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, index: usize) -> Result<T> {
        serde_json::from_str(self.text(index)).map_err(Error::unexpected)
    }

    pub(crate) fn parse<T: FromStr>(&self, index: usize) -> Result<T> {
        let text = self.text(index);
        text.parse()
            .map_err(|_| Error::system(format!("The server gave `{text}` where a number was expected")))
    }
}
