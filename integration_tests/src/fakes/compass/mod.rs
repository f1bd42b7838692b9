//! A fake Compass on loopback. It follows the behaviour of raystack/compass at `ed7c2ec`, quirks included.

mod documents;
mod graph;

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::TcpStream;
use std::ops::{Bound, RangeBounds};
use std::sync::{Mutex, MutexGuard, Weak};
use std::thread;
use std::time::Duration;

use documents::Documents;
use graph::Graph;
use serde_json::{Value, json};

pub use crate::fakes::http::Request;
use crate::fakes::http::{Reply, Service, lock};

#[derive(Clone)]
pub enum Fault {
    /// Fails with this status, quoting the `Authorization` header. `Retry-After` is 0, to keep tests short.
    Status(u16),
    /// Fails with 429, and a `Retry-After` of this many seconds.
    Throttle(u64),
    Redirect(String),
    /// Answers 200 with a web page, like a proxy that wants a login.
    LoginPage,
    /// Does the work, and closes the connection without a reply.
    LostReply,
    /// Does the work, and never replies.
    Hang,
}

struct Injected {
    action: String,
    numbers: (Bound<usize>, Bound<usize>),
    seen: usize,
    fault: Fault,
}

#[derive(Default)]
struct Server {
    graphs: HashMap<String, Graph>,
    documents: Documents,
    faults: Vec<Injected>,
    requests: Vec<Request>,
    token: Option<String>,
    is_old: bool,
    largest_reply: Option<usize>,
    latency: Duration,
    in_flight: usize,
    most_in_flight: usize,
}

/// Stops when dropped.
pub struct Compass(Service<Server>);

impl Compass {
    pub fn start() -> Self {
        Self(Service::start(serve))
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    /// An entry of a recipe's `sinks`.
    pub fn sink(&self) -> Value {
        json!({"name": "compass", "config": {"host": self.url()}})
    }

    /// A recipe's `state`.
    pub fn store(&self) -> String {
        format!("compass+{}", self.url())
    }

    /// Applies a fault to future requests whose [`Request::action`] starts with `action`. `numbers` counts
    /// from 0.
    pub fn inject(&self, action: &str, numbers: impl RangeBounds<usize>, fault: Fault) {
        let numbers = (numbers.start_bound().cloned(), numbers.end_bound().cloned());
        self.server().faults.push(Injected {
            action: action.into(),
            numbers,
            seen: 0,
            fault,
        });
    }

    /// Refuses requests without this bearer token, as a gateway in front of Compass would.
    pub fn require_token(&self, token: &str) {
        self.server().token = Some(format!("Bearer {token}"));
    }

    /// Acts as v0.7.1, which has none of the methods and routes that the runner calls.
    pub fn downgrade(&self) {
        self.server().is_old = true;
    }

    /// Sets `max_send_msg_size`.
    pub fn limit_replies(&self, bytes: usize) {
        self.server().largest_reply = Some(bytes);
    }

    /// Limits the number of entities in a search's reply, whatever the search's `size`.
    pub fn limit_searches(&self, entities: usize) {
        self.server().graph(None).longest_page = Some(entities);
    }

    pub fn heal(&self) {
        self.server().faults.clear();
    }

    pub fn set_latency(&self, latency: Duration) {
        self.server().latency = latency;
    }

    pub fn most_in_flight(&self) -> usize {
        self.server().most_in_flight
    }

    /// The requests so far whose [`Request::action`] starts with `action`.
    pub fn requests(&self, action: &str) -> Vec<Request> {
        self.server()
            .requests
            .iter()
            .filter(|request| request.action.starts_with(action))
            .cloned()
            .collect()
    }

    /// Calls a method in the default namespace, as another writer.
    #[track_caller]
    pub fn call(&self, method: &str, body: Value) {
        let reply = self.server().graph(None).call(method, &body);
        assert_eq!(reply.status, 200, "{}", reply.body);
    }

    /// The live entities of the default namespace, by URN.
    pub fn entities(&self) -> Vec<Value> {
        self.server().graph(None).entities.values().cloned().collect()
    }

    /// The live edges of the default namespace, oldest first.
    pub fn edges(&self) -> Vec<Value> {
        self.server().graph(None).edges.clone()
    }

    /// Reads or changes the documents directly, with no request.
    pub fn documents<T>(&self, visit: impl FnOnce(&mut Vec<Value>) -> T) -> T {
        visit(&mut self.server().documents.0)
    }

    fn server(&self) -> MutexGuard<'_, Server> {
        self.0.state()
    }
}

fn serve(connection: &TcpStream, server: &Weak<Mutex<Server>>) -> Option<()> {
    let mut reader = BufReader::new(connection);
    loop {
        let mut request = Request::read(&mut reader)?;
        // A Connect method's action is its name, such as `UpsertEdge`.
        if let Some((_, method)) = request
            .action
            .split_once(" /raystack.compass.v1beta1.CompassService/")
        {
            request.action = method.to_owned();
        }
        let latency = lock(&*server.upgrade()?).arrive();
        thread::sleep(latency);
        let (reply, fault) = lock(&*server.upgrade()?).answer(request);
        match fault {
            Some(Fault::LostReply) => return None,
            Some(Fault::Hang) => {
                // Blocks until the client disconnects.
                io::copy(&mut reader, &mut io::sink()).ok()?;
                return None;
            }
            _ => reply.write(connection).ok()?,
        }
    }
}

fn text(status: u16, body: &str) -> Reply {
    Reply {
        status,
        header: None,
        body: body.into(),
    }
}

impl Server {
    fn graph(&mut self, namespace: Option<&str>) -> &mut Graph {
        self.graphs
            .entry(namespace.unwrap_or("default").into())
            .or_default()
    }

    fn call(&mut self, request: &Request) -> Reply {
        let reply = self
            .graph(request.header("x-namespace"))
            .call(&request.action, &request.body);
        let size = reply.body.len();
        let limit = self.largest_reply.unwrap_or(32 << 20);
        if size > limit {
            return graph::error(
                429,
                "resource_exhausted",
                &format!("message size {size} exceeds sendMaxBytes {limit}"),
            );
        }
        reply
    }

    fn arrive(&mut self) -> Duration {
        self.in_flight += 1;
        self.most_in_flight = self.most_in_flight.max(self.in_flight);
        self.latency
    }

    fn answer(&mut self, request: Request) -> (Reply, Option<Fault>) {
        let mut fault = None;
        for injected in self
            .faults
            .iter_mut()
            .filter(|injected| request.action.starts_with(&injected.action))
        {
            if fault.is_none() && injected.numbers.contains(&injected.seen) {
                fault = Some(injected.fault.clone());
            }
            injected.seen += 1;
        }
        let refusal = |status, header| {
            let message = format!(
                "not now, {}",
                request.header("authorization").unwrap_or("stranger")
            );
            Reply {
                header: Some(header),
                ..graph::error(status, "unknown", &message)
            }
        };
        let reply = match &fault {
            _ if self
                .token
                .as_deref()
                .is_some_and(|token| request.header("authorization") != Some(token)) =>
            {
                refusal(401, "WWW-Authenticate: Bearer".into())
            }
            Some(Fault::Status(500)) => Reply {
                header: Some("Retry-After: 0".into()),
                ..graph::internal_error()
            },
            Some(Fault::Status(status)) => refusal(*status, "Retry-After: 0".into()),
            Some(Fault::Throttle(seconds)) => refusal(429, format!("Retry-After: {seconds}")),
            Some(Fault::Redirect(url)) => refusal(307, format!("Location: {url}{}", request.target)),
            Some(Fault::LoginPage) => text(200, "<h1>Log in</h1>"),
            _ if request.action == "GET /ping" => text(200, "pong"),
            _ if self.is_old => text(404, "404 page not found\n"),
            _ if request.action.contains(' ') => self.documents.serve(&request),
            _ if request.header("content-type") != Some("application/json") => Reply::json(415, Value::Null),
            _ => self.call(&request),
        };
        self.in_flight -= 1;
        self.requests.push(request);
        (reply, fault)
    }
}
