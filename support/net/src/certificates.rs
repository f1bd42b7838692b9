//! The certificates and keys of a connection, from `ssl_mode` or from the files that `jdbc_url_params` names.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::{Error, Result, Secret};

use crate::jdbc::Params;
use crate::tls::{Identity, Material};

// The certificates in `ssl_mode`. A doc comment here would become the description of each mode.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Certificates {
    /// The only authorities to trust, as PEM text. Without it, a check of the host's name trusts the system's.
    #[schemars(title = "CA certificate", extend("multiline" = true, "always_show" = true))]
    ca_certificate: Option<Secret>,
    /// The certificate to log in with, as PEM text.
    #[schemars(title = "Client certificate", extend("multiline" = true))]
    client_certificate: Option<Secret>,
    /// The private key of the client certificate, as PEM text.
    #[schemars(title = "Client key", extend("multiline" = true))]
    client_key: Option<Secret>,
    /// The password of the client key, if that is encrypted.
    #[schemars(title = "Client key password")]
    client_key_password: Option<Secret>,
}

impl Certificates {
    /// The authority to trust, from here or from the file that a parameter names.
    pub fn authority(&self, params: &mut Params) -> Result<Option<Material>> {
        material(params, "sslrootcert", "ca_certificate", &self.ca_certificate)
    }

    /// The client's certificate and key, from here or from the files that parameters name.
    pub fn identity(&self, params: &mut Params) -> Result<Option<Identity>> {
        let certificate = material(params, "sslcert", "client_certificate", &self.client_certificate)?;
        let key = material(params, "sslkey", "client_key", &self.client_key)?;
        let password = self
            .client_key_password
            .clone()
            .or_else(|| params.take("sslpassword").map(Secret::from));
        match (certificate, key) {
            (Some(certificate), Some(key)) => certificate.identity(&key, password.as_ref()).map(Some),
            (None, None) => Ok(None),
            _ => Err(Error::config(
                "Only one of client_certificate (sslcert) and client_key (sslkey) is set. Give both, or \
                 neither.",
            )),
        }
    }
}

/// Text in `ssl_mode` wins over a file. The parameter is then not taken, so it is logged as having no effect.
fn material(
    params: &mut Params,
    parameter: &'static str,
    setting: &'static str,
    inline: &Option<Secret>,
) -> Result<Option<Material>> {
    if let Some(text) = inline.as_ref().filter(|text| !text.expose().trim().is_empty()) {
        return Ok(Some(Material::inline(setting, text)));
    }
    let path = params.take(parameter).filter(|path| !path.is_empty());
    path.map(|path| Material::file(parameter, &path)).transpose()
}
