//! The checked settings of a connection.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tidemark_aws::Signer;
use tidemark_net::jdbc::Params;
use tidemark_net::network;
use tidemark_net::socket::TlsOptions;
use tidemark_net::tunnel::Tunnel;
use tidemark_protocol::{Error, Result, Secret};

use crate::{ConnectionConfig, TlsMode, settings, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Where a server is, and how to log in to it.
pub struct Login {
    /// A host name, an address, or the folder of a Unix socket.
    pub host: String,
    pub port: u16,
    pub database: String,
    pub username: String,
    password: Secret,
    /// Set for an IAM login, which needs no password.
    signer: Option<Signer>,
    /// The name that the server shows for the session.
    pub application: String,
    pub(crate) tls_mode: TlsMode,
    /// Set once a login has worked only with TLS switched, so that later ones begin that way.
    pub(crate) has_switched_tls: AtomicBool,
    pub(crate) tls: TlsOptions,
    pub(crate) tunnel: Option<Tunnel>,
    pub(crate) connect_timeout: Duration,
    /// The user's own limit on silence.
    pub socket_timeout: Option<Duration>,
    /// Server settings from `jdbc_url_params`, to be set in each transaction.
    pub settings: Vec<(String, String)>,
}

impl Login {
    /// Checks the config, without connecting. `application` is used unless the config names another.
    pub fn new(config: &ConnectionConfig, application: &str) -> Result<Self> {
        let host = match config.host.as_str() {
            socket_folder if socket_folder.starts_with('/') => socket_folder,
            host => network::bare_host(host, "host")?,
        };
        let tunnel = Tunnel::new(&config.tunnel_method, host, config.port)?;

        let mut params = Params::parse(config.jdbc_url_params.as_deref().unwrap_or_default())?;
        let (mut tls_mode, tls) = tls::resolve(config.ssl_mode.as_ref(), &mut params)?;
        let signer = config.authentication.signer(host)?;
        if signer.is_some() {
            if tls_mode == TlsMode::Disable {
                return Err(Error::config(
                    "An IAM login sends its token as it is, so it needs TLS. Remove the ssl_mode disable.",
                ));
            }
            tls_mode = tls_mode.max(TlsMode::Require);
        }
        let connect_timeout = connect_timeout(&mut params)?;
        let socket_timeout = params
            .take_seconds("socketTimeout")?
            .filter(|limit| !limit.is_zero());
        let application = params
            .take("ApplicationName")
            .unwrap_or_else(|| application.into());
        let settings = settings::take(&mut params)?;
        params.finish();

        // A NUL would end the value early, and the rest would be read as further startup parameters.
        let startup = [
            ("database", &config.database),
            ("username", &config.username),
            ("ApplicationName", &application),
        ];
        if let Some((key, _)) = startup.iter().find(|(_, value)| value.contains('\0')) {
            return Err(Error::config(format!("{key} holds a NUL character. Remove it.")));
        }

        Ok(Self {
            host: host.to_owned(),
            port: config.port,
            database: config.database.clone(),
            username: config.username.clone(),
            password: config.password.clone().unwrap_or_else(|| String::new().into()),
            signer,
            application,
            tls_mode,
            has_switched_tls: AtomicBool::new(false),
            tls,
            tunnel,
            connect_timeout,
            socket_timeout,
            settings,
        })
    }

    /// The password for one login. With IAM that is a new token each time, since a token lasts only 15 minutes.
    pub(crate) async fn password(&self) -> Result<Secret> {
        match &self.signer {
            Some(signer) => signer.database_token(&self.host, self.port, &self.username).await,
            None => Ok(self.password.clone()),
        }
    }

    /// The statements that apply [`settings`](Self::settings) until the transaction ends.
    pub fn setting_statements(&self) -> String {
        let statement = |(name, value): &(String, String)| {
            let (name, value) = (crate::quote::text(name), crate::quote::text(value));
            format!(" SELECT WHERE set_config({name}, {value}, true) IS NULL;")
        };
        self.settings.iter().map(statement).collect()
    }

    /// Bounds a login by `connectTimeout`, and names the server in its error.
    pub(crate) async fn with_timeout<T>(&self, login: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::time::timeout(self.connect_timeout, login).await;
        outcome
            .unwrap_or_else(|_| Err(network::timed_out(self.connect_timeout)))
            .map_err(|error| self.locate(error))
    }

    /// Prefixes an error with the server's address.
    pub fn locate(&self, error: Error) -> Error {
        let route = if self.tunnel.is_some() {
            ", through the SSH tunnel"
        } else {
            ""
        };
        error.context(format!("Postgres at {}:{}{route}", self.host, self.port))
    }
}

/// Connecting and logging in are one step, so the shorter limit bounds both. Zero means no limit.
fn connect_timeout(params: &mut Params) -> Result<Duration> {
    let given = [
        params.take_seconds("connectTimeout")?,
        params.take_seconds("loginTimeout")?,
    ];
    let unset = if given[0].is_some() {
        Duration::MAX
    } else {
        CONNECT_TIMEOUT
    };
    Ok(given
        .into_iter()
        .flatten()
        .filter(|limit| !limit.is_zero())
        .min()
        .unwrap_or(unset))
}
