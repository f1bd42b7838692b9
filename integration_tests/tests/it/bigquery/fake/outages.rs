//! Networks that close or go silent during a run, and streams that are only slow.

use integration_tests::harness::relay::{Outage, Relay};

use super::*;

/// Reads four tables with one endpoint behind a relay, which fails after `allowance` bytes.
fn read_through_outage(endpoint: &str, allowance: usize, outage: Outage) -> Output {
    let (fake, names) = (shop(json!({}), 5000), [EVENTS, "shop.b", "shop.c", "shop.d"]);
    for name in &names[1..] {
        fake.table(name, described(json!({})), events(0..1));
    }
    let connector = fake.connector();
    let catalog = connector.discover();
    let (_, port) = connector.config()[endpoint]
        .as_str()
        .unwrap()
        .rsplit_once(':')
        .unwrap();
    let relay = Relay::start(port.parse().unwrap(), allowance, outage);
    let connector = connector.with(endpoint, format!("http://127.0.0.1:{}", relay.port));
    connector.read(&names.map(|name| catalog.full_refresh(name)), None)
}

/// Asserts that every error is transient. Returns, for each, whether the table was skipped because of an
/// earlier outage.
fn skipped(output: &Output) -> Vec<bool> {
    let errors = output.errors();
    assert!(
        errors
            .iter()
            .all(|error| error["failure_type"] == "transient_error"),
        "{errors:?}"
    );
    errors
        .iter()
        .map(|error| error["message"].to_string().contains("earlier in this run"))
        .collect()
}

#[test]
fn a_closed_storage_port_is_waited_for_once() {
    let output = read_through_outage("storage_endpoint", 10_000, Outage::Closed);
    assert_eq!(skipped(&output), [false, true, true, true]);
}

#[test]
fn a_silent_storage_connection_is_given_up_and_waited_for_once() {
    let output = read_through_outage("storage_endpoint", 10_000, Outage::AllSilent);
    assert_eq!(skipped(&output), [false, true, true, true]);
}

#[test]
fn a_closed_rest_port_is_waited_for_once() {
    let output = read_through_outage("api_endpoint", 0, Outage::Closed);
    assert_eq!(skipped(&output).len(), 4);
    let pauses = output
        .logs("WARN")
        .into_iter()
        .filter(|log| log.contains("Trying again"))
        .count();
    assert_eq!(pauses, 6, "{output}");
}

#[test]
fn a_stream_that_has_no_rows_for_longer_than_a_ping_takes_is_not_cut_off() {
    let fake = shop(json!({}), 300);
    fake.trigger(json!({"method": "block", "skip": 1, "run": ["stall", {"seconds": 50}]}));
    assert_eq!(fake.connector().read_all(EVENTS).integers("id"), ids(0..300));
    assert_eq!(fake.requests("ReadRows").len(), 1);
}
