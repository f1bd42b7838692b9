//! The streams that a config defines by a SELECT.

use tidemark_protocol::{Error, Failure, Result, Settings, Stream, StreamId};

use crate::StreamOptions;

/// An entry under `streams` that has a `query`.
#[derive(Clone)]
pub struct QueryStream {
    /// The stream. It takes the place of a table with the same name.
    pub id: StreamId,
    /// The statement, without a closing semicolon.
    pub sql: String,
}

impl QueryStream {
    /// The name by which a query's columns are qualified.
    pub const ALIAS: &str = "tidemark_query";

    /// The config's queries. A name without a dot is put in `namespace`.
    pub fn list(settings: &Settings, namespace: Option<&str>) -> Result<Vec<Self>> {
        let mut queries: Vec<Self> = Vec::new();
        for entry in settings.stream_entries() {
            let Some(sql) = entry.options::<StreamOptions>()?.query else {
                continue;
            };
            crate::stream_options::require_no_nul("query", &sql)?;
            let name = &entry.name;
            let id = match (name.as_str().split_once('.'), namespace) {
                (Some((namespace, name)), _) => StreamId::new(namespace, name),
                (None, Some(namespace)) => StreamId::new(namespace, name.as_str()),
                (None, None) => StreamId::bare(name.as_str()),
            };
            if name.is_glob() || queries.iter().any(|query| query.id == id) {
                return Err(Error::config(format!(
                    "The entry `{name}` under `streams` has a `query`, so it needs a plain name of its own, such as \
                     `open_orders`."
                )));
            }
            let is_ending = |character: char| character == ';' || character.is_whitespace();
            let sql = sql.trim_end_matches(is_ending).to_owned();
            queries.push(Self { id, sql });
        }
        Ok(queries)
    }

    /// The query as it may follow `FROM`. The line break ends a comment in it.
    ///
    /// The server must have parsed both this and the query alone as one statement. Only then can the text neither
    /// close the parentheses nor add a statement.
    pub fn subquery(&self) -> String {
        format!("({}\n) AS {}", self.sql, Self::ALIAS)
    }

    /// Says that an error is about the query, and unless the error is transient, what a query must be.
    pub fn explain(error: Error) -> Error {
        match error.failure() {
            Failure::Transient => error.context("`query`"),
            _ => error.context("`query`, which must be one SELECT"),
        }
    }

    /// Fails if the result has no column, or two of one name.
    pub fn require_distinct_names(names: &[&str]) -> Result<()> {
        if names.is_empty() {
            return Err(Error::config("it selects no column. List some after SELECT."));
        }
        for (index, name) in names.iter().enumerate() {
            if names[..index].contains(name) {
                return Err(Error::config(format!(
                    "two of its columns are named `{name}`. Give one of them another name with AS."
                )));
            }
        }
        Ok(())
    }

    /// What `discover` offers for a query that the server has refused.
    pub fn refused(&self, error: &Error) -> Stream {
        let mut stream = Stream::new(self.id.clone(), []);
        stream.set_problem(error);
        stream
    }
}
