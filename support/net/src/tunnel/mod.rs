//! Carries database connections through an SSH server.
//!
//! Each connection gets its own SSH session. russh pauses a whole session while one of its channels is
//! unread, so on a shared session one paused reader would stall the other connections, and could deadlock. A
//! dropped session then needs no repair either: the next connection logs in again.

mod config;
mod host_key;
mod login;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use russh::client::{self, Msg};
use russh::keys::{Algorithm, HashAlg};
use russh::{Channel, ChannelOpenFailure, Disconnect, Preferred, cipher};
use tidemark_protocol::{Error, Result};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

pub use self::config::TunnelMethod;
use self::host_key::{HandshakeError, HostKeyVerifier, PinnedKeys};
use self::login::Credential;
use crate::network;

type Session = client::Handle<HostKeyVerifier>;

const ADDRESS_KEYS: &str = "tunnel_host and tunnel_port";
const RELAY_BUFFER: usize = 64 << 10;

/// By default sshd starts to drop clients when ten are logging in at once.
const MAX_CONCURRENT_LOGINS: usize = 4;

/// The settings for reaching one database through one SSH server.
pub struct Tunnel {
    host: String,
    port: u16,
    user: String,
    credential: Credential,
    pins: Arc<PinnedKeys>,
    database: (String, u16),
    logins: Semaphore,
}

impl Tunnel {
    /// Checks the settings, without connecting. `None` when they ask for no tunnel.
    pub fn new(method: &TunnelMethod, database_host: &str, database_port: u16) -> Result<Option<Self>> {
        let (bastion, credential) = match method {
            TunnelMethod::None => return Ok(None),
            TunnelMethod::Key { bastion, ssh_key } => (bastion, Credential::key(ssh_key)?),
            TunnelMethod::Password {
                bastion,
                tunnel_user_password,
            } => (bastion, Credential::Password(tunnel_user_password.clone())),
        };
        Ok(Some(Self {
            host: network::bare_host(&bastion.tunnel_host, "tunnel_host")?.to_owned(),
            port: bastion.tunnel_port,
            user: bastion.tunnel_user.clone(),
            credential,
            pins: Arc::new(PinnedKeys::parse(bastion.tunnel_host_key.as_deref())?),
            database: (database_host.to_owned(), database_port),
            logins: Semaphore::new(MAX_CONCURRENT_LOGINS),
        }))
    }

    /// Returns a loopback address that accepts one connection and forwards it to the database.
    ///
    /// `limit` applies to the login, and again to the SSH server's connection to the database.
    pub async fn open(&self, limit: Duration) -> Result<SocketAddr> {
        let subject = format!("SSH server {}:{}", self.host, self.port);
        let session = self
            .log_in(limit)
            .await
            .map_err(|error| error.context(&subject))?;
        let channel = self
            .open_channel(&session, limit)
            .await
            .map_err(|error| error.context(&subject))?;
        let no_port = |error: std::io::Error| {
            Error::system(format!(
                "The SSH tunnel cannot listen on a loopback port: {error}"
            ))
            .with_cause(error)
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .map_err(no_port)?;
        let address = listener.local_addr().map_err(no_port)?;
        tokio::spawn(async move {
            // The client sees a failed relay as a lost connection, and reports that.
            let _ = relay(listener, channel).await;
            let _ = session.disconnect(Disconnect::ByApplication, "", "").await;
        });
        Ok(address)
    }

    async fn log_in(&self, limit: Duration) -> Result<Session> {
        let _permit = self.logins.acquire().await;
        let attempt = async {
            let mut session = self.handshake().await?;
            let is_accepted = self
                .credential
                .log_in(&mut session, &self.user)
                .await
                .map_err(explain)?;
            if is_accepted {
                return Ok(session);
            }
            Err(Error::config(format!(
                "the login as {} was refused. {}",
                self.user,
                self.credential.remedy()
            )))
        };
        timeout(limit, attempt).await.map_err(|_| {
            Error::transient(format!(
                "the login timed out after {limit:?}. Check {ADDRESS_KEYS} and any firewall, or raise \
                 connectTimeout in jdbc_url_params."
            ))
        })?
    }

    /// Connects, and verifies the host key. A server shows only one key in a handshake, and a pinned
    /// fingerprint does not say which type of key it belongs to. So each type is tried in turn.
    async fn handshake(&self) -> Result<Session> {
        let mut algorithms = self.pins.algorithms();
        let mut seen = Vec::new();
        while !algorithms.is_empty() {
            let address = (self.host.as_str(), self.port);
            match client::connect(
                client_config(&algorithms),
                address,
                HostKeyVerifier(self.pins.clone()),
            )
            .await
            {
                Ok(session) => return Ok(session),
                Err(HandshakeError::NotPinned(key)) => {
                    algorithms.retain(|algorithm| !host_key::same_key_type(algorithm, &key.algorithm()));
                    seen.push(key.fingerprint(HashAlg::Sha256).to_string());
                }
                Err(HandshakeError::Ssh(error)) if seen.is_empty() => return Err(explain(error)),
                Err(HandshakeError::Ssh(_)) => break,
            }
        }
        Err(Error::config(format!(
            "its host key does not match tunnel_host_key; it showed {}. If the server's key was replaced, \
             update tunnel_host_key. Otherwise another machine is answering at this address.",
            seen.join(", ")
        )))
    }

    async fn open_channel(&self, session: &Session, limit: Duration) -> Result<Channel<Msg>> {
        let (host, port) = &self.database;
        let opening = session.channel_open_direct_tcpip(host, (*port).into(), "127.0.0.1", 0);
        match timeout(limit, opening).await {
            Ok(Ok(channel)) => Ok(channel),
            Ok(Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::AdministrativelyProhibited))) => {
                Err(Error::config(format!(
                    "the login worked, but forwarding to {host}:{port} is not allowed. Allow it with \
                     AllowTcpForwarding and PermitOpen in sshd_config, and in the key's authorized_keys \
                     options."
                )))
            }
            Ok(Err(russh::Error::ChannelOpenFailure(_))) | Err(_) => Err(Error::transient(format!(
                "the login worked, but the database at {host}:{port} cannot be reached from there. Check \
                 host and port, as the SSH server sees them, and that the database is running."
            ))),
            Ok(Err(error)) => Err(explain(error)),
        }
    }
}

fn client_config(host_keys: &[Algorithm]) -> Arc<client::Config> {
    // Prefer AES-GCM, which processors accelerate. By default russh ranks it below ChaCha20.
    let mut ciphers = Preferred::DEFAULT.cipher.to_vec();
    ciphers.sort_by_key(|name| ![cipher::AES_256_GCM, cipher::AES_128_GCM].contains(name));
    Arc::new(client::Config {
        preferred: Preferred {
            key: host_keys.to_vec().into(),
            cipher: ciphers.into(),
            ..Preferred::DEFAULT
        },
        // A large window keeps a high-latency link busy. It costs no memory, because the short channel buffer
        // applies backpressure through TCP.
        window_size: 16 << 20,
        channel_buffer_size: 16,
        keepalive_interval: Some(Duration::from_secs(15)),
        keepalive_max: 4,
        nodelay: true,
        ..Default::default()
    })
}

async fn relay(listener: TcpListener, channel: Channel<Msg>) -> std::io::Result<()> {
    // The caller connects at once, unless it was cancelled.
    let (mut socket, _) = timeout(Duration::from_secs(10), listener.accept()).await??;
    drop(listener);
    socket.set_nodelay(true)?;
    let mut stream = channel.into_stream();
    tokio::io::copy_bidirectional_with_sizes(&mut socket, &mut stream, RELAY_BUFFER, RELAY_BUFFER).await?;
    Ok(())
}

fn explain(error: russh::Error) -> Error {
    let explained = match &error {
        russh::Error::IO(error) => network::unreachable(error, ADDRESS_KEYS),
        russh::Error::Version => Error::config(format!("it does not speak SSH 2. Check {ADDRESS_KEYS}.")),
        russh::Error::NoCommonAlgo { kind, ours, .. } => Error::config(format!(
            "it offers no supported {kind:?} algorithm. Enable one of these on it: {}.",
            ours.join(", ")
        )),
        _ => Error::transient(format!(
            "the session ended early ({error}). Check {ADDRESS_KEYS}, and look for the reason in the \
             server's log."
        )),
    };
    explained.with_cause(error)
}
