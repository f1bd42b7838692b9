//! A service's address, as a config gives it.

use tidemark_protocol::{Error, Result, Secret};
use url::Url;

/// Where a service is, and whom to trust that it is.
pub struct Endpoint {
    /// The config key that holds the address, for messages.
    pub(crate) key: &'static str,
    pub(crate) root: Url,
    pub(crate) authorities: Option<Vec<reqwest::Certificate>>,
}

impl Endpoint {
    /// An address without a scheme is taken as HTTPS. No error quotes it, as it may hold a password.
    pub fn new(key: &'static str, address: &str) -> Result<Self> {
        let root = Url::parse(&if address.contains("://") {
            address.to_owned()
        } else {
            format!("https://{address}")
        });
        let root = root
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| {
                Error::config(format!(
                    "`{key}` is not a web address. Write it like https://example.com:8443."
                ))
            })?;
        if root.password().is_some() {
            return Err(Error::config(format!(
                "`{key}` holds a password, which would show in forms and logs. Move it to its own key."
            )));
        }
        Ok(Self {
            key,
            root,
            authorities: None,
        })
    }

    /// Trusts only the authorities in some PEM text, which the config holds under `key`.
    pub fn trusting(self, key: &str, pem: &Secret) -> Result<Self> {
        let pem = tidemark_net::pem::tidy(pem.expose(), "CERTIFICATE");
        let authorities = pem.and_then(|pem| reqwest::Certificate::from_pem_bundle(pem.as_bytes()).ok());
        let authorities = authorities.ok_or_else(|| {
            Error::config(format!(
                "`{key}` holds no certificate. Paste the PEM text, with its BEGIN and END lines."
            ))
        })?;
        Ok(Self {
            authorities: Some(authorities),
            ..self
        })
    }

    /// The address itself.
    pub fn root(&self) -> &Url {
        &self.root
    }

    /// Whether requests travel unencrypted.
    pub fn is_plain(&self) -> bool {
        self.root.scheme() == "http"
    }

    /// The address of a resource below this one. Each segment is escaped, so any name stays one segment.
    pub fn url<S: AsRef<str>>(&self, segments: impl IntoIterator<Item = S>) -> Url {
        let mut url = self.root.clone();
        url.path_segments_mut()
            .expect("a web address has a path")
            .pop_if_empty()
            .extend(segments);
        url
    }
}
