//! Classes the client's errors, and names their remedies.

use std::sync::Mutex;

use rdkafka::ClientContext;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tidemark_protocol::{Error, Failure};

/// Keeps the client's latest complaint. The client retries for ever, so a call only ever times out, and this says why.
#[derive(Default)]
pub(crate) struct Complaints(Mutex<Option<Error>>);

impl Complaints {
    pub(crate) fn take(&self) -> Option<Error> {
        self.0.lock().ok()?.take()
    }
}

impl ClientContext for Complaints {
    fn error(&self, error: KafkaError, reason: &str) {
        // These follow from an earlier complaint, or concern a group that is never used.
        let Some(code) = error.rdkafka_error_code() else {
            return;
        };
        if matches!(
            code,
            Code::PartitionEOF | Code::AllBrokersDown | Code::GroupAuthorizationFailed
        ) {
            return;
        }
        if let Ok(mut latest) = self.0.lock()
            && latest
                .as_ref()
                .is_none_or(|latest| latest.failure() == Failure::Transient)
        {
            *latest = Some(explain(code, reason));
        }
    }
}

impl ConsumerContext for Complaints {}

pub(crate) fn classify(error: &KafkaError) -> Error {
    match error {
        // The reason is left out, as it would quote the value, which may be a secret.
        KafkaError::ClientConfig(_, _, key, _) => {
            Error::config(format!("The client's `{key}` is not valid. Mend the config."))
        }
        KafkaError::Nul(_) => Error::config("The config or the catalog holds a NUL character. Remove it."),
        KafkaError::ClientCreation(reason) => Error::config(format!(
            "The client cannot be set up ({reason}). Check the certificates, the key and its password under `protocol`."
        )),
        KafkaError::AdminOp(code) => explain(*code, &code.to_string()),
        other => match other.rdkafka_error_code() {
            Some(code) => explain(code, &code.to_string()),
            None => Error::system(other),
        },
    }
}

pub(crate) fn explain(code: Code, reason: &str) -> Error {
    // A broker that restarts in the middle of a login is not refusing it.
    let is_cut_off = ["Broker transport failure", "Timed out", "Broker handle destroyed"]
        .iter()
        .any(|sign| reason.contains(sign));
    let (failure, remedy) = match code {
        Code::Authentication if reason.contains("current SASL state") => (
            Failure::Config,
            "This listener takes no login. Check `security_protocol`, and the port in `bootstrap_servers`",
        ),
        Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism
            if !is_cut_off =>
        {
            (
                Failure::Config,
                "Check the username, the password and `sasl_mechanism` under `protocol`",
            )
        }
        Code::SSL => (
            Failure::Config,
            "Check `ca_certificate` and the client's certificate, and that the broker's certificate names its host",
        ),
        Code::TopicAuthorizationFailed => (Failure::Config, "Allow the user to Describe and Read the topic"),
        Code::GroupAuthorizationFailed => (Failure::Config, "Allow the user to Describe the group"),
        Code::ClusterAuthorizationFailed => (Failure::Config, "Allow the user to Describe the cluster"),
        Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::InvalidTopic => (
            Failure::Config,
            "Check that the topic exists, or deselect its stream",
        ),
        Code::Partial => (
            Failure::Transient,
            "The broker listed only some of the topic's partitions. Check that all brokers are up, and run again",
        ),
        Code::BadCompression
        | Code::BadMessage
        | Code::InvalidMessage
        | Code::NotImplemented
        | Code::Fatal => {
            return Error::system(format!("Kafka: {reason}"));
        }
        _ => (
            Failure::Transient,
            "Check `bootstrap_servers` and `security_protocol`, that the brokers are up and that the addresses they \
             advertise can be reached, and run again",
        ),
    };
    Error::new(failure, format!("Kafka: {reason}. {remedy}."))
}
