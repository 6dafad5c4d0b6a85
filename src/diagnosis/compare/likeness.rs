//! Whether two runs did the same work, and how much of it.

use crate::causes::Phase;
use crate::diagnosis::report::{Figures, Report, Row};
use std::collections::{BTreeMap, BTreeSet};

/// Two runs are of one program if this share of their GPU time is under the same names.
const SAME_PROGRAM: f64 = 0.5;

/// The length of the loop. A summary has only the GPU's time to offer, and a board's log nothing.
pub fn loop_time(report: &Report) -> f64 {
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

/// A summary has no start-up phase, only its causes.
pub fn start_up(report: &Report) -> f64 {
    let causes =
        report.findings.iter().filter(|finding| finding.phase == Phase::Startup).filter_map(|finding| finding.saving_s);
    report.run.startup_s.max(causes.sum())
}

pub fn by_name(rows: &[Row]) -> BTreeMap<&str, Figures> {
    let mut all: BTreeMap<&str, Figures> = BTreeMap::new();
    for row in rows {
        // The profilers spell signatures differently, so the short name is what two runs share.
        let sum = all.entry(&row.name).or_default();
        (sum.count, sum.total_s) = (sum.count.saturating_add(row.figures.count), sum.total_s + row.figures.total_s);
    }
    all
}

/// How many times more work BEFORE did than AFTER.
pub fn work_ratio(before: &Report, after: &Report) -> f64 {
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
        .filter(|(old, new)| old.count > 0 && new.count > 0 && shows_kernels(before, after))
        .map(|(old, new)| old.count as f64 / new.count as f64);
    match (by_iterations, by_kernels) {
        (Some(ratio), _) if is_named || ratio == 1.0 => ratio,
        (Some(ratio), Some(kernels)) if (ratio / kernels - 1.0).abs() < 0.1 && kernels != 1.0 => ratio,
        (ratio, kernels) => kernels.or(ratio).unwrap_or(1.0),
    }
}

/// Neither run has most of its kernels inside graphs, where they have no names.
pub fn shows_kernels(before: &Report, after: &Report) -> bool {
    graph_share(before).max(graph_share(after)) < SAME_PROGRAM
}

fn graph_share(report: &Report) -> f64 {
    let graphs: f64 =
        report.kernels.iter().filter(|row| row.name.starts_with("[graph")).map(|row| row.figures.total_s).sum();
    graphs / report.kernels.iter().map(|row| row.figures.total_s).sum::<f64>().max(f64::MIN_POSITIVE)
}

pub fn warnings(before: &Report, after: &Report) -> Vec<String> {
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
    let has_kernels = before.totals.kernels > 0 && after.totals.kernels > 0 && shows_kernels(before, after);
    let labels = |report: &Report| report.spans.iter().map(|span| span.label.clone()).collect::<BTreeSet<_>>();
    let other_labels = !has_kernels
        && !before.spans.is_empty()
        && !after.spans.is_empty()
        && labels(before).is_disjoint(&labels(after));
    let profiler = |report: &Report| report.platform.inputs.first().cloned();
    let checks = [
        (has_kernels && shared(&old, &new).min(shared(&new, &old)) < SAME_PROGRAM || other_labels)
            .then(|| "The runs seem to be of different programs: they share few kernels or labels.".to_owned()),
        before
            .platform
            .gpu_name()
            .zip(after.platform.gpu_name())
            .filter(|(old, new)| old != new)
            .map(|(old, new)| format!("The runs were on different GPUs: {old} and {new}.")),
        profiler(before).zip(profiler(after)).filter(|(old, new)| old != new).map(|(old, new)| {
            format!("The inputs differ in kind ({old}, {new}), and so in their overhead and in what they can show.")
        }),
        (before.platform.os_calls != after.platform.os_calls).then(|| {
            "Only one recording has OS calls, so a lock or a wait may have different names in the two.".to_owned()
        }),
        [before, after]
            .iter()
            .any(|report| report.run.busy_share.is_none() && report.iterations.is_none() && report.totals.busy_s > 0.0)
            .then(|| "An input has no timeline and no iterations, so only summed GPU time is compared.".to_owned()),
    ];
    checks.into_iter().flatten().collect()
}
