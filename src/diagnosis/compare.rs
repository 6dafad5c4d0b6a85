//! What changed between two runs, and why. It works on reports, so saved ones compare like fresh ones.

use super::report::{Figures, Finding, Report, Row, SCHEMA};
use crate::causes::Phase;
use crate::trace::words;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// A cause is cured when less than this share of its saving is left.
const MOSTLY_GONE: f64 = 0.35;
/// And what went must be this share of the longer loop.
const LEAST_MOVE: f64 = 0.05;
/// Ordinary start-up varies by tenths of a second from run to run.
const START_UP_NOISE_S: f64 = 1.0;
/// No two runs repeat more exactly than this.
const LEAST_NOISE: f64 = 0.01;
/// Two runs are of one program if this share of their GPU time is under the same names.
const SAME_PROGRAM: f64 = 0.5;
/// A kernel has changed if its mean time moved by this share.
const KERNEL_CHANGE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Faster,
    Slower,
    Noise,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub schema: u32,
    pub outcome: Outcome,
    pub headline: String,
    pub summary: Vec<String>,
    pub cured: Vec<String>,
    pub new: Vec<String>,
    /// Negative when AFTER is faster.
    pub change_s: f64,
    /// `change_s` as a share of BEFORE's time.
    pub change_share: f64,
    /// Over BEFORE's number of iterations.
    pub steady_change_s: f64,
    /// Of the start-up causes that are cured or new.
    pub startup_change_s: f64,
    pub per_iteration: Option<PerIteration>,
    /// The steady change that the iterations' spread could explain.
    pub noise_s: f64,
    /// They add up to `change_s`.
    pub parts: Vec<Share>,
    /// What BEFORE's report predicted for the cured causes.
    pub predicted_saving_s: Option<f64>,
    pub warnings: Vec<String>,
    pub before: Report,
    pub after: Report,
}

#[derive(Debug, Serialize)]
pub struct PerIteration {
    pub before_s: f64,
    pub after_s: f64,
}

#[derive(Debug, Serialize)]
pub struct Share {
    /// `cured`, `new`, `kernel` or `other`.
    pub kind: &'static str,
    pub what: String,
    pub change_s: f64,
}

pub fn compare(before: Report, after: Report) -> Comparison {
    let scale = work_ratio(&before, &after);
    let (old, new_time) = (loop_time(&before), loop_time(&after) * scale);
    let steady_change_s = new_time - old;
    let moves = moves(&before, &after, scale);
    let codes = |kind: &str| {
        moves.iter().filter(|one| one.kind == kind).map(|one| one.finding.code.clone()).collect::<Vec<_>>()
    };
    let of_phase = |phase: Phase| moves.iter().filter(move |one| one.finding.phase == phase);
    let startup_change_s = of_phase(Phase::Startup).fold(0.0, |all, one| all + one.change_s);
    let change_s = steady_change_s + startup_change_s;

    let mut parts: Vec<Share> = moves
        .iter()
        .filter(|one| one.change_s != 0.0)
        .map(|one| Share {
            kind: one.kind,
            what: format!("{} ({})", one.finding.code, one.kind),
            change_s: one.change_s,
        })
        .collect();
    // A neighbour's time slices and a slow copy show as longer GPU work, which those causes already count.
    let is_counted = |name: &str| {
        moves.iter().any(|one| {
            one.finding.code == "gpu-shared" || one.finding.code == "pageable-copy" && name.starts_with("[copy")
        })
    };
    parts.extend(kernel_changes(&before, &after, scale).into_iter().filter(|part| !is_counted(&part.what)).take(5));
    let rest = change_s - parts.iter().map(|part| part.change_s).sum::<f64>();
    parts.extend((rest != 0.0).then(|| Share {
        kind: "other",
        what: "other work, and overlap between the parts".into(),
        change_s: rest,
    }));

    let noise = |report: &Report| {
        report
            .iterations
            .as_ref()
            .filter(|found| found.median_s > 0.0)
            .map_or(0.0, |found| found.spread_s / found.median_s)
    };
    // The spread of iterations that a cause made uneven says nothing of how well the run repeats.
    let noise_s = old
        * if of_phase(Phase::Steady).next().is_some() {
            noise(&before).min(noise(&after)).min(0.1)
        } else {
            noise(&before).max(noise(&after))
        }
        .max(LEAST_NOISE);
    let outcome = match change_s {
        _ if steady_change_s.abs() <= noise_s && startup_change_s == 0.0 => Outcome::Noise,
        ..0.0 => Outcome::Faster,
        _ => Outcome::Slower,
    };
    let cured: Vec<&Move> = moves.iter().filter(|one| one.kind == "cured").collect();
    let predicted_saving_s =
        (!cured.is_empty()).then(|| -cured.iter().map(|one| one.change_s).sum::<f64>()).filter(|saving| *saving > 0.0);
    let count = before.iterations.as_ref().map(|found| found.steady_count as f64).filter(|count| *count > 0.0);
    let base = old + if startup_change_s == 0.0 { 0.0 } else { before.run.startup_s };
    let mut comparison = Comparison {
        schema: SCHEMA,
        headline: String::new(),
        summary: Vec::new(),
        cured: codes("cured"),
        new: codes("new"),
        change_share: if base > 0.0 { change_s / base } else { 0.0 },
        per_iteration: count.map(|count| PerIteration { before_s: old / count, after_s: new_time / count }),
        warnings: warnings(&before, &after),
        outcome,
        change_s,
        steady_change_s,
        startup_change_s,
        noise_s,
        parts,
        predicted_saving_s,
        before,
        after,
    };
    comparison.describe(old, scale);
    comparison
}

/// The length of the loop. A summary has only the GPU's time to offer, and a board's log nothing.
fn loop_time(report: &Report) -> f64 {
    match &report.iterations {
        Some(found)
            if report.run.busy_share.is_none()
                && found.source == "timestamps"
                && found.times_s.len() == found.count =>
        {
            found.times_s.iter().skip(1).sum()
        }
        None if report.run.busy_share.is_none() => report.totals.busy_s,
        _ => report.run.steady_s,
    }
}

fn by_name(rows: &[Row]) -> BTreeMap<&str, Figures> {
    let mut all: BTreeMap<&str, Figures> = BTreeMap::new();
    for row in rows {
        // The profilers spell signatures differently, so the short name is what two runs share.
        let sum = all.entry(&row.name).or_default();
        (sum.count, sum.total_s) = (sum.count.saturating_add(row.figures.count), sum.total_s + row.figures.total_s);
    }
    all
}

/// How many times more work BEFORE did than AFTER.
fn work_ratio(before: &Report, after: &Report) -> f64 {
    let iterations = before
        .iterations
        .as_ref()
        .zip(after.iterations.as_ref())
        .filter(|(old, new)| old.steady_count > 0 && new.steady_count > 0);
    let by_iterations = iterations.map(|(old, new)| {
        if old.count == new.count && old.steady_count.abs_diff(new.steady_count) <= old.count / 50 {
            1.0
        } else {
            old.steady_count as f64 / new.steady_count as f64
        }
    });
    let is_named = iterations
        .is_some_and(|(old, new)| old.source != "sequence" && (&old.source, &old.label) == (&new.source, &new.label));
    // A cure can move the syncs, and with them what looks like an iteration. The kernels' counts stay.
    let (old, new) = (by_name(&before.kernels), by_name(&after.kernels));
    let kernels = || old.iter().filter(|(name, _)| !name.starts_with('['));
    let top = kernels()
        .max_by(|a, b| a.1.total_s.total_cmp(&b.1.total_s))
        .and_then(|(name, old)| Some((old, new.get(name)?)));
    let by_kernels = top
        .filter(|(old, new)| {
            old.count > 0 && new.count > 0 && graph_share(before).max(graph_share(after)) < SAME_PROGRAM
        })
        .map(|(old, new)| old.count as f64 / new.count as f64);
    match (by_iterations, by_kernels) {
        (Some(ratio), _) if is_named || ratio == 1.0 => ratio,
        (Some(ratio), Some(kernels)) if (ratio / kernels - 1.0).abs() < 0.1 && kernels != 1.0 => ratio,
        (ratio, kernels) => kernels.or(ratio).unwrap_or(1.0),
    }
}

fn graph_share(report: &Report) -> f64 {
    let graphs: f64 =
        report.kernels.iter().filter(|row| row.name.starts_with("[graph")).map(|row| row.figures.total_s).sum();
    graphs / report.kernels.iter().map(|row| row.figures.total_s).sum::<f64>().max(f64::MIN_POSITIVE)
}

/// A cause that went or came.
struct Move<'a> {
    kind: &'static str,
    finding: &'a Finding,
    change_s: f64,
}

fn moves<'a>(before: &'a Report, after: &'a Report, scale: f64) -> Vec<Move<'a>> {
    let mut moves = Vec::new();
    for (kind, with, without, sign, scales) in
        [("cured", before, after, -1.0, [1.0, scale]), ("new", after, before, 1.0, [scale, 1.0])]
    {
        // Savings do not add, so all the steady causes together get no more than the replay of all their fixes gave.
        let mut left = with.all_fixes.as_ref().map_or(f64::MAX, |all| (with.run.steady_s - all.steady_s) * scales[0]);
        for finding in &with.findings {
            let is_steady = finding.phase == Phase::Steady;
            let size = |finding: &Finding, scale: f64| {
                finding.saving_s.map(|saving| if is_steady { saving * scale } else { saving })
            };
            let twin = without.findings.iter().find(|other| other.code == finding.code);
            let (saving, rest) = (size(finding, scales[0]), twin.map_or(Some(0.0), |twin| size(twin, scales[1])));
            let gone = saving.zip(rest).map(|(saving, rest)| saving - rest);
            // A small cause shows only once a large one is gone, and has neither come nor gone itself.
            let least = if is_steady {
                LEAST_MOVE * before.run.steady_s.max(after.run.steady_s * scale)
            } else if finding.code == "first-use" {
                START_UP_NOISE_S
            } else {
                0.0
            };
            if saving
                .zip(gone)
                .map_or(twin.is_none(), |(saving, gone)| gone > (1.0 - MOSTLY_GONE) * saving && gone >= least)
            {
                let change = gone.unwrap_or(0.0).min(if is_steady { left } else { f64::MAX });
                left -= if is_steady { change } else { 0.0 };
                moves.push(Move { kind, finding, change_s: sign * change });
            }
        }
    }
    moves
}

/// The kernels whose time for the same work changed, the largest change first.
fn kernel_changes(before: &Report, after: &Report, scale: f64) -> Vec<Share> {
    if graph_share(before).max(graph_share(after)) >= SAME_PROGRAM {
        return Vec::new();
    }
    let (old, new) = (by_name(&before.kernels), by_name(&after.kernels));
    // Kernels that overlap each other cost the run less than their sum.
    let overlap = |report: &Report| {
        (report.totals.busy_s / report.kernels.iter().map(|row| row.figures.total_s).sum::<f64>()).min(1.0)
    };
    let names: BTreeSet<&str> = old.keys().chain(new.keys()).copied().collect();
    let change = |name: &str| {
        let total = |rows: &BTreeMap<&str, Figures>| rows.get(name).map_or(0.0, |figures| figures.total_s);
        let (was, is) = (total(&old), total(&new) * scale);
        let matters = (is - was).abs() > (KERNEL_CHANGE * was).max(LEAST_NOISE * loop_time(before));
        matters.then(|| Share {
            kind: "kernel",
            what: format!("{name}: {} to {}", words::time_s(was), words::time_s(is)),
            change_s: (is - was) * overlap(after),
        })
    };
    let mut changes: Vec<Share> = names.into_iter().filter_map(change).collect();
    changes.sort_by(|a, b| b.change_s.abs().total_cmp(&a.change_s.abs()));
    changes
}

fn warnings(before: &Report, after: &Report) -> Vec<String> {
    let (old, new) = (by_name(&before.kernels), by_name(&after.kernels));
    let shared = |ours: &BTreeMap<&str, Figures>, theirs: &BTreeMap<&str, Figures>| {
        let kernels = || ours.iter().filter(|(name, _)| !name.starts_with('['));
        let all: f64 = kernels().map(|(_, figures)| figures.total_s).sum();
        if all > 0.0 {
            kernels().filter(|(name, _)| theirs.contains_key(*name)).map(|(_, figures)| figures.total_s).sum::<f64>()
                / all
        } else {
            1.0
        }
    };
    let has_kernels = before.totals.kernels > 0
        && after.totals.kernels > 0
        && graph_share(before).max(graph_share(after)) < SAME_PROGRAM;
    let labels = |report: &Report| report.spans.iter().map(|span| span.label.clone()).collect::<BTreeSet<_>>();
    let other_labels = !has_kernels
        && !before.spans.is_empty()
        && !after.spans.is_empty()
        && labels(before).is_disjoint(&labels(after));
    let gpu =
        |report: &Report| report.platform.gpus.first().map(|gpu| gpu.split(" (").next().unwrap_or_default().to_owned());
    let profiler = |report: &Report| report.platform.inputs.first().cloned();
    let checks = [
        (has_kernels && shared(&old, &new).min(shared(&new, &old)) < SAME_PROGRAM || other_labels)
            .then(|| "The runs seem to be of different programs: they share few kernels or labels.".to_owned()),
        gpu(before)
            .zip(gpu(after))
            .filter(|(old, new)| old != new)
            .map(|(old, new)| format!("The runs were on different GPUs: {old} and {new}.")),
        profiler(before).zip(profiler(after)).filter(|(old, new)| old != new).map(|(old, new)| {
            format!("The inputs differ in kind ({old}, {new}), and so in their overhead and in what they can show.")
        }),
        [before, after]
            .iter()
            .any(|report| report.run.busy_share.is_none() && report.iterations.is_none())
            .then(|| "An input has no timeline and no iterations, so only summed GPU time is compared.".to_owned()),
    ];
    checks.into_iter().flatten().collect()
}

impl Comparison {
    fn describe(&mut self, old: f64, scale: f64) {
        let causes = [(&self.cured, "cured"), (&self.new, "new")].into_iter().filter(|(codes, _)| !codes.is_empty());
        let causes: Vec<String> = causes.map(|(codes, word)| format!("{} {word}", words::list(codes, 2))).collect();
        let change = format!("{} ({})", words::time_s(self.change_s.abs()), words::percent(self.change_share.abs()));
        self.headline = match self.outcome {
            Outcome::Noise => "No change beyond noise".to_owned(),
            Outcome::Faster => format!("Faster by {change}"),
            Outcome::Slower => format!("Slower by {change}"),
        } + &if causes.is_empty() { String::new() } else { format!(": {}", causes.join(", ")) };

        let each = self.per_iteration.as_ref().map_or(String::new(), |each| {
            format!(", or {} to {} for each iteration", words::time_s(each.before_s), words::time_s(each.after_s))
        });
        let noise = if self.steady_change_s.abs() <= self.noise_s {
            format!(" That is within the iterations' own spread ({}).", words::time_s(self.noise_s))
        } else {
            String::new()
        };
        self.summary.push(format!(
            "The loop went from {} to {}{each}.{noise}",
            words::time_s(old),
            words::time_s(old + self.steady_change_s)
        ));
        if (scale - 1.0).abs() > LEAST_NOISE {
            self.summary.push(format!(
                "The runs differ in length, so AFTER's loop is scaled by {scale:.2} to BEFORE's number of iterations."
            ));
        }
        let (was, is) = (self.before.run.startup_s, self.after.run.startup_s);
        if was.max(is) > 0.0 {
            let counted = if self.startup_change_s == 0.0 {
                "which is not counted: it varies from run to run"
            } else {
                "of which the causes that came or went are counted"
            };
            self.summary.push(format!(
                "Start-up went from {} to {}, {counted}.",
                words::time_s(was),
                words::time_s(is)
            ));
        }
        if let Some(predicted) = self.predicted_saving_s {
            self.summary.push(format!(
                "BEFORE's report predicted a saving of {}; {} came.",
                words::time_s(predicted),
                words::time_s(-self.change_s)
            ));
        }
    }
}
