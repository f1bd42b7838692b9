//! Keeps `take_over` away from the source's own tables, which an overwrite would replace by their copy.

use tidemark_postgres::ConnectionConfig;
use tidemark_protocol::{Error, Result, parse_config};

use super::client::Client;
use crate::common::logger;
use crate::recipe::Recipe;

/// A standby has its primary's identifier. A host name could be an alias, or a pooler's.
const IDENTITY: &str =
    "SELECT json_build_array(system_identifier::text, current_database()) FROM pg_control_system(); COMMIT";

const REMEDY: &str = "Remove `take_over`, and give the sink a `schema` of its own or drop the table by hand.";

/// Fails unless the warehouse is known to be another database than the recipe's Postgres source.
pub(super) fn require_other_database(warehouse: &mut Client, recipe: &Recipe) -> Result<()> {
    let mut is_same = || -> Result<bool> {
        let config = recipe.source()?.config;
        let connection: ConnectionConfig = logger::quietly(|| parse_config(config))?;
        let source: Vec<[String; 2]> = Client::connect(&connection)?.query(IDENTITY)?;
        Ok(source == warehouse.query::<[String; 2]>(IDENTITY)?)
    };
    match is_same() {
        Ok(false) => Ok(()),
        Ok(true) => Err(Error::config(format!(
            "it points at the source's own database, where `take_over` could replace the source's tables. {REMEDY}"
        ))),
        Err(error) => Err(Error::config(format!(
            "`take_over` needs a check that this is not the source's own database, and that check failed ({error}). \
             {REMEDY}"
        ))),
    }
}
