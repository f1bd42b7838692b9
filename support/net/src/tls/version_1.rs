//! Checks the signature of a handshake against an X.509 version 1 certificate, which rustls does not parse.
//!
//! Citus makes such a certificate, and so does `openssl x509 -req` before OpenSSL 3.2. Only its key is used,
//! so the server still proves that it holds that key. Who signed the certificate cannot be checked.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use rustls::{CertificateError, DigitallySignedStruct, Error, PeerMisbehaved};
use webpki::RawPublicKeyEntity;

/// The key of a version 1 certificate, and `None` for any other.
pub(crate) fn public_key(certificate: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'static>> {
    if !matches!(
        webpki::EndEntityCert::try_from(certificate),
        Err(webpki::Error::UnsupportedCertVersion)
    ) {
        return None;
    }
    // webpki parses version 1 only as a trust anchor. Only the key is taken from the result, and it is not
    // trusted.
    let parsed = webpki::anchor_from_trusted_cert(certificate).ok()?;
    Some(webpki::spki_for_anchor(&parsed))
}

/// Tries every algorithm of the signature scheme, because in TLS 1.2 a scheme does not name the curve.
pub(crate) fn verify_tls12_signature(
    message: &[u8],
    key: &SubjectPublicKeyInfoDer<'_>,
    signed: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Result<HandshakeSignatureValid, Error> {
    let key = RawPublicKeyEntity::try_from(key).map_err(|_| CertificateError::BadEncoding)?;
    let Some((_, candidates)) = algorithms
        .mapping
        .iter()
        .find(|(scheme, _)| *scheme == signed.scheme)
    else {
        return Err(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme.into());
    };
    for algorithm in *candidates {
        if key
            .verify_signature(*algorithm, message, signed.signature())
            .is_ok()
        {
            return Ok(HandshakeSignatureValid::assertion());
        }
    }
    Err(CertificateError::BadSignature.into())
}
