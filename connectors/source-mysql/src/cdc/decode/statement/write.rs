//! Finds what a write may have reached, when the binlog has its statement in place of its rows.

use std::collections::BTreeSet;

use super::TableName;
use super::lexer::{Lexer, Token};
use super::tokens::Tokens;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Write {
    /// The tables or views that the statement writes.
    pub(crate) targets: Vec<TableName>,
    /// Whether the statement joins tables. `targets` then has every word that could name one of them.
    pub(crate) is_joined: bool,
    /// Every name before a parenthesis: stored functions, built-in functions and keywords.
    pub(crate) calls: BTreeSet<String>,
}

/// Returns `None` if the statement cannot write rows. `rest` holds its first tokens, and `beyond` yields the
/// others.
pub(super) fn parse(mut rest: Tokens<'_>, beyond: Lexer<'_>, schema: &str) -> Option<Write> {
    // MariaDB's ANALYZE runs the statement that follows it.
    if rest.skip(&["ANALYZE", "FORMAT"]) {
        rest.0 = rest.0.get(2..)?;
    }
    rest.skip(&["ANALYZE"]);
    let verb = rest.take()?;
    let mut write = Write::default();
    while rest.skip_any(&[
        "LOW_PRIORITY",
        "DELAYED",
        "HIGH_PRIORITY",
        "QUICK",
        "IGNORE",
        "INTO",
        "FROM",
    ]) {}
    if verb.is_any(&["INSERT", "REPLACE"]) {
        write.targets.extend(rest.table(schema));
    } else if verb.is("LOAD") {
        rest = rest.after("TABLE")?;
        write.targets.extend(rest.table(schema));
    } else if verb.is_any(&["UPDATE", "DELETE", "WITH"]) {
        // The tables that are written come before these words, unless a subquery comes first.
        let end = rest
            .0
            .iter()
            .position(|token| token.is_any(&["SET", "WHERE", "SELECT", "ORDER", "LIMIT"]));
        let end = end
            .filter(|end| !rest.0[*end].is("SELECT"))
            .unwrap_or(rest.0.len());
        let mut tables = Tokens(&rest.0[..end]);
        write.targets.extend(tables.table(schema));
        tables.skip(&["AS"]);
        // A single remaining token is an alias, and more than one is a join.
        write.is_joined = tables.0.len() > 1;
        while write.is_joined && !tables.0.is_empty() {
            write.targets.extend(tables.table(schema));
        }
    } else if verb.is("CREATE") {
        rest = rest.after("SELECT")?;
    } else if !verb.is_any(&["SELECT", "DO"]) {
        return None;
    }
    write.calls = calls(rest.0.iter().cloned().chain(beyond));
    Some(write)
}

/// Each name that a parenthesis follows, with its schema if it has one.
fn calls(tokens: impl Iterator<Item = Token>) -> BTreeSet<String> {
    let mut calls = BTreeSet::new();
    let mut name = String::new();
    for token in tokens {
        match token {
            Token::Mark('(') if !name.is_empty() => {
                calls.insert(std::mem::take(&mut name));
            }
            Token::Mark('.') => name.push('.'),
            Token::Word(word) | Token::QuotedName(word) if name.ends_with('.') => name += &word,
            Token::Word(word) => name = word,
            // In quotes, even a keyword can be a stored function's name.
            Token::QuotedName(quoted) => name = crate::quote::name(&quoted),
            Token::Text(_) | Token::Mark(_) => name.clear(),
        }
    }
    calls
}
