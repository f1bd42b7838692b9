//! Finds the repositories and organizations that the config names.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tidemark_protocol::json::text;
use tidemark_protocol::{Error, Result};

use crate::api;
use crate::source::GitHub;

pub(crate) struct Repository {
    /// Unchanged by a rename, so it identifies the repository in the state.
    pub(crate) id: String,
    pub(crate) node_id: String,
    pub(crate) owner: String,
    pub(crate) name: String,
    pub(crate) default_branch: String,
    is_in_organization: bool,
    /// The full name in the config, if the repository has since been renamed.
    pub(crate) former_name: Option<String>,
    /// GitHub's object, as text because a `Value` takes several times the memory.
    json: String,
}

impl Repository {
    fn new(item: &Value) -> Self {
        let string = |value: &Value| text(value).to_owned();
        Self {
            id: item["id"].to_string(),
            node_id: string(&item["node_id"]),
            owner: string(&item["owner"]["login"]),
            name: string(&item["name"]),
            default_branch: string(&item["default_branch"]),
            is_in_organization: item["owner"]["type"] == "Organization",
            former_name: None,
            json: item.to_string(),
        }
    }

    pub(crate) fn full_name(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    /// The API path of a resource in this repository.
    pub(crate) fn path(&self, rest: &str) -> String {
        format!("repos/{}/{rest}", self.full_name())
    }

    pub(crate) fn item(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

pub(crate) struct Selection {
    pub(crate) repositories: Vec<Repository>,
    /// The logins of `org` and of the repositories' organizations.
    pub(crate) organizations: Vec<String>,
    /// An error for each configured prefix that matches no repository.
    pub(crate) unmatched: Vec<Error>,
    /// An error for each configured repository that GitHub refuses to show.
    pub(crate) refused: Vec<Error>,
}

impl GitHub {
    pub(crate) async fn selection(&self) -> Result<&Selection> {
        self.selection.get_or_try_init(|| self.select()).await
    }

    async fn select(&self) -> Result<Selection> {
        // Each organization with a prefix pattern is listed once.
        let mut repositories = Vec::new();
        let mut listed_orgs = BTreeSet::new();
        for pattern in &self.patterns {
            if pattern.is_prefix && listed_orgs.insert(pattern.owner.to_lowercase()) {
                let selected = self.selected_repositories_of(&pattern.owner).await;
                repositories.extend(
                    selected.map_err(|error| error.context(format!("Organization {}", pattern.owner)))?,
                );
            }
        }

        // A repository that no listing had is looked up by name.
        let (mut unmatched, mut refused) = (Vec::new(), Vec::new());
        for pattern in &self.patterns {
            if repositories
                .iter()
                .any(|repository| pattern.matches(&repository.owner, &repository.name))
            {
                continue;
            }
            let name = format!("{}/{}", pattern.owner, pattern.name);
            if pattern.is_prefix {
                unmatched.push(Error::config(format!(
                    "No repository matches {name}*, or the token may see none. Fix `repositories`, or the \
                     token's access."
                )));
                continue;
            }
            let request = api::resource(&self.client, &format!("repos/{name}"));
            let reply = self.client.call(&request).await?;
            if api::is_denied(&reply) {
                refused.push(self.client.refusal(&reply).context(format!("Repository {name}")));
                continue;
            }
            let mut repository = Repository::new(&self.client.parse(&reply)?);
            if !pattern.matches(&repository.owner, &repository.name) {
                log::warn!(
                    "{name} is now {}. Write that in `repositories`, as the old name may be taken again.",
                    repository.full_name()
                );
                repository.former_name = Some(name);
            }
            match repositories.iter_mut().find(|known| known.id == repository.id) {
                Some(known) => known.former_name = repository.former_name,
                None => repositories.push(repository),
            }
        }
        for problem in unmatched.iter().chain(&refused) {
            log::warn!("{problem}");
        }

        let organizations = self.organizations(&repositories, &listed_orgs);
        let mut ids = BTreeSet::new();
        repositories.retain(|repository| ids.insert(repository.id.clone()));
        Ok(Selection {
            repositories,
            organizations,
            unmatched,
            refused,
        })
    }

    /// Logins ignore case. GitHub's own capitalization is preferred to the config's.
    fn organizations(&self, repositories: &[Repository], listed_orgs: &BTreeSet<String>) -> Vec<String> {
        let owners = repositories
            .iter()
            .filter(|repository| repository.is_in_organization)
            .map(|repository| repository.owner.as_str());
        let mut logins = BTreeMap::new();
        for login in owners
            .chain(self.config.org())
            .chain(listed_orgs.iter().map(String::as_str))
        {
            logins
                .entry(login.to_lowercase())
                .or_insert_with(|| login.to_owned());
        }
        logins.into_values().collect()
    }

    async fn selected_repositories_of(&self, org: &str) -> Result<Vec<Repository>> {
        // Oldest first, so a new repository cannot push another onto a different page.
        let listing = api::listing(&self.client, &format!("orgs/{org}/repos"))
            .query("sort", "created")
            .query("direction", "asc");
        let mut repositories = Vec::new();
        let mut seen = BTreeSet::new();
        // A deletion during paging shifts a repository onto a page that was already read. The organization's
        // counts cannot reveal that, because they include repositories that the token may not see. So a
        // listing of several pages is read twice.
        for _ in 0..2 {
            let keep = |item: Value| {
                let is_new = seen.insert(item["id"].to_string());
                let is_selected = self.is_selected(text(&item["owner"]["login"]), text(&item["name"]));
                (is_new && is_selected).then(|| Repository::new(&item))
            };
            repositories.extend(self.client.list(listing.clone(), keep).await?);
            if seen.len() < api::PER_PAGE {
                break;
            }
        }
        Ok(repositories)
    }

    pub(crate) fn is_selected(&self, owner: &str, name: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(owner, name))
    }
}
