//! A Redis server for the tests of state stores.

use std::sync::LazyLock;

use crate::{Sandbox, SandboxOptions, ServerImage};

/// Has a character that must be escaped in a URL.
pub const PASSWORD: &str = "tide/s3cret";

const PORT: u16 = 6379;
const TLS_PORT: u16 = 6380;

pub struct Server(Sandbox);

impl Server {
    /// The one server that the tests of this process share.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(Server::start);
        &SHARED
    }

    fn start() -> Self {
        let options = SandboxOptions {
            ports: vec![PORT, TLS_PORT],
            ..Default::default()
        };
        let sandbox = Sandbox::start(&ServerImage::build("redis"), &options);
        let address = sandbox.listen_address();
        let port = sandbox.port(PORT).inside;
        let tls_port = sandbox.port(TLS_PORT).inside;
        sandbox.sh(
            "new='req -config /dev/null -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256'
openssl $new -keyout ca.key -out ca.crt -subj /CN=authority -addext basicConstraints=CA:TRUE
openssl $new -keyout server.key -out server.crt -subj /CN=redis -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
        );
        let server = Self(sandbox);
        server.0.daemon(
            "redis",
            &format!(
                "redis-server --bind {address} --port {port} --requirepass {PASSWORD} --save '' \
                 --tls-port {tls_port} --tls-cert-file server.crt --tls-key-file server.key --tls-auth-clients no"
            ),
            "Ready to accept connections",
        );
        server
    }

    pub fn port(&self) -> u16 {
        self.0.port(PORT).host
    }

    pub fn tls_port(&self) -> u16 {
        self.0.port(TLS_PORT).host
    }

    /// The certificate of the authority that signed the server's.
    pub fn authority(&self) -> String {
        self.0.sh("cat ca.crt")
    }

    /// Runs `redis-cli` with arguments in the shell's syntax.
    pub fn cli(&self, arguments: &str) -> String {
        let port = self.0.port(PORT).inside;
        self.0.sh(&format!(
            "REDISCLI_AUTH={PASSWORD} redis-cli -e -h 127.0.0.1 -p {port} {arguments}"
        ))
    }
}
