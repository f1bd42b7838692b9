//! The client's errors. They show the service's origin and no more of an address, which may hold a signature.

use std::error::Error as _;
use std::iter;

use tidemark_protocol::{Error, Failure};

use crate::{Api, Client, Reply};

impl<A: Api> Client<A> {
    /// The error that a reply stands for.
    pub fn refusal(&self, reply: &Reply) -> Error {
        let is_users = reply.status.is_redirection() || reply.status.is_client_error();
        self.described(
            if is_users {
                Failure::Config
            } else {
                Failure::System
            },
            reply,
        )
    }

    pub(crate) fn undocumented(&self, place: &str) -> Error {
        let remedy = format!(
            "Check `{}`, and that no login page stands in front of it.",
            self.endpoint.key
        );
        self.error(
            Failure::Config,
            &format!("the reply is not as documented (at `{place}`). {remedy}"),
        )
    }

    pub(super) fn unanswered(&self, error: reqwest::Error) -> Error {
        let (cause, key) = (root_cause(&error.without_url()), self.endpoint.key);
        let (failure, remedy) = if cause.contains("certificate") {
            (
                Failure::Config,
                format!("Check the host in `{key}`, and that its authority is trusted."),
            )
        } else if cause.contains("corrupt message") {
            (
                Failure::Config,
                format!("If it does not speak TLS, use http:// in `{key}`."),
            )
        } else {
            (
                Failure::Transient,
                format!("Check `{key}` and that the service is up, and run again."),
            )
        };
        self.error(failure, &format!("no reply ({cause}). {remedy}"))
    }

    pub(super) fn too_large(&self, limit: usize) -> Error {
        let message = format!(
            "a reply is larger than the limit of {} MiB. Check that `{}` is the service's address. If it is, take \
             the stream out of the sync.",
            limit >> 20,
            self.endpoint.key
        );
        self.error(Failure::Config, &message)
    }

    pub(super) fn described(&self, failure: Failure, reply: &Reply) -> Error {
        let explanation = match reply.status.is_redirection() {
            true => {
                format!(
                    "The redirect is not followed. Give the final address as `{}`.",
                    self.endpoint.key
                )
            }
            false => self.api.explain(reply),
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
