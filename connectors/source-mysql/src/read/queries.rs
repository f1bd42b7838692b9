//! Runs the queries of a table that is being read.

use mysql_common::packets::Column;
use tidemark_protocol::{Malformed, Record, Result};
use tidemark_sql::backend::{Queries, RawRow, RowSink, TextRow};
use tidemark_sql::pool::Lease;
use tidemark_sql::read::Selection;
use tidemark_table::RowEncoder;

use super::OpenTable;
use super::fields::Fields;
use crate::connect::{Connection, NextRow, Server};
use crate::encode::Codec;
use crate::quote;

/// The connection of one chunk. `None` before the stream's turn: each query then shares a round trip with those of
/// other streams.
type ChunkConnection = Option<(Connection, Lease<Server>)>;

impl Queries for OpenTable {
    type Transaction = ChunkConnection;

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
        let select = |index: &usize| {
            let name = quote::name(&self.table.common.columns[*index].name);
            if self.table.codecs[*index] == Codec::Single {
                format!("CAST({name} AS DOUBLE)")
            } else {
                name
            }
        };
        self.selected.iter().map(select).collect()
    }

    async fn begin(&self, _: &Selection, probe: &str) -> Result<(ChunkConnection, Option<TextRow>)> {
        let mut own = None;
        if self.turn.has_come() {
            own = Some(self.database.pool.acquire().await?);
        }
        let mut rows = match &mut own {
            _ if probe.is_empty() => Vec::new(),
            Some((connection, lease)) => {
                let sql = format!("{} {probe}", lease.marker);
                lease.wait(connection.query(&sql)).await???
            }
            None => self.database.query(probe).await?,
        };
        let fields = rows.pop().map(|row| {
            (0..row.len())
                .map(|index| row.get(index).map(String::from))
                .collect()
        });
        Ok((own, fields))
    }

    async fn finish(own: ChunkConnection) {
        if let Some((connection, lease)) = own {
            lease.give_back(connection);
        }
    }

    async fn fetch(&self, own: &mut ChunkConnection, query: &str, sink: &mut impl RowSink) -> Result<()> {
        let select = format!("SELECT {query}");
        let (connection, lease) = match own {
            Some(own) => own,
            None => {
                if self.fetch_shared(&select, sink).await? {
                    return Ok(());
                }
                self.turn.wait().await;
                own.insert(self.database.pool.acquire().await?)
            }
        };
        let select = format!("{} {select}", lease.marker);
        let mut prepared = None;
        if self.prefers_binary_rows() {
            // A server may allow no more prepared statements. Any other refusal comes again for the text.
            prepared = lease.wait(connection.prepare(&select)).await??.ok();
        }
        let Some(prepared) = prepared else {
            lease.wait(connection.select(&select)).await??;
            return self.read_rows(connection, lease, None, sink).await;
        };
        let columns = lease.wait(connection.execute(&prepared)).await??;
        self.read_rows(connection, lease, Some(&columns), sink).await?;
        connection.deallocate(prepared).await
    }
}

impl OpenTable {
    /// Binary rows save the server from printing floats, which is slow, but cost a round trip to prepare the query.
    /// A float in the key must come as text, because a key's bytes are part of saved fingerprints.
    fn prefers_binary_rows(&self) -> bool {
        let is_float = |index: &usize| matches!(self.table.codecs[*index], Codec::Single | Codec::Double);
        let has_float_key = self.table.common.primary_key.iter().any(is_float);
        self.selected.iter().any(is_float) && !has_float_key && !self.is_distant()
    }

    /// Fetches rows in a shared round trip. Returns false, and hands over none, if they are too many for that.
    async fn fetch_shared(&self, select: &str, sink: &mut impl RowSink) -> Result<bool> {
        let reply = self
            .database
            .exchange(select, self.turn.max_reply_bytes())
            .await?;
        if reply.is_too_large {
            return Ok(false);
        }
        let mut fields = Fields::default();
        for row in reply.into_rows()? {
            if self.add_row(row.packet(), None, &mut fields, sink)? {
                sink.flush().await;
            }
        }
        Ok(true)
    }

    /// `binary` describes the columns, if the rows are binary.
    async fn read_rows(
        &self,
        connection: &mut Connection,
        lease: &mut Lease<Server>,
        binary: Option<&[Column]>,
        sink: &mut impl RowSink,
    ) -> Result<()> {
        let mut fields = Fields::default();
        loop {
            match connection.next_row()? {
                NextRow::Row(packet) => {
                    if self.add_row(packet, binary, &mut fields, sink)? {
                        connection.discard_packet();
                        sink.flush().await;
                    }
                }
                NextRow::NotArrived => lease.wait(connection.read_more()).await??,
                NextRow::End => return Ok(()),
            }
        }
    }

    /// Returns true if the sink must be flushed. `fields` is scratch space.
    #[inline]
    fn add_row(
        &self,
        packet: &[u8],
        binary: Option<&[Column]>,
        fields: &mut Fields,
        sink: &mut impl RowSink,
    ) -> Result<bool> {
        match binary {
            Some(columns) => fields.split_binary(packet, columns)?,
            None => fields.split_text(packet)?,
        }
        sink.add(&SelectedRow {
            packet,
            fields,
            encoder: &self.encoder,
        })
    }
}

struct SelectedRow<'a> {
    packet: &'a [u8],
    fields: &'a Fields,
    encoder: &'a RowEncoder<Codec>,
}

impl RawRow for SelectedRow<'_> {
    #[inline]
    fn encode(&self, record: &mut Record<'_>) -> Result<()> {
        let mut fields = (0..).map(|index| self.field(index));
        self.encoder
            .encode(|| fields.next().unwrap_or(Err(Malformed)), record)
    }

    #[inline]
    fn field(&self, index: usize) -> Result<Option<&[u8]>, Malformed> {
        self.fields.get(self.packet, index)
    }
}
