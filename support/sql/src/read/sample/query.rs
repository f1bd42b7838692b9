//! Fetches the rows of a sample, in one query with a subquery for each [`Region`].
//!
//! A row of the result has, in order: its region, whether it is settled, whether it is within the earlier
//! bounds, its key as text, the hashes of its selected columns, and its key as stored, to sort by.

use tidemark_protocol::Result;
use tidemark_table::Column;
use xxhash_rust::xxh3::xxh3_64;

use super::{Bounds, EarlierSample, Region, SampledRow};
use crate::backend::{Backend, RawRow, RowSink};
use crate::read::{Relation, Selection, keys};

const ROWS_PER_REGION: u64 = 8;

/// How many keys at an end of the table a subquery may look at, so that a sample never scans the table.
const MAX_KEYS_SCANNED: u64 = 1000;

/// The number of hex digits in the saved hash of one value.
pub(super) const HASH_LENGTH: usize = 4;

/// The index of the key's first field in a row of the result.
const FIRST_KEY_FIELD: usize = 3;

pub(super) struct SampleQuery<'a, B> {
    pub(super) relation: &'a Relation<B>,
    /// Empty if the sample has no key.
    pub(super) key: &'a [&'a Column],
    pub(super) earlier: Option<&'a EarlierSample<'a>>,
}

impl<B: Backend> SampleQuery<'_, B> {
    /// The rows, ordered by region and then by key.
    pub(super) async fn run(&self, backend: &B) -> Result<Vec<SampledRow>> {
        let (mut transaction, _) = backend.begin(&Selection::of("true".to_owned()), "").await?;
        let mut found = SampledRows {
            key: self.key,
            columns: self
                .relation
                .table
                .columns_at(self.relation.backend.selected())
                .collect(),
            rows: Vec::new(),
        };
        backend.fetch(&mut transaction, &self.sql(), &mut found).await?;
        B::finish(transaction).await;
        Ok(found.rows)
    }

    /// The query without its first `SELECT`.
    fn sql(&self) -> String {
        let fields = self.fields();
        let mut select_list = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            select_list.push(format!("{field} AS f{index}"));
        }
        let select_list = select_list.join(", ");

        let from = &self.relation.from.expression;
        let mut subqueries = Vec::new();
        for (region, clauses) in self.regions() {
            let region = region as u8;
            let rows =
                format!("SELECT concat({region}) AS region, {select_list} FROM {from} WHERE {clauses}");
            subqueries.push(format!("({})", B::limit(&rows, ROWS_PER_REGION, 0)));
        }

        let mut sql = format!(
            "sampled.* FROM ({}) AS sampled ORDER BY region",
            subqueries.join(" UNION ALL ")
        );
        for (column, index) in self.key.iter().zip(fields.len() - self.key.len()..) {
            let direction = if B::is_reversed(column) { " DESC" } else { "" };
            sql += &format!(", f{index}{direction}");
        }
        sql
    }

    /// Every field of the result except the region.
    fn fields(&self) -> Vec<String> {
        let is_settled = self.earlier.map_or("false", |earlier| earlier.is_settled);
        let mut fields = vec![
            format!("CASE WHEN {is_settled} THEN 1 END"),
            format!("CASE WHEN {} THEN 1 END", self.is_within_bounds()),
        ];
        for column in self.key {
            fields.push(format!("concat({})", B::key_text(column)));
        }
        let selected = self.relation.backend.selected();
        fields.extend(self.relation.table.columns_at(selected).map(B::hash));
        fields.extend(self.key_names());
        fields
    }

    /// Each region, with the text after `WHERE` that picks its rows.
    fn regions(&self) -> Vec<(Region, String)> {
        let Some(last_column) = self.key.last() else {
            return vec![(Region::Low, "true".to_owned())];
        };
        let filter = &self.relation.filter;
        let key_list = self.key_names().join(", ");
        // Ordering by a hash picks keys that look random, yet are mostly the same from run to run.
        let shuffled = format!(
            "{} ORDER BY {}",
            self.first_keys("true", "DESC"),
            B::hash(last_column)
        );
        let spread = B::limit(&shuffled, ROWS_PER_REGION, 0);
        let mut regions = vec![
            (Region::Low, self.first_rows("true", "ASC")),
            (Region::High, self.first_rows("true", "DESC")),
            (
                Region::Spread,
                format!("{filter} AND ({key_list}) IN (SELECT {key_list} FROM ({spread}) AS spread)"),
            ),
        ];
        if let Some(bounds) = self.earlier_bounds() {
            let is_up_to_top = self.compare_key("<=", &bounds.top);
            let is_spread = keys::is_among::<B>(&self.relation.table, &bounds.spread);
            regions.push((Region::EarlierHigh, self.first_rows(&is_up_to_top, "DESC")));
            regions.push((Region::EarlierSpread, format!("{filter} AND {is_spread}")));
        }
        regions
    }

    /// The condition for a row that the earlier sample would hold, if the row was there.
    fn is_within_bounds(&self) -> String {
        let Some(bounds) = self.earlier_bounds() else {
            return "true".to_owned();
        };
        let mut condition = format!(
            "({} OR {} OR {})",
            self.compare_key("<=", &bounds.low),
            self.compare_key(">=", &bounds.high),
            keys::is_among::<B>(&self.relation.table, &bounds.spread)
        );
        if self.earlier.is_some_and(|earlier| earlier.allows_higher_keys) {
            condition += &format!(" AND {}", self.compare_key("<=", &bounds.top));
        }
        condition
    }

    /// The text after `WHERE` for the rows that meet `condition` and the filter, in key order.
    fn first_rows(&self, condition: &str, direction: &str) -> String {
        let order_by = self.order_by(direction);
        if self.relation.options.filter.is_none() {
            return format!("{condition} {order_by}");
        }
        // Without a limit on the keys, a filter that few rows pass would make this a scan of the table.
        format!(
            "{} AND ({}) IN ({}) {order_by}",
            self.relation.filter,
            self.key_names().join(", "),
            self.first_keys(condition, direction)
        )
    }

    /// A query for the first [`MAX_KEYS_SCANNED`] keys that meet `condition`, whatever the filter.
    fn first_keys(&self, condition: &str, direction: &str) -> String {
        let key_list = self.key_names().join(", ");
        let from = &self.relation.from.expression;
        let keys = format!(
            "SELECT {key_list} FROM {from} WHERE {condition} {}",
            self.order_by(direction)
        );
        format!(
            "SELECT {key_list} FROM ({}) AS near",
            B::limit(&keys, MAX_KEYS_SCANNED, 0)
        )
    }

    /// The names are qualified, so that a column named like an alias in the select list is not taken for it.
    fn order_by(&self, direction: &str) -> String {
        let mut columns = Vec::new();
        for column in self.key {
            let term = keys::sort_term::<B>(column, direction);
            columns.push(format!("{}.{term}", self.relation.from.qualifier));
        }
        format!("ORDER BY {}", columns.join(", "))
    }

    fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|column| B::name(&column.name)).collect()
    }

    fn compare_key(&self, operator: &str, values: &[String]) -> String {
        keys::compare_key::<B>(&self.relation.table, operator, values)
    }

    fn earlier_bounds(&self) -> Option<&Bounds> {
        self.earlier?.sample.bounds.as_ref()
    }
}

struct SampledRows<'a> {
    key: &'a [&'a Column],
    columns: Vec<&'a Column>,
    rows: Vec<SampledRow>,
}

impl RowSink for SampledRows<'_> {
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        // The query sends `Region as u8`, as text.
        let region = match row.field(0)? {
            Some(b"0") => Region::Low,
            Some(b"1") => Region::High,
            Some(b"2") => Region::EarlierHigh,
            Some(b"3") => Region::Spread,
            _ => Region::EarlierSpread,
        };
        let first_hash = FIRST_KEY_FIELD + self.key.len();
        let mut sampled = SampledRow {
            region,
            is_settled: row.field(1)?.is_some(),
            is_within_bounds: row.field(2)?.is_some(),
            key: Vec::new(),
            hashes: String::new(),
        };
        for (column, index) in self.key.iter().zip(FIRST_KEY_FIELD..) {
            let printed = String::from_utf8_lossy(row.field(index)?.unwrap_or_default());
            sampled.key.push(column.conceal(printed.into_owned()));
        }
        for (column, index) in self.columns.iter().zip(first_hash..) {
            let server_hash = row.field(index)?.unwrap_or_default();
            let hash = match column.hash_key() {
                Some(key) => key.disguise(server_hash),
                None => xxh3_64(server_hash),
            };
            sampled.hashes += &format!("{:04x}", hash as u16);
        }
        self.rows.push(sampled);
        Ok(false)
    }
}
