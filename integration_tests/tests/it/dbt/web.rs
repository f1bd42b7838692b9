//! Files behind a web address.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use integration_tests::fakes::dbt_site::Site;
use integration_tests::servers::dbt::{ASSETS, artifact};
use serde_json::json;

use super::{EDITS, assert_idle, changes, synced};

const TOKEN: &str = "s3cr3t-t0ken";

#[test]
fn both_files_are_fetched_with_the_token_and_the_query() {
    let (site, connector) = Site::start();
    let address = |name| format!("{}/{name}.json?signature=a%2Fb", site.url());
    let connector = connector
        .with("manifest", address("manifest"))
        .with("catalog", address("catalog"));
    let output = connector.with("token", TOKEN).read_all("_assets");
    assert!(
        output.stdout.contains("is_gift") && !output.stdout.contains(TOKEN),
        "{output}"
    );
    for request in &site.state().requests {
        assert_eq!(request.header("authorization"), Some(&*format!("Bearer {TOKEN}")));
        assert!(request.target.ends_with(".json?signature=a%2Fb"), "{request:?}");
    }
}

#[test]
fn without_an_etag_the_nodes_are_compared() {
    let (site, connector) = Site::start();
    let mut follower = synced(connector);
    site.state().manifest = artifact("parsed_again").to_owned();
    assert_idle(&mut follower);
    site.state().manifest = artifact("edited").to_owned();
    assert_eq!(changes(&follower.sync()), EDITS);
}

#[test]
fn while_the_etag_stays_only_the_start_of_the_file_is_read() {
    let (site, connector) = Site::start();
    site.state().etag = Some("1");
    let mut follower = synced(connector);
    // Reading the truncated file to its end would be an error.
    site.state().manifest.truncate(5_000);
    assert_idle(&mut follower);

    site.state().etag = Some("2");
    follower.read().assert_error("config_error", &["ends too soon"]);
    site.state().manifest = artifact("edited").to_owned();
    assert_eq!(changes(&follower.sync()), EDITS);
}

#[test]
fn a_rate_limit_is_waited_out_and_reported() {
    let (site, connector) = Site::start();
    let streams = [connector.discover().by_own_cursor("_assets")];
    let refuse = |served, seconds| {
        let mut state = site.state();
        state.limit = Some((state.requests.len() + served, seconds));
    };
    refuse(1, 1);
    let output = connector.read(&streams, None).success();
    let statuses = output.traces("stream_status");
    let reason = statuses
        .iter()
        .find_map(|status| status.pointer("/reasons/0"))
        .expect("a reason");
    assert_eq!(
        (&reason["type"], output.records().count()),
        (&json!("RATE_LIMITED"), ASSETS)
    );
    let reset = reason["rate_limited"]["quota_reset"].as_i64().unwrap();
    assert!(
        output.records().all(|record| record.emitted_at >= reset),
        "it did not wait"
    );

    // The stream has not started yet, so it has no status.
    refuse(0, 1);
    connector.read(&streams, None).success().assert_warning(&["429"]);
    refuse(1, 3_600);
    connector
        .read(&streams, None)
        .assert_error("transient_error", &["429"]);
}

#[test]
fn a_redirect_never_takes_the_token_to_another_host() {
    let ((site, connector), (other, elsewhere)) = (Site::start(), Site::start());
    let connector = connector.with("manifest", format!("{}/moved", site.url()));
    let with_token = connector.clone().with("token", TOKEN);
    site.state().location = "/manifest.json".to_owned();
    assert_eq!(with_token.check(), Ok(()));

    site.state().location = elsewhere.config()["manifest"].as_str().unwrap().to_owned();
    assert!(with_token.check().unwrap_err().contains("is not followed"));
    assert_eq!(other.state().requests.len(), 0);
    assert_eq!(connector.read_all("_assets").records().count(), ASSETS);
}

#[test]
fn a_refusal_deletes_nothing_and_shows_no_secret() {
    let (site, connector) = Site::start();
    let mut follower = synced(connector.clone());
    for (place, cause) in [(site.url(), "404"), ("no-scheme".to_owned(), "cannot be read")] {
        let address = format!("{place}/gone.json?signature={TOKEN}");
        follower.connector = connector.clone().with("manifest", address).with("token", TOKEN);
        let output = follower.read();
        output.assert_error("config_error", &["`manifest`", cause]);
        assert!(
            output.records().count() == 0 && !output.stdout.contains(TOKEN),
            "{output}"
        );
    }
}

#[test]
fn a_download_that_breaks_off_is_transient_and_deletes_nothing() {
    let (_site, connector) = Site::start();
    let mut follower = synced(connector.clone());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    follower.connector = connector.with("manifest", format!("http://{}/", listener.local_addr().unwrap()));
    thread::spawn(move || {
        let (mut connection, text) = (listener.accept().unwrap().0, artifact("edited"));
        BufReader::new(&connection)
            .lines()
            .map_while(Result::ok)
            .find(String::is_empty);
        write!(
            connection,
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{}",
            text.len(),
            &text[..5_000]
        )
        .unwrap();
    });
    let output = follower.read();
    output.assert_error("transient_error", &["`manifest`", "broke off"]);
    assert_eq!(output.records().count(), 0);
}
