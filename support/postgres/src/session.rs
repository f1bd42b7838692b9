//! Connects and logs in, by the server's own protocol.

use std::io;

use bytes::{Bytes, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tidemark_net::network;
use tidemark_net::socket::{self, Socket};
use tidemark_protocol::{ByteReader, Error, Result};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::fallback::NoTls;
use crate::messages::take_message;
use crate::{Login, TlsMode};

/// The kinds of message that a server may send during a login.
const LOGIN_TAGS: &[u8] = b"EKNRSZv";

/// A connection that is ready for its first command.
pub struct Session {
    /// The connection.
    pub socket: Socket,
    /// Bytes that were read after the end of the login.
    pub buffer: BytesMut,
    /// The id of the server's process.
    pub process_id: u64,
    /// The database's encoding.
    pub encoding: String,
}

impl Login {
    /// Connects and logs in. The inner error is the body of the server's ErrorResponse.
    pub(crate) async fn start_session(
        &self,
        mode: TlsMode,
        settings: &[(&str, &str)],
    ) -> Result<Result<Session, Bytes>> {
        let user = self.username.as_str();
        let password = self.password().await?;
        let password = password.expose().as_bytes();
        let names = [
            ("user", user),
            ("database", &self.database),
            ("application_name", &self.application),
        ];
        let socket = self.socket(mode).await?;
        let mut session = Session {
            socket,
            buffer: BytesMut::new(),
            process_id: 0,
            encoding: String::new(),
        };
        let mut reply = BytesMut::new();
        frontend::startup_message(names.iter().chain(settings).copied(), &mut reply)
            .map_err(Error::unexpected)?;
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        loop {
            socket::send(&mut session.socket, &reply.split()).await?;
            let (tag, body) = loop {
                if session
                    .buffer
                    .first()
                    .is_some_and(|tag| !LOGIN_TAGS.contains(tag))
                {
                    return Err(other_service_error());
                }
                match take_message(&mut session.buffer)? {
                    Some(message) => break message,
                    None => socket::read_more(&mut session.socket, &mut session.buffer).await?,
                }
            };
            match tag {
                // Authentication, BackendKeyData, ParameterStatus, ErrorResponse and ReadyForQuery.
                b'R' => authenticate(ByteReader(&body), user, password, &mut scram, &mut reply)?,
                b'K' => session.process_id = ByteReader(&body).big_endian(4)?,
                b'S' => {
                    if let Some(name) = body.strip_prefix(b"server_encoding\0") {
                        session.encoding =
                            String::from_utf8_lossy(ByteReader(name).until_nul()?).into_owned();
                    }
                }
                b'E' => return Ok(Err(body)),
                b'Z' => return Ok(Ok(session)),
                _ => {}
            }
        }
    }

    async fn socket(&self, mode: TlsMode) -> Result<Socket> {
        let (host, port) = (self.host.as_str(), self.port);
        if host.starts_with('/') {
            let stream = UnixStream::connect(format!("{host}/.s.PGSQL.{port}")).await;
            return Ok(Box::new(stream.map_err(|error| {
                network::unreachable(&error, "host and port").with_cause(error)
            })?));
        }
        let mut socket = socket::open(host, port, self.tunnel.as_ref(), self.connect_timeout).await?;
        if matches!(mode, TlsMode::Disable | TlsMode::Allow) {
            return Ok(socket);
        }
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket::send(&mut socket, &request).await?;
        let answer = socket.read_u8().await;
        match answer.map_err(|error| network::lost(&error).with_cause(error))? {
            b'S' => self.tls.encrypt(socket, host).await,
            b'N' if mode == TlsMode::Prefer => Ok(socket),
            b'N' => Err(Error::config(
                "the server refuses TLS. Turn on ssl in its settings, or change ssl_mode.",
            )
            .with_cause(NoTls)),
            // A server that cannot start a process sends an error at once. Its text is not yet authenticated.
            b'E' => Err(Error::transient(
                "the server refused the connection before the login. Look for the reason in its log.",
            )),
            _ => Err(other_service_error()),
        }
    }
}

fn other_service_error() -> Error {
    Error::config("the server does not answer as Postgres does. Check host and port.")
}

/// Writes the reply to one authentication request, if the request needs a reply.
fn authenticate(
    mut request: ByteReader<'_>,
    user: &str,
    password: &[u8],
    scram: &mut ScramSha256,
    reply: &mut BytesMut,
) -> Result<()> {
    let refused = |error: io::Error| {
        Error::config(format!(
            "the server's SCRAM reply is wrong ({error}). Check host and port."
        ))
        .with_cause(error)
    };
    // The codes are 0 for success, 3 for a cleartext password, 5 for MD5, and 10 to 12 for the steps of
    // SCRAM.
    let written = match request.big_endian(4)? {
        0 => Ok(()),
        3 => frontend::password_message(password, reply),
        5 => {
            let hash = md5_hash(
                user.as_bytes(),
                password,
                (request.big_endian(4)? as u32).to_be_bytes(),
            );
            frontend::password_message(hash.as_bytes(), reply)
        }
        10 => frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), reply),
        11 => {
            scram.update(request.0).map_err(refused)?;
            frontend::sasl_response(scram.message(), reply)
        }
        12 => return scram.finish(request.0).map_err(refused),
        _ => {
            return Err(Error::config(
                "the server asks for a login method that is not supported. Use scram-sha-256, md5, password or \
                 cert for this role in pg_hba.conf.",
            ));
        }
    };
    written.map_err(Error::unexpected)
}
