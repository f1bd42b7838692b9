//! The client's errors. They show only the origin of a URL, because its path or query may hold a signature.

use std::error::Error as _;
use std::{io, iter};

use tidemark_protocol::{Error, Failure};

use crate::{Api, Client, Reply};

impl<A: Api> Client<A> {
    /// The error for a final reply that is not a success. A 3xx or 4xx status is the user's to fix.
    pub fn refusal(&self, reply: &Reply) -> Error {
        let failure = if reply.status.is_redirection() || reply.status.is_client_error() {
            Failure::Config
        } else {
            Failure::System
        };
        self.status_error(failure, reply)
    }

    pub(crate) fn malformed_reply(&self, location: &str) -> Error {
        let remedy = format!(
            "Check `{}`, and that no login page stands in front of it.",
            self.endpoint.key
        );
        self.error(
            Failure::Config,
            &format!("the reply is not as documented (at `{location}`). {remedy}"),
        )
    }

    pub(super) fn no_reply(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let key = self.endpoint.key;
        let (failure, remedy) = match tls_error(&error) {
            Some(rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented) => (
                Failure::Config,
                format!("Check the host in `{key}`, and that its authority is trusted."),
            ),
            Some(rustls::Error::InvalidMessage(_)) => (
                Failure::Config,
                format!("If it does not speak TLS, use http:// in `{key}`."),
            ),
            _ => (
                Failure::Transient,
                format!("Check `{key}` and that the service is up, and run again."),
            ),
        };
        let message = format!("no reply ({}). {remedy}", root_cause(&error));
        self.error(failure, &message).with_cause(error)
    }

    pub(super) fn too_large(&self, limit: usize) -> Error {
        let message = format!(
            "a reply is larger than the limit of {} MiB. Check that `{}` is the service's address. If it is, \
             take the stream out of the sync.",
            limit >> 20,
            self.endpoint.key
        );
        self.error(Failure::Config, &message)
    }

    pub(super) fn status_error(&self, failure: Failure, reply: &Reply) -> Error {
        let explanation = if reply.status.is_redirection() {
            format!(
                "The redirect is not followed. Give the final address as `{}`.",
                self.endpoint.key
            )
        } else {
            self.api.explain(reply)
        };
        self.error(failure, &format!("{}. {explanation}", reply.status))
    }

    pub(crate) fn error(&self, failure: Failure, message: &str) -> Error {
        let origin = self.endpoint.root.origin().ascii_serialization();
        Error::new(failure, format!("{} at {origin}: {message}", A::NAME))
    }
}

pub(super) fn root_cause(error: &reqwest::Error) -> String {
    let deepest = iter::successors(error.source(), |&cause| cause.source()).last();
    deepest.map_or_else(|| error.to_string(), ToString::to_string)
}

fn tls_error(error: &reqwest::Error) -> Option<&rustls::Error> {
    let mut cause = error.source()?;
    loop {
        if let Some(tls_error) = cause.downcast_ref() {
            return Some(tls_error);
        }
        // `io::Error::source` skips the error that it wraps.
        cause = match cause.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref()?,
            None => cause.source()?,
        };
    }
}
