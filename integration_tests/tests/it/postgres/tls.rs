//! Every TLS mode, and client certificates.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use integration_tests::servers::postgres::{Database, PASSWORD, Server};
use integration_tests::{Connector, Follower};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection, SupportedProtocolVersion};
use serde_json::{Value, json};

use super::certificates::{KEY_PASSWORD, pem, tls_server, trusting};
use super::connection::{SESSION, assert_refused, session};
use super::fixtures::THREE_ROWS;

/// Each role may log in only one way, except `reader`, which may connect with or without TLS.
static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let hba = "host all reader all scram-sha-256
               hostssl all only_tls all scram-sha-256
               hostnossl all only_plain all scram-sha-256
               hostssl all certified all cert map=names";
    let server = tls_server("server")
        .hba(hba)
        .file("pg_ident.conf", "names reader certified\n")
        .start();
    for role in ["only_tls", "only_plain", "certified"] {
        server.session("postgres").execute(&format!(
            "CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' IN ROLE reader"
        ));
    }
    server
});

/// The connector uses the name in the server's certificate.
fn database_on(server: &Server) -> (Database, Connector) {
    let db = server.database();
    db.execute(SESSION);
    let connector = db.connector().with("host", "localhost");
    (db, connector)
}

fn in_mode(connector: &Connector, mode: &str) -> Connector {
    connector.clone().with("ssl_mode", json!({"mode": mode}))
}

#[track_caller]
fn encrypted(connector: &Connector) -> bool {
    session(connector)["ssl"].as_bool().unwrap()
}

fn with_client(connector: &Connector, certificate: &str, key: &str, password: Option<&str>) -> Connector {
    let mut ssl_mode = trusting("verify-full");
    ssl_mode["client_certificate"] = pem(certificate).into();
    ssl_mode["client_key"] = pem(key).into();
    ssl_mode["client_key_password"] = password.into();
    connector
        .clone()
        .with("ssl_mode", ssl_mode)
        .with("username", "certified")
        .with("password", Value::Null)
}

#[test]
fn each_mode_encrypts_when_libpq_would() {
    let (_db, connector) = database_on(&SERVER);
    assert!(encrypted(&connector));
    for (mode, outcomes) in [
        ("disable", [Some(false), None, Some(false)]),
        ("allow", [Some(false), Some(true), Some(false)]),
        ("prefer", [Some(true), Some(true), Some(false)]),
        ("require", [Some(true), Some(true), None]),
    ] {
        for (role, outcome) in ["reader", "only_tls", "only_plain"].into_iter().zip(outcomes) {
            let connector = in_mode(&connector, mode).with("username", role);
            match outcome {
                Some(expected) => assert_eq!(encrypted(&connector), expected, "{mode} as {role}"),
                None => assert_refused(&connector, "config", &["pg_hba.conf", "ssl_mode"]),
            }
        }
    }
}

#[test]
fn a_wrong_password_is_not_hidden_by_the_other_attempt() {
    let (_db, connector) = database_on(&SERVER);
    for (mode, role) in [
        ("allow", "only_tls"),
        ("prefer", "only_tls"),
        ("prefer", "only_plain"),
    ] {
        let connector = in_mode(&connector, mode)
            .with("username", role)
            .with("password", "wrong-s3cret");
        assert_refused(&connector, "config", &["password authentication failed"]);
    }
}

#[test]
fn a_server_without_tls_is_refused_when_tls_is_demanded() {
    let (_db, connector) = database_on(Server::shared());
    for ssl_mode in [
        json!({"mode": "require"}),
        trusting("verify-ca"),
        trusting("verify-full"),
    ] {
        assert_refused(
            &connector.clone().with("ssl_mode", ssl_mode),
            "config",
            &["refuses TLS"],
        );
    }
}

#[test]
fn verify_ca_checks_the_signer_and_verify_full_also_the_name() {
    let (db, by_name) = database_on(&SERVER);
    assert!(encrypted(
        &by_name.clone().with("ssl_mode", trusting("verify_full"))
    ));
    assert!(encrypted(&db.connector().with("ssl_mode", trusting("verify-ca"))));
    assert_refused(
        &db.connector().with("ssl_mode", trusting("verify-full")),
        "config",
        &["subjectAltName"],
    );
    assert_refused(
        &in_mode(&by_name, "verify-ca"),
        "config",
        &["needs a ca_certificate"],
    );
}

#[test]
fn a_given_authority_replaces_those_of_the_system() {
    let (_db, connector) = database_on(&SERVER);
    assert_refused(
        &in_mode(&connector, "verify-full"),
        "config",
        &["trusted authority"],
    );
    let roots = tempfile::tempdir().unwrap();
    let file = roots.path().join("ca.pem");
    std::fs::write(&file, pem("ca.crt")).unwrap();
    for (variable, path) in [("SSL_CERT_FILE", file.as_path()), ("SSL_CERT_DIR", roots.path())] {
        let connector = connector.clone().with_env(variable, path.to_str().unwrap());
        assert!(encrypted(&in_mode(&connector, "verify-full")));
        for mode in ["require", "verify-ca", "verify-full"] {
            let other = json!({"mode": mode, "ca_certificate": pem("other-ca.crt")});
            assert_refused(
                &connector.clone().with("ssl_mode", other),
                "config",
                &["trusted authority"],
            );
        }
    }
}

#[test]
fn an_authority_is_read_however_it_was_pasted() {
    let (_db, connector) = database_on(&SERVER);
    let with = |text: &str| {
        connector
            .clone()
            .with("ssl_mode", json!({"mode": "verify-full", "ca_certificate": text}))
    };
    let bundle = format!("{}{}", pem("other-ca.crt"), pem("ca.crt"));
    for line_end in [" ", "\\n", "\r\n  "] {
        assert!(encrypted(&with(&bundle.replace('\n', line_end))));
    }
    assert_refused(
        &with(&pem("ca.crt")[..200]),
        "config",
        &["ca_certificate", "not valid PEM"],
    );
    assert_refused(
        &with(pem("ca.key")),
        "config",
        &["ca_certificate", "holds no certificate"],
    );
}

#[test]
fn a_client_certificate_logs_in_with_each_form_of_key() {
    let (_db, connector) = database_on(&SERVER);
    for (certificate, key) in [
        ("client.crt", "client.key"),
        ("client.crt", "pkcs1.key"),
        ("client.crt", "encrypted.key"),
        ("ec-client.crt", "ec-client.key"),
        ("ec-client.crt", "sec1.key"),
    ] {
        // Airbyte's configs often hold a password for a key that needs none.
        assert!(
            encrypted(&with_client(&connector, certificate, key, Some(KEY_PASSWORD))),
            "{key}"
        );
    }
}

#[test]
fn an_unusable_client_certificate_gets_its_remedy() {
    let (_db, connector) = database_on(&SERVER);
    for (certificate, key, password, words) in [
        ("client.crt", "encrypted.key", None, "Set client_key_password"),
        (
            "client.crt",
            "encrypted.key",
            Some("wrong-s3cret"),
            "Check client_key_password",
        ),
        ("client.crt", "legacy.key", Some(KEY_PASSWORD), "openssl pkcs8"),
        (
            "client.crt",
            "ec-client.key",
            None,
            "not the key of client_certificate",
        ),
        ("v1.crt", "v1.key", None, "version 1"),
        ("stray-client.crt", "stray-client.key", None, "client_certificate"),
    ] {
        assert_refused(
            &with_client(&connector, certificate, key, password),
            "config",
            &[words],
        );
    }
    assert_refused(
        &connector.with("username", "certified"),
        "config",
        &["client certificate"],
    );
}

#[test]
fn a_version_1_certificate_encrypts_where_its_signer_is_not_checked() {
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let (db, connector) = database_on(
            &tls_server("v1")
                .setting("ssl_max_protocol_version", protocol)
                .start(),
        );
        assert!(encrypted(&in_mode(&connector, "prefer")), "{protocol}");
        let connector = in_mode(&connector, "require");
        assert!(encrypted(&connector), "{protocol}");
        assert_refused(&connector.with("password", "wrong"), "config", &["password"]);

        db.execute(THREE_ROWS);
        db.publish("FOR ALL TABLES");
        let mut follower = Follower::new(in_mode(&db.cdc_connector(), "require"), &["public.t"]);
        follower.sync();
        db.execute("DELETE FROM t WHERE id = 1");
        assert_eq!(follower.sync().changes("public.t", "id"), ["deleted 1"]);
    }
}

/// Serves the version 1 certificate and signs with `key`. Returns its port, and whether any handshake has
/// succeeded.
fn server_signing_with(key: &str, protocol: &'static SupportedProtocolVersion) -> (u16, Arc<AtomicBool>) {
    #[allow(deprecated, reason = "the workspace builds no other provider")]
    let provider = rustls::crypto::ring::default_provider();
    let key = PrivateKeyDer::from_pem_slice(pem(key).as_bytes()).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(pem("v1.crt").as_bytes()).unwrap()];
    let pair = CertifiedKey::new(chain, provider.key_provider.load_private_key(key).unwrap());
    let builder = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[protocol])
        .unwrap();
    let config = Arc::new(
        builder
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair))),
    );

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, has_shaken_hands) = (
        listener.local_addr().unwrap().port(),
        Arc::new(AtomicBool::new(false)),
    );
    let outcome = Arc::clone(&has_shaken_hands);
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            client.read_exact(&mut [0; 8]).unwrap();
            client.write_all(b"S").unwrap();
            let mut session = ServerConnection::new(Arc::clone(&config)).unwrap();
            if session.complete_io(&mut client).is_ok() && !session.is_handshaking() {
                outcome.store(true, Ordering::SeqCst);
            }
        }
    });
    (port, has_shaken_hands)
}

#[test]
fn a_server_must_hold_the_key_of_its_version_1_certificate() {
    for protocol in [&rustls::version::TLS12, &rustls::version::TLS13] {
        for (key, is_right) in [("v1.key", true), ("server.key", false)] {
            let (port, has_shaken_hands) = server_signing_with(key, protocol);
            let config = json!({"host": "127.0.0.1", "port": port, "database": "d", "username": "u"});
            let error = in_mode(&Connector::new("source-postgres", config), "require")
                .check()
                .unwrap_err();
            assert_eq!(
                has_shaken_hands.load(Ordering::SeqCst),
                is_right,
                "{protocol:?} with {key}: {error}"
            );
        }
    }
}

#[test]
fn an_unusable_server_certificate_gets_its_remedy() {
    let (_db, connector) = database_on(&tls_server("v1").start());
    assert_refused(
        &connector.with("ssl_mode", trusting("verify-ca")),
        "config",
        &["version 1", "Reissue"],
    );

    let (_db, connector) = database_on(&tls_server("no-san").start());
    assert_refused(
        &connector.clone().with("ssl_mode", trusting("verify-full")),
        "config",
        &["subjectAltName"],
    );
    assert!(encrypted(&connector.with("ssl_mode", trusting("verify-ca"))));

    let (_db, connector) = database_on(&tls_server("self-signed").start());
    assert!(encrypted(&in_mode(&connector, "require")));
    let itself = json!({"mode": "verify-ca", "ca_certificate": pem("self-signed.crt")});
    assert_refused(&connector.with("ssl_mode", itself), "config", &["CA:FALSE"]);
}

#[test]
fn jdbc_parameters_set_up_tls_but_never_weaken_it() {
    let (_db, connector) = database_on(&SERVER);
    let with = |params: &str| connector.clone().with("jdbc_url_params", params);
    assert!(!encrypted(&with("sslmode=disable")));
    assert!(encrypted(&in_mode(&with("sslmode=require"), "disable")));
    assert_refused(&with("ssl=true"), "config", &["trusted authority"]);
    assert_refused(
        &with("sslmode=verify-ca&sslrootcert=absent.pem"),
        "config",
        &["sslrootcert"],
    );

    let weakened = in_mode(&with("sslmode=disable"), "require");
    assert!(encrypted(&weakened));
    weakened
        .run_with_config(&["check"])
        .assert_warning(&["stricter, require"]);

    let folder = tempfile::tempdir().unwrap();
    let mut params = format!("ssl=true&sslpassword={KEY_PASSWORD}");
    for (key, file) in [
        ("sslrootcert", "ca.crt"),
        ("sslcert", "client.crt"),
        ("sslkey", "encrypted.key"),
    ] {
        let path = folder.path().join(file);
        std::fs::write(&path, pem(file)).unwrap();
        params += &format!("&{key}={}", path.display());
    }
    assert!(encrypted(&with(&params).with("username", "certified")));
}
