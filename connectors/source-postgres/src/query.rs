//! Describes a stream's `query` as if it were a view.
//!
//! The text is the user's, so it reaches the server's simple protocol only after the extended one, which takes a
//! single statement, has parsed it both alone and in parentheses. Every transaction is read-only.

use tidemark_protocol::{Error, Result};
use tidemark_table::{PrivateColumns, QueryStream};

use crate::database::{Database, Row, Transaction};
use crate::table::{Column, Table};
use crate::types::{Oid, Types};

/// `discover` describes every query, so a locked table must not stop it for long.
const LOCK_WAIT: &str = "SET LOCAL lock_timeout = '2s'";

/// Planning a query locks every relation that it reads, at any depth.
const LOCKED_RELATIONS: &str = "
    SELECT c.oid, c.relkind <> 'v' AND c.relrowsecurity AND row_security_active(c.oid),
        concat(c.oid, ':', c.relfilenode, CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END)
    FROM pg_class c
    WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
        AND c.oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation')
    ORDER BY 1";

/// What a [`Table`] that is a query has in place of a relation.
#[derive(Clone)]
pub(crate) struct Query {
    pub(crate) stream: QueryStream,
    /// The tables and views that the query reads.
    pub(crate) relations: Vec<Oid>,
    /// Changes when one of those is replaced, rewritten or defined anew.
    pub(crate) relation_versions: String,
}

/// Has the server parse and plan a query, after the statement `setting`. Fails unless it is one SELECT.
pub(crate) async fn check_statement(database: &Database, query: &QueryStream, setting: &str) -> Result<()> {
    begin_checked(database, query, setting).await?.finish().await;
    Ok(())
}

async fn begin_checked(database: &Database, query: &QueryStream, setting: &str) -> Result<Transaction> {
    let mut transaction = database.begin().await?;
    transaction.queue(setting);
    for statement in [
        format!("SELECT FROM {} LIMIT 0", query.subquery()),
        format!("EXPLAIN (COSTS off) {}", query.sql),
    ] {
        transaction.execute_one(&statement).await?;
    }
    Ok(transaction)
}

pub(crate) async fn describe(
    database: &Database,
    query: &QueryStream,
    private: &PrivateColumns,
) -> Result<Table> {
    let described = describe_checked(database, query, private).await;
    described.map_err(QueryStream::explain)
}

async fn describe_checked(
    database: &Database,
    query: &QueryStream,
    private: &PrivateColumns,
) -> Result<Table> {
    let mut transaction = begin_checked(database, query, LOCK_WAIT).await?;
    let nulls = transaction.query(&null_row_query(query)).await?.pop();
    let nulls = nulls.ok_or_else(|| Error::system("The server did not describe a query"))?;
    let mut relations = Vec::new();
    if database.facts.platform.fork.is_none() {
        relations = transaction.query(LOCKED_RELATIONS).await?;
    }
    transaction.finish().await;

    let names: Vec<_> = nulls
        .columns()
        .iter()
        .map(|column| column.name.as_str())
        .collect();
    QueryStream::require_distinct_names(&names)?;
    let query = Query {
        stream: query.clone(),
        relations: relations.iter().map(|row| row.parse(0)).collect::<Result<_>>()?,
        relation_versions: relations.iter().map(|row| row.text(2)).collect(),
    };
    let has_row_security = relations.iter().any(|row| row.flag(1));
    let columns = columns(database, &nulls).await?;
    Ok(Table::of_query(query, columns, has_row_security, private))
}

/// A statement that returns one row of NULLs in the query's columns, and runs nothing of the query. A reply
/// describes a result's columns only with a row.
pub(crate) fn null_row_query(query: &QueryStream) -> String {
    format!(
        "SELECT nothing.* FROM (SELECT) AS one LEFT JOIN (SELECT * FROM {} LIMIT 0) AS nothing ON true",
        query.subquery()
    )
}

/// The type of each of a row's columns.
pub(crate) fn type_oids(row: &Row) -> Vec<Oid> {
    row.columns().iter().map(|column| column.type_oid).collect()
}

/// For a column that comes straight from a table, the catalog has its collation and its type's modifier, such as a
/// numeric's precision.
async fn columns(database: &Database, nulls: &Row) -> Result<Vec<Column>> {
    let type_oids = type_oids(nulls);
    let mut origins = Vec::new();
    for (index, (column, type_oid)) in nulls.columns().iter().zip(&type_oids).enumerate() {
        let (relation, number) = (column.relation, column.number);
        origins.push(format!("({index}, {type_oid}::oid, {relation}::oid, {number})"));
    }
    let sql = format!(
        "SELECT coalesce(atttypmod, -1), coalesce(attcollation, typcollation), format_type(t.oid, atttypmod)
         FROM (VALUES {}) AS origin(place, type, relation, number) JOIN pg_type t ON t.oid = type
            LEFT JOIN pg_attribute ON (attrelid, attnum, atttypid) = (relation, number, type)
         ORDER BY place",
        origins.join(", ")
    );
    let details = database.query(&sql).await?;
    if details.len() != type_oids.len() {
        return Err(Error::transient(
            "one of its types was dropped meanwhile. Run the sync again.",
        ));
    }
    let types = Types::load(database, type_oids.iter().copied().collect()).await?;
    let mut columns = Vec::new();
    for (index, (column, row)) in nulls.columns().iter().zip(details).enumerate() {
        columns.push(Column {
            name: column.name.clone(),
            number: index as i16 + 1,
            type_oid: type_oids[index],
            type_name: row.text(2).to_owned(),
            collation: row.parse(1)?,
            data_type: types.resolve(type_oids[index], row.parse(0)?),
            is_nullable: true,
            is_readable: true,
        });
    }
    Ok(columns)
}
