//! Turns the config's `protocol` into librdkafka's TLS and SASL properties.

use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_aws::{IamConfig, Signer};
use tidemark_protocol::{Error, Result, Secret};

use crate::jaas::Jaas;
use crate::token::{ClientCredentials, TokenSource};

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
    /// PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM.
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
    /// For OAUTHBEARER: where to get tokens. The username and password are the client's id and secret.
    #[schemars(title = "Token endpoint")]
    oauthbearer_token_endpoint_url: Option<String>,
    /// For AWS_MSK_IAM: the credentials, unless the JAAS config gives them.
    #[schemars(title = "AWS IAM")]
    aws_iam: Option<Box<IamConfig>>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Tls {
    /// The only authorities to trust, as PEM text. The default is the system's.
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
    /// Returns where the login's tokens come from, if it uses any. `broker` is the first broker's address.
    pub(crate) fn apply(&self, client: &mut ClientConfig, broker: &str) -> Result<Option<TokenSource>> {
        let (name, sasl, tls) = match self {
            Self::Plaintext => ("plaintext", None, None),
            Self::Ssl(tls) => ("ssl", None, Some(tls)),
            Self::SaslPlaintext(sasl) => ("sasl_plaintext", Some(sasl), None),
            Self::SaslSsl { sasl, tls } => ("sasl_ssl", Some(sasl), Some(tls)),
        };
        client.set("security.protocol", name);
        if let Some(tls) = tls {
            tls.apply(client)?;
        }
        match sasl {
            Some(sasl) => sasl.apply(client, broker),
            None => Ok(None),
        }
    }
}

impl Sasl {
    fn apply(&self, client: &mut ClientConfig, broker: &str) -> Result<Option<TokenSource>> {
        let jaas = self
            .sasl_jaas_config
            .as_ref()
            .map(|text| Jaas::parse(text.expose()))
            .unwrap_or_default();
        let mechanism = self.sasl_mechanism.to_uppercase().replace('_', "-");
        let tokens = match mechanism.as_str() {
            "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512" => {
                let (username, password) =
                    self.login(&jaas, ["username", "password"], "plain.PlainLoginModule")?;
                client
                    .set("sasl.mechanism", mechanism)
                    .set("sasl.username", username)
                    .set("sasl.password", password);
                return Ok(None);
            }
            "OAUTHBEARER" => TokenSource::ClientCredentials(Box::new(self.client_credentials(&jaas)?)),
            "AWS-MSK-IAM" => TokenSource::MskIam(Box::new(Signer::new(&self.iam_config(&jaas)?, broker)?)),
            _ => {
                return Err(Error::config(format!(
                    "The SASL mechanism {mechanism} is not built in. Set `sasl_mechanism` to PLAIN, SCRAM-SHA-256, \
                     SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM, or use SSL with a client certificate."
                )));
            }
        };
        // MSK takes an IAM login by this mechanism too.
        client.set("sasl.mechanism", "OAUTHBEARER");
        Ok(Some(tokens))
    }

    /// The name and the secret to log in with. In a JAAS line for Kafka's `module`, they are the two `options`.
    fn login(&self, jaas: &Jaas, [name, secret]: [&str; 2], module: &str) -> Result<(String, String)> {
        match (&self.sasl_jaas_config, &self.sasl_username, &self.sasl_password) {
            (Some(_), None, None) => jaas.get(name).zip(jaas.get(secret)).ok_or_else(|| {
                Error::config(format!(
                    "`sasl_jaas_config` lacks a {name} or a {secret}. Write it like \
                     `org.apache.kafka.common.security.{module} required {name}=\"…\" {secret}=\"…\";`."
                ))
            }),
            (None, Some(username), Some(password)) => Ok((username.clone(), password.expose().to_owned())),
            _ => Err(Error::config(
                "SASL needs one login. Set both `sasl_username` and `sasl_password`, or else `sasl_jaas_config`.",
            )),
        }
    }

    fn client_credentials(&self, jaas: &Jaas) -> Result<ClientCredentials> {
        let Some(url) = &self.oauthbearer_token_endpoint_url else {
            return Err(Error::config(
                "OAUTHBEARER needs `oauthbearer_token_endpoint_url`. Set it to the identity provider's token endpoint.",
            ));
        };
        let login = self.login(
            jaas,
            ["clientId", "clientSecret"],
            "oauthbearer.OAuthBearerLoginModule",
        )?;
        ClientCredentials::new(url, login, jaas.get("scope"), jaas.extensions())
    }

    /// The options of MSK's Java module fill in what `aws_iam` leaves out. Naming that module with no key is how a
    /// Java client asks for the ambient credentials.
    fn iam_config(&self, jaas: &Jaas) -> Result<IamConfig> {
        if jaas.get("awsProfileName").is_some() {
            return Err(Error::config(
                "`sasl_jaas_config` names a profile, and profiles are not read. Remove `awsProfileName`, and give a key \
                 or a role under `aws_iam`.",
            ));
        }
        let own = self.aws_iam.as_deref().cloned().unwrap_or_default();
        let secret = |name| jaas.get(name).map(Secret::from);
        let access_key_id = own.access_key_id.or(secret("awsRoleAccessKeyId"));
        Ok(IamConfig {
            use_ambient_credentials: own.use_ambient_credentials
                || (jaas.is_for_iam && access_key_id.is_none()),
            access_key_id,
            secret_access_key: own.secret_access_key.or(secret("awsRoleSecretAccessKey")),
            session_token: own.session_token.or(secret("awsRoleSessionToken")),
            role_arn: own.role_arn.or(jaas.get("awsRoleArn")),
            external_id: own.external_id.or(secret("awsRoleExternalId")),
            ..own
        })
    }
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
        Protocol::deserialize(protocol)
            .unwrap()
            .apply(&mut client, "localhost")?;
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
        for mechanism in ["GSSAPI", "NTLM"] {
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
}
