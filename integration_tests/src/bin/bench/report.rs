//! Compares two commands, and prints the comparisons as a Markdown table.

use crate::job::Job;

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
    baseline: &'static str,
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
        Self { work, baseline: baseline.name, target, mebibytes, pairs: (0..rounds).map(pair).collect() }
    }

    fn cells(&self) -> [String; 7] {
        let sorted = |figure: fn(&(f64, f64)) -> f64| {
            let mut figures: Vec<_> = self.pairs.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures
        };
        let ratios = sorted(|(ours, theirs)| ours / theirs);
        // Judged as printed.
        let ratio = (median(&ratios) * 100.0).round() / 100.0;
        let Target { ratio: most, mebibytes } = self.target;
        let met = ratio <= most && mebibytes.is_none_or(|limit| self.mebibytes <= limit);
        let memory_target = mebibytes.map(|limit| format!(", {limit} MiB")).unwrap_or_default();
        [
            self.work.clone(),
            duration(median(&sorted(|pair| pair.0))),
            self.baseline.into(),
            duration(median(&sorted(|pair| pair.1))),
            format!("{ratio:.2}× ({:.2}–{:.2})", ratios[0], ratios[ratios.len() - 1]),
            format!("{:.0} MiB", self.mebibytes),
            format!("{most}×{memory_target}: {}", if met { "met" } else { "MISSED" }),
        ]
    }
}

pub(crate) fn table(rows: &[Row]) -> String {
    let header = ["Work", "Time", "Baseline", "Its time", "Ratio (range)", "Peak memory", "Target"];
    let mut lines = vec![header.map(String::from)];
    lines.extend(rows.iter().map(Row::cells));
    let widths: [usize; 7] = std::array::from_fn(|column| {
        lines.iter().map(|line| line[column].chars().count()).fold(0, usize::max)
    });
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let padded = |line: &[String; 7]| {
        let cells: Vec<_> = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    lines.iter().map(padded).collect()
}

/// A count as people say it: `10M`, `2500`.
pub(crate) fn count(number: u64) -> String {
    if number.is_multiple_of(1_000_000) { format!("{}M", number / 1_000_000) } else { number.to_string() }
}

fn duration(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.1} ms", seconds * 1000.0) } else { format!("{seconds:.2} s") }
}

fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
