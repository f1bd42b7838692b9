//! Compares two commands, and prints the comparisons as a Markdown table.

use crate::job::Job;

/// No further pair is timed once a row's pairs have taken this long.
const ENOUGH_SECONDS: f64 = 15.0;

#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) ratio: f64,
    pub(crate) mebibytes: Option<f64>,
}

pub(crate) struct Baseline {
    pub(crate) name: &'static str,
    pub(crate) job: Job,
}

pub(crate) struct Row {
    work: String,
    baseline: String,
    target: Target,
    mebibytes: f64,
    /// The seconds that ours and the baseline took, back to back.
    pairs: Vec<(f64, f64)>,
}

impl Row {
    pub(crate) fn measure(
        work: String,
        ours: &Job,
        baseline: &Baseline,
        target: Target,
        rounds: usize,
    ) -> Self {
        // These two runs also warm the caches.
        let mebibytes = ours.peak_memory();
        baseline.job.time();
        let pair = |round: usize| {
            if round.is_multiple_of(2) {
                (ours.time(), baseline.job.time())
            } else {
                let theirs = baseline.job.time();
                (ours.time(), theirs)
            }
        };
        Self::of_pairs(work, baseline.name, target, mebibytes, timed_pairs(rounds, pair))
    }

    /// Compares a job with a tenth of the same work, whose memory is shown too.
    pub(crate) fn of_growth(work: String, whole: &Job, tenth: Job, rounds: usize) -> Self {
        let tenth_mebibytes = tenth.peak_memory();
        let baseline = Baseline { name: "", job: tenth };
        let target = Target {
            ratio: 12.0,
            mebibytes: None,
        };
        Self {
            baseline: format!("a tenth, in {tenth_mebibytes:.0} MiB"),
            ..Self::measure(work, whole, &baseline, target, rounds)
        }
    }

    /// For times that are not those of a whole command.
    pub(crate) fn of_pairs(
        work: String,
        baseline: &str,
        target: Target,
        mebibytes: f64,
        pairs: Vec<(f64, f64)>,
    ) -> Self {
        Self {
            work,
            baseline: baseline.into(),
            target,
            mebibytes,
            pairs,
        }
    }

    fn cells(&self) -> [String; 7] {
        let ratios = self.pairs.iter().map(|(ours, theirs)| ours / theirs);
        let lowest = ratios.clone().fold(f64::MAX, f64::min);
        let highest = ratios.clone().fold(0.0, f64::max);
        // The rounded ratio is compared with the target, so that the result agrees with the printed figure.
        let ratio = (median(ratios) * 100.0).round() / 100.0;
        let Target {
            ratio: max_ratio,
            mebibytes,
        } = self.target;
        let met = ratio <= max_ratio && mebibytes.is_none_or(|limit| self.mebibytes <= limit);
        let range = match self.pairs.len() {
            1 => "one pair".to_owned(),
            _ => format!("{lowest:.2}–{highest:.2}"),
        };
        let memory_target = mebibytes
            .map(|limit| format!(", {limit} MiB"))
            .unwrap_or_default();
        [
            self.work.clone(),
            duration(median(self.pairs.iter().map(|pair| pair.0))),
            self.baseline.clone(),
            duration(median(self.pairs.iter().map(|pair| pair.1))),
            format!("{ratio:.2}× ({range})"),
            format!("{:.0} MiB", self.mebibytes),
            format!(
                "{max_ratio}×{memory_target}: {}",
                if met { "met" } else { "MISSED" }
            ),
        ]
    }
}

/// Calls `pair` with the number of each round.
pub(crate) fn timed_pairs(rounds: usize, pair: impl Fn(usize) -> (f64, f64)) -> Vec<(f64, f64)> {
    let mut pairs = Vec::new();
    let mut seconds = 0.0;
    while pairs.len() < rounds && seconds < ENOUGH_SECONDS {
        let (ours, theirs) = pair(pairs.len());
        seconds += ours + theirs;
        pairs.push((ours, theirs));
    }
    pairs
}

pub(crate) fn table(rows: &[Row]) -> String {
    let header = [
        "Work",
        "Time",
        "Baseline",
        "Its time",
        "Ratio (range)",
        "Peak memory",
        "Target",
    ];
    markdown(
        [header.map(String::from)]
            .into_iter()
            .chain(rows.iter().map(Row::cells))
            .map(Vec::from)
            .collect(),
    )
}

/// The first line is the header.
pub(crate) fn markdown(mut lines: Vec<Vec<String>>) -> String {
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .fold(0, usize::max)
    };
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    lines.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
    let padded = |line: &Vec<String>| {
        let cells: Vec<_> = line
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        format!("| {} |\n", cells.join(" | "))
    };
    lines.iter().map(padded).collect()
}

/// A count as people say it: `10M`, `2500`.
pub(crate) fn count(number: u64) -> String {
    if number.is_multiple_of(1_000_000) {
        format!("{}M", number / 1_000_000)
    } else {
        number.to_string()
    }
}

pub(crate) fn duration(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{:.1} ms", seconds * 1000.0)
    } else {
        format!("{seconds:.2} s")
    }
}

pub(crate) fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<_> = figures.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
