//! Just enough HTTP/1.1 for fake services on loopback, with replies that can be withheld.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    /// The verb and path, such as `POST /v1/documents`. A fake may replace this with a method's name.
    pub action: String,
    pub verb: String,
    pub target: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    /// The JSON of the body, or else its text.
    pub body: Value,
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    /// Several headers are joined by CRLF.
    pub(crate) header: Option<String>,
    pub(crate) body: String,
}

/// A listener, and the state that its connections share. Stops when dropped.
pub(crate) struct Service<S> {
    address: SocketAddr,
    state: Option<Arc<Mutex<S>>>,
}

impl<S: Default + Send + 'static> Service<S> {
    /// Answers one request at a time.
    pub(crate) fn answering(answer: fn(&mut S, &Request) -> Reply) -> Self {
        Self::start(move |connection, state| {
            connection.set_nodelay(true).ok()?;
            let mut reader = BufReader::new(connection);
            loop {
                let request = Request::read(&mut reader)?;
                let reply = answer(&mut lock(&*state.upgrade()?), &request);
                reply.write(connection).ok()?;
            }
        })
    }

    /// Runs `serve` on a thread for each connection.
    pub(crate) fn start(
        serve: impl Fn(&TcpStream, &Weak<Mutex<S>>) -> Option<()> + Copy + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen on loopback");
        let address = listener.local_addr().expect("an address");
        let state = Arc::default();
        let weak = Arc::downgrade(&state);
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                if weak.strong_count() == 0 {
                    break;
                }
                let weak = weak.clone();
                thread::spawn(move || serve(&connection, &weak));
            }
        });
        Self {
            address,
            state: Some(state),
        }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, S> {
        lock(self.state.as_ref().expect("taken only on drop"))
    }
}

impl<S> Drop for Service<S> {
    fn drop(&mut self) {
        self.state = None;
        // Wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

pub(crate) fn lock<S>(state: &Mutex<S>) -> MutexGuard<'_, S> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Request {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.target.split_once('?')?.1.as_bytes());
        pairs
            .find(|(found, _)| found == name)
            .map(|(_, value)| value.into_owned())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(found, _)| found == name)
            .map(|(_, value)| value.as_str())
    }

    pub(crate) fn read(connection: &mut impl BufRead) -> Option<Self> {
        let mut lines = connection
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let (verb, target) = first.rsplit_once(' ')?.0.split_once(' ')?;
        let header = |line: String| {
            line.split_once(':')
                .map(|(name, value)| (name.to_lowercase(), value.trim().into()))
        };
        let path = target.split('?').next()?;
        let mut request = Self {
            action: format!("{verb} {path}"),
            verb: verb.into(),
            target: target.into(),
            headers: lines.filter_map(header).collect(),
            body: Value::Null,
        };
        let mut body = vec![0; request.header("content-length").unwrap_or("0").parse().ok()?];
        connection.read_exact(&mut body).ok()?;
        request.body = match serde_json::from_slice(&body) {
            Ok(json) => json,
            Err(_) if body.is_empty() => Value::Null,
            Err(_) => String::from_utf8_lossy(&body).into(),
        };
        Some(request)
    }
}

impl Reply {
    pub(crate) fn json(status: u16, body: Value) -> Self {
        Self {
            status,
            header: None,
            body: body.to_string(),
        }
    }

    pub(crate) fn write(&self, mut connection: impl Write) -> io::Result<()> {
        let Self { status, header, body } = self;
        let header = header
            .as_ref()
            .map(|header| format!("{header}\r\n"))
            .unwrap_or_default();
        let text = format!(
            "HTTP/1.1 {status} \r\n{header}Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        connection.write_all(text.as_bytes())
    }
}
