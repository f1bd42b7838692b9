//! Explains why a host could not be reached.

use std::io::{self, ErrorKind};

use tidemark_protocol::Error;

/// Explains a failure to connect. `keys` names the settings that hold the address.
///
/// A refused connection is transient, because a wrong port looks the same as a server that is restarting.
pub fn unreachable(error: &io::Error, keys: &str) -> Error {
    // The text is matched because the standard library gives DNS errors no `ErrorKind` of their own.
    let text = error.to_string();
    if text.contains("failed to lookup address") && !text.contains("Temporary failure") {
        return Error::config(format!("the host name is not known ({text}). Check {keys}."));
    }
    match error.kind() {
        ErrorKind::ConnectionRefused => Error::transient(format!(
            "the connection was refused. Check {keys}, and that the server is running. Inside a container, \
             localhost is the container itself."
        )),
        ErrorKind::InvalidInput | ErrorKind::NotFound | ErrorKind::PermissionDenied => {
            Error::config(format!("the address cannot be used ({text}). Check {keys}."))
        }
        _ => Error::transient(format!(
            "the connection failed ({text}). Check {keys}, and that no firewall is in the way."
        )),
    }
}

/// The error for a login that took longer than its limit.
pub fn timed_out(limit: std::time::Duration) -> Error {
    Error::transient(format!(
        "connecting timed out after {limit:?}. Check host, port and any firewall, or raise connectTimeout in \
         jdbc_url_params."
    ))
}

/// The error for a connection that broke.
pub fn lost(cause: &io::Error) -> Error {
    Error::transient(format!(
        "the connection to the server was lost ({cause}). Run the sync again; if this keeps happening, \
         look for the reason in the logs of the server and of any pooler or SSH server on the way."
    ))
}

/// Checks that the setting `key` holds only a host, not a URL or `host:port`, and strips the brackets of an
/// IPv6 address.
///
/// The error leaves the value out, because a pasted URL may hold a password.
pub fn bare_host<'a>(host: &'a str, key: &str) -> Result<&'a str, Error> {
    let bare = host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or(host);
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || "/@,[]=".contains(c);
    if bare.is_empty() || bare.contains(is_forbidden) || bare.matches(':').count() == 1 {
        return Err(Error::config(format!(
            "{key} is not a host name or an IP address. Give one host, without a scheme, user, port or path."
        )));
    }
    Ok(bare)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_name_or_an_address_is_accepted() {
        assert_eq!(bare_host("[::1]", "host").unwrap(), "::1");
        assert_eq!(bare_host("db_1.internal", "host").unwrap(), "db_1.internal");
        for host in ["", "db:5432", "postgres://u:p@db/x", "a,b", "[::1]:5432"] {
            assert!(bare_host(host, "host").is_err(), "{host}");
        }
    }
}
