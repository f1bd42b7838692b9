//! Reads the few keys that the runner needs inside a stream's position. Most exist only in Tidemark's
//! sources.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tidemark_protocol::message::StateMessage;
use tidemark_protocol::{StreamId, assets, change_fields};

use super::RawState;

const COMPARE_STATE: &str = "/progress/incremental/compare";

/// Whether one of Tidemark's sources wrote this state.
pub(super) fn is_tidemarks(position: &RawValue) -> bool {
    #[derive(Deserialize)]
    struct Envelope {
        format: Option<IgnoredAny>,
        progress: Option<IgnoredAny>,
    }
    serde_json::from_str(position.get())
        .is_ok_and(|Envelope { format, progress }| format.is_some() && progress.is_some())
}

/// Whether a position belongs to an incremental read. Another author's counts as incremental, which is the
/// safe guess: it never turns a stream into an overwrite.
pub(super) fn is_incremental(position: &RawValue) -> bool {
    !is_tidemarks(position) || parse(position).pointer("/progress/incremental").is_some()
}

/// Whether a state holds a position of this stream's own. A stream that has yet to start has a placeholder.
pub(crate) fn has_started(state: &RawState, id: &StreamId) -> bool {
    let streams = match state {
        StateMessage::Stream { stream } => std::slice::from_ref(stream),
        StateMessage::Global { global } => &global.stream_states,
    };
    let stream = streams.iter().find(|stream| stream.stream_descriptor == *id);
    let position = stream.and_then(|stream| stream.stream_state.as_deref());
    position.is_some_and(|position| parse(position).pointer("/progress/unstarted").is_none())
}

/// The cursor column, if the position names one. Airbyte's sources save its name. Tidemark's save a SQL
/// expression, in which it is the first quoted name.
pub(super) fn cursor(position: &RawValue) -> Option<String> {
    let state = parse(position);
    if let Some(name) = state["cursor_field"][0].as_str() {
        return Some(name.to_owned());
    }
    if state.pointer(COMPARE_STATE).is_some() {
        return Some(change_fields::CURSOR.to_owned());
    }
    let expression = state.pointer("/progress/incremental/cursor/definition/cursor")?;
    first_quoted_name(expression.as_str()?)
}

/// The position, marked so that the source sends every record again and still finds what was deleted. Only
/// `_assets` and a compared stream can do that.
pub(super) fn marked_to_resend(id: &StreamId, position: &RawValue) -> Option<Box<RawValue>> {
    let pointer = if *id == assets::stream_id() {
        "/progress/incremental"
    } else {
        COMPARE_STATE
    };
    let mut state = parse(position);
    state
        .pointer_mut(pointer)?
        .as_object_mut()?
        .insert("resend".to_owned(), true.into());
    to_raw_value(&state).ok()
}

fn parse(position: &RawValue) -> Value {
    let state = serde_json::from_str(position.get()).unwrap_or_default();
    // A state that was imported from Airbyte may be compressed. If it is damaged, the source says so.
    match tidemark_protocol::unpack_state(&state) {
        Ok(Some(unpacked)) => unpacked,
        _ => state,
    }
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
