//! A table whose changes a stream wants.

use tidemark_protocol::{ConfiguredStream, Result};

use super::Marks;
use super::marks::Trailer;
use crate::Table;

/// A table, and what its stream selects of it.
pub struct Followed<T> {
    /// The table, as any SQL source describes it.
    pub shape: Table,
    /// The places of the columns to send.
    pub selected: Vec<usize>,
    /// The places of the columns that the destination knows a row by. There may be none.
    pub key: Vec<usize>,
    /// The names of the key's columns, as far as the catalog has a key.
    pub catalog_key: Vec<String>,
    /// The connector's own description.
    pub own: T,
    /// Its place among the log's streams.
    pub(super) stream: usize,
    pub(super) trailer: Trailer,
}

impl<T> Followed<T> {
    /// Checks a stream against its table.
    pub fn new(configured: &ConfiguredStream, marks: Marks, shape: Table, own: T) -> Result<Self> {
        marks.fit(&shape)?;
        let (selected, trailer) = (shape.select(configured)?, Trailer::new(marks, configured)?);
        let key = shape.folding_key(configured);
        let catalog_key = shape.destination_key(configured)?;
        Ok(Self {
            shape,
            selected,
            key,
            catalog_key,
            own,
            stream: 0,
            trailer,
        })
    }

    /// The names of the columns at some places.
    pub fn names<'a>(&'a self, places: &'a [usize]) -> impl Iterator<Item = &'a str> {
        places
            .iter()
            .map(|place| self.shape.columns[*place].name.as_str())
    }
}
