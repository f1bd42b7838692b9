//! Gathers events into the groups that the server logged as one unit: a transaction, one phase of an XA
//! transaction, or a statement.
//!
//! Only a group's end shows which of its rows were rolled back. So the rows of followed tables are buffered
//! until then. If there are too many, the caller fetches the group a second time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tidemark_protocol::{Error, Malformed};
use tidemark_sql::cdc::LogError;

use super::charsets::Charsets;
use super::decode::event::{Content, Event, Rows};
use super::decode::session::Session;
use super::decode::statement::{Dialect, Effect, Statement, TableName, Write};
use super::dump::{Dump, DumpStart};
use super::names::FollowedNames;
use super::position::{FilePosition, Gtid};
use crate::database::Database;

const MAX_BUFFERED_BYTES: usize = 8 << 20;

/// One event's rows of a followed table.
pub(super) struct TableRows {
    /// The table's index among the followed tables.
    pub(super) table: usize,
    pub(super) layout: Arc<[u8]>,
    pub(super) rows: Rows,
    /// The event's offset in its file.
    pub(super) at: u64,
    /// The bytes of rows, of any table, that come before this event in its group.
    pub(super) row_offset: u64,
}

#[derive(Default)]
pub(super) struct Group {
    pub(super) start: FilePosition,
    pub(super) gtid: Option<Gtid>,
    /// When the group was committed, in microseconds since 1970.
    pub(super) micros: i64,
    /// What the group's statements did to any table in a schema that has a followed table.
    pub(super) effects: Vec<(TableName, Effect)>,
    /// The writes that were logged as statements, each with the followed tables that it may have changed.
    pub(super) writes: Vec<(Write, Vec<usize>)>,
    pub(super) drops_trigger: bool,
    /// The followed tables for which it is not known which rows a `ROLLBACK TO` undid.
    pub(super) uncertain_rollbacks: Vec<usize>,
    /// The rows of followed tables, or `None` if they were not buffered.
    pub(super) buffered: Option<Vec<TableRows>>,
    /// The bytes of rows in the group, of any table.
    pub(super) size: u64,
    /// The ranges of [`TableRows::row_offset`] that were rolled back.
    pub(super) rolled_back: Vec<Range<u64>>,
    pub(super) ending: Ending,
}

/// How a group ends. The text is the id of an XA transaction.
#[derive(Default)]
pub(super) enum Ending {
    #[default]
    Commit,
    Prepare(String),
    CommitPrepared(String),
    RollBackPrepared(String),
}

pub(super) enum Step {
    Rows(TableRows),
    Group(Box<Group>),
    /// An event that lies between groups.
    Between,
    End,
}

/// A group whose end has not been read yet.
#[derive(Default)]
struct OpenGroup {
    group: Group,
    is_transaction: bool,
    xid: String,
    /// The group's size when each savepoint was set.
    savepoints: HashMap<String, u64>,
    /// The index and table map of each followed table, by the id that the table has in this group.
    tables: HashMap<u64, (usize, Arc<[u8]>)>,
}

pub(super) struct GroupReader<'a> {
    pub(super) dump: Dump,
    database: &'a Database,
    names: &'a FollowedNames,
    charsets: Charsets,
    open: Option<OpenGroup>,
}

impl<'a> GroupReader<'a> {
    pub(super) fn new(dump: Dump, database: &'a Database, names: &'a FollowedNames) -> Self {
        Self {
            dump,
            database,
            names,
            charsets: Charsets::default(),
            open: None,
        }
    }

    /// Starts a new dump at the start of a group or of a file.
    pub(super) async fn open_at(
        start: &FilePosition,
        database: &'a Database,
        names: &'a FollowedNames,
    ) -> Result<Self, LogError> {
        Ok(Self::new(
            Dump::open(database, DumpStart::At(start)).await?,
            database,
            names,
        ))
    }

    /// Reads to the end of a group and returns it with its rows buffered, or to the next event between
    /// groups.
    pub(super) async fn next(&mut self) -> Result<Step, LogError> {
        let mut buffered = Some(Vec::new());
        let mut bytes = 0;
        loop {
            match self.step().await? {
                Step::Rows(mut rows) => {
                    bytes += rows.rows.images.len() + rows.layout.len() + size_of::<TableRows>();
                    if bytes > MAX_BUFFERED_BYTES {
                        buffered = None;
                    }
                    if let Some(buffered) = &mut buffered {
                        rows.rows = rows.rows.detached();
                        buffered.push(rows);
                    }
                }
                Step::Group(mut group) => {
                    group.buffered = buffered;
                    return Ok(Step::Group(group));
                }
                other => return Ok(other),
            }
        }
    }

    /// Like [`Self::next`], but also stops at each event with rows of a followed table, and buffers nothing.
    pub(super) async fn step(&mut self) -> Result<Step, LogError> {
        while let Some(event) = self.dump.next().await? {
            let mut content = event.content()?;
            if let Content::Statement { text, session, .. } = &mut content
                && let Some(collation) = session.client_collation.filter(|_| !text.is_ascii())
            {
                *text = Box::pin(self.charsets.statement(self.database, collation, text))
                    .await?
                    .into();
            }
            if let Some(step) = self.add_event(&event, content)? {
                return Ok(step);
            }
        }
        Ok(Step::End)
    }

    /// Adds an event to the open group. Returns a step if the caller has something to handle.
    #[inline]
    fn add_event(&mut self, event: &Event, content: Content<'_>) -> Result<Option<Step>, LogError> {
        // A crash can leave half a group at the end of a file. It never committed, so it is dropped at the
        // rotation.
        if self.dump.created.is_none() {
            self.open = None;
        }
        let begin = |gtid, micros: Option<i64>, is_transaction| OpenGroup {
            group: Group {
                start: FilePosition {
                    file: self.dump.position.file.clone(),
                    offset: event.at,
                },
                gtid,
                micros: micros.unwrap_or_default(),
                ..Group::default()
            },
            is_transaction,
            ..OpenGroup::default()
        };
        let ending = match (content, &mut self.open) {
            (Content::Incident, _) => {
                return Err(LogError::Lost(
                    "the server noted that its binlog lacks some changes".to_owned(),
                ));
            }
            (Content::Unknown, _) => {
                let unknown = format!(
                    "The binlog has an event of the unknown type {}, which may hold rows",
                    event.kind
                );
                return Err(Error::system(unknown).into());
            }
            (Content::Nothing, open) => return Ok(open.is_none().then_some(Step::Between)),
            (
                Content::Begin {
                    gtid,
                    micros,
                    is_transaction,
                },
                open @ None,
            ) => {
                *open = Some(begin(gtid, micros, is_transaction));
                None
            }
            (Content::Begin { .. }, Some(_)) => return Err(Malformed.into()),
            // Airbyte's connector saves an offset just after a transaction's GTID event, so a dump may start
            // at `BEGIN`.
            (Content::Statement { text, .. }, open @ None) if *text == *b"BEGIN" => {
                *open = Some(begin(None, None, true));
                None
            }
            (_, None) => {
                return Err(LogError::Lost(
                    "that position is not the start of a transaction".to_owned(),
                ));
            }
            (
                Content::TableMap {
                    id,
                    schema,
                    table,
                    layout,
                },
                Some(open),
            ) => {
                match self.names.find_logged(schema, table) {
                    Some(table) => open.tables.insert(id, (table, layout.into())),
                    None => open.tables.remove(&id),
                };
                None
            }
            (Content::Rows { id, rows }, Some(open)) => {
                let row_offset = open.group.size;
                open.group.size += rows.images.len() as u64;
                let wanted = open.tables.get(&id).cloned();
                return Ok(wanted.map(|(table, layout)| {
                    Step::Rows(TableRows {
                        table,
                        layout,
                        rows,
                        at: event.at,
                        row_offset,
                    })
                }));
            }
            (
                Content::Statement {
                    schema,
                    text,
                    session,
                },
                Some(open),
            ) => {
                let dialect = Dialect {
                    sql_mode: session.sql_mode,
                    is_mariadb: self.database.is_mariadb,
                };
                let sql = String::from_utf8_lossy(&text);
                open.add_statement(&sql, |group| {
                    let statement = Statement::parse(&sql, &String::from_utf8_lossy(schema), dialect);
                    group.add(statement, &session, self.names);
                })
            }
            (Content::Commit | Content::Prepare { is_commit: true }, Some(_)) => Some(Ending::Commit),
            (Content::Prepare { .. }, Some(open)) => Some(Ending::Prepare(std::mem::take(&mut open.xid))),
        };
        if let Some(ending) = ending
            && let Some(OpenGroup { mut group, .. }) = self.open.take()
        {
            group.ending = ending;
            if group.micros <= 0 {
                group.micros = i64::from(event.seconds) * 1_000_000;
            }
            return Ok(Some(Step::Group(Box::new(group))));
        }
        Ok(None)
    }
}

impl OpenGroup {
    /// Handles a statement, and returns the group's ending if the statement ends it. The server writes
    /// transaction control statements itself, so their text is fixed. `add` is called for any other
    /// statement.
    fn add_statement(&mut self, sql: &str, add: impl FnOnce(&mut Group)) -> Option<Ending> {
        let savepoint = |name: &str| name.trim_matches(['`', '"']).to_lowercase();
        if sql == "BEGIN" || sql.starts_with("XA START ") {
            self.is_transaction = true;
        } else if sql == "COMMIT" {
            return Some(Ending::Commit);
        } else if sql == "ROLLBACK" {
            self.group.rolled_back.push(0..self.group.size);
            return Some(Ending::Commit);
        } else if let Some(xid) = sql.strip_prefix("XA END ") {
            xid.clone_into(&mut self.xid);
        } else if let Some(xid) = sql.strip_prefix("XA COMMIT ") {
            return Some(Ending::CommitPrepared(xid.to_owned()));
        } else if let Some(xid) = sql.strip_prefix("XA ROLLBACK ") {
            return Some(Ending::RollBackPrepared(xid.to_owned()));
        } else if let Some(name) = sql.strip_prefix("SAVEPOINT ") {
            self.savepoints.insert(savepoint(name), self.group.size);
        } else if let Some(name) = sql.strip_prefix("ROLLBACK TO ") {
            let since = self.savepoints.get(&savepoint(name)).copied();
            // An unknown savepoint was set before the first write, and so was not logged. But the server
            // ignores accents in names, so with a non-ASCII name it could also be one of the known
            // savepoints.
            let may_match = |known: &String| !known.is_ascii() || !name.is_ascii();
            if since.is_none() && self.savepoints.keys().any(may_match) {
                self.group
                    .uncertain_rollbacks
                    .extend(self.tables.values().map(|(table, _)| *table));
            }
            self.group
                .rolled_back
                .push(since.unwrap_or_default()..self.group.size);
        } else {
            add(&mut self.group);
        }
        (!self.is_transaction).then_some(Ending::Commit)
    }
}

impl Group {
    /// Records what a statement does to the followed tables and their schemas.
    fn add(&mut self, statement: Statement, session: &Session<'_>, names: &FollowedNames) {
        if session.is_unfinished {
            return;
        }
        self.drops_trigger |= statement.drops_trigger;
        for (name, effect) in statement.effects {
            let effect = match effect {
                Effect::CopyOf(other) => Effect::CopyOf(names.fold_name(other)),
                other => other,
            };
            if names.in_schema(name.schema.as_bytes()).next().is_some() {
                self.effects.push((names.fold_name(name), effect));
            }
        }
        if let Some(schema) = statement.dropped_schema {
            let dropped = names
                .in_schema(schema.as_bytes())
                .map(|index| names.of(index).clone());
            self.effects.extend(dropped.map(|name| (name, Effect::Dropped)));
        }
        if let Some(write) = statement.write {
            let reachable = match session.schemas.as_ref().filter(|schemas| !schemas.is_empty()) {
                Some(schemas) => schemas
                    .iter()
                    .flat_map(|schema| names.in_schema(schema))
                    .collect(),
                None => (0..names.len()).collect(),
            };
            let entry = (write, reachable);
            if !self.writes.contains(&entry) {
                self.writes.push(entry);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ranges that the statements roll back when ten bytes of rows follow each, and the tables left in
    /// doubt.
    fn rolled_back_by(statements: &[&str]) -> (Vec<(u64, u64)>, Vec<usize>) {
        let mut open = OpenGroup::default();
        open.tables.insert(7, (0, Arc::from([])));
        for sql in statements {
            open.add_statement(sql, |_| panic!("{sql} is not a control statement"));
            open.group.size += 10;
        }
        let ranges = open
            .group
            .rolled_back
            .iter()
            .map(|range| (range.start, range.end))
            .collect();
        (ranges, open.group.uncertain_rollbacks)
    }

    #[test]
    fn a_rollback_undoes_the_rows_since_its_savepoint() {
        assert_eq!(
            rolled_back_by(&["BEGIN", "SAVEPOINT `A`", "SAVEPOINT `b`", "ROLLBACK TO `a`"]),
            (vec![(10, 30)], vec![])
        );
        assert_eq!(
            rolled_back_by(&["BEGIN", "ROLLBACK TO `unlogged`"]),
            (vec![(0, 10)], vec![])
        );
        assert_eq!(rolled_back_by(&["BEGIN", "ROLLBACK"]), (vec![(0, 10)], vec![]));
    }

    #[test]
    fn a_savepoint_that_may_differ_only_in_accents_leaves_its_tables_in_doubt() {
        assert_eq!(
            rolled_back_by(&["BEGIN", "SAVEPOINT `é`", "ROLLBACK TO `e`"]).1,
            [0]
        );
    }
}
