//! Logins. Every key here names the fake as its token endpoint.

use integration_tests::harness::certificates::pem;
use integration_tests::harness::proxy::Proxy;

use super::*;

fn guarded_shop() -> (Fake, Connector) {
    let fake = Fake::start_tls();
    fake.table(EVENTS, described(json!({})), events(0..3));
    let connector = fake
        .connector()
        .with("credentials_json", fake.service_account_key().to_string());
    (fake, connector)
}

#[track_caller]
pub(super) fn assert_no_secret(output: &Output) {
    let printed = format!("{}{}", output.stdout, output.stderr);
    // Access tokens start with the first, and signed assertions with the second.
    for secret in [
        "ya29.",
        "eyJ",
        "s3cret",
        pem("client.key").lines().nth(3).unwrap(),
    ] {
        assert!(!printed.contains(secret), "{printed}");
    }
}

#[test]
fn a_service_account_key_yields_one_token_for_both_apis() {
    let (fake, connector) = guarded_shop();
    let streams = in_full(&connector);
    fake.forget_requests();
    let output = connector.read(&streams, None).success();
    assert_eq!(output.integers("id"), ids(0..3));
    assert_eq!(
        (fake.requests("token").len(), fake.requests("ReadRows").len()),
        (1, 1)
    );
    assert_no_secret(&output);
}

#[test]
fn a_key_may_start_with_a_byte_order_mark() {
    let (fake, connector) = guarded_shop();
    let key = format!("\u{feff}{}", fake.service_account_key());
    assert_eq!(
        connector.with("credentials_json", key).discover().tables(),
        [EVENTS]
    );
}

#[test]
fn default_credentials_come_from_the_file_that_the_environment_names() {
    let (fake, _) = guarded_shop();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, fake.service_account_key().to_string()).unwrap();
    let connector = fake
        .connector()
        .with_env("GOOGLE_APPLICATION_CREDENTIALS", file.path().to_str().unwrap());
    let message = connector.check().unwrap_err();
    assert!(
        message.contains("use_default_credentials") && fake.requests("").is_empty(),
        "{message}"
    );
    assert_eq!(
        connector
            .with("use_default_credentials", true)
            .read_all(EVENTS)
            .integers("id"),
        ids(0..3)
    );
}

#[test]
fn a_token_that_ends_early_is_replaced() {
    let (fake, connector) = guarded_shop();
    let streams = in_full(&connector);
    for method in ["tables.get", "CreateReadSession", "ReadRows"] {
        fake.trigger(json!({"method": method, "run": ["expire_tokens", {}]}));
    }
    fake.forget_requests();
    let output = connector.read(&streams, None).success();
    assert_eq!(output.integers("id"), ids(0..3));
    assert_eq!((fake.requests("token").len(), queries(&fake).len()), (4, 0));
    assert_no_secret(&output);
}

#[test]
fn a_token_near_its_end_is_replaced_before_it_is_refused() {
    let (fake, connector) = guarded_shop();
    fake.configure(json!({"token_lifetime": 5}));
    assert_eq!(connector.discover().tables(), [EVENTS]);
    assert!(fake.requests("token").len() > 1);
}

#[test]
fn a_wrong_or_damaged_key_is_a_config_error_that_shows_no_secret() {
    let (fake, connector) = guarded_shop();
    let key = fake.service_account_key().to_string();
    let discover = |key: &str| {
        connector
            .clone()
            .with("credentials_json", key)
            .run_with_config(&["discover"])
    };
    fake.fail("token", 1, "authError");
    for (key, words) in [
        (key.as_str(), "refused the credentials"),
        (&key[..key.len() - 1], "credentials_json"),
        (&key.replace("-----END", ""), "private key"),
    ] {
        let output = discover(key);
        output.assert_error("config_error", &[words]);
        assert_no_secret(&output);
    }
}

#[test]
fn tokens_rest_and_grpc_all_go_through_the_proxy_unless_their_host_is_exempt() {
    let ((fake, connector), proxy) = (guarded_shop(), Proxy::start());
    let port = |url: &str| url.rsplit(':').next().unwrap().parse::<u16>().unwrap();
    let endpoint = |key: &str| port(connector.config()[key].as_str().unwrap());
    let ports = [
        port(&fake.login_url("")),
        endpoint("api_endpoint"),
        endpoint("storage_endpoint"),
    ];
    let proxied = connector.clone().with_env("HTTPS_PROXY", &proxy.url());
    let output = proxied.read_all(EVENTS);
    assert_eq!(
        (output.integers("id"), proxy.take_ports()),
        (ids(0..3), ports.into())
    );
    assert_no_secret(&output);

    let output = proxied.with_env("NO_PROXY", "localhost").read_all(EVENTS);
    assert_eq!(
        (output.integers("id"), proxy.take_ports()),
        (ids(0..3), [].into())
    );
}

/// A plain fake fails the test on any credentials.
#[test]
fn plain_http_is_sent_no_credentials() {
    let ((guarded, connector), plain) = (guarded_shop(), shop(json!({}), 3));
    for key in ["api_endpoint", "storage_endpoint"] {
        let mixed = connector
            .clone()
            .with(key, plain.connector().config()[key].clone());
        mixed.check().unwrap();
    }
    for fake in [guarded, plain] {
        assert_eq!(
            (
                fake.requests("tables.list").len(),
                fake.requests("CreateReadSession").len()
            ),
            (1, 1)
        );
    }
}
