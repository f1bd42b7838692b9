//! Chooses the TLS mode and certificates from `ssl_mode` and `jdbc_url_params`. The stricter mode wins.

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tidemark_net::socket::TlsOptions;
use tidemark_net::tls::{Identity, Material};
use tidemark_protocol::{Error, Result};
use tidemark_sql::Certificates;
use tidemark_sql::jdbc::{self, Params};

use crate::config::SslMode;

/// From the weakest to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(Mode, &str, PgSslMode); 6] = [
    (Mode::Disable, "disable", PgSslMode::Disable),
    (Mode::Allow, "allow", PgSslMode::Allow),
    (Mode::Prefer, "prefer", PgSslMode::Prefer),
    (Mode::Require, "require", PgSslMode::Require),
    (Mode::VerifyCa, "verify-ca", PgSslMode::VerifyCa),
    (Mode::VerifyFull, "verify-full", PgSslMode::VerifyFull),
];

pub(super) struct Tls {
    mode: Mode,
    authorities: Option<String>,
    identity: Option<Identity>,
}

impl Tls {
    pub(super) fn new(ssl_mode: Option<&SslMode>, params: &mut Params) -> Result<Self> {
        let none = Certificates::default();
        let (configured, inline) = match ssl_mode {
            None => (None, &none),
            Some(SslMode::Disable) => (Some(Mode::Disable), &none),
            Some(SslMode::Allow) => (Some(Mode::Allow), &none),
            Some(SslMode::Prefer) => (Some(Mode::Prefer), &none),
            Some(SslMode::Require(inline)) => (Some(Mode::Require), inline),
            Some(SslMode::VerifyCa(inline)) => (Some(Mode::VerifyCa), inline),
            Some(SslMode::VerifyFull(inline)) => (Some(Mode::VerifyFull), inline),
        };
        refuse_unsupported_protection(params)?;
        let mode = mode(configured, params)?;
        if mode == Mode::Disable {
            return Ok(Self {
                mode,
                authorities: None,
                identity: None,
            });
        }
        let authorities = if mode >= Mode::Require {
            inline.authority(params)?
        } else {
            None
        };
        let mode = match (mode, &authorities) {
            // As in libpq, `require` verifies the server if a CA certificate is given.
            (Mode::Require, Some(_)) => Mode::VerifyCa,
            (Mode::VerifyCa, None) => {
                return Err(Error::config(
                    "The ssl_mode verify-ca needs a ca_certificate, since anyone can get a certificate from \
                     a public authority. Set it, or use verify-full.",
                ));
            }
            _ => mode,
        };
        let authorities = authorities.as_ref().map(Material::authorities).transpose()?;
        Ok(Self {
            mode,
            authorities,
            identity: inline.identity(params)?,
        })
    }

    pub(super) fn trust(&self) -> TlsOptions {
        TlsOptions {
            checks_authority: self.mode >= Mode::VerifyCa,
            checks_name: self.mode == Mode::VerifyFull,
            authorities: self.authorities.clone(),
            identity: self.identity.clone(),
        }
    }

    pub(super) fn apply(self, mut options: PgConnectOptions) -> PgConnectOptions {
        if let Some(authorities) = self.authorities {
            options = options.ssl_root_cert_from_pem(authorities.into_bytes());
            tidemark_net::tls::distrust_system_authorities();
        }
        if let Some(Identity { certificates, key }) = self.identity {
            options = options
                .ssl_client_cert_from_pem(certificates)
                .ssl_client_key_from_pem(key.expose());
        }
        options.ssl_mode(MODES[self.mode as usize].2)
    }
}

fn mode(configured: Option<Mode>, params: &mut Params) -> Result<Mode> {
    let ssl = params.take_flag("ssl")? == Some(true);
    let asked = match params.take("sslmode") {
        Some(text) => {
            let known = MODES
                .iter()
                .find(|(_, name, _)| name.eq_ignore_ascii_case(&text.replace('_', "-")));
            let expected = "disable, allow, prefer, require, verify-ca or verify-full";
            Some(known.ok_or_else(|| jdbc::invalid("sslmode", expected))?.0)
        }
        // For the JDBC driver, `ssl` means verify-full unless a mode is named.
        None if ssl => Some(configured.map_or(Mode::VerifyFull, |mode| mode.max(Mode::Require))),
        None => None,
    };
    let mode = configured.max(asked).unwrap_or(Mode::Prefer);
    if configured.is_some() && asked.is_some() && configured != asked {
        let name = MODES[mode as usize].1;
        log::warn!("ssl_mode and jdbc_url_params ask for different TLS modes. Using the stricter, {name}.");
    }
    Ok(mode)
}

/// Ignoring one of these parameters would give less protection than the user asked for.
fn refuse_unsupported_protection(params: &mut Params) -> Result<()> {
    for key in ["channelBinding", "gssEncMode"] {
        if params
            .take(key)
            .is_some_and(|value| value.eq_ignore_ascii_case("require"))
        {
            return Err(Error::config(format!(
                "jdbc_url_params: {key}=require is not supported. Remove it, and use the ssl_mode \
                 verify-full."
            )));
        }
    }
    Ok(())
}
