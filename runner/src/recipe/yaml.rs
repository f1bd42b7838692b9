//! Parses YAML within fixed limits, and rewrites the parser's errors for users.
//!
//! No error repeats text from the file. A missing space or an unquoted comma turns part of a password into a
//! key, so keys are as unsafe to show as values.

use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Budget, Error as YamlError, ExternalMessageSource, NonFiniteFloatPolicy, Options};
use tidemark_protocol::{Error, Result, closest_match};

use super::where_key_belongs;

const MAX_DEPTH: usize = 127;
const MAX_ALIASES: usize = 1_000;
/// These two limits also count what aliases repeat.
const MAX_VALUES: usize = 500_000;
const MAX_TEXT_BYTES: usize = 16 << 20;

const SEE_DOCS: &str = "The keys are described in docs/reference/runner.md.";
const FIX_SYNTAX: &str =
    "Fix the YAML: indent with spaces, and put quotes around a password, a glob or \"${VAR}\".";

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    if text.trim().is_empty() {
        return Err(Error::config("it is empty. Write a recipe with `tidemark init`."));
    }
    serde_saphyr::from_str_with_options(text, options()).map_err(|error| {
        let message = Error::config(describe(error.original_error()));
        let Some(location) = error.location() else {
            return message;
        };
        // The parser blames a line that starts with a tab on the value before it.
        let is_next_line = syntax_error(&error) == Some(&ErrorKind::TabInPlainScalar);
        message.context(format!("line {}", location.line() + u64::from(is_next_line)))
    })
}

fn syntax_error(error: &YamlError) -> Option<&ErrorKind> {
    match error {
        YamlError::ExternalMessage { source, .. } => match source.as_ref() {
            ExternalMessageSource::Parser(error) => Some(error.kind()),
            _ => None,
        },
        _ => None,
    }
}

fn options() -> Options {
    let mut budget = Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_aliases = MAX_ALIASES;
    budget.enforce_alias_anchor_ratio = false;
    budget.max_nodes = MAX_VALUES;
    budget.max_total_scalar_bytes = MAX_TEXT_BYTES;

    let mut options = Options::default();
    options.budget = Some(budget);
    options.with_snippet = false;
    // An unquoted `no`, `0123`, `1_000` or `.inf` may be a name or a password, and must keep its text.
    options.strict_booleans = true;
    options.leading_zero_numbers_as_strings = true;
    options.allow_numeric_underscores = false;
    options.lowercase_radix_prefixes_only = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.reject_unsupported_tags = true;
    options
}

fn describe(error: &YamlError) -> String {
    let unknown = |what: &str, typed: &str, known: &[&str]| {
        let place = where_key_belongs(typed).filter(|_| what == "key");
        match (place, closest_match(typed, known.iter().copied())) {
            (Some(place), _) => place,
            (None, Some(meant)) => format!("unknown {what}. Did you mean `{meant}`?"),
            (None, None) => format!("unknown {what}. Use one of: {}.", known.join(", ")),
        }
    };
    match error {
        YamlError::Budget { breach, .. } => past_limit(breach),
        _ if syntax_error(error) == Some(&ErrorKind::RecursionLimitExceeded) => {
            past_limit(&BudgetBreach::Depth { depth: MAX_DEPTH })
        }
        YamlError::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
        YamlError::SerdeUnknownVariant {
            variant, expected, ..
        } => unknown("value", variant, expected),
        YamlError::SerdeMissingField { field, .. } => format!("`{field}` is missing. {SEE_DOCS}"),
        // serde reports an unknown key of a sink's entry only through this text.
        YamlError::SerdeInvalidValue {
            unexpected, expected, ..
        } if expected == r#""name" or "config""# => unknown(
            "key",
            unexpected.split('"').nth(1).unwrap_or_default(),
            &["name", "config"],
        ),
        YamlError::SerdeInvalidType { expected, .. } | YamlError::SerdeInvalidValue { expected, .. } => {
            format!("expected {expected}. {SEE_DOCS}")
        }
        YamlError::Unexpected { expected, .. } => format!("expected {}. {SEE_DOCS}", plain_words(expected)),
        YamlError::InvalidScalar { .. } => format!("expected a whole number. {SEE_DOCS}"),
        YamlError::Message { .. } => format!("this value does not fit its key. {SEE_DOCS}"),
        YamlError::NullIntoString { .. } => format!("a key has no value. {FIX_SYNTAX}"),
        YamlError::DuplicateMappingKey { .. } => "duplicate key. Remove one of the two.".to_owned(),
        YamlError::MultipleDocuments { .. } => {
            "a second document starts. Give each recipe a file.".to_owned()
        }
        _ => format!("this is not valid YAML. {FIX_SYNTAX}"),
    }
}

fn plain_words(expected: &str) -> &str {
    match expected {
        "sequence start" => "a list",
        "mapping start" => "keys with values",
        "string scalar" => "text",
        other => other,
    }
}

fn past_limit(breach: &BudgetBreach) -> String {
    let cause = match breach {
        BudgetBreach::Depth { .. } => format!("it is nested more than {MAX_DEPTH} levels deep"),
        BudgetBreach::Aliases { .. } => format!("it has more than {MAX_ALIASES} aliases"),
        _ => format!(
            "with its aliases expanded, it is past the limit of {MAX_VALUES} values or {} MiB of text",
            MAX_TEXT_BYTES >> 20
        ),
    };
    format!("{cause}. Check that it is the right file, or split it into several recipes.")
}
