//! A few rows of a table, by which a reload is noticed where no catalog shows one.
//!
//! `DELETE` and `INSERT` leave no trace in any catalog, and some catalogs do not tell a rebuild from a
//! swap. So each run has the server hash a few rows, and compares them with those of the run before. An ordinary
//! write gives its row a newer cursor. So a row that differs, yet has a cursor that was delivered, shows a reload.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidemark_protocol::Result;
use tidemark_table::Column;
use xxhash_rust::xxh3::xxh3_64;

use super::{Relation, Selection, keys};
use crate::backend::{Backend, RawRow, RowSink};

/// A sample has this many rows from each end of the key, and as many that are spread over the highest keys.
const ROWS_PER_REGION: u64 = 8;

/// How many keys a sample may look at. Ordinary work often changes both ends, but seldom all of these.
const KEYS_IN_REACH: u64 = 1000;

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
    /// The keys of the rows that are spread.
    spread: Vec<Vec<String>>,
}

/// What an earlier sample is compared by.
pub(super) struct EarlierSample<'a> {
    pub(super) sample: &'a Sample,
    /// For each column that can be compared, its index in the earlier rows and in the present ones.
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
    /// Whether one of those has a key that the earlier sample lacks, so that no update explains it.
    pub(super) has_unknown_key: bool,
    /// Whether other settled rows now stand at the earlier top, though the earlier sample did not reach them.
    pub(super) is_top_replaced: bool,
    /// Whether a key of the spread rows still has a row.
    pub(super) has_spread_key: bool,
}

/// The parts of the key that a sample takes rows from, with one query each.
#[derive(Clone, Copy, PartialEq)]
enum Region {
    Low,
    High,
    /// The rows up to the earlier top, which new rows have since pushed out of the high end.
    EarlierHigh,
    Spread,
    /// The rows that have the keys of the earlier spread rows.
    EarlierSpread,
}

struct SampledRow {
    region: Region,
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
        earlier: Option<EarlierSample<'_>>,
    ) -> Result<(Option<Self>, Evidence)> {
        let key = sampled_key(relation);
        let key_names: Vec<_> = key.iter().map(|column| column.name.clone()).collect();
        let earlier = earlier.filter(|earlier| match &earlier.sample.bounds {
            Some(bounds) => bounds.key == key_names && bounds.is_well_formed(),
            None => key.is_empty(),
        });
        let (transaction, _) = backend.begin(&Selection::of("true".to_owned()), "").await?;
        let mut found = SampledRows {
            key_length: key.len(),
            cells: relation.backend.selected().len(),
            rows: Vec::new(),
        };
        backend
            .fetch(transaction, &query(relation, &key, earlier.as_ref()), &mut found)
            .await?;

        let (selected, paging_key) = (relation.backend.selected(), &relation.table.paging_key);
        let key_cells: Vec<_> = (0..selected.len())
            .filter(|cell| paging_key.contains(&selected[*cell]))
            .collect();
        let evidence = earlier
            .map(|earlier| earlier.compare(&found.rows, &key_cells))
            .unwrap_or_default();
        let keys_at = |region: Region| {
            found
                .rows
                .iter()
                .filter(move |row| row.region == region)
                .map(|row| row.key.clone())
        };
        let bounds = match (
            keys_at(Region::Low).next_back(),
            keys_at(Region::High).next(),
            keys_at(Region::High).next_back(),
        ) {
            (Some(low), Some(high), Some(top)) => Some(Bounds {
                key: key_names,
                low,
                high,
                top,
                spread: keys_at(Region::Spread).collect(),
            }),
            _ => None,
        };
        let is_present = |row: &SampledRow| matches!(row.region, Region::Low | Region::High | Region::Spread);
        let rows: BTreeSet<_> = found
            .rows
            .into_iter()
            .filter(is_present)
            .map(|row| row.cells)
            .collect();
        Ok(((!rows.is_empty()).then_some(Self { rows, bounds }), evidence))
    }
}

impl Bounds {
    fn is_well_formed(&self) -> bool {
        let mut keys = [&self.low, &self.high, &self.top].into_iter().chain(&self.spread);
        !self.key.is_empty() && keys.all(|key| key.len() == self.key.len())
    }
}

impl EarlierSample<'_> {
    /// `key_cells` are the indexes of the key's columns in the present rows.
    fn compare(&self, present: &[SampledRow], key_cells: &[usize]) -> Evidence {
        fn cell(cells: &str, index: usize) -> Option<&str> {
            cells.get(index * CELL_LENGTH..(index + 1) * CELL_LENGTH)
        }
        let (mut evidence, mut seen) = (Evidence::default(), BTreeSet::new());
        // In a small table one row can be in several regions.
        for row in present.iter().filter(|row| seen.insert((&row.key, &row.cells))) {
            let is_same = |earlier: &String| {
                self.columns
                    .iter()
                    .all(|(before, now)| cell(earlier, *before) == cell(&row.cells, *now))
            };
            if self.sample.rows.iter().any(is_same) {
                evidence.same += 1;
            } else if row.is_settled && row.is_within_bounds {
                evidence.different += 1;
                let has_same_key = |earlier: &String| {
                    let mut key = self.columns.iter().filter(|(_, now)| key_cells.contains(now));
                    key.all(|(before, now)| cell(earlier, *before) == cell(&row.cells, *now))
                };
                evidence.has_unknown_key |= !self.sample.rows.iter().any(has_same_key);
            }
        }
        evidence.is_top_replaced = present
            .iter()
            .any(|row| row.region == Region::EarlierHigh && row.is_settled && !row.is_within_bounds);
        evidence.has_spread_key = present.iter().any(|row| row.region == Region::EarlierSpread);
        evidence
    }
}

/// The key that orders the sample. It must be selected, since only then is a change of its type noticed.
fn sampled_key<B: Backend>(relation: &Relation<B>) -> Vec<&Column> {
    let table = &relation.table;
    if table
        .paging_key
        .iter()
        .all(|index| relation.backend.selected().contains(index))
    {
        table.columns_at(&table.paging_key).collect()
    } else {
        Vec::new()
    }
}

/// Each row has its region, its two flags, its key as text, its hashes, and its key to sort by.
fn query<B: Backend>(relation: &Relation<B>, key: &[&Column], earlier: Option<&EarlierSample<'_>>) -> String {
    let (from, filter) = (&relation.from.expression, &relation.filter);
    let compare =
        |operator: &str, values: &[String]| keys::compare_key::<B>(&relation.table, operator, values);
    let bounds = earlier.and_then(|earlier| earlier.sample.bounds.as_ref());
    let is_spread = bounds.map(|bounds| keys::is_among::<B>(&relation.table, &bounds.spread));
    let mut is_within_bounds = "true".to_owned();
    if let Some((bounds, is_spread)) = bounds.zip(is_spread.as_ref()) {
        is_within_bounds = format!(
            "({} OR {} OR {is_spread})",
            compare("<=", &bounds.low),
            compare(">=", &bounds.high)
        );
        if earlier.is_some_and(|earlier| earlier.allows_higher_keys) {
            is_within_bounds += &format!(" AND {}", compare("<=", &bounds.top));
        }
    }
    let is_settled = earlier.map_or("false", |earlier| earlier.is_settled);
    let mut fields = [is_settled, &is_within_bounds]
        .map(|flag| format!("CASE WHEN {flag} THEN 1 END"))
        .to_vec();
    fields.extend(
        key.iter()
            .map(|column| format!("concat({})", B::key_text(column))),
    );
    fields.extend(
        relation
            .table
            .columns_at(relation.backend.selected())
            .map(B::hash),
    );
    let first_sort_field = fields.len();
    let key_names: Vec<_> = key.iter().map(|column| B::name(&column.name)).collect();
    fields.extend(key_names.clone());
    let named: Vec<_> = fields
        .iter()
        .enumerate()
        .map(|(index, field)| format!("{field} AS f{index}"))
        .collect();
    let (named, key_list) = (named.join(", "), key_names.join(", "));

    let select = |region: Region, condition: &str, order: &str| {
        let region = region as u8;
        let rows =
            format!("SELECT concat({region}) AS region, {named} FROM {from} WHERE {condition} {order}");
        format!("({})", B::limit(&rows, ROWS_PER_REGION, 0))
    };
    let order_by = |direction: &str| {
        let columns: Vec<_> = key_names
            .iter()
            .map(|name| format!("{}.{name} {direction}", relation.from.qualifier))
            .collect();
        format!("ORDER BY {}", columns.join(", "))
    };
    let keys_in_reach = |condition: &str, direction: &str| {
        let keys = format!(
            "SELECT {key_list} FROM {from} WHERE {condition} {}",
            order_by(direction)
        );
        format!(
            "SELECT {key_list} FROM ({}) AS near",
            B::limit(&keys, KEYS_IN_REACH, 0)
        )
    };
    let at_end = |region: Region, condition: &str, direction: &str| {
        if relation.options.filter.is_none() {
            return select(region, condition, &order_by(direction));
        }
        // A filter that few rows pass must not make the search a scan of the table.
        let condition = format!(
            "{filter} AND ({key_list}) IN ({})",
            keys_in_reach(condition, direction)
        );
        select(region, &condition, &order_by(direction))
    };
    let mut selects = Vec::new();
    if let Some(last_column) = key.last() {
        let shuffled = format!(
            "{} ORDER BY {}",
            keys_in_reach("true", "DESC"),
            B::hash(last_column)
        );
        let spread = B::limit(&shuffled, ROWS_PER_REGION, 0);
        let is_spread = format!("{filter} AND ({key_list}) IN (SELECT {key_list} FROM ({spread}) AS spread)");
        selects.extend([
            at_end(Region::Low, "true", "ASC"),
            at_end(Region::High, "true", "DESC"),
        ]);
        selects.push(select(Region::Spread, &is_spread, ""));
    } else {
        selects.push(select(Region::Low, "true", ""));
    }
    if let Some((bounds, is_spread)) = bounds.zip(is_spread) {
        selects.push(at_end(Region::EarlierHigh, &compare("<=", &bounds.top), "DESC"));
        selects.push(select(
            Region::EarlierSpread,
            &format!("{filter} AND {is_spread}"),
            "",
        ));
    }
    let order: String = (first_sort_field..fields.len())
        .map(|index| format!(", f{index}"))
        .collect();
    format!(
        "sampled.* FROM ({}) AS sampled ORDER BY region{order}",
        selects.join(" UNION ALL ")
    )
}

struct SampledRows {
    key_length: usize,
    cells: usize,
    rows: Vec<SampledRow>,
}

impl RowSink for SampledRows {
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        let region = match row.field(0)? {
            Some(b"0") => Region::Low,
            Some(b"1") => Region::High,
            Some(b"2") => Region::EarlierHigh,
            Some(b"3") => Region::Spread,
            _ => Region::EarlierSpread,
        };
        let first_cell = 3 + self.key_length;
        let mut sampled = SampledRow {
            region,
            is_settled: row.field(1)?.is_some(),
            is_within_bounds: row.field(2)?.is_some(),
            key: Vec::new(),
            cells: String::new(),
        };
        for index in 3..first_cell {
            sampled
                .key
                .push(String::from_utf8_lossy(row.field(index)?.unwrap_or_default()).into_owned());
        }
        for index in first_cell..first_cell + self.cells {
            sampled.cells += &format!("{:04x}", xxh3_64(row.field(index)?.unwrap_or_default()) as u16);
        }
        self.rows.push(sampled);
        Ok(false)
    }
}
