//! Settles the TLS mode and certificates from `ssl_mode` and `jdbc_url_params`. The stricter of the two wins.

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tidemark_protocol::{Error, Result, Secret};
use tidemark_sql::jdbc::{self, Params};
use tidemark_sql::tls::{Identity, Material};

use crate::config::{Certificates, SslMode};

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
        refuse_unmet_demands(params)?;
        let mode = mode(configured, params)?;
        if mode == Mode::Disable {
            return Ok(Self { mode, authorities: None, identity: None });
        }
        let authorities = match mode >= Mode::Require {
            true => material(params, "sslrootcert", "ca_certificate", &inline.ca_certificate)?,
            false => None,
        };
        let mode = match (mode, &authorities) {
            // As in libpq: an authority that was given is used.
            (Mode::Require, Some(_)) => Mode::VerifyCa,
            (Mode::VerifyCa, None) => {
                return Err(Error::config(
                    "The ssl_mode verify-ca needs a ca_certificate, since anyone can get a certificate from a \
                     public authority. Set it, or use verify-full.",
                ));
            }
            _ => mode,
        };
        let authorities = authorities.as_ref().map(Material::authorities).transpose()?;
        Ok(Self { mode, authorities, identity: identity(inline, params)? })
    }

    pub(super) fn has_authorities(&self) -> bool {
        self.authorities.is_some()
    }

    pub(super) fn apply(self, mut options: PgConnectOptions) -> PgConnectOptions {
        if let Some(authorities) = self.authorities {
            options = options.ssl_root_cert_from_pem(authorities.into_bytes());
        }
        if let Some(Identity { certificates, key }) = self.identity {
            options = options.ssl_client_cert_from_pem(certificates).ssl_client_key_from_pem(key.expose());
        }
        options.ssl_mode(MODES[self.mode as usize].2)
    }
}

fn mode(configured: Option<Mode>, params: &mut Params) -> Result<Mode> {
    let ssl = params.take_flag("ssl")? == Some(true);
    let asked = match params.take("sslmode") {
        Some(text) => {
            let known = MODES.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(&text.replace('_', "-")));
            let expected = "disable, allow, prefer, require, verify-ca or verify-full";
            Some(known.ok_or_else(|| jdbc::invalid("sslmode", expected))?.0)
        }
        // For the JDBC driver, `ssl` means verify-full unless a mode is named.
        None if ssl => Some(configured.map_or(Mode::VerifyFull, |mode| mode.max(Mode::Require))),
        None => None,
    };
    let mode = configured.max(asked).unwrap_or(Mode::Prefer);
    if configured.zip(asked).is_some_and(|(configured, asked)| configured != asked) {
        let name = MODES[mode as usize].1;
        log::warn!("ssl_mode and jdbc_url_params ask for different TLS modes. Using the stricter, {name}.");
    }
    Ok(mode)
}

/// Ignoring one of these would give less protection than was asked for.
fn refuse_unmet_demands(params: &mut Params) -> Result<()> {
    for key in ["channelBinding", "gssEncMode"] {
        if params.take(key).is_some_and(|value| value.eq_ignore_ascii_case("require")) {
            return Err(Error::config(format!(
                "jdbc_url_params: {key}=require is not supported. Remove it, and use the ssl_mode verify-full."
            )));
        }
    }
    Ok(())
}

fn identity(inline: &Certificates, params: &mut Params) -> Result<Option<Identity>> {
    let certificate = material(params, "sslcert", "client_certificate", &inline.client_certificate)?;
    let key = material(params, "sslkey", "client_key", &inline.client_key)?;
    let password =
        inline.client_key_password.clone().or_else(|| params.take("sslpassword").map(Secret::from));
    match (certificate, key) {
        (Some(certificate), Some(key)) => certificate.identity(&key, password.as_ref()).map(Some),
        (None, None) => Ok(None),
        _ => Err(Error::config(
            "Only one of client_certificate (sslcert) and client_key (sslkey) is set. Give both, or neither.",
        )),
    }
}

/// Text in `ssl_mode` comes first. The parameter is then left, to be logged as having no effect.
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
