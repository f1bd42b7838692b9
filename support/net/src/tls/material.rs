//! Checks the certificates and keys of a config, and turns them into PEM.

use pkcs8::{EncryptedPrivateKeyInfoRef, SecretDocument};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use tidemark_protocol::{Error, Result, Secret};

use super::{REISSUE, is_version_1};
use crate::pem;

/// The first byte of every certificate and key in DER.
const DER_SEQUENCE: u8 = 0x30;

/// A certificate or key, with the setting that it came from.
pub struct Material {
    setting: &'static str,
    encoding: Encoding,
}

enum Encoding {
    Pem(String),
    /// Only a file can be binary.
    Der(Vec<u8>),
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
    /// PEM text from the config.
    pub fn inline(setting: &'static str, text: &Secret) -> Self {
        let encoding = Encoding::Pem(text.expose().to_owned());
        Self { setting, encoding }
    }

    /// A PEM or DER file. The path stays out of errors, in case a key was pasted in its place.
    pub fn file(setting: &'static str, path: &str) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| {
            Error::config(format!(
                "{setting}: the file cannot be read ({error}). Give a path that the connector can see, or \
                 put the file's text in ssl_mode."
            ))
            .with_cause(error)
        })?;
        let encoding = if bytes.first() == Some(&DER_SEQUENCE) && str::from_utf8(&bytes).is_err() {
            Encoding::Der(bytes)
        } else {
            Encoding::Pem(String::from_utf8_lossy(&bytes).into_owned())
        };
        Ok(Self { setting, encoding })
    }

    /// The certificate authorities in this material, as PEM.
    pub fn authorities(&self) -> Result<String> {
        let certificates = self.certificates()?;
        let mut roots = RootCertStore::empty();
        for certificate in &certificates {
            roots.add(certificate.clone()).map_err(|_| self.invalid())?;
        }
        Ok(to_pem(&certificates))
    }

    /// Pairs this certificate with its key, and checks that they belong together.
    pub fn identity(&self, key: &Material, password: Option<&Secret>) -> Result<Identity> {
        let chain = self.certificates()?;
        let private_key = key.private_key(password)?;
        let label = match private_key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        let identity = Identity {
            certificates: to_pem(&chain),
            key: pem::encode(label, private_key.secret_der()).into(),
        };
        match CertifiedKey::from_der(chain, private_key, &crate::socket::crypto_provider()) {
            Ok(_) => Ok(identity),
            Err(rustls::Error::InconsistentKeys(_)) => Err(key.error(&format!(
                "is not the key of {}. Give the key that the certificate was issued for.",
                self.setting
            ))),
            Err(error) if is_version_1(&error) => Err(self.error(&format!(
                "is an X.509 version 1 certificate, which is not supported. {REISSUE}"
            ))),
            Err(rustls::Error::InvalidCertificate(_)) => Err(self.invalid()),
            Err(_) => Err(key.error(
                "is not a supported key. Use RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519.",
            )),
        }
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        match &self.encoding {
            Encoding::Der(der) => Ok(vec![der.clone().into()]),
            Encoding::Pem(text) => {
                // OpenSSL before 1.0 used the label `X509 CERTIFICATE`.
                let sections = self
                    .sections(text, "CERTIFICATE")?
                    .replace("X509 CERTIFICATE", "CERTIFICATE");
                let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(sections.as_bytes()).collect();
                match parsed {
                    Ok(certificates) if !certificates.is_empty() => Ok(certificates),
                    _ => Err(self.invalid()),
                }
            }
        }
    }

    fn private_key(&self, password: Option<&Secret>) -> Result<PrivateKeyDer<'static>> {
        let der = match &self.encoding {
            Encoding::Der(der) => der.clone(),
            Encoding::Pem(text) => {
                let sections = self.sections(text, "PRIVATE KEY")?;
                if let Ok(key) = PrivateKeyDer::from_pem_slice(sections.as_bytes()) {
                    key.secret_der().to_vec()
                } else {
                    // rustls's parser skips an encrypted key, so pkcs8's reads it.
                    let (_, document) =
                        SecretDocument::from_pem(&sections).map_err(|_| self.unsupported_key())?;
                    document.as_bytes().to_vec()
                }
            }
        };
        let Ok(encrypted) = EncryptedPrivateKeyInfoRef::try_from(der.as_slice()) else {
            return PrivateKeyDer::try_from(der).map_err(|_| self.unsupported_key());
        };
        let Some(password) = password else {
            return Err(self.error("is encrypted. Set client_key_password in ssl_mode."));
        };
        let plain = encrypted.decrypt(password.expose()).map_err(|_| {
            self.error(
                "cannot be decrypted. Check client_key_password. If that is right, the cipher is too old: \
                 convert the key with `openssl pkcs8 -topk8 -v2 aes-256-cbc -in KEY`.",
            )
        })?;
        PrivateKeyDer::try_from(plain.as_bytes().to_vec()).map_err(|_| self.unsupported_key())
    }

    /// Picks out the PEM sections of one kind, so that a certificate and its key may be pasted together.
    fn sections(&self, text: &str, kind: &str) -> Result<String> {
        if let Some(sections) = pem::tidy(text, kind) {
            return Ok(sections);
        }
        if pem::has_legacy_encryption(text) {
            return Err(self.error(
                "uses OpenSSL's legacy PEM encryption, which is not supported. Convert it with \
                 `openssl pkcs8 -topk8 -v2 aes-256-cbc -in KEY`.",
            ));
        }
        if pem::tidy(text, "").is_none() {
            return Err(self.invalid());
        }
        let kind = kind.to_lowercase();
        Err(self.error(&format!("holds no {kind}. Check that it is the right file.")))
    }

    fn unsupported_key(&self) -> Error {
        self.error(
            "is in a form that cannot be read. Convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc \
             -v2prf hmacWithSHA256 -in KEY`.",
        )
    }

    fn invalid(&self) -> Error {
        self.error(match self.encoding {
            Encoding::Pem(_) => {
                "is not valid PEM. Give the file's whole text, from -----BEGIN to the end of the END line."
            }
            Encoding::Der(_) => {
                "is not a valid DER certificate. Give a PEM or DER file; PKCS#12 is not read."
            }
        })
    }

    /// An error that starts with the setting's name. It never has a cause, whose text could hold key
    /// material.
    fn error(&self, problem: &str) -> Error {
        Error::config(format!("{} {problem}", self.setting))
    }
}

fn to_pem(certificates: &[CertificateDer<'_>]) -> String {
    certificates
        .iter()
        .map(|der| pem::encode("CERTIFICATE", der))
        .collect()
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    /// A self-signed Ed25519 certificate and its key, as base64 of DER. They were made for these tests.
    const CERTIFICATE: &str = "\
        MIIBLjCB4aADAgECAhQvnq6i5Lkuxaqc1LD8XBL/sS9F1DAFBgMrZXAwDDEKMAgGA1UEAwwBdDAgFw0yNjEyMzExODU5NTBa\
        GA8yMTI2MTIwNzE4NTk1MFowDDEKMAgGA1UEAwwBdDAqMAUGAytlcAMhACRyg2g8OQQSQbd87YR/D6MA9uUTjnE+CZqO3sUv\
        8f2Ho1MwUTAdBgNVHQ4EFgQUsg13BmOrb4TaYcmHl0KDYCZDFlcwHwYDVR0jBBgwFoAUsg13BmOrb4TaYcmHl0KDYCZDFlcw\
        DwYDVR0TAQH/BAUwAwEB/zAFBgMrZXADQQDwZ1iCZnycuz6iQZ698+Da4GIlAVj4Ku/ZMQ5dAtrxjlBot70z10fC8/l+F3US\
        6tTVmwn8lrRjDbILbQM/TlcO";
    const KEY: &str = "MC4CAQAwBQYDK2VwBCIEIDW9VJB+Ah7i8SZyWhTr7cjrc0EMYs7Oq+rHFjgDKKVY";

    fn der(base64: &str) -> Vec<u8> {
        BASE64_STANDARD.decode(base64).unwrap()
    }

    fn file(setting: &'static str, contents: &[u8]) -> Material {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, contents).unwrap();
        Material::file(setting, file.path().to_str().unwrap()).unwrap()
    }

    #[test]
    fn der_files_and_pem_files_give_the_same_pem() {
        let certificate_pem = pem::encode("CERTIFICATE", &der(CERTIFICATE));
        let key_pem = pem::encode("PRIVATE KEY", &der(KEY));
        for (certificate, key) in [
            (der(CERTIFICATE), der(KEY)),
            (certificate_pem.clone().into_bytes(), key_pem.clone().into_bytes()),
        ] {
            let certificate = file("sslcert", &certificate);
            assert_eq!(certificate.authorities().unwrap(), certificate_pem);
            let identity = certificate.identity(&file("sslkey", &key), None).unwrap();
            assert_eq!(identity.certificates, certificate_pem);
            assert_eq!(identity.key.expose(), key_pem);
        }
    }

    #[test]
    fn a_truncated_der_file_and_base64_without_a_begin_line_are_refused() {
        let truncated = file("sslrootcert", &der(CERTIFICATE)[..100]);
        let error = truncated.authorities().unwrap_err().to_string();
        assert!(error.starts_with("sslrootcert is not a valid DER"), "{error}");

        let bare = Material::inline("ca_certificate", &CERTIFICATE.to_owned().into());
        let error = bare.authorities().unwrap_err().to_string();
        assert!(error.contains("from -----BEGIN"), "{error}");
    }
}
