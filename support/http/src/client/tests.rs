use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{self, JoinHandle};

use serde_json::json;
use tidemark_protocol::{Failure, Secret};

use super::attempt::MAX_REPLY_BYTES;
use super::*;
use crate::{Paged, Paging};

struct Service;

impl Api for Service {
    const NAME: &'static str = "The service";
    const ATTEMPTS: u32 = 3;

    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(None)
    }

    fn explain(&self, reply: &Reply) -> String {
        reply.text_at("/message")
    }
}

impl Paged for Service {
    const PAGING: Paging = Paging::LinkHeader;
    const ITEMS: &'static str = "";
}

fn canned(reply_to: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Client<Service> {
    let endpoint = Endpoint::new("api_url", "http://service.test").unwrap();
    Client::new(endpoint, Service)
        .unwrap()
        .with_canned_replies(reply_to)
}

/// A client that always gets this status and `Retry-After`, and the number of requests that it has sent.
fn failing_with(status: u16, retry_after: &'static str) -> (Client<Service>, Arc<AtomicU32>) {
    let requests = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&requests);
    let client = canned(move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        Reply::canned(status, &[("retry-after", retry_after)], &Value::Null)
    });
    (client, requests)
}

/// A client of a local server that hands its first connection to `serve`.
fn served<T: Send + 'static>(
    scheme: &str,
    serve: impl FnOnce(TcpStream) -> T + Send + 'static,
) -> (Client<Service>, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("{scheme}://{}", listener.local_addr().unwrap());
    let server = thread::spawn(move || serve(listener.accept().unwrap().0));
    let mut endpoint = Endpoint::new("api_url", &address).unwrap().without_proxy();
    endpoint.authorities = Some(Vec::new());
    (Client::new(endpoint, Service).unwrap(), server)
}

/// A client whose first request gets a 200 status line followed by `rest`.
fn answered_with(rest: String) -> Client<Service> {
    let (client, _) = served("http", move |mut connection| {
        BufReader::new(&connection)
            .lines()
            .map_while(Result::ok)
            .find(String::is_empty);
        write!(connection, "HTTP/1.1 200 OK\r\n{rest}")?;
        io::copy(&mut connection, &mut io::sink())
    });
    client
}

async fn error_of(client: &Client<Service>) -> Error {
    client.all(client.request(["items"])).await.unwrap_err()
}

#[tokio::test]
async fn only_the_first_request_waits_for_an_outage() {
    let (client, requests) = failing_with(503, "0");
    for expected in [3, 4, 5] {
        assert_eq!(error_of(&client).await.failure(), Failure::Transient);
        assert_eq!(requests.load(Ordering::SeqCst), expected);
    }
}

#[tokio::test]
async fn a_rate_limit_that_is_too_long_stops_later_requests_too() {
    let (client, requests) = failing_with(429, "3600");
    assert!(error_of(&client).await.to_string().contains("429"));
    assert!(error_of(&client).await.to_string().contains("has not ended"));
    assert_eq!(requests.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn call_once_returns_a_transient_reply_without_retrying() {
    let (client, requests) = failing_with(503, "0");
    let reply = client.call_once(&client.request(["items"])).await.unwrap();
    assert_eq!(reply.status, 503);
    assert_eq!(requests.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn final_errors_are_classed_by_their_status() {
    for (status, failure) in [
        (301, Failure::Config),
        (401, Failure::Config),
        (501, Failure::System),
    ] {
        assert_eq!(error_of(&failing_with(status, "0").0).await.failure(), failure);
    }
}

#[tokio::test]
async fn links_are_followed_to_the_last_page() {
    let client = canned(|request| match request.parameter("page") {
        None => Reply::canned(
            200,
            &[(
                "link",
                r#"</items?page=2>; rel="next", </items?page=2>; rel="last""#,
            )],
            &json!([1, 2]),
        ),
        Some(_) => Reply::canned(200, &[], &json!([3])),
    });
    assert_eq!(client.all(client.request(["items"])).await.unwrap(), [1, 2, 3]);
}

#[tokio::test]
async fn a_listing_that_may_be_incomplete_is_an_error() {
    for (link, body, expected) in [
        ("</items?page=3>; rel=last", json!([1]), "3 pages ended at page 1"),
        ("</items?page=2>; rel=next", json!([1]), "does not lead on"),
        (
            "<http://other.test/items>; rel=next",
            json!([1]),
            "is not followed",
        ),
        ("", json!({}), "not as documented"),
    ] {
        let client = canned(move |_| Reply::canned(200, &[("link", link)], &body));
        let error = error_of(&client).await;
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_reply_that_declares_too_many_bytes_is_refused_unread() {
    let client = answered_with(format!("Content-Length: {}\r\n\r\n", MAX_REPLY_BYTES + 1));
    let error = error_of(&client).await;
    assert_eq!(error.failure(), Failure::Config);
    assert!(
        error.to_string().contains("512 MiB. Check that `api_url`"),
        "{error}"
    );
}

#[tokio::test]
async fn the_size_limit_applies_to_a_chunked_reply() {
    for (limit, expected) in [(6, Ok(Bytes::from("abcdef"))), (5, Err(Failure::Config))] {
        let chunks = "3\r\nabc\r\n3\r\ndef\r\n0\r\n\r\n";
        let client = answered_with(format!("Transfer-Encoding: chunked\r\n\r\n{chunks}"));
        let response = client.http.get(client.url(["items"])).send().await.unwrap();
        let body = client.read_body(response, limit).await;
        assert_eq!(body.map_err(|error| error.failure()), expected);
    }
}

#[tokio::test]
async fn a_form_is_encoded_and_sent_with_its_headers() {
    let (client, server) = served("http", |mut connection| {
        let mut received = Vec::new();
        while !received.ends_with(b"end") {
            let mut byte = [0];
            connection.read_exact(&mut byte).unwrap();
            received.extend(byte);
        }
        connection.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        String::from_utf8(received).unwrap()
    });
    let request = Request::new(Method::POST, client.url(["token"]), None)
        .header("X-Tenant", "7")
        .form(&[("scope", "a b&c"), ("last", "end")]);
    assert_eq!(client.call_once(&request).await.unwrap().status, 204);
    let received = server.join().unwrap();
    for part in [
        "POST /token ",
        "x-tenant: 7",
        "content-type: application/x-www-form-urlencoded",
        "scope=a+b%26c&last=end",
    ] {
        assert!(received.contains(part), "{received}");
    }
}

#[tokio::test]
async fn a_timeout_keeps_its_cause_and_hides_the_query() {
    let (client, _) = served("http", |mut connection| {
        io::copy(&mut connection, &mut io::sink())
    });
    let request = client
        .request(["items"])
        .query("signature", "s3cr3t")
        .timeout(Duration::from_millis(20));
    let error = client.call_once(&request).await.err().unwrap();
    assert_eq!(error.failure(), Failure::Transient);
    assert!(error.find_cause::<reqwest::Error>().unwrap().is_timeout());
    assert!(!error.internal_message().contains("s3cr3t"));
}

#[tokio::test]
async fn https_to_a_plain_server_is_a_config_error() {
    let (client, _) = served("https", |mut connection| {
        connection.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")?;
        io::copy(&mut connection, &mut io::sink())
    });
    let error = error_of(&client).await;
    assert_eq!(error.failure(), Failure::Config);
    assert!(error.to_string().contains("use http://"), "{error}");
}

#[test]
fn a_password_in_an_address_must_be_allowed() {
    let address = "ann:s3cr3t@service.test";
    let error = Endpoint::new("api_url", address).err().unwrap();
    assert!(!error.internal_message().contains("s3cr3t"));
    let endpoint = Endpoint::allowing_password("host", address).unwrap();
    assert_eq!(endpoint.root().as_str(), "https://ann:s3cr3t@service.test/");
}
