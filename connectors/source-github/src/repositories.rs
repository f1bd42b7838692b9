//! Finds the repositories and organizations that the config names.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tidemark_protocol::{Error, Result};

use crate::api::{self, text};
use crate::source::GitHub;

pub(crate) struct Repository {
    /// It survives a rename, and so names the repository in the state.
    pub(crate) id: String,
    pub(crate) node_id: String,
    pub(crate) owner: String,
    pub(crate) name: String,
    pub(crate) default_branch: String,
    /// The full name that the config gives it, if that is one from before a rename.
    pub(crate) former_name: Option<String>,
    /// As text, which takes a fraction of the memory.
    json: String,
}

impl Repository {
    fn new(item: &Value) -> Self {
        let own = |value: &Value| text(value).to_owned();
        Self {
            id: item["id"].to_string(),
            node_id: own(&item["node_id"]),
            owner: own(&item["owner"]["login"]),
            name: own(&item["name"]),
            default_branch: own(&item["default_branch"]),
            former_name: None,
            json: item.to_string(),
        }
    }

    pub(crate) fn full_name(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    /// The path of a resource below it.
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
    /// One for each prefix in the config that matches nothing.
    pub(crate) unmatched: Vec<Error>,
    /// One for each repository that the config names and GitHub refuses.
    pub(crate) refused: Vec<Error>,
}

impl GitHub {
    pub(crate) async fn selection(&self) -> Result<&Selection> {
        self.selection.get_or_try_init(|| self.select()).await
    }

    async fn select(&self) -> Result<Selection> {
        let (mut repositories, mut logins, mut listed) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
        let mut keep = |item: &Value| {
            if item["owner"]["type"] == "Organization" {
                logins.insert(
                    text(&item["owner"]["login"]).to_lowercase(),
                    text(&item["owner"]["login"]).to_owned(),
                );
            }
            Repository::new(item)
        };
        for pattern in self
            .patterns
            .iter()
            .filter(|pattern| pattern.is_prefix && listed.insert(pattern.owner.to_lowercase()))
        {
            let wanted = |item: Value| {
                self.is_selected(text(&item["owner"]["login"]), text(&item["name"]))
                    .then(|| keep(&item))
            };
            let found = self.repositories_of(&pattern.owner, wanted).await;
            repositories
                .extend(found.map_err(|error| error.context(format!("Organization {}", pattern.owner)))?);
        }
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
                    "No repository matches {name}*, or the token may see none. Mend `repositories`, or the token's access."
                )));
                continue;
            }
            let reply = self
                .client
                .call(&api::resource(&self.client, &format!("repos/{name}")))
                .await?;
            if api::is_denied(&reply) {
                refused.push(self.client.refusal(&reply).context(format!("Repository {name}")));
                continue;
            }
            let mut repository = keep(&self.client.parse(&reply)?);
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
        unmatched
            .iter()
            .chain(&refused)
            .for_each(|problem| log::warn!("{problem}"));
        let mut ids = BTreeSet::new();
        repositories.retain(|repository| ids.insert(repository.id.clone()));
        for org in self
            .config
            .org()
            .into_iter()
            .chain(listed.iter().map(String::as_str))
        {
            logins.entry(org.to_lowercase()).or_insert_with(|| org.to_owned());
        }
        Ok(Selection {
            repositories,
            organizations: logins.into_values().collect(),
            unmatched,
            refused,
        })
    }

    /// What `keep` makes of each of an organization's repositories.
    async fn repositories_of(
        &self,
        org: &str,
        mut keep: impl FnMut(Value) -> Option<Repository>,
    ) -> Result<Vec<Repository>> {
        // In this order a new repository moves no other to another page.
        let listing = api::listing(&self.client, &format!("orgs/{org}/repos"))
            .query("sort", "created")
            .query("direction", "asc");
        let (mut repositories, mut ids) = (Vec::new(), BTreeSet::new());
        // One that goes meanwhile moves another to a page that was read. The organization's own counts cannot show
        // that, as they include what the token may not see. So a listing of several pages is read twice.
        for _ in 0..2 {
            let keep_new = |item: Value| {
                if ids.insert(item["id"].to_string()) {
                    keep(item)
                } else {
                    None
                }
            };
            repositories.extend(self.client.list(listing.clone(), keep_new).await?);
            if ids.len() < api::PER_PAGE {
                break;
            }
        }
        Ok(repositories)
    }

    pub(crate) fn is_selected(&self, owner: &str, name: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(owner, name))
    }
}
