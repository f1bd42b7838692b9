//! Gives sqlx a connection that is already logged in.
//!
//! sqlx refuses two logins that libpq accepts: a user name or password that SASLprep forbids, such as one
//! with an emoji, and a server with an X.509 version 1 certificate. The connector logs in itself in those
//! cases. sqlx cannot take over an open socket, so it connects to a loopback port instead. That port accepts
//! one client, and relays it to the logged-in session only if the client knows a random password.

use std::io;
use std::net::Ipv4Addr;

use bytes::Bytes;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, PgConnection};
use tidemark_net::{network, socket};
use tidemark_postgres::Session;
use tidemark_postgres::messages::message;
use tidemark_protocol::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Server, tls_mode};

/// What sqlx sets when it logs in.
const SETTINGS: [(&str, &str); 3] = [
    ("DateStyle", "ISO, MDY"),
    ("client_encoding", "UTF8"),
    ("TimeZone", "UTC"),
];

impl Server {
    /// Logs in and hands the session to sqlx. The inner error is the server's refusal.
    pub(super) async fn log_in_for_driver(
        &self,
        options: &PgConnectOptions,
    ) -> Result<sqlx::Result<PgConnection>> {
        let session = self.login.start_session(tls_mode(options), &SETTINGS).await?;
        let socket::Loopback {
            listener,
            port,
            password,
        } = socket::Loopback::open().await?;
        let local = options
            .clone()
            .host(&Ipv4Addr::LOCALHOST.to_string())
            .port(port)
            .ssl_mode(PgSslMode::Disable)
            .password(&password);
        let hand_over = async {
            let client = admit(listener, &password).await?;
            tokio::spawn(relay(client, session));
            Ok(())
        };
        let ((), connection) = tokio::try_join!(hand_over, async { Ok(local.connect().await) })
            .map_err(|error: io::Error| network::lost(&error).with_cause(error))?;
        Ok(connection)
    }
}

/// Accepts one client, and acts as the server in a login by cleartext password.
async fn admit(listener: TcpListener, password: &str) -> io::Result<TcpStream> {
    let (mut client, _) = listener.accept().await?;
    client.set_nodelay(true)?;
    let startup_length = client.read_u32().await?.saturating_sub(4);
    tokio::io::copy(
        &mut (&mut client).take(startup_length.into()),
        &mut tokio::io::sink(),
    )
    .await?;
    client.write_all(&message(b'R', &3_u32.to_be_bytes())).await?;
    let expected = message(b'p', format!("{password}\0").as_bytes());
    let mut given = vec![0; expected.len()];
    client.read_exact(&mut given).await?;
    if given != expected {
        return Err(io::Error::other(
            "another program connected to the connector's loopback port",
        ));
    }
    Ok(client)
}

/// Forwards the login's result, and then all traffic. sqlx reports a failed relay as a lost connection.
async fn relay(mut client: TcpStream, session: Result<Session, Bytes>) -> io::Result<()> {
    let session = match session {
        Ok(session) => session,
        Err(refusal) => return client.write_all(&message(b'E', &refusal)).await,
    };
    let logged_in = [
        message(b'R', &[0; 4]),
        message(b'Z', b"I"),
        session.buffer.to_vec(),
    ]
    .concat();
    client.write_all(&logged_in).await?;
    socket::relay(client, session.socket).await
}
