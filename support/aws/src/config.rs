//! The keys of an IAM login. Doc comments here are the descriptions in Airbyte's form.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::{Result, Secret};

use crate::Signer;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(tag = "method", rename_all = "snake_case")]
pub enum Authentication {
    /// Log in with the password.
    #[default]
    #[schemars(title = "Password")]
    Password,
    /// Log in to RDS or Aurora with a token that AWS credentials sign. The connection is always encrypted.
    #[schemars(title = "AWS IAM")]
    AwsIam(Box<IamConfig>),
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct IamConfig {
    /// The server's region. The default is the one in its host name.
    #[schemars(title = "AWS region", extend("examples" = ["eu-west-1"]))]
    pub region: Option<String>,
    /// The id of an access key.
    #[schemars(title = "Access key ID")]
    pub access_key_id: Option<Secret>,
    /// The secret of that key.
    #[schemars(title = "Secret access key")]
    pub secret_access_key: Option<Secret>,
    /// The session token of that key, if it is temporary.
    #[schemars(title = "Session token")]
    pub session_token: Option<Secret>,
    /// In place of a key, take the credentials of the environment: its AWS_* variables, a web identity, or the role
    /// of the container or the instance.
    #[serde(default)]
    #[schemars(title = "Use ambient credentials")]
    pub use_ambient_credentials: bool,
    /// A role to assume with those credentials.
    #[schemars(title = "Role ARN")]
    pub role_arn: Option<String>,
    /// The external id that the role's trust policy asks for.
    #[schemars(title = "External ID")]
    pub external_id: Option<Secret>,
    /// Where the role is assumed. The default is STS in the server's region.
    #[schemars(title = "STS endpoint")]
    pub sts_endpoint: Option<String>,
}

impl Authentication {
    /// The signer of the logins to `host`, unless a password is used.
    pub fn signer(&self, host: &str) -> Result<Option<Signer>> {
        match self {
            Self::Password => Ok(None),
            Self::AwsIam(config) => Signer::new(config, host).map(Some),
        }
    }
}
