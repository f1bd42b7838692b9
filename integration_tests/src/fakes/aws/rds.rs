//! Stands before a real database, and admits a client as RDS does: over TLS, with a token as a cleartext password.
//! The database behind it must ask that user for no password.

use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsAcceptor;

use super::signature::presigned_parameters;
use crate::harness::certificates::pem;

const CLIENT_SSL: u8 = 0x08;
const AUTH_SWITCH: u8 = 0xfe;

/// Stops when dropped.
pub struct Rds {
    pub port: u16,
    _runtime: Runtime,
}

#[derive(Clone)]
struct Gate {
    own_port: u16,
    server_port: u16,
    tls: TlsAcceptor,
}

impl Rds {
    pub fn before_postgres(server_port: u16) -> Self {
        Self::start(server_port, Gate::serve_postgres)
    }

    pub fn before_mysql(server_port: u16) -> Self {
        Self::start(server_port, Gate::serve_mysql)
    }

    fn start<F>(server_port: u16, serve: fn(Gate, TcpStream) -> F) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .expect("a runtime");
        let listener = runtime
            .block_on(TcpListener::bind("127.0.0.1:0"))
            .expect("a free port");
        let port = listener.local_addr().expect("an address").port();
        let certificate =
            CertificateDer::from_pem_slice(pem("server.crt").as_bytes()).expect("a certificate");
        let key = PrivateKeyDer::from_pem_slice(pem("server.key").as_bytes()).expect("a key");
        #[allow(deprecated, reason = "the workspace builds no other provider")]
        let provider = rustls::crypto::ring::default_provider();
        let config = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("a TLS version")
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key);
        let gate = Gate {
            own_port: port,
            server_port,
            tls: Arc::new(config.expect("a TLS config")).into(),
        };
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(gate.clone(), client));
            }
        });
        Self {
            port,
            _runtime: runtime,
        }
    }
}

impl Gate {
    fn admits(&self, user: &[u8], password: &[u8]) -> bool {
        let token = String::from_utf8_lossy(password);
        let parameters = presigned_parameters(
            token.trim_end_matches('\0'),
            &format!("localhost:{}", self.own_port),
            "rds-db",
        );
        parameters.is_some_and(|found| found["Action"] == "connect" && found["DBUser"].as_bytes() == user)
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let server = TcpStream::connect(("127.0.0.1", self.server_port)).await?;
        server.set_nodelay(true)?;
        Ok(server)
    }

    async fn serve_postgres(self, mut client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        read_postgres(&mut client).await?;
        client.write_all(b"S").await?;
        let mut client = self.tls.accept(client).await?;
        let startup = read_postgres(&mut client).await?;
        let mut words = startup[4..]
            .split(|byte| *byte == 0)
            .skip_while(|word| *word != b"user");
        let user = words.nth(1).unwrap_or_default();
        write_postgres(&mut client, b"R", &3_u32.to_be_bytes()).await?;
        client.read_u8().await?;
        if !self.admits(user, &read_postgres(&mut client).await?) {
            return write_postgres(
                &mut client,
                b"E",
                b"SFATAL\0VFATAL\0C28000\0MPAM authentication failed\0\0",
            )
            .await;
        }
        let mut server = self.connect().await?;
        write_postgres(&mut server, b"", &startup).await?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    }

    async fn serve_mysql(self, mut client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut server = self.connect().await?;
        let mut greeting = read_mysql(&mut server).await?;
        // The capabilities follow the version, the connection's id, a part of the nonce and a filler.
        let capabilities = 1 + nul_at(&greeting[1..]) + 14;
        greeting[capabilities + 1] |= CLIENT_SSL;
        write_mysql(&mut client, 0, &greeting).await?;
        read_mysql(&mut client).await?;
        let mut client = self.tls.accept(client).await?;
        let mut response = read_mysql(&mut client).await?;
        let user_end = 32 + nul_at(&response[32..]);
        write_mysql(
            &mut client,
            3,
            &[&[AUTH_SWITCH], &b"mysql_clear_password\0"[..]].concat(),
        )
        .await?;
        if !self.admits(&response[32..user_end], &read_mysql(&mut client).await?) {
            return write_mysql(&mut client, 5, b"\xff\x15\x04#28000Access denied").await;
        }
        // The server gets the same response, without TLS and with an empty password.
        response[1] &= !CLIENT_SSL;
        let scramble_length = usize::from(std::mem::take(&mut response[user_end + 1]));
        response.drain(user_end + 2..user_end + 2 + scramble_length);
        write_mysql(&mut server, 1, &response).await?;
        let mut verdict = read_mysql(&mut server).await?;
        if verdict[0] == AUTH_SWITCH {
            write_mysql(&mut server, 3, b"").await?;
            verdict = read_mysql(&mut server).await?;
        }
        write_mysql(&mut client, 5, &verdict).await?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}

fn nul_at(bytes: &[u8]) -> usize {
    bytes.iter().position(|byte| *byte == 0).expect("a NUL")
}

async fn read_bytes(socket: &mut (impl AsyncRead + Unpin), length: u32) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    socket.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn read_postgres(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = socket.read_u32().await?;
    read_bytes(socket, length - 4).await
}

async fn write_postgres(socket: &mut (impl AsyncWrite + Unpin), tag: &[u8], body: &[u8]) -> io::Result<()> {
    socket
        .write_all(&[tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat())
        .await?;
    socket.flush().await
}

async fn read_mysql(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let header = socket.read_u32_le().await?;
    read_bytes(socket, header & 0xff_ffff).await
}

async fn write_mysql(socket: &mut (impl AsyncWrite + Unpin), sequence: u32, body: &[u8]) -> io::Result<()> {
    let header = body.len() as u32 | sequence << 24;
    socket
        .write_all(&[&header.to_le_bytes()[..], body].concat())
        .await?;
    socket.flush().await
}
