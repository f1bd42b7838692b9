//! A broker's listeners, one for each security protocol, and their settings.

use super::PASSWORD;
use crate::Sandbox;
use crate::harness::certificates::pem;

/// The SASL user, whose password is [`PASSWORD`].
pub const READER: &str = "reader";

/// The port for the broker's own connections. A container cannot use the ports advertised to tests.
const INTERNAL_PORT: u16 = 9091;
/// The port for other containers.
pub(super) const NETWORK_PORT: u16 = 9096;

/// The TLS listeners present a certificate for `localhost`, signed by [`pem`]'s `ca.crt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listener {
    Plaintext,
    /// Demands a client certificate that `ca.crt` signed, such as `client.crt` with `client.key`.
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl Listener {
    const ALL: [Self; 4] = [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];

    /// The value of `security_protocol`.
    pub fn protocol(self) -> &'static str {
        match self {
            Self::Plaintext => "PLAINTEXT",
            Self::Ssl => "SSL",
            Self::SaslPlaintext => "SASL_PLAINTEXT",
            Self::SaslSsl => "SASL_SSL",
        }
    }

    pub(super) fn port(self) -> u16 {
        9092 + self as u16
    }

    pub(super) fn address(self, sandbox: &Sandbox) -> String {
        let host = if matches!(self, Self::Ssl | Self::SaslSsl) {
            "localhost"
        } else {
            "127.0.0.1"
        };
        format!("{host}:{}", sandbox.port(self.port()).host)
    }
}

pub(super) fn ports() -> impl Iterator<Item = u16> {
    Listener::ALL
        .map(Listener::port)
        .into_iter()
        .chain([INTERNAL_PORT])
}

/// Writes the key stores, and returns the broker's settings for every listener.
pub(super) fn set_up(sandbox: &Sandbox, is_on_network: bool) -> String {
    for name in ["ca", "server"] {
        sandbox.write(
            &format!("{name}.pem"),
            [".crt", ".key"].map(|end| pem(&format!("{name}{end}"))).concat(),
        );
        sandbox.sh(&format!(
            "openssl pkcs12 -export -in {name}.pem -out {name}.p12 -passout pass:store"
        ));
    }
    let internal = format!("INTERNAL://127.0.0.1:{}", sandbox.port(INTERNAL_PORT).inside);
    let mut bound = internal.clone();
    let mut advertised = internal;
    let mut protocols = "INTERNAL:PLAINTEXT,NETWORK:PLAINTEXT".to_owned();
    for listener in Listener::ALL {
        let name = listener.protocol();
        bound += &format!(
            ",{name}://{}:{}",
            sandbox.listen_address(),
            sandbox.port(listener.port()).inside
        );
        advertised += &format!(",{name}://{}", listener.address(sandbox));
        protocols += &format!(",{name}:{name}");
    }
    if is_on_network {
        bound += &format!(",NETWORK://{}:{NETWORK_PORT}", sandbox.listen_address());
        advertised += &format!(",NETWORK://{}:{NETWORK_PORT}", sandbox.container_name());
    }
    let mut settings = format!(
        "listeners={bound}
        advertised.listeners={advertised}
        listener.security.protocol.map={protocols}
        inter.broker.listener.name=INTERNAL
        listener.name.ssl.ssl.client.auth=required
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512\n"
    );
    for (store, file) in [("keystore", "server.p12"), ("truststore", "ca.p12")] {
        settings +=
            &format!("ssl.{store}.type=PKCS12\nssl.{store}.location={file}\nssl.{store}.password=store\n");
    }
    let plain = format!("plain.PlainLoginModule required user_{READER}=\"{PASSWORD}\"");
    let scram = "scram.ScramLoginModule required";
    for listener in ["sasl_plaintext", "sasl_ssl"] {
        for (mechanism, module) in [
            ("plain", &*plain),
            ("scram-sha-256", scram),
            ("scram-sha-512", scram),
        ] {
            settings += &format!(
                "listener.name.{listener}.{mechanism}.sasl.jaas.config=org.apache.kafka.common.security.{module};\n"
            );
        }
    }
    settings
}
