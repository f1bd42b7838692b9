//! Certificates and keys for TLS, and explanations of TLS failures.

mod material;
pub(crate) mod version_1;

use std::io;

pub use material::{Identity, Material};
use rustls::CertificateError;
use tidemark_protocol::Error;

const REISSUE: &str =
    "Reissue it as X.509 version 3, by signing it with an extension such as subjectAltName.";

/// Hides the system's authorities, which sqlx would trust beside a configured one. Call it before anything
/// that looks up a host name.
#[expect(unsafe_code)]
pub fn distrust_system_authorities() {
    // SAFETY: the standard library locks the environment against Rust code, which leaves C's `getenv`. In
    // a connector only name lookups call that, and none has started yet.
    unsafe {
        std::env::remove_var("SSL_CERT_DIR");
        std::env::set_var("SSL_CERT_FILE", "/dev/null");
    }
}

/// Explains an I/O error that came from TLS; `None` for any other.
pub fn explain(error: &io::Error) -> Option<Error> {
    use CertificateError::*;

    let error = error.get_ref()?.downcast_ref::<rustls::Error>()?;
    Some(Error::config(match error {
        _ if is_version_1(error) => {
            format!(
                "the server's certificate is X.509 version 1, so its signer cannot be checked. {REISSUE} Or use an \
                 ssl_mode that only encrypts, without a ca_certificate."
            )
        }
        // rustls passes this reason on only inside an opaque error.
        _ if format!("{error:?}").contains("CaUsedAsEndEntity") => {
            "the server's certificate is marked as a certificate authority, so it cannot be verified. Reissue \
             it with basicConstraints=CA:FALSE, or use an ssl_mode that only encrypts, without a ca_certificate."
                .into()
        }
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "the server's certificate is not signed by a trusted authority. Set ca_certificate in ssl_mode to \
             the authority that signed it."
                .into()
        }
        rustls::Error::InvalidCertificate(reason @ (NotValidForName | NotValidForNameContext { .. })) => format!(
            "the server's certificate does not name this host ({reason}). Only its subjectAltName counts, not \
             its common name. Set host to a name listed there, reissue the certificate, or use the ssl_mode \
             that verifies only the CA."
        ),
        rustls::Error::InvalidCertificate(reason) => format!(
            "the server's certificate was refused ({reason}). Renew or reissue it, and check the clock where \
             the connector runs."
        ),
        rustls::Error::AlertReceived(_) | rustls::Error::PeerIncompatible(_) => format!(
            "the server refused the TLS handshake ({error}). Check that client_certificate is current and \
             signed by an authority that the server trusts, and that the server offers TLS 1.2 or 1.3."
        ),
        _ => return Some(Error::transient(format!("the TLS connection failed ({error}). Run the sync again."))),
    }))
}

/// Whether TLS failed because the server's certificate is X.509 version 1.
pub fn is_old_certificate(error: &io::Error) -> bool {
    error
        .get_ref()
        .and_then(|cause| cause.downcast_ref())
        .is_some_and(is_version_1)
}

/// rustls passes this reason on only inside an opaque error.
fn is_version_1(error: &rustls::Error) -> bool {
    format!("{error:?}").contains("UnsupportedCertVersion")
}
