//! Turns the config's `protocol` into librdkafka's TLS and SASL properties.

use rdkafka::ClientConfig;
use regex_lite::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::{Error, Result, Secret};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(tag = "security_protocol", rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Protocol {
    /// No encryption and no login.
    #[default]
    #[schemars(title = "PLAINTEXT")]
    Plaintext,
    /// TLS, with a client certificate if the brokers ask for one.
    #[schemars(title = "SSL")]
    Ssl(Tls),
    /// A login, with no encryption.
    #[schemars(title = "SASL_PLAINTEXT")]
    SaslPlaintext(Sasl),
    /// A login over TLS.
    #[schemars(title = "SASL_SSL")]
    SaslSsl {
        #[serde(flatten)]
        sasl: Sasl,
        #[serde(flatten)]
        tls: Tls,
    },
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Sasl {
    /// PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512.
    #[serde(default = "default_mechanism")]
    #[schemars(title = "SASL mechanism", extend("always_show" = true))]
    sasl_mechanism: String,
    /// The user to log in as.
    #[schemars(title = "Username", extend("always_show" = true))]
    sasl_username: Option<String>,
    /// The password of that user.
    #[schemars(title = "Password", extend("always_show" = true))]
    sasl_password: Option<Secret>,
    /// A Java client's sasl.jaas.config, in the place of the username and password.
    #[schemars(title = "JAAS config")]
    sasl_jaas_config: Option<Secret>,
    /// Has no effect.
    #[serde(rename = "oauthbearer_token_endpoint_url")]
    #[schemars(title = "Token endpoint", extend("airbyte_hidden" = true, "no_effect" = true))]
    _token_endpoint: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Tls {
    /// The only authorities to trust, as PEM text. The default is the public ones.
    #[schemars(title = "CA certificate", extend("multiline" = true))]
    ca_certificate: Option<Secret>,
    /// The certificate to show to the brokers, as PEM text.
    #[schemars(title = "Client certificate", extend("multiline" = true))]
    client_certificate: Option<Secret>,
    /// The private key of that certificate, as PEM text.
    #[schemars(title = "Client key", extend("multiline" = true))]
    client_key: Option<Secret>,
    /// The password of that key, if it is encrypted.
    #[schemars(title = "Client key password")]
    client_key_password: Option<Secret>,
}

fn default_mechanism() -> String {
    "PLAIN".to_owned()
}

impl Protocol {
    pub(crate) fn apply(&self, client: &mut ClientConfig) -> Result<()> {
        let (name, sasl, tls) = match self {
            Self::Plaintext => ("plaintext", None, None),
            Self::Ssl(tls) => ("ssl", None, Some(tls)),
            Self::SaslPlaintext(sasl) => ("sasl_plaintext", Some(sasl), None),
            Self::SaslSsl { sasl, tls } => ("sasl_ssl", Some(sasl), Some(tls)),
        };
        client.set("security.protocol", name);
        if let Some(sasl) = sasl {
            sasl.apply(client)?;
        }
        if let Some(tls) = tls {
            tls.apply(client)?;
        }
        Ok(())
    }
}

impl Sasl {
    fn apply(&self, client: &mut ClientConfig) -> Result<()> {
        let mechanism = self.sasl_mechanism.to_uppercase();
        let librdkafka_name = mechanism.replace('_', "-");
        if !["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].contains(&librdkafka_name.as_str()) {
            return Err(Error::config(format!(
                "The SASL mechanism {mechanism} is not built in. Set `sasl_mechanism` to PLAIN, \
                 SCRAM-SHA-256 or SCRAM-SHA-512, or use SSL with a client certificate."
            )));
        }
        let (username, password) = match (&self.sasl_jaas_config, &self.sasl_username, &self.sasl_password) {
            (Some(jaas), None, None) => jaas_login(jaas.expose())?,
            (None, Some(username), Some(password)) => (username.clone(), password.expose().to_owned()),
            _ => {
                return Err(Error::config(
                    "SASL needs one login. Set both `sasl_username` and `sasl_password`, or else \
                     `sasl_jaas_config`.",
                ));
            }
        };
        client
            .set("sasl.mechanism", librdkafka_name)
            .set("sasl.username", username)
            .set("sasl.password", password);
        Ok(())
    }
}

/// The username and password in `some.LoginModule required username="…" password="…";`.
fn jaas_login(jaas: &str) -> Result<(String, String)> {
    // `name=value`, with the value in double quotes, in single quotes or bare.
    let option =
        Regex::new(r#"([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"'=]+)(?:[\s;]|$))"#)
            .expect("a valid pattern");
    let escape = Regex::new(r"\\(.)").expect("a valid pattern");
    let jaas = jaas.trim().trim_start_matches("sasl.jaas.config=");
    let value = |name: &str| {
        let groups = option
            .captures_iter(jaas)
            .find(|groups| groups[1].eq_ignore_ascii_case(name))?;
        let escaped = groups.get(2).or(groups.get(3)).or(groups.get(4))?;
        Some(escape.replace_all(escaped.as_str(), "$1").into_owned())
    };
    value("username").zip(value("password")).ok_or_else(|| {
        Error::config(
            "`sasl_jaas_config` lacks a username or a password. Write it like \
             `org.apache.kafka.common.security.plain.PlainLoginModule required username=\"…\" \
             password=\"…\";`.",
        )
    })
}

impl Tls {
    fn apply(&self, client: &mut ClientConfig) -> Result<()> {
        if self.client_certificate.is_some() != self.client_key.is_some() {
            return Err(Error::config(
                "Only one of `client_certificate` and `client_key` is set. Give both, or neither.",
            ));
        }
        for (key, text, kind, property) in [
            (
                "ca_certificate",
                &self.ca_certificate,
                "CERTIFICATE",
                "ssl.ca.pem",
            ),
            (
                "client_certificate",
                &self.client_certificate,
                "CERTIFICATE",
                "ssl.certificate.pem",
            ),
            ("client_key", &self.client_key, "PRIVATE KEY", "ssl.key.pem"),
        ] {
            let Some(text) = text else { continue };
            let pem = tidemark_net::pem::tidy(text.expose(), kind).ok_or_else(|| {
                Error::config(format!(
                    "`{key}` holds no {} that can be read. Paste the PEM text with its BEGIN and END \
                     lines; an encrypted key must be PKCS #8, and a Java keystore must be converted first.",
                    kind.to_lowercase()
                ))
            })?;
            client.set(property, pem);
        }
        if self.ca_certificate.is_none() {
            // OpenSSL's own default is a path on the machine that built it.
            client.set("ssl.ca.location", "probe");
        }
        if let Some(password) = &self.client_key_password {
            client.set("ssl.key.password", password.expose());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn properties(protocol: Value) -> Result<ClientConfig> {
        let mut client = ClientConfig::new();
        Protocol::deserialize(protocol).unwrap().apply(&mut client)?;
        Ok(client)
    }

    #[test]
    fn a_login_becomes_librdkafkas_properties() {
        let client = properties(
            json!({"security_protocol": "SASL_SSL", "sasl_mechanism": "scram_sha_512",
            "sasl_username": "ann", "sasl_password": "secret"}),
        )
        .unwrap();
        for (name, value) in [
            ("security.protocol", "sasl_ssl"),
            ("sasl.mechanism", "SCRAM-SHA-512"),
            ("sasl.username", "ann"),
            ("sasl.password", "secret"),
            ("ssl.ca.location", "probe"),
        ] {
            assert_eq!(client.get(name), Some(value));
        }
    }

    #[test]
    fn a_mechanism_that_is_not_built_in_is_refused_by_name() {
        for mechanism in ["GSSAPI", "OAUTHBEARER", "AWS_MSK_IAM"] {
            let protocol = json!({"security_protocol": "SASL_SSL", "sasl_mechanism": mechanism});
            let error = properties(protocol).unwrap_err();
            assert_eq!(error.failure(), tidemark_protocol::Failure::Config);
            assert!(
                error
                    .to_string()
                    .contains(&format!("{mechanism} is not built in")),
                "{error}"
            );
        }
    }

    #[test]
    fn jaas_strings_give_their_login_however_they_are_quoted() {
        for (options, password) in [
            (r#"username="ann" password="a b;c";"#, "a b;c"),
            (r#"password='say "hi"' username='ann';"#, r#"say "hi""#),
            ("\n  username = \"ann\" \\\n  password = \"q\\\"\\\\\" ;", "q\"\\"),
            (r#"username=ann password=plain;"#, "plain"),
            (r#"password="username='x'" username="ann""#, "username='x'"),
        ] {
            let login = jaas_login(&format!(
                "sasl.jaas.config=org.example.PlainLoginModule required {options}"
            ));
            assert_eq!(
                login.unwrap(),
                ("ann".to_owned(), password.to_owned()),
                "{options}"
            );
        }
        assert!(jaas_login(r#"Module required username="ann" password="open"#).is_err());
    }
}
