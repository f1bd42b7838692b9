//! Parses the lines that any connector prints.

use std::borrow::Cow;

use log::Level;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use tidemark_protocol::message::{ErrorTrace, Event, Message, Trace};
use tidemark_protocol::{Error, Failure, Result, StreamId, utf8};

use crate::common::logger;

pub(crate) enum Line<'a> {
    Record(RecordLine<'a>),
    State(&'a RawValue),
    /// A spec, a catalog, a connection's status, or a trace that is no error.
    Other(Box<Message>),
    /// An error that the connector reported, and the stream that it concerns, if only one.
    Failed(Error, Option<StreamId>),
    /// A line that was passed on to the log.
    Logged,
}

/// A record. Its data stays the text that the source wrote, so no number loses a digit.
#[derive(Deserialize)]
pub(crate) struct RecordLine<'a> {
    #[serde(borrow)]
    pub(crate) stream: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) namespace: Option<BorrowedText<'a>>,
    pub(crate) data: &'a RawValue,
    #[serde(borrow)]
    meta: Option<&'a RawValue>,
}

impl<'a> RecordLine<'a> {
    /// The text of `meta.changes`, which lists the values that the source had to alter, unless it is empty.
    pub(crate) fn altered_values(&self) -> Option<&'a str> {
        #[derive(Deserialize)]
        struct Meta<'a> {
            #[serde(borrow)]
            changes: &'a RawValue,
        }
        let changes = serde_json::from_str::<Meta<'a>>(self.meta?.get())
            .ok()?
            .changes
            .get();
        let entries = changes.strip_prefix('[')?.strip_suffix(']')?;
        (!entries.trim().is_empty()).then_some(changes)
    }
}

/// serde borrows into a `Cow` only where it is not inside an `Option`.
#[derive(Deserialize)]
pub(crate) struct BorrowedText<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

/// The text before `data` in the latest parsed record. Parsing would take most of the runner's time, so a
/// line that starts the same way and ends with its data is not parsed again.
pub(crate) struct RecordPrefix {
    prefix: Vec<u8>,
    /// Whether the source is one of Tidemark's, which print only valid JSON. The data of any other is
    /// validated.
    is_trusted: bool,
}

impl RecordPrefix {
    pub(crate) fn new(is_trusted: bool) -> Self {
        Self {
            prefix: Vec::new(),
            is_trusted,
        }
    }

    /// Takes the prefix of a parsed record, if its data comes last and it has no altered values to pass on.
    pub(crate) fn learn(&mut self, line: &[u8], record: &RecordLine<'_>) {
        self.prefix.clear();
        if let Some(rest) = line.strip_suffix(b"}}")
            && let Some(prefix) = rest.strip_suffix(record.data.get().as_bytes())
            && prefix.ends_with(br#""data":"#)
            && record.altered_values().is_none()
        {
            self.prefix.extend_from_slice(prefix);
        }
    }

    /// The data of a record with the same prefix, or `None` if the line must be parsed.
    #[inline]
    pub(crate) fn data_of<'a>(&self, line: &'a [u8]) -> Option<&'a str> {
        if self.prefix.is_empty() {
            return None;
        }
        let data = line.strip_prefix(self.prefix.as_slice())?.strip_suffix(b"}}")?;
        let [b'{', inside @ .., b'}'] = data else {
            return None;
        };
        let text = utf8(data).ok()?;
        let is_one_object = if self.is_trusted {
            // In valid JSON, a brace before one of these bytes cannot end the data, so no key such as `meta`
            // follows it.
            memchr::memchr_iter(b'}', inside).all(|brace| matches!(data[brace + 2], b'"' | b']' | b'\\'))
        } else {
            serde_json::from_str::<IgnoredAny>(text).is_ok()
        };
        is_one_object.then_some(text)
    }
}

#[derive(Deserialize)]
struct MessageHead<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    record: Option<RecordLine<'a>>,
    #[serde(borrow)]
    state: Option<&'a RawValue>,
}

impl<'a> Line<'a> {
    /// Airbyte skips a line that it cannot parse. Here one that may be a record is an error instead.
    pub(crate) fn parse(line: &'a [u8], label: &str) -> Result<Self> {
        let head = utf8(line)
            .ok()
            .and_then(|text| serde_json::from_str::<MessageHead<'_>>(text).ok());
        let unreadable = |kind: &str| {
            Error::new(
                Failure::System,
                format!("{label} printed a {kind} that cannot be read. Report this to its authors."),
            )
        };
        let Some(head) = head else {
            let may_be_record = memchr::memmem::find(line, b"\"RECORD\"").is_some();
            let is_broken_json =
                line.starts_with(b"{\"") && serde_json::from_slice::<&RawValue>(line).is_err();
            if may_be_record || is_broken_json {
                return Err(unreadable("message"));
            }
            if !line.is_empty() {
                log::info!("{label}: {}", String::from_utf8_lossy(line));
            }
            return Ok(Self::Logged);
        };
        match &*head.kind {
            "RECORD" => {
                return head.record.map(Self::Record).ok_or_else(|| unreadable("RECORD"));
            }
            "STATE" => return head.state.map(Self::State).ok_or_else(|| unreadable("STATE")),
            "CONTROL" => log::warn!(
                "{label} asks to change its config, as after a token's renewal. A recipe is never rewritten, so update it by hand."
            ),
            _ => {}
        }
        Ok(match serde_json::from_slice(line) {
            Ok(Message::Log { log }) => {
                let level = if log.level == "FATAL" {
                    Level::Error
                } else {
                    log.level.parse().unwrap_or(Level::Info)
                };
                log::log!(target: logger::CONNECTOR, level, "{}", log.message);
                Self::Logged
            }
            Ok(Message::Trace {
                trace:
                    Trace {
                        event: Event::Error { error },
                        ..
                    },
            }) => Self::Failed(reported_error(&error), error.stream_descriptor),
            Ok(message) => Self::Other(Box::new(message)),
            Err(cause) if head.kind == "CATALOG" => return Err(unreadable("CATALOG").context(cause)),
            Err(_) => unusual_error(line).map_or(Self::Logged, |error| Self::Failed(error, None)),
        })
    }
}

/// `internal_message` is shown only for a system error. Any other names its own remedy.
fn reported_error(trace: &ErrorTrace) -> Error {
    let failure = trace.failure_type.unwrap_or(Failure::System);
    let message = &trace.message;
    match &trace.internal_message {
        Some(internal) if failure == Failure::System && internal.contains(message.as_str()) => {
            Error::new(failure, internal.trim())
        }
        Some(internal) if failure == Failure::System && !internal.trim().is_empty() => {
            Error::new(failure, format!("{message}\nCaused by: {}", internal.trim()))
        }
        _ => Error::new(failure, message),
    }
}

/// An error trace is a failure even if it lacks a field or is of a kind that is not known here.
fn unusual_error(line: &[u8]) -> Option<Error> {
    let message: Value = serde_json::from_slice(line).ok()?;
    let text = message["trace"]["error"]["message"]
        .as_str()
        .unwrap_or("An error without a message. See the log.");
    (message["trace"]["type"] == "ERROR").then(|| Error::new(Failure::System, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_system_error_shows_its_internal_message() {
        for (kind, internal, shown) in [
            (
                "system_error",
                "A bug.\nCaused by: overflow",
                "A bug.\nCaused by: overflow",
            ),
            (
                "system_error",
                "KeyError: 'id'",
                "A bug.\nCaused by: KeyError: 'id'",
            ),
            ("system_error", "", "A bug."),
            ("config_error", "KeyError: 'id'", "A bug."),
        ] {
            let error =
                serde_json::json!({"message": "A bug.", "internal_message": internal, "failure_type": kind});
            assert_eq!(
                reported_error(&serde_json::from_value(error).unwrap()).to_string(),
                shown
            );
        }
    }

    #[test]
    fn a_record_skips_parsing_only_if_it_ends_with_its_data() {
        let line = |rest: &str| {
            format!(r#"{{"type":"RECORD","record":{{"stream":"t","emitted_at":1,"data":{rest}}}}}"#)
        };
        let (first, mut prefix) = (line(r#"{"id":1}"#), RecordPrefix::new(true));
        assert_eq!(prefix.data_of(first.as_bytes()), None);
        let Ok(Line::Record(record)) = Line::parse(first.as_bytes(), "source") else {
            panic!("not a record")
        };
        prefix.learn(first.as_bytes(), &record);
        for data in [r#"{"id":2}"#, "{}", r#"{"text":"{}","list":[{}]}"#] {
            assert_eq!(prefix.data_of(line(data).as_bytes()), Some(data));
        }
        for rest in [
            r#"{"id":null},"meta":{"changes":[]}"#,
            r#"{} ,"meta":{}"#,
            r#"{}},"more":{"a":{}"#,
            r#"{"id":"#,
        ] {
            assert_eq!(prefix.data_of(line(rest).as_bytes()), None, "{rest}");
        }
        assert_eq!(prefix.data_of(first.replace(r#""t""#, r#""u""#).as_bytes()), None);
    }
}
