//! Servers and configs for the tests of TLS.

pub(super) use integration_tests::harness::certificates::{KEY_PASSWORD, pem};
use integration_tests::servers::postgres::{Server, ServerBuilder};
use serde_json::{Value, json};

/// A server that shows this certificate, and trusts clients signed by `ca`.
pub(crate) fn tls_server(certificate: &str) -> ServerBuilder {
    Server::builder()
        .setting("ssl", "on")
        .setting("ssl_ca_file", "ca.crt")
        .file("ca.crt", pem("ca.crt"))
        .file("server.crt", pem(&format!("{certificate}.crt")))
        .file("server.key", pem(&format!("{certificate}.key")))
}

/// An `ssl_mode` that trusts `ca`.
pub(crate) fn trusting(mode: &str) -> Value {
    json!({"mode": mode, "ca_certificate": pem("ca.crt")})
}
