//! Raw connections, for connectors that speak the server's protocol themselves because sqlx has no
//! replication.

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, crypto};
use socket2::{SockRef, TcpKeepalive};
use tidemark_protocol::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::network;
use crate::tls::{self, Identity, Verifier};
use crate::tunnel::Tunnel;

const READ_BYTES: usize = 256 << 10;
const RELAY_BYTES: usize = 64 << 10;
const KEEPALIVE: Duration = Duration::from_secs(60);

/// A stream of bytes that can be read and written.
pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Duplex for T {}

/// A connection, with or without TLS.
pub type Socket = Box<dyn Duplex>;

/// Connects, through the tunnel if there is one.
pub async fn open(host: &str, port: u16, tunnel: Option<&Tunnel>, limit: Duration) -> Result<Socket> {
    let connected = match tunnel {
        Some(tunnel) => TcpStream::connect(tunnel.open(limit).await?).await,
        None => TcpStream::connect((host, port)).await,
    };
    match connected.and_then(set_tcp_options) {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) => Err(network::unreachable(&error, "host and port").with_cause(error)),
    }
}

fn set_tcp_options(stream: TcpStream) -> io::Result<TcpStream> {
    // Without keepalives, a client that only reads would never notice that the host has vanished.
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Writes all of a message.
pub async fn send(socket: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> Result<()> {
    socket.write_all(message).await.map_err(connection_error)?;
    socket.flush().await.map_err(connection_error)
}

/// Reads at least one more byte. The buffer grows only as bytes arrive, so a false length from the server
/// cannot exhaust memory.
#[inline]
pub async fn read_more(socket: &mut (impl AsyncRead + Unpin), buffer: &mut BytesMut) -> Result<()> {
    if buffer.capacity() - buffer.len() < READ_BYTES / 4 {
        buffer.reserve(READ_BYTES);
    }
    if socket.read_buf(buffer).await.map_err(connection_error)? == 0 {
        return Err(connection_error(ErrorKind::UnexpectedEof.into()));
    }
    Ok(())
}

/// Copies bytes both ways between the database driver and a session that the connector has logged in. The
/// driver sees any failure as a lost connection.
pub async fn relay(mut driver: TcpStream, mut session: Socket) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut driver, &mut session, RELAY_BYTES, RELAY_BYTES).await?;
    Ok(())
}

/// A local port on which a connector hands its own login over to the database driver.
pub struct Loopback {
    /// Accepts the driver's connection.
    pub listener: TcpListener,
    /// The listener's port on 127.0.0.1.
    pub port: u16,
    /// A random password, so that no other local program can use the port.
    pub password: String,
}

impl Loopback {
    /// Listens on a free port.
    pub async fn open() -> Result<Self> {
        let no_port = |error: io::Error| {
            Error::system(format!("Cannot listen on a loopback port: {error}")).with_cause(error)
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .map_err(no_port)?;
        let mut bytes = [0; 16];
        crypto_provider()
            .secure_random
            .fill(&mut bytes)
            .map_err(|_| Error::system("The system gave no random bytes"))?;
        Ok(Self {
            port: listener.local_addr().map_err(no_port)?.port(),
            listener,
            password: format!("{:032x}", u128::from_ne_bytes(bytes)),
        })
    }
}

#[allow(deprecated, reason = "the workspace builds no other provider")]
fn crypto_provider() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}

fn connection_error(error: io::Error) -> Error {
    let explained = tls::explain(&error).unwrap_or_else(|| network::lost(&error));
    explained.with_cause(error)
}

/// What TLS verifies of the server, and the certificate that the client offers.
pub struct TlsOptions {
    /// Whether the server's certificate must be signed by an authority.
    pub checks_authority: bool,
    /// Whether the certificate must also name the host.
    pub checks_name: bool,
    /// The trusted authorities as PEM. `None` stands for the system's.
    pub authorities: Option<String>,
    /// The client's certificate.
    pub identity: Option<Identity>,
}

impl TlsOptions {
    /// Runs the TLS handshake on a connected socket.
    pub async fn encrypt(&self, socket: Socket, host: &str) -> Result<Socket> {
        let unusable = |error: &dyn std::fmt::Display| {
            Error::config(format!(
                "TLS could not be set up ({error}). Check host and ssl_mode."
            ))
        };
        let config = self.config().map_err(|error| unusable(&error))?;
        let name = ServerName::try_from(host.to_owned()).map_err(|error| unusable(&error))?;
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        Ok(Box::new(
            connector.connect(name, socket).await.map_err(connection_error)?,
        ))
    }

    fn config(&self) -> Result<ClientConfig, Box<dyn std::error::Error>> {
        let certificates =
            |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authorities {
            Some(pem) => certificates(pem)?,
            None if self.checks_authority => rustls_native_certs::load_native_certs().certs,
            None => Vec::new(),
        });
        let provider = crypto_provider();
        let verifier = Verifier {
            roots: self.checks_authority.then_some(roots),
            checks_name: self.checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder =
            ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match &self.identity {
            None => builder.with_no_client_auth(),
            Some(identity) => builder.with_client_auth_cert(
                certificates(&identity.certificates)?,
                PrivateKeyDer::from_pem_slice(identity.key.expose().as_bytes())?,
            )?,
        })
    }
}
