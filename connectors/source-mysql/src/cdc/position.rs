//! Places in the binlog: by file and offset on one server, and by GTID on any.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use mysql_common::packets::Sid;
use mysql_common::uuid::Uuid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Position {
    /// The server whose files `place` is in.
    pub(super) server: String,
    pub(super) place: Option<Place>,
    /// When that file was created. After a reset, another has its name.
    pub(super) created: Option<u32>,
    /// The transactions before it, if they have GTIDs and those are known.
    pub(super) gtids: Option<Gtids>,
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.place, &self.gtids) {
            (Some(Place { file, offset }), _) => write!(formatter, "{file}:{offset}"),
            (None, gtids) => write!(formatter, "GTID {}", gtids.clone().unwrap_or_default()),
        }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Place {
    pub(super) file: String,
    pub(super) offset: u64,
}

impl Place {
    /// A file's first event follows its signature.
    pub(super) fn start_of(file: &str) -> Self {
        Self {
            file: file.to_owned(),
            offset: 4,
        }
    }

    /// Takes `binlog.000007:154`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (file, offset) = text.rsplit_once(':')?;
        let place = Self {
            file: file.trim().to_owned(),
            offset: offset.trim().parse::<u32>().ok()?.into(),
        };
        (place.file_number() > 0).then_some(place)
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

    /// The file's number above 32 bits of offset.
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

/// A set of transactions, in either server's terms.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Gtids {
    /// For each source and tag, the first and last number of each run, in order.
    runs: BTreeMap<(Uuid, String), Vec<(u64, u64)>>,
    /// For each domain, the server and number of its last transaction.
    domains: BTreeMap<u32, (u32, u64)>,
}

impl Gtids {
    /// Adds a transaction, and says whether it may be new.
    pub(super) fn add(&mut self, gtid: Gtid) -> bool {
        match gtid {
            Gtid::MySql { source, number } => {
                let runs = self.runs.entry((source, String::new())).or_default();
                let is_new = !has_run(runs, (number, number));
                add_run(runs, (number, number));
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

    /// Adds those of an earlier moment.
    pub(super) fn fill_in(&mut self, earlier: &Self) {
        for (source, runs) in &earlier.runs {
            runs.iter()
                .for_each(|run| add_run(self.runs.entry(source.clone()).or_default(), *run));
        }
        for (domain, last) in &earlier.domains {
            self.domains.entry(*domain).or_insert(*last);
        }
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        let has_runs = |(source, runs): (_, &Vec<_>)| {
            runs.iter()
                .all(|run| self.runs.get(source).is_some_and(|own| has_run(own, *run)))
        };
        let has_domain = |(domain, (_, number)): (_, &(u32, u64))| {
            self.domains.get(domain).is_some_and(|own| own.1 >= *number)
        };
        other.runs.iter().all(has_runs) && other.domains.iter().all(has_domain)
    }

    /// As MySQL's protocol has them.
    pub(super) fn sids(&self) -> std::io::Result<Vec<Sid<'static>>> {
        self.sources().map(|source| source.parse()).collect()
    }

    fn sources(&self) -> impl Iterator<Item = String> {
        self.runs.iter().map(|((source, tag), runs)| {
            let runs: String = runs
                .iter()
                .map(|(first, last)| format!(":{first}-{last}"))
                .collect();
            if tag.is_empty() {
                format!("{source}{runs}")
            } else {
                format!("{source}:{tag}{runs}")
            }
        })
    }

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
                let run = (first.parse().ok()?, last.parse().ok()?);
                (0 < run.0 && run.0 <= run.1 && run.1 < 1 << 63).then_some(())?;
                add_run(self.runs.entry(key.clone()).or_default(), run);
            } else {
                key.1 = part.to_lowercase();
            }
        }
        Some(())
    }
}

fn has_run(runs: &[(u64, u64)], (first, last): (u64, u64)) -> bool {
    runs.iter().any(|run| run.0 <= first && last <= run.1)
}

fn add_run(runs: &mut Vec<(u64, u64)>, (first, last): (u64, u64)) {
    let from = runs.partition_point(|run| run.1.saturating_add(1) < first);
    let to = runs.partition_point(|run| run.0 <= last.saturating_add(1));
    let joined = runs[from..to].iter().fold((first, last), |(first, last), run| {
        (first.min(run.0), last.max(run.1))
    });
    runs.splice(from..to, [joined]);
}

impl FromStr for Gtids {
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

impl TryFrom<String> for Gtids {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let domains = self
            .domains
            .iter()
            .map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        formatter.write_str(&self.sources().chain(domains).collect::<Vec<_>>().join(","))
    }
}

impl From<Gtids> for String {
    fn from(gtids: Gtids) -> Self {
        gtids.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_gtids_join_and_keep_their_tags() {
        let source = Uuid::from_u128(7);
        let mut gtids: Gtids = format!("{source}:1-3:5:nightly:2,\n0-1-9").parse().unwrap();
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
}
