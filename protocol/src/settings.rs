//! The settings that every source has.

use globset::{GlobBuilder, GlobSet};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Error, Result, StreamId};

/// The shared keys of a config file, as users write them.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SettingsConfig {
    /// Discover only streams whose qualified name, such as `public.orders`, matches one of these globs.
    #[serde(default)]
    #[schemars(title = "Include", extend("group" = "sync", "examples" = ["public.order*"]))]
    include: Vec<String>,
    /// Leave out streams whose qualified name matches one of these globs.
    #[serde(default)]
    #[schemars(title = "Exclude", extend("group" = "sync", "examples" = ["*.tmp_*"]))]
    exclude: Vec<String>,
    /// Accept state that was saved from another database or cluster, as after an upgrade or a restore.
    #[serde(default)]
    #[schemars(title = "Allow source change", extend("group" = "advanced"))]
    allow_source_change: bool,
}

/// The settings that every source has, checked and ready to use.
#[derive(Clone, Debug)]
pub struct Settings {
    include: GlobSet,
    exclude: GlobSet,
    pub(crate) allow_source_change: bool,
}

impl Settings {
    pub(crate) fn new(config: SettingsConfig) -> Result<Self> {
        Ok(Self {
            include: globs("include", &config.include)?,
            exclude: globs("exclude", &config.exclude)?,
            allow_source_change: config.allow_source_change,
        })
    }

    /// Whether `include` and `exclude` let the stream be discovered.
    pub fn includes(&self, stream: &StreamId) -> bool {
        let qualified = stream.to_string();
        let matches = |globs: &GlobSet| globs.is_match(&qualified) || globs.is_match(&stream.name);
        (self.include.is_empty() || matches(&self.include)) && !matches(&self.exclude)
    }
}

fn globs(key: &str, patterns: &[String]) -> Result<GlobSet> {
    let globs: Result<Vec<_>, _> = patterns.iter().map(|pattern| GlobBuilder::new(pattern).build()).collect();
    globs.and_then(GlobSet::new).map_err(|error| {
        Error::config(format!(
            "`{key}`: {error}. Use `*`, `?`, `[a-z]` and `{{a,b}}`, and `\\` to escape them."
        ))
    })
}
