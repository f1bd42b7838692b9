//! A connection for the binlog, which sqlx cannot ask for.

use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use mysql_common::constants::CapabilityFlags as Can;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, HandshakePacket, HandshakeResponse, SslRequest};
use mysql_common::proto::MySerialize;
use mysql_common::proto::codec::packet_to_chunks;
use sqlx::mysql::MySqlSslMode;
use tidemark_net::network;
use tidemark_net::socket::{self, Socket};
use tidemark_protocol::{ByteReader, Error, Malformed, Result};
use tidemark_sql::watchdog::Watchdog;

use super::Server;
use crate::failure;

/// A packet of this length goes on in the next.
const LONGEST_CHUNK: usize = 0xff_ffff;
const LARGEST_PACKET: u32 = 1 << 30;
const UTF8MB4: u8 = 45;

pub(crate) struct Replication {
    socket: Socket,
    buffer: BytesMut,
    sequence: u8,
    /// Absent during the login, which has a time limit of its own.
    watchdog: Option<Watchdog<Server>>,
}

/// A connection that the server has let in.
pub(super) struct Login {
    pub(super) socket: Socket,
    pub(super) server_version: Vec<u8>,
    /// What both sides have agreed to.
    pub(super) capabilities: Can,
    buffer: BytesMut,
    session_id: u32,
}

/// An error that the server reported.
pub(crate) struct Refusal {
    pub(crate) number: u16,
    pub(crate) message: String,
    pub(super) state: String,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        failure::from_server(refusal.number, &refusal.state, &refusal.message)
    }
}

impl Replication {
    /// The next packet. The inner error is the server's.
    #[inline]
    pub(crate) async fn next(&mut self) -> Result<Result<Bytes, Refusal>> {
        let mut packet = self.chunk().await?;
        let mut last = packet.len();
        while last == LONGEST_CHUNK {
            let chunk = self.chunk().await?;
            last = chunk.len();
            packet.extend_from_slice(&chunk);
        }
        let Some(mut error) = packet.strip_prefix(&[0xff]).map(ByteReader) else {
            return Ok(Ok(packet.freeze()));
        };
        let (number, text) = (error.little_endian(2)? as u16, |bytes: &[u8]| {
            String::from_utf8_lossy(bytes).into_owned()
        });
        let state = if error.0.starts_with(b"#") {
            text(&error.take(6)?[1..])
        } else {
            String::new()
        };
        Ok(Err(Refusal {
            number,
            message: text(error.0),
            state,
        }))
    }

    /// Sends a command.
    pub(crate) async fn request(&mut self, command: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.send(command).await
    }

    /// Runs one statement that returns no rows.
    pub(crate) async fn execute(&mut self, statement: &str) -> Result<()> {
        self.request(&[&[3], statement.as_bytes()].concat()).await?;
        Ok(self.next().await?.map(drop)?)
    }

    #[inline]
    async fn chunk(&mut self) -> Result<BytesMut> {
        self.fill(4).await?;
        let mut header = ByteReader(&self.buffer);
        let length = header.little_endian(3)? as usize;
        self.sequence = header.byte()?.wrapping_add(1);
        self.fill(4 + length).await?;
        self.buffer.advance(4);
        Ok(self.buffer.split_to(length))
    }

    /// Reads until the buffer holds `length` bytes.
    #[inline]
    async fn fill(&mut self, length: usize) -> Result<()> {
        while self.buffer.len() < length {
            let read = socket::read_more(&mut self.socket, &mut self.buffer);
            match &mut self.watchdog {
                Some(watchdog) => watchdog.wait(read).await??,
                None => read.await?,
            }
        }
        Ok(())
    }

    async fn send(&mut self, mut packet: &[u8]) -> Result<()> {
        let mut chunks = BytesMut::new();
        self.sequence = packet_to_chunks(self.sequence, &mut packet, &mut chunks);
        socket::send(&mut self.socket, &chunks).await
    }

    /// Answers the server until it lets the user in.
    async fn authenticate(
        &mut self,
        password: &str,
        mut nonce: Vec<u8>,
        is_encrypted: bool,
    ) -> Result<Result<(), Refusal>> {
        let mut plain = [password.as_bytes(), &[0]].concat();
        loop {
            let packet = match self.next().await? {
                Ok(packet) => packet,
                Err(refusal) => return Ok(Err(refusal)),
            };
            match &*packet {
                [0, ..] => return Ok(Ok(())),
                [0xfe, switch @ ..] => {
                    let mut switch = ByteReader(switch);
                    let plugin = switch.until_nul()?;
                    nonce = switch.0.strip_suffix(&[0]).unwrap_or(switch.0).to_vec();
                    let answer = match plugin {
                        b"sha256_password" if is_encrypted || password.is_empty() => plain.clone(),
                        b"sha256_password" => vec![1],
                        _ => scramble(&AuthPlugin::from_bytes(plugin), password, &nonce)?,
                    };
                    self.send(&answer).await?;
                }
                // The server had the password in its cache.
                [1, 3] => {}
                [1, 4] if is_encrypted => self.send(&plain).await?,
                [1, 4] => self.send(&[2]).await?,
                [1, public_key @ ..] if public_key.starts_with(b"-----BEGIN") => {
                    plain
                        .iter_mut()
                        .zip(nonce.iter().cycle())
                        .for_each(|(byte, mask)| *byte ^= mask);
                    self.send(&mysql_common::crypto::encrypt(&plain, public_key))
                        .await?;
                }
                _ => return Err(Malformed.into()),
            }
        }
    }
}

impl Server {
    pub(crate) async fn replicate(self: &Arc<Self>) -> Result<Replication> {
        let outcome = tokio::time::timeout(self.connect_timeout, self.log_in_to_replicate()).await;
        outcome
            .unwrap_or_else(|_| Err(network::timed_out(self.connect_timeout)))
            .map_err(|error| self.locate(error))
    }

    async fn log_in_to_replicate(self: &Arc<Self>) -> Result<Replication> {
        let Login {
            socket,
            buffer,
            session_id,
            ..
        } = self.log_in(Can::empty()).await??;
        let watchdog = Some(Watchdog::new(self, format!("ID = {session_id}")));
        Ok(Replication {
            socket,
            buffer,
            sequence: 0,
            watchdog,
        })
    }

    /// Logs in without sqlx, and asks for those of the `wanted` capabilities that the server has.
    pub(super) async fn log_in(&self, wanted: Can) -> Result<Result<Login, Refusal>> {
        let (host, password) = (self.options.get_host(), self.password.expose());
        let socket = socket::open(
            host,
            self.options.get_port(),
            self.tunnel.as_ref(),
            self.connect_timeout,
        )
        .await?;
        let mut connection = Replication {
            socket,
            buffer: BytesMut::new(),
            sequence: 0,
            watchdog: None,
        };
        let greeting = match connection.next().await? {
            Ok(greeting) => greeting,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let greeting: HandshakePacket<'_> = ParseBuf(&greeting).parse(()).map_err(|_| Malformed)?;
        let mut can = Can::CLIENT_LONG_PASSWORD
            | Can::CLIENT_PROTOCOL_41
            | Can::CLIENT_SECURE_CONNECTION
            | Can::CLIENT_PLUGIN_AUTH
            | (wanted & greeting.capabilities());
        let is_encrypted = match self.options.get_ssl_mode() {
            MySqlSslMode::Disabled => false,
            MySqlSslMode::Preferred => greeting.capabilities().contains(Can::CLIENT_SSL),
            _ => true,
        };
        if is_encrypted {
            can |= Can::CLIENT_SSL;
            connection
                .send(&serialized(&SslRequest::new(can, LARGEST_PACKET, UTF8MB4)))
                .await?;
            connection.socket = self.trust.encrypt(connection.socket, host).await?;
        }
        // If the user has another plugin, the server asks for that.
        let offered = greeting
            .auth_plugin()
            .filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
        let (plugin, nonce) = (
            offered.unwrap_or(AuthPlugin::MysqlNativePassword),
            greeting.nonce(),
        );
        let (answer, user) = (
            scramble(&plugin, password, &nonce)?,
            self.options.get_username().as_bytes(),
        );
        let database = self
            .options
            .get_database()
            .filter(|_| can.contains(Can::CLIENT_CONNECT_WITH_DB));
        let response = HandshakeResponse::new(
            Some(answer),
            (8, 0, 0),
            Some(user),
            database.map(str::as_bytes),
            Some(plugin),
            can,
            None,
            LARGEST_PACKET,
        );
        connection.send(&serialized(&response)).await?;
        let outcome = connection.authenticate(password, nonce, is_encrypted).await?;
        Ok(outcome.map(|()| Login {
            socket: connection.socket,
            server_version: greeting.server_version_ref().to_vec(),
            capabilities: can,
            buffer: connection.buffer,
            session_id: greeting.connection_id(),
        }))
    }
}

fn scramble(plugin: &AuthPlugin<'_>, password: &str, nonce: &[u8]) -> Result<Vec<u8>> {
    match plugin {
        AuthPlugin::CachingSha2Password | AuthPlugin::MysqlNativePassword => Ok(plugin
            .gen_data(Some(password), nonce)
            .map(|answer| answer.to_vec())
            .unwrap_or_default()),
        _ => Err(Error::config(
            "the user's login method is not supported. Give it caching_sha2_password or mysql_native_password.",
        )),
    }
}

pub(crate) fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}
