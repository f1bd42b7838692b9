//! Runs the queries of a table that is being read.
//!
//! Every transaction first locks the table, so that it can be neither altered nor rewritten, and checks that its
//! columns are still those that were described. No row is decoded before that check has passed.
//!
//! The lock must come first: COPY takes its snapshot before its lock, and a snapshot from before a rewrite sees no
//! rows. An empty SELECT locks like `LOCK TABLE`, but also works on views and with column grants.

use tidemark_protocol::{Error, Malformed, Record, Result};
use tidemark_sql::backend::{Queries, RawRow, RowSink, TextRow};
use tidemark_sql::read::Selection;
use tidemark_table::RowEncoder;

use super::OpenTable;
use crate::database::{Row, Transaction, copy_statement};
use crate::encode::{Codec, Fields};
use crate::failure::classify;
use crate::{query, quote};

/// Where the queries of one chunk run.
pub(crate) struct ChunkTransaction {
    /// `None` before the stream's turn. Each query is then a transaction of its own, and shares a round trip with
    /// those of other streams.
    own: Option<Transaction>,
    /// The statements that lock the table and describe it.
    opening: String,
    is_checked: bool,
}

impl OpenTable {
    /// Begins a transaction that lasts for a whole chunk, and runs `probe` in it.
    pub(super) async fn lock(
        &self,
        selection: &Selection,
        probe: &str,
    ) -> Result<(ChunkTransaction, Option<Row>)> {
        self.turn.wait().await;
        let opening = self.opening(selection);
        let mut own = self.database.begin().await?;
        own.queue(&opening);
        let mut row = None;
        // With no probe, the opening shares a round trip with the first COPY.
        let is_checked = !probe.is_empty();
        if is_checked {
            row = self.checked(own.query(probe).await?)?.pop();
        }
        let transaction = ChunkTransaction {
            own: Some(own),
            opening,
            is_checked,
        };
        Ok((transaction, row))
    }

    fn opening(&self, selection: &Selection) -> String {
        let mut sql = String::new();
        if selection.is_through_index() {
            // Statistics are most out of date for the newest values, and can make a full scan look cheap.
            sql += "SET LOCAL enable_seqscan = off; ";
        }
        sql += &format!(
            "SELECT FROM {} WHERE {} LIMIT 0; ",
            self.name,
            selection.condition()
        );
        if let Some(query) = &self.table.query {
            return format!(
                "{sql}{}; SELECT coalesce(bool_or(row_security_active(oid)), false) FROM unnest({}) AS oid",
                query::null_row_query(&query.stream),
                self.table.relations()
            );
        }
        let oid = format!("{}::regclass::oid", quote::text(&self.name));
        format!(
            "{sql}SELECT string_agg(concat_ws(':', attnum, atttypid, attcollation), ',' ORDER BY attnum), {oid}, \
             row_security_active({oid})::text FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped"
        )
    }

    /// Takes the rows of the [`opening`](Self::opening) off the front, and fails if they show a change.
    ///
    /// Binary values carry no type, so a retyped column would decode to wrong values. The retry compares the table
    /// with its basis, and so finds out whether the rows that were sent must be sent again. Row security that begins
    /// in the middle of a read would make the hidden rows look deleted.
    fn checked(&self, mut rows: Vec<Row>) -> Result<Vec<Row>> {
        let table = &self.table;
        let (is_unchanged, opening_rows) = match rows.as_slice() {
            [nulls, security, ..] if table.query.is_some() => {
                let described = table.columns.iter().map(|column| column.type_oid);
                let has_same_types = described.eq(query::type_oids(nulls));
                (has_same_types && security.flag(0) == table.has_row_security, 2)
            }
            [layout, ..] if table.query.is_none() => {
                let columns = table.columns.iter();
                let described: Vec<_> = columns
                    .map(|column| format!("{}:{}:{}", column.number, column.type_oid, column.collation))
                    .collect();
                let expected = [
                    described.join(","),
                    table.oid.to_string(),
                    table.has_row_security.to_string(),
                ];
                (layout.texts() == expected.map(Some), 1)
            }
            _ => (false, 0),
        };
        if !is_unchanged {
            return Err(Error::transient(
                "the table's columns changed during the read. Run the sync again.",
            ));
        }
        Ok(rows.split_off(opening_rows))
    }

    /// Fetches rows in a shared round trip. Returns false, and hands over none, if they are too many for that.
    async fn fetch_shared(&self, opening: &str, select: &str, sink: &mut impl RowSink) -> Result<bool> {
        let requests = vec![opening.to_owned(), copy_statement(select)];
        let reply = self
            .database
            .exchange(requests, self.turn.max_reply_bytes())
            .await?;
        // If the opening has returned its rows, a changed table explains an error of the COPY.
        if !reply.rows.is_empty() || reply.refusal.is_none() {
            self.checked(reply.rows)?;
        }
        if let Some(refusal) = reply.refusal {
            return Err(classify(refusal));
        }
        for message in reply.copied {
            if self.add_row(&message, sink)? {
                sink.flush().await;
            }
        }
        Ok(!reply.is_too_large)
    }

    /// Returns true if the sink must be flushed.
    #[inline]
    fn add_row(&self, message: &[u8], sink: &mut impl RowSink) -> Result<bool> {
        let Some(fields) = Fields::of_message(message)? else {
            return Ok(false);
        };
        sink.add(&CopiedRow {
            fields,
            encoder: &self.encoder,
        })
    }
}

impl Queries for OpenTable {
    type Transaction = ChunkTransaction;

    fn connections(&self) -> usize {
        self.database.pool.size()
    }

    fn open_connections(&self) {
        self.database.pool.open_all();
    }

    fn is_distant(&self) -> bool {
        self.database.pool.is_distant()
    }

    fn select_list(&self) -> Vec<String> {
        let columns = self.selected.iter().map(|index| &self.table.columns[*index]);
        columns
            .map(|column| column.data_type.select(&quote::name(&column.name)))
            .collect()
    }

    async fn begin(&self, selection: &Selection, probe: &str) -> Result<(ChunkTransaction, Option<TextRow>)> {
        if self.turn.has_come() {
            let (transaction, row) = self.lock(selection, probe).await?;
            return Ok((transaction, row.as_ref().map(Row::texts)));
        }
        let opening = self.opening(selection);
        let mut row = None;
        if !probe.is_empty() {
            let rows = self.database.query(&format!("{opening}; {probe}")).await?;
            row = self.checked(rows)?.last().map(Row::texts);
        }
        let transaction = ChunkTransaction {
            own: None,
            opening,
            is_checked: false,
        };
        Ok((transaction, row))
    }

    async fn finish(transaction: ChunkTransaction) {
        if let Some(own) = transaction.own {
            own.finish().await;
        }
    }

    async fn fetch(
        &self,
        transaction: &mut ChunkTransaction,
        query: &str,
        sink: &mut impl RowSink,
    ) -> Result<()> {
        let select = format!("SELECT {query}");
        let own = match &mut transaction.own {
            Some(own) => own,
            None => {
                if self.fetch_shared(&transaction.opening, &select, sink).await? {
                    return Ok(());
                }
                self.turn.wait().await;
                let own = transaction.own.insert(self.database.begin().await?);
                own.queue(&transaction.opening);
                own
            }
        };
        let (opening_rows, mut copy) = own.copy(&select).await?;
        if !std::mem::replace(&mut transaction.is_checked, true) {
            self.checked(opening_rows)?;
        }
        while let Some(message) = copy.next().await? {
            if self.add_row(message, sink)? {
                copy.discard_row();
                sink.flush().await;
            }
        }
        Ok(())
    }
}

struct CopiedRow<'a> {
    fields: Fields<'a>,
    encoder: &'a RowEncoder<Codec>,
}

impl RawRow for CopiedRow<'_> {
    #[inline]
    fn encode(&self, record: &mut Record<'_>) -> Result<()> {
        let mut fields = self.fields.clone();
        self.encoder.encode(|| fields.next(), record)
    }

    #[inline]
    fn field(&self, index: usize) -> Result<Option<&[u8]>, Malformed> {
        self.fields.clone().nth(index)
    }
}
