//! Joins the log lines that differ only in the stream that they name, so that hundreds of tables do not bury the
//! rest of a log.

use std::time::{Duration, Instant};

use log::Level;

use crate::counted;

/// How long a line waits for others like it.
const HOLD: Duration = Duration::from_secs(3);

/// How many of the other streams a joined line names.
const NAMED_STREAMS: usize = 3;

/// Holds back lines that start with `Stream NAME`. Errors are never held.
#[derive(Default)]
pub struct SimilarLines {
    groups: Vec<Group>,
}

struct Group {
    level: Level,
    /// The text after the stream's name.
    rest: String,
    streams: Vec<String>,
    /// When the first line came. `None` once that was printed: later streams then wait for the end.
    held_since: Option<Instant>,
}

impl SimilarLines {
    /// No line is held.
    pub const fn new() -> Self {
        Self { groups: Vec::new() }
    }

    /// Takes a line, and returns whether it is held. If not, the caller prints it.
    pub fn hold(&mut self, level: Level, line: &str) -> bool {
        let Some((stream, rest)) = split(line).filter(|_| matches!(level, Level::Warn | Level::Info)) else {
            return false;
        };
        let is_same = |group: &&mut Group| group.level == level && group.rest == rest;
        match self.groups.iter_mut().find(is_same) {
            Some(group) if group.streams.iter().any(|known| known == stream) => {}
            Some(group) => group.streams.push(stream.to_owned()),
            None => self.groups.push(Group {
                level,
                rest: rest.to_owned(),
                streams: vec![stream.to_owned()],
                held_since: Some(Instant::now()),
            }),
        }
        true
    }

    /// The joined lines that have waited long enough.
    pub fn take_due(&mut self) -> Vec<(Level, String)> {
        let mut lines = Vec::new();
        for group in &mut self.groups {
            if group
                .held_since
                .take_if(|since| since.elapsed() >= HOLD)
                .is_some()
            {
                lines.extend(group.take_line());
            }
        }
        lines
    }

    /// All the joined lines.
    pub fn take_all(&mut self) -> Vec<(Level, String)> {
        let groups = self.groups.drain(..);
        groups.filter_map(|mut group| group.take_line()).collect()
    }
}

impl Group {
    fn take_line(&mut self) -> Option<(Level, String)> {
        let streams = std::mem::take(&mut self.streams);
        let (first, others) = streams.split_first()?;
        let mut line = format!("Stream {first}{}", self.rest);
        if !others.is_empty() {
            let named = others[..others.len().min(NAMED_STREAMS)].join(", ");
            let ellipsis = if others.len() > NAMED_STREAMS { ", …" } else { "" };
            let count = counted(others.len() as u64, "more stream");
            line += &format!(" (Likewise {count}: {named}{ellipsis})");
        }
        Some((self.level, line))
    }
}

/// The stream's name, and the text after it.
fn split(line: &str) -> Option<(&str, &str)> {
    let named = line.strip_prefix("Stream ")?;
    let end = named.find(' ')?;
    Some(named.split_at(named[..end].trim_end_matches(':').len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_differ_only_in_their_stream_become_one() {
        let mut lines = SimilarLines::new();
        for number in 1..=6 {
            assert!(lines.hold(Level::Warn, &format!("Stream s.t{number}: no zone.")));
        }
        assert!(lines.hold(Level::Warn, "Stream s.t1 starts again."));
        assert!(!lines.hold(Level::Error, "Stream s.t1: no zone."));
        assert!(!lines.hold(Level::Warn, "No stream was found."));

        assert!(lines.take_due().is_empty());
        let texts: Vec<_> = lines.take_all().into_iter().map(|(_, text)| text).collect();
        assert_eq!(
            texts,
            [
                "Stream s.t1: no zone. (Likewise 5 more streams: s.t2, s.t3, s.t4, …)",
                "Stream s.t1 starts again."
            ]
        );
    }
}
