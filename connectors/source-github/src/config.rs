//! The connector's settings. Doc comments here are the descriptions in Airbyte's form.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::{Error, Result, Secret};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {
    /// A token that may read the repositories, and for teams and users the organization.
    #[serde(default)]
    #[schemars(title = "Authentication", extend("group" = "db", "always_show" = true))]
    credentials: Credentials,
    /// An organization. Unless repositories are listed, all of its own are read.
    #[schemars(title = "Organization", extend("group" = "db", "always_show" = true))]
    org: Option<String>,
    /// Each as owner/name, organization/* or organization/prefix*.
    #[serde(default)]
    #[schemars(title = "Repositories", extend("group" = "db", "always_show" = true))]
    repositories: Vec<String>,
    /// The branches whose commits are read, each as owner/name/branch. The default is each repository's default branch.
    #[serde(default)]
    #[schemars(title = "Branches", extend("group" = "sync"))]
    branches: Vec<String>,
    /// The files that are assets.
    #[serde(default)]
    #[schemars(title = "Documents", extend("group" = "sync"))]
    pub(crate) docs: Docs,
    /// Where the API is. The default is https://api.github.com.
    #[schemars(title = "API URL", extend("group" = "advanced", "examples" = ["https://github.example.com/api/v3"]))]
    api_url: Option<String>,
    /// How many minutes a request may wait for rate limits. The default is 120.
    #[schemars(title = "Longest wait", range(min = 1), extend("group" = "advanced"))]
    pub(crate) max_waiting_time: Option<u16>,
    /// The token, as older configs have it.
    #[schemars(title = "Access token", extend("group" = "advanced", "airbyte_hidden" = true))]
    access_token: Option<Secret>,
    /// The repositories, as older configs have them.
    #[schemars(title = "Repository", extend("group" = "advanced", "airbyte_hidden" = true))]
    repository: Option<String>,
    /// The branches, as older configs have them.
    #[schemars(title = "Branch", extend("group" = "advanced", "airbyte_hidden" = true))]
    branch: Option<String>,
    /// Has no effect.
    #[serde(rename = "num_workers")]
    #[schemars(title = "Workers", extend("group" = "advanced", "airbyte_hidden" = true, "no_effect" = true))]
    _workers: Option<i64>,
}

// Not a choice between two forms, since Airbyte's configs need not say which they have.
#[derive(Default, Deserialize, JsonSchema)]
struct Credentials {
    /// Several can be joined by commas. The next is used when one has reached its limit.
    #[schemars(title = "Personal access token", extend("always_show" = true))]
    personal_access_token: Option<Secret>,
    /// A token from OAuth, or of an app's installation.
    #[schemars(title = "Access token")]
    access_token: Option<Secret>,
    /// Has no effect.
    #[serde(rename = "option_title")]
    #[schemars(title = "Kind", extend("airbyte_hidden" = true, "no_effect" = true))]
    _kind: Option<String>,
    /// Has no effect.
    #[serde(rename = "client_id")]
    #[schemars(title = "Client ID", extend("airbyte_hidden" = true, "no_effect" = true))]
    _client_id: Option<Secret>,
    /// Has no effect.
    #[serde(rename = "client_secret")]
    #[schemars(title = "Client secret", extend("airbyte_hidden" = true, "no_effect" = true))]
    _client_secret: Option<Secret>,
}

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Docs {
    /// The names of the repositories to look in. An empty list means all.
    #[serde(default)]
    #[schemars(title = "Repositories")]
    pub(crate) repos: Vec<String>,
    /// The folders to look in, with all below them. The default is docs, and an empty list means none.
    #[schemars(title = "Folders")]
    pub(crate) paths: Option<Vec<String>>,
    /// A glob for the files' names. The default is *.md.
    #[schemars(title = "Pattern")]
    pub(crate) pattern: Option<String>,
}

/// One repository, or those of an organization whose names start alike.
pub(crate) struct Pattern {
    pub(crate) owner: String,
    pub(crate) name: String,
    pub(crate) is_prefix: bool,
}

impl Pattern {
    pub(crate) fn matches(&self, owner: &str, name: &str) -> bool {
        let name = if self.is_prefix {
            name.get(..self.name.len())
        } else {
            Some(name)
        };
        self.owner.eq_ignore_ascii_case(owner)
            && name.is_some_and(|name| self.name.eq_ignore_ascii_case(name))
    }

    fn parse(text: &str) -> Result<Self> {
        let bare = text
            .trim_start_matches("https://github.com/")
            .trim_end_matches('/')
            .trim_end_matches(".git");
        let (owner, name) = bare.split_once('/').unwrap_or_default();
        let (name, is_prefix) = name
            .strip_suffix('*')
            .map_or((name, false), |prefix| (prefix, true));
        let is_word = |word: &str| {
            word.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        let is_name = |word: &str| is_word(word) && !word.trim_matches('.').is_empty();
        if is_name(owner) && if is_prefix { is_word(name) } else { is_name(name) } {
            return Ok(Self {
                owner: owner.to_owned(),
                name: name.to_owned(),
                is_prefix,
            });
        }
        Err(Error::config(format!(
            "`{text}` in `repositories` or `org` names no repositories. Write owner/name, organization/* or organization/prefix*."
        )))
    }
}

impl Config {
    pub(crate) fn org(&self) -> Option<&str> {
        filled(self.org.as_deref()).map(|org| {
            org.trim_start_matches("https://github.com/")
                .trim_end_matches('/')
        })
    }

    pub(crate) fn api_url(&self) -> &str {
        filled(self.api_url.as_deref()).unwrap_or("https://api.github.com")
    }

    pub(crate) fn tokens(&self) -> Result<Vec<Secret>> {
        let given = [
            &self.access_token,
            &self.credentials.access_token,
            &self.credentials.personal_access_token,
        ];
        let tokens = given
            .into_iter()
            .find_map(|tokens| filled(tokens.as_ref().map(Secret::expose)));
        let tokens = tokens.into_iter().flat_map(|tokens| tokens.split(','));
        let tokens: Vec<_> = tokens
            .filter(|token| !token.trim().is_empty())
            .map(tidemark_http::bearer)
            .collect();
        if tokens.is_empty() {
            return Err(Error::config(
                r#"`credentials` has no token. Set it to {"personal_access_token": "…"}."#,
            ));
        }
        Ok(tokens)
    }

    pub(crate) fn patterns(&self) -> Result<Vec<Pattern>> {
        if let Some(text) = listed(&self.branches, &self.branch)
            .into_iter()
            .find(|text| text.matches('/').count() < 2)
        {
            return Err(Error::config(format!(
                "`{text}` in `branches` names no branch. Write owner/name/branch."
            )));
        }
        let whole = self
            .org()
            .map(|org| Pattern::parse(&format!("{org}/*")))
            .transpose()?;
        match (listed(&self.repositories, &self.repository).as_slice(), whole) {
            ([], Some(whole)) => Ok(vec![whole]),
            ([], None) => Err(Error::config(
                "Nothing is named to read. Set `org`, or list `repositories`.",
            )),
            (texts, _) => texts.iter().map(|text| Pattern::parse(text)).collect(),
        }
    }

    /// The branches that are named for a repository, under any of its full names.
    pub(crate) fn branches_of(&self, names: &[&str]) -> Vec<&str> {
        let named = listed(&self.branches, &self.branch)
            .into_iter()
            .filter_map(|text| {
                let (end, _) = text.match_indices('/').nth(1)?;
                names
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(&text[..end]))
                    .then(|| &text[end + 1..])
            });
        named.collect()
    }
}

/// A form gives a field that was left alone as empty text.
fn filled(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}

fn listed<'a>(list: &'a [String], older: &'a Option<String>) -> Vec<&'a str> {
    match list {
        [] => older.iter().flat_map(|text| text.split_whitespace()).collect(),
        list => list.iter().map(String::as_str).collect(),
    }
}
