//! Positions in the binlog: by file and offset on one server, and by GTID on any server.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use mysql_common::packets::Sid;
use mysql_common::uuid::Uuid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BinlogPosition {
    /// The id of the server that `file_position` is valid on.
    pub(super) server: String,
    /// `None` while the read is resuming by GTID.
    #[serde(rename = "place")]
    pub(super) file_position: Option<FilePosition>,
    /// When that file was created. It tells the file from one that got the same name after a reset.
    pub(super) created: Option<u32>,
    /// The transactions before this position, if they have GTIDs and those are known.
    pub(super) gtids: Option<GtidSet>,
}

impl fmt::Display for BinlogPosition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file_position, &self.gtids) {
            (Some(FilePosition { file, offset }), _) => write!(formatter, "{file}:{offset}"),
            (None, gtids) => write!(formatter, "GTID {}", gtids.clone().unwrap_or_default()),
        }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FilePosition {
    pub(super) file: String,
    pub(super) offset: u64,
}

impl FilePosition {
    /// A file's first event follows its signature.
    pub(super) fn start_of(file: &str) -> Self {
        Self {
            file: file.to_owned(),
            offset: 4,
        }
    }

    /// Parses text such as `binlog.000007:154`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (file, offset) = text.rsplit_once(':')?;
        let position = Self {
            file: file.trim().to_owned(),
            offset: offset.trim().parse::<u32>().ok()?.into(),
        };
        (position.file_number() > 0).then_some(position)
    }

    pub(super) fn file_number(&self) -> u32 {
        self.file
            .rsplit_once('.')
            .and_then(|(_, number)| number.parse().ok())
            .unwrap_or_default()
    }

    pub(super) fn order(&self, other: &Self) -> Ordering {
        if self.file == other.file {
            self.offset.cmp(&other.offset)
        } else {
            self.file_number().cmp(&other.file_number())
        }
    }

    /// The position as one rising number: the file's number above 32 bits of offset.
    pub(super) fn cursor(&self) -> i64 {
        i64::from(self.file_number())
            .saturating_mul(1 << 32)
            .saturating_add_unsigned(self.offset)
    }
}

/// One transaction's id.
#[derive(Clone, Copy)]
pub(super) enum Gtid {
    MySql { source: Uuid, number: u64 },
    MariaDb { domain: u32, server: u32, number: u64 },
}

/// A set of transactions. MySQL uses `intervals`, and MariaDB uses `domains`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct GtidSet {
    /// For each source and tag, the first and last transaction number of each interval, in order.
    intervals: BTreeMap<(Uuid, String), Vec<(u64, u64)>>,
    /// For each domain, the server and number of its last transaction.
    domains: BTreeMap<u32, (u32, u64)>,
}

impl GtidSet {
    /// Adds a transaction, and says whether it may be new.
    pub(super) fn add(&mut self, gtid: Gtid) -> bool {
        match gtid {
            Gtid::MySql { source, number } => {
                let intervals = self.intervals.entry((source, String::new())).or_default();
                let is_new = !has_interval(intervals, (number, number));
                add_interval(intervals, (number, number));
                is_new
            }
            // Outside strict mode, a domain's numbers can fall.
            Gtid::MariaDb {
                domain,
                server,
                number,
            } => self.domains.insert(domain, (server, number)) != Some((server, number)),
        }
    }

    /// Adds the transactions of an earlier set. A domain that this set already has keeps its last
    /// transaction.
    pub(super) fn fill_in(&mut self, earlier: &Self) {
        for (source, intervals) in &earlier.intervals {
            for interval in intervals {
                add_interval(self.intervals.entry(source.clone()).or_default(), *interval);
            }
        }
        for (domain, last) in &earlier.domains {
            self.domains.entry(*domain).or_insert(*last);
        }
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        let has_intervals = |(source, intervals): (_, &Vec<_>)| {
            intervals.iter().all(|interval| {
                self.intervals
                    .get(source)
                    .is_some_and(|own| has_interval(own, *interval))
            })
        };
        let has_domain = |(domain, (_, number)): (_, &(u32, u64))| {
            self.domains.get(domain).is_some_and(|own| own.1 >= *number)
        };
        other.intervals.iter().all(has_intervals) && other.domains.iter().all(has_domain)
    }

    /// The set in the form that MySQL's dump command takes.
    pub(super) fn sids(&self) -> std::io::Result<Vec<Sid<'static>>> {
        self.sources().map(|source| source.parse()).collect()
    }

    fn sources(&self) -> impl Iterator<Item = String> {
        self.intervals.iter().map(|((source, tag), intervals)| {
            let intervals: String = intervals
                .iter()
                .map(|(first, last)| format!(":{first}-{last}"))
                .collect();
            if tag.is_empty() {
                format!("{source}{intervals}")
            } else {
                format!("{source}:{tag}{intervals}")
            }
        })
    }

    /// Adds MariaDB's `domain-server-number`, or MySQL's `uuid:1-5:tag:7`. Returns `None` for other text.
    fn add_text(&mut self, text: &str) -> Option<()> {
        let Some((source, parts)) = text.split_once(':') else {
            let (domain, last) = text.split_once('-')?;
            let (server, number) = last.split_once('-')?;
            self.domains
                .insert(domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?));
            return Some(());
        };
        let mut key = (source.parse().ok()?, String::new());
        for part in parts.split(':') {
            if part.starts_with(|first: char| first.is_ascii_digit()) {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
                if first == 0 || first > last || last >= 1 << 63 {
                    return None;
                }
                add_interval(self.intervals.entry(key.clone()).or_default(), (first, last));
            } else {
                key.1 = part.to_lowercase();
            }
        }
        Some(())
    }
}

fn has_interval(intervals: &[(u64, u64)], (first, last): (u64, u64)) -> bool {
    intervals
        .iter()
        .any(|interval| interval.0 <= first && last <= interval.1)
}

/// Inserts an interval, and merges it with those that it overlaps or touches.
fn add_interval(intervals: &mut Vec<(u64, u64)>, (first, last): (u64, u64)) {
    let from = intervals.partition_point(|interval| interval.1.saturating_add(1) < first);
    let to = intervals.partition_point(|interval| interval.0 <= last.saturating_add(1));
    let joined = intervals[from..to]
        .iter()
        .fold((first, last), |(first, last), interval| {
            (first.min(interval.0), last.max(interval.1))
        });
    intervals.splice(from..to, [joined]);
}

impl FromStr for GtidSet {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut gtids = Self::default();
        // The server's client prints the line breaks in a set as `\n`.
        for part in text
            .replace(r"\n", "")
            .split(',')
            .map(str::trim)
            .filter(|part| !part.is_empty())
        {
            gtids.add_text(part).ok_or("not a set of GTIDs")?;
        }
        Ok(gtids)
    }
}

impl TryFrom<String> for GtidSet {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let domains = self
            .domains
            .iter()
            .map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        formatter.write_str(&self.sources().chain(domains).collect::<Vec<_>>().join(","))
    }
}

impl From<GtidSet> for String {
    fn from(gtids: GtidSet) -> Self {
        gtids.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_of_gtids_merge_and_keep_their_tags() {
        let source = Uuid::from_u128(7);
        let mut gtids: GtidSet = format!("{source}:1-3:5:nightly:2,\n0-1-9").parse().unwrap();
        assert!(
            gtids.add(Gtid::MySql { source, number: 4 }) && !gtids.add(Gtid::MySql { source, number: 2 })
        );
        assert_eq!(
            gtids.to_string(),
            format!("{source}:1-5,{source}:nightly:2-2,0-1-9")
        );
        let covers = |text: String| gtids.covers(&text.parse().unwrap());
        assert!(
            covers(format!("{source}:2-5,0-2-8"))
                && !covers(format!("{source}:5-6"))
                && !covers("0-1-10".into())
        );
    }

    #[test]
    fn a_position_keeps_its_saved_field_names() {
        let saved = serde_json::json!({
            "server": "1", "place": {"file": "binlog.000007", "offset": 154},
            "created": 5, "gtids": "0-1-9",
        });
        let position: BinlogPosition = serde_json::from_value(saved.clone()).unwrap();
        assert_eq!(position.to_string(), "binlog.000007:154");
        assert_eq!(serde_json::to_value(position).unwrap(), saved);
    }
}
