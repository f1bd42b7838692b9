//! Certificates and keys for TLS, and explanations of TLS failures.

mod material;
mod verifier;
mod version_1;

use std::io;

pub use material::{Identity, Material};
use rustls::CertificateError;
use tidemark_protocol::Error;
pub(crate) use verifier::Verifier;

const REISSUE: &str =
    "Reissue it as X.509 version 3, by signing it with an extension such as subjectAltName.";

/// Explains an I/O error that came from TLS; `None` for any other.
pub fn explain(error: &io::Error) -> Option<Error> {
    use CertificateError::*;

    let error = error.get_ref()?.downcast_ref::<rustls::Error>()?;
    let message = match error {
        _ if is_version_1(error) => format!(
            "the server's certificate is X.509 version 1, so its signer cannot be checked. {REISSUE} Or use \
             an ssl_mode that only encrypts, without a ca_certificate."
        ),
        _ if has_reason(error, "CaUsedAsEndEntity") => String::from(
            "the server's certificate is marked as a certificate authority, so it cannot be verified. \
             Reissue it with basicConstraints=CA:FALSE, or use an ssl_mode that only encrypts, without a \
             ca_certificate.",
        ),
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => String::from(
            "the server's certificate is not signed by a trusted authority. Set ca_certificate in ssl_mode \
             to the authority that signed it.",
        ),
        rustls::Error::InvalidCertificate(reason @ (NotValidForName | NotValidForNameContext { .. })) => {
            format!(
                "the server's certificate does not name this host ({reason}). Only its subjectAltName \
                 counts, not its common name. Set host to a name listed there, reissue the certificate, or \
                 use the ssl_mode that verifies only the CA."
            )
        }
        rustls::Error::InvalidCertificate(reason) => format!(
            "the server's certificate was refused ({reason}). Renew or reissue it, and check the clock where \
             the connector runs."
        ),
        rustls::Error::AlertReceived(_) | rustls::Error::PeerIncompatible(_) => format!(
            "the server refused the TLS handshake ({error}). Check that client_certificate is current and \
             signed by an authority that the server trusts, and that the server offers TLS 1.2 or 1.3."
        ),
        _ => {
            let message = format!("the TLS connection failed ({error}). Run the sync again.");
            return Some(Error::transient(message));
        }
    };
    Some(Error::config(message))
}

fn is_version_1(error: &rustls::Error) -> bool {
    has_reason(error, "UnsupportedCertVersion")
}

/// Matches the name of a webpki error in the debug text, because rustls wraps some of them in an opaque
/// error.
fn has_reason(error: &rustls::Error, name: &str) -> bool {
    format!("{error:?}").contains(name)
}
