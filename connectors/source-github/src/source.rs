//! The connector, as the protocol crate sees it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemark_http::Client;
use tidemark_protocol::assets::Assets;
use tidemark_protocol::feed::{self, Page, Reader, Schema};
use tidemark_protocol::{Error, Failure, Result, Settings, Source, Stream, StreamId, StreamWriter};
use tokio::sync::OnceCell;

use crate::api::{self, Hub};
use crate::commits::{self, Branch};
use crate::config::{Config, Pattern};
use crate::documents::Documents;
use crate::listing::Listing;
use crate::records::as_airbyte;
use crate::repositories::{Repository, Selection};
use crate::schemas;

pub(crate) struct GitHub {
    pub(crate) client: Client<Hub>,
    pub(crate) config: Config,
    pub(crate) patterns: Vec<Pattern>,
    pub(crate) documents: Documents,
    pub(crate) selection: OnceCell<Selection>,
    /// The full names of the repositories whose documents could not be listed.
    pub(crate) unreadable: OnceCell<Vec<String>>,
    /// Repositories' ids mean the same only within one installation.
    installation: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct State {
    listings: feed::State,
    /// By repository and branch.
    pub(crate) branches: BTreeMap<String, commits::Position>,
}

impl AsMut<feed::State> for State {
    fn as_mut(&mut self) -> &mut feed::State {
        &mut self.listings
    }
}

impl GitHub {
    async fn read_repository(
        &self,
        repository: &Repository,
        stream: &str,
        reader: &mut Reader<'_, State>,
    ) -> Result<()> {
        if stream != "commits" {
            return reader
                .read(
                    &repository.id,
                    &Listing::new(&self.client, stream, repository.full_name()),
                )
                .await;
        }
        let name = repository.full_name();
        let named = self
            .config
            .branches_of(&[&name, repository.former_name.as_deref().unwrap_or(&name)]);
        let mut refusals = Vec::new();
        for name in if named.is_empty() {
            vec![repository.default_branch.as_str()]
        } else {
            named
        } {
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
        if refusals.is_empty() {
            Ok(())
        } else {
            Err(Error::all(refusals))
        }
    }
}

impl Source for GitHub {
    const NAME: &'static str = "github";
    type Config = Config;
    type State = State;

    async fn connect(config: Config, _: &Settings) -> Result<Self> {
        let (client, patterns, documents) = (
            Hub::client(&config)?,
            config.patterns()?,
            Documents::new(&config.docs)?,
        );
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
            if let Err(error) = self
                .client
                .page(api::listing(&self.client, &format!("orgs/{org}/teams")), None)
                .await
            {
                log::warn!("The teams of {org} cannot be read: {error}");
            }
        }
        [selection.refused.as_slice(), &selection.unmatched].concat()
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        // The streams are always the same, but a config that reaches none of them is better refused now.
        self.selection().await?;
        Ok(schemas::ALL.map(Schema::stream).into())
    }

    async fn read(&self, stream: &mut StreamWriter<State>) -> Result<()> {
        let schema = Schema::find(&schemas::ALL, stream.id())?;
        let Selection {
            repositories,
            organizations,
            unmatched,
            refused,
        } = self.selection().await?;
        let (mut reader, mut failures) = (Reader::new(stream, schema)?, Vec::new());
        // What one repository refuses must not hold up the others. An outage would only repeat itself.
        let mut goes_on = |owner: &str, outcome: Result<()>| {
            failures.extend(outcome.err().map(|error| error.context(owner)));
            failures
                .last()
                .is_none_or(|error| error.failure() == Failure::Config)
        };
        match schema.name {
            "repositories" => {
                let record = |repository: &Repository| {
                    as_airbyte(repository.item(), &("organization", repository.owner.clone()))
                };
                goes_on(
                    "Repositories",
                    reader
                        .read("", &Page::new(repositories.iter().map(record).collect(), None))
                        .await,
                );
            }
            "teams" | "users" => {
                for org in organizations {
                    if !goes_on(
                        org,
                        reader
                            .read(org, &Listing::new(&self.client, schema.name, org.clone()))
                            .await,
                    ) {
                        break;
                    }
                }
            }
            name => {
                for repository in repositories {
                    if !goes_on(
                        &repository.full_name(),
                        self.read_repository(repository, name, &mut reader).await,
                    ) {
                        break;
                    }
                }
            }
        }
        reader.finish()?;
        if failures.is_empty() && !matches!(schema.name, "teams" | "users") {
            // A prefix may match nothing yet, but a stream with no repository at all would only seem complete.
            let unmatched = unmatched.iter().filter(|_| repositories.is_empty());
            let unread: Vec<_> = refused.iter().chain(unmatched).cloned().collect();
            if !unread.is_empty() {
                return Err(Error::all(unread));
            }
        }
        let last = failures.pop();
        failures.iter().for_each(|error| log::warn!("{error}"));
        last.map_or(Ok(()), Err)
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(self)
    }

    fn ignores_window(stream: &StreamId) -> bool {
        Schema::ignores_window(&schemas::ALL, stream)
    }

    fn shrink_state(state: &mut State, max_hashes: usize) {
        state.listings.shrink(max_hashes);
    }

    fn summarize(state: &State) -> Option<String> {
        Some(if state.branches.is_empty() {
            state.listings.summary()
        } else {
            format!("{} branches", state.branches.len())
        })
    }
}
