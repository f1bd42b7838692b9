//! The `Source` implementation and its config. Doc comments on the config appear in Airbyte's form.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::assets::Assets;
use tidemark_protocol::{Error, Result, Secret, Settings, Source, Stream, StreamWriter};

use crate::artifact::Artifact;
use crate::manifest;

// The two locations are secrets because either may be a signed URL.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {
    /// The path or the web address of manifest.json, which dbt parse writes.
    #[schemars(title = "Manifest", extend("group" = "db"))]
    manifest: Secret,
    /// The same for catalog.json, which dbt docs generate writes. It adds the warehouse's columns and their types.
    #[schemars(title = "Catalog", extend("group" = "db", "always_show" = true))]
    catalog: Option<Secret>,
    /// A bearer token for those addresses.
    #[schemars(title = "Token", extend("group" = "security"))]
    token: Option<Secret>,
}

pub(crate) struct Dbt {
    pub(crate) manifest: Artifact,
    pub(crate) catalog: Option<Artifact>,
    pub(crate) project: String,
    /// The scope part of URNs.
    pub(crate) scope: OnceLock<String>,
    /// The ids of the manifest's stubs for other projects' models. Set when the assets are listed.
    pub(crate) stubs: OnceLock<BTreeSet<String>>,
}

impl Source for Dbt {
    const NAME: &'static str = "dbt";
    const HAS_STREAMS: bool = false;
    type Config = Config;
    type State = ();

    async fn connect(config: Config, _: &Settings) -> Result<Self> {
        // Airbyte's form saves a field that was cleared as empty text.
        let [catalog, token] =
            [config.catalog, config.token].map(|text| text.filter(|text| !text.expose().trim().is_empty()));
        let manifest = Artifact::new("manifest", &config.manifest, token.as_ref())?;
        let catalog = catalog
            .map(|location| Artifact::new("catalog", &location, token.as_ref()))
            .transpose()?;
        // Before dbt 1.6, a manifest does not name its project.
        let project = manifest::project_name(&manifest)
            .await?
            .unwrap_or_else(|| Self::NAME.to_owned());
        if let Some(catalog) = &catalog {
            manifest::project_name(catalog).await?;
        }
        Ok(Self {
            manifest,
            catalog,
            project,
            scope: OnceLock::new(),
            stubs: OnceLock::new(),
        })
    }

    fn identity(&self) -> &str {
        &self.project
    }

    async fn check(&self) -> Vec<Error> {
        match self.list().await {
            Ok(_) => Vec::new(),
            Err(error) => vec![error],
        }
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        Ok(Vec::new())
    }

    async fn read(&self, _: &mut StreamWriter<()>) -> Result<()> {
        Err(Error::config(
            "this source has only the stream `_assets`. Refresh the catalog.",
        ))
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(self)
    }
}
