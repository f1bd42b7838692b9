//! Finds what a logged statement does to which tables.
//!
//! The server accepted the statement, so nothing here checks its syntax. An `ALTER TABLE` with a clause on
//! columns that is not understood counts as replacing its table, which costs a snapshot and never shifts a
//! value.

mod alter;
mod definition;
mod lexer;
#[cfg(test)]
mod tests;
mod tokens;
mod write;

pub(crate) use alter::{Alter, Edit};
pub(crate) use definition::{ColumnPosition, Definition};
pub(crate) use lexer::{Dialect, Lexer, Token};
use tokens::Tokens;
pub(crate) use write::Write;

use crate::cdc::layout::DeclaredColumn;

/// Bounds the memory for one statement. Only the values of a large write come after this many tokens.
const MAX_TOKENS: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TableName {
    pub(crate) schema: String,
    pub(crate) table: String,
}

/// What a statement does to a table.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    /// Rows were removed, and the binlog does not list them.
    Emptied,
    /// The table has other rows, and the same columns.
    Refilled,
    Dropped,
    /// The table is new. Its columns are given if the statement shows them.
    Created(Option<Vec<DeclaredColumn>>),
    /// The table is new, and has the columns of the named table through `LIKE` or a rename.
    CopyOf(TableName),
    Altered(Alter),
}

#[derive(Default)]
pub(crate) struct Statement {
    /// The effects, in the order in which they happen.
    pub(crate) effects: Vec<(TableName, Effect)>,
    pub(crate) dropped_schema: Option<String>,
    pub(crate) drops_trigger: bool,
    pub(crate) write: Option<Write>,
}

impl Statement {
    /// `schema` is the one that the statement ran in.
    pub(crate) fn parse(sql: &str, schema: &str, dialect: Dialect) -> Self {
        let mut lexer = Lexer::new(sql, dialect);
        let tokens: Vec<_> = lexer.by_ref().take(MAX_TOKENS).collect();
        let mut rest = Tokens(&tokens);
        let mut statement = Self::default();
        // MariaDB's `SET STATEMENT a = 1 FOR …`.
        if rest.skip(&["SET", "STATEMENT"]) {
            rest = rest.after("FOR").unwrap_or(Tokens(&[]));
        }
        let whole = rest;
        if rest.skip(&["CREATE"]) {
            let replaces = rest.skip(&["OR", "REPLACE"]);
            let is_temporary = rest.skip(&["TEMPORARY"]);
            if rest.skip(&["TABLE"]) {
                if !is_temporary {
                    statement.effects.extend(created(rest, schema, dialect));
                }
                statement.write = write::parse(whole, lexer, schema);
            } else if replaces && rest.skip_any(&["DATABASE", "SCHEMA"]) {
                statement.dropped_schema = rest.name();
            }
        } else if rest.skip(&["DROP", "DATABASE"]) || rest.skip(&["DROP", "SCHEMA"]) {
            rest.skip(&["IF", "EXISTS"]);
            statement.dropped_schema = rest.name();
        } else if rest.skip(&["DROP", "TRIGGER"]) {
            statement.drops_trigger = true;
        } else {
            statement.effects = table_effects(rest, schema, dialect).unwrap_or_default();
            statement.write = write::parse(whole, lexer, schema);
        }
        statement
    }
}

/// Parses what follows `CREATE TABLE`.
fn created(mut rest: Tokens<'_>, schema: &str, dialect: Dialect) -> Option<(TableName, Effect)> {
    // MySQL logs `IF NOT EXISTS` even when the table exists. If a followed table did not exist, the statement
    // that removed it has already caused a new snapshot.
    if rest.skip(&["IF", "NOT", "EXISTS"]) {
        return None;
    }
    let table = rest.table(schema)?;
    let mut body = rest.parenthesized().unwrap_or(rest);
    if body.skip(&["LIKE"]) {
        return Some((table, Effect::CopyOf(body.table(schema)?)));
    }
    let has_query = body
        .0
        .iter()
        .chain(rest.0)
        .any(|token| token.is_any(&["SELECT", "TABLE"]));
    let columns = body.items().filter(|item| !alter::is_not_a_column(*item));
    let columns: Option<_> = columns
        .map(|item| Some(Definition::parse(item, dialect)?.column))
        .collect();
    Some((table, Effect::Created(columns.filter(|_| !has_query))))
}

/// The effects of `TRUNCATE`, `DROP`, `RENAME` and `ALTER`.
fn table_effects(
    mut rest: Tokens<'_>,
    schema: &str,
    mut dialect: Dialect,
) -> Option<Vec<(TableName, Effect)>> {
    let verb = rest.take()?;
    rest.skip(&["ONLINE"]);
    let ignores_errors = rest.skip(&["IGNORE"]);
    if !rest.skip_any(&["TABLE", "TABLES"]) && !verb.is("TRUNCATE") {
        return None;
    }
    rest.skip(&["IF", "EXISTS"]);
    let mut effects = Vec::new();
    if verb.is("TRUNCATE") {
        effects.push((rest.table(schema)?, Effect::Emptied));
    } else if verb.is("DROP") {
        effects.extend(
            rest.items()
                .filter_map(|mut item| Some((item.table(schema)?, Effect::Dropped))),
        );
    } else if verb.is("RENAME") {
        for mut item in rest.items() {
            let old_name = item.table(schema)?;
            item.skip_wait();
            item.skip(&["TO"]);
            effects.extend([
                (item.table(schema)?, Effect::CopyOf(old_name.clone())),
                (old_name, Effect::Dropped),
            ]);
        }
    } else if verb.is("ALTER") {
        let table = rest.table(schema)?;
        rest.skip_wait();
        if ignores_errors {
            dialect.sql_mode &= !Dialect::STRICT;
            effects.push((table.clone(), Effect::Emptied));
        }
        effects.extend(
            alter::effects(&table, rest, schema, dialect).unwrap_or(vec![(table, Effect::Created(None))]),
        );
    }
    Some(effects)
}
