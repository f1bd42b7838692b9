//! The globs that pick streams: the names under `streams`, and the lists `include` and `exclude`.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use globset::{Glob, GlobBuilder, GlobMatcher, GlobSet};

use crate::{Error, Result, StreamEntry, StreamId};

/// The `name` of an entry under `streams`. It means the stream with exactly that name, and if it is a glob, also
/// those that it matches.
#[derive(Clone, Debug)]
pub struct NamePattern {
    text: String,
    glob: Option<GlobMatcher>,
}

impl NamePattern {
    /// Text that is no valid glob, such as `sales[`, is only a name.
    pub fn new(text: &str) -> Self {
        let glob = Glob::new(text)
            .ok()
            .filter(|_| text.contains(['*', '?', '[', '{']));
        Self {
            text: text.to_owned(),
            glob: glob.map(|glob| glob.compile_matcher()),
        }
    }

    /// The text as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether the text can mean several streams.
    pub fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// Whether the text is the stream's name, with or without its namespace.
    pub fn names(&self, stream: &StreamId) -> bool {
        self.text == stream.name || self.text == stream.to_string()
    }

    /// Whether the text names the stream, or matches it as a glob.
    pub fn matches(&self, stream: &StreamId) -> bool {
        let is_match = |glob: &GlobMatcher| glob.is_match(&stream.name) || glob.is_match(stream.to_string());
        self.names(stream) || self.glob.as_ref().is_some_and(is_match)
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// The entries that apply to a stream, each of which overrides those before it: the globs that match, and then
/// the one that names the stream. An entry with the qualified name takes the place of one with the name alone.
pub(super) fn applicable_entries<'a>(entries: &'a [StreamEntry], stream: &StreamId) -> Vec<&'a StreamEntry> {
    let mut applicable = Vec::new();
    for entry in entries {
        if entry.name.matches(stream) && !entry.name.names(stream) {
            applicable.push(entry);
        }
    }
    let named = |wanted: &str| entries.iter().find(|entry| entry.name.text == wanted);
    applicable.extend(named(&stream.to_string()).or_else(|| named(&stream.name)));
    applicable
}

/// The globs of `include` or `exclude`. Clones share their record of matches, since a connector keeps a clone of the settings.
#[derive(Clone, Debug)]
pub(crate) struct Patterns {
    key: &'static str,
    globs: GlobSet,
    /// Each pattern's text, and whether it has matched a name.
    written: Arc<[(String, AtomicBool)]>,
    was_applied: Arc<AtomicBool>,
}

impl Patterns {
    pub(crate) fn new(key: &'static str, patterns: &[String]) -> Result<Self> {
        let globs: Result<Vec<_>, _> = patterns
            .iter()
            .map(|pattern| GlobBuilder::new(pattern).build())
            .collect();
        let globs = globs.and_then(GlobSet::new).map_err(|error| {
            Error::config(format!(
                "`{key}`: {error}. Use `*`, `?`, `[a-z]` and `{{a,b}}`, and `\\` to escape them."
            ))
        })?;
        let written = patterns
            .iter()
            .map(|pattern| (pattern.clone(), AtomicBool::new(false)))
            .collect();
        Ok(Self {
            key,
            globs,
            written,
            was_applied: Arc::default(),
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.written.is_empty()
    }

    /// Whether a pattern matches the stream's qualified name, or its name alone.
    pub(crate) fn matches(&self, stream: &StreamId) -> bool {
        self.was_applied.store(true, Ordering::Relaxed);
        let mut found = self.globs.matches(stream.to_string());
        found.extend(self.globs.matches(&stream.name));
        for index in &found {
            self.written[*index].1.store(true, Ordering::Relaxed);
        }
        !found.is_empty()
    }

    /// Warns of each pattern that never matched. It is silent if no name was tried, as in a source whose
    /// patterns apply only to assets.
    pub(crate) fn warn_of_unmatched(&self) {
        if !self.was_applied.load(Ordering::Relaxed) {
            return;
        }
        for (pattern, _) in self
            .written
            .iter()
            .filter(|(_, has_matched)| !has_matched.load(Ordering::Relaxed))
        {
            log::warn!(
                "The pattern `{pattern}` under `{}` matches no stream. Patterns are case-sensitive, and select whole \
                 streams such as `public.orders`, never columns.",
                self.key
            );
        }
    }
}
