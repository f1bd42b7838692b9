//! Each kind of default credentials. Every address in them is the fake's, the metadata servers' too.

use std::fs;

use tempfile::TempDir;

use super::credentials::assert_no_secret;
use super::*;

const ACCOUNT: &str = "loader@acme.example";
const SUBJECT_TOKEN: &str = "subject-s3cret";
const JWT: &str = "urn:ietf:params:oauth:token-type:jwt";

/// A fake, and a folder that stands for gcloud's.
struct Machine {
    fake: Fake,
    folder: TempDir,
}

impl Machine {
    fn new() -> Self {
        let fake = Fake::start_tls();
        fake.table(EVENTS, described(json!({})), events(0..3));
        Self {
            fake,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    fn write(&self, name: &str, content: impl ToString) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, content.to_string()).unwrap();
        path.to_str().unwrap().to_owned()
    }

    fn without_file(&self) -> Connector {
        (self.fake.connector().with("use_default_credentials", true))
            .with_env("CLOUDSDK_CONFIG", self.folder.path().to_str().unwrap())
            .with_env(
                "GCE_METADATA_HOST",
                self.fake.metadata_url("").trim_start_matches("http://"),
            )
    }

    fn with_file(&self, credentials: &Value) -> Connector {
        self.without_file().with_env(
            "GOOGLE_APPLICATION_CREDENTIALS",
            &self.write("named.json", credentials),
        )
    }

    fn user(&self) -> Value {
        json!({"type": "authorized_user", "client_id": "client", "client_secret": "client-s3cret",
            "refresh_token": "refresh-s3cret", "token_uri": self.fake.token_uri()})
    }

    fn external(&self, token_type: &str, source: Value) -> Value {
        json!({"type": "external_account", "audience": "//iam.example/pools/p/providers/q",
            "subject_token_type": token_type, "token_url": self.fake.login_url("/sts"), "credential_source": source})
    }

    fn impersonation_url(&self) -> String {
        self.fake
            .login_url(&format!("/serviceAccounts/{ACCOUNT}:generateAccessToken"))
    }

    /// Requires a whole read while no other principal has a role.
    #[track_caller]
    fn assert_reads_as(&self, connector: &Connector, principal: &str) {
        self.fake.configure(json!({"only_principal": principal}));
        let output = connector.read_all(EVENTS);
        assert_eq!((output.integers("id"), output.logs("WARN")), (ids(0..3), vec![]));
        assert_no_secret(&output);
    }
}

#[track_caller]
fn assert_refused(connector: &Connector, words: &[&str]) {
    let output = connector.run_with_config(&["discover"]);
    output.assert_error("config_error", words);
    assert_no_secret(&output);
}

#[test]
fn the_metadata_server_is_asked_unless_gcloud_has_a_login() {
    let machine = Machine::new();
    machine.assert_reads_as(&machine.without_file(), "machine");
    // Some editors on Windows add a byte-order mark.
    machine.write(
        "application_default_credentials.json",
        format!("\u{feff}{}", machine.user()),
    );
    machine.assert_reads_as(&machine.without_file(), "user");
}

#[test]
fn a_user_of_a_workforce_pool_logs_in_and_a_revoked_one_is_told_what_to_run() {
    let machine = Machine::new();
    let mut user = json!({"type": "external_account_authorized_user", "client_id": "client",
        "client_secret": "client-s3cret", "refresh_token": "refresh-s3cret", "token_url": machine.fake.login_url("/sts")});
    machine.assert_reads_as(&machine.with_file(&user), "federated");
    user["refresh_token"] = json!("revoked-s3cret");
    assert_refused(
        &machine.with_file(&user),
        &["invalid_grant", "application-default login"],
    );
}

#[test]
fn a_user_or_a_service_account_impersonates_another_account() {
    let machine = Machine::new();
    for source in [machine.user(), machine.fake.service_account_key()] {
        let connector = machine.with_file(
            &json!({"type": "impersonated_service_account", "delegates": ["middle"],
            "service_account_impersonation_url": machine.impersonation_url(), "source_credentials": source}),
        );
        machine.assert_reads_as(&connector, ACCOUNT);
        machine.fake.fail("generateAccessToken", 1, "accessDenied");
        assert_refused(&connector, &["Service Account Token Creator"]);
    }
    assert_eq!(
        sent(&machine.fake, "generateAccessToken", "/delegates/0")[0],
        "middle"
    );
}

#[test]
fn a_subject_token_comes_from_a_file_or_a_url_as_text_or_in_json() {
    let machine = Machine::new();
    let format = json!({"type": "json", "subject_token_field_name": "access_token"});
    let document = machine.write("token.json", json!({"access_token": SUBJECT_TOKEN}));
    for source in [
        json!({"file": document, "format": format}),
        json!({"file": machine.write("token", format!("{SUBJECT_TOKEN}\n"))}),
        json!({"url": machine.fake.metadata_url("/identity"), "headers": {"Metadata": "True"}, "format": format}),
    ] {
        machine.assert_reads_as(&machine.with_file(&machine.external(JWT, source)), "federated");
    }
    let mistaken =
        json!({"file": document, "format": {"type": "json", "subject_token_field_name": "id_token"}});
    assert_refused(
        &machine.with_file(&machine.external(JWT, mistaken)),
        &["`id_token`", "`format`"],
    );
}

#[test]
fn an_aws_role_signs_its_login_with_keys_from_the_metadata_service_or_the_environment() {
    let machine = Machine::new();
    let aws = |source: Value| {
        let mut file = machine.external("urn:ietf:params:aws:token-type:aws4_request", source);
        file["credential_source"]["environment_id"] = json!("aws1");
        // It is signed, and never requested.
        file["credential_source"]["regional_cred_verification_url"] =
            json!("https://sts.{region}.example?Version=2011-06-15&Action=GetCallerIdentity");
        file["service_account_impersonation_url"] = json!(machine.impersonation_url());
        machine.with_file(&file)
    };
    let on_instance = aws(json!({
        "region_url": machine.fake.metadata_url("/latest/meta-data/placement/availability-zone"),
        "url": machine.fake.metadata_url("/latest/meta-data/iam/security-credentials"),
        "imdsv2_session_token_url": machine.fake.metadata_url("/latest/api/token"),
    }));
    machine.assert_reads_as(&on_instance, ACCOUNT);

    let with_secret = |secret: &str| {
        (aws(json!({}))
            .with_env("AWS_REGION", "eu-west-1")
            .with_env("AWS_ACCESS_KEY_ID", "ASIAROLE"))
        .with_env("AWS_SECRET_ACCESS_KEY", secret)
        .with_env("AWS_SESSION_TOKEN", "session/s3cret+=")
    };
    machine.assert_reads_as(&with_secret("aws-s3cret"), ACCOUNT);
    assert_refused(&with_secret("other-s3cret"), &["invalid_grant", "identity pool"]);
}

#[test]
fn a_program_is_run_for_a_subject_token_only_where_that_is_allowed() {
    let machine = Machine::new();
    let (runs, saved) = (machine.write("runs", ""), machine.write("saved.json", ""));
    let script = machine.write(
        "get token.sh",
        format!(r#"echo "$GOOGLE_EXTERNAL_ACCOUNT_AUDIENCE" >> {runs}; /bin/cat "$1""#),
    );
    let response = |end: i64| json!({"version": 1, "success": true, "token_type": JWT, "id_token": SUBJECT_TOKEN, "expiration_time": end});
    let (future, printed) = (
        chrono::Utc::now().timestamp() + 3600,
        machine.write("printed.json", ""),
    );
    let executable = json!({"command": format!("/bin/sh '{script}' {printed}"), "output_file": saved});
    let connector = machine.with_file(&machine.external(JWT, json!({"executable": executable})));
    assert_refused(&connector, &["GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES"]);
    let connector = connector.with_env("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES", "1");

    machine.write("saved.json", response(future));
    machine.assert_reads_as(&connector, "federated");
    assert_eq!(fs::read_to_string(&runs).unwrap(), "");

    machine.write("saved.json", response(1));
    machine.write("printed.json", response(future));
    machine.assert_reads_as(&connector, "federated");
    assert!(
        fs::read_to_string(&runs)
            .unwrap()
            .starts_with("//iam.example/pools/p/providers/q\n")
    );

    let failure = json!({"version": 1, "success": false, "code": "401", "message": "Log in first."});
    for (output, words) in [
        (failure.to_string(), "401: Log in first"),
        (response(1).to_string(), "expired"),
        (SUBJECT_TOKEN.to_owned(), "no valid response"),
    ] {
        machine.write("printed.json", output);
        assert_refused(&connector, &[words]);
    }
}

#[test]
fn a_config_can_hold_no_credentials_but_a_key() {
    let machine = Machine::new();
    let file = machine.external(JWT, json!({"file": machine.write("token", SUBJECT_TOKEN)}));
    let connector = machine
        .fake
        .connector()
        .with("credentials_json", file.to_string());
    assert_refused(
        &connector,
        &["not a service account's key", "`use_default_credentials`"],
    );
    assert_eq!(machine.fake.requests(""), [Value::Null; 0]);
}
