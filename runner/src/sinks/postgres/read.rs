//! Reads tables back, for `verify`.

use tidemark_postgres::quote;
use tidemark_protocol::{ByteReader, Result};

use super::client::Client;
use super::copy_format::{HEADER, TRAILER, read_field, select_expression};
use super::{Tables, spelling};
use crate::sinks::{Found, StoredCopy, VisitRow};
use crate::table::{Layout, Values};

pub(super) struct StoredTables {
    client: Client,
    tables: Tables,
}

impl StoredTables {
    pub(super) fn new(client: Client, mut tables: Tables) -> Self {
        for (table, _) in tables.iter_mut().flatten() {
            for (column, stored) in table.layout.columns.iter_mut().zip(&table.columns) {
                // What comes from a `jsonb` column is already spelled as the server prints it.
                if stored.sql_type.starts_with("jsonb")
                    && column.declared.source_type.as_ref() != Some(&stored.sql_type)
                {
                    column.respell = Some(spelling::jsonb);
                }
            }
        }
        Self { client, tables }
    }
}

impl StoredCopy for StoredTables {
    fn layout(&self, stream: usize) -> Result<Layout> {
        let (table, _) = self.tables[stream].as_ref().map_err(Clone::clone)?;
        Ok(table.layout.clone())
    }

    fn read(&mut self, stream: usize, visit: VisitRow<'_>) -> Result<Found> {
        let (table, place) = self.tables[stream].as_ref().map_err(Clone::clone)?;
        if place.table.is_none() {
            return Ok(Found::Nothing);
        }
        if table.plan(place)?.alters_table() {
            return Ok(Found::OtherColumns);
        }
        let layout = &table.layout;
        let selected = layout.columns.iter().zip(&table.columns);
        let selected: Vec<_> = selected
            .map(|(column, stored)| select_expression(&column.data_type, stored, &quote::name(&stored.name)))
            .collect();
        // Among records with equal cursors, the order of storage tells which came last.
        let sql = format!(
            "SET LOCAL synchronize_seqscans = off; SET LOCAL max_parallel_workers_per_gather = 0;
             COPY (SELECT {} FROM {}) TO STDOUT (FORMAT binary); COMMIT",
            selected.join(", "),
            table.name.quoted()
        );
        let mut row = Vec::new();
        self.client.copy_out(&sql, &mut |message| {
            let mut fields = ByteReader(message.strip_prefix(HEADER).unwrap_or(message));
            if fields.take(2)? == TRAILER {
                return Ok(());
            }
            row.clear();
            for column in &layout.columns {
                read_field(&mut fields, column, &mut row)?;
            }
            visit(Values(&row), layout.is_deletion(Values(&row)))
        })?;
        Ok(Found::Rows)
    }
}
