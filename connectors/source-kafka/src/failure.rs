//! Classifies librdkafka's errors, and adds a remedy to each.

use std::sync::Mutex;

use rdkafka::ClientContext;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tidemark_protocol::{Error, Failure};

/// Keeps the last error that librdkafka reported in the background. It retries connections for ever, so a
/// request only ever times out, and this error says why. One that is not transient is never overwritten.
#[derive(Default)]
pub(crate) struct LastError(Mutex<Option<Error>>);

impl LastError {
    pub(crate) fn take(&self) -> Option<Error> {
        self.0.lock().ok()?.take()
    }
}

impl ClientContext for LastError {
    fn error(&self, error: KafkaError, reason: &str) {
        let Some(code) = error.rdkafka_error_code() else {
            return;
        };
        // These are no failure, follow from an earlier error, or concern the group, which is never joined.
        if matches!(
            code,
            Code::PartitionEOF | Code::AllBrokersDown | Code::GroupAuthorizationFailed
        ) {
            return;
        }
        if let Ok(mut last) = self.0.lock()
            && last
                .as_ref()
                .is_none_or(|last| last.failure() == Failure::Transient)
        {
            *last = Some(classify_code(code, reason));
        }
    }
}

impl ConsumerContext for LastError {}

pub(crate) fn classify(error: &KafkaError) -> Error {
    match error {
        // The first two keep no cause, because they hold a config value, which may be a secret.
        KafkaError::ClientConfig(_, _, key, _) => {
            Error::config(format!("The client's `{key}` is not valid. Fix the config."))
        }
        KafkaError::Nul(_) => Error::config("The config or the catalog holds a NUL character. Remove it."),
        KafkaError::ClientCreation(reason) => Error::config(format!(
            "The client cannot be set up ({reason}). Check the certificates, the key and its password under \
             `protocol`."
        ))
        .with_cause(error.clone()),
        KafkaError::AdminOp(code) => classify_code(*code, &code.to_string()),
        _ => match error.rdkafka_error_code() {
            Some(code) => classify_code(code, &code.to_string()),
            None => Error::system(error).with_cause(error.clone()),
        },
    }
}

fn classify_code(code: Code, reason: &str) -> Error {
    // librdkafka gives one code for every failed login. Only its text tells a refusal from a broker that
    // restarted during the login, or from a listener that takes no login.
    let is_disconnect = ["Broker transport failure", "Timed out", "Broker handle destroyed"]
        .iter()
        .any(|text| reason.contains(text));
    let (failure, remedy) = match code {
        Code::Authentication if reason.contains("current SASL state") => (
            Failure::Config,
            "This listener takes no login. Check `security_protocol`, and the port in `bootstrap_servers`",
        ),
        Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism
            if !is_disconnect =>
        {
            (
                Failure::Config,
                "Check the username, the password and `sasl_mechanism` under `protocol`",
            )
        }
        Code::SSL => (
            Failure::Config,
            "Check `ca_certificate` and the client's certificate, and that the broker's certificate names \
             its host",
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
            "The broker listed only some of the topic's partitions. Check that all brokers are up, and run \
             again",
        ),
        Code::BadCompression
        | Code::BadMessage
        | Code::InvalidMessage
        | Code::NotImplemented
        | Code::Fatal => {
            return Error::system(format!("Kafka: {reason}")).with_cause(code);
        }
        _ => (
            Failure::Transient,
            "Check `bootstrap_servers` and `security_protocol`, that the brokers are up and that the \
             addresses they advertise can be reached, and run again",
        ),
    };
    Error::new(failure, format!("Kafka: {reason}. {remedy}.")).with_cause(code)
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientConfig;

    use super::*;

    #[test]
    fn each_code_has_its_class_and_remedy_and_is_kept_as_the_cause() {
        for (code, failure, remedy) in [
            (
                Code::SaslAuthenticationFailed,
                Failure::Config,
                "`sasl_mechanism`",
            ),
            (Code::SSL, Failure::Config, "`ca_certificate`"),
            (Code::TopicAuthorizationFailed, Failure::Config, "Read the topic"),
            (Code::UnknownTopicOrPartition, Failure::Config, "topic exists"),
            (Code::Partial, Failure::Transient, "all brokers are up"),
            (Code::LeaderNotAvailable, Failure::Transient, "run again"),
            (Code::BadCompression, Failure::System, "report it"),
        ] {
            for error in [KafkaError::MetadataFetch(code), KafkaError::AdminOp(code)] {
                let error = classify(&error);
                assert_eq!(error.failure(), failure, "{error}");
                assert!(error.to_string().contains(remedy), "{error}");
                assert_eq!(error.find_cause::<Code>(), Some(&code));
            }
        }
    }

    #[test]
    fn a_login_that_a_restart_cuts_off_is_not_a_refusal() {
        let failure = |reason| classify_code(Code::Authentication, reason).failure();
        assert_eq!(
            failure("SASL authentication error: Invalid username or password"),
            Failure::Config
        );
        assert_eq!(
            failure("SASL handshake failed: Local: Broker transport failure"),
            Failure::Transient
        );
    }

    #[test]
    fn a_rejected_property_does_not_show_its_value() {
        let rejected = ClientConfig::new()
            .set("sasl.mechanism.typo", "hunter2")
            .create_native_config();
        let message = classify(&rejected.err().unwrap()).internal_message();
        assert!(
            message.contains("sasl.mechanism.typo") && !message.contains("hunter2"),
            "{message}"
        );
    }

    #[test]
    fn a_refusal_outranks_the_disconnects_around_it() {
        let last = LastError::default();
        for code in [
            Code::BrokerTransportFailure,
            Code::SSL,
            Code::BrokerTransportFailure,
        ] {
            last.error(KafkaError::Global(code), "reason");
        }
        assert_eq!(last.take().unwrap().find_cause::<Code>(), Some(&Code::SSL));

        last.error(KafkaError::Global(Code::AllBrokersDown), "reason");
        assert!(last.take().is_none());
    }
}
