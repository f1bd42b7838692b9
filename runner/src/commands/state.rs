//! `tidemark state`: look at saved state, delete it or import it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use clap::{Args, Subcommand};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidemark_protocol::{Error, Result, closest_match, counted};

use crate::cli::StoreFlag;
use crate::common::console;
use crate::common::errors::combine;
use crate::recipe::Recipe;
use crate::source::selection;
use crate::state::stores::{self, Store};
use crate::state::{Checkpoint, Document, History, import};

/// The most characters of a position that a table shows.
const POSITION_WIDTH: usize = 100;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the recipes that have state in a store
    List {
        /// A recipe whose store is meant
        recipe: Option<PathBuf>,
        #[command(flatten)]
        store: StoreFlag,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a recipe's last run, last success, record count and each stream's position
    Show {
        #[command(flatten)]
        target: Target,
        /// Print JSON, with the whole state. `import` takes it back
        #[arg(long)]
        json: bool,
    },
    /// Delete a recipe's state, so that its next run reads everything
    Delete {
        #[command(flatten)]
        target: Target,
        /// Delete only this stream's; may be given more than once
        #[arg(long = "stream", value_name = "NAME")]
        streams: Vec<String>,
    },
    /// Replace a recipe's state with one from Airbyte, from a connector or from `show --json`
    Import {
        #[command(flatten)]
        target: Target,
        /// The state, as JSON
        file: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct Target {
    /// A recipe's file, or its name in the store
    recipe: String,
    #[command(flatten)]
    store: StoreFlag,
}

#[derive(Serialize)]
struct NamedCheckpoint<'a> {
    name: &'a str,
    #[serde(flatten)]
    checkpoint: &'a Checkpoint,
}

impl Command {
    pub(crate) fn execute(self) -> Result<()> {
        match self {
            Self::List { recipe, store, json } => match recipe {
                Some(recipe) => list(&Recipe::load(&recipe, &store)?.store()?, json),
                None => list(&stores::open(store.location.as_deref(), Path::new(""))?, json),
            },
            Self::Show { target, json } => show(&target, json),
            Self::Delete { target, streams } => delete(&target, &streams),
            Self::Import { target, file } => import(&target, &file),
        }
    }
}

impl Target {
    fn open(&self) -> Result<(Arc<dyn Store>, String)> {
        let path = Path::new(&self.recipe);
        if path.is_file()
            || path
                .extension()
                .is_some_and(|extension| extension == "yaml" || extension == "yml")
        {
            let recipe = Recipe::load(path, &self.store)?;
            return Ok((recipe.store()?, recipe.name));
        }
        Ok((
            stores::open(self.store.location.as_deref(), Path::new(""))?,
            self.recipe.clone(),
        ))
    }
}

fn names(store: &Arc<dyn Store>) -> Result<Vec<String>> {
    let mut names: Vec<_> = store
        .keys()?
        .iter()
        .filter_map(|key| Checkpoint::recipe_of(key))
        .map(str::to_owned)
        .collect();
    names.sort();
    Ok(names)
}

fn not_found(store: &Arc<dyn Store>, name: &str) -> Error {
    let names = names(store).unwrap_or_default();
    let known = closest_match(name, names.iter().map(String::as_str))
        .map(|known| format!(" It has one for `{known}`."));
    Error::config(format!(
        "The store has no state for `{name}`.{} Give the recipe's file, or --state.",
        known.unwrap_or_default()
    ))
}

fn print_json(value: &impl Serialize) -> Result<()> {
    console::print(&serde_json::to_string_pretty(value).map_err(Error::system)?)
}

fn runs_table<'a>(checkpoints: impl IntoIterator<Item = &'a NamedCheckpoint<'a>>) -> String {
    let time = |time: Option<DateTime<Utc>>| {
        time.map_or_else(|| "never".to_owned(), |time| time.format("%F %T UTC").to_string())
    };
    let rows = checkpoints
        .into_iter()
        .map(|NamedCheckpoint { name, checkpoint }| {
            [
                (*name).to_owned(),
                time(checkpoint.last_run),
                time(checkpoint.last_success),
                checkpoint.records.to_string(),
            ]
        });
    console::table(["Recipe", "Last run", "Last success", "Records"], rows)
}

fn list(store: &Arc<dyn Store>, json: bool) -> Result<()> {
    let mut found = Vec::new();
    let mut errors = Vec::new();
    for name in names(store)? {
        match Document::new(store, Checkpoint::key(&name)).load::<Checkpoint>() {
            Ok(checkpoint) => found.extend(checkpoint.map(|checkpoint| (name, checkpoint))),
            Err(error) => errors.push(error),
        }
    }
    if found.is_empty() && errors.is_empty() {
        log::warn!("This store holds no state. To list the store of a recipe, give the recipe's file.");
    }
    let found: Vec<_> = found
        .iter()
        .map(|(name, checkpoint)| NamedCheckpoint { name, checkpoint })
        .collect();
    if json {
        print_json(&found)?;
    } else {
        console::print(&runs_table(&found))?;
    }
    combine(errors)
}

fn show(target: &Target, json: bool) -> Result<()> {
    let (store, name) = target.open()?;
    let checkpoint: Checkpoint = Document::new(&store, Checkpoint::key(&name))
        .load()?
        .ok_or_else(|| not_found(&store, &name))?;
    let named = NamedCheckpoint {
        name: &name,
        checkpoint: &checkpoint,
    };
    if json {
        return print_json(&named);
    }
    let rows = checkpoint.state.positions().map(|(id, position)| {
        [
            id.map_or_else(|| "(all)".to_owned(), ToString::to_string),
            summary(position),
        ]
    });
    console::print(&format!(
        "{}\n\n{}",
        runs_table([&named]),
        console::table(["Stream", "Position"], rows)
    ))
}

/// The source's own summary of a position if it has one, or else the start of its JSON.
fn summary(position: &RawValue) -> String {
    #[derive(Deserialize)]
    struct Summarized {
        summary: String,
    }
    let text = match serde_json::from_str(position.get()) {
        Ok(Summarized { summary }) => summary,
        Err(_) => position.to_string(),
    };
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match text.char_indices().nth(POSITION_WIDTH) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

fn delete(target: &Target, streams: &[String]) -> Result<()> {
    let (store, name) = target.open()?;
    if store.get(&Checkpoint::key(&name))?.is_none() {
        return Err(not_found(&store, &name));
    }
    let mut document = Document::locked(&store, Checkpoint::key(&name))?;
    if streams.is_empty() {
        document.delete()?;
        return console::print(&format!("Deleted the state of {name}."));
    }
    let mut checkpoint: Checkpoint = document.load()?.unwrap_or_default();
    let known: Vec<_> = History::of(&checkpoint).streams.into_keys().collect();
    for stream in streams {
        let id = selection::find(&known, stream)
            .map_err(|cause| Error::config(format!("--stream: in the saved state, {cause}")))?;
        // A change log's position stays, so that the next run still sends the deletions that are pending.
        checkpoint.state.forget(id);
        if let Some(history) = &mut checkpoint.streams {
            history.retain(|entry| entry.stream != *id);
        }
    }
    document.save(&checkpoint)?;
    console::print(&format!("Deleted the state of {} in {name}.", streams.join(", ")))
}

fn import(target: &Target, file: &Path) -> Result<()> {
    let imported = import::read(file).map_err(|error| error.context(file.display()))?;
    let (store, name) = target.open()?;
    let mut document = Document::locked(&store, Checkpoint::key(&name))?;
    let earlier: Checkpoint = document.load_to_replace()?.unwrap_or_default();
    let positions = counted(imported.state.positions().count() as u64, "position");
    document.save(&Checkpoint {
        id: imported.id.or(earlier.id),
        rebuilds: imported.rebuilds,
        last_rebuilds: Default::default(),
        stale_sinks: Default::default(),
        state: imported.state,
        overwrites: Default::default(),
        streams: Some(imported.streams),
        recipe_file: None,
        ..earlier
    })?;
    console::print(&format!("Imported {positions} into {name}."))
}
