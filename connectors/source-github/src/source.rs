//! The `Source` implementation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemark_http::Client;
use tidemark_protocol::assets::Assets;
use tidemark_protocol::feed::{self, Page, Reader, Schema};
use tidemark_protocol::{Error, Failure, Result, Settings, Source, Stream, StreamId, StreamWriter};
use tokio::sync::OnceCell;

use crate::api::{self, GitHubApi};
use crate::commits::{self, Branch};
use crate::config::{Config, RepositoryPattern};
use crate::documents::Documents;
use crate::listing::Listing;
use crate::records::to_airbyte_record;
use crate::repositories::{Repository, Selection};
use crate::schemas;

pub(crate) struct GitHub {
    pub(crate) client: Client<GitHubApi>,
    pub(crate) config: Config,
    pub(crate) patterns: Vec<RepositoryPattern>,
    pub(crate) documents: Documents,
    pub(crate) selection: OnceCell<Selection>,
    /// The full names of the repositories whose documents could not be listed.
    pub(crate) unreadable: OnceCell<Vec<String>>,
    /// The API's host. Repository ids are unique only within one installation of GitHub.
    installation: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GitHubState {
    listings: feed::State,
    /// Keyed by `REPOSITORY_ID/BRANCH`.
    pub(crate) branches: BTreeMap<String, commits::BranchPosition>,
}

impl AsMut<feed::State> for GitHubState {
    fn as_mut(&mut self) -> &mut feed::State {
        &mut self.listings
    }
}

impl GitHub {
    async fn read_repository(
        &self,
        repository: &Repository,
        stream: &str,
        reader: &mut Reader<'_, GitHubState>,
    ) -> Result<()> {
        let full_name = repository.full_name();
        if stream != "commits" {
            let listing = Listing::new(&self.client, stream, full_name);
            return reader.read(&repository.id, &listing).await;
        }
        let former_name = repository.former_name.as_deref().unwrap_or(&full_name);
        let mut branches = self.config.branches_of(&[&full_name, former_name]);
        if branches.is_empty() {
            branches.push(&repository.default_branch);
        }
        let mut refusals = Vec::new();
        for name in branches {
            let branch = Branch {
                client: &self.client,
                repository,
                name,
            };
            match branch.read(reader).await {
                Err(error) if error.failure() == Failure::Config => refusals.push(error),
                outcome => outcome?,
            }
        }
        Error::require_none(refusals)
    }

    /// Reads a stream from each repository or organization, and returns the errors. A config error, such as
    /// denied access, does not hold up the others. Any other error ends the read, because it would only
    /// repeat.
    async fn read_each_owner(
        &self,
        selection: &Selection,
        stream: &str,
        reader: &mut Reader<'_, GitHubState>,
    ) -> Vec<Error> {
        let mut errors = Vec::new();
        match stream {
            "repositories" => {
                let to_record = |repository: &Repository| {
                    to_airbyte_record(repository.item(), "organization", &repository.owner)
                };
                let page = Page::new(selection.repositories.iter().map(to_record).collect(), None);
                if let Err(error) = reader.read("", &page).await {
                    errors.push(error.context("Repositories"));
                }
            }
            "teams" | "users" => {
                for org in &selection.organizations {
                    let listing = Listing::new(&self.client, stream, org.clone());
                    if let Err(error) = reader.read(org, &listing).await {
                        let failure = error.failure();
                        errors.push(error.context(org));
                        if failure != Failure::Config {
                            break;
                        }
                    }
                }
            }
            _ => {
                for repository in &selection.repositories {
                    if let Err(error) = self.read_repository(repository, stream, reader).await {
                        let failure = error.failure();
                        errors.push(error.context(repository.full_name()));
                        if failure != Failure::Config {
                            break;
                        }
                    }
                }
            }
        }
        errors
    }
}

impl Source for GitHub {
    const NAME: &'static str = "github";
    type Config = Config;
    type State = GitHubState;

    async fn connect(config: Config, _: &Settings) -> Result<Self> {
        config.validate()?;
        let client = GitHubApi::client(&config)?;
        let patterns = config.patterns()?;
        let documents = Documents::new(&config.docs)?;
        let installation = client.url([""; 0]).host_str().unwrap_or_default().to_owned();
        Ok(Self {
            client,
            config,
            patterns,
            documents,
            selection: OnceCell::new(),
            unreadable: OnceCell::new(),
            installation,
        })
    }

    fn identity(&self) -> &str {
        &self.installation
    }

    async fn check(&self) -> Vec<Error> {
        let selection = match self.selection().await {
            Ok(selection) => selection,
            Err(error) => return vec![error],
        };
        for org in &selection.organizations {
            let teams = api::listing(&self.client, &format!("orgs/{org}/teams"));
            if let Err(error) = self.client.page(teams, None).await {
                log::warn!("The teams of {org} cannot be read: {error}");
            }
        }
        [selection.refused.as_slice(), &selection.unmatched].concat()
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        // The streams never vary. This call only makes a bad token or organization fail early.
        self.selection().await?;
        Ok(schemas::ALL.map(Schema::stream).into())
    }

    async fn read(&self, stream: &mut StreamWriter<GitHubState>) -> Result<()> {
        let schema = Schema::find(&schemas::ALL, stream.id())?;
        let selection = self.selection().await?;
        let mut reader = Reader::new(stream, schema)?;
        let mut errors = self.read_each_owner(selection, schema.name, &mut reader).await;
        reader.finish()?;
        // Only the last error can be other than a config error, so it decides the class of the failure.
        if let Some(last) = errors.pop() {
            for error in errors {
                log::warn!("{error}");
            }
            return Err(last);
        }
        if matches!(schema.name, "teams" | "users") {
            return Ok(());
        }
        let mut unread = selection.refused.clone();
        // A prefix may match nothing yet. But with no repository at all, the stream would only seem complete.
        if selection.repositories.is_empty() {
            unread.extend_from_slice(&selection.unmatched);
        }
        Error::require_none(unread)
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(self)
    }

    fn ignores_window(stream: &StreamId) -> bool {
        Schema::ignores_window(&schemas::ALL, stream)
    }

    fn shrink_state(state: &mut GitHubState, max_hashes: usize) {
        state.listings.shrink(max_hashes);
    }

    fn summarize(state: &GitHubState) -> Option<String> {
        Some(match state.branches.len() {
            0 => state.listings.summary(),
            1 => "1 branch".to_owned(),
            count => format!("{count} branches"),
        })
    }
}
