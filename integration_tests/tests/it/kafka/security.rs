//! TLS and SASL, on the broker's listener for each.

use integration_tests::Connector;
use integration_tests::harness::certificates::{KEY_PASSWORD, pem};
use integration_tests::servers::kafka::{Listener, PASSWORD, READER, Topic, require_kafka};
use serde_json::{Value, json};

use super::fixtures::{filled, numbers};

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
const WRONG_PASSWORD: &str = "mistaken-secret";

/// A connector for a listener, with these keys under `protocol`. By default it trusts the broker's CA.
pub(super) fn through(topic: &Topic, listener: Listener, mut protocol: Value) -> Connector {
    protocol["security_protocol"] = listener.protocol().into();
    if matches!(listener, Listener::Ssl | Listener::SaslSsl) && protocol.get("ca_certificate").is_none() {
        protocol["ca_certificate"] = pem("ca.crt").into();
    }
    topic
        .connector()
        .with("bootstrap_servers", topic.broker().address(listener))
        .with("protocol", protocol)
}

pub(super) fn login(mechanism: &str, password: &str) -> Value {
    json!({"sasl_mechanism": mechanism, "sasl_username": READER, "sasl_password": password})
}

fn jaas(mechanism: &str, password: &str) -> Value {
    let module = if mechanism == "PLAIN" {
        "plain.PlainLoginModule"
    } else {
        "scram.ScramLoginModule"
    };
    let text = format!(
        r#"org.apache.kafka.common.security.{module} required username="{READER}" password="{password}";"#
    );
    json!({"sasl_mechanism": mechanism, "sasl_jaas_config": text})
}

fn client(certificate: &str, key: &str, password: Option<&str>) -> Value {
    json!({"client_certificate": pem(certificate), "client_key": pem(key), "client_key_password": password})
}

#[track_caller]
fn assert_no_secret(text: &str) {
    let keys = ["client.key", "encrypted.key"].map(|key| pem(key).lines().nth(2).unwrap());
    for secret in [PASSWORD, WRONG_PASSWORD, KEY_PASSWORD].into_iter().chain(keys) {
        assert!(!text.contains(secret), "{text}");
    }
}

#[track_caller]
fn assert_reads(topic: &Topic, connector: &Connector) {
    let output = connector.read_all(topic.name());
    assert_eq!(numbers(&output), [0, 1, 2]);
    assert_no_secret(&output.stdout);
}

#[track_caller]
fn assert_refused(connector: &Connector, words: &[&str]) {
    assert_no_secret(&connector.check().unwrap_err());
    let output = connector.run_with_config(&["discover"]);
    output.assert_error("config_error", words);
    assert_no_secret(&output.stdout);
}

#[test]
fn plain_and_scram_log_in_with_a_password_or_a_jaas_string() {
    require_kafka!();
    let topic = filled(1, 3);
    for mechanism in MECHANISMS {
        assert_reads(
            &topic,
            &through(&topic, Listener::SaslSsl, login(mechanism, PASSWORD)),
        );
        assert_reads(
            &topic,
            &through(&topic, Listener::SaslSsl, jaas(mechanism, PASSWORD)),
        );
        assert_reads(
            &topic,
            &through(&topic, Listener::SaslPlaintext, jaas(mechanism, PASSWORD)),
        );
    }
}

#[test]
fn a_wrong_password_is_a_config_error() {
    require_kafka!();
    let topic = Topic::new(1);
    for mechanism in MECHANISMS {
        assert_refused(
            &through(&topic, Listener::SaslSsl, login(mechanism, WRONG_PASSWORD)),
            &["password"],
        );
    }
    assert_refused(
        &through(&topic, Listener::SaslPlaintext, jaas("PLAIN", WRONG_PASSWORD)),
        &["password"],
    );
    let unclosed =
        json!({"sasl_jaas_config": format!(r#"Module required username="a" password="{PASSWORD}"#)});
    assert_refused(
        &through(&topic, Listener::SaslSsl, unclosed),
        &["sasl_jaas_config"],
    );
}

#[test]
fn a_broker_is_trusted_only_by_its_authority_and_its_name() {
    require_kafka!();
    let topic = Topic::new(1);
    // Null stands for the public authorities.
    for authority in [json!(pem("other-ca.crt")), Value::Null, json!("no PEM")] {
        let mut protocol = login("PLAIN", PASSWORD);
        protocol["ca_certificate"] = authority;
        assert_refused(&through(&topic, Listener::SaslSsl, protocol), &["ca_certificate"]);
    }
    let unnamed = topic
        .broker()
        .address(Listener::SaslSsl)
        .replace("localhost", "127.0.0.1");
    let connector = through(&topic, Listener::SaslSsl, login("PLAIN", PASSWORD));
    assert_refused(&connector.with("bootstrap_servers", unnamed), &["certificate"]);
}

#[test]
fn a_client_certificate_logs_in_with_any_form_of_key() {
    require_kafka!();
    let topic = filled(1, 3);
    for protocol in [
        client("client.crt", "client.key", None),
        client("client.crt", "pkcs1.key", None),
        client("client.crt", "encrypted.key", Some(KEY_PASSWORD)),
        client("ec-client.crt", "sec1.key", None),
    ] {
        assert_reads(&topic, &through(&topic, Listener::Ssl, protocol));
    }
}

#[test]
fn a_client_certificate_that_cannot_be_used_is_a_config_error() {
    require_kafka!();
    let topic = Topic::new(1);
    for (protocol, word) in [
        (json!({"client_certificate": pem("client.crt")}), "client_key"),
        (
            client("client.crt", "encrypted.key", Some(WRONG_PASSWORD)),
            "password",
        ),
        (client("client.crt", "encrypted.key", None), "password"),
        (client("client.crt", "ec-client.key", None), "key"),
        (json!({}), "certificate"),
        (
            client("stray-client.crt", "stray-client.key", None),
            "certificate",
        ),
    ] {
        assert_refused(&through(&topic, Listener::Ssl, protocol), &[word]);
    }
}

#[test]
fn the_wrong_security_protocol_is_named_as_a_likely_cause() {
    require_kafka!();
    let topic = Topic::new(1);
    let secure = through(&topic, Listener::SaslSsl, login("PLAIN", PASSWORD));
    for (connector, listener) in [
        (topic.connector(), Listener::SaslSsl),
        (topic.connector(), Listener::SaslPlaintext),
        (secure, Listener::Plaintext),
    ] {
        let connector = connector.with("bootstrap_servers", topic.broker().address(listener));
        let message = connector.with("request_timeout_ms", 1000).check().unwrap_err();
        assert!(message.contains("security_protocol"), "{listener:?}: {message}");
    }
}
