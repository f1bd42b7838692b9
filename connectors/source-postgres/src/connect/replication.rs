//! A connection in replication mode.

use std::sync::Arc;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use tidemark_net::socket::{self, Socket};
use tidemark_net::watchdog::Watchdog;
use tidemark_postgres::messages::{ServerMessage, query, take_message, text_row};
use tidemark_protocol::{ByteReader, Error, Result};
use tidemark_sql::backend::TextRow;
use tidemark_sql::cdc::Provider;
use tidemark_sql::pool::{IDLE_BEFORE_PING, PING_TIMEOUT};
use tokio::io::{ReadHalf, WriteHalf};

use super::Server;
use crate::cdc::provider::{grant_replication, set_and_restart};
use crate::database::OUTPUT_SETTINGS;
use crate::failure;

const IDENTIFY: &[u8] = b"IDENTIFY_SYSTEM";

pub(crate) struct Replication {
    pub(crate) incoming: Incoming,
    pub(crate) outgoing: WriteHalf<Socket>,
    /// The database's encoding. All text on this connection is in that encoding.
    pub(crate) encoding: String,
    server: Arc<Server>,
    provider: Provider,
    /// The cluster and timeline that [`identify`](Self::identify) found.
    system: TextRow,
    last_used: Instant,
}

pub(crate) struct Incoming {
    socket: ReadHalf<Socket>,
    buffer: BytesMut,
    watchdog: Watchdog<Server>,
}

impl Incoming {
    /// The next message's tag and body.
    #[inline]
    pub(crate) async fn next(&mut self) -> Result<(u8, Bytes)> {
        loop {
            if let Some(message) = take_message(&mut self.buffer)? {
                return Ok(message);
            }
            self.watchdog
                .wait(socket::read_more(&mut self.socket, &mut self.buffer))
                .await??;
        }
    }
}

impl Replication {
    /// Returns the cluster id, the timeline, and the LSN up to which the WAL is flushed.
    pub(crate) async fn identify(&mut self) -> Result<TextRow> {
        self.reconnect_if_closed().await?;
        let row = self.exchange(IDENTIFY).await?;
        self.system = row.iter().take(2).cloned().collect();
        Ok(row)
    }

    /// Runs a command, and returns its last row.
    pub(crate) async fn command(&mut self, command: &str) -> Result<TextRow> {
        self.reconnect_if_closed().await?;
        self.exchange(command.as_bytes()).await
    }

    /// Sends a command followed by other messages. The caller reads the replies.
    pub(crate) async fn start(&mut self, command: &[u8], following: &[u8]) -> Result<()> {
        self.reconnect_if_closed().await?;
        socket::send(&mut self.outgoing, &[&query(command), following].concat()).await
    }

    async fn exchange(&mut self, command: &[u8]) -> Result<TextRow> {
        socket::send(&mut self.outgoing, &query(command)).await?;
        let mut row = Vec::new();
        loop {
            match self.incoming.next().await? {
                (b'D', body) => row = text_row(ByteReader(&body))?,
                (b'E', body) => return Err(failure::from_refusal(&ServerMessage::parse(&body))),
                (b'Z', _) => break,
                _ => {}
            }
        }
        self.last_used = Instant::now();
        Ok(row)
    }

    /// The connection is opened early, and the server may close it while the tables are described.
    async fn reconnect_if_closed(&mut self) -> Result<()> {
        if self.last_used.elapsed() < IDLE_BEFORE_PING {
            return Ok(());
        }
        if let Ok(Ok(_)) = tokio::time::timeout(PING_TIMEOUT, self.exchange(IDENTIFY)).await {
            return Ok(());
        }
        let mut fresh = self.server.replicate(self.provider).await?;
        if !fresh.exchange(IDENTIFY).await?.starts_with(&self.system) {
            return Err(Error::transient(
                "a new connection reached another server or timeline, as after a failover. Run the sync \
                 again.",
            ));
        }
        *self = Self {
            system: std::mem::take(&mut self.system),
            ..fresh
        };
        Ok(())
    }
}

impl Server {
    /// Opens a replication connection, with the TLS mode that worked for the pool's connections.
    pub(crate) async fn replicate(self: &Arc<Self>, provider: Provider) -> Result<Replication> {
        // SQL_ASCII turns conversion off. Otherwise one bad byte in any published table would fail the
        // stream.
        let mut settings = vec![("replication", "database"), ("client_encoding", "SQL_ASCII")];
        settings.extend(
            self.login
                .settings
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str())),
        );
        settings.extend(OUTPUT_SETTINGS);
        let explain = |refusal| explain_login(&refusal, &self.login.username, provider).with_cause(refusal);
        let session = self.login.log_in(&settings, explain).await?;
        let (socket, outgoing) = tokio::io::split(session.socket);
        let watchdog = Watchdog::new(self, format!("pid = {}", session.process_id));
        Ok(Replication {
            incoming: Incoming {
                socket,
                buffer: session.buffer,
                watchdog,
            },
            outgoing,
            encoding: session.encoding,
            server: Arc::clone(self),
            provider,
            system: Vec::new(),
            last_used: Instant::now(),
        })
    }
}

fn explain_login(refusal: &ServerMessage, user: &str, provider: Provider) -> Error {
    let cause = refusal.message.trim_end_matches('.');
    let allow_senders = |count| set_and_restart(provider, "max_wal_senders", count);
    match refusal.code.as_str() {
        "42501" => Error::config(format!("{cause}. {}", grant_replication(provider, user))),
        // The code covers every connection limit, and only the text says which limit was reached.
        "53300" if cause.contains("max_wal_senders (currently 0)") => {
            Error::config(format!("{cause}. {}", allow_senders("10")))
        }
        "53300" if cause.contains("max_wal_senders") => Error::transient(format!(
            "{cause}. Wait for one to end, or allow more. {}",
            allow_senders("20")
        )),
        _ => failure::from_refusal(refusal),
    }
}
