//! Finds the tables that a view's query reads.
//!
//! A view must qualify each table with its dataset, so an unqualified name refers to a `WITH` query. A dotted
//! name in a `FROM` clause is a table unless it starts with an alias in scope, as `o.lines` does in `FROM
//! shop.orders o, o.lines`.

use std::collections::BTreeSet;

use super::tokens::{Token, tokens};

/// Keywords that end a `FROM` clause.
const AFTER_FROM: &[&str] = &[
    "WHERE",
    "GROUP",
    "HAVING",
    "QUALIFY",
    "WINDOW",
    "ORDER",
    "LIMIT",
    "UNION",
    "INTERSECT",
    "EXCEPT",
];
/// Other keywords that can follow a table, and so are not its alias.
const NOT_ALIASES: &[&str] = &[
    "ON",
    "USING",
    "INNER",
    "LEFT",
    "RIGHT",
    "FULL",
    "CROSS",
    "FOR",
    "WITH",
    "TABLESAMPLE",
    "PIVOT",
    "UNPIVOT",
];

/// The aliases of one `SELECT`.
#[derive(Default)]
struct Scope<'a> {
    aliases: Vec<&'a str>,
    outer: Option<usize>,
}

/// What the next name would be.
#[derive(Clone, Copy, Default, PartialEq)]
enum Expected {
    #[default]
    Nothing,
    Source,
    Alias,
}

/// The parser's state within one pair of brackets.
#[derive(Default)]
struct Level {
    scope: usize,
    /// The scope whose aliases a query that starts here can see.
    outer: Option<usize>,
    /// Whether a query has started here. If not, a `FROM` belongs to a function such as `EXTRACT`.
    is_query: bool,
    is_in_from: bool,
    expected: Expected,
}

#[derive(Default)]
struct Parser<'a> {
    scopes: Vec<Scope<'a>>,
    level: Level,
    enclosing: Vec<Level>,
    /// Paths that may be tables, each with its scope. They are resolved at the end, because a select list
    /// comes before the aliases that it uses.
    paths: Vec<(&'a [&'a str], usize)>,
}

/// The tables that `sql` reads, each as project, dataset and table. `project` is the view's own project.
pub(super) fn sources(sql: &str, is_legacy: bool, project: &str) -> BTreeSet<[String; 3]> {
    let sql = if is_legacy {
        sql.replace(['[', ']'], "`")
    } else {
        sql.to_owned()
    };
    let tokens = tokens(&sql);
    let mut parser = Parser {
        scopes: vec![Scope::default()],
        ..Parser::default()
    };
    for (index, token) in tokens.iter().enumerate() {
        parser.step(tokens[..index].last(), token, tokens.get(index + 1));
    }
    let tables = parser.paths.iter().filter(|(parts, scope)| {
        let mut outer =
            std::iter::successors(parser.scopes[*scope].outer, |scope| parser.scopes[*scope].outer);
        !outer.any(|scope| parser.has_alias(scope, parts[0]))
    });
    tables
        .filter_map(|(parts, _)| table(&parts.join("."), project))
        .collect()
}

impl<'a> Parser<'a> {
    fn step(&mut self, previous: Option<&Token>, token: &'a Token<'a>, next: Option<&Token>) {
        let expected = std::mem::take(&mut self.level.expected);
        let is_first = matches!(previous, None | Some(Token::Symbol('(')));
        match token {
            Token::Symbol('(' | '[') => self.open(expected),
            Token::Symbol(')' | ']') => self.level = self.enclosing.pop().unwrap_or_default(),
            Token::Symbol(',') if self.level.is_in_from => self.level.expected = Expected::Source,
            Token::Symbol('|') if next == Some(&Token::Symbol('>')) => self.level.is_in_from = false,
            Token::Symbol(_) => {}
            // A word after a dot is a field, even if it is also a keyword.
            _ if previous == Some(&Token::Symbol('.')) => {}
            _ if token.is_any(&["SELECT"]) => self.start_query(),
            _ if token.is_any(&["FROM"]) => {
                if is_first {
                    self.start_query();
                }
                if self.level.is_query && !previous.is_some_and(|word| word.is_any(&["DISTINCT"])) {
                    self.level.is_in_from = true;
                    self.level.expected = Expected::Source;
                }
            }
            _ if token.is_any(&["JOIN"]) => self.level.expected = Expected::Source,
            // The argument of a table function.
            _ if token.is_any(&["TABLE"]) && !self.level.is_query => self.level.expected = Expected::Source,
            _ if token.is_any(AFTER_FROM) || (is_first && token.is_any(&["WITH"])) => {
                self.level.is_in_from = false
            }
            _ if token.is_any(&["AS"]) => self.level.expected = expected,
            _ if token.is_any(NOT_ALIASES) => {}
            Token::Path { parts, .. } => match expected {
                Expected::Source => self.source(parts, next),
                Expected::Alias => self.scopes[self.level.scope].aliases.push(parts[0]),
                Expected::Nothing => {}
            },
        }
    }

    fn open(&mut self, expected: Expected) {
        let scope = self.level.scope;
        let is_source = expected == Expected::Source;
        // A subquery in `FROM` does not see the aliases beside it.
        let outer = if is_source {
            self.scopes[scope].outer
        } else {
            Some(scope)
        };
        let expected_inside = if is_source {
            Expected::Source
        } else {
            Expected::Nothing
        };
        if expected != Expected::Nothing {
            self.level.expected = Expected::Alias;
        }
        let inner = Level {
            scope,
            outer,
            is_query: false,
            is_in_from: is_source,
            expected: expected_inside,
        };
        self.enclosing.push(std::mem::replace(&mut self.level, inner));
    }

    fn start_query(&mut self) {
        self.scopes.push(Scope {
            aliases: Vec::new(),
            outer: self.level.outer,
        });
        self.level = Level {
            scope: self.scopes.len() - 1,
            outer: self.level.outer,
            is_query: true,
            ..Level::default()
        };
    }

    fn source(&mut self, parts: &'a [&'a str], next: Option<&Token>) {
        self.level.expected = Expected::Alias;
        let is_function_or_wildcard = matches!(next, Some(Token::Symbol('(' | '*')));
        if is_function_or_wildcard {
            return;
        }
        if !self.has_alias(self.level.scope, parts[0]) {
            self.paths.push((parts, self.level.scope));
        }
        let has_own_alias = next.is_some_and(|next| {
            matches!(next, Token::Path { .. })
                && ![AFTER_FROM, NOT_ALIASES, &["JOIN"]]
                    .iter()
                    .any(|words| next.is_any(words))
        });
        // Without an alias, the last part of the path serves as one.
        if !has_own_alias {
            self.scopes[self.level.scope]
                .aliases
                .extend(parts.last().and_then(|last| last.rsplit('.').next()));
        }
    }

    fn has_alias(&self, scope: usize, name: &str) -> bool {
        self.scopes[scope]
            .aliases
            .iter()
            .any(|alias| alias.eq_ignore_ascii_case(name))
    }
}

/// Splits from the right, since a project may be called `example.com:shop`.
fn table(path: &str, own_project: &str) -> Option<[String; 3]> {
    let (qualifier, table) = path.rsplit_once('.')?;
    let (project, dataset) = qualifier
        .rsplit_once(['.', ':'])
        .unwrap_or((own_project, qualifier));
    // Legacy SQL can add a partition or a time.
    let table = table.split(['$', '@']).next()?;
    let is_asset = !table.ends_with('*') && !table.starts_with("__TABLES") && dataset != "INFORMATION_SCHEMA";
    is_asset.then(|| [project, dataset, table].map(String::from))
}

#[cfg(test)]
mod tests {
    use super::sources;

    fn found(sql: &str, is_legacy: bool) -> String {
        sources(sql, is_legacy, "p")
            .iter()
            .map(|parts| parts.join("/"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn only_tables_are_sources() {
        for (sql, expected) in [
            (
                "select * from d.a, `q.d.b` x join `q`.d.`c c` on x.i in (1, d.f), d.e",
                "p/d/a p/d/e q/d/b q/d/c c",
            ),
            (
                "SELECT 1. FROM my-project-1.d.a JOIN `x.com:q.d.b` USING (i, j)",
                "my-project-1/d/a x.com:q/d/b",
            ),
            (
                "SELECT 'FROM d.x\\'', '''it's FROM d.y''' -- FROM d.z\n/* FROM d.w */ FROM d.a # , d.v",
                "p/d/a",
            ),
            (
                "WITH d AS (SELECT * FROM d.a), e AS (SELECT * FROM d.b) SELECT * FROM d, e, d.items",
                "p/d/a p/d/b",
            ),
            (
                "SELECT EXTRACT(DAY FROM s.at), s.a IS DISTINCT FROM s.b FROM d.a ORDER BY s.a, s.b",
                "p/d/a",
            ),
            (
                "SELECT (SELECT 1 FROM o.lines) FROM d.a AS o, o.tags, UNNEST(o.x) u, u.y",
                "p/d/a",
            ),
            (
                "SELECT * FROM d.d UNION ALL SELECT * FROM d.b d, (SELECT * FROM d.c) s, s.x",
                "p/d/b p/d/c p/d/d",
            ),
            (
                "SELECT * FROM (d.a JOIN d.b ON true), (WITH c AS (SELECT 1) SELECT s.x, s.y FROM c)",
                "p/d/a p/d/b",
            ),
            (
                "SELECT * FROM d.f(1), ML.PREDICT(MODEL d.m, TABLE d.a), `d.log_*`, d.INFORMATION_SCHEMA.TABLES",
                "p/d/a",
            ),
            ("FROM d.a |> JOIN d.b USING (i) |> EXTEND s.x, s.y", "p/d/a p/d/b"),
        ] {
            assert_eq!(found(sql, false), expected, "{sql}");
        }
        assert_eq!(
            found("SELECT * FROM [q:d.a$20240101], [d.b]", true),
            "p/d/b q/d/a"
        );
    }

    #[test]
    fn random_text_yields_only_tables_that_it_names() {
        let pieces = [
            "SELECT ", " FROM ", " d.a ", "(", ")", "`", "'", "\\", ".", ",", "é", "-", "/*", "\n", " AS ",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let sql: String = (0..rng.usize(..20))
                .map(|_| pieces[rng.usize(..pieces.len())])
                .collect();
            assert!(
                sources(&sql, false, "p")
                    .iter()
                    .all(|[.., table]| sql.contains(table)),
                "{sql}"
            );
        }
    }
}
