//! Has the server describe the result of a statement. sqlx drops a decimal's scale from that description, so this
//! logs in without it.

use mysql_common::constants::{CapabilityFlags, Command};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{Column, StmtPacket};
use tidemark_protocol::{Error, Malformed, Result};

use super::{Replication, SESSION_SETTINGS, Server};

/// `discover` describes every query, so a locked table must not stop it for long.
const LOCK_WAIT: &str = "SET SESSION lock_wait_timeout = 2";

impl Server {
    /// Prepares each statement without running it, and returns the columns of the last.
    pub(crate) async fn describe_last(&self, statements: &[String]) -> Result<Vec<Column>> {
        let describe = async {
            let login = self.log_in(CapabilityFlags::CLIENT_CONNECT_WITH_DB).await??;
            let mut connection = login.into_connection(None);
            let variables = self.variables.iter().map(String::as_str);
            for setting in variables.chain(SESSION_SETTINGS.split("; ")).chain([LOCK_WAIT]) {
                connection.execute(setting).await?;
            }
            let mut columns = Vec::new();
            for statement in statements {
                columns = match connection.prepare(statement).await {
                    Ok(columns) => columns,
                    Err(error) => return Ok(Err(error)),
                };
            }
            connection.request(&[Command::COM_QUIT as u8]).await?;
            Ok(Ok(columns))
        };
        self.within_connect_timeout(describe).await?
    }
}

impl Replication {
    async fn prepare(&mut self, statement: &str) -> Result<Vec<Column>> {
        self.request(&[&[Command::COM_STMT_PREPARE as u8], statement.as_bytes()].concat())
            .await?;
        let reply = self.next().await??;
        let prepared: StmtPacket = ParseBuf(&reply).parse(()).map_err(|_| Malformed)?;
        if prepared.num_params() > 0 {
            return Err(Error::config(
                "it has a parameter. Write a value in place of each `?`.",
            ));
        }
        let mut columns = Vec::new();
        for _ in 0..prepared.num_columns() {
            let packet = self.next().await??;
            columns.push(ParseBuf(&packet).parse(()).map_err(|_| Malformed)?);
        }
        if !columns.is_empty() {
            // The packet that ends the list.
            self.next().await??;
        }
        Ok(columns)
    }
}
