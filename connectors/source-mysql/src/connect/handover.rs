//! Gives sqlx a connection that is already logged in.
//!
//! sqlx cannot start TLS with a server whose certificate is X.509 version 1, and it cannot be given an open
//! socket. So the connector logs in itself, and sqlx connects to a loopback port. That port accepts one
//! client, and relays it to the server only if the client knows a random password.

use std::io;
use std::net::Ipv4Addr;

use mysql_common::constants::{CapabilityFlags, StatusFlags};
use mysql_common::packets::{AuthPlugin, HandshakePacket};
use sqlx::mysql::MySqlSslMode;
use sqlx::{ConnectOptions, MySqlConnection};
use tidemark_net::socket;
use tidemark_protocol::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Server, ServerError, serialized};

/// The capabilities that sqlx asks for and that change the replies to its queries.
const DRIVER_CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_FOUND_ROWS
    .union(CapabilityFlags::CLIENT_CONNECT_WITH_DB)
    .union(CapabilityFlags::CLIENT_IGNORE_SPACE)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_MULTI_STATEMENTS)
    .union(CapabilityFlags::CLIENT_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_PS_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_DEPRECATE_EOF);

/// The password is used once, so the nonce need not change.
const NONCE: &[u8; 20] = b"tidemark-local-login";

/// No rows were affected, and autocommit is on.
const OK_PACKET: [u8; 7] = [0, 0, 0, 2, 0, 0, 0];

impl Server {
    /// The inner error is the database's refusal.
    pub(super) async fn log_in_for_driver(&self) -> Result<sqlx::Result<MySqlConnection>> {
        let login = self.log_in(DRIVER_CAPABILITIES).await?;
        let socket::Loopback {
            listener,
            port,
            password,
        } = socket::Loopback::open().await?;
        let local = self
            .options
            .clone()
            .host(&Ipv4Addr::LOCALHOST.to_string())
            .port(port)
            .ssl_mode(MySqlSslMode::Disabled)
            .password(&password);
        let hand_over = async {
            let (mut client, _) = listener.accept().await?;
            match login {
                Ok(login) => {
                    admit(
                        &mut client,
                        &greeting(&login.server_version, login.capabilities),
                        &password,
                    )
                    .await?;
                    tokio::spawn(socket::relay(client, login.socket));
                }
                Err(reported) => client.write_all(&packet(0, &error_packet(&reported))).await?,
            }
            Ok(())
        };
        Ok(tokio::try_join!(hand_over, local.connect()).map(|((), connection)| connection))
    }
}

/// Offers the driver exactly what the server has agreed to.
fn greeting(server_version: &[u8], capabilities: CapabilityFlags) -> Vec<u8> {
    let mut nonce_start = [0; 8];
    nonce_start.copy_from_slice(&NONCE[..8]);
    serialized(&HandshakePacket::new(
        10,
        server_version,
        0,
        nonce_start,
        Some([&NONCE[8..], &[0]].concat()),
        capabilities.difference(CapabilityFlags::CLIENT_SSL),
        0,
        StatusFlags::SERVER_STATUS_AUTOCOMMIT,
        Some(b"mysql_native_password".as_slice()),
    ))
}

/// Plays the server's part in a login by `mysql_native_password`.
async fn admit(client: &mut TcpStream, greeting: &[u8], password: &str) -> io::Result<()> {
    client.set_nodelay(true)?;
    client.write_all(&packet(0, greeting)).await?;
    let mut response = vec![0; (client.read_u32_le().await? & 0xff_ffff) as usize];
    client.read_exact(&mut response).await?;
    let proof = AuthPlugin::MysqlNativePassword.gen_data(Some(password), NONCE);
    if !proof.is_some_and(|proof| response.windows(proof.len()).any(|window| window == &*proof)) {
        return Err(io::Error::other(
            "another program connected to the connector's loopback port",
        ));
    }
    client.write_all(&packet(2, &OK_PACKET)).await
}

fn error_packet(reported: &ServerError) -> Vec<u8> {
    let state = if reported.state.is_empty() {
        "HY000"
    } else {
        &reported.state
    };
    [
        &[0xff],
        &reported.number.to_le_bytes()[..],
        b"#",
        state.as_bytes(),
        reported.message.as_bytes(),
    ]
    .concat()
}

fn packet(sequence: u8, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes()[..3], &[sequence], body].concat()
}
