//! Verifies as much of the server's certificate as `ssl_mode` asks for.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme, client};

use super::version_1;

/// rustls's own verifier always checks both the authority and the host name. Databases also have modes that
/// check only the authority, or neither. The handshake's signature is checked in every mode.
#[derive(Debug)]
pub(crate) struct Verifier {
    /// `None` accepts any certificate.
    pub(crate) roots: Option<RootCertStore>,
    pub(crate) checks_name: bool,
    pub(crate) algorithms: WebPkiSupportedAlgorithms,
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
