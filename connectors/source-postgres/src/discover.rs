//! Lists the tables for `discover`, and adds Postgres-specific details to their streams.

use std::collections::HashMap;

use tidemark_protocol::{Error, Result, Stream, StreamId};
use tidemark_sql::{CatalogTable, ChangeTracking};

use crate::config::ReplicationMethod;
use crate::source::Postgres;
use crate::table::{self, Table};
use crate::{cdc, quote};

pub(crate) async fn catalog(source: &Postgres) -> Result<Vec<CatalogTable>> {
    let tables = tables(source).await?;
    if let Some(cdc) = source.config.cdc() {
        return cdc::catalog(source, cdc, tables).await;
    }
    let mut found = Vec::new();
    for table in tables {
        let tracking = if !is_xmin(source) || !table.has_system_columns() {
            ChangeTracking::NotApplicable
        } else if let Err(reason) = table.require_heap_rows("Xmin") {
            ChangeTracking::Refused(reason)
        } else {
            ChangeTracking::Tracked
        };
        found.push(CatalogTable {
            table: table.to_common(),
            tracking,
            has_pages: table.has_pages() && source.database.facts.version >= 14_00_00,
            is_materialized: table.kind == table::TableKind::MaterializedView,
        });
    }
    Ok(found)
}

async fn tables(source: &Postgres) -> Result<Vec<Table>> {
    let platform = &source.database.facts.platform;
    let condition = format!(
        "{} AND {}",
        table::in_schemas(&source.config.schemas, platform),
        platform.users_relations()
    );
    Table::list(&source.database, &source.private_columns, &condition, |id| {
        source.settings.includes(id)
    })
    .await
}

fn is_xmin(source: &Postgres) -> bool {
    matches!(source.config.replication_method, ReplicationMethod::Xmin)
}

/// What `check` reports if the storage of every table hides its changes from the configured method.
pub(crate) async fn storage_problem(source: &Postgres) -> Result<Option<Error>> {
    let mode = match source.config.cdc() {
        Some(_) => "change data capture",
        None if is_xmin(source) => "Xmin",
        None => return Ok(None),
    };
    let tables = tables(source).await?;
    let mut first_refusal = None;
    for table in tables
        .iter()
        .filter(|table| table.is_readable && table.kind != table::TableKind::Derived)
    {
        match table.require_heap_rows(mode) {
            Ok(()) => return Ok(None),
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
        }
    }
    Ok(first_refusal.map(|refusal| refusal.context("No table can be followed")))
}

/// Says which grant the role lacks for a table, if the table still exists in the configured schemas.
pub(crate) async fn denial(source: &Postgres, id: &StreamId) -> Result<Option<String>> {
    let in_schemas = table::in_schemas(&source.config.schemas, &source.database.facts.platform);
    let condition = format!("{in_schemas} AND c.relname = {}", quote::text(&id.name));
    let tables = Table::list(&source.database, &source.private_columns, &condition, |found| {
        found == id
    })
    .await?;
    if tables.iter().all(|table| table.is_readable) {
        return Ok(None);
    }
    let role = source.database.query_one("SELECT current_user").await?;
    Ok(Some(format!(
        "permission denied. {}",
        table::grant_select(id, role.text(0))
    )))
}

/// Each table's rows, with those of its partitions and children. The running count covers a table that has
/// not been analysed yet.
const ESTIMATED_ROWS: &str = "
    WITH RECURSIVE tree(root, oid) AS (
        SELECT oid, oid FROM pg_class WHERE relkind IN ('r', 'p', 'm')
        UNION SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = oid)
    SELECT n.nspname, r.relname, sum(greatest(c.reltuples::int8, pg_stat_get_live_tuples(c.oid)))
    FROM tree JOIN pg_class c USING (oid) JOIN pg_class r ON r.oid = root
    JOIN pg_namespace n ON n.oid = r.relnamespace
    WHERE c.relkind <> 'p' GROUP BY 1, 2";

pub(crate) async fn estimated_rows(source: &Postgres) -> Result<HashMap<StreamId, u64>> {
    let mut estimates = HashMap::new();
    // A fork keeps its statistics in its own way.
    if source.database.facts.platform.fork.is_none() {
        for row in source.database.query(ESTIMATED_ROWS).await? {
            estimates.insert(StreamId::new(row.text(0), row.text(1)), row.parse(2)?);
        }
    }
    Ok(estimates)
}

/// Each partition or inheriting table with each of its ancestors, the topmost first.
const ANCESTORS: &str = "
    WITH RECURSIVE family(child, ancestor, depth) AS (
        SELECT inhrelid, inhparent, 1 FROM pg_inherits
        UNION SELECT child, inhparent, depth + 1 FROM family JOIN pg_inherits ON inhrelid = ancestor)
    SELECT n.nspname, c.relname, an.nspname, a.relname
    FROM family JOIN pg_class c ON c.oid = child JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_class a ON a.oid = ancestor JOIN pg_namespace an ON an.oid = a.relnamespace
    WHERE c.relkind IN ('r', 'p', 'f') AND has_schema_privilege(an.oid, 'USAGE')
      AND has_any_column_privilege(a.oid, 'SELECT')
    ORDER BY depth DESC";

/// Relations that every query fails on, and the views over them, each with the cause and the remedy.
const UNREADABLE: &str = "
    WITH RECURSIVE unreadable(relation, reason) AS (
        SELECT oid, format('%1$s has not been populated. Run: REFRESH MATERIALIZED VIEW %1$s;', oid::regclass)
        FROM pg_class WHERE relkind = 'm' AND NOT relispopulated
        UNION
        SELECT oid, format('%s is unlogged, so a standby lacks its rows. Read it from the primary.', oid::regclass)
        FROM pg_class WHERE relkind = 'r' AND relpersistence = 'u' AND pg_is_in_recovery()
        UNION
        SELECT objid, 'pg_stat_statements is not loaded. Add it to shared_preload_libraries.'
        FROM pg_depend JOIN pg_extension e ON refclassid = 'pg_extension'::regclass AND refobjid = e.oid
        WHERE classid = 'pg_class'::regclass AND extname = 'pg_stat_statements'
          AND current_setting('pg_stat_statements.max', true) IS NULL
        UNION
        SELECT v.oid, reason
        FROM unreadable JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = relation
        JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND objid = r.oid AND r.ev_type = '1'
        JOIN pg_class v ON v.oid = r.ev_class AND v.relkind = 'v')
    SELECT n.nspname, c.relname, reason
    FROM (SELECT * FROM unreadable
          UNION ALL
          SELECT ftrelid, format('the role has no user mapping for server %I. Create one with CREATE USER MAPPING.', srvname)
          FROM pg_foreign_table JOIN pg_foreign_server s ON s.oid = ftserver
          JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw AND fdwname = 'postgres_fdw'
          WHERE NOT EXISTS (SELECT FROM pg_user_mappings WHERE srvid = s.oid AND usename IN (current_user, 'public'))
         ) AS found
    JOIN pg_class c ON c.oid = relation JOIN pg_namespace n ON n.oid = c.relnamespace";

/// Marks the streams that are not read by default, and warns of any configured schema with no stream.
pub(crate) async fn annotate(source: &Postgres, streams: &mut [Stream]) -> Result<()> {
    for schema in &source.config.schemas {
        if !streams.is_empty()
            && !streams
                .iter()
                .any(|stream| stream.namespace.as_ref() == Some(schema))
        {
            log::warn!(
                "No stream was found in schema `{schema}`. Run `check` to see if it exists and may be read."
            );
        }
    }
    let mut offered: HashMap<_, _> = streams.iter_mut().map(|stream| (stream.id(), stream)).collect();
    for row in source.database.query(ANCESTORS).await? {
        let ancestor = StreamId::new(row.text(2), row.text(3));
        if offered.contains_key(&ancestor)
            && let Some(stream) = offered.get_mut(&StreamId::new(row.text(0), row.text(1)))
        {
            stream.part_of.push(ancestor);
        }
    }
    for row in source.database.query(UNREADABLE).await? {
        if let Some(stream) = offered.get_mut(&StreamId::new(row.text(0), row.text(1))) {
            stream.unreadable = Some(row.text(2).to_owned());
        }
    }
    Ok(())
}
