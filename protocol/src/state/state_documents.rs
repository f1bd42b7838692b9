//! The one reader of files that hold state: a list of states, or all that a run printed.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io::{BufRead, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{REMEDY, damaged};
use crate::message::{InvalidState, StateMessage};
use crate::{Error, Result, input};

const MESSAGE_START: &[u8] = br#"{"type""#;

/// What a state file holds, judged by its first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// The messages of a run. The file may have any size, and the limit holds for each message.
    Output,
    /// Anything else, such as a list of states.
    Document,
}

/// Calls `visit` with the text of each JSON value in a file. RECORD messages may be skipped.
///
/// A run that was killed may have written half of its last message. That half is ignored, which leaves an
/// earlier state: the next run repeats records and skips none.
pub fn for_each_document(path: &Path, mut visit: impl FnMut(&str) -> Result<()>) -> Result<FileKind> {
    refuse_stdout(path)?;
    let mut file = input::open(path)?;
    // One read may return too few bytes to tell the file's kind, so the start is collected first.
    let mut start = Vec::new();
    file.by_ref()
        .take(MESSAGE_START.len() as u64)
        .read_to_end(&mut start)
        .map_err(input::unreadable)?;
    let mut file = start.as_slice().chain(file).take(input::LARGE);
    let kind = if start == MESSAGE_START {
        FileKind::Output
    } else {
        input::file_within(path, input::LARGE)?;
        FileKind::Document
    };
    let mut follows_object = false;
    for number in 1.. {
        file.set_limit(input::LARGE + 1);
        // Nearly all of an output is records, and finding the end of a line is far quicker than parsing it.
        let buffered = file.fill_buf().map_err(input::unreadable)?;
        if buffered.trim_ascii_start().starts_with(br#"{"type":"RECORD""#) {
            let blank = buffered.len() - buffered.trim_ascii_start().len();
            file.consume(blank);
            file.skip_until(b'\n').map_err(input::unreadable)?;
            follows_object = true;
            continue;
        }
        let next = serde_json::Deserializer::from_reader(&mut file)
            .into_iter::<Box<RawValue>>()
            .next();
        input::within(input::LARGE + 1 - file.limit(), input::LARGE)?;
        match next {
            None => break,
            Some(Ok(document)) => {
                follows_object = document.get().starts_with('{');
                visit(document.get())?;
            }
            Some(Err(error)) if error.is_eof() && follows_object => break,
            Some(Err(error)) if error.is_io() => return Err(input::unreadable(error)),
            Some(Err(error)) => return Err(damaged(format!("value {number} is not valid JSON: {error}"))),
        }
    }
    Ok(kind)
}

fn refuse_stdout(path: &Path) -> Result<()> {
    let inode = |path: &Path| {
        let file = std::fs::metadata(path).ok().filter(Metadata::is_file)?;
        Some((file.dev(), file.ino()))
    };
    if inode(path).is_some_and(|state| Some(state) == inode(Path::new("/dev/stdout"))) {
        return Err(Error::config(format!(
            "it is also this run's stdout, and `>` empties it. Write to a new file. {REMEDY}"
        )));
    }
    Ok(())
}

/// The states in one JSON value: a state, a message of a run, or a list of those. `null` and `{}` hold none.
pub fn states_in<P: DeserializeOwned>(json: &str) -> Result<Vec<StateMessage<P>>, InvalidState> {
    let malformed = |error: serde_json::Error| InvalidState::Malformed(error.to_string());
    let items: Vec<&RawValue> = if json.starts_with('[') {
        serde_json::from_str(json).map_err(malformed)?
    } else {
        vec![serde_json::from_str(json).map_err(malformed)?]
    };
    items
        .iter()
        .filter_map(|item| state_in(item.get()).transpose())
        .collect()
}

fn state_in<P: DeserializeOwned>(json: &str) -> Result<Option<StateMessage<P>>, InvalidState> {
    #[derive(Default, Deserialize)]
    struct AnyMessage<'a> {
        #[serde(rename = "type")]
        kind: String,
        #[serde(borrow)]
        state: Option<&'a RawValue>,
    }
    if json == "null"
        || json
            .strip_prefix('{')
            .is_some_and(|rest| rest.trim_start() == "}")
    {
        return Ok(None);
    }
    // Anything that is not a message is parsed as a bare state, so that the error says what a state needs.
    let message: AnyMessage<'_> = serde_json::from_str(json).unwrap_or_default();
    match (message.kind.as_str(), message.state) {
        ("RECORD" | "LOG" | "TRACE" | "CONTROL", _) => Ok(None),
        ("STATE", Some(state)) if state.get() == "{}" => Ok(None),
        ("STATE", Some(state)) => StateMessage::parse(state.get()).map(Some),
        _ => StateMessage::parse(&without_repeated_keys(json)).map(Some),
    }
}

/// PyAirbyte writes the key `global_` twice in each state, which serde refuses. The last one counts.
fn without_repeated_keys(json: &str) -> String {
    serde_json::from_str::<BTreeMap<String, &RawValue>>(json)
        .and_then(|fields| serde_json::to_string(&fields))
        .unwrap_or_else(|_| json.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_may_repeat_a_key_as_pyairbyte_does() {
        let own = r#"{"stream_descriptor":{"name":"a"},"stream_state":1.10}"#;
        let json = format!(r#"[{{"type":"STREAM","stream":{own},"global_":null,"global_":null}}]"#);
        let states = states_in::<Box<RawValue>>(&json).unwrap();
        let expected = format!(r#"[{{"type":"STREAM","stream":{own}}}]"#);
        assert_eq!(serde_json::to_string(&states).unwrap(), expected);
    }
}
