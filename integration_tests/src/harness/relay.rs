//! A TCP relay on loopback that fails in mid-stream, as a proxy or a firewall can.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    /// All connections, new ones too, stay open and carry no more data.
    AllSilent,
    /// Existing connections stay open and carry no more data. New connections work.
    ExistingSilent,
    /// The connections and the port close.
    Closed,
}

/// Dropping the relay closes its connections and its port.
pub struct Relay {
    pub port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    port: u16,
    outage: Outage,
    /// How many bytes the server may send before the outage.
    allowance: usize,
    sent: AtomicUsize,
    sockets: Mutex<Vec<TcpStream>>,
    is_closed: AtomicBool,
}

impl Relay {
    /// Relays to a port on loopback until the server has sent `allowance` bytes.
    pub fn start(server_port: u16, allowance: usize, outage: Outage) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let port = listener.local_addr().expect("an address").port();
        let shared = Arc::new(Shared {
            port,
            outage,
            allowance,
            sent: AtomicUsize::new(0),
            sockets: Mutex::default(),
            is_closed: AtomicBool::new(false),
        });
        let relay = Self {
            port,
            shared: Arc::clone(&shared),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.is_closed.load(SeqCst) {
                    break;
                }
                let server = TcpStream::connect(("127.0.0.1", server_port)).expect("reach the server");
                let is_spared = outage == Outage::ExistingSilent && shared.has_failed();
                for (from, to, is_counted) in [(&client, &server, false), (&server, &client, true)] {
                    let [from, to] = [from, to].map(|socket| socket.try_clone().expect("clone a socket"));
                    let shared = Arc::clone(&shared);
                    thread::spawn(move || shared.pump(from, to, is_counted, is_spared));
                }
                shared
                    .sockets
                    .lock()
                    .expect("the sockets")
                    .extend([client, server]);
            }
        });
        relay
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.close();
    }
}

impl Shared {
    fn has_failed(&self) -> bool {
        self.sent.load(SeqCst) >= self.allowance
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream, is_counted: bool, is_spared: bool) {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            if self.has_failed() && !is_spared {
                if self.outage == Outage::Closed {
                    self.close();
                }
                return;
            }
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                let _ = to.shutdown(Shutdown::Both);
                return;
            }
            if is_counted {
                self.sent.fetch_add(length, SeqCst);
            }
        }
    }

    fn close(&self) {
        self.is_closed.store(true, SeqCst);
        // Wakes the listener, which then ends.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
        for socket in self.sockets.lock().expect("the sockets").drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
