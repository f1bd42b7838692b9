//! The globs of `include` or `exclude`, and which of them have matched a name.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use globset::{GlobBuilder, GlobSet};

use crate::{Error, Result, StreamId};

/// Clones share their record of matches, since a connector keeps a clone of the settings.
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
