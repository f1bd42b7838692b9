//! Gathers events into the groups that the server logged as one: a transaction, a half of one, or a statement.
//!
//! Only a group's end tells which of its rows were rolled back. So its wanted rows are held until then, or, if they
//! are many, left to be fetched again.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tidemark_protocol::{Error, Malformed};
use tidemark_sql::cdc::LogError;

use super::charsets::Charsets;
use super::decode::event::{Content, Event, Rows};
use super::decode::session::Session;
use super::decode::statement::{Dialect, Effect, Name, Statement, Write};
use super::dump::Dump;
use super::names::Names;
use super::position::{Gtid, Place};
use crate::database::Database;

const MOST_HELD_BYTES: usize = 8 << 20;

/// One event's rows of a followed table.
pub(super) struct TableRows {
    pub(super) table: usize,
    pub(super) layout: Arc<[u8]>,
    pub(super) rows: Rows,
    /// The event's offset in its file.
    pub(super) at: u64,
    /// The bytes of rows before it in its group, of any table.
    pub(super) rank: u64,
}

#[derive(Default)]
pub(super) struct Group {
    pub(super) start: Place,
    pub(super) gtid: Option<Gtid>,
    /// When it was committed, in microseconds since 1970.
    pub(super) micros: i64,
    /// What its statements did to the tables of the schemas that are followed.
    pub(super) effects: Vec<(Name, Effect)>,
    /// Its writes that were logged as statements, each with the followed tables that it may have reached.
    pub(super) writes: Vec<(Write, Vec<usize>)>,
    pub(super) drops_trigger: bool,
    /// The followed tables that had rows rolled back, if it is not known which.
    pub(super) unclear: Vec<usize>,
    /// Its wanted rows, unless they were too many.
    pub(super) held: Option<Vec<TableRows>>,
    /// The bytes of all its rows.
    pub(super) size: u64,
    /// The ranks that were rolled back.
    pub(super) undone: Vec<Range<u64>>,
    pub(super) ending: Ending,
}

/// An XA transaction is known by the text of its id.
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

#[derive(Default)]
struct Open {
    group: Group,
    is_transaction: bool,
    xid: String,
    savepoints: HashMap<String, u64>,
    /// The followed tables, by their id in this group.
    tables: HashMap<u64, (usize, Arc<[u8]>)>,
}

pub(super) struct Groups<'a> {
    pub(super) dump: Dump,
    database: &'a Database,
    names: &'a Names,
    charsets: Charsets,
    open: Option<Open>,
}

impl<'a> Groups<'a> {
    pub(super) fn new(dump: Dump, database: &'a Database, names: &'a Names) -> Self {
        Self {
            dump,
            database,
            names,
            charsets: Charsets::default(),
            open: None,
        }
    }

    /// Goes on to the end of a group, which then holds its rows, or to the next event between groups.
    pub(super) async fn next(&mut self) -> Result<Step, LogError> {
        let (mut held, mut bytes) = (Some(Vec::new()), 0);
        loop {
            match self.step().await? {
                Step::Rows(rows) => {
                    bytes += rows.rows.images.len() + rows.layout.len() + size_of::<TableRows>();
                    held.take_if(|_| bytes > MOST_HELD_BYTES);
                    held.iter_mut().for_each(|held| {
                        held.push(TableRows {
                            rows: rows.rows.detached(),
                            layout: rows.layout.clone(),
                            ..rows
                        })
                    });
                }
                Step::Group(group) => return Ok(Step::Group(Box::new(Group { held, ..*group }))),
                other => return Ok(other),
            }
        }
    }

    /// The same, but it stops at each event of wanted rows, and holds none.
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
            if let Some(step) = self.take(&event, content)? {
                return Ok(step);
            }
        }
        Ok(Step::End)
    }

    #[inline]
    fn take(&mut self, event: &Event, content: Content<'_>) -> Result<Option<Step>, LogError> {
        // A crash can leave half a group at the end of a file.
        self.open.take_if(|_| self.dump.created.is_none());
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
                let start = Place {
                    file: self.dump.place.file.clone(),
                    offset: event.at,
                };
                let group = Group {
                    start,
                    gtid,
                    micros: micros.unwrap_or_default(),
                    ..Group::default()
                };
                *open = Some(Open {
                    group,
                    is_transaction,
                    ..Open::default()
                });
                None
            }
            (Content::Begin { .. }, Some(_)) => return Err(Malformed.into()),
            // Airbyte's connector saves the offset after a transaction's GTID.
            (Content::Statement { text, .. }, open @ None) if *text == *b"BEGIN" => {
                let group = Group {
                    start: Place {
                        file: self.dump.place.file.clone(),
                        offset: event.at,
                    },
                    ..Group::default()
                };
                *open = Some(Open {
                    group,
                    is_transaction: true,
                    ..Open::default()
                });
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
                let rank = open.group.size;
                open.group.size += rows.images.len() as u64;
                let wanted = open.tables.get(&id).cloned();
                return Ok(wanted.map(|(table, layout)| {
                    Step::Rows(TableRows {
                        table,
                        layout,
                        rows,
                        at: event.at,
                        rank,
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
                open.run(&sql, |group| {
                    let statement = Statement::parse(&sql, &String::from_utf8_lossy(schema), dialect);
                    group.add(statement, &session, self.names)
                })
            }
            (Content::Commit | Content::Prepare { is_commit: true }, Some(_)) => Some(Ending::Commit),
            (Content::Prepare { .. }, Some(open)) => Some(Ending::Prepare(std::mem::take(&mut open.xid))),
        };
        Ok(ending.and_then(|ending| {
            let group = self.open.take()?.group;
            let micros = if group.micros > 0 {
                group.micros
            } else {
                i64::from(event.seconds) * 1_000_000
            };
            Some(Step::Group(Box::new(Group {
                ending,
                micros,
                ..group
            })))
        }))
    }
}

impl Open {
    /// Takes in a statement, and says if it ends the group. The server spells those that steer a transaction itself,
    /// and `add` is called for any other.
    fn run(&mut self, sql: &str, add: impl FnOnce(&mut Group)) -> Option<Ending> {
        let savepoint = |name: &str| name.trim_matches(['`', '"']).to_lowercase();
        if sql == "BEGIN" || sql.starts_with("XA START ") {
            self.is_transaction = true;
        } else if sql == "COMMIT" || sql == "ROLLBACK" {
            self.group
                .undone
                .extend((sql == "ROLLBACK").then_some(0..self.group.size));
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
            // The server also ignores accents. But one that was set before the first write is not logged at all.
            if since.is_none()
                && self
                    .savepoints
                    .keys()
                    .any(|other| !other.is_ascii() || !name.is_ascii())
            {
                self.group
                    .unclear
                    .extend(self.tables.values().map(|(table, _)| *table));
            }
            self.group.undone.push(since.unwrap_or_default()..self.group.size);
        } else {
            add(&mut self.group);
        }
        (!self.is_transaction).then_some(Ending::Commit)
    }
}

impl Group {
    fn add(&mut self, statement: Statement, session: &Session<'_>, names: &Names) {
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
