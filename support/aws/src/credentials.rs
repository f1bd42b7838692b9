//! Where the credentials come from: the config, or the environment if the config asks for that.

use std::time::Duration;

use aws_credential_types::Credentials;
use object_store::RetryConfig;
use object_store::aws::{AmazonS3Builder, AwsCredentialProvider};
use tidemark_protocol::{Error, Result, Secret};

use crate::IamConfig;

/// Away from AWS, nothing answers at the address of an instance's metadata.
const AMBIENT_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) enum CredentialSource {
    Key(Credentials),
    /// The S3 client's chain, which caches and renews them.
    Ambient(AwsCredentialProvider),
}

impl CredentialSource {
    pub(crate) fn new(config: &IamConfig) -> Result<Self> {
        let text = |secret: &Secret| secret.expose().trim().to_owned();
        match (
            &config.access_key_id,
            &config.secret_access_key,
            config.use_ambient_credentials,
        ) {
            (Some(id), Some(secret), false) => Ok(Self::Key(credentials(
                text(id),
                text(secret),
                config.session_token.as_ref().map(text),
            ))),
            (None, None, true) => {
                let retries = RetryConfig {
                    max_retries: 2,
                    ..RetryConfig::default()
                };
                let builder = AmazonS3Builder::from_env()
                    .with_bucket_name("unused")
                    .with_retry(retries);
                Ok(Self::Ambient(
                    tidemark_files::s3::build(builder)?.credentials().clone(),
                ))
            }
            _ => Err(Error::config(
                "An IAM login needs one source of credentials. Set both `access_key_id` and `secret_access_key`, or \
                 else `use_ambient_credentials`.",
            )),
        }
    }

    pub(crate) async fn get(&self) -> Result<Credentials> {
        let provider = match self {
            Self::Key(credentials) => return Ok(credentials.clone()),
            Self::Ambient(provider) => provider,
        };
        // The provider's own error is left out. It quotes its request, which may hold a web identity's token.
        let Ok(Ok(found)) = tokio::time::timeout(AMBIENT_TIMEOUT, provider.get_credential()).await else {
            return Err(Error::transient(
                "The environment gave no AWS credentials. Give the pod, the task or the instance a role, or export \
                 AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Profiles in ~/.aws are not read.",
            ));
        };
        Ok(credentials(
            found.key_id.clone(),
            found.secret_key.clone(),
            found.token.clone(),
        ))
    }
}

pub(crate) fn credentials(id: String, secret: String, session_token: Option<String>) -> Credentials {
    Credentials::new(id, secret, session_token, None, "tidemark")
}
