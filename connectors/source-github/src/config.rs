//! The config. Doc comments on its fields appear in Airbyte's form.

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
    // The next three keys are declared only to be refused. As unknown keys they would be ignored, and the
    // sync would use another token or read other repositories or branches.
    /// Not supported. Use credentials.
    #[schemars(title = "Access token", extend("group" = "advanced", "airbyte_hidden" = true))]
    access_token: Option<Secret>,
    /// Not supported. Use repositories.
    #[schemars(title = "Repository", extend("group" = "advanced", "airbyte_hidden" = true))]
    repository: Option<String>,
    /// Not supported. Use branches.
    #[schemars(title = "Branch", extend("group" = "advanced", "airbyte_hidden" = true))]
    branch: Option<String>,
    /// Has no effect.
    #[serde(rename = "num_workers")]
    #[schemars(title = "Workers", extend("group" = "advanced", "airbyte_hidden" = true, "no_effect" = true))]
    _workers: Option<i64>,
}

// A struct rather than a tagged enum, because Airbyte's configs may omit the tag.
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

/// Matches one repository, or all of an organization's repositories whose names start with a prefix.
pub(crate) struct RepositoryPattern {
    pub(crate) owner: String,
    pub(crate) name: String,
    pub(crate) is_prefix: bool,
}

impl RepositoryPattern {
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
        let full_name = text
            .trim_start_matches("https://github.com/")
            .trim_end_matches('/')
            .trim_end_matches(".git");
        let (owner, name) = full_name.split_once('/').unwrap_or_default();
        let is_prefix = name.ends_with('*');
        let name = name.strip_suffix('*').unwrap_or(name);
        let has_valid_characters = |word: &str| {
            word.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        // Names become URL segments, so `.` and `..` are refused.
        let is_name = |word: &str| has_valid_characters(word) && !word.trim_matches('.').is_empty();
        let is_valid = if is_prefix {
            has_valid_characters(name)
        } else {
            is_name(name)
        };
        if !is_name(owner) || !is_valid {
            return Err(Error::config(format!(
                "`{text}` in `repositories` or `org` names no repositories. Write owner/name, organization/* \
                 or organization/prefix*."
            )));
        }
        Ok(Self {
            owner: owner.to_owned(),
            name: name.to_owned(),
            is_prefix,
        })
    }
}

impl Config {
    pub(crate) fn org(&self) -> Option<&str> {
        non_empty(self.org.as_deref()).map(|org| {
            org.trim_start_matches("https://github.com/")
                .trim_end_matches('/')
        })
    }

    pub(crate) fn api_url(&self) -> &str {
        non_empty(self.api_url.as_deref()).unwrap_or("https://api.github.com")
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let mut problems = Vec::new();
        if self.access_token.is_some() {
            problems.push(Error::config(
                "`access_token` is not supported at the top level. Move it into `credentials`.",
            ));
        }
        // Airbyte leaves these two beside the lists when it migrates a config.
        if self.repository.is_some() && self.repositories.is_empty() {
            problems.push(Error::config(
                "`repository` is not supported. List its entries in `repositories`.",
            ));
        }
        if self.branch.is_some() && self.branches.is_empty() {
            problems.push(Error::config(
                "`branch` is not supported. List its entries in `branches`.",
            ));
        }
        for entry in &self.branches {
            if entry.matches('/').count() < 2 {
                problems.push(Error::config(format!(
                    "`{entry}` in `branches` names no branch. Write owner/name/branch."
                )));
            }
        }
        Error::require_none(problems)
    }

    /// The `Authorization` header for each token.
    pub(crate) fn tokens(&self) -> Result<Vec<Secret>> {
        let Credentials {
            access_token,
            personal_access_token,
            ..
        } = &self.credentials;
        let joined = [access_token, personal_access_token]
            .into_iter()
            .find_map(|token| non_empty(token.as_ref().map(Secret::expose)))
            .unwrap_or_default();
        let tokens: Vec<_> = joined
            .split(',')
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

    pub(crate) fn patterns(&self) -> Result<Vec<RepositoryPattern>> {
        // `org` is validated even if `repositories` is set, because its teams and users are still read.
        let whole_org = self
            .org()
            .map(|org| RepositoryPattern::parse(&format!("{org}/*")))
            .transpose()?;
        if !self.repositories.is_empty() {
            return self
                .repositories
                .iter()
                .map(|text| RepositoryPattern::parse(text))
                .collect();
        }
        match whole_org {
            Some(pattern) => Ok(vec![pattern]),
            None => Err(Error::config(
                "There is nothing to read. Set `org`, or list `repositories`.",
            )),
        }
    }

    /// The configured branches of a repository, which may be listed under any of `full_names`.
    pub(crate) fn branches_of(&self, full_names: &[&str]) -> Vec<&str> {
        let mut branches = Vec::new();
        for entry in &self.branches {
            if let Some((slash, _)) = entry.match_indices('/').nth(1)
                && full_names
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(&entry[..slash]))
            {
                branches.push(&entry[slash + 1..]);
            }
        }
        branches
    }
}

/// Airbyte's form sends an unset field as an empty string.
fn non_empty(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}
