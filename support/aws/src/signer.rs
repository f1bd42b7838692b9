//! Makes the tokens of RDS and MSK.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    self, SignableBody, SignableRequest, SignatureLocation, SigningError, SigningInstructions,
    SigningSettings,
};
use aws_sigv4::sign::v4;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tidemark_protocol::{Error, Result, Secret};

use crate::IamConfig;
use crate::credentials::CredentialSource;
use crate::role::Role;

/// The longest that both services allow.
const TOKEN_LIFETIME: Duration = Duration::from_secs(900);

/// The characters that AWS escapes in a query.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// Signs the logins to one server.
pub struct Signer {
    region: String,
    source: CredentialSource,
    role: Option<Role>,
}

impl Signer {
    /// Checks the config, without asking for credentials.
    pub fn new(config: &IamConfig, host: &str) -> Result<Self> {
        let region = config.region.as_deref().or(region_in(host)).ok_or_else(|| {
            Error::config(
                "The host's name shows no AWS region. Set `region` for the IAM login, such as eu-west-1.",
            )
        })?;
        if !is_region(region) {
            return Err(Error::config(
                "`region` is not the name of an AWS region. Write it like eu-west-1.",
            ));
        }
        let domain = if region.starts_with("cn-") {
            "amazonaws.com.cn"
        } else {
            "amazonaws.com"
        };
        Ok(Self {
            source: CredentialSource::new(config)?,
            role: Role::new(config, region, domain)?,
            region: region.to_owned(),
        })
    }

    /// The password of one login to RDS or Aurora.
    pub async fn database_token(&self, host: &str, port: u16, user: &str) -> Result<Secret> {
        let credentials = self.credentials().await?;
        self.database_token_at(credentials, &format!("{host}:{port}"), user, SystemTime::now())
    }

    /// The OAUTHBEARER token of a login to MSK.
    pub async fn kafka_token(&self) -> Result<Secret> {
        self.kafka_token_at(self.credentials().await?, SystemTime::now())
    }

    async fn credentials(&self) -> Result<Credentials> {
        // Boxed, or every future that logs in would carry an HTTP request's state.
        match &self.role {
            Some(role) => Box::pin(role.credentials(&self.source)).await,
            None => Box::pin(self.source.get()).await,
        }
    }

    fn database_token_at(
        &self,
        credentials: Credentials,
        address: &str,
        user: &str,
        now: SystemTime,
    ) -> Result<Secret> {
        let url = format!("{address}/?Action=connect&DBUser={}", escaped(user));
        Ok(self.presign(url, credentials, "rds-db", now)?.into())
    }

    fn kafka_token_at(&self, credentials: Credentials, now: SystemTime) -> Result<Secret> {
        let url = format!(
            "kafka.{}.amazonaws.com/?Action={}",
            self.region,
            escaped("kafka-cluster:Connect")
        );
        let signed = self.presign(url, credentials, "kafka-cluster", now)?;
        Ok(BASE64_URL_SAFE_NO_PAD
            .encode(format!("https://{signed}&User-Agent=tidemark"))
            .into())
    }

    /// Appends the signature to a URL that has no scheme.
    fn presign(
        &self,
        mut url: String,
        credentials: Credentials,
        service: &str,
        now: SystemTime,
    ) -> Result<String> {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(TOKEN_LIFETIME);
        let whole = format!("https://{url}");
        let request = SignableRequest::new("GET", &whole, std::iter::empty(), SignableBody::empty());
        let signature = sign(request, credentials, (&self.region, service), settings, now)?;
        for (name, value) in signature.params() {
            url += &format!("&{name}={}", escaped(value));
        }
        Ok(url)
    }
}

/// Signs a request for a region and a service.
pub(crate) fn sign(
    request: Result<SignableRequest<'_>, SigningError>,
    credentials: Credentials,
    (region, service): (&str, &str),
    settings: SigningSettings,
    now: SystemTime,
) -> Result<SigningInstructions> {
    let identity = credentials.into();
    let parameters = v4::SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(service)
        .time(now)
        .settings(settings)
        .build()
        .map_err(Error::unexpected)?;
    let signed = request.and_then(|request| http_request::sign(request, &parameters.into()));
    let signed = signed.map_err(|error| {
        Error::config(format!(
            "An IAM login cannot be signed ({error}). Check the host and the credentials."
        ))
    })?;
    Ok(signed.into_parts().0)
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The region in a name such as `shop.abc.eu-west-1.rds.amazonaws.com` or `b-1.x.kafka.eu-west-1.amazonaws.com`.
fn region_in(host: &str) -> Option<&str> {
    let (labels, _) = host.split_once(".amazonaws.com")?;
    labels.rsplit('.').take(2).find(|label| is_region(label))
}

fn is_region(text: &str) -> bool {
    let is_plain =
        |character: char| character.is_ascii_lowercase() || character.is_ascii_digit() || character == '-';
    text.chars().all(is_plain)
        && text.matches('-').count() >= 2
        && text.ends_with(|last: char| last.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::credentials::credentials;

    fn signer(host: &str) -> Result<Signer> {
        let config = IamConfig {
            access_key_id: Some("id".to_owned().into()),
            secret_access_key: Some("secret".to_owned().into()),
            ..IamConfig::default()
        };
        Signer::new(&config, host)
    }

    /// The expected signatures are those that botocore computes for the same inputs.
    #[test]
    fn tokens_have_the_signatures_of_the_aws_sdk() {
        let signer = signer("shop.abc.eu-west-1.rds.amazonaws.com").unwrap();
        let key = credentials(
            "AKIDEXAMPLE".into(),
            "secret/key".into(),
            Some("session+token=".into()),
        );
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);

        let token = signer.database_token_at(
            key.clone(),
            "shop.abc.eu-west-1.rds.amazonaws.com:5432",
            "re ader@é",
            now,
        );
        let token = token.unwrap().expose().to_owned();
        assert!(token.starts_with(
            "shop.abc.eu-west-1.rds.amazonaws.com:5432/?Action=connect&DBUser=re%20ader%40%C3%A9&"
        ));
        assert!(
            token
                .contains("X-Amz-Signature=7231b221af99e720e1f68be966ce8adcaddd63f8e0c46f44d4886b06b49ed398"),
            "{token}"
        );

        let token = signer.kafka_token_at(key, now).unwrap();
        let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token.expose()).unwrap()).unwrap();
        assert!(
            url.contains("X-Amz-Signature=7847ecb720f6559b8858c5c6b59237338594209eb629dfe9ea8e26d1904befc9"),
            "{url}"
        );
    }

    #[test]
    fn the_region_comes_from_the_host() {
        for (host, region) in [
            (
                "my-db-1.cluster-abc.us-gov-west-1.rds.amazonaws.com",
                "us-gov-west-1",
            ),
            ("shop.abc.rds.cn-north-1.amazonaws.com.cn", "cn-north-1"),
            (
                "boot-x.c2.kafka-serverless.eu-central-1.amazonaws.com",
                "eu-central-1",
            ),
        ] {
            assert_eq!(signer(host).unwrap().region, region);
        }
        assert!(signer("db-eu-1.example.com").is_err());
    }
}
