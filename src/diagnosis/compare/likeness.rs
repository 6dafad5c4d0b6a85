//! Whether two runs did the same work, and how much of it.

use crate::base::{fraction, words};
use crate::catalog::{LONGEST_SHOWN_NAME, brief};
use crate::causes::{Code, Recurrence};
use crate::diagnosis::json::{Report, UsableCounts};
use crate::phases::IterationSource;
use crate::trace::WorkKind;
use std::collections::{BTreeMap, BTreeSet};

/// Two runs are of one program if this share of each one's kernel time is under names that both have. A guess.
const SAME_PROGRAM: f64 = 0.5;
/// Two runs are also of one program if this share of each one's kernel functions is in both. A guess.
const SAME_FUNCTIONS: f64 = 0.25;
/// Fewer shared kernel functions than this may be common helpers, and say nothing of the program. A guess.
const MIN_SHARED_FUNCTIONS: usize = 3;
/// A run's kernels are hidden if graph replays take this share of its GPU time. A guess.
const MOSTLY_GRAPHS: f64 = 0.5;
/// Runs with as many iterations did as much work if their steady counts differ by at most one in this many. A guess.
const SAME_STEADY_COUNT: usize = 50;
/// The iterations and the kernels agree on how much work was done if they differ by less than this share. A guess.
const RATIOS_AGREE: f64 = 0.1;
/// Two runs' counts of iterations, or their GPU times, are far apart from this factor. A guess.
const FAR_APART: f64 = 2.0;
/// The bytes copied are a measure of a run's work if each iteration copies this many. A guess.
const LARGE_COPIES: f64 = 1e6;
/// Two runs with large copies did the same work if their total bytes differ by less than this share. A guess.
const SAME_BYTES: f64 = 0.02;

/// Whether a name in one run means what it does in the other.
#[derive(Clone, Copy, PartialEq)]
pub enum Pairing {
    ByName,
    /// One run was anonymized without the other, so its numbers stand for anything.
    Impossible,
}

/// The two reports of a comparison, and how their work is matched.
#[derive(Clone, Copy)]
pub struct Runs<'r> {
    pub before: &'r Report,
    pub after: &'r Report,
    pairing: Pairing,
    usable_counts: UsableCounts,
    /// How many times more work BEFORE did than AFTER.
    pub scale: f64,
}

/// The rows of one name. The profilers spell signatures differently, so the short name is what two runs share.
#[derive(Clone, Copy)]
pub struct NamedWork {
    pub kind: Option<WorkKind>,
    pub count: usize,
    pub total_s: f64,
}

pub fn by_name(report: &Report) -> BTreeMap<String, NamedWork> {
    let mut named = BTreeMap::new();
    for row in &report.kernels {
        // A row's own name may have words that only tell it from other rows of its report.
        let shortened = row.full_name.as_deref().map(|full| words::cut_middle(&brief(full), LONGEST_SHOWN_NAME));
        let name = shortened.unwrap_or_else(|| row.name.clone());
        let work = named.entry(name).or_insert(NamedWork { kind: row.kind, count: 0, total_s: 0.0 });
        work.count = work.count.saturating_add(row.figures.count);
        work.total_s += row.figures.total_s;
    }
    named
}

fn kernels(report: &Report) -> BTreeMap<String, NamedWork> {
    by_name(report).into_iter().filter(|(_, work)| work.kind == Some(WorkKind::Kernel)).collect()
}

/// The length of the loop. A summary has only the GPU's time to offer, and a board's log nothing.
pub fn loop_time(report: &Report) -> f64 {
    match &report.iterations {
        _ if report.run.busy_share.is_some() => report.run.steady_s,
        Some(stats) if stats.source == IterationSource::Timestamps && stats.times_s.len() == stats.count => {
            stats.times_s.iter().skip(1).sum()
        }
        Some(_) => report.run.steady_s,
        None => report.totals.busy_s,
    }
}

/// The length of start-up. A summary has no such phase, so its start-up causes' savings stand in.
pub fn start_up(report: &Report) -> f64 {
    let causes = report.findings.iter().filter(|finding| finding.phase == Recurrence::Startup);
    report.run.startup_s.max(causes.filter_map(|finding| finding.saving_s).sum())
}

fn graph_share(report: &Report) -> f64 {
    let graphs = report.kernels.iter().filter(|row| row.kind == Some(WorkKind::Graph));
    graphs.map(|row| row.figures.total_s).sum::<f64>() / report.work_s().max(f64::MIN_POSITIVE)
}

/// How many ranks a report holds. A run with no collectives is one.
fn ranks(report: &Report) -> usize {
    report.ranks.as_ref().map_or(1, |ranks| ranks.rows.len())
}

/// How many ranks the job has, in the report or not.
fn job_size(report: &Report) -> usize {
    report.ranks.as_ref().and_then(|ranks| ranks.size).unwrap_or(0).max(ranks(report))
}

pub fn has_all_ranks(report: &Report) -> bool {
    ranks(report) == job_size(report)
}

impl<'r> Runs<'r> {
    pub fn new(before: &'r Report, after: &'r Report, pairing: Pairing) -> Self {
        let unscaled = Self { before, after, pairing, usable_counts: UsableCounts::of(before, after), scale: 1.0 };
        Self { scale: unscaled.work_ratio(), ..unscaled }
    }

    /// Whether kernels can be paired: their names mean the same, their totals are of as many ranks, and neither run has
    /// most of them inside graphs.
    pub fn shows_kernels(self) -> bool {
        let in_graphs = graph_share(self.before).max(graph_share(self.after));
        self.pairing == Pairing::ByName && self.have_as_many_ranks() && in_graphs < MOSTLY_GRAPHS
    }

    /// A report with no table of ranks is taken to match any number of them.
    pub fn have_as_many_ranks(self) -> bool {
        self.before.ranks.is_none() || self.after.ranks.is_none() || ranks(self.before) == ranks(self.after)
    }

    /// How many times more work BEFORE did than AFTER.
    fn work_ratio(self) -> f64 {
        // Work that is cut into more pieces, to overlap its copies, still moves the same bytes.
        if self.copy_as_much() {
            return 1.0;
        }
        // A cure can move the syncs, and with them what looks like an iteration. The kernels' counts stay.
        match (self.ratio_of_iterations(), self.ratio_of_kernels()) {
            (Some(ratio), _) if ratio == 1.0 || self.mark_the_same_iterations() || self.has_trials() => ratio,
            (Some(ratio), Some(kernels)) if (ratio / kernels - 1.0).abs() < RATIOS_AGREE && kernels != 1.0 => ratio,
            (Some(ratio), None) if self.packs_steps_into_graphs(ratio) || self.fuses_steps() => 1.0,
            (ratio, kernels) => kernels.or(ratio).unwrap_or(1.0),
        }
    }

    /// Whether one run repeats a sequence of kernels, once for each tensor, where the other has one fused kernel.
    fn fuses_steps(self) -> bool {
        let Some(ratio) = self.ratio_of_iterations().filter(|_| !self.mark_the_same_iterations()) else { return false };
        let is_whole_multiple = |ratio: f64| ratio >= FAR_APART && ratio.fract() == 0.0;
        let repeats = |report: &Report, ratio: f64| report.has(Code::UnfusedKernels) && is_whole_multiple(ratio);
        self.ratio_of_kernels().is_none() && (repeats(self.before, ratio) || repeats(self.after, 1.0 / ratio))
    }

    /// Whether one graph replay holds many steps: the counts of iterations are far apart, but the GPU's times are not.
    fn packs_steps_into_graphs(self, ratio: f64) -> bool {
        let is_near = |ratio: f64| (1.0 / FAR_APART..FAR_APART).contains(&ratio);
        let with_graphs = if ratio > 1.0 { self.after } else { self.before };
        let gpu_time_ratio = self.before.work_s() / self.after.work_s();
        graph_share(with_graphs) >= MOSTLY_GRAPHS && !is_near(ratio) && is_near(gpu_time_ratio)
    }

    pub fn copy_as_much(self) -> bool {
        let copied = |report: &Report| {
            let iterations = report.iterations.as_ref()?;
            let bytes = iterations.each?.copied_bytes;
            if bytes >= LARGE_COPIES { Some(bytes * iterations.steady_count as f64) } else { None }
        };
        copied(self.before).zip(copied(self.after)).is_some_and(|(old, new)| (old / new - 1.0).abs() < SAME_BYTES)
    }

    /// Whether either run holds an autotuner's trial kernels, which are not the program's work.
    fn has_trials(self) -> bool {
        self.before.has(Code::Recompile) || self.after.has(Code::Recompile)
    }

    fn ratio_of_iterations(self) -> Option<f64> {
        let old = self.before.iterations.as_ref()?;
        let new = self.after.iterations.as_ref()?;
        if old.steady_count == 0 || new.steady_count == 0 || self.usable_counts != UsableCounts::Both {
            return None;
        }
        let is_close = old.steady_count.abs_diff(new.steady_count) <= old.count / SAME_STEADY_COUNT;
        Some(if old.count == new.count && is_close { 1.0 } else { old.steady_count as f64 / new.steady_count as f64 })
    }

    /// BEFORE's number of passes. Where it did not count them, AFTER's count stands in, scaled to its work.
    pub fn passes(self) -> Option<f64> {
        let old = self.before.iterations.as_ref()?;
        let count = match &self.after.iterations {
            None if self.after.benchmark.is_some() => return None,
            Some(new) if self.usable_counts == UsableCounts::OnlyAfter => new.steady_count as f64 * self.scale,
            _ => old.steady_count as f64,
        };
        if count > 0.0 { Some(count) } else { None }
    }

    fn mark_the_same_iterations(self) -> bool {
        let (Some(old), Some(new)) = (&self.before.iterations, &self.after.iterations) else { return false };
        old.source != IterationSource::Sequence && (old.source, &old.label) == (new.source, &new.label)
    }

    /// The median ratio of BEFORE's launches to AFTER's, over the kernels that both have, weighted by BEFORE's time.
    fn ratio_of_kernels(self) -> Option<f64> {
        if !self.shows_kernels() {
            return None;
        }
        let after = kernels(self.after);
        let mut ratios = Vec::new();
        for (name, old) in kernels(self.before) {
            if let Some(new) = after.get(&name).filter(|new| old.count.min(new.count) > 0) {
                ratios.push((old.count as f64 / new.count as f64, old.total_s));
            }
        }
        ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut to_middle = ratios.iter().map(|(_, time)| time).sum::<f64>() / 2.0;
        for (ratio, time) in ratios {
            to_middle -= time;
            if to_middle <= 0.0 {
                return Some(ratio);
            }
        }
        None
    }

    fn seem_to_be_different_programs(self) -> bool {
        let Self { before, after, .. } = self;
        if before.totals.kernels > 0 && after.totals.kernels > 0 && self.shows_kernels() {
            // Another layout or precision takes other kernels for the heavy work, and keeps the rest of them.
            let of_both = |share: fn(&Report, &Report) -> f64| share(before, after).min(share(after, before));
            return of_both(shared_time) < SAME_PROGRAM && of_both(shared_functions) < SAME_FUNCTIONS;
        }
        let labels = |report: &Report| report.spans.iter().map(|span| span.label.clone()).collect::<BTreeSet<_>>();
        !before.spans.is_empty() && !after.spans.is_empty() && labels(before).is_disjoint(&labels(after))
    }

    /// The ways in which the runs are not alike. `replaces_kernels` says that a cause in the GPU's work came or went.
    pub fn warnings(self, replaces_kernels: bool) -> Vec<String> {
        let Self { before, after, pairing, .. } = self;
        let mut warnings = Vec::new();
        let mut warn = |text: &str| warnings.push(text.to_owned());
        if pairing == Pairing::Impossible {
            warn(
                "An input was anonymized by itself, so kernels were not compared, and the runs may be of different \
                 programs. Compare the two original traces with --anonymize for that.",
            );
        } else if !self.has_trials() && self.seem_to_be_different_programs() {
            warn(if replaces_kernels {
                "The runs share few kernels. This fix does replace them, but nothing else shows that both do the same \
                 work."
            } else {
                "The runs seem to be of different programs: they share few kernels or labels."
            });
        }
        if self.fuses_steps() {
            warn(
                "Fusing changed what repeats, so both runs are taken to do the same amount. An NVTX range around each \
                 iteration would settle it.",
            );
        }
        if self.usable_counts != UsableCounts::Both && self.ratio_of_kernels().is_none() {
            warn(UsableCounts::WARNING);
        }
        if before.unprofiled.is_some() != after.unprofiled.is_some() {
            warn("Only one report was made with --unprofiled, so the other holds the profiler's cost.");
        }
        let gpus = before.platform.gpu_model.as_ref().zip(after.platform.gpu_model.as_ref());
        if let Some((old, new)) = gpus.filter(|(old, new)| old != new) {
            warn(&format!("The runs were on different GPUs: {old} and {new}."));
        }
        let formats = before.platform.inputs.first().zip(after.platform.inputs.first());
        if let Some((old, new)) = formats.filter(|(old, new)| old != new) {
            warn(&format!(
                "The inputs differ in kind ({old}, {new}), and so in their overhead and in what they can show."
            ));
        }
        if !self.have_as_many_ranks() {
            let [old, new] = [before, after].map(ranks);
            warn(&format!(
                "The runs hold different numbers of ranks, {old} and {new}, so only the steps' times and causes were \
                 compared."
            ));
        }
        if before.platform.os_calls != after.platform.os_calls {
            warn("Only one recording has OS calls, so a lock or a wait may have different names in the two.");
        }
        for (side, report) in [("BEFORE", before), ("AFTER", after)] {
            if !has_all_ranks(report) {
                let held = format!("{} of its {} ranks", ranks(report), job_size(report));
                warn(&format!("{side} holds only {held}, so a late rank or a slow link may go unseen in it."));
            }
            if report.findings.iter().any(|finding| finding.saving_withheld) {
                warn(&format!(
                    "The replay of {side} did not finish or cannot be trusted, so the change may have a cause that is \
                     not listed. `analyze` on that input says why."
                ));
            }
        }
        warnings
    }
}

/// The share of one run's kernel time under names that the other has too.
fn shared_time(report: &Report, other: &Report) -> f64 {
    let [rows, other_rows] = [report, other].map(kernels);
    let total: f64 = rows.values().map(|work| work.total_s).sum();
    let shared = rows.iter().filter(|(name, _)| other_rows.contains_key(*name)).map(|(_, work)| work.total_s);
    if total > 0.0 { shared.sum::<f64>() / total } else { 1.0 }
}

/// The share of one run's kernel functions that the other has too, whatever their template arguments.
fn shared_functions(report: &Report, other: &Report) -> f64 {
    let function = |name: String| name.split('<').take(1).collect::<String>();
    let functions = |report: &Report| kernels(report).into_keys().map(function).collect::<BTreeSet<_>>();
    let in_report = functions(report);
    let shared = in_report.intersection(&functions(other)).count();
    if shared >= MIN_SHARED_FUNCTIONS { fraction(shared, in_report.len()) } else { 0.0 }
}
