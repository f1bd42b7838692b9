//! A database's publication and replication slot. Dropping the database drops the slot.

use serde_json::{Value, json};

use super::{Database, REPLICATOR};
use crate::{Connector, Follower, wait_until};

pub const PUBLICATION: &str = "tidemark";

impl Database {
    /// Creates [`PUBLICATION`] with a clause such as `FOR ALL TABLES`, and then the slot.
    #[track_caller]
    pub fn publish(&self, clause: &str) {
        self.execute(&format!("CREATE PUBLICATION {PUBLICATION} {clause}"));
        self.create_slot();
    }

    /// Slots belong to the whole server, so each is named after its database.
    pub fn slot(&self) -> &str {
        self.name()
    }

    /// Waits for every transaction on the server that has written.
    #[track_caller]
    pub fn create_slot(&self) {
        self.execute(&format!(
            "SELECT pg_create_logical_replication_slot('{}', 'pgoutput')",
            self.slot()
        ));
    }

    /// Drops the slot if there is one, once its last reader has disconnected.
    pub fn drop_slot(&self) {
        let slot = self.slot_clause();
        wait_until("the slot is dropped", || {
            let _ = self.try_rows(&format!("SELECT pg_terminate_backend(active_pid) FROM {slot}"));
            let dropped = self.try_rows(&format!("SELECT pg_drop_replication_slot(slot_name) FROM {slot}"));
            let code = dropped
                .err()
                .and_then(|error| Some(error.as_database_error()?.code()?.into_owned()));
            code.as_deref() != Some("55006") // object_in_use
        });
    }

    /// The `FROM` clause for the slot's row.
    pub fn slot_clause(&self) -> String {
        format!("pg_replication_slots WHERE slot_name = '{}'", self.slot())
    }

    /// The `replication_method` that reads the slot.
    pub fn cdc_method(&self) -> Value {
        json!({"method": "CDC", "replication_slot": self.slot(), "publication": PUBLICATION})
    }

    /// source-postgres with [`cdc_method`](Self::cdc_method), as [`REPLICATOR`].
    pub fn cdc_connector(&self) -> Connector {
        self.connector()
            .with("username", REPLICATOR)
            .with("replication_method", self.cdc_method())
    }

    #[track_caller]
    pub fn follower(&self, streams: &[&str]) -> Follower {
        Follower::new(self.cdc_connector(), streams)
    }
}
