//! A set of a table's rows at one moment, which can be read in several passes.
//!
//! Each pass opens a read session on the table at the snapshot's time. If that is not possible, one query
//! puts the rows in a result table and every later pass reads that, so the query is billed only once.

use std::fmt::Display;

use chrono::{DateTime, Utc};
use tidemark_protocol::Error;
use tidemark_table::withheld_error;

use super::layout::Layout;
use super::resume_point::ResumePoint;
use super::{ReadContext, condition, partitions};
use crate::encode::avro;
use crate::field::Field;
use crate::storage::{ReadError, Session};
use crate::table::TableId;
use crate::{quote, rest};

pub(super) struct Snapshot<'a> {
    context: &'a ReadContext<'a>,
    time: Option<DateTime<Utc>>,
    condition: Option<String>,
    /// Every column that any pass will need.
    fields: Vec<Field>,
    /// The result table, once a query has run.
    result: Option<TableId>,
    result_rows: Option<u64>,
    /// The sum of BigQuery's estimates for the sessions opened so far.
    estimated_bytes: u64,
}

pub(crate) fn fallback_warning(cause: impl Display) -> String {
    format!(
        "The Storage Read API refused a table ({cause}), so rows come from a query, which is slower and \
         costs more. If a permission is missing, grant BigQuery Read Session User on the billing project."
    )
}

impl<'a> Snapshot<'a> {
    /// The rows that meet `condition` and the stream's filter.
    pub(super) fn new(
        context: &'a ReadContext<'a>,
        time: Option<DateTime<Utc>>,
        full_layout: &Layout,
        condition: Option<String>,
    ) -> Self {
        let filter = context.options.condition();
        let period = context
            .period
            .as_ref()
            .and_then(|(_, condition)| condition.clone());
        let condition = condition::all([
            condition,
            partitions::required_bound(&context.table),
            filter,
            period,
        ]);
        Self {
            context,
            time,
            condition,
            fields: full_layout.fields().cloned().collect(),
            result: None,
            result_rows: None,
            estimated_bytes: 0,
        }
    }

    /// Opens a pass, and returns its starting point. `narrower` only saves cost: a pass over a query's result
    /// also yields rows that do not meet it.
    pub(super) async fn open(
        &mut self,
        layout: &Layout,
        narrower: Option<String>,
    ) -> Result<ResumePoint, Error> {
        let ReadContext { table, common, .. } = self.context;
        if self.result.is_none() && table.is_stored() {
            let condition = condition::all([self.condition.clone(), narrower]);
            match self.session(&table.id, layout, condition, self.time).await {
                Ok(None) => {}
                Ok(Some(session)) => return self.within_budget(session),
                Err(ReadError::Refused(cause)) => {
                    log::warn!("Stream {}: {}", common.id, fallback_warning(cause))
                }
                Err(ReadError::Failed(error)) => return Err(error),
            }
        }
        let result = match self.result.clone() {
            Some(result) => result,
            None => self.query().await?,
        };
        match self.session(&result, layout, None, None).await {
            Ok(Some(session)) => return Ok(ResumePoint::session(session, Some(result), self.result_rows)),
            Ok(None) => {}
            Err(ReadError::Refused(cause)) => log::info!(
                "Stream {}: the result is read in pages, as a session was refused ({cause}).",
                common.id
            ),
            Err(ReadError::Failed(error)) => return Err(error),
        }
        let has_other_columns = layout.fields().len() < self.fields.len();
        Ok(ResumePoint::pages(result, has_other_columns))
    }

    /// Drops the query's result, if any. For a read that ends without
    /// [`Scan::finish`](super::scan::Scan::finish).
    pub(super) async fn discard(self) {
        if let Some(result) = &self.result {
            self.context.source.rest.discard(result).await;
        }
    }

    /// Opens a read session. Returns `None` if sessions are turned off, or if Avro cannot hold one of the
    /// columns.
    async fn session(
        &self,
        table: &TableId,
        layout: &Layout,
        condition: Option<String>,
        time: Option<DateTime<Utc>>,
    ) -> Result<Option<Session>, ReadError> {
        let is_usable = self.context.allowed.sessions && self.fields.iter().all(Field::fits_avro);
        let Some(storage) = self.context.source.storage.as_ref().filter(|_| is_usable) else {
            return Ok(None);
        };
        let session = storage
            .open(
                table,
                layout.fields().map(|field| field.name.clone()).collect(),
                condition,
                time,
            )
            .await?;
        if avro::row_decoders(&session.schema, layout.fields()).is_none() {
            return Err(ReadError::refused("its schema is not the table's"));
        }
        Ok(Some(session))
    }

    /// Checks a session against `maximum_bytes_billed`. A session is billed as it is read, so one that fails
    /// here has cost nothing.
    fn within_budget(&mut self, session: Session) -> Result<ResumePoint, Error> {
        self.estimated_bytes = self.estimated_bytes.saturating_add(session.estimated_bytes);
        let bytes = self.estimated_bytes;
        if let Some(limit) = self.context.source.config.maximum_bytes_billed
            && bytes > limit as u64
        {
            return Err(Error::config(format!(
                "the read would scan about {bytes} bytes, and `maximum_bytes_billed` is {limit}. Raise it, \
                 or select fewer columns or dates."
            )));
        }
        log::info!(
            "Stream {}: a read session is estimated at {} bytes billed.",
            self.context.common.id,
            session.estimated_bytes
        );
        Ok(ResumePoint::session(session, None, None))
    }

    async fn query(&mut self) -> Result<TableId, Error> {
        let ReadContext {
            source,
            table,
            common,
            ..
        } = self.context;
        let columns: Vec<_> = self.fields.iter().map(|field| quote::name(&field.name)).collect();
        let condition = self
            .condition
            .as_ref()
            .map(|condition| format!(" WHERE {condition}"))
            .unwrap_or_default();
        let sql = format!(
            "SELECT {} FROM {}{condition}",
            columns.join(", "),
            table.sql_source()
        );
        let result = match source.rest.materialize(&sql, table.location.as_deref()).await {
            // A dry run shows no values. If that passes, the query failed on one.
            Err(error)
                if rest::is_invalid_query(&error) && !source.private_columns.of(&common.id).is_empty() =>
            {
                source.rest.try_select(&sql, table.location.as_deref()).await?;
                return Err(withheld_error("invalidQuery"));
            }
            outcome => outcome?,
        };
        log::info!(
            "Stream {}: a query had {} bytes billed.",
            common.id,
            result.bytes_billed
        );
        // Pages identify a value only by its position, so the result must have exactly the expected columns.
        let is_as_expected = |index: usize| {
            result
                .fields
                .get(index)
                .is_some_and(|field| field.is_like(&self.fields[index]))
        };
        if let Some(index) = (0..self.fields.len()).find(|index| !is_as_expected(*index)) {
            source.rest.discard(&result.table).await;
            return Err(Error::config(format!(
                "column `{}` is not of the type that BigQuery describes. A view keeps the schema that it was \
                 created with, so run its CREATE OR REPLACE VIEW again, and refresh the catalog.",
                self.fields[index].name
            )));
        }
        self.result_rows = result.rows;
        Ok(self.result.insert(result.table).clone())
    }
}
