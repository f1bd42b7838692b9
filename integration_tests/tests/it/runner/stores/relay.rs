//! Stand-ins for a store's server, on loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

/// Hands each connection to `handle` in a thread of its own, and gives the port.
pub(super) fn serve(handle: impl Fn(TcpStream) + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let handle = handle.clone();
            thread::spawn(move || handle(client));
        }
    });
    port
}

/// The address of the server in a store's URL.
pub(super) fn address(location: &str) -> &str {
    let rest = &location[location.find("127.0.0.1:").expect("an address")..];
    rest.split(['/', '?', '&']).next().unwrap()
}

/// The same URL with another port.
pub(super) fn redirect(location: &str, port: u16) -> String {
    location.replace(address(location), &format!("127.0.0.1:{port}"))
}

/// Relays to a store, but hangs up in place of the reply to the first request that holds `marker`.
/// Gives the relay's URL, and whether that has happened.
pub(super) fn losing_reply(location: &str, marker: &'static str) -> (String, Arc<AtomicBool>) {
    let (address, happened) = (address(location).to_owned(), Arc::new(AtomicBool::new(false)));
    let seen = Arc::clone(&happened);
    let port = serve(move |client| {
        let (server, is_cut) = (TcpStream::connect(&address).unwrap(), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| pump(&server, &client, |_| !is_cut.load(SeqCst)));
            pump(&client, &server, |bytes| {
                if String::from_utf8_lossy(bytes).contains(marker) && !seen.swap(true, SeqCst) {
                    is_cut.store(true, SeqCst);
                }
                true
            });
        });
    });
    (redirect(location, port), happened)
}

/// Relays to a store until a request holds `marker`. From then on every connection stays open, and passes nothing.
pub(super) fn falling_silent(location: &str, marker: &'static str) -> String {
    let (address, is_silent) = (address(location).to_owned(), Arc::new(AtomicBool::new(false)));
    let port = serve(move |client| {
        let server = TcpStream::connect(&address).unwrap();
        let passes = |bytes: &[u8]| {
            is_silent.fetch_or(String::from_utf8_lossy(bytes).contains(marker), SeqCst);
            while is_silent.load(SeqCst) {
                thread::park();
            }
            true
        };
        thread::scope(|scope| {
            scope.spawn(|| pump(&server, &client, passes));
            pump(&client, &server, passes);
        });
    });
    redirect(location, port)
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, passes: impl Fn(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && passes(&buffer[..length])
        && to.write_all(&buffer[..length]).is_ok()
    {}
    let _ = to.shutdown(Shutdown::Both);
}
