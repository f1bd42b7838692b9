//! Logs in, with or without TLS.

use mysql_common::constants::CapabilityFlags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, HandshakePacket, HandshakeResponse, SslRequest};
use tidemark_net::socket;
use tidemark_protocol::{ByteReader, Error, Malformed, Result};

use super::{Connection, Server, TlsMode, serialized};

const LARGEST_PACKET: u32 = 1 << 30;
const UTF8MB4: u8 = 45;

impl Server {
    /// Logs in, and asks for those of the `wanted` capabilities that the server has.
    pub(super) async fn log_in(&self, wanted: CapabilityFlags) -> Result<Connection> {
        let host = &self.host;
        let password = self.password().await?;
        let password = password.expose();
        let socket = socket::open(host, self.port, self.tunnel.as_ref(), self.connect_timeout).await?;
        let mut connection = Connection::new(socket);
        let greeting = connection.next().await??;
        let greeting: HandshakePacket<'_> = ParseBuf(&greeting)
            .parse(())
            .map_err(|_| Error::config("the server does not answer as MySQL does. Check host and port."))?;
        connection.id = greeting.connection_id().into();
        let mut capabilities = CapabilityFlags::CLIENT_LONG_PASSWORD
            | CapabilityFlags::CLIENT_PROTOCOL_41
            | CapabilityFlags::CLIENT_SECURE_CONNECTION
            | CapabilityFlags::CLIENT_PLUGIN_AUTH
            | (wanted & greeting.capabilities());
        let offers_tls = greeting.capabilities().contains(CapabilityFlags::CLIENT_SSL);
        if !offers_tls && self.tls_mode >= TlsMode::Required {
            return Err(Error::config(
                "TLS could not be set up, since the server does not offer it. Turn it on in the server, or set \
                 ssl_mode to preferred.",
            ));
        }
        let is_encrypted = offers_tls && self.tls_mode != TlsMode::Disabled;
        if is_encrypted {
            capabilities |= CapabilityFlags::CLIENT_SSL;
            connection
                .send(&serialized(&SslRequest::new(
                    capabilities,
                    LARGEST_PACKET,
                    UTF8MB4,
                )))
                .await?;
            connection.socket = self.trust.encrypt(connection.socket, host).await?;
        }
        // If the user has another plugin, the server asks for that.
        let offered = greeting
            .auth_plugin()
            .filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
        let plugin = offered.unwrap_or(AuthPlugin::MysqlNativePassword);
        let nonce = greeting.nonce();
        let answer = scramble(&plugin, password, &nonce)?;
        let user = self.username.as_bytes();
        let database = Some(self.database.as_str())
            .filter(|_| capabilities.contains(CapabilityFlags::CLIENT_CONNECT_WITH_DB));
        let response = HandshakeResponse::new(
            Some(answer),
            (8, 0, 0),
            Some(user),
            database.map(str::as_bytes),
            Some(plugin),
            capabilities,
            None,
            LARGEST_PACKET,
        );
        connection.send(&serialized(&response)).await?;
        connection
            .authenticate(password, nonce, is_encrypted, self.signer.is_some())
            .await?;
        Ok(connection)
    }
}

fn scramble(plugin: &AuthPlugin<'_>, password: &str, nonce: &[u8]) -> Result<Vec<u8>> {
    match plugin {
        AuthPlugin::CachingSha2Password | AuthPlugin::MysqlNativePassword => Ok(plugin
            .gen_data(Some(password), nonce)
            .map(|answer| answer.to_vec())
            .unwrap_or_default()),
        _ => Err(Error::config(
            "the user's login method is not supported. Give it caching_sha2_password or \
             mysql_native_password.",
        )),
    }
}

impl Connection {
    /// Answers the server's authentication requests until it accepts or refuses the login.
    async fn authenticate(
        &mut self,
        password: &str,
        mut nonce: Vec<u8>,
        is_encrypted: bool,
        is_iam_token: bool,
    ) -> Result<()> {
        let mut plain = [password.as_bytes(), &[0]].concat();
        loop {
            let packet = self.next().await??;
            match &*packet {
                [0, ..] => return Ok(()),
                // The server switches to another plugin.
                [0xfe, switch @ ..] => {
                    let mut switch = ByteReader(switch);
                    let plugin = switch.until_nul()?;
                    nonce = switch.0.strip_suffix(&[0]).unwrap_or(switch.0).to_vec();
                    let answer = match plugin {
                        b"mysql_clear_password" if is_iam_token => plain.clone(),
                        b"sha256_password" if is_encrypted || password.is_empty() => plain.clone(),
                        b"sha256_password" => vec![1],
                        _ => scramble(&AuthPlugin::from_bytes(plugin), password, &nonce)?,
                    };
                    self.send(&answer).await?;
                }
                // The server had the password in its cache.
                [1, 3] => {}
                // The server needs the password itself. Without TLS, the reply asks for its public key first.
                [1, 4] if is_encrypted => self.send(&plain).await?,
                [1, 4] => self.send(&[2]).await?,
                [1, public_key @ ..] if public_key.starts_with(b"-----BEGIN") => {
                    for (byte, mask) in plain.iter_mut().zip(nonce.iter().cycle()) {
                        *byte ^= mask;
                    }
                    self.send(&mysql_common::crypto::encrypt(&plain, public_key))
                        .await?;
                }
                _ => return Err(Malformed.into()),
            }
        }
    }
}
