//! `tidemark check`: tests every part of a recipe, and lists all that fail.

use tidemark_protocol::Result;

use crate::common::console;
use crate::common::errors::combine;
use crate::recipe::Recipe;
use crate::source::selection::Selection;
use crate::state::{Checkpoint, Document, History};

pub(crate) fn execute(recipe: &Recipe) -> Result<()> {
    let mut errors = Vec::new();
    let mut report = |part: &str, outcome: Result<()>| {
        let verdict = if outcome.is_ok() { "ok" } else { "failed" };
        if let Err(error) = outcome {
            errors.push(error.context(part));
        }
        console::print(&format!("{}: {part}: {verdict}", recipe.name))
    };
    let source = recipe.source().and_then(|source| source.check().map(|()| source));
    report("source", source.clone().map(|_| ()))?;
    let checkpoint = Checkpoint::load(recipe);
    if let Ok(source) = source {
        let history = checkpoint.as_ref().map(History::of).unwrap_or_default();
        let selection = Selection::new(recipe, &source, &[], &history);
        report(
            "streams",
            selection.and_then(|selection| combine(selection.errors)),
        )?;
    }
    for entry in recipe.sinks() {
        report(&format!("sink {}", entry.name()), entry.config().check(recipe))?;
    }
    report("state store", checkpoint.and_then(|_| check_store(recipe)))?;
    combine(errors)
}

/// Writes and deletes a key other than the checkpoint's, so that the check cannot disturb a run.
fn check_store(recipe: &Recipe) -> Result<()> {
    let store = recipe.store()?;
    let mut probe = Document::new(&store, format!("check.{}", recipe.name));
    probe.try_save(&Checkpoint::default())?;
    probe.delete()
}
