//! The little that the runner reads inside a stream's state, where one of Tidemark's sources wrote it.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// Whether one of Tidemark's sources wrote this state.
pub(crate) fn is_ours(position: &RawValue) -> bool {
    #[derive(Deserialize)]
    struct Envelope {
        format: Option<IgnoredAny>,
        progress: Option<IgnoredAny>,
    }
    serde_json::from_str(position.get())
        .is_ok_and(|Envelope { format, progress }| format.and(progress).is_some())
}

/// Whether a state is that of an incremental read. Another author's is taken for one, which is the safe guess.
pub(crate) fn is_incremental(position: &RawValue) -> bool {
    !is_ours(position) || parse(position).pointer("/progress/incremental").is_some()
}

/// The column that a state was read by, if it tells. Airbyte's sources name it, and ours keep an SQL expression
/// whose first quoted name it is.
pub(crate) fn cursor(position: &RawValue) -> Option<String> {
    let state = parse(position);
    if let Some(name) = state["cursor_field"][0].as_str() {
        return Some(name.to_owned());
    }
    first_quoted_name(
        state
            .pointer("/progress/incremental/cursor/definition/cursor")?
            .as_str()?,
    )
}

/// The state of `_assets`, marked so that the source sends every asset again.
pub(crate) fn resending_assets(position: &RawValue) -> Option<Box<RawValue>> {
    let mut state = parse(position);
    state
        .pointer_mut("/progress/incremental")?
        .as_object_mut()?
        .insert("resend".to_owned(), true.into());
    to_raw_value(&state).ok()
}

fn parse(position: &RawValue) -> Value {
    let state = serde_json::from_str(position.get()).unwrap_or_default();
    // A state that was imported from Airbyte may be compressed. If it is damaged, the source says so.
    tidemark_protocol::unpack_state(&state)
        .ok()
        .flatten()
        .unwrap_or(state)
}

fn first_quoted_name(expression: &str) -> Option<String> {
    let mut characters = expression.chars().peekable();
    let quote = characters.find(|character| matches!(character, '"' | '`'))?;
    let mut name = String::new();
    loop {
        let character = characters.next()?;
        // A doubled quote stands for itself.
        if character == quote && characters.next_if_eq(&quote).is_none() {
            return Some(name);
        }
        name.push(character);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compressed_state_shows_its_mode_and_cursor() {
        // {"incremental":{"cursor":{"definition":{"cursor":"`at`"}}}}
        let packed = "eJyrVsrMSy5KzU3NK0nMUbKqVkouLSrOLwKxUlLTMvMySzLz85DFlRISSxKUaoEAAIryFak=";
        let state = to_raw_value(&serde_json::json!({"format": 1, "progress": {"packed": packed}})).unwrap();
        assert!(is_incremental(&state));
        assert_eq!(cursor(&state).as_deref(), Some("at"));
    }

    #[test]
    fn the_cursor_is_the_first_quoted_name_of_its_expression() {
        for (expression, name) in [
            (r#""updated_at""#, Some("updated_at")),
            (r#"COALESCE("a""b", "created_at")"#, Some("a\"b")),
            ("CAST(`na\"me` AS BINARY)", Some("na\"me")),
            ("xmin", None),
        ] {
            assert_eq!(first_quoted_name(expression).as_deref(), name);
        }
    }
}
