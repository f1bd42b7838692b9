//! Lists the problems that keep the role from reading the configured schemas, for `check`.

use tidemark_protocol::{Error, Result, StreamId};
use tidemark_sql::CatalogTable;

use crate::source::Postgres;
use crate::table::{self, READABLE_KINDS};
use crate::{cdc, discover, quote};

pub(crate) async fn problems(source: &Postgres, tables: &[CatalogTable]) -> Result<Vec<Error>> {
    let Postgres { config, database, .. } = source;
    let role = quote::name(database.query_one("SELECT current_user").await?.text(0));
    let sql = format!(
        "SELECT n.nspname, has_schema_privilege(n.oid, 'USAGE'), c.relname, has_any_column_privilege(c.oid, 'SELECT')
         FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relkind IN {READABLE_KINDS}
         WHERE {} ORDER BY 1",
        table::in_schemas(&config.schemas, &database.facts.platform)
    );
    let rows = database.query(&sql).await?;
    let mut problems = Vec::new();
    for schema in config
        .schemas
        .iter()
        .filter(|schema| !rows.iter().any(|row| row.text(0) == *schema))
    {
        problems.push(format!(
            "Schema {} does not exist in database {}. Fix `schemas`; its names are case-sensitive.",
            quote::name(schema),
            config.connection.database
        ));
    }
    let mut denials = Vec::new();
    let mut can_read_any = false;
    for rows in rows.chunk_by(|left, right| left.text(0) == right.text(0)) {
        let included = rows.iter().filter(|row| {
            row.get(2)
                .is_some_and(|name| source.settings.includes(&StreamId::new(row.text(0), name)))
        });
        let selectable: Vec<_> = included.map(|row| row.flag(3)).collect();
        let schema = quote::name(rows[0].text(0));
        let is_usable = rows[0].flag(1);
        can_read_any |= is_usable && selectable.contains(&true);
        if !is_usable {
            denials.push(format!(
                "The role may not use schema {schema}. Run: GRANT USAGE ON SCHEMA {schema} TO {role};"
            ));
        }
        if !selectable.is_empty() && !selectable.contains(&true) {
            denials.push(format!(
                "The role may read no table in schema {schema}. Run: GRANT SELECT ON ALL TABLES IN SCHEMA \
                 {schema} TO {role};"
            ));
        }
    }
    // If no schemas are listed, an unreadable schema is a problem only when nothing else can be read.
    if config.check_privileges && (!config.schemas.is_empty() || !can_read_any) {
        problems.append(&mut denials);
    }
    if problems.is_empty() && !can_read_any {
        log::warn!("No table would be discovered. Check `database`, `schemas`, `include` and `exclude`.");
    }
    let mut problems: Vec<_> = problems.into_iter().map(Error::config).collect();
    problems.extend(discover::storage_problem(source).await?);
    if let Some(cdc) = config.cdc() {
        problems.extend(cdc::problems(source, cdc, tables).await?);
    }
    Ok(problems)
}
