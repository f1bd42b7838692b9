//! Serves the metrics at `/metrics`.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tidemark_protocol::{Error, Result, lock};
use tokio::net::{TcpListener, TcpStream};

use crate::common::runtime;

/// A client that sends nothing must not keep its connection.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Listens until the process ends, and returns the text to serve, for the caller to replace.
pub(super) fn start(address: SocketAddr) -> Result<Arc<Mutex<String>>> {
    let text = Arc::<Mutex<String>>::default();
    runtime::wait(async {
        let listener = TcpListener::bind(address).await.map_err(|cause| {
            Error::config(format!(
                "--metrics-addr: cannot listen on {address} ({cause}). Pick a free port."
            ))
        })?;
        log::info!(
            "Serving metrics at http://{}/metrics",
            listener.local_addr().unwrap_or(address)
        );
        tokio::spawn(accept(listener, Arc::clone(&text)));
        Ok(())
    })?;
    Ok(text)
}

async fn accept(listener: TcpListener, text: Arc<Mutex<String>>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(answer(client, Arc::clone(&text)))),
            Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}

async fn answer(client: TcpStream, text: Arc<Mutex<String>>) {
    let service = service_fn(|request: Request<Incoming>| {
        let response = if request.uri().path() == "/metrics" {
            Response::builder()
                .header(CONTENT_TYPE, prometheus::TEXT_FORMAT)
                .body(lock(&text).clone())
        } else {
            Response::builder()
                .status(StatusCode::NOT_FOUND)
                .body("The metrics are at /metrics.\n".to_owned())
        };
        std::future::ready(response)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(client), service);
    // A failed scrape shows in Prometheus.
    let _ = tokio::time::timeout(REQUEST_TIMEOUT, connection).await;
}
