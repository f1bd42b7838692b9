//! A subject token from a program that the credentials file names.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use chrono::Utc;
use serde::Deserialize;
use tidemark_protocol::{Error, Result, Secret};
use tokio::process::Command;

use super::external::ExternalAccount;
use super::variable;

const OPT_IN: &str = "GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES";

#[derive(Deserialize)]
pub(super) struct Executable {
    command: String,
    timeout_millis: Option<u64>,
    /// Where the program caches its response. The program is not run while that response is valid.
    output_file: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Response {
    version: u32,
    success: bool,
    #[serde(alias = "saml_response")]
    id_token: Option<Secret>,
    expiration_time: Option<i64>,
    #[serde(default)]
    code: String,
    #[serde(default)]
    message: String,
}

impl Executable {
    pub(super) async fn subject_token(&self, account: &ExternalAccount) -> Result<Secret> {
        if variable(OPT_IN).as_deref() != Some("1") {
            return Err(Error::config(format!(
                "it names a program to run. To allow that, set {OPT_IN} to 1."
            )));
        }
        // A cached response with no expiry time could be of any age.
        if let Some(cached) = self.cached_response()
            && cached.expiration_time.is_some()
            && let Ok(token) = cached.token()
        {
            return Ok(token);
        }
        self.run(account).await?.token()
    }

    fn cached_response(&self) -> Option<Response> {
        let content = std::fs::read(self.output_file.as_ref()?).ok()?;
        serde_json::from_slice(&content).ok()
    }

    /// Runs the program. Errors never quote its raw output, which may hold a token.
    async fn run(&self, account: &ExternalAccount) -> Result<Response> {
        let words = shlex::split(&self.command).unwrap_or_default();
        let Some((program, arguments)) = words.split_first() else {
            return Err(Error::config(
                "its `command` is empty or has an unclosed quote. Fix it.",
            ));
        };
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
        command
            .env("GOOGLE_EXTERNAL_ACCOUNT_AUDIENCE", &account.audience)
            .env("GOOGLE_EXTERNAL_ACCOUNT_TOKEN_TYPE", &account.subject_token_type)
            .env("GOOGLE_EXTERNAL_ACCOUNT_INTERACTIVE", "0");
        if let Some(email) = account
            .service_account_impersonation_url
            .as_deref()
            .and_then(impersonated_email)
        {
            command.env("GOOGLE_EXTERNAL_ACCOUNT_IMPERSONATED_EMAIL", email);
        }
        if let Some(path) = &self.output_file {
            command.env("GOOGLE_EXTERNAL_ACCOUNT_OUTPUT_FILE", path);
        }

        let limit = Duration::from_millis(self.timeout_millis.unwrap_or(30_000).clamp(5_000, 120_000));
        let Ok(output) = tokio::time::timeout(limit, command.output()).await else {
            return Err(Error::config(format!(
                "{program} gave no token in {} s. Check that it asks for no input, or raise \
                 `timeout_millis`.",
                limit.as_secs()
            )));
        };
        let output = output.map_err(|error| {
            Error::config(format!("{program} cannot be run ({error}). Check `command`.")).with_cause(error)
        })?;
        let response = if output.stdout.is_empty() {
            self.cached_response()
        } else {
            serde_json::from_slice(&output.stdout).ok()
        };
        match response {
            // After a failing exit status, only a response that explains the failure is accepted.
            Some(response) if output.status.success() || !response.success => Ok(response),
            _ => Err(Error::config(format!(
                "{program} gave no valid response ({}). Run it by hand to see why.",
                output.status
            ))),
        }
    }
}

impl Response {
    fn token(self) -> Result<Secret> {
        let problem = if self.version != 1 {
            format!("answered in version {}, and only 1 is supported", self.version)
        } else if !self.success {
            format!(
                "failed with {}: {}",
                self.code,
                self.message.trim_end_matches('.')
            )
        } else if self
            .expiration_time
            .is_some_and(|end| end <= Utc::now().timestamp())
        {
            "gave a token that has expired".to_owned()
        } else if let Some(token) = self.id_token {
            return Ok(token);
        } else {
            "gave neither `id_token` nor `saml_response`".to_owned()
        };
        Err(Error::config(format!(
            "its program {problem}. Check that program."
        )))
    }
}

fn impersonated_email(url: &str) -> Option<&str> {
    url.rsplit('/').next()?.strip_suffix(":generateAccessToken")
}
