//! Leaves columns out of a stream, or hashes them.
//!
//! No private value leaks, because each [`Column`](crate::Column) carries its [`Privacy`] from the moment that its
//! table is described. A column that is left out is never selected, and never cuts a read into chunks. A hashed
//! value is replaced as it is encoded, and is encrypted where a state must hold it. Neither kind can be a cursor.
//!
//! A setting that has no effect would leak too. So a name that matches no column, and an entry that matches no
//! table, are errors.

mod key;
#[cfg(test)]
mod tests;

use globset::GlobBuilder;
pub use key::HashKey;
use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::{Error, NamePattern, Result, Secret, Settings, StreamId, did_you_mean};

use crate::Table;

// A doc comment here would replace the description of the connector.
#[derive(Default, Deserialize, JsonSchema)]
pub struct HashKeyConfig {
    /// The secret key of the hashes that `hash_columns` asks for. Use a long random text, and keep it: another
    /// key gives other hashes.
    #[schemars(title = "Hash key", extend("group" = "sync"))]
    hash_key: Option<Secret>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ColumnLists {
    /// Send only these columns. Names may be globs.
    #[schemars(title = "Columns", extend("guards_data" = true))]
    columns: Vec<String>,
    /// Leave these columns out. Names may be globs.
    #[schemars(title = "Exclude columns", extend("guards_data" = true, "examples" = ["password_hash"]))]
    exclude_columns: Vec<String>,
    /// Send the HMAC-SHA-256 of these columns' values in their place. It needs `hash_key`.
    #[schemars(title = "Hash columns", extend("guards_data" = true, "examples" = ["email"]))]
    hash_columns: Vec<String>,
}

/// What a stream shows of a column.
#[derive(Clone, Debug, Default)]
pub enum Privacy {
    /// Its values.
    #[default]
    Plain,
    /// The hashes of its values.
    Hashed(HashKey),
    /// Nothing.
    LeftOut,
}

/// The column lists of every entry under `streams`.
#[derive(Clone, Default)]
pub struct PrivateColumns {
    entries: Vec<Entry>,
    key: Option<HashKey>,
}

#[derive(Clone)]
struct Entry {
    streams: NamePattern,
    names: Vec<ColumnName>,
}

#[derive(Clone)]
struct ColumnName {
    list: List,
    text: String,
    glob: Option<globset::GlobMatcher>,
}

#[derive(Clone, Copy, PartialEq)]
enum List {
    Only,
    Exclude,
    Hash,
}

impl PrivateColumns {
    /// Reads the lists from the config.
    pub fn new(config: &HashKeyConfig, settings: &Settings) -> Result<Self> {
        let key = config
            .hash_key
            .as_ref()
            .map(|secret| HashKey::new(secret.expose()));
        let mut entries = Vec::new();
        for entry in settings.stream_entries() {
            let lists: ColumnLists = entry.options()?;
            if !lists.hash_columns.is_empty() && key.is_none() {
                return Err(Error::config(
                    "`hash_columns` needs a `hash_key`, or anyone could find the values by hashing guesses. Set it to \
                     a long random text, at the top level of the source's config.",
                ));
            }
            let mut names = Vec::new();
            for (list, texts) in [
                (List::Only, lists.columns),
                (List::Exclude, lists.exclude_columns),
                (List::Hash, lists.hash_columns),
            ] {
                names.extend(texts.into_iter().map(|text| ColumnName::new(list, text)));
            }
            if !names.is_empty() {
                let streams = entry.name.clone();
                entries.push(Entry { streams, names });
            }
        }
        Ok(Self { entries, key })
    }

    /// The lists that apply to one stream.
    #[must_use]
    pub fn of(&self, stream: &StreamId) -> Self {
        let entries = self.entries.iter().filter(|entry| entry.streams.matches(stream));
        Self {
            entries: entries.cloned().collect(),
            key: self.key.clone(),
        }
    }

    /// Whether no entry has a list.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Marks the private columns of a table. The lists of all entries add up, so none undoes another.
    pub fn apply(&self, table: &mut Table) {
        let entries = self
            .entries
            .iter()
            .filter(|entry| entry.streams.matches(&table.id));
        let entries: Vec<_> = entries.collect();
        for column in &mut table.columns {
            let is_in = |list| entries.iter().any(|entry| entry.lists(list, &column.name));
            let is_allowed = entries.iter().all(|entry| entry.allows(&column.name));
            column.privacy = match &self.key {
                _ if !is_allowed || is_in(List::Exclude) => Privacy::LeftOut,
                Some(key) if is_in(List::Hash) => Privacy::Hashed(key.clone()),
                _ => Privacy::Plain,
            };
        }
        if table
            .columns_at(&table.paging_key)
            .any(|column| column.is_left_out())
        {
            table.paging_key.clear();
        }
    }

    /// Fails if an entry that names this table lists a column that the table lacks, or if no column is left.
    pub fn verify(&self, table: &Table) -> Result<()> {
        for entry in self.entries.iter().filter(|entry| entry.streams.names(&table.id)) {
            entry.require_columns(&[table], "it has")?;
        }
        if !table.columns.is_empty() && table.columns.iter().all(|column| column.is_left_out()) {
            return Err(Error::config(
                "`columns` and `exclude_columns` leave none of its columns. Change them, or leave the stream out.",
            ));
        }
        Ok(())
    }

    /// Whether [`verify`](Self::verify) alone shows, for these streams, that every entry has an effect.
    pub fn are_all_named_by(&self, streams: &[StreamId]) -> bool {
        let is_used = |entry: &Entry| streams.iter().any(|stream| entry.streams.names(stream));
        self.entries.iter().all(is_used)
    }

    /// Fails if an entry applies to none of the source's tables, or a glob's entry lists a column that none of its
    /// tables has. The column may then be in a table that the entry was meant for. `undescribed` are the streams
    /// whose columns are not known.
    pub fn verify_entries(
        &self,
        tables: &[&Table],
        undescribed: &[StreamId],
        settings: &Settings,
    ) -> Result<()> {
        for entry in &self.entries {
            let name = &entry.streams;
            if undescribed.iter().any(|stream| name.names(stream)) {
                continue;
            }
            let matching: Vec<_> = tables
                .iter()
                .copied()
                .filter(|table| name.matches(&table.id))
                .collect();
            if matching.is_empty() && !settings.excludes_name(name.as_str()) {
                let short_name = name.as_str().rsplit('.').next().unwrap_or_default();
                let hint = did_you_mean(short_name, tables.iter().map(|table| table.id.name.as_str()));
                return Err(Error::config(format!(
                    "The entry `{name}` under `streams` keeps columns private, but matches no table, so the table \
                     that it was meant for could be sent whole.{hint} Fix its `name`, or remove it."
                )));
            }
            if !matching.is_empty() && !matching.iter().any(|table| name.names(&table.id)) {
                entry.require_columns(&matching, &format!("the tables that match `{name}` have"))?;
            }
        }
        Ok(())
    }
}

impl Entry {
    fn allows(&self, column: &str) -> bool {
        let has_allow_list = self.names.iter().any(|name| name.list == List::Only);
        !has_allow_list || self.lists(List::Only, column)
    }

    fn lists(&self, list: List, column: &str) -> bool {
        self.names
            .iter()
            .any(|name| name.list == list && name.matches(column))
    }

    /// `subject` is worded to come before "no such column".
    fn require_columns(&self, tables: &[&Table], subject: &str) -> Result<()> {
        let columns = || {
            tables
                .iter()
                .flat_map(|table| &table.columns)
                .map(|column| column.name.as_str())
        };
        for name in &self.names {
            if !columns().any(|column| name.matches(column)) {
                let key = match name.list {
                    List::Only => "columns",
                    List::Exclude => "exclude_columns",
                    List::Hash => "hash_columns",
                };
                return Err(Error::config(format!(
                    "`{key}` lists `{}`, but {subject} no such column.{} Fix the list. Nothing is sent until then, \
                     in case a private column has another name.",
                    name.text,
                    did_you_mean(&name.text, columns())
                )));
            }
        }
        Ok(())
    }
}

impl ColumnName {
    fn new(list: List, text: String) -> Self {
        let text = text.trim().to_owned();
        // Where a name hides a column, matching too many is the safe side.
        let glob = GlobBuilder::new(&text)
            .case_insensitive(list != List::Only)
            .build();
        Self {
            list,
            glob: glob.ok().map(|glob| glob.compile_matcher()),
            text,
        }
    }

    fn matches(&self, column: &str) -> bool {
        self.text == column || self.glob.as_ref().is_some_and(|glob| glob.is_match(column))
    }
}

/// The error for a server's message that may quote a private value, such as `invalid input syntax: "123-45"`.
pub fn withheld_error(code: &str) -> Error {
    Error::config(format!(
        "the server refused the read ({code}). Its message is not shown, since it may quote a private value. Run the \
         stream's `filter`, `query` or view in a client to see the message, and fix that."
    ))
}
