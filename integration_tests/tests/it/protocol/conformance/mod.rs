//! The suite that every connector passes through its binary: Airbyte's acceptance checklists, and
//! our own promises about state. Knows no particular connector.
//!
//! A connector calls [`spec_suite`] once, and [`source_suite`] for each way in which it reads. The
//! driver checks the rest on every run: statuses, counts, state types and exit codes.

pub(crate) mod discover;
pub(crate) mod read;
pub(crate) mod spec;

use std::path::Path;
use std::process::Command;

use integration_tests::{Connector, Stream};
use serde_json::{Value, json};

use crate::image::stdout_of;

/// A live source in which every stream that `discover` offers has records.
pub(crate) struct Fixture {
    pub(crate) connector: Connector,
    /// The same with a config that the source refuses.
    pub(crate) refused: Connector,
    /// The stream to resume and to change.
    pub(crate) stream: &'static str,
    /// Its cursor, unless the source defines one.
    pub(crate) cursor: Option<&'static str>,
    /// The number of its records, all different.
    pub(crate) records: usize,
    /// Whether a first read of it has a checkpoint before its last record.
    pub(crate) has_inner_checkpoint: bool,
    /// Adds one record to it. The closure also owns whatever keeps the source alive.
    pub(crate) add_record: Box<dyn Fn()>,
}

impl Fixture {
    /// The same source, with its row indexes in a folder that lasts as long as the fixture.
    pub(crate) fn with_index_files(self) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            connector: self.connector.with("row_index_url", folder.path().to_str()),
            // With files, checkpoints lie further apart than a fixture is long.
            has_inner_checkpoint: false,
            add_record: Box::new(move || {
                let _owned = &folder;
                (self.add_record)();
            }),
            ..self
        }
    }

    fn full_refresh(&self) -> Stream {
        self.connector.discover().full_refresh(self.stream)
    }

    fn incremental(&self) -> Stream {
        let catalog = self.connector.discover();
        match self.cursor {
            Some(cursor) => catalog.incremental(self.stream, cursor),
            None => catalog.by_own_cursor(self.stream),
        }
    }

    /// The fixture's stream, and all others whose cursor the source defines, such as `_assets`.
    fn all_incremental(&self) -> Vec<Stream> {
        let catalog = self.connector.discover();
        let others = catalog.names().into_iter().filter(|name| name != self.stream);
        let others = others.filter(|name| catalog.stream(name)["source_defined_cursor"] == true);
        others
            .map(|name| catalog.by_own_cursor(&name))
            .chain([self.incremental()])
            .collect()
    }

    fn all_full_refresh(&self) -> Vec<Stream> {
        let catalog = self.connector.discover();
        catalog
            .names()
            .iter()
            .map(|name| catalog.full_refresh(name))
            .collect()
    }
}

/// Makes a test of each named function of a module of the suite.
macro_rules! checks {
    ($module:ident($subject:expr): $($check:ident)+) => {
        $crate::protocol::conformance::checks! { $module($subject, if true): $($check)+ }
    };
    ($module:ident($subject:expr, if $can_run:expr): $($check:ident)+) => {
        $(#[test]
        fn $check() {
            if $can_run {
                $crate::protocol::conformance::$module::$check(&$subject);
            }
        })+
    };
}

/// The tests of the spec of the binary with this name.
macro_rules! spec_suite {
    ($binary:literal) => {
        mod spec {
            $crate::protocol::conformance::checks! { spec($binary):
                equals_its_checked_in_copy
                uses_only_what_the_form_renders
                every_choice_has_one_constant_that_tells_its_branches_apart
                secrets_are_masked_and_nothing_else_that_cannot_be
                fields_have_titles_a_unique_order_and_known_groups
                date_formats_have_a_pattern_and_oauth_paths_exist
            }
        }
    };
}

/// A module of tests, each with a [`Fixture`] of its own from the expression. A condition that keeps
/// them from running must say so.
macro_rules! source_suite {
    ($name:ident, $fixture:expr) => {
        $crate::protocol::conformance::source_suite!($name, $fixture, if true);
    };
    ($name:ident, $fixture:expr, if $can_run:expr) => {
        mod $name {
            use super::*;

            $crate::protocol::conformance::checks! { discover($fixture, if $can_run):
                the_config_matches_the_spec
                check_reports_either_outcome_with_exit_code_0
                the_catalog_is_well_formed
            }
            $crate::protocol::conformance::checks! { read($fixture, if $can_run):
                every_stream_yields_valid_records_and_again_in_a_second_full_refresh
                a_bad_catalog_yields_an_error
                an_unchanged_source_sends_nothing_and_a_change_arrives
                a_full_refresh_resumes_from_every_checkpoint
                an_incremental_read_resumes_from_every_checkpoint
            }
        }
    };
}

pub(crate) use {checks, source_suite, spec_suite};

/// Requires each schema to be valid draft 7, and the values beside it to match it.
#[track_caller]
fn assert_valid(cases: &[(&Value, Vec<Value>)]) {
    const SCRIPT: &str = "
import json, sys
from jsonschema import Draft7Validator
for schema, values in json.load(open(sys.argv[1], encoding='utf-8')):
    Draft7Validator.check_schema(schema)
    validator = Draft7Validator(schema)
    for value in values:
        validator.validate(value)";
    let python = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/python/bin/python");
    assert!(python.exists(), "jsonschema is not installed: run `make setup`");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!(cases).to_string()).unwrap();
    stdout_of(Command::new(python).args(["-c", SCRIPT]).arg(file.path()));
}

/// A schema and every schema in it, each with its path.
fn schemas_in(root: &Value) -> Vec<(String, Value)> {
    let mut found = vec![(String::new(), root.clone())];
    let mut next = 0;
    while let Some((path, schema)) = found.get(next).cloned() {
        found.extend(properties(&schema).map(|(key, child)| (format!("{path}/{key}"), child.clone())));
        let branches = list(&schema["oneOf"]).iter().chain(list(&schema["anyOf"]));
        found.extend(
            branches
                .chain(schema.get("items"))
                .map(|child| (format!("{path}/*"), child.clone())),
        );
        next += 1;
    }
    found
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn type_of(schema: &Value) -> &str {
    schema["type"]
        .as_str()
        .or(schema["type"][0].as_str())
        .unwrap_or_default()
}

fn all_differ(mut values: impl Iterator<Item = String>) -> bool {
    let mut seen = std::collections::HashSet::new();
    values.all(|value| seen.insert(value))
}

/// The field names in a key's or a cursor's path.
fn steps(path: &Value) -> impl Iterator<Item = &str> {
    list(path).iter().map(|step| step.as_str().expect("a field name"))
}
