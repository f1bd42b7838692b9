//! A TCP relay on loopback that delays every byte, as the network to a distant server does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// The most bytes on their way in one direction. Linux's largest receive window, 6 MB, lasts for both directions.
const MAX_BYTES_IN_FLIGHT: usize = 3 << 20;

/// Dropping the link closes its port.
pub struct DelayedLink {
    pub port: u16,
    is_closed: Arc<AtomicBool>,
}

impl DelayedLink {
    /// Relays to a port on loopback.
    pub fn start(server_port: u16, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let link = Self {
            port: listener.local_addr().expect("an address").port(),
            is_closed: Arc::default(),
        };
        let is_closed = Arc::clone(&link.is_closed);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if is_closed.load(SeqCst) {
                    break;
                }
                thread::spawn(move || relay(&client, server_port, round_trip));
            }
        });
        link
    }

    /// The time that one byte really takes there and back, over a link with this delay.
    pub fn measure(round_trip: Duration) -> Duration {
        const PINGS: u32 = 20;
        let echo = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let link = Self::start(echo.local_addr().expect("an address").port(), round_trip);
        let mut client = TcpStream::connect(("127.0.0.1", link.port)).expect("reach the link");
        let (mut server, _) = echo.accept().expect("a connection");
        let start = Instant::now();
        for _ in 0..PINGS {
            client.write_all(&[0]).expect("send a ping");
            server.read_exact(&mut [0]).expect("receive a ping");
            server.write_all(&[0]).expect("send a reply");
            client.read_exact(&mut [0]).expect("receive a reply");
        }
        start.elapsed() / PINGS
    }
}

impl Drop for DelayedLink {
    fn drop(&mut self) {
        self.is_closed.store(true, SeqCst);
        // Wakes the listener, which then ends.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn relay(client: &TcpStream, server_port: u16, round_trip: Duration) {
    // TCP's own handshake takes a round trip.
    thread::sleep(round_trip);
    let server = TcpStream::connect(("127.0.0.1", server_port)).expect("reach the server");
    thread::scope(|scope| {
        scope.spawn(|| carry(client, &server, round_trip / 2));
        carry(&server, client, round_trip / 2);
    });
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, delay: Duration) {
    to.set_nodelay(true).expect("set a socket option");
    let (sender, packets) = mpsc::channel::<(Instant, Vec<u8>)>();
    let in_flight = &AtomicUsize::new(0);
    thread::scope(|scope| {
        scope.spawn(move || {
            for (due, bytes) in packets {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if to.write_all(&bytes).is_err() {
                    let _ = from.shutdown(Shutdown::Both);
                }
                in_flight.fetch_sub(bytes.len(), SeqCst);
            }
            let _ = to.shutdown(Shutdown::Write);
        });
        let mut buffer = vec![0; 1 << 18];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            in_flight.fetch_add(length, SeqCst);
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
            while in_flight.load(SeqCst) > MAX_BYTES_IN_FLIGHT {
                thread::sleep(delay / 20);
            }
        }
        drop(sender);
    });
}
