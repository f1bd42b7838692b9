//! An S3 server, MinIO, for the tests of state stores and sinks.

use std::sync::LazyLock;

use crate::harness::server_image::conda_server_available;
use crate::{Sandbox, SandboxOptions, ServerImage, unique_name, wait_until};

pub const ACCESS_KEY: &str = "tidemark";
pub const SECRET_KEY: &str = "tide-s3cret";
pub const BUCKET: &str = "states";

const PORT: u16 = 9000;

/// Nothing may leave the machine: no update check, no report to the maker, no web console.
const QUIET: &str = "MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off";

pub struct Server(Sandbox);

impl Server {
    /// The server that the tests of this process share. Where it cannot be installed, reports the test as not
    /// run, or fails the test under CI.
    pub fn shared() -> Option<&'static Self> {
        static SHARED: LazyLock<Server> = LazyLock::new(Server::start);
        conda_server_available("an S3 server").then(|| &*SHARED)
    }

    fn start() -> Self {
        let options = SandboxOptions {
            ports: vec![PORT],
            ..Default::default()
        };
        let server = Self(Sandbox::start(&ServerImage::build("s3"), &options));
        let address = server.0.listen_address();
        let port = server.0.port(PORT).inside;
        let account = format!("MINIO_ROOT_USER={ACCESS_KEY} MINIO_ROOT_PASSWORD={SECRET_KEY}");
        let command = format!("{QUIET} {account} minio server --address {address}:{port} objects");
        server.0.daemon("minio", &command, "API:");
        wait_until("the bucket is created", || server.request("", "") == "200");
        server
    }

    pub fn port(&self) -> u16 {
        self.0.port(PORT).host
    }

    /// A new prefix in [`BUCKET`], with the server's endpoint and credentials.
    pub fn new_url(&self) -> String {
        format!(
            "s3://{BUCKET}/{}?endpoint=http://127.0.0.1:{}&region=us-east-1&access_key_id={ACCESS_KEY}&secret_access_key={SECRET_KEY}",
            unique_name("prefix"),
            self.port()
        )
    }

    /// Replaces an object of [`BUCKET`]. The text must hold no `'`.
    pub fn put(&self, name: &str, text: &str) {
        assert_eq!(self.request(name, text), "200");
    }

    fn request(&self, name: &str, text: &str) -> String {
        let port = self.0.port(PORT).inside;
        self.0.sh(&format!(
            "curl -s -o /dev/null -w '%{{http_code}}' -X PUT --data-binary '{text}' \
             --aws-sigv4 aws:amz:us-east-1:s3 -u {ACCESS_KEY}:{SECRET_KEY} \
             -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' http://127.0.0.1:{port}/{BUCKET}/{name}"
        ))
    }
}
