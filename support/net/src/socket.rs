//! Connections to a database, with or without TLS.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, crypto};
use socket2::{SockRef, TcpKeepalive};
use tidemark_protocol::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::network;
use crate::tls::{self, Identity, Verifier};
use crate::tunnel::Tunnel;

const READ_BYTES: usize = 256 << 10;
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

/// A connection on which requests can be sent before the replies to earlier ones have been read.
pub struct Pipeline {
    socket: Socket,
    /// What was received.
    pub incoming: BytesMut,
    outgoing: BytesMut,
    has_unsent_bytes: bool,
}

impl Pipeline {
    /// `incoming` is what was already read from the socket.
    pub fn new(socket: Socket, incoming: BytesMut) -> Self {
        Self {
            socket,
            incoming,
            outgoing: BytesMut::new(),
            has_unsent_bytes: false,
        }
    }

    /// The buffer for requests. They leave with the next read or flush.
    pub fn outgoing(&mut self) -> &mut BytesMut {
        self.has_unsent_bytes = true;
        &mut self.outgoing
    }

    /// Sends the requests, without reading. The server must have few replies left to send.
    pub async fn flush(&mut self) -> Result<()> {
        self.has_unsent_bytes = false;
        send(&mut self.socket, &self.outgoing.split()).await
    }

    /// Reads at least one more byte, and sends requests meanwhile. A server stops reading requests while its
    /// replies are unread, so sending them all first could wait for ever.
    pub async fn read_more(&mut self) -> Result<()> {
        if !self.has_unsent_bytes {
            return read_more(&mut self.socket, &mut self.incoming).await;
        }
        let (mut reader, mut writer) = tokio::io::split(&mut self.socket);
        let sending = async {
            writer.write_all_buf(&mut self.outgoing).await?;
            writer.flush().await
        };
        let mut reading = pin!(read_more(&mut reader, &mut self.incoming));
        tokio::select! {
            biased;
            // If the server has closed the connection, the read gets its last words or the error.
            _ = sending => self.has_unsent_bytes = false,
            outcome = &mut reading => return outcome,
        }
        reading.await
    }
}

#[allow(deprecated, reason = "the workspace builds no other provider")]
pub(crate) fn crypto_provider() -> crypto::CryptoProvider {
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
