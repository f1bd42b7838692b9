//! One connection to the warehouse.
//!
//! No setting or temporary table outlives a transaction, so the sink works behind a pooler in transaction mode.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use tidemark_net::socket;
use tidemark_net::watchdog::{Activity, Monitor, Watchdog};
use tidemark_postgres::activity::{self, POOLER_WAIT};
use tidemark_postgres::messages::{ServerMessage, message, query, take_message, text_row};
use tidemark_postgres::{ConnectionConfig, Login, Session};
use tidemark_protocol::{ByteReader, Error, Failure, Result};

use super::failure;
use crate::common::runtime;

const APPLICATION_NAME: &str = "tidemark-sink";

/// The server may have closed a connection that was idle for this long.
const IDLE_BEFORE_PING: Duration = Duration::from_millis(250);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// The user's own settings may override these. While the sink waits for a lock, so do the table's readers.
const DEFAULTS: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '1min';";

/// These decide how values are read and printed. A commit must be on disk before the state is saved. A row
/// policy must raise an error, where it would hide the rows to delete.
const FIXED_SETTINGS: &str = "
    SET LOCAL DateStyle = 'ISO, MDY'; SET LOCAL TimeZone = 'UTC'; SET LOCAL IntervalStyle = 'postgres';
    SET LOCAL bytea_output = 'hex'; SET LOCAL extra_float_digits = 3; SET LOCAL array_nulls = on;
    SET LOCAL xmloption = content; SET LOCAL jit = off; SET LOCAL row_security = off;
    SELECT WHERE current_setting('synchronous_commit') = 'off' AND set_config('synchronous_commit', 'local', true) IS NULL;";

pub(super) struct Client {
    server: Arc<Server>,
    session: Session,
    watchdog: Watchdog<Server>,
    /// A comment that starts each message, by which the server's list of sessions shows this one.
    marker: String,
    /// The statements that begin a transaction.
    preamble: String,
    is_in_transaction: bool,
    last_used: Instant,
}

struct Server(Login);

impl Client {
    pub(super) fn connect(config: &ConnectionConfig) -> Result<Self> {
        runtime::wait(async {
            let server = Arc::new(Server(Login::new(config, APPLICATION_NAME)?));
            let marker = format!("/* tidemark sink {:016x} */", fastrand::u64(..));
            Ok(Self {
                session: server.log_in().await?,
                watchdog: Watchdog::new(&server, activity::running(&marker)),
                preamble: format!("{DEFAULTS}{}{FIXED_SETTINGS}", server.0.setting_statements()),
                marker,
                server,
                is_in_transaction: false,
                last_used: Instant::now(),
            })
        })
    }

    /// Runs statements in the open transaction, or in a new one. They end it with `COMMIT` or `ROLLBACK`, and so
    /// does an error. Returns the first column of each row that has one, as JSON.
    pub(super) fn query<T: DeserializeOwned>(&mut self, sql: &str) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.exchange(sql, &mut || None, &mut |tag, body| {
            if tag == b'D'
                && let Some(Some(json)) = text_row(ByteReader(body))?.first()
            {
                values.push(serde_json::from_str(json).map_err(Error::unexpected)?);
            }
            Ok(())
        })?;
        Ok(values)
    }

    pub(super) fn execute(&mut self, sql: &str) -> Result<()> {
        self.copy_in(sql, &mut || None)
    }

    /// Runs statements among which is one `COPY FROM STDIN`, which gets the pieces that `data` returns.
    pub(super) fn copy_in(&mut self, sql: &str, data: &mut dyn FnMut() -> Option<Vec<u8>>) -> Result<()> {
        self.exchange(sql, data, &mut |_, _| Ok(()))
    }

    /// Runs statements among which is one `COPY TO STDOUT`. The server sends one message for each row.
    pub(super) fn copy_out(&mut self, sql: &str, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.exchange(sql, &mut || None, &mut |tag, body| {
            if tag == b'd' { visit(body) } else { Ok(()) }
        })
    }

    fn exchange(
        &mut self,
        sql: &str,
        data: &mut dyn FnMut() -> Option<Vec<u8>>,
        visit: &mut dyn FnMut(u8, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut preamble = "";
        if !self.is_in_transaction {
            self.reconnect_if_closed()?;
            preamble = &self.preamble;
        }
        let statements = format!("{} {preamble} {sql}", self.marker);
        let refusal = self.converse(&statements, data, visit)?;
        self.last_used = Instant::now();
        let Some(refusal) = refusal else {
            return Ok(());
        };
        self.converse("ROLLBACK", &mut || None, &mut |_, _| Ok(()))?;
        Err(refusal)
    }

    /// Sends statements and reads every reply, so that the connection stays usable. Returns the first error of
    /// the server or of `visit`. The outer error means that the connection is lost.
    fn converse(
        &mut self,
        statements: &str,
        data: &mut dyn FnMut() -> Option<Vec<u8>>,
        visit: &mut dyn FnMut(u8, &[u8]) -> Result<()>,
    ) -> Result<Option<Error>> {
        let Self {
            session, watchdog, ..
        } = self;
        let mut first_error = None;
        let conversation = runtime::wait(async {
            let opening = query(statements.as_bytes());
            watchdog
                .wait(socket::send(&mut session.socket, &opening))
                .await??;
            loop {
                let Some((tag, body)) = take_message(&mut session.buffer)? else {
                    watchdog
                        .wait(socket::read_more(&mut session.socket, &mut session.buffer))
                        .await??;
                    continue;
                };
                // CopyInResponse, ErrorResponse and ReadyForQuery.
                match tag {
                    b'G' => {
                        while let Some(piece) = data() {
                            watchdog
                                .wait(socket::send(&mut session.socket, &message(b'd', &piece)))
                                .await??;
                        }
                        watchdog
                            .wait(socket::send(&mut session.socket, &message(b'c', &[])))
                            .await??;
                    }
                    b'Z' => return Ok(body != "I"),
                    _ if first_error.is_some() => {}
                    b'E' => first_error = Some(failure::explain(ServerMessage::parse(&body))),
                    _ => first_error = visit(tag, &body).err(),
                }
            }
        });
        match conversation {
            Ok(is_in_transaction) => {
                self.is_in_transaction = is_in_transaction;
                Ok(first_error)
            }
            // A server that shuts down says why.
            Err(lost) => {
                let reason = first_error.filter(|error| error.failure() == Failure::Transient);
                Err(self.server.0.locate(reason.unwrap_or(lost)))
            }
        }
    }

    /// A source can be quiet for longer than a server or a firewall keeps an idle connection.
    fn reconnect_if_closed(&mut self) -> Result<()> {
        if self.last_used.elapsed() < IDLE_BEFORE_PING {
            return Ok(());
        }
        runtime::wait(async {
            let ping = tokio::time::timeout(PING_TIMEOUT, ask(&mut self.session, "SELECT true"));
            if !matches!(ping.await, Ok(Ok(Ok(_)))) {
                self.session = self.server.log_in().await?;
            }
            Ok(())
        })
    }
}

impl Server {
    async fn log_in(&self) -> Result<Session> {
        let settings = [("client_encoding", "UTF8")];
        self.0.log_in(&settings, failure::explain_login).await
    }
}

/// Runs a query for one boolean. The inner error is the server's.
async fn ask(session: &mut Session, sql: &str) -> Result<Result<Option<bool>, Bytes>> {
    socket::send(&mut session.socket, &query(sql.as_bytes())).await?;
    let mut answer = None;
    loop {
        match take_message(&mut session.buffer)? {
            None => socket::read_more(&mut session.socket, &mut session.buffer).await?,
            Some((b'D', body)) => {
                answer = text_row(ByteReader(&body))?
                    .pop()
                    .flatten()
                    .map(|text| text == "t")
            }
            Some((b'E', body)) => return Ok(Err(body)),
            Some((b'Z', _)) => return Ok(Ok(answer)),
            Some(_) => {}
        }
    }
}

impl Monitor for Server {
    fn socket_timeout(&self) -> Option<Duration> {
        self.0.socket_timeout
    }

    async fn activity(&self, session: &str) -> Activity {
        let mut asker = match self.log_in().await {
            Ok(asker) => asker,
            Err(error) if error.find_cause::<ServerMessage>().is_some() => return Activity::Unknown,
            Err(_) => return Activity::Stalled,
        };
        match tokio::time::timeout(POOLER_WAIT, ask(&mut asker, &activity::question(session))).await {
            Ok(Ok(Ok(answer))) => activity::of_answer(answer),
            Ok(Err(_)) => Activity::Stalled,
            Ok(Ok(Err(_))) | Err(_) => Activity::Unknown,
        }
    }
}

impl Drop for Client {
    /// Says goodbye, so that the server logs no lost connection.
    fn drop(&mut self) {
        let terminate = message(b'X', &[]);
        let _ = runtime::block_on(
            IDLE_BEFORE_PING,
            socket::send(&mut self.session.socket, &terminate),
        );
    }
}
