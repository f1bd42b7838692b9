//! Connects gRPC through the proxy that the environment names, by the same rules as REST requests.

use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use tidemark_protocol::{Error, Result};
use tonic::transport::{Channel, Endpoint};

const TCP_KEEPALIVE: Duration = Duration::from_secs(60);

/// Builds a channel that connects on first use.
pub(super) fn channel(endpoint: Endpoint) -> Result<Channel> {
    let Some(proxy) = Matcher::from_env().intercept(endpoint.uri()) else {
        return Ok(endpoint.tcp_keepalive(Some(TCP_KEEPALIVE)).connect_lazy());
    };
    if proxy.uri().scheme_str() != Some("http") {
        return Err(Error::config(
            "The Storage Read API can go only through a proxy whose address starts with http://. Change \
             `HTTPS_PROXY`, add the API's host to `NO_PROXY`, or turn off `use_storage_read_api`.",
        ));
    }
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_keepalive(Some(TCP_KEEPALIVE));
    let mut tunnel = Tunnel::new(proxy.uri().clone(), connector);
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    Ok(endpoint.connect_with_connector_lazy(tunnel))
}
