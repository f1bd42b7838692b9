//! Logs in to the SSH server.

use std::sync::Arc;

use russh::MethodKind;
use russh::client::{AuthResult, KeyboardInteractiveAuthResponse as Reply};
use russh::keys::{self, HashAlg, PrivateKey, PrivateKeyWithHashAlg};
use tidemark_protocol::{Error, Result, Secret};

use super::Session;
use crate::pem;

pub(super) enum Credential {
    Key(Arc<PrivateKey>),
    Password(Secret),
}

impl Credential {
    pub(super) fn key(text: &Secret) -> Result<Self> {
        let encrypted = || {
            Error::config(
                "ssh_key is protected by a passphrase. Remove it from a copy of the key with \
                 `ssh-keygen -p -N '' -f COPY`, and give that copy.",
            )
        };
        if pem::has_legacy_encryption(text.expose()) {
            return Err(encrypted());
        }
        // PuTTY's format is not PEM, and is passed on as it is.
        let text = pem::tidy(text.expose(), "PRIVATE KEY").unwrap_or_else(|| text.expose().to_owned());
        match keys::decode_secret_key(&text, None) {
            Ok(key) => Ok(Self::Key(Arc::new(key))),
            Err(keys::Error::KeyIsEncrypted) => Err(encrypted()),
            Err(_) if text.contains("BEGIN ENCRYPTED") => Err(encrypted()),
            Err(_) => Err(Error::config(
                "ssh_key is not an RSA, ECDSA or Ed25519 private key. Give the whole text of the private \
                 key's file, with its BEGIN and END lines, not the .pub file or a path.",
            )),
        }
    }

    /// What to check when the server refuses this credential.
    pub(super) fn remedy(&self) -> &'static str {
        match self {
            Self::Key(_) => {
                "Check tunnel_user, and that the public half of ssh_key is in its authorized_keys."
            }
            Self::Password(_) => {
                "Check tunnel_user and tunnel_user_password, and that the server allows passwords."
            }
        }
    }

    /// Returns whether the server let the user in.
    pub(super) async fn log_in(&self, session: &mut Session, user: &str) -> Result<bool, russh::Error> {
        match self {
            Self::Key(key) => {
                let mut hash = None;
                if key.algorithm().is_rsa() {
                    hash = session
                        .best_supported_rsa_hash()
                        .await?
                        .unwrap_or(Some(HashAlg::Sha256));
                }
                let key = PrivateKeyWithHashAlg::new(key.clone(), hash);
                Ok(session.authenticate_publickey(user, key).await?.success())
            }
            Self::Password(password) => log_in_with_password(session, user, password.expose()).await,
        }
    }
}

async fn log_in_with_password(
    session: &mut Session,
    user: &str,
    password: &str,
) -> Result<bool, russh::Error> {
    // Asking first which methods the server accepts keeps a failed attempt out of its log.
    let AuthResult::Failure {
        remaining_methods, ..
    } = session.authenticate_none(user).await?
    else {
        return Ok(true);
    };
    if remaining_methods.contains(&MethodKind::Password)
        && session.authenticate_password(user, password).await?.success()
    {
        return Ok(true);
    }
    if remaining_methods.contains(&MethodKind::KeyboardInteractive) {
        return answer_prompts(session, user, password).await;
    }
    Ok(false)
}

/// Answers the first prompt with the password, if the prompt hides its input. Any other prompt asks for
/// something that the config lacks, such as a one-time code, so the login fails.
async fn answer_prompts(session: &mut Session, user: &str, password: &str) -> Result<bool, russh::Error> {
    let mut password = Some(password.to_owned());
    let mut reply = session
        .authenticate_keyboard_interactive_start(user, None)
        .await?;
    while let Reply::InfoRequest { prompts, .. } = &reply {
        let mut answers = Vec::new();
        for prompt in prompts {
            match password.take() {
                Some(password) if !prompt.echo => answers.push(password),
                _ => return Ok(false),
            }
        }
        reply = session.authenticate_keyboard_interactive_respond(answers).await?;
    }
    Ok(matches!(reply, Reply::Success))
}
