//! Keeps each stream in a table of a Postgres database.
//!
//! Every batch of rows is one transaction, which has committed before a checkpoint after it counts as durable. A
//! batch that is sent again merges into the same rows. A lost connection fails the run, and is not retried: only
//! the saved state says what must be sent again.

mod catalog;
mod client;
mod copy_format;
mod failure;
mod load;
mod names;
mod own_source;
mod period;
mod read;
mod spelling;
mod table;
mod types;
mod views;

use std::collections::HashMap;
use std::path::PathBuf;

use catalog::Place;
use client::Client;
use names::TableName;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use table::Table;
use tidemark_postgres::{ConnectionConfig, quote};
use tidemark_protocol::{Error, Result, config_schema, fold_word};
use types::WarehouseTypes;

use super::tables::{Batch, Claim, Destination, TableOptions, TableSink, open_tables, parse_settings};
use super::{Sink, SinkConfig, StoredCopy, copy_name};
use crate::common::errors::combine;
use crate::recipe::Recipe;
use crate::source::selection::{SelectedStream, Selection};

const NAME: &str = "The postgres sink";

#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Config(Map<String, Value>);

#[derive(Deserialize, JsonSchema)]
struct Settings {
    #[serde(flatten)]
    connection: ConnectionConfig,
    /// The schema of every table. Without it, a table is in its stream's namespace.
    schema: Option<String>,
    #[serde(flatten)]
    options: TableOptions,
}

pub(super) fn settings_schema() -> Value {
    config_schema::<Settings>()
}

/// Each selected stream's table with what is in its place, or the reason why it cannot have one.
type Tables = Vec<Result<(Table, Place)>>;

impl Config {
    fn connect(&self, recipe: &Recipe, selection: &Selection) -> Result<(Client, Tables)> {
        let settings: Settings = parse_settings("postgres", &self.0, recipe)?;
        let connect = || {
            let mut client = Client::connect(&settings.connection)?;
            let tables = self.describe(&mut client, &settings, recipe, selection)?;
            Ok((client, tables))
        };
        connect().map_err(|error: Error| error.context(NAME))
    }

    fn describe(
        &self,
        client: &mut Client,
        settings: &Settings,
        recipe: &Recipe,
        selection: &Selection,
    ) -> Result<Tables> {
        let mut types = WarehouseTypes::default();
        if selection.source_name.as_deref() == Some("postgres") {
            if settings.options.take_over && selection.streams.iter().any(SelectedStream::overwrites) {
                own_source::require_other_database(client, recipe)?;
            }
            let columns = selection
                .streams
                .iter()
                .flat_map(|stream| stream.configured.stream.column_types.values());
            types = WarehouseTypes::load(
                client,
                columns.filter_map(|column| column.source_type.clone()).collect(),
            )?;
        }
        let names: Vec<_> = selection
            .ids()
            .map(|id| TableName::of(id, settings.schema.as_deref()))
            .collect();
        let places = catalog::describe(client, &names.iter().collect::<Vec<_>>())?;
        client.execute("COMMIT")?;
        let copy = copy_name("postgres", self);
        let mut tables = Vec::new();
        for ((stream, name), place) in selection.streams.iter().zip(names).zip(places) {
            tables.push(settings.options.layout(stream, selection).map(|mut layout| {
                let table = Table {
                    name,
                    columns: layout
                        .columns
                        .iter_mut()
                        .map(|column| types.column(column))
                        .collect(),
                    claim: Claim::new(recipe, selection, stream, &layout, &settings.options, &copy),
                    layout,
                    retired: Vec::new(),
                    is_outdated: false,
                    gets_new_keys: false,
                    staged_rows: 0,
                };
                (table, place)
            }));
        }
        refuse_shared_tables(&mut tables);
        Ok(tables)
    }
}

/// Of several streams whose tables would have one name, only the one that has made the table goes on.
fn refuse_shared_tables(tables: &mut Tables) {
    let mut streams: HashMap<TableName, Vec<String>> = HashMap::new();
    for (table, _) in tables.iter().flatten() {
        streams
            .entry(table.name.clone())
            .or_default()
            .push(table.claim.stream().to_string());
    }
    for entry in tables {
        let Ok((table, place)) = entry else { continue };
        let label = place.table.as_ref().and_then(|existing| existing.label());
        let sharing = &streams[&table.name];
        if sharing.len() > 1 && label.is_none_or(|label| label.stream != *table.claim.stream()) {
            *entry = Err(Error::config(format!(
                "{} would share the table {}. Remove the sink's `schema`, so that each goes to its own namespace, or \
                 leave one out.",
                sharing.join(" and "),
                table.name.quoted()
            )));
        }
    }
}

impl SinkConfig for Config {
    fn check(&self, recipe: &Recipe, selection: &Selection) -> Result<()> {
        let (mut client, tables) = self.connect(recipe, selection)?;
        // This also fails on a standby, and for a role that is read-only.
        let mut errors = Vec::from_iter(
            client
                .execute("CREATE TEMPORARY TABLE tidemark_check (); ROLLBACK")
                .err(),
        );
        let names = client.query("SELECT json_build_array(current_user, current_database()); COMMIT")?;
        let [role, database]: [String; 2] = names.into_iter().next().unwrap_or_default();
        let (role, database) = (quote::name(&role), quote::name(&database));
        for (entry, id) in tables.into_iter().zip(selection.ids()) {
            let planned = entry.and_then(|(table, place)| table.plan(&place).map(|_| (table.name, place)));
            let (name, place) = match planned {
                Ok(planned) => planned,
                Err(error) => {
                    errors.push(error.context(format!("Stream {id}")));
                    continue;
                }
            };
            let schema = quote::name(&name.schema);
            let remedy = if !place.may_create && place.has_schema {
                format!(
                    "may not create tables in {schema}. Run: GRANT USAGE, CREATE ON SCHEMA {schema} TO {role};"
                )
            } else if !place.may_create {
                format!(
                    "may not create {schema} in {database}. Run: CREATE SCHEMA {schema} AUTHORIZATION {role};"
                )
            } else if place.table.is_some_and(|existing| !existing.is_owned) {
                format!(
                    "does not own {0}. Run: ALTER TABLE {0} OWNER TO {role};",
                    name.quoted()
                )
            } else {
                continue;
            };
            errors.push(Error::config(format!("The role {remedy}")));
        }
        combine(errors)
    }

    fn open(&self, recipe: &Recipe, selection: &Selection) -> Result<Box<dyn Sink>> {
        parse_settings::<Settings>("postgres", &self.0, recipe)?
            .options
            .warn_of_unknown_columns(selection);
        let (mut client, described) = self.connect(recipe, selection)?;
        let opened = described.into_iter().map(|entry| {
            let (mut table, place) = entry?;
            table.prepare(&mut client, &place)?;
            if table.layout.period.is_some() {
                table.create_period_staging(&mut client)?;
            }
            Ok((table.layout.clone(), table))
        });
        let (layouts, tables) = open_tables(opened).map_err(|error| error.context(NAME))?;
        Ok(Box::new(TableSink::new(
            NAME,
            layouts,
            Warehouse { client, tables },
        )))
    }

    fn read_back(&self, recipe: &Recipe, selection: &Selection) -> Result<Option<Box<dyn StoredCopy>>> {
        let (client, tables) = self.connect(recipe, selection)?;
        Ok(Some(Box::new(read::StoredTables::new(client, tables))))
    }

    fn holds_tables(&self) -> bool {
        true
    }

    fn written_location(&self) -> Option<PathBuf> {
        let value_of = |name: &str| {
            let (_, value) = self.0.iter().find(|(key, _)| fold_word(key) == name)?;
            Some(
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), |text| text.trim().to_owned()),
            )
        };
        let parts = [("host", ""), ("port", "5432"), ("database", ""), ("schema", "")];
        Some(
            parts
                .map(|(name, usual)| value_of(name).unwrap_or_else(|| usual.to_owned()))
                .join("\n")
                .into(),
        )
    }
}

struct Warehouse {
    client: Client,
    /// By stream. A stream that was refused has none.
    tables: Vec<Option<Table>>,
}

impl Destination for Warehouse {
    fn load(&mut self, stream: usize, batch: &Batch) -> Result<()> {
        match &mut self.tables[stream] {
            Some(table) => table.load(&mut self.client, batch),
            None => Ok(()),
        }
    }

    fn end(&mut self, stream: usize, is_complete: bool) -> Result<()> {
        let Some(table) = &mut self.tables[stream] else {
            return Ok(());
        };
        if let Some(period) = table.layout.period.clone() {
            return if is_complete {
                table.replace_period(&mut self.client, &period)
            } else {
                table.discard(&mut self.client)
            };
        }
        match (table.claim.overwrites, is_complete) {
            (true, true) => table.publish(&mut self.client),
            (true, false) => table.discard(&mut self.client),
            (false, true) => table.update_columns(&mut self.client),
            (false, false) => Ok(()),
        }
    }
}
