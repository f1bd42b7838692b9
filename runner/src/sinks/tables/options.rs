//! The keys that every sink with tables has.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tidemark_protocol::{FieldType, Result, config_schema, did_you_mean, fold_word, parse_config};

use crate::recipe::{Recipe, where_key_belongs};
use crate::source::selection::{SelectedStream, Selection, is_named};
use crate::table::{DataType, Layout, Mode, PeriodColumn};

#[derive(Deserialize, JsonSchema)]
pub(in crate::sinks) struct TableOptions {
    #[serde(default)]
    deletes: Deletes,
    /// Whether an overwrite may replace a table that this recipe did not make.
    #[serde(default)]
    pub(in crate::sinks) take_over: bool,
    /// Columns to store as text, each as `STREAM.COLUMN`.
    #[serde(default)]
    text_columns: Vec<String>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Deletes {
    #[default]
    Remove,
    Mark,
}

impl TableOptions {
    pub(in crate::sinks) fn layout(&self, stream: &SelectedStream, selection: &Selection) -> Result<Layout> {
        let mode = match Mode::of(stream) {
            Mode::Current if self.deletes == Deletes::Mark => Mode::CurrentWithDeleted,
            mode => mode,
        };
        let mut layout = Layout::new(stream, selection, mode)?;
        for column in &mut layout.columns {
            if self
                .text_columns
                .iter()
                .any(|listed| names_column(listed, stream, &column.name))
            {
                column.declared = FieldType::String.into();
                column.data_type = DataType::Text;
            }
        }
        // An incremental stream that appends is a history of its rows, and a restatement adds to that.
        if let Some(period) = &stream.period
            && (mode != Mode::Append || !stream.is_incremental())
        {
            layout.period = Some(PeriodColumn::new(period, &layout)?);
        }
        Ok(layout)
    }

    /// This is no error, since the source may have dropped the column.
    pub(in crate::sinks) fn warn_of_unknown_columns(&self, selection: &Selection) {
        for listed in self
            .text_columns
            .iter()
            .filter(|_| !selection.is_partial && !selection.streams.is_empty())
        {
            let has_column = |stream: &SelectedStream| {
                stream
                    .columns()
                    .into_iter()
                    .any(|column| names_column(listed, stream, column.name))
            };
            if !selection.streams.iter().any(has_column) {
                log::warn!(
                    "`text_columns` lists `{listed}`, which no stream has. Write it as STREAM.COLUMN."
                );
            }
        }
    }
}

fn names_column(listed: &str, stream: &SelectedStream, column: &str) -> bool {
    let stream_name = listed
        .trim()
        .strip_suffix(column)
        .and_then(|rest| rest.strip_suffix('.'));
    stream_name.is_some_and(|name| is_named(&stream.id, name))
}

/// Reads a sink's `config`, with its variables filled in. A mistyped key could send tables to the wrong place, so
/// an unknown one is an error. It is not shown, since it may be part of a secret.
pub(in crate::sinks) fn parse_settings<T: DeserializeOwned + JsonSchema>(
    sink: &str,
    written: &Map<String, Value>,
    recipe: &Recipe,
) -> Result<T> {
    let config = recipe.expand_all(&Some(written.clone()))?;
    let schema = config_schema::<T>();
    let known: Vec<_> = schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .collect();
    for key in config.keys() {
        if !known.iter().any(|name| fold_word(name) == fold_word(key)) {
            let hint = did_you_mean(key, known.iter().map(|name| name.as_str()));
            let message = where_key_belongs(key)
                .filter(|place| !place.contains("`config`"))
                .unwrap_or_else(|| {
                    format!(
                        "the {sink} sink has an unknown key.{hint} The keys are described in docs/reference/sinks.md."
                    )
                });
            return Err(recipe.error_at(key, message));
        }
    }
    parse_config(Value::Object(config))
        .map_err(|error| error.context(format!("The config of the {sink} sink")))
}
