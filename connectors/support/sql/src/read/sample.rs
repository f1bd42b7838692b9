//! A few rows from both ends of a table, by which a reload is noticed where no catalog shows one.
//!
//! `DELETE` and `INSERT` leave no trace in any catalog, and MySQL's catalogs do not tell `OPTIMIZE TABLE` from a
//! swap. So each run has the server hash a few rows, and compares them with those of the run before. An ordinary
//! write gives its row a newer cursor. A row that differs, yet has a cursor that was delivered, came another way.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidemark_protocol::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::{Relation, Selection, keys};
use crate::Column;
use crate::backend::{Backend, RawRow, RowSink};

const ROWS_AT_EACH_END: usize = 8;

/// The hex digits that stand for one value.
const CELL_LENGTH: usize = 4;

/// The sampled rows of one run.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sample {
    /// For each row, the hashes of the values in its selected columns.
    rows: BTreeSet<String>,
    /// Absent if the table has no key. The rows are then those that a scan finds first.
    bounds: Option<Bounds>,
}

/// The sample holds every row up to `low`, and every row from `high` on. The last of those is `top`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Bounds {
    key: Vec<String>,
    low: Vec<String>,
    high: Vec<String>,
    top: Vec<String>,
}

/// What an earlier sample is compared by.
pub(super) struct Earlier<'a> {
    pub(super) sample: &'a Sample,
    /// For each column that can be compared, its place in the earlier rows and in the present ones.
    pub(super) columns: Vec<(usize, usize)>,
    /// The condition for a row that no ordinary write can have touched since.
    pub(super) is_settled: &'a str,
    /// Whether a row above the earlier top is an ordinary insert, whatever that condition says.
    pub(super) allows_higher_keys: bool,
}

/// How the present rows compare with an earlier sample.
#[derive(Default)]
pub(super) struct Evidence {
    /// Rows that are as they were.
    pub(super) same: usize,
    /// Settled rows that the earlier sample should hold, and does not.
    pub(super) different: usize,
    /// Whether other settled rows now stand at the earlier top, though the earlier sample did not reach them.
    pub(super) is_top_replaced: bool,
}

/// The queries that a sample is made of.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Low,
    High,
    /// The rows up to the earlier top, which new rows have since pushed out of the high end.
    EarlierHigh,
}

struct SampledRow {
    end: End,
    is_settled: bool,
    /// Whether its key lies where the earlier sample held every row.
    is_within_bounds: bool,
    key: Vec<String>,
    cells: String,
}

impl Sample {
    /// Whether the table had a key when it was sampled.
    pub(super) fn is_keyed(&self) -> bool {
        self.bounds.is_some()
    }

    /// Samples a table through `backend`, and compares it with an earlier sample. An empty table has none.
    pub(super) async fn take<B: Backend>(
        relation: &Relation<B>,
        backend: &B,
        earlier: Option<Earlier<'_>>,
    ) -> Result<(Option<Self>, Evidence)> {
        let key = sampled_key(relation);
        let key_names: Vec<_> = key.iter().map(|column| column.name.clone()).collect();
        let earlier = earlier.filter(|earlier| match &earlier.sample.bounds {
            Some(bounds) => bounds.key == key_names && bounds.is_well_formed(),
            None => key.is_empty(),
        });
        let (transaction, _) = backend.begin(&Selection::of("true".to_owned()), "").await?;
        let mut found =
            Found { key_length: key.len(), cells: relation.backend.selected().len(), rows: Vec::new() };
        backend.fetch(transaction, &query(relation, &key, earlier.as_ref()), &mut found).await?;

        let evidence = earlier.map(|earlier| earlier.compare(&found.rows)).unwrap_or_default();
        let keys_at =
            |end: End| found.rows.iter().filter(move |row| row.end == end).map(|row| row.key.clone());
        let bounds = match (
            keys_at(End::Low).next_back(),
            keys_at(End::High).next(),
            keys_at(End::High).next_back(),
        ) {
            (Some(low), Some(high), Some(top)) => Some(Bounds { key: key_names, low, high, top }),
            _ => None,
        };
        let rows: BTreeSet<_> =
            found.rows.into_iter().filter(|row| row.end != End::EarlierHigh).map(|row| row.cells).collect();
        Ok(((!rows.is_empty()).then_some(Self { rows, bounds }), evidence))
    }
}

impl Bounds {
    fn is_well_formed(&self) -> bool {
        !self.key.is_empty()
            && [&self.low, &self.high, &self.top].iter().all(|key| key.len() == self.key.len())
    }
}

impl Earlier<'_> {
    fn compare(&self, present: &[SampledRow]) -> Evidence {
        fn cell(cells: &str, place: usize) -> Option<&str> {
            cells.get(place * CELL_LENGTH..(place + 1) * CELL_LENGTH)
        }
        let (mut evidence, mut seen) = (Evidence::default(), BTreeSet::new());
        // In a small table one row can be at both ends.
        for row in present.iter().filter(|row| seen.insert((&row.key, &row.cells))) {
            let is_same = |earlier: &String| {
                self.columns.iter().all(|(before, now)| cell(earlier, *before) == cell(&row.cells, *now))
            };
            if self.sample.rows.iter().any(is_same) {
                evidence.same += 1;
            } else if row.is_settled && row.is_within_bounds {
                evidence.different += 1;
            }
        }
        evidence.is_top_replaced =
            present.iter().any(|row| row.end == End::EarlierHigh && row.is_settled && !row.is_within_bounds);
        evidence
    }
}

/// The key that orders the sample. It must be selected, since only then is a change of its type noticed.
fn sampled_key<B: Backend>(relation: &Relation<B>) -> Vec<&Column> {
    let table = &relation.table;
    if table.paging_key.iter().all(|place| relation.backend.selected().contains(place)) {
        table.paging_key.iter().map(|place| &table.columns[*place]).collect()
    } else {
        Vec::new()
    }
}

/// Each row has its end, its two flags, its key as text, its hashes, and its key to sort by.
fn query<B: Backend>(relation: &Relation<B>, key: &[&Column], earlier: Option<&Earlier<'_>>) -> String {
    let compare =
        |operator: &str, values: &[String]| keys::compare_key::<B>(&relation.table, operator, values);
    let bounds = earlier.and_then(|earlier| earlier.sample.bounds.as_ref());
    let is_settled = earlier.map_or("false", |earlier| earlier.is_settled);
    let mut is_within_bounds = "true".to_owned();
    if let Some(bounds) = bounds {
        is_within_bounds = format!("({} OR {})", compare("<=", &bounds.low), compare(">=", &bounds.high));
        if earlier.is_some_and(|earlier| earlier.allows_higher_keys) {
            is_within_bounds += &format!(" AND {}", compare("<=", &bounds.top));
        }
    }
    let mut fields =
        [is_settled, &is_within_bounds].map(|flag| format!("CASE WHEN {flag} THEN 1 END")).to_vec();
    fields.extend(key.iter().map(|column| format!("concat({})", B::key_text(column))));
    fields.extend(relation.backend.selected().iter().map(|place| B::hash(&relation.table.columns[*place])));
    let first_sort_field = fields.len();
    fields.extend(key.iter().map(|column| B::name(&column.name)));

    let named: Vec<_> =
        fields.iter().enumerate().map(|(index, field)| format!("{field} AS f{index}")).collect();
    let (named, table) = (named.join(", "), &relation.name);
    let rows_at = |end: End, condition: &str, direction: &str| {
        let order: Vec<_> =
            key.iter().map(|column| format!("{table}.{} {direction}", B::name(&column.name))).collect();
        let order = if key.is_empty() { String::new() } else { format!("ORDER BY {}", order.join(", ")) };
        let end = end as u8;
        format!(
            "(SELECT concat({end}) AS side, {named} FROM {table} WHERE {condition} {order} LIMIT {ROWS_AT_EACH_END})"
        )
    };
    let mut ends = vec![rows_at(End::Low, "true", "ASC")];
    if !key.is_empty() {
        ends.push(rows_at(End::High, "true", "DESC"));
    }
    ends.extend(bounds.map(|bounds| rows_at(End::EarlierHigh, &compare("<=", &bounds.top), "DESC")));
    let order: String = (first_sort_field..fields.len()).map(|index| format!(", f{index}")).collect();
    format!("sampled.* FROM ({}) AS sampled ORDER BY side{order}", ends.join(" UNION ALL "))
}

struct Found {
    key_length: usize,
    cells: usize,
    rows: Vec<SampledRow>,
}

impl RowSink for Found {
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        let end = match row.field(0)? {
            Some(b"0") => End::Low,
            Some(b"1") => End::High,
            _ => End::EarlierHigh,
        };
        let first_cell = 3 + self.key_length;
        let mut sampled = SampledRow {
            end,
            is_settled: row.field(1)?.is_some(),
            is_within_bounds: row.field(2)?.is_some(),
            key: Vec::new(),
            cells: String::new(),
        };
        for index in 3..first_cell {
            sampled.key.push(String::from_utf8_lossy(row.field(index)?.unwrap_or_default()).into_owned());
        }
        for index in first_cell..first_cell + self.cells {
            sampled.cells += &format!("{:04x}", xxh3_64(row.field(index)?.unwrap_or_default()) as u16);
        }
        self.rows.push(sampled);
        Ok(false)
    }
}
