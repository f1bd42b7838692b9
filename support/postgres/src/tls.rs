//! Chooses the TLS mode and certificates from `ssl_mode` and `jdbc_url_params`. The stricter mode wins.

use tidemark_net::Certificates;
use tidemark_net::jdbc::{self, Params};
use tidemark_net::socket::TlsOptions;
use tidemark_net::tls::Material;
use tidemark_protocol::{Error, Result};

use crate::config::SslMode;

/// Whether to encrypt and to verify, as in libpq. From the weakest to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TlsMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(TlsMode, &str); 6] = [
    (TlsMode::Disable, "disable"),
    (TlsMode::Allow, "allow"),
    (TlsMode::Prefer, "prefer"),
    (TlsMode::Require, "require"),
    (TlsMode::VerifyCa, "verify-ca"),
    (TlsMode::VerifyFull, "verify-full"),
];

/// The mode, and what it verifies.
pub(crate) fn resolve(ssl_mode: Option<&SslMode>, params: &mut Params) -> Result<(TlsMode, TlsOptions)> {
    let none = Certificates::default();
    let (configured, inline) = match ssl_mode {
        None => (None, &none),
        Some(SslMode::Disable) => (Some(TlsMode::Disable), &none),
        Some(SslMode::Allow) => (Some(TlsMode::Allow), &none),
        Some(SslMode::Prefer) => (Some(TlsMode::Prefer), &none),
        Some(SslMode::Require(inline)) => (Some(TlsMode::Require), inline),
        Some(SslMode::VerifyCa(inline)) => (Some(TlsMode::VerifyCa), inline),
        Some(SslMode::VerifyFull(inline)) => (Some(TlsMode::VerifyFull), inline),
    };
    refuse_unsupported_protection(params)?;
    let mode = mode(configured, params)?;
    let authorities = if mode >= TlsMode::Require {
        inline.authority(params)?
    } else {
        None
    };
    let mode = match (mode, &authorities) {
        // As in libpq, `require` verifies the server if a CA certificate is given.
        (TlsMode::Require, Some(_)) => TlsMode::VerifyCa,
        (TlsMode::VerifyCa, None) => {
            return Err(Error::config(
                "The ssl_mode verify-ca needs a ca_certificate, since anyone can get a certificate from a \
                 public authority. Set it, or use verify-full.",
            ));
        }
        _ => mode,
    };
    let options = TlsOptions {
        checks_authority: mode >= TlsMode::VerifyCa,
        checks_name: mode == TlsMode::VerifyFull,
        authorities: authorities.as_ref().map(Material::authorities).transpose()?,
        identity: if mode == TlsMode::Disable {
            None
        } else {
            inline.identity(params)?
        },
    };
    Ok((mode, options))
}

fn mode(configured: Option<TlsMode>, params: &mut Params) -> Result<TlsMode> {
    let ssl = params.take_flag("ssl")? == Some(true);
    let asked = match params.take("sslmode") {
        Some(text) => {
            let known = MODES
                .iter()
                .find(|(_, name)| name.eq_ignore_ascii_case(&text.replace('_', "-")));
            let expected = "disable, allow, prefer, require, verify-ca or verify-full";
            Some(known.ok_or_else(|| jdbc::invalid("sslmode", expected))?.0)
        }
        // For the JDBC driver, `ssl` means verify-full unless a mode is named.
        None if ssl => Some(configured.map_or(TlsMode::VerifyFull, |mode| mode.max(TlsMode::Require))),
        None => None,
    };
    let mode = configured.max(asked).unwrap_or(TlsMode::Prefer);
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
