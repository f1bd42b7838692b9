//! `tidemark check`: tests every part of a recipe, and lists all that fail.

use tidemark_protocol::{Error, Result};

use crate::checkpoint::Checkpoint;
use crate::errors::combine;
use crate::history::History;
use crate::recipe::Recipe;
use crate::selection::Selection;
use crate::stores::Document;
use crate::{console, sinks};

pub(crate) fn execute(recipe: &Recipe) -> Result<()> {
    let mut errors = Vec::new();
    let mut report = |part: &str, outcome: Result<()>| {
        let line = format!(
            "{}: {part}: {}",
            recipe.name,
            if outcome.is_ok() { "ok" } else { "failed" }
        );
        errors.extend(outcome.err().map(|error| error.context(part)));
        console::print(&line)
    };
    let source = recipe.source().and_then(|source| source.check().map(|()| source));
    report("source", source.as_ref().map(drop).map_err(Error::clone))?;
    let checkpoint = load(recipe);
    if let Ok(source) = source {
        let history = checkpoint.as_ref().map(History::of).unwrap_or_default();
        let selection = Selection::new(recipe, &source, &[], &history);
        report(
            "streams",
            selection.and_then(|selection| combine(selection.missing)),
        )?;
    }
    for entry in recipe.sinks() {
        report(
            &format!("sink {}", sinks::name(entry)),
            sinks::check(recipe, entry),
        )?;
    }
    report("state store", checkpoint.and_then(|_| check_store(recipe)))?;
    combine(errors)
}

fn load(recipe: &Recipe) -> Result<Checkpoint> {
    Ok(Document::new(&recipe.store()?, Checkpoint::key(&recipe.name))
        .load()?
        .unwrap_or_default())
}

/// Writes and deletes a key other than the checkpoint's, so that a run may be under way.
fn check_store(recipe: &Recipe) -> Result<()> {
    let store = recipe.store()?;
    let mut probe = Document::new(&store, format!("check.{}", recipe.name));
    probe.try_save(&Checkpoint::default())?;
    probe.delete()
}
