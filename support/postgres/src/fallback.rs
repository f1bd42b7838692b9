//! Logs in as libpq does: under `allow` and `prefer`, a refused attempt is repeated with TLS switched.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use tidemark_protocol::{Error, Result};

use crate::messages::ServerMessage;
use crate::{Login, Session, TlsMode, remedies};

/// The cause of the error for a server that has TLS turned off.
#[derive(Debug)]
pub(crate) struct NoTls;

impl fmt::Display for NoTls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the server does not support TLS")
    }
}

impl std::error::Error for NoTls {}

impl Login {
    /// Opens a session with these startup settings. `explain` turns the server's refusal into an error, which
    /// must keep the refusal as its cause.
    pub async fn log_in(
        &self,
        settings: &[(&str, &str)],
        explain: impl Fn(ServerMessage) -> Error,
    ) -> Result<Session> {
        let attempt = |mode| {
            let explain = &explain;
            Box::pin(self.with_timeout(async move {
                let session = self.start_session(mode, settings).await?;
                session.map_err(|body| explain(ServerMessage::parse(&body)))
            }))
        };
        let switched_mode = match self.tls_mode {
            TlsMode::Allow => TlsMode::Require,
            TlsMode::Prefer => TlsMode::Disable,
            mode => return attempt(mode).await,
        };
        if self.has_switched_tls.load(Relaxed) {
            return attempt(switched_mode).await;
        }
        let first = match attempt(self.tls_mode).await {
            Err(error) if may_depend_on_tls(&error) => error,
            outcome => return outcome,
        };
        match attempt(switched_mode).await {
            Ok(session) => {
                let has_warned = self.has_switched_tls.swap(true, Relaxed);
                if !has_warned && switched_mode == TlsMode::Disable {
                    log::warn!(
                        "Connected without encryption, as the ssl_mode prefer allows. With TLS: {first}"
                    );
                }
                Ok(session)
            }
            // The second error says more only if that attempt got past pg_hba.conf.
            Err(second) if may_depend_on_tls(&second) => Err(first),
            Err(second) => Err(second),
        }
    }
}

fn may_depend_on_tls(error: &Error) -> bool {
    if let Some(refusal) = error.find_cause::<ServerMessage>() {
        return remedies::may_depend_on_tls(&refusal.code, &refusal.message);
    }
    error.find_cause::<NoTls>().is_some() || error.find_cause().and_then(tidemark_net::tls::explain).is_some()
}
