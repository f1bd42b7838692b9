//! Tables and views as assets.
//!
//! The times in `information_schema` are cached and miss an instant `ALTER`, so a table's version is a hash
//! of its catalog rows. The catalog hides what the user may not see, so a missing table is queried before it
//! is reported as deleted.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::{Result, StreamId};
use xxhash_rust::xxh3::Xxh3Default;

use crate::database::Row;
use crate::denial::{self, Access};
use crate::quote;
use crate::source::MySql;
use crate::table::READABLE_TYPES;

/// The rows of `information_schema` for some tables. Each row starts with its table's name.
struct Catalog {
    tables: Vec<Row>,
    columns: Vec<Row>,
    indexes: Vec<Row>,
    foreign_keys: Vec<Row>,
    views: Vec<Row>,
}

impl MySql {
    async fn catalog(&self, condition: &str) -> Result<Catalog> {
        let schema = quote::text(&self.config.database);
        let rows = async |source: &str, columns: &str, extra: &str| {
            let sql = format!(
                "SELECT TABLE_NAME, {columns} FROM information_schema.{source} \
                 WHERE TABLE_SCHEMA = {schema} AND {condition} AND {extra}"
            );
            self.database.query(&sql).await
        };
        let column_details = "ORDINAL_POSITION, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, \
            CHARACTER_MAXIMUM_LENGTH, IS_NULLABLE = 'YES', COLUMN_DEFAULT, EXTRA, GENERATION_EXPRESSION, \
            COLLATION_NAME, COLUMN_COMMENT";
        let part = if self.database.is_mariadb {
            "COLUMN_NAME"
        } else {
            "COALESCE(COLUMN_NAME, EXPRESSION)"
        };
        let index_details = format!(
            "SEQ_IN_INDEX, INDEX_NAME, {part}, NON_UNIQUE = 0, INDEX_TYPE, {}, CONCAT({part}, \
             COALESCE(CONCAT('(', SUB_PART, ')'), ''), IF(`COLLATION` = 'D', ' DESC', ''))",
            self.database.is_visible_index()
        );
        let key_details = "ORDINAL_POSITION, CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, \
            REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME";
        let (columns, tables, indexes, foreign_keys, views) = tokio::try_join!(
            rows("COLUMNS", column_details, "true"),
            rows(
                "TABLES",
                "TABLE_TYPE = 'VIEW', ENGINE, TABLE_COMMENT",
                READABLE_TYPES
            ),
            rows("STATISTICS", &index_details, "true"),
            rows(
                "KEY_COLUMN_USAGE",
                key_details,
                "REFERENCED_TABLE_NAME IS NOT NULL"
            ),
            rows("VIEWS", "VIEW_DEFINITION", "true"),
        )?;
        Ok(Catalog {
            tables,
            columns,
            indexes,
            foreign_keys,
            views,
        })
    }
}

fn asset_id(schema: &str, name: &str) -> AssetId {
    // Without quotes, `a.b`.c and a.`b.c` would share a URN.
    let part = |part: &str| {
        if part.contains(['.', '`']) {
            quote::name(part)
        } else {
            part.to_owned()
        }
    };
    AssetId::new(
        "table",
        [schema, name].map(part).join("."),
        StreamId::new(schema, name),
    )
}

impl Assets for MySql {
    type Handle = ();

    fn default_scope(&self) -> String {
        self.config.host.clone()
    }

    async fn list(&self) -> Result<Vec<Listed<()>>> {
        let catalog = self.catalog(&self.filter_condition("TABLE_NAME")).await?;
        let mut versions: HashMap<_, u64> = HashMap::new();
        for row in [
            &catalog.tables,
            &catalog.columns,
            &catalog.indexes,
            &catalog.foreign_keys,
            &catalog.views,
        ]
        .into_iter()
        .flatten()
        {
            let mut hash = Xxh3Default::new();
            for field in (0..row.len()).map(|index| row.bytes(index)) {
                hash.update(&field.map_or(usize::MAX, <[u8]>::len).to_le_bytes());
                hash.update(field.unwrap_or_default());
            }
            // A sum, since the rows come in no order.
            let version = versions.entry(row.text(0)).or_default();
            *version = version.wrapping_add(hash.digest());
        }
        let listed = |row: &Row| {
            Listed::new(
                asset_id(&self.config.database, &row.text(0)),
                (),
                versions[&row.text(0)].to_le_bytes(),
            )
        };
        Ok(catalog.tables.iter().map(listed).collect())
    }

    async fn describe(&self, listed: &[Listed<()>]) -> Result<Vec<Asset>> {
        let names: Vec<_> = listed
            .iter()
            .map(|listed| quote::text(&listed.id.name.name))
            .collect();
        let catalog = self
            .catalog(&format!("TABLE_NAME IN ({})", names.join(", ")))
            .await?;
        Ok(catalog
            .tables
            .iter()
            .map(|table| catalog.describe(&self.config.database, table))
            .collect())
    }

    async fn confirm_gone(&self, missing: Vec<AssetId>) -> Result<Vec<AssetId>> {
        let mut gone = Vec::new();
        for id in missing {
            if !self.filters_allow(&id.name.name).await? {
                continue;
            }
            match denial::probe(&self.database, &id.name).await? {
                Access::Gone => gone.push(id),
                Access::Denied(error) => log::warn!(
                    "Table {} can no longer be seen, and is not reported as deleted: {error}",
                    id.name
                ),
                Access::Readable => {}
            }
        }
        Ok(gone)
    }
}

impl Catalog {
    fn describe(&self, schema: &str, table: &Row) -> Asset {
        let is_view = table.flag(1);
        let mut asset = Asset::new(asset_id(schema, &table.text(0)));
        asset.description = table
            .get(3)
            .filter(|comment| !is_view && !comment.is_empty())
            .map(String::from);
        let columns = rows_of(table, &self.columns).into_iter().map(|row| {
            without_empty_fields(json!({
                "name": row.get(2), "data_type": row.get(3), "declared_type": row.get(4),
                "length": row.number(5), "is_nullable": row.flag(6),
                "default": row.get(7).filter(|default| default != "NULL"), "extra": row.get(8),
                "generated": row.get(9), "collation": row.get(10), "description": row.get(11),
            }))
        });
        let indexes = by_name(rows_of(table, &self.indexes));
        let primary_key = indexes.get("PRIMARY").map(|rows| texts(rows, 3));
        let indexes = indexes.iter().map(|(name, rows)| {
            json!({"name": name, "columns": texts(rows, 3), "is_unique": rows[0].flag(4),
                "is_primary": name == "PRIMARY", "type": rows[0].get(5),
                "is_visible": rows[0].flag(6), "parts": texts(rows, 7)})
        });
        asset.properties = without_empty_fields(json!({
            "database": schema, "kind": if is_view { "view" } else { "table" }, "engine": table.get(2),
            "columns": columns.collect::<Vec<_>>(), "primary_key": primary_key,
            "indexes": indexes.collect::<Vec<_>>(),
            "sql": rows_of(table, &self.views).first().and_then(|view| view.get(1)),
        }));
        let mut targets: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, rows) in by_name(rows_of(table, &self.foreign_keys)) {
            let key = json!({"name": name, "columns": texts(&rows, 3), "target_columns": texts(&rows, 6)});
            targets
                .entry((rows[0].text(4), rows[0].text(5)))
                .or_default()
                .push(key);
        }
        for ((schema, name), keys) in targets {
            let mut edge = Edge::to("references", asset_id(&schema, &name));
            edge.properties.insert("foreign_keys".to_owned(), keys.into());
            asset.edges.push(edge);
        }
        asset
    }
}

/// The rows that belong to a table, sorted by their second field, which is an ordinal position.
fn rows_of<'a>(table: &Row, rows: &'a [Row]) -> Vec<&'a Row> {
    let name = table.bytes(0);
    let mut own: Vec<_> = rows.iter().filter(|row| row.bytes(0) == name).collect();
    own.sort_by_key(|row| row.number(1));
    own
}

/// Groups the rows of indexes or keys by their third field, the name of the index or key.
fn by_name(rows: Vec<&Row>) -> BTreeMap<String, Vec<&Row>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for row in rows {
        groups.entry(row.text(2).into_owned()).or_default().push(row);
    }
    groups
}

fn texts(rows: &[&Row], index: usize) -> Value {
    rows.iter().map(|row| json!(row.get(index))).collect()
}

/// An object without its null and empty fields. An empty `default` is kept, since it is a real default.
fn without_empty_fields(object: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = object else {
        return Map::new();
    };
    fields.retain(|name, value| !value.is_null() && (value != "" || name == "default"));
    fields
}
