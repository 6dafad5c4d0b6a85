//! Which time two runs are compared by, and how that splits into stages.

use super::likeness::{Runs, loop_time};
use super::{MIN_NOISE, Share, ShareKind};
use crate::base::words;
use crate::catalog::is_whole;
use crate::diagnosis::json::{BenchmarkJson, Report, SpanRowJson};

/// Inferences run side by side if each computes for this many times as long as they are apart.
const SIDE_BY_SIDE: f64 = 1.2;

/// One time of each run, for the same work.
pub struct Measure {
    /// It begins a sentence.
    pub what: String,
    pub old: f64,
    pub new: f64,
    /// Each stage's label, and its part of `old` and of `new`.
    stages: Vec<(String, f64, f64)>,
    pub remark: Option<String>,
    /// One of the times is only what the GPU's work adds up to.
    pub is_of_gpu_work: bool,
}

impl Measure {
    fn new(what: impl Into<String>, old: f64, new: f64) -> Self {
        Self { what: what.into(), old, new, stages: Vec::new(), remark: None, is_of_gpu_work: false }
    }

    /// `scale` is how many times more work BEFORE did. `None` where an input holds no times.
    pub fn of(runs: Runs, scale: f64) -> Option<Self> {
        let Runs { before, after, .. } = runs;
        let is_logged = |report: &Report| report.benchmark.is_some() && report.iterations.is_none();
        let of_loops = Self {
            is_of_gpu_work: has_only_sums(before) || has_only_sums(after),
            ..Self::new("The loop", loop_time(before), loop_time(after) * scale)
        };
        let measure = if is_logged(before) || is_logged(after) {
            of_benchmarks(before.benchmark?, after.benchmark?)?
        } else if has_only_sums(before) && has_only_sums(after) {
            let of_gpu = || Self { what: "The GPU's summed work".into(), ..of_loops };
            of_ranges(before, after).unwrap_or_else(of_gpu)
        } else {
            with_stages(runs, of_loops)
        };
        if measure.old > 0.0 && measure.new > 0.0 { Some(measure) } else { None }
    }

    /// The stages that changed, the largest change first.
    pub fn shares(&self) -> Vec<Share> {
        let changed = self.stages.iter().filter(|(_, old, new)| (new - old).abs() > MIN_NOISE * self.old);
        let share = |(label, old, new): &(String, f64, f64)| Share {
            kind: ShareKind::Other,
            what: format!("{label}: {} to {}", words::time_s(*old), words::time_s(*new)),
            change_s: new - old,
        };
        let mut shares: Vec<Share> = changed.map(share).collect();
        shares.sort_by(|a, b| b.change_s.abs().total_cmp(&a.change_s.abs()));
        shares
    }
}

fn has_only_sums(report: &Report) -> bool {
    report.run.busy_share.is_none() && report.iterations.is_none()
}

/// Latency or throughput, whichever fared worse. Inferences that run side by side have only the second.
fn of_benchmarks(old: BenchmarkJson, new: BenchmarkJson) -> Option<Measure> {
    let both = |figure: fn(&BenchmarkJson) -> Option<f64>| figure(&old).zip(figure(&new));
    let latency = both(|one| one.latency_s).map(|(was, is)| {
        let stages = [("compute", both(|one| one.compute_s)), ("copies", both(|one| one.copy_s))];
        let stages = stages.into_iter().filter_map(|(label, times)| times.map(|(was, is)| (label.to_owned(), was, is)));
        Measure { stages: stages.collect(), ..Measure::new("An inference's latency", was, is) }
    });
    let period = both(|one| one.period_s).map(|(was, is)| Measure::new("The time between inferences", was, is));
    let (Some(by_latency), Some(by_period)) = (&latency, &period) else { return latency.or(period) };
    let overlaps = |one: BenchmarkJson| one.compute_s > one.period_s.map(|period| SIDE_BY_SIDE * period);
    let is_period_worse = by_period.new / by_period.old > (1.0 + MIN_NOISE) * by_latency.new / by_latency.old;
    let (main, other) =
        if overlaps(old) || overlaps(new) || is_period_worse { (period?, latency?) } else { (latency?, period?) };
    let remark = format!("{} went from {} to {}.", other.what, words::time_s(other.old), words::time_s(other.new));
    Some(Measure { remark: Some(remark), ..main })
}

/// A summary's longest range if it repeats and outlasts the GPU's work, or a log's total.
fn of_ranges(before: &Report, after: &Report) -> Option<Measure> {
    let old = before.spans.first()?;
    let new = after.spans.first()?;
    let holds_all = |range: &SpanRowJson, report: &Report| match report.totals.busy_s {
        0.0 => range.figures.count > 1 || is_whole(&range.label),
        gpu => range.figures.count > 1 && range.figures.total_s >= gpu,
    };
    if old.label != new.label || !holds_all(old, before) || !holds_all(new, after) {
        return None;
    }
    let scale = old.figures.count.max(1) as f64 / new.figures.count.max(1) as f64;
    Some(Measure::new(format!("\"{}\"", old.label), old.figures.total_s, new.figures.total_s * scale))
}

/// Where a log's iteration is only its longest stage, the others are added, so that none can slow down unseen.
fn with_stages(runs: Runs, mut measure: Measure) -> Measure {
    let (Some(old), Some(new)) = (&runs.before.iterations, &runs.after.iterations) else { return measure };
    let passes = old.steady_count as f64;
    for stage in &old.stages {
        if let Some(same) = new.stages.iter().find(|other| other.label == stage.label) {
            measure.stages.push((stage.label.clone(), passes * stage.median_s, passes * same.median_s));
        }
    }
    // With no stage in common, the other stages of the two runs may be different work.
    if !measure.stages.is_empty() {
        measure.old += passes * old.other_stages_s();
        measure.new += passes * new.other_stages_s();
    }
    measure
}
