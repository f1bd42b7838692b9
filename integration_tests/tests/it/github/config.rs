//! Airbyte's configs, and what `check` says of faulty ones.

use integration_tests::Connector;
use integration_tests::fakes::github::{GitHub, Kind, TOKENS};
use serde_json::{Value, json};

use super::{numbers, populated, with_items};

fn connector(github: &GitHub, mut config: Value) -> Connector {
    config["api_url"] = format!("{}/", github.url()).into();
    Connector::new("source-github", config)
}

#[test]
fn airbytes_configs_are_accepted() {
    let github = with_items(Kind::Issue, 3);
    let (token, start) = (TOKENS[0], "2024-01-01T01:00:00Z");
    let personal = json!({"option_title": "PAT Credentials", "personal_access_token": token});
    let oauth = json!({"option_title": "OAuth Credentials", "access_token": token, "client_id": "app-id", "client_secret": "app-secret"});
    for config in [
        json!({"credentials": personal, "repositories": ["acme/shop"], "start_date": start, "max_waiting_time": 10, "num_workers": 4}),
        json!({"credentials": oauth, "repositories": ["ACME/*"], "start_date": start}),
        // A form leaves fields empty.
        json!({"access_token": "", "credentials": personal, "org": "", "repositories": ["acme/shop"], "start_date": start}),
    ] {
        let connector = connector(&github, config);
        assert_eq!(connector.check(), Ok(()), "{}", connector.config());
        assert_eq!(
            numbers(&connector.read_all("issues")),
            [2, 3],
            "{}",
            connector.config()
        );
        assert_eq!(connector.read_all("users").records().count(), 0);
    }
}

#[test]
fn repositories_of_several_owners_can_be_combined() {
    let github = GitHub::start();
    github.world().create("labs", "rocket");
    github.world().create("ann", "notes");
    let connector = github
        .connector()
        .with("repositories", vec!["labs/*", "ann/notes"]);
    assert_eq!(connector.read_all("repositories").integers("id"), [2, 3]);
}

#[test]
fn check_names_the_cause_and_the_remedy() {
    let github = GitHub::start();
    for (key, value, words) in [
        (
            "credentials",
            json!({"personal_access_token": "ghp_mistaken"}),
            ["Bad credentials", "`credentials`"],
        ),
        ("org", json!("nobody"), ["nobody", "`org`"]),
        (
            "repositories",
            json!(["acme/none", "acme/x*"]),
            ["acme/none", "acme/x*"],
        ),
    ] {
        let message = github.connector().with(key, value).check().unwrap_err();
        assert!(
            words.iter().all(|word| message.contains(word)) && !message.contains("ghp_"),
            "{message}"
        );
    }
}

#[test]
fn a_named_repository_that_is_missing_or_blocked_fails_the_stream_and_holds_up_no_other() {
    let github = with_items(Kind::Issue, 2);
    github
        .world()
        .gate
        .refusals
        .push(("acme/blocked", 451, "Repository access blocked"));
    let mut syncs = super::Syncs::new(github.connector(), "issues");
    syncs.set("repositories", vec!["acme/none", "acme/blocked", "acme/shop"]);
    let output = syncs.attempt();
    assert_eq!(numbers(&output), [1, 2]);
    output.assert_error("config_error", &["acme/none", "acme/blocked", "access blocked"]);

    // A prefix that matches nothing fails only a stream that has no other repository.
    syncs.set("repositories", vec!["acme/x*", "acme/shop"]);
    syncs.run().assert_warning(&["acme/x*"]);
    syncs.set("repositories", vec!["acme/x*"]);
    syncs.attempt().assert_error("config_error", &["acme/x*"]);
}

#[test]
fn an_enterprise_server_is_asked_for_the_version_that_it_has() {
    let github = populated();
    github.world().gate.is_enterprise = true;
    let connector = github
        .connector()
        .with("api_url", format!("{}/api/v3", github.url()));
    assert_eq!(
        connector.read_all("repositories").rows("repositories")[0]["has_downloads"],
        false
    );
    assert_eq!(connector.read_all("_assets").records().count(), 6);
}

#[test]
fn org_may_be_a_web_address() {
    let github = with_items(Kind::Issue, 1);
    let urns = |org: &str| {
        github
            .connector()
            .with("org", org)
            .read_all("_assets")
            .changes("_assets", "urn")
    };
    assert_eq!(urns("https://github.com/acme/"), urns("acme"));
}
