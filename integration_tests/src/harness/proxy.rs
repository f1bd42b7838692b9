//! An HTTP proxy on loopback that opens tunnels, and only to other ports of loopback.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;

use crate::fakes::http::{Request, Service, lock};

/// The login `user:proxy-s3cret`.
const AUTHORIZATION: &str = "Basic dXNlcjpwcm94eS1zM2NyZXQ=";

/// Stops when dropped.
pub struct Proxy(Service<BTreeSet<u16>>);

impl Proxy {
    pub fn start() -> Self {
        Self(Service::<BTreeSet<u16>>::start(|mut client, ports| {
            let request = Request::read(&mut BufReader::new(client))?;
            if request.verb != "CONNECT" || request.header("proxy-authorization") != Some(AUTHORIZATION) {
                return client
                    .write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                    .ok();
            }
            let port = request.target.strip_prefix("localhost:")?.parse().ok()?;
            lock(&*ports.upgrade()?).insert(port);
            let server = TcpStream::connect(("127.0.0.1", port)).ok()?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
            let pump = |mut from: &TcpStream, mut to: &TcpStream| {
                let _ = io::copy(&mut from, &mut to);
                let _ = to.shutdown(Shutdown::Both);
            };
            thread::scope(|scope| {
                scope.spawn(|| pump(client, &server));
                pump(&server, client);
            });
            Some(())
        }))
    }

    /// For `HTTPS_PROXY`, with the login that the proxy demands.
    pub fn url(&self) -> String {
        self.0.url().replace("://", "://user:proxy-s3cret@")
    }

    /// The ports to which tunnels were opened since the last call.
    pub fn take_ports(&self) -> BTreeSet<u16> {
        std::mem::take(&mut self.0.state())
    }
}
