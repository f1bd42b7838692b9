//! Logins, rate limits, faults, and where the token may go.

use std::collections::BTreeSet;

use chrono::Utc;
use integration_tests::fakes::confluence::{Confluence, TOKEN};

use super::{Syncs, ids};

#[test]
fn a_bad_token_is_refused_also_by_a_public_site() {
    for is_public in [false, true] {
        let confluence = Confluence::with_pages(1);
        confluence.site().is_public = is_public;
        let message = confluence
            .connector()
            .with("api_token", "mistaken")
            .check()
            .unwrap_err();
        assert!(
            message.contains("`api_token`") && !message.contains("mistaken"),
            "{message}"
        );
    }
}

#[test]
fn a_token_revoked_on_a_public_site_fails_the_run_and_loses_no_page() {
    for (stream, request, records) in [
        ("pages", "cursor=", 60),
        ("pages", "/pages/5?", 60),
        ("_assets", "/pages?", 62),
        ("_assets", "/pages/5?", 62),
    ] {
        let confluence = Confluence::with_pages(60);
        let mut syncs = Syncs::new(&confluence, stream);
        confluence.site().page_size = Some(30);
        confluence.site().before(request, |site| {
            (site.is_token_revoked, site.is_public) = (true, true)
        });
        let failed = syncs.spawn().finish();
        failed.assert_error("config_error", &["anonymous", "`api_token`"]);

        confluence.site().is_token_revoked = false;
        syncs.state = (!failed.payloads("state").is_empty()).then(|| failed.state());
        let retried = syncs.run();
        let key = if stream == "pages" { "id" } else { "urn" };
        let keys: BTreeSet<_> = failed
            .records()
            .chain(retried.records())
            .map(|record| record.raw(key))
            .collect();
        assert_eq!(keys.len(), records, "{stream} at {request}");
    }
}

#[test]
fn paging_keeps_the_gateways_prefix() {
    let confluence = Confluence::with_pages(3);
    confluence.site().gateway = "/ex/confluence/cloud-id";
    confluence.site().page_size = Some(2);
    for ending in ["", "/wiki/"] {
        let address = format!("{}/ex/confluence/cloud-id{ending}", confluence.url());
        assert_eq!(
            ids(&confluence.connector().with("api_url", address).read_all("pages")),
            [1, 2, 3]
        );
    }
}

#[test]
fn the_domain_name_may_be_an_address_from_the_browser() {
    let confluence = Confluence::with_pages(1);
    let connector = confluence
        .connector()
        .with("domain_name", format!("{}/wiki/spaces/ENG", confluence.url()));
    assert_eq!(connector.with("api_url", None::<String>).check(), Ok(()));
}

#[test]
fn retry_after_is_waited_out_and_reported() {
    for (stream, request, records) in [("pages", "/pages?", 2), ("_assets", "/pages/1?", 4)] {
        let confluence = Confluence::with_pages(2);
        let mut syncs = Syncs::new(&confluence, stream);
        confluence.site().refuse(
            request,
            429,
            "Retry-After: 1\r\nRateLimit-Reason: confluence-quota-tenant-based",
        );
        let start = Utc::now().timestamp_millis();
        let output = syncs.run();
        assert_eq!(output.records().count(), records);

        let statuses = output.traces("stream_status");
        let status = statuses
            .iter()
            .find(|status| status["reasons"][0]["type"] == "RATE_LIMITED")
            .expect("a report");
        assert_eq!(
            [&status["stream_descriptor"]["name"], &status["status"]],
            [stream, "RUNNING"]
        );
        let reset = status["reasons"][0]["rate_limited"]["quota_reset"]
            .as_i64()
            .unwrap();
        assert!(
            (start + 1000..=Utc::now().timestamp_millis()).contains(&reset),
            "{status}"
        );
    }
}

#[test]
fn a_limit_that_outlasts_the_quotas_is_left_to_the_next_run() {
    let confluence = Confluence::with_pages(1);
    confluence.site().refuse("/pages?", 429, "Retry-After: 86400");
    Syncs::new(&confluence, "pages")
        .spawn()
        .finish()
        .assert_error("transient_error", &["429"]);
}

#[test]
fn a_transient_error_is_retried() {
    let confluence = Confluence::with_pages(2);
    confluence.site().refuse("/pages?", 503, "Retry-After: 0");
    confluence
        .site()
        .refuse("/pages/1?", 500, "Content-Type: text/html");
    assert_eq!(Syncs::new(&confluence, "pages").ids(), [1, 2]);
}

#[test]
fn a_redirect_takes_no_token_to_another_host() {
    let (confluence, other) = (Confluence::with_pages(1), Confluence::with_pages(1));
    let syncs = Syncs::new(&confluence, "pages");
    for request in ["/user/current", "/pages?", "/pages/1?"] {
        confluence.site().refuse(
            request,
            307,
            &format!("Location: {}/wiki/api/v2/pages", other.url()),
        );
        let output = syncs.spawn().finish();
        output.assert_error("config_error", &["redirect", "`api_url`"]);
        assert!(!output.stdout.contains(TOKEN));
    }
    assert_eq!(other.site().targets, super::NOTHING);
}

#[test]
fn a_next_link_takes_no_token_to_another_host() {
    let (confluence, other) = (Confluence::with_pages(3), Confluence::with_pages(3));
    confluence.site().link_origin = other.url();
    confluence.site().page_size = Some(1);
    assert_eq!(Syncs::new(&confluence, "pages").ids(), [1, 2, 3]);
    assert_eq!(Syncs::new(&confluence, "_assets").changes().len(), 5);
    assert_eq!(other.site().targets, super::NOTHING);
}
