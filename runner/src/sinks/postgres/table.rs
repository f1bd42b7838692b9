//! One stream's table: how it is made, altered and replaced.
//!
//! A column's type is changed only to one that holds all its values, and a column is dropped only by an
//! overwrite. An overwrite gathers its rows in another table, and replaces the old ones in one transaction.

use tidemark_postgres::quote;
use tidemark_protocol::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::{self, ExistingTable, LABEL_CONSTRAINT, Place};
use super::client::Client;
use super::names::{TableName, column_name};
use super::types::{self, SqlColumn};
use super::views;
use crate::sinks::tables::{Claim, Label, Ownership};
use crate::table::Layout;

pub(super) struct Table {
    pub(super) name: TableName,
    pub(super) layout: Layout,
    /// One for each of the layout's columns.
    pub(super) columns: Vec<SqlColumn>,
    pub(super) claim: Claim,
    /// The table's columns that the source no longer has.
    pub(super) retired: Vec<String>,
    /// Whether the table or its label must still be altered.
    pub(super) is_outdated: bool,
    /// Whether the rows so far have had keys that the table lacked, as in a first sync.
    pub(super) gets_new_keys: bool,
    /// How many rows of a restated period have been gathered.
    pub(super) staged_rows: i64,
}

/// What must change before a table can take rows.
#[derive(Default)]
pub(super) struct Plan {
    /// Clauses of `ALTER TABLE`.
    alterations: Vec<String>,
    /// The columns whose type those change.
    retyped: Vec<String>,
    /// The table's label, if it is new.
    label: Option<Label>,
}

impl Plan {
    pub(super) fn alters_table(&self) -> bool {
        !self.alterations.is_empty()
    }
}

impl Table {
    /// The table that rows are loaded into.
    pub(super) fn target(&self) -> TableName {
        if self.claim.overwrites {
            self.name.staging()
        } else {
            self.name.clone()
        }
    }

    /// The columns of the primary key. A table that keeps every record has none.
    pub(super) fn key(&self) -> Vec<&SqlColumn> {
        let key = self
            .layout
            .key
            .iter()
            .filter(|_| self.layout.mode.merges_by_key());
        key.map(|index| &self.columns[*index]).collect()
    }

    /// Makes other writers of this table wait, among them the server process of a run that was killed.
    pub(super) fn lock(&self) -> String {
        advisory_lock(&self.name.quoted())
    }

    /// Says what this run would change, or why it may not write to the table.
    pub(super) fn plan(&self, place: &Place) -> Result<Plan> {
        let name = self.name.quoted();
        let Some(existing) = &place.table else {
            let label = self.claim.label_for(&name, Ownership::Absent)?;
            return Ok(Plan {
                label: Some(label),
                ..Plan::default()
            });
        };
        if !existing.is_table {
            return Err(Error::config(format!(
                "{name} exists, and is no table. Give the sink another `schema`, or leave the stream out."
            )));
        }
        let found = existing.label();
        let label = self.claim.label_for(
            &name,
            found.as_ref().map_or(Ownership::Foreign, Ownership::Labelled),
        )?;
        if self.claim.overwrites && !existing.cascades.is_empty() {
            return Err(Error::config(format!(
                "an overwrite deletes every row of {name}, which would change other rows through the foreign key {}. \
                 Drop that key, or make it ON DELETE NO ACTION DEFERRABLE INITIALLY DEFERRED.",
                existing.cascades.join(" and ")
            )));
        }
        let mut plan = match &found {
            Some(found) if !self.claim.overwrites => self.plan_to_keep_rows(existing, found)?,
            _ => self.plan_to_replace_rows(existing, found.as_ref()),
        };
        plan.label = (found.as_ref() != Some(&label)).then_some(label);
        Ok(plan)
    }

    fn plan_to_keep_rows(&self, existing: &ExistingTable, found: &Label) -> Result<Plan> {
        let name = self.name.quoted();
        if !self.has_key_of(existing) && self.layout.mode.merges_by_key() {
            return Err(self
                .claim
                .needs_overwrite(format!("the primary key of {name} was changed")));
        }
        let mut plan = Plan::default();
        for (column, field) in self.columns.iter().zip(&self.layout.columns) {
            let quoted = quote::name(&column.name);
            match (
                existing.type_of(&column.name),
                found.columns.contains(&field.name),
            ) {
                (None, false) => plan.alterations.push(format!("ADD {quoted} {}", column.sql_type)),
                (None, true) => {
                    return Err(self
                        .claim
                        .needs_overwrite(format!("column {quoted} of {name} was dropped")));
                }
                (Some(_), false) => {
                    let cause = format!(
                        "the source has a new column {quoted}, and one of that name was added to {name}"
                    );
                    return Err(self.claim.needs_overwrite(cause));
                }
                (Some(old), true) if old == column.sql_type => {}
                (Some(old), true) if types::holds(&column.sql_type, old) => {
                    plan.alterations
                        .push(format!("ALTER {quoted} TYPE {}", column.sql_type));
                    plan.retyped.push(column.name.clone());
                }
                (Some(old), true) => return Err(self.claim.lossy_change(&field.name, old, &column.sql_type)),
            }
        }
        Ok(plan)
    }

    /// The alterations run when the table is empty. Columns that users added to Tidemark's table stay.
    fn plan_to_replace_rows(&self, existing: &ExistingTable, found: Option<&Label>) -> Plan {
        let mut plan = Plan::default();
        let keeps_key = self.has_key_of(existing);
        if !keeps_key && let Some(constraint) = &existing.key_constraint {
            plan.alterations
                .push(format!("DROP CONSTRAINT {}", quote::name(constraint)));
        }
        let written: Option<Vec<_>> = found.map(|label| {
            label
                .columns
                .iter()
                .chain(&label.retired)
                .map(|name| column_name(name))
                .collect()
        });
        for (name, old_type) in &existing.columns {
            let quoted = quote::name(name);
            let Some(column) = self.columns.iter().find(|column| column.name == *name) else {
                if written.as_ref().is_none_or(|written| written.contains(name)) {
                    plan.alterations.push(format!("DROP {quoted}"));
                }
                continue;
            };
            if column.sql_type != *old_type {
                plan.alterations
                    .push(format!("ALTER {quoted} TYPE {} USING NULL", column.sql_type));
                plan.retyped.push(name.clone());
            }
            if !keeps_key && existing.key.contains(name) {
                plan.alterations.push(format!("ALTER {quoted} DROP NOT NULL"));
            }
        }
        for column in self
            .columns
            .iter()
            .filter(|column| existing.type_of(&column.name).is_none())
        {
            plan.alterations
                .push(format!("ADD {} {}", quote::name(&column.name), column.sql_type));
        }
        if !keeps_key && let Some(key) = self.primary_key() {
            plan.alterations.push(format!("ADD {key}"));
        }
        plan
    }

    fn has_key_of(&self, existing: &ExistingTable) -> bool {
        self.key().iter().map(|column| &column.name).eq(&existing.key)
    }

    /// Makes the table if there is none, or the one for an overwrite. `place` may be out of date.
    pub(super) fn prepare(&mut self, client: &mut Client, place: &Place) -> Result<()> {
        let plan = self.plan(place)?;
        let staging = self.name.staging().quoted();
        // A restatement can run beside an overwrite, so it leaves that one's rows alone.
        if place.has_staging && !self.claim.is_restated {
            self.discard(client)?;
        }
        if let Some(existing) = place.table.as_ref().filter(|_| !self.claim.overwrites) {
            self.is_outdated = plan.alters_table() || plan.label.is_some();
            let retired = plan.label.or_else(|| existing.label()).map(|label| label.retired);
            self.retired = retired.iter().flatten().map(|name| column_name(name)).collect();
            self.retired.retain(|name| existing.type_of(name).is_some());
            return Ok(());
        }
        self.gets_new_keys = true;
        self.change(client, |client, place, plan| {
            let mut sql = String::new();
            if !place.has_schema {
                let schema = quote::name(&self.name.schema);
                sql += &format!("{} CREATE SCHEMA IF NOT EXISTS {schema};", advisory_lock(&schema));
            }
            if self.claim.overwrites {
                return Ok(sql + &self.create(&staging));
            }
            if place.table.is_none() {
                sql += &self.create(&self.name.quoted());
            }
            Ok(sql + &self.alter(client, place, plan)?)
        })
    }

    /// Gives the table the stream's present columns. This waits for the stream's first row or its end, since a
    /// stream that fails may lack a column only for want of a privilege.
    pub(super) fn update_columns(&mut self, client: &mut Client) -> Result<()> {
        if self.is_outdated {
            self.change(client, |client, place, plan| self.alter(client, place, plan))?;
            self.is_outdated = false;
        }
        Ok(())
    }

    /// Replaces the table's rows by those of the overwrite.
    ///
    /// TRUNCATE would block readers, and show an empty table to those whose transaction began before it. A swap of
    /// names would leave views and grants with the old table.
    pub(super) fn publish(&self, client: &mut Client) -> Result<()> {
        let (name, staging) = (self.name.quoted(), self.name.staging().quoted());
        self.change(client, |client, place, plan| {
            let alter = self.alter(client, place, plan)?;
            if place.table.is_none() {
                return Ok(format!(
                    "ALTER TABLE {staging} RENAME TO {}; {alter}",
                    quote::name(&self.name.name)
                ));
            }
            let columns = column_list(&self.columns);
            Ok(format!(
                "DELETE FROM {name}; {alter} INSERT INTO {name} ({columns}) SELECT {columns} FROM {staging};
                 DROP TABLE {staging};"
            ))
        })
    }

    pub(super) fn discard(&self, client: &mut Client) -> Result<()> {
        client.execute(&format!(
            "{} DROP TABLE IF EXISTS {}; COMMIT",
            self.lock(),
            self.name.staging().quoted()
        ))
    }

    /// Looks at the table again under its lock, and runs the statements that `statements` returns.
    fn change(
        &self,
        client: &mut Client,
        statements: impl FnOnce(&mut Client, &Place, Plan) -> Result<String>,
    ) -> Result<()> {
        client.execute(&self.lock())?;
        let place = catalog::describe(client, &[&self.name])?.pop();
        let place = place.ok_or_else(|| Error::system("The warehouse did not describe a table"))?;
        match self.plan(&place) {
            Ok(plan) => {
                let sql = statements(client, &place, plan)?;
                client.execute(&format!("{sql} COMMIT"))
            }
            Err(error) => {
                client.execute("ROLLBACK")?;
                Err(error)
            }
        }
    }

    fn create(&self, table: &str) -> String {
        let columns = self
            .columns
            .iter()
            .map(|column| format!("{} {}", quote::name(&column.name), column.sql_type));
        let parts: Vec<_> = columns.chain(self.primary_key()).collect();
        format!("CREATE TABLE {table} ({});", parts.join(", "))
    }

    /// The usual name, `orders_pkey`, could be that of another stream's table.
    fn primary_key(&self) -> Option<String> {
        let key = self.key();
        let name = format!("_tidemark_key_{:016x}", fastrand::u64(..));
        (!key.is_empty()).then(|| format!("CONSTRAINT {name} PRIMARY KEY ({})", column_list(key)))
    }

    /// The statements that carry out a plan.
    fn alter(&self, client: &mut Client, place: &Place, plan: Plan) -> Result<String> {
        let name = self.name.quoted();
        let mut sql = String::new();
        if plan.alters_table() {
            let statement = format!("ALTER TABLE {name} {};", plan.alterations.join(", "));
            sql = views::around(client, &self.name, &plan.retyped, statement)?;
        }
        let Some(label) = plan.label else { return Ok(sql) };
        match place.table.as_ref().and_then(ExistingTable::label) {
            Some(earlier) => label.warn_of_retired(&name, &earlier),
            None => {
                sql += &format!(
                    "ALTER TABLE {name} DROP CONSTRAINT IF EXISTS {LABEL_CONSTRAINT},
                       ADD CONSTRAINT {LABEL_CONSTRAINT} CHECK (true) NOT VALID;"
                );
            }
        }
        let comment = quote::text(&serde_json::json!(label).to_string());
        Ok(format!(
            "{sql} COMMENT ON CONSTRAINT {LABEL_CONSTRAINT} ON {name} IS {comment};"
        ))
    }
}

pub(super) fn column_list<'a>(columns: impl IntoIterator<Item = &'a SqlColumn>) -> String {
    let names: Vec<_> = columns
        .into_iter()
        .map(|column| quote::name(&column.name))
        .collect();
    names.join(", ")
}

fn advisory_lock(name: &str) -> String {
    format!(
        "SELECT FROM pg_advisory_xact_lock('{}'::bigint);",
        xxh3_64(name.as_bytes()).cast_signed()
    )
}
