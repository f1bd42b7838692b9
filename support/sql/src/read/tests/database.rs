//! A database in memory, with one table. Its times are seconds since 1970.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use serde_json::{Map, Value as Json, json};
use tidemark_protocol::cursor::{Cursor, Transactions};
use tidemark_protocol::{ConfiguredStream, Error, FieldType, Malformed, Record, Result, StreamId, utf8};
use tidemark_table::basis::Basis;
use tidemark_table::cursor::NotUsed;
use tidemark_table::{Column, CursorKind, StreamOptions, Table};
use xxhash_rust::xxh3::xxh3_64;

use super::interpreter::{self, Rows, Value};
use crate::backend::{
    Backend, CompareFacts, CompareSupport, CursorFacts, CursorSupport, Describe, OpenTransactions,
    OpenedTable, Pages, Queries, RawRow, RowSink, TableSize, TextRow,
};
use crate::read::{CursorColumn, Selection};
use crate::{Dialect, FromItem};

pub(super) const COLUMNS: [&str; 4] = ["id", "part", "at", "note"];

/// The server's present: the start of 2020.
pub(super) const NOW: i64 = 1_577_836_800;

const SUM_START: &str = "(SELECT CONCAT(COUNT(*), ' ', COALESCE(SUM(";

#[derive(Clone)]
pub(super) struct Database {
    rows: Arc<Mutex<Rows>>,
    /// The indexes of the primary key's columns.
    pub(super) key: Vec<usize>,
    /// Stands for the table's identity, which changes when another table takes the name.
    pub(super) version: u32,
    /// The id of a transaction that stays open.
    pub(super) open_transaction: Option<&'static str>,
    pub(super) from: &'static str,
    /// Whether an index finds ranges of the key.
    pub(super) is_key_indexed: bool,
    /// Whether Compare is shown the hidden column `xmin`, which every write changes.
    pub(super) has_versions: bool,
    /// Rises with every write, and with every reading of the clock.
    ticks: Arc<AtomicI64>,
    /// Runs before each query of a read, and can make that query fail.
    pub(super) interference: Option<Interference>,
}

pub(super) type Interference = Arc<dyn Fn(&Database) -> Result<()> + Send + Sync>;

impl Database {
    /// A table keyed by `id`, with a row for each id and time.
    pub(super) fn new(rows: impl IntoIterator<Item = (i64, Value)>) -> Self {
        let names = COLUMNS.into_iter().chain(["xmin"]).map(str::to_owned).collect();
        let database = Self {
            rows: Arc::new(Mutex::new(Rows {
                names,
                rows: Vec::new(),
            })),
            key: vec![0],
            version: 1,
            open_transaction: None,
            from: "t",
            is_key_indexed: true,
            has_versions: false,
            ticks: Arc::default(),
            interference: None,
        };
        for (id, at) in rows {
            database.write(id, at);
        }
        database
    }

    /// Inserts or updates a row. Each update gives the row another `note`.
    pub(super) fn write(&self, id: i64, at: Value) {
        let xmin = Some((xxh3_64(&self.tick().to_le_bytes()) >> 24) as i64);
        let rows = &mut self.rows.lock().unwrap().rows;
        match rows.iter_mut().find(|row| row[0] == Some(id)) {
            Some(row) => {
                row[2] = at;
                row[3] = row[3].map(|note| note + 1);
                row[4] = xmin;
            }
            // In front, so that the stored order is not the key's.
            None => rows.insert(0, vec![Some(id), Some(id % 3), at, Some(0), xmin]),
        }
    }

    pub(super) fn delete(&self, id: i64) {
        self.rows.lock().unwrap().rows.retain(|row| row[0] != Some(id));
    }

    pub(super) fn truncate(&self) {
        self.rows.lock().unwrap().rows.clear();
    }

    /// The rows that meet a condition, as records, by `id`.
    pub(super) fn records(&self, condition: &str) -> Vec<Json> {
        let sql = format!(
            "SELECT {} FROM t WHERE {condition} ORDER BY 1",
            COLUMNS.join(", ")
        );
        self.run(&sql).iter().map(|row| record(row)).collect()
    }

    pub(super) fn open(&self) -> OpenedTable<Self> {
        OpenedTable {
            backend: self.clone(),
            table: self.table(),
            from: FromItem {
                expression: self.from.to_owned(),
                qualifier: "t".to_owned(),
            },
            size: TableSize {
                rows: 0,
                bytes: 0,
                has_wide_rows: true,
            },
        }
    }

    pub(super) fn table(&self) -> Table {
        // Compare treats a key with `part` as one that can have several spellings.
        let column = |name: &str| Column {
            name: name.to_owned(),
            ordering: "int".to_owned(),
            column_type: if name == "part" {
                FieldType::Number
            } else {
                FieldType::Integer
            }
            .into(),
            cursor: Some(if name == "at" {
                CursorKind::Instant
            } else {
                CursorKind::Integer
            }),
            is_nullable: name == "at",
            may_be_nulled: false,
            is_readable: true,
            privacy: tidemark_table::Privacy::Plain,
        };
        Table {
            id: StreamId {
                name: "t".to_owned(),
                namespace: None,
            },
            // A view with a known definition is not sampled, and the interpreter could not run a sample's
            // query.
            is_derived: true,
            columns: COLUMNS.map(column).to_vec(),
            primary_key: self.key.clone(),
            paging_key: if self.is_key_indexed {
                self.key.clone()
            } else {
                Vec::new()
            },
            has_unstable_paging_key: false,
        }
    }

    fn tick(&self) -> i64 {
        self.ticks.fetch_add(10, Ordering::Relaxed)
    }

    fn interfere(&self) -> Result<()> {
        self.interference
            .as_ref()
            .map_or(Ok(()), |interference| interference(self))
    }

    /// Answers Compare's query for the count and the sum of versions in several ranges. The interpreter knows
    /// neither text nor aggregates.
    fn sum_versions(&self, sql: &str) -> TextRow {
        let mut totals = Vec::new();
        for subquery in sql.split(SUM_START).skip(1) {
            let subquery = subquery.trim_end_matches([',', ' ']).strip_suffix(')').unwrap();
            let versions = self.run(&format!(
                "SELECT {}",
                subquery.replacen("), 0)) FROM", " FROM", 1)
            ));
            let sum: i64 = versions.iter().map(|row| row[0].unwrap()).sum();
            totals.push(Some(format!("{} {sum}", versions.len())));
        }
        totals
    }

    fn run(&self, sql: &str) -> Vec<Vec<Value>> {
        interpreter::run(sql, &self.rows.lock().unwrap()).rows
    }
}

fn record(row: &[Value]) -> Json {
    let fields = COLUMNS
        .iter()
        .zip(row)
        .map(|(name, value)| ((*name).to_owned(), json!(value)));
    Json::Object(Map::from_iter(fields))
}

fn printed(row: &[Value]) -> TextRow {
    row.iter()
        .map(|value| value.map(|number| number.to_string()))
        .collect()
}

impl Dialect for Database {
    const COMPARES_ROWS: bool = false;

    fn name(name: &str) -> String {
        name.to_owned()
    }

    fn value(_: CursorKind, printed: &str) -> String {
        printed.to_owned()
    }

    fn time(_: CursorKind, time: DateTime<Utc>) -> String {
        time.timestamp().to_string()
    }

    fn key_value(_: &Column, printed: &str) -> String {
        printed.to_owned()
    }

    fn hash(column: &Column) -> String {
        column.name.clone()
    }

    fn has_value(name: &str) -> String {
        format!("{name} IS NOT NULL")
    }

    fn cursor(&self, column: &Column, _: Option<&Column>, kind: CursorKind) -> CursorColumn {
        CursorColumn::plain(column.name.clone(), kind, column.is_nullable)
    }

    fn decode(kind: CursorKind, raw: &[u8]) -> Result<Option<Cursor>, Malformed> {
        let number: i64 = utf8(raw)?.parse().map_err(|_| Malformed)?;
        if kind.is_time() {
            return Ok(DateTime::from_timestamp(number, 0).map(Cursor::Time));
        }
        Ok(Some(Cursor::Integer(number.into())))
    }
}

struct Row {
    values: Vec<Value>,
    texts: TextRow,
}

impl RawRow for Row {
    fn encode(&self, out: &mut Record<'_>) -> Result<()> {
        serde_json::to_writer(&mut *out.data, &record(&self.values)).map_err(Error::system)
    }

    fn field(&self, index: usize) -> Result<Option<&[u8]>, Malformed> {
        Ok(self.texts[index].as_deref().map(str::as_bytes))
    }
}

impl Queries for Database {
    type Transaction = ();

    fn connections(&self) -> usize {
        2
    }

    fn select_list(&self) -> Vec<String> {
        COLUMNS.map(str::to_owned).to_vec()
    }

    async fn begin(&self, _: &Selection, probe: &str) -> Result<((), Option<TextRow>)> {
        self.interfere()?;
        if probe.contains(SUM_START) {
            return Ok(((), Some(self.sum_versions(probe))));
        }
        let row = if probe.is_empty() {
            None
        } else {
            self.run(probe).pop()
        };
        Ok(((), row.as_deref().map(printed)))
    }

    async fn finish((): ()) {}

    async fn fetch(&self, (): &mut (), query: &str, sink: &mut impl RowSink) -> Result<()> {
        self.interfere()?;
        for values in self.run(&format!("SELECT {query}")) {
            if sink.add(&Row {
                texts: printed(&values),
                values,
            })? {
                sink.flush().await;
            }
        }
        // A connection can also break after its rows were taken.
        self.interfere()
    }
}

impl Pages for Database {
    type PageSpan = NotUsed;
}

impl Describe for Database {
    fn selected(&self) -> &[usize] {
        &[0, 1, 2, 3]
    }

    async fn basis(&self, key: Vec<String>, _: Option<&Basis>) -> Result<Basis> {
        let mut basis = Basis::new(&self.table(), key, Vec::new());
        basis.table = self.version.to_string();
        Ok(basis)
    }

    async fn reopen(&self, _: &ConfiguredStream) -> Result<Option<Self>> {
        Ok(Some(self.clone()))
    }
}

impl CursorSupport for Database {
    async fn cursor_facts(&self, _: &Column, _: &CursorColumn, _: &StreamOptions) -> Result<CursorFacts> {
        Ok(CursorFacts {
            is_indexed: true,
            index_remedy: None,
            has_other_collation: false,
            encodes_text: false,
            hidden_writers: None,
            now: NOW.to_string(),
            mark: "highest".to_owned(),
        })
    }

    async fn open_transactions(&self, _: &CursorFacts, _: &[&Transactions]) -> Result<OpenTransactions> {
        let mut listing = OpenTransactions::default();
        listing
            .transactions
            .running
            .extend(self.open_transaction.map(str::to_owned));
        Ok(listing)
    }
}

impl CompareSupport for Database {
    const ADDRESS: &'static str = "xmin";

    async fn compare_facts(&self, _: &[String]) -> Result<CompareFacts> {
        Ok(CompareFacts {
            now_micros: NOW * 1_000_000 + self.tick(),
            history: self.has_versions.then(String::new),
            ..CompareFacts::default()
        })
    }

    fn version(&self, seed: u64) -> String {
        format!("(xmin + {})", seed >> 32)
    }

    fn at_addresses(addresses: &[Vec<u8>]) -> String {
        let conditions: Vec<_> = addresses
            .iter()
            .map(|address| format!("xmin = {}", utf8(address).unwrap()))
            .collect();
        format!("({})", conditions.join(" OR "))
    }

    fn encode_value(&self, _: usize, raw: Option<&[u8]>, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(raw.unwrap_or(b"null"));
        Ok(())
    }
}

impl Backend for Database {
    type Lineage = NotUsed;
    type InheritedPosition = NotUsed;
}
