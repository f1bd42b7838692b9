//! The `tunnel_method` setting.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::Secret;

/// Whether to reach the database through an SSH server, and how to log in to it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(tag = "tunnel_method")]
pub enum TunnelMethod {
    /// Connect straight to the database.
    #[default]
    #[serde(rename = "NO_TUNNEL")]
    #[schemars(title = "No tunnel")]
    None,
    /// Log in to the SSH server with a private key.
    #[serde(rename = "SSH_KEY_AUTH")]
    #[schemars(title = "SSH key")]
    Key {
        #[serde(flatten)]
        bastion: Bastion,
        /// The text of a private key without a passphrase: RSA, ECDSA or Ed25519, in OpenSSH or PEM form.
        #[schemars(title = "SSH private key", extend("multiline" = true))]
        ssh_key: Secret,
    },
    /// Log in to the SSH server with a password.
    #[serde(rename = "SSH_PASSWORD_AUTH")]
    #[schemars(title = "SSH password")]
    Password {
        #[serde(flatten)]
        bastion: Bastion,
        /// The password of the SSH user.
        #[schemars(title = "SSH password")]
        tunnel_user_password: Secret,
    },
}

// The keys that both logins share. A doc comment here would leak into each variant's description.
#[derive(Deserialize, JsonSchema)]
pub struct Bastion {
    /// The name or address of the SSH server. The database's host is looked up from there.
    #[schemars(title = "SSH host")]
    pub(super) tunnel_host: String,
    /// The port of the SSH server.
    #[serde(default = "ssh_port")]
    #[schemars(title = "SSH port", range(min = 1), extend("always_show" = true))]
    pub(super) tunnel_port: u16,
    /// The user to log in to the SSH server as.
    #[schemars(title = "SSH user")]
    pub(super) tunnel_user: String,
    /// Refuse an SSH server that does not hold this key: a public key, a known_hosts line or a SHA256
    /// fingerprint. Several may be given, one a line.
    #[schemars(title = "SSH host key", extend("multiline" = true))]
    pub(super) tunnel_host_key: Option<String>,
}

fn ssh_port() -> u16 {
    22
}
