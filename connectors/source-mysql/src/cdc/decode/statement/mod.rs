//! Finds what a logged statement does to which tables.
//!
//! The server accepted the statement, so nothing here checks its syntax. An `ALTER TABLE` with a clause on columns that
//! is not understood counts as replacing its table, which costs a snapshot and never shifts a value.

mod alter;
mod definition;
mod lexer;
#[cfg(test)]
mod tests;
mod tokens;
mod write;

pub(crate) use alter::{Alter, Edit};
pub(crate) use definition::{Definition, Position};
pub(crate) use lexer::{Dialect, Lexer, Token};
use tokens::Tokens;
pub(crate) use write::Write;

use crate::cdc::layout::Declared;

/// Only the values of a large write lie beyond.
const MOST_TOKENS: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    pub(crate) schema: String,
    pub(crate) table: String,
}

/// What a statement does to a table.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    /// Rows went that the binlog does not name.
    Emptied,
    /// It has other rows, and the same columns.
    Refilled,
    Dropped,
    /// It is a new table, whose columns may be known.
    Created(Option<Vec<Declared>>),
    /// It is a new table with the columns of this one, by `LIKE` or by a rename.
    CopyOf(Name),
    Altered(Alter),
}

#[derive(Default)]
pub(crate) struct Statement {
    /// In the order in which they take place.
    pub(crate) effects: Vec<(Name, Effect)>,
    pub(crate) dropped_schema: Option<String>,
    pub(crate) drops_trigger: bool,
    pub(crate) write: Option<Write>,
}

impl Statement {
    /// `schema` is the one that the statement ran in.
    pub(crate) fn parse(sql: &str, schema: &str, dialect: Dialect) -> Self {
        let mut lexer = Lexer::new(sql, dialect);
        let tokens: Vec<_> = lexer.by_ref().take(MOST_TOKENS).collect();
        let (mut rest, mut statement) = (Tokens(&tokens), Self::default());
        // MariaDB's `SET STATEMENT a = 1 FOR …`.
        if rest.skip(&["SET", "STATEMENT"]) {
            rest.0 = rest
                .0
                .splitn(2, |token| token.is("FOR"))
                .nth(1)
                .unwrap_or_default();
        }
        let whole = rest;
        if rest.skip(&["CREATE"]) {
            let replaces = rest.skip(&["OR", "REPLACE"]);
            let is_temporary = rest.skip(&["TEMPORARY"]);
            if rest.skip(&["TABLE"]) {
                statement
                    .effects
                    .extend(created(rest, schema, dialect).filter(|_| !is_temporary));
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

/// Takes what follows `CREATE TABLE`.
fn created(mut rest: Tokens<'_>, schema: &str, dialect: Dialect) -> Option<(Name, Effect)> {
    // MySQL logs this even if the table exists. If it does not, the statement that removed it has told of that.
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
    let columns = body.items().filter(|item| !alter::is_no_column(*item));
    let columns: Option<_> = columns
        .map(|item| Some(Definition::parse(item, dialect)?.column))
        .collect();
    Some((table, Effect::Created(columns.filter(|_| !has_query))))
}

/// The effects of `TRUNCATE`, `DROP`, `RENAME` and `ALTER`.
fn table_effects(mut rest: Tokens<'_>, schema: &str, mut dialect: Dialect) -> Option<Vec<(Name, Effect)>> {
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
