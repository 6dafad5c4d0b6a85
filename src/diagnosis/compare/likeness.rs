//! Whether two runs are of the same program, and recorded alike.

use super::matching::main_work;
use super::phase_changes::PhaseChanges;
use super::workload::{Workload, work_ratio};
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
/// Two loops are scaled alike if their scales differ by less than this share. A guess.
const SAME_SCALE: f64 = 0.05;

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
    /// How many times more work BEFORE did than AFTER, in its main loop.
    pub scale: f64,
    /// Each run's loops are the same as the other's, or neither has one.
    pub have_same_loops: bool,
    /// The `iterations` of the two reports are of the same loop.
    pub have_same_main_loop: bool,
    /// `scale` holds for all the loops, and so for the totals of the runs' kernels.
    pub has_one_scale: bool,
    /// BEFORE's number of passes, where the main loop is the same.
    pub passes: Option<f64>,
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
    pub fn new(before: &'r Report, after: &'r Report, pairing: Pairing, phases: &PhaseChanges) -> Self {
        let mut runs = Self {
            before,
            after,
            pairing,
            usable_counts: UsableCounts::Both,
            scale: 1.0,
            have_same_loops: true,
            have_same_main_loop: true,
            has_one_scale: true,
            passes: None,
        };
        match phases.main(before) {
            Some(main) => {
                let is_main_after = |phase: &usize| Some(*phase) == main_work(after);
                let passes = main.before.as_ref().and_then(|phase| phase.steady_iterations);
                runs.scale = main.scale;
                runs.have_same_loops = phases.have_same_loops();
                runs.have_same_main_loop = main.same_loop == Some(true)
                    && main.after.iter().flat_map(|phase| &phase.phases).any(is_main_after);
                let mut loops = phases.work().filter(|change| change.same_loop.is_some());
                runs.has_one_scale = loops.all(|change| (change.scale / main.scale - 1.0).abs() < SAME_SCALE);
                runs.passes = passes.filter(|_| main.same_loop == Some(true)).map(|count| count as f64);
            }
            None => runs.match_as_one_loop(),
        }
        runs.passes = runs.passes.filter(|count| *count > 0.0);
        runs
    }

    /// Matches the work of runs that are not compared by their phases.
    fn match_as_one_loop(&mut self) {
        self.usable_counts = UsableCounts::of(self.before, self.after);
        let [mut before, after] = [self.before, self.after].map(Workload::of_report);
        let counted = before.passes;
        if self.usable_counts != UsableCounts::Both {
            before.passes = None;
        }
        let ratio =
            work_ratio(&before, &after, if self.have_as_many_ranks() { self.pairing } else { Pairing::Impossible });
        self.scale = ratio.unwrap_or(1.0);
        self.have_same_loops = ratio.is_some();
        self.have_same_main_loop = ratio.is_some();
        // Where BEFORE did not count its passes, AFTER's count stands in, scaled to its work.
        self.passes = match (counted, after.passes) {
            _ if ratio.is_none() => None,
            (_, None) if self.after.benchmark.is_some() => None,
            (Some(_), Some(new)) if self.usable_counts == UsableCounts::OnlyAfter => {
                Some(new.steady as f64 * self.scale)
            }
            (old, _) => old.map(|old| old.steady as f64),
        };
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

    pub fn copy_as_much(self) -> bool {
        Workload::of_report(self.before).copies_as_much_as(&Workload::of_report(self.after))
    }

    /// Whether either run holds an autotuner's trial kernels, which are not the program's work.
    fn has_trials(self) -> bool {
        self.before.has(Code::Recompile) || self.after.has(Code::Recompile)
    }

    pub fn share_little(self) -> bool {
        let Self { before, after, .. } = self;
        if self.pairing == Pairing::Impossible || self.has_trials() {
            return false;
        }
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
        } else if self.share_little() {
            warn(if replaces_kernels {
                "The runs share few kernels. This fix does replace them, but nothing else shows that both do the same \
                 work."
            } else if self.have_same_loops && self.passes.is_some() && before.totals.kernels > 0 {
                "The runs share few kernels. Unless a fix replaced them, these are different programs."
            } else {
                "The runs seem to be of different programs: they share few kernels or labels."
            });
        }
        let shares_kernels = self.shows_kernels() && shared_time(before, after) > 0.0 && before.totals.kernels > 0;
        if self.usable_counts != UsableCounts::Both && !shares_kernels {
            warn(UsableCounts::WARNING);
        }
        let are_traced = before.run.busy_share.is_some() && after.run.busy_share.is_some();
        if are_traced && before.phases.is_empty() != after.phases.is_empty() {
            warn(
                "One report is from a release with no phases, which may have taken another stretch of the run as its \
                 loop. Analyze its trace again.",
            );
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
