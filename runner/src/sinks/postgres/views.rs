//! Postgres changes no column's type while a view uses the column. So those views are dropped and created again,
//! in the transaction of the change.
//!
//! Nothing is dropped with CASCADE. A view that has more than this module restores is left alone, and the server
//! then refuses the change.

use serde::Deserialize;
use tidemark_postgres::quote;
use tidemark_protocol::Result;

use super::client::Client;
use super::names::TableName;

#[derive(Deserialize)]
struct View {
    name: String,
    /// The statements that bring back its query, options, owner, comments and grants.
    restore: Vec<String>,
}

/// Surrounds `statements`, which change the types of `columns`, with those that drop and restore the views.
pub(super) fn around(
    client: &mut Client,
    table: &TableName,
    columns: &[String],
    statements: String,
) -> Result<String> {
    if columns.is_empty() {
        return Ok(statements);
    }
    let (table, columns) = (quote::text(&table.quoted()), quote::texts(columns));
    let views: Vec<View> = client.query(&format!(
        "WITH RECURSIVE uses(view, relation, number) AS NOT MATERIALIZED (
           SELECT ev_class, refobjid, refobjsubid FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
           WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND ev_class <> refobjid),
         dependent(oid, depth) AS (
           SELECT view, 1 FROM uses JOIN pg_attribute ON (attrelid, attnum) = (relation, number)
           WHERE relation = {table}::regclass AND attname IN ({columns})
           UNION SELECT view, depth + 1 FROM dependent JOIN uses ON relation = oid WHERE depth < 100)
         SELECT json_build_object('name', name, 'restore',
           ARRAY[format('CREATE VIEW %s %s AS %s', name, 'WITH (' || array_to_string(reloptions, ', ') || ')',
                        pg_get_viewdef(c.oid)),
                 format('COMMENT ON VIEW %s IS %L', name, obj_description(c.oid, 'pg_class'))]
           || ARRAY(SELECT format('COMMENT ON COLUMN %s.%I IS %L', name, attname, col_description(c.oid, attnum))
                    FROM pg_attribute WHERE attrelid = c.oid AND col_description(c.oid, attnum) IS NOT NULL)
           || format('ALTER VIEW %s OWNER TO %s', name, relowner::regrole)
           || ARRAY(SELECT format('REVOKE ALL ON %s FROM %s', name, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
                    FROM pg_default_acl, aclexplode(defaclacl) WHERE defaclobjtype = 'r' GROUP BY grantee)
           || ARRAY(SELECT format('GRANT %s ON %s TO %s %s', privilege_type, name,
                                  coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'),
                                  CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
                    FROM aclexplode(coalesce(relacl, acldefault('r', relowner)))))
         FROM (SELECT oid, max(depth) AS depth FROM dependent GROUP BY oid) AS found JOIN pg_class c USING (oid),
              format('%s.%I', relnamespace::regnamespace, relname) AS name
         WHERE relkind = 'v' AND NOT relhastriggers
           AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND (attacl IS NOT NULL OR atthasdef))
           AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND rulename <> '_RETURN')
           AND NOT EXISTS (SELECT FROM pg_seclabel WHERE objoid = c.oid)
         ORDER BY depth"
    ))?;
    let mut sql: String = views
        .iter()
        .rev()
        .map(|view| format!("DROP VIEW {};", view.name))
        .collect();
    sql.push_str(&statements);
    for view in views {
        sql.push_str(&view.restore.join(";"));
        sql.push(';');
    }
    Ok(sql)
}
