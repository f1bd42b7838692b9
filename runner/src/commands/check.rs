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
    let mut selection = Selection::default();
    if let Ok(source) = source {
        let history = checkpoint.as_ref().map(History::of).unwrap_or_default();
        let selected = Selection::new(recipe, &source, &[], &history).and_then(|selected| {
            selection = selected;
            combine(selection.errors.clone())
        });
        report("streams", selected)?;
    }
    if let Ok(checkpoint) = &checkpoint {
        selection.attach(recipe, checkpoint);
        for stream in &mut selection.streams {
            stream.is_rebuilt = checkpoint.rebuilds.contains(&stream.id);
        }
        // The next run would give a checkpoint its id, so no table can have that one yet.
        selection.state_id.get_or_insert_default();
    }
    for entry in recipe.sinks() {
        report(
            &format!("sink {}", entry.name()),
            entry.config().check(recipe, &selection),
        )?;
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
