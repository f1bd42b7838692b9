//! Some rows of a table at one moment, which can be read several times and are paid for as a query at most once.

use chrono::{DateTime, Utc};
use tidemark_protocol::Error;

use super::layout::Layout;
use super::scan::ResumePoint;
use super::{Reading, condition, unchanged};
use crate::encode::avro;
use crate::quote;
use crate::storage::{Fault, Session};
use crate::table::{Field, TableId};

pub(super) struct Snapshot<'a> {
    reading: &'a Reading<'a>,
    time: Option<DateTime<Utc>>,
    condition: Option<String>,
    /// Every column that a pass will want.
    fields: Vec<Field>,
    /// Where a query has put the rows.
    result: Option<TableId>,
    /// How many rows that result has.
    result_rows: Option<u64>,
    /// What its sessions will have scanned.
    estimated_bytes: u64,
}

pub(crate) fn fallback_warning(cause: &str) -> String {
    format!(
        "The Storage Read API refused a table ({cause}), so rows come from a query, which is slower and costs more. If a \
         permission is lacking, grant BigQuery Read Session User on the billing project."
    )
}

impl<'a> Snapshot<'a> {
    /// The rows that meet `condition` and the stream's filter.
    pub(super) fn new(
        reading: &'a Reading<'a>,
        time: Option<DateTime<Utc>>,
        widest: &Layout,
        condition: Option<String>,
    ) -> Self {
        let filter = reading.options.condition();
        let condition = condition::all([condition, unchanged::required_bound(&reading.table), filter]);
        Self {
            reading,
            time,
            condition,
            fields: widest.fields().cloned().collect(),
            result: None,
            result_rows: None,
            estimated_bytes: 0,
        }
    }

    /// Begins a pass. It may also yield rows that do not meet `narrower`.
    pub(super) async fn open(
        &mut self,
        layout: &Layout,
        narrower: Option<String>,
    ) -> Result<ResumePoint, Error> {
        let Reading { table, common, .. } = self.reading;
        if self.result.is_none() && table.is_stored() {
            let condition = condition::all([self.condition.clone(), narrower]);
            match self.session(&table.id, layout, condition, self.time).await {
                Ok(None) => {}
                Ok(Some(session)) => return self.within_budget(session),
                Err(Fault::Refused(cause)) => {
                    log::warn!("Stream {}: {}", common.id, fallback_warning(&cause))
                }
                Err(Fault::Failed(error)) => return Err(error),
            }
        }
        let result = match self.result.clone() {
            Some(result) => result,
            None => self.query().await?,
        };
        match self.session(&result, layout, None, None).await {
            Ok(Some(session)) => Ok(ResumePoint::session(session, Some(result), self.result_rows)),
            Err(Fault::Failed(error)) => Err(error),
            other => {
                if let Err(Fault::Refused(cause)) = other {
                    log::info!(
                        "Stream {}: the result is read in pages, as a session was refused ({cause}).",
                        common.id
                    );
                }
                Ok(ResumePoint::pages(
                    result,
                    layout.fields().len() < self.fields.len(),
                ))
            }
        }
    }

    /// Ends a read that has no pass to finish.
    pub(super) async fn discard(self) {
        if let Some(result) = &self.result {
            self.reading.source.rest.discard(result).await;
        }
    }

    /// `None` if the Storage Read API is off, or has no form for a column.
    async fn session(
        &self,
        table: &TableId,
        layout: &Layout,
        condition: Option<String>,
        time: Option<DateTime<Utc>>,
    ) -> Result<Option<Session>, Fault> {
        let is_usable = self.reading.means.sessions && self.fields.iter().all(Field::fits_avro);
        let Some(storage) = self.reading.source.storage.as_ref().filter(|_| is_usable) else {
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
        match avro::columns(
            &serde_json::from_str(&session.schema).unwrap_or_default(),
            layout.fields(),
        ) {
            Some(_) => Ok(Some(session)),
            None => Err(Fault::Refused("its schema is not the table's".to_owned())),
        }
    }

    /// A session is billed as it is read, so it can still be given up.
    fn within_budget(&mut self, session: Session) -> Result<ResumePoint, Error> {
        self.estimated_bytes = self.estimated_bytes.saturating_add(session.estimated_bytes);
        let bytes = self.estimated_bytes;
        if let Some(most) = self
            .reading
            .source
            .config
            .maximum_bytes_billed
            .filter(|most| bytes > *most as u64)
        {
            return Err(Error::config(format!(
                "the read would scan about {bytes} bytes, and `maximum_bytes_billed` is {most}. Raise it, or select fewer columns or dates."
            )));
        }
        log::info!(
            "Stream {}: a read session is estimated at {} bytes billed.",
            self.reading.common.id,
            session.estimated_bytes
        );
        Ok(ResumePoint::session(session, None, None))
    }

    async fn query(&mut self) -> Result<TableId, Error> {
        let Reading {
            source,
            table,
            common,
            ..
        } = self.reading;
        let columns: Vec<_> = self.fields.iter().map(|field| quote::name(&field.name)).collect();
        let condition = self
            .condition
            .as_ref()
            .map(|condition| format!(" WHERE {condition}"))
            .unwrap_or_default();
        let sql = format!(
            "SELECT {} FROM {}{condition}",
            columns.join(", "),
            table.id.quoted()
        );
        let result = source.rest.materialize(&sql, table.location.as_deref()).await?;
        log::info!(
            "Stream {}: a query had {} bytes billed.",
            common.id,
            result.bytes_billed
        );
        // Pages hold values by position alone.
        let is_yielded = |place: usize| {
            result
                .fields
                .get(place)
                .is_some_and(|field| field.is_like(&self.fields[place]))
        };
        if let Some(place) = (0..self.fields.len()).find(|place| !is_yielded(*place)) {
            source.rest.discard(&result.table).await;
            return Err(Error::config(format!(
                "column `{}` is not of the type that BigQuery describes. A view keeps the schema that it was created \
                 with, so run its CREATE OR REPLACE VIEW again, and refresh the catalog.",
                self.fields[place].name
            )));
        }
        self.result_rows = result.rows;
        Ok(self.result.insert(result.table).clone())
    }
}
