//! Checks the SSH server's identity against `tunnel_host_key`.

use std::sync::{Arc, Once};

use russh::client::Handler;
use russh::keys::ssh_key::Fingerprint;
use russh::keys::{Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate, parse_public_key_base64};
use tidemark_protocol::{Error, Result};

/// The host keys that `tunnel_host_key` allows. If there are none, any key is accepted.
pub(super) struct PinnedKeys {
    fingerprints: Vec<Fingerprint>,
    algorithms: Vec<Algorithm>,
    /// Logs the hint about pinning once in a run, not once for each connection.
    hint: Once,
}

impl PinnedKeys {
    /// Looks for a key or fingerprint in each word, so host names, comments and lost line breaks do no harm.
    pub(super) fn parse(setting: Option<&str>) -> Result<Self> {
        let mut pins = Self {
            fingerprints: Vec::new(),
            algorithms: Vec::new(),
            hint: Once::new(),
        };
        let Some(text) = setting else { return Ok(pins) };
        // In known_hosts, `@` starts a revoked key or a certificate authority. Neither is a host key.
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with(['#', '@']));
        for word in lines.flat_map(str::split_whitespace) {
            if let Ok(key) = parse_public_key_base64(word) {
                pins.fingerprints.push(key.fingerprint(HashAlg::Sha256));
                pins.algorithms.push(key.algorithm());
            } else if word.starts_with("SHA256:")
                && let Ok(fingerprint) = word.trim_end_matches(['=', '.']).parse()
            {
                pins.fingerprints.push(fingerprint);
            }
        }
        if pins.fingerprints.is_empty() {
            return Err(Error::config(
                "tunnel_host_key holds no public key or SHA256 fingerprint. Set it to a line that \
                 `ssh-keyscan HOST` prints.",
            ));
        }
        Ok(pins)
    }

    /// The host key algorithms to ask for, those of the pinned keys first.
    pub(super) fn algorithms(&self) -> Vec<Algorithm> {
        let mut all = russh::Preferred::DEFAULT.key.to_vec();
        all.sort_by_key(|algorithm| {
            !self
                .algorithms
                .iter()
                .any(|pinned| same_key_type(pinned, algorithm))
        });
        all
    }
}

/// Whether two algorithms use the same type of key. RSA has one algorithm for each hash.
pub(super) fn same_key_type(a: &Algorithm, b: &Algorithm) -> bool {
    a == b || matches!((a, b), (Algorithm::Rsa { .. }, Algorithm::Rsa { .. }))
}

/// Why a handshake failed.
#[derive(Debug)]
pub(super) enum HandshakeError {
    NotPinned(Box<PublicKey>),
    Ssh(russh::Error),
}

impl From<russh::Error> for HandshakeError {
    fn from(error: russh::Error) -> Self {
        Self::Ssh(error)
    }
}

pub(super) struct HostKeyVerifier(pub(super) Arc<PinnedKeys>);

impl Handler for HostKeyVerifier {
    type Error = HandshakeError;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool, HandshakeError> {
        // The client offers no certificate algorithm, so a server should never send a certificate.
        let PublicKeyOrCertificate::PublicKey { key, .. } = offered else {
            return Ok(false);
        };
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        if self.0.fingerprints.is_empty() {
            self.0.hint.call_once(|| {
                log::info!(
                    "The SSH server's key is not verified. To pin it, set tunnel_host_key to {fingerprint}"
                );
            });
        } else if !self.0.fingerprints.contains(&fingerprint) {
            return Err(HandshakeError::NotPinned(Box::new(key.clone())));
        }
        Ok(true)
    }
}
