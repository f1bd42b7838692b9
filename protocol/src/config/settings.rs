//! The settings that every source has.

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::config::patterns::{NamePattern, Patterns, applicable_entries};
use crate::config::window::WindowEnd;
use crate::dates::Span;
use crate::{Error, Result, StreamId, Window};

/// The shared keys of a config file, as users write them.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SettingsConfig {
    #[serde(flatten)]
    dates: DatesConfig,
    /// Settings for single streams, which take the place of those above.
    #[serde(default)]
    #[schemars(title = "Streams", extend("group" = "sync"))]
    streams: Vec<StreamConfig>,
    /// Discover only streams whose qualified name, such as `public.orders`, matches one of these globs.
    #[serde(default)]
    #[schemars(title = "Include", extend("group" = "sync", "examples" = ["public.order*"]))]
    include: Vec<String>,
    /// Leave out streams whose qualified name matches one of these globs.
    #[serde(default)]
    #[schemars(title = "Exclude", extend("group" = "sync", "examples" = ["*.tmp_*"]))]
    exclude: Vec<String>,
    /// The part of each asset's URN that tells this source from others of its kind, such as `prod`.
    #[schemars(title = "Scope", extend("group" = "advanced"))]
    scope: Option<String>,
    /// Accept state that was saved from another database or cluster, as after an upgrade or a restore.
    #[serde(default)]
    #[schemars(title = "Allow source change", extend("group" = "advanced"))]
    allow_source_change: bool,
}

#[derive(Deserialize, JsonSchema)]
struct DatesConfig {
    /// Read rows whose cursor is at or after this: a date, a date and time (UTC unless it has an
    /// offset), or date math.
    #[schemars(title = "Start date", extend("group" = "sync", "always_show" = true, "examples" = ["2021-01-01", "now-30d/d"]))]
    start_date: Option<String>,
    /// Read rows whose cursor is before this. Later rows arrive once it is moved or removed.
    #[schemars(title = "End date", extend("group" = "sync", "always_show" = true, "examples" = ["2022-01-01", "today"]))]
    end_date: Option<String>,
    /// Look this far behind the newest cursor for rows that arrived late, as when an application's
    /// clock stamps them. Rows that were already sent are skipped. SQL sources default to five minutes.
    #[schemars(title = "Lookback", extend("group" = "sync", "examples" = ["15m"]))]
    lookback: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct StreamConfig {
    /// The stream, as `orders` or `public.orders`, or a glob such as `public.order*`.
    #[schemars(title = "Name")]
    name: String,
    #[serde(flatten)]
    dates: DatesConfig,
    /// Do not apply the start and end dates of the whole source to this stream.
    #[schemars(title = "Ignore the source's dates", extend("default" = false))]
    ignore_dates: Option<bool>,
    #[serde(flatten)]
    #[schemars(skip)]
    options: Map<String, Value>,
}

/// The settings that every source has, checked and ready to use.
#[derive(Clone, Debug)]
pub struct Settings {
    defaults: StreamSettings,
    streams: Vec<StreamEntry>,
    include: Patterns,
    exclude: Patterns,
    /// `include` and `exclude` as text, so that a change in them can be detected.
    pub(crate) filters: String,
    pub(crate) scope: Option<String>,
    pub(crate) allow_source_change: bool,
    pub(crate) from_runner: RunnerRequests,
}

/// What the runner adds to a config. The keys are not in the spec.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct RunnerRequests {
    #[serde(rename = "__dry_run")]
    is_dry_run: bool,
    #[serde(rename = "__restatement")]
    is_restatement: bool,
    #[serde(rename = "__repeats_soon")]
    repeats_soon: bool,
    #[serde(rename = "__partial")]
    is_partial: bool,
}

/// One entry under `streams`.
#[derive(Clone, Debug)]
pub struct StreamEntry {
    /// The streams that the entry applies to.
    pub name: NamePattern,
    /// Only what the entry itself sets.
    own: StreamSettings,
    ignore_dates: Option<bool>,
}

/// The settings in force for one stream.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StreamSettings {
    /// The dates between which the stream is read.
    pub window: Window,
    /// How far behind the bookmark to look for late rows, if the user set it.
    pub lookback: Option<TimeDelta>,
    /// The connector's own keys in the stream's entry under `streams`.
    options: Map<String, Value>,
}

impl Settings {
    /// The config key by which the runner says that the records will not be delivered.
    pub const DRY_RUN_KEY: &str = "__dry_run";
    /// The key by which it asks for every row between the dates, although the state covers the row.
    pub const RESTATEMENT_KEY: &str = "__restatement";
    /// The key by which it says that another run follows at once, so that this one need not wait for a lock.
    pub const REPEATS_SOON_KEY: &str = "__repeats_soon";
    /// The key by which it says that the catalog has only some of the streams that the config is for.
    pub const PARTIAL_KEY: &str = "__partial";

    pub(crate) fn new(config: SettingsConfig) -> Result<Self> {
        let now = Utc::now().trunc_subsecs(0);
        let defaults = StreamSettings::new(config.dates, "", now)?;
        let mut streams: Vec<StreamEntry> = Vec::new();
        for (index, stream) in config.streams.into_iter().enumerate() {
            if streams.iter().any(|entry| entry.name.as_str() == stream.name) {
                return Err(Error::config(format!(
                    "`streams` has two entries for {}. Merge them.",
                    stream.name
                )));
            }
            let mut own = StreamSettings::new(stream.dates, &format!("streams[{index}]."), now)?;
            own.options = stream.options;
            if stream.ignore_dates != Some(true) {
                defaults.window.overridden_by(&own.window).require_rows()?;
            }
            streams.push(StreamEntry {
                name: NamePattern::new(&stream.name),
                own,
                ignore_dates: stream.ignore_dates,
            });
        }
        Ok(Self {
            defaults,
            streams,
            filters: serde_json::json!([config.include, config.exclude]).to_string(),
            include: Patterns::new("include", &config.include)?,
            exclude: Patterns::new("exclude", &config.exclude)?,
            scope: config.scope,
            allow_source_change: config.allow_source_change,
            from_runner: RunnerRequests::default(),
        })
    }

    /// Whether the runner has said that the records will not be delivered.
    pub fn is_dry_run(&self) -> bool {
        self.from_runner.is_dry_run
    }

    /// Whether the runner has asked for every row between the dates, although the state covers the row.
    pub fn is_restatement(&self) -> bool {
        self.from_runner.is_restatement
    }

    /// Whether the runner has said that another run follows at once, so that this one need not wait for a lock.
    pub fn repeats_soon(&self) -> bool {
        self.from_runner.repeats_soon
    }

    /// The settings for a stream. Each glob that matches it applies in turn, and then the entry that names it.
    pub fn stream(&self, stream: &StreamId) -> StreamSettings {
        let entries = applicable_entries(&self.streams, stream);
        let mut settings = self.defaults.clone();
        if entries.iter().rev().find_map(|entry| entry.ignore_dates) == Some(true) {
            settings.window = Window::default();
        }
        for StreamEntry { own, .. } in entries {
            settings.window = settings.window.overridden_by(&own.window);
            settings.lookback = own.lookback.or(settings.lookback);
            // Airbyte's form saves an empty list for a field that was left blank.
            let is_set = |(_, value): &(String, Value)| value.as_array().is_none_or(|list| !list.is_empty());
            settings
                .options
                .extend(own.options.clone().into_iter().filter(is_set));
        }
        settings
    }

    /// The entries under `streams`, in order.
    pub fn stream_entries(&self) -> impl Iterator<Item = &StreamEntry> {
        self.streams.iter()
    }

    /// Whether `include` and `exclude` let a stream or an asset be seen.
    pub fn includes(&self, stream: &StreamId) -> bool {
        // Both lists are always tried, so that each records its matches.
        let is_included = self.include.matches(stream);
        let is_excluded = self.exclude.matches(stream);
        (is_included || self.include.is_empty()) && !is_excluded
    }

    /// Whether `exclude` hides the stream with this name, which may lack its namespace.
    pub fn excludes_name(&self, name: &str) -> bool {
        let stream = match name.split_once('.') {
            Some((namespace, name)) => StreamId::new(namespace, name),
            None => StreamId::bare(name),
        };
        self.exclude.matches(&stream)
    }

    /// Reports the patterns that matched none of the names that [`includes`](Self::includes) was asked about.
    pub(crate) fn warn_of_unmatched_patterns(&self) {
        self.include.warn_of_unmatched();
        self.exclude.warn_of_unmatched();
    }

    /// A mistyped name would silently leave a stream without its window or filter.
    pub(crate) fn warn_of_unused_entries(&self, selected: &[StreamId]) {
        if self.from_runner.is_partial {
            return;
        }
        for StreamEntry { name, .. } in &self.streams {
            if !selected.iter().any(|stream| name.matches(stream)) {
                log::warn!(
                    "The entry `{name}` under `streams` applies to no stream in the catalog. If it should, \
                     fix its `name`, which is case-sensitive."
                );
            }
        }
    }
}

impl StreamEntry {
    /// The entry's own values for the source's [own keys](crate::Source::STREAM_KEYS).
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        self.own.options()
    }
}

impl StreamSettings {
    /// The stream's values for the source's [own keys](crate::Source::STREAM_KEYS). Every field of `T` must
    /// be optional, since a stream needs no entry under `streams`.
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        super::typed(&Value::Object(self.options.clone()))
    }

    fn new(config: DatesConfig, path: &str, now: DateTime<Utc>) -> Result<Self> {
        let start = WindowEnd::resolve(format!("{path}start_date"), config.start_date, now)?;
        let end = WindowEnd::resolve(format!("{path}end_date"), config.end_date, now)?;
        let window = Window::new(start, end);
        window.require_rows()?;
        let mut lookback = None;
        if let Some(text) = config.lookback {
            let invalid = |cause: &str| Error::config(format!("`{path}lookback`: {cause}."));
            let span = text.parse::<Span>().map_err(|cause| invalid(&cause))?;
            let exact = span
                .exact()
                .ok_or_else(|| invalid("months differ in length. Write it in days"))?;
            lookback = Some(exact);
        }
        Ok(Self {
            window,
            lookback,
            options: Map::new(),
        })
    }
}
