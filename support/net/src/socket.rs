//! A connection on which a connector speaks the server's protocol itself, as sqlx knows no replication.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, client};
use socket2::{SockRef, TcpKeepalive};
use tidemark_protocol::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::network;
use crate::tls::{self, Identity, version_1};
use crate::tunnel::Tunnel;

const READ_BYTES: usize = 256 << 10;
const RELAY_BYTES: usize = 64 << 10;
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Bytes in both directions.
pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Duplex for T {}

/// A connection, with or without TLS.
pub type Socket = Box<dyn Duplex>;

/// Connects, through the tunnel if there is one.
pub async fn open(host: &str, port: u16, tunnel: Option<&Tunnel>, limit: Duration) -> Result<Socket> {
    let stream = match tunnel {
        Some(tunnel) => TcpStream::connect(tunnel.open(limit).await?).await,
        None => TcpStream::connect((host, port)).await,
    };
    let stream = stream.and_then(|stream| {
        // A reader that only listens would never notice a host that has vanished.
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        stream.set_nodelay(true).map(|()| stream)
    });
    Ok(Box::new(stream.map_err(|error| {
        network::unreachable(&error, "host and port")
    })?))
}

/// Writes all of a message.
pub async fn send(socket: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> Result<()> {
    socket.write_all(message).await.map_err(broken)?;
    socket.flush().await.map_err(broken)
}

/// Reads at least one more byte. The buffer grows with what arrives, not with what the server announces.
#[inline]
pub async fn read_more(socket: &mut (impl AsyncRead + Unpin), buffer: &mut BytesMut) -> Result<()> {
    if buffer.capacity() - buffer.len() < READ_BYTES / 4 {
        buffer.reserve(READ_BYTES);
    }
    if socket.read_buf(buffer).await.map_err(broken)? == 0 {
        return Err(broken(ErrorKind::UnexpectedEof.into()));
    }
    Ok(())
}

/// Joins a driver to a session that was logged in for it. The driver sees a failure as a lost connection.
pub async fn relay(mut driver: TcpStream, mut session: Socket) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut driver, &mut session, RELAY_BYTES, RELAY_BYTES).await?;
    Ok(())
}

/// A password that no other program can guess.
pub fn one_time_password() -> Result<String> {
    let mut bytes = [0; 16];
    provider()
        .secure_random
        .fill(&mut bytes)
        .map_err(|_| Error::system("The system gave no random bytes"))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

#[allow(deprecated, reason = "the workspace builds no other provider")]
fn provider() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}

fn broken(error: io::Error) -> Error {
    tls::explain(&error).unwrap_or_else(|| network::lost(&error))
}

/// What TLS verifies of the server, and the certificate that the client offers.
pub struct TlsOptions {
    /// Whether the server's certificate must be signed by an authority.
    pub checks_authority: bool,
    /// Whether it must also name the host.
    pub checks_name: bool,
    /// The authorities as PEM, unless they are the system's.
    pub authorities: Option<String>,
    /// The client's certificate.
    pub identity: Option<Identity>,
}

impl TlsOptions {
    /// Starts TLS.
    pub async fn encrypt(&self, socket: Socket, host: &str) -> Result<Socket> {
        let unusable = |error: &dyn std::fmt::Display| {
            Error::config(format!(
                "TLS could not be set up ({error}). Check host and ssl_mode."
            ))
        };
        let config = self.config().map_err(|error| unusable(&error))?;
        let name = ServerName::try_from(host.to_owned()).map_err(|error| unusable(&error))?;
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        Ok(Box::new(connector.connect(name, socket).await.map_err(broken)?))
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
        let provider = provider();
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
            Some(Identity {
                certificates: chain,
                key,
            }) => builder.with_client_auth_cert(
                certificates(chain)?,
                PrivateKeyDer::from_pem_slice(key.expose().as_bytes())?,
            )?,
        })
    }
}

/// rustls's own checks all or nothing, and databases have modes between the two.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            client::verify_server_cert_signed_by_trust_anchor(
                &certificate,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                client::verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match version_1::public_key(certificate) {
            Some(key) => version_1::verify_tls12_signature(message, &key, signature, &self.algorithms),
            None => crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match version_1::public_key(certificate) {
            Some(key) => {
                crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
            }
            None => crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
