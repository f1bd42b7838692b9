//! Understands the lines that any connector prints.

use std::borrow::Cow;

use log::Level;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tidemark_protocol::message::{Event, Message, Trace};
use tidemark_protocol::{Error, Failure, Result, StreamId};

pub(crate) enum Line<'a> {
    Record(RecordLine<'a>),
    State(&'a RawValue),
    /// A spec, a catalog, a connection's status, or a trace that is no error.
    Other(Box<Message>),
    /// An error that the connector reported, and the stream that it concerns, if only one.
    Failed(Error, Option<StreamId>),
    /// It was logged, and needs nothing more.
    Logged,
}

/// A record. Its data stays the text that the source wrote, so no number loses a digit.
#[derive(Deserialize)]
pub(crate) struct RecordLine<'a> {
    #[serde(borrow)]
    pub(crate) stream: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) namespace: Option<Text<'a>>,
    pub(crate) data: &'a RawValue,
    #[serde(borrow)]
    meta: Option<&'a RawValue>,
}

impl<'a> RecordLine<'a> {
    /// The text of `meta.changes`, which lists the values that the source had to alter, unless it is empty.
    pub(crate) fn changes(&self) -> Option<&'a str> {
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
pub(crate) struct Text<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

/// What came before the data in the latest record. Parsing would take most of the runner's time, and a
/// line that starts the same way and ends with its data needs none.
#[derive(Default)]
pub(crate) struct Opening(Vec<u8>);

impl Opening {
    /// Learns from a record that was parsed, if its data comes last and it has no changes to pass on.
    pub(crate) fn learn(&mut self, line: &[u8], record: &RecordLine<'_>) {
        let opening = line
            .strip_suffix(b"}}")
            .and_then(|rest| rest.strip_suffix(record.data.get().as_bytes()));
        let opening = opening.filter(|_| record.changes().is_none());
        self.0.clear();
        self.0.extend(
            opening
                .filter(|opening| opening.ends_with(br#""data":"#))
                .unwrap_or_default(),
        );
    }

    /// The data of a record of the same stream, unless another key might follow it.
    #[inline]
    pub(crate) fn data_of<'a>(&self, line: &'a [u8]) -> Option<&'a str> {
        let data = line
            .strip_prefix(self.0.as_slice())
            .filter(|_| !self.0.is_empty())?
            .strip_suffix(b"}}")?;
        let [b'{', inside @ .., b'}'] = data else {
            return None;
        };
        let may_end_early =
            memchr::memchr_iter(b'}', inside).any(|brace| !matches!(data[brace + 2], b'"' | b']' | b'\\'));
        simdutf8::basic::from_utf8(data).ok().filter(|_| !may_end_early)
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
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
        let envelope = simdutf8::basic::from_utf8(line)
            .ok()
            .and_then(|text| serde_json::from_str::<Envelope<'_>>(text).ok());
        let unreadable = |kind: &str| {
            Error::new(
                Failure::System,
                format!("{label} printed a {kind} that cannot be read. Report this to its authors."),
            )
        };
        let Some(envelope) = envelope else {
            if memchr::memmem::find(line, b"\"RECORD\"").is_some()
                || line.starts_with(b"{\"") && serde_json::from_slice::<&RawValue>(line).is_err()
            {
                return Err(unreadable("message"));
            }
            if !line.is_empty() {
                log::info!("{label}: {}", String::from_utf8_lossy(line));
            }
            return Ok(Self::Logged);
        };
        match &*envelope.kind {
            "RECORD" => {
                return envelope
                    .record
                    .map(Self::Record)
                    .ok_or_else(|| unreadable("RECORD"));
            }
            "STATE" => return envelope.state.map(Self::State).ok_or_else(|| unreadable("STATE")),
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
                log::log!(level, "{}", log.message);
                Self::Logged
            }
            Ok(Message::Trace {
                trace:
                    Trace {
                        event: Event::Error { error },
                        ..
                    },
            }) => {
                let reported = Error::new(error.failure_type.unwrap_or(Failure::System), error.message);
                Self::Failed(reported, error.stream_descriptor)
            }
            Ok(message) => Self::Other(Box::new(message)),
            Err(cause) if envelope.kind == "CATALOG" => return Err(unreadable("CATALOG").context(cause)),
            Err(_) => unusual_error(line).map_or(Self::Logged, |error| Self::Failed(error, None)),
        })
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
    fn a_record_skips_parsing_only_if_it_ends_with_its_data() {
        let line = |rest: &str| {
            format!(r#"{{"type":"RECORD","record":{{"stream":"t","emitted_at":1,"data":{rest}}}}}"#)
        };
        let (first, mut opening) = (line(r#"{"id":1}"#), Opening::default());
        assert_eq!(opening.data_of(first.as_bytes()), None);
        let Ok(Line::Record(record)) = Line::parse(first.as_bytes(), "source") else {
            panic!("not a record")
        };
        opening.learn(first.as_bytes(), &record);
        for data in [r#"{"id":2}"#, "{}", r#"{"text":"{}","list":[{}]}"#] {
            assert_eq!(opening.data_of(line(data).as_bytes()), Some(data));
        }
        for rest in [
            r#"{"id":null},"meta":{"changes":[]}"#,
            r#"{} ,"meta":{}"#,
            r#"{}},"more":{"a":{}"#,
            r#"{"id":"#,
        ] {
            assert_eq!(opening.data_of(line(rest).as_bytes()), None, "{rest}");
        }
        assert_eq!(
            opening.data_of(first.replace(r#""t""#, r#""u""#).as_bytes()),
            None
        );
    }
}
