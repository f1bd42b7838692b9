//! A service's address, as a config gives it.

use tidemark_protocol::{Error, Result, Secret};
use url::Url;

/// A service's base URL, and how to connect to it.
pub struct Endpoint {
    /// The config key that holds the address, for messages.
    pub(crate) key: &'static str,
    pub(crate) root: Url,
    pub(crate) authorities: Option<Vec<reqwest::Certificate>>,
    pub(crate) uses_proxy: bool,
}

impl Endpoint {
    /// Parses an address. One without a scheme is taken as HTTPS, and one with a password is refused. Errors
    /// never quote the address, because it may hold a secret.
    pub fn new(key: &'static str, address: &str) -> Result<Self> {
        let endpoint = Self::allowing_password(key, address)?;
        if endpoint.root.password().is_some() {
            return Err(Error::config(format!(
                "`{key}` holds a password, which would show in forms and logs. Move it to its own key."
            )));
        }
        Ok(endpoint)
    }

    /// Like [`new`](Self::new), for an address that is itself kept secret. A user and password in the address
    /// are sent as basic authentication.
    pub fn allowing_password(key: &'static str, address: &str) -> Result<Self> {
        let scheme = if address.contains("://") { "" } else { "https://" };
        match Url::parse(&format!("{scheme}{address}")) {
            Ok(root) if matches!(root.scheme(), "http" | "https") => Ok(Self {
                key,
                root,
                authorities: None,
                uses_proxy: true,
            }),
            _ => Err(Error::config(format!(
                "`{key}` is not a web address. Write it like https://example.com:8443."
            ))),
        }
    }

    /// Connects directly even if the environment names a proxy, as a machine's own metadata server requires.
    #[must_use]
    pub fn without_proxy(mut self) -> Self {
        self.uses_proxy = false;
        self
    }

    /// Trusts only the certificate authorities in `pem`. `key` is the config key that holds the PEM text.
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

    /// The base URL.
    pub fn root(&self) -> &Url {
        &self.root
    }

    /// Whether requests travel unencrypted.
    pub fn is_plain(&self) -> bool {
        self.root.scheme() == "http"
    }

    /// The URL of a resource below the base. Each segment is escaped, so a `/` in a name cannot split it.
    pub fn url<S: AsRef<str>>(&self, segments: impl IntoIterator<Item = S>) -> Url {
        let mut url = self.root.clone();
        url.path_segments_mut()
            .expect("a web address has a path")
            .pop_if_empty()
            .extend(segments);
        url
    }
}
