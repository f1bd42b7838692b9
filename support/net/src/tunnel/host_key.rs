//! Checks the SSH server's identity against `tunnel_host_key`.

use std::sync::{Arc, OnceLock};

use russh::client::Handler;
use russh::keys::ssh_key::Fingerprint;
use russh::keys::{Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate, parse_public_key_base64};
use tidemark_protocol::{Error, Result};

/// The keys that the server may hold. With none, any key passes.
#[derive(Default)]
pub(super) struct Pins {
    fingerprints: Vec<Fingerprint>,
    algorithms: Vec<Algorithm>,
    logged: OnceLock<()>,
}

impl Pins {
    /// Picks out keys and fingerprints word by word, so host names, comments and lost newlines do no harm.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut pins = Self::default();
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with(['#', '@']));
        for word in lines.flat_map(str::split_whitespace) {
            if let Ok(key) = parse_public_key_base64(word) {
                pins.fingerprints.push(key.fingerprint(HashAlg::Sha256));
                pins.algorithms.push(key.algorithm());
            } else if word.starts_with("SHA256:") {
                pins.fingerprints
                    .extend(word.trim_end_matches(['=', '.']).parse::<Fingerprint>());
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
        all.sort_by_key(|algorithm| !self.algorithms.iter().any(|pinned| same_kind(pinned, algorithm)));
        all
    }
}

/// Whether two algorithms use the same key. RSA has one algorithm for each hash.
pub(super) fn same_kind(a: &Algorithm, b: &Algorithm) -> bool {
    a == b || matches!((a, b), (Algorithm::Rsa { .. }, Algorithm::Rsa { .. }))
}

/// Why a handshake ended.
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

pub(super) struct Verifier(pub(super) Arc<Pins>);

impl Handler for Verifier {
    type Error = HandshakeError;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool, HandshakeError> {
        // Certificates are never asked for.
        let PublicKeyOrCertificate::PublicKey { key, .. } = offered else {
            return Ok(false);
        };
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        if self.0.fingerprints.is_empty() {
            self.0.logged.get_or_init(|| {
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
