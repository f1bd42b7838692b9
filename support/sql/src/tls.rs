//! Turns certificates and keys from a config into the PEM that sqlx takes, and explains TLS failures.

pub(crate) mod version_1;

use std::io;

use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, RootCertStore};
use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_net::pem::{self, Block, Unreadable};
use tidemark_protocol::{Error, Result, Secret};

use crate::jdbc::Params;

const REISSUE: &str =
    "Reissue it as X.509 version 3, by signing it with an extension such as subjectAltName.";

// The certificates in `ssl_mode`. A doc comment here would become the description of each mode.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Certificates {
    /// The only authorities to trust, as PEM text. Without it, a check of the host's name trusts the public ones.
    #[schemars(title = "CA certificate", extend("multiline" = true, "always_show" = true))]
    ca_certificate: Option<Secret>,
    /// The certificate to log in with, as PEM text.
    #[schemars(title = "Client certificate", extend("multiline" = true))]
    client_certificate: Option<Secret>,
    /// The private key of the client certificate, as PEM text.
    #[schemars(title = "Client key", extend("multiline" = true))]
    client_key: Option<Secret>,
    /// The password of the client key, if that is encrypted.
    #[schemars(title = "Client key password")]
    client_key_password: Option<Secret>,
}

impl Certificates {
    /// The authority to trust, from here or from the file that a parameter names.
    pub fn authority(&self, params: &mut Params) -> Result<Option<Material>> {
        material(params, "sslrootcert", "ca_certificate", &self.ca_certificate)
    }

    /// The client's certificate and key, from here or from the files that parameters name.
    pub fn identity(&self, params: &mut Params) -> Result<Option<Identity>> {
        let certificate = material(params, "sslcert", "client_certificate", &self.client_certificate)?;
        let key = material(params, "sslkey", "client_key", &self.client_key)?;
        let password = self
            .client_key_password
            .clone()
            .or_else(|| params.take("sslpassword").map(Secret::from));
        match (certificate, key) {
            (Some(certificate), Some(key)) => certificate.identity(&key, password.as_ref()).map(Some),
            (None, None) => Ok(None),
            _ => Err(Error::config(
                "Only one of client_certificate (sslcert) and client_key (sslkey) is set. Give both, or neither.",
            )),
        }
    }
}

/// Text in `ssl_mode` comes first. The parameter is then left, to be logged as having no effect.
fn material(
    params: &mut Params,
    parameter: &'static str,
    setting: &'static str,
    inline: &Option<Secret>,
) -> Result<Option<Material>> {
    if let Some(text) = inline.as_ref().filter(|text| !text.expose().trim().is_empty()) {
        return Ok(Some(Material::inline(setting, text)));
    }
    let path = params.take(parameter).filter(|path| !path.is_empty());
    path.map(|path| Material::file(parameter, &path)).transpose()
}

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

/// A certificate or key, with the setting that it came from.
pub struct Material {
    setting: &'static str,
    bytes: Vec<u8>,
}

/// A client's certificate chain and its decrypted key, as PEM.
#[derive(Clone)]
pub struct Identity {
    /// The client's certificate, then any intermediates.
    pub certificates: String,
    /// The private key.
    pub key: Secret,
}

impl Material {
    /// Material written in the config.
    fn inline(setting: &'static str, text: &Secret) -> Self {
        Self {
            setting,
            bytes: text.expose().into(),
        }
    }

    /// Material in a file. The path stays out of errors, in case it is the material itself.
    fn file(setting: &'static str, path: &str) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| {
            Error::config(format!(
                "{setting}: the file cannot be read ({error}). Give a path that the connector can see, or \
                 put the file's text in ssl_mode."
            ))
        })?;
        Ok(Self { setting, bytes })
    }

    /// The certificate authorities in this material, as PEM.
    pub fn authorities(&self) -> Result<String> {
        let blocks = self.certificates()?;
        for block in &blocks {
            RootCertStore::empty()
                .add(block.der.as_slice().into())
                .map_err(|_| self.damaged())?;
        }
        Ok(blocks.iter().map(Block::encode).collect())
    }

    /// Pairs this certificate with its key, and checks that they belong together.
    fn identity(&self, key: &Material, password: Option<&Secret>) -> Result<Identity> {
        let blocks = self.certificates()?;
        let der = key.private_key(password)?;
        let label = match der {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        let pem = Block {
            label: label.into(),
            der: der.secret_der().to_vec(),
        }
        .encode();
        let chain = blocks
            .iter()
            .map(|block| CertificateDer::from(block.der.clone()))
            .collect();
        #[allow(deprecated, reason = "sqlx will load the key with this same provider")]
        let provider = rustls::crypto::ring::default_provider();
        match CertifiedKey::from_der(chain, der, &provider) {
            Ok(_) => Ok(Identity {
                certificates: blocks.iter().map(Block::encode).collect(),
                key: pem.into(),
            }),
            Err(rustls::Error::InconsistentKeys(_)) => Err(key.error(&format!(
                "is not the key of {}. Give the key that the certificate was issued for.",
                self.setting
            ))),
            Err(error) if is_version_1(&error) => Err(self.error(&format!(
                "is an X.509 version 1 certificate, which is not supported. {REISSUE}"
            ))),
            Err(rustls::Error::InvalidCertificate(_)) => Err(self.damaged()),
            Err(_) => Err(key.error(
                "is not a supported key. Use RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519.",
            )),
        }
    }

    fn certificates(&self) -> Result<Vec<Block>> {
        let blocks = self.blocks("CERTIFICATE")?;
        Ok(blocks
            .into_iter()
            .map(|block| Block {
                label: "CERTIFICATE".into(),
                ..block
            })
            .collect())
    }

    fn private_key(&self, password: Option<&Secret>) -> Result<PrivateKeyDer<'static>> {
        let block = self
            .blocks("PRIVATE KEY")?
            .into_iter()
            .next()
            .ok_or_else(|| self.damaged())?;
        let unsupported = || {
            self.error(
                "is in a form that cannot be read. Convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc \
                 -v2prf hmacWithSHA256 -in KEY`.",
            )
        };
        let Ok(encrypted) = EncryptedPrivateKeyInfoRef::try_from(block.der.as_slice()) else {
            return match PrivateKeyDer::try_from(block.der) {
                Ok(key) if !block.label.starts_with("ENCRYPTED") => Ok(key),
                _ => Err(unsupported()),
            };
        };
        let password =
            password.ok_or_else(|| self.error("is encrypted. Set client_key_password in ssl_mode."))?;
        let plain = encrypted.decrypt(password.expose()).map_err(|_| {
            self.error(
                "cannot be decrypted. Check client_key_password. If that is right, the cipher is too old: \
                 convert the key with `openssl pkcs8 -topk8 -v2 aes-256-cbc -in KEY`.",
            )
        })?;
        PrivateKeyDer::try_from(plain.as_bytes().to_vec()).map_err(|_| unsupported())
    }

    /// The blocks of one kind, so that a certificate and its key may be pasted together.
    fn blocks(&self, kind: &str) -> Result<Vec<Block>> {
        let mut blocks = pem::parse(&self.bytes).map_err(|reason| match reason {
            Unreadable::Damaged => self.damaged(),
            Unreadable::LegacyEncryption => self.error(
                "uses OpenSSL's legacy PEM encryption, which is not supported. Convert it with \
                 `openssl pkcs8 -topk8 -v2 aes-256-cbc -in KEY`.",
            ),
        })?;
        blocks.retain(|block| block.label.is_empty() || block.label.ends_with(kind));
        if blocks.is_empty() {
            let kind = kind.to_lowercase();
            return Err(self.error(&format!("holds no {kind}. Check that it is the right file.")));
        }
        Ok(blocks)
    }

    fn damaged(&self) -> Error {
        self.error(
            "is not valid PEM. Give the file's whole text, from -----BEGIN to the end of the END line.",
        )
    }

    fn error(&self, predicate: &str) -> Error {
        Error::config(format!("{} {predicate}", self.setting))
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
