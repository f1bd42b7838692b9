//! Helpers for the SQL sources' outage tests. Each case takes about a minute, so cases run in parallel.

use std::thread;
use std::time::{Duration, Instant};

use integration_tests::harness::relay::{Outage, Relay};
use integration_tests::{Connector, Stream};
use serde_json::Value;

/// Longer than a connector waits on a silent connection.
pub(crate) const SLOW_SECONDS: u64 = 52;

/// A relay to the connector's server that fails after 1 MB, and the connector that goes through it.
pub(crate) fn relayed(connector: &Connector, outage: Outage) -> (Relay, Connector) {
    let mut tunnel = connector.config()["tunnel_method"].clone();
    let port = tunnel["tunnel_port"]
        .as_u64()
        .or(connector.config()["port"].as_u64())
        .unwrap();
    let relay = Relay::start(port.try_into().unwrap(), 1 << 20, outage);
    if tunnel.is_null() {
        let relayed = connector.clone().with("port", relay.port);
        return (relay, relayed);
    }
    tunnel["tunnel_port"] = relay.port.into();
    (relay, connector.clone().with("tunnel_method", tunnel))
}

#[track_caller]
pub(crate) fn assert_gives_up(
    connector: &Connector,
    streams: &[Stream],
    state: Option<&Value>,
    outage: Outage,
) {
    let (_relay, connector) = relayed(connector, outage);
    let began = Instant::now();
    let output = connector.read(streams, state);
    // The docs promise an error within two minutes.
    let took = began.elapsed();
    assert!(took < Duration::from_secs(120), "{outage:?} took {took:?}");
    // If new connections are silent too, a login may time out first.
    let words: &[&str] = if outage == Outage::AllSilent {
        &[]
    } else {
        &["silent"]
    };
    output.assert_error("transient_error", words);
}

pub(crate) type Case<'a> = (String, Box<dyn FnOnce() + Send + 'a>);

pub(crate) fn case<'a>(name: impl Into<String>, run: impl FnOnce() + Send + 'a) -> Case<'a> {
    (name.into(), Box::new(run))
}

pub(crate) fn side_by_side(cases: Vec<Case<'_>>) {
    thread::scope(|scope| {
        for (name, run) in cases {
            thread::Builder::new()
                .name(name)
                .spawn_scoped(scope, run)
                .unwrap();
        }
    });
}
