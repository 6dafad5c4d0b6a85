//! The verdict, and the sentences that go with it.

use super::ranking::{Ranked, Ranking, WORTH_FIXING};
use super::report::{AllFixes, Report, Row, Verdict};
use crate::analysis::Analysis;
use crate::analysis::stats::median;
use crate::causes::{Confidence, GIL_CHECK, Phase};
use crate::trace::*;

const BUSY_ENOUGH: f64 = 0.8;
/// Every CUDA program takes some tenths of a second to start.
const LONG_START_UP: Nanos = SECOND;

/// The finding that leads the report, if one is worth a fix.
pub fn lead(run: &Analysis, ranking: &Ranking) -> Option<usize> {
    let of_phase =
        |phase: Phase| ranking.found.iter().enumerate().filter(move |(_, ranked)| ranked.cause.phase == phase);
    let start_up: Nanos = of_phase(Phase::Startup)
        .filter(|(_, ranked)| ranked.candidate.confidence > Confidence::Low)
        .map(|(_, ranked)| ranked.worth())
        .sum();
    let slow_start =
        start_up > LONG_START_UP && ratio(start_up, run.run.len().max(run.totals.busy).max(1)) >= WORTH_FIXING;
    let is_worth_fixing = |ranked: &Ranked| match ranked.saving {
        Some(_) => ratio(ranked.worth(), run.phases.window.len()) >= WORTH_FIXING,
        None => ranked.candidate.confidence > Confidence::Low,
    };
    let steady =
        of_phase(Phase::Steady).next().filter(|_| of_phase(Phase::Steady).any(|(_, ranked)| is_worth_fixing(ranked)));
    let start = of_phase(Phase::Startup).next().filter(|_| slow_start);
    [start, steady].into_iter().flatten().max_by_key(|(_, ranked)| ranked.worth()).map(|(index, _)| index)
}

/// Fills in the verdict, the headline, the summary and what to record next.
pub fn judge(run: &Analysis, ranking: &Ranking, lead: Option<usize>, report: &mut Report) {
    let trace = run.trace;
    let computing: Cover = trace.inferences.iter().map(|inference| inference.compute).collect();
    let load = match report.run.busy_share {
        Some(share) if !trace.captured.serialised_kernels && trace.ops.len() > 1 => Some(share),
        None if !trace.inferences.is_empty() => Some(ratio(computing.total(), run.run.len())),
        None if trace.calls.is_empty() => report.board.as_ref().and_then(|board| board.gpu_load_mean),
        _ => None,
    };
    report.summary.extend(describe_run(run, report));
    (report.verdict, report.headline) = match (lead, load) {
        (Some(index), _) => (Verdict::Stalled, report.findings[index].title.clone()),
        (None, Some(load)) if load >= BUSY_ENOUGH => {
            let limit = match run.totals {
                totals if totals.dla_time > totals.busy => "The DLA is the limit: it or the GPU",
                totals if totals.gpus > 1 => "The GPUs are the limit: at least one",
                _ => "The GPU is the limit: it",
            };
            (Verdict::GpuBound, format!("{limit} works {} of the time", words::percent(load)))
        }
        (None, _) => (Verdict::Inconclusive, why_not(run, load)),
    };
    if report.verdict == Verdict::GpuBound {
        report.summary.extend(costliest(&report.kernels, report.totals.busy_s));
    }
    report.all_fixes = ranking
        .together
        .filter(|_| ranking.found.iter().all(|ranked| ranked.fix().is_none() || ranked.saving.is_some()))
        .map(|saved| all_fixes(run, report, saved));
    let steady_fixes = ranking.found.iter().filter(|ranked| ranked.fix().is_some()).count();
    if let Some(all) = report.all_fixes.as_ref().filter(|_| steady_fixes > 1) {
        report.summary.push(format!(
            "Savings do not add. With all fixes the loop would take about {}, limited by {}.",
            words::time_s(all.steady_s),
            all.limit
        ));
    }
    let has_suspect = ranking.found.iter().any(|ranked| ranked.candidate.suspect.is_some());
    let is_partial = !run.is_replayable() || has_suspect && !trace.captured.os_calls;
    let suspects_gil = report.notes.iter().any(|note| note.text.ends_with(GIL_CHECK));
    report.record_next =
        (report.verdict == Verdict::Inconclusive || is_partial).then(|| record_command(trace, suspects_gil));
}

fn describe_run(run: &Analysis, report: &Report) -> Vec<String> {
    let (trace, extent) = (run.trace, &report.run);
    let mut lines = Vec::new();
    if let Some(busy) = extent.busy_share.filter(|_| trace.ops.len() > 1) {
        let device = if run.totals.dla_tasks > 0 { "GPU or DLA" } else { "GPU" };
        let start = if extent.startup_s > 0.01 * extent.length_s {
            format!("After {} of start-up, the", words::time_s(extent.startup_s))
        } else {
            "The".to_owned()
        };
        lines.push(format!(
            "{start} loop ran for {}, with the {device} working {} of that.",
            words::time_s(extent.steady_s),
            words::percent(busy)
        ));
    }
    lines.extend(each_gpu(run));
    if let Some(found) = &report.iterations {
        let label = found.label.as_ref().map_or(String::new(), |label| format!(" of \"{label}\""));
        let [first, median, p99, jitter] =
            [found.first_s, found.median_s, found.p99_s, found.spread_s].map(words::time_s);
        lines.push(format!(
            "{}{label}: first {first}, median {median}, p99 {p99}, jitter {jitter}.",
            words::count(found.count, "iteration")
        ));
    }
    if trace.calls.is_empty() && !run.tables.calls.is_empty() {
        lines.push(describe_summary(run));
    }
    if !trace.inferences.is_empty() {
        let each = |part: fn(&Inference) -> Nanos| median(trace.inferences.iter().map(part));
        let (enqueue, compute) = (each(|one| one.enqueue.len()), each(|one| one.compute.len()));
        let limit = if report.findings.iter().any(|finding| finding.code == "launch-bound") {
            ""
        } else {
            " Enqueueing is not the limit."
        };
        let copies = each(|one| one.upload.len() + one.download.len());
        lines.push(format!(
            "Each inference takes {} to enqueue, {} to copy and {} to compute.{limit}",
            words::time(enqueue),
            words::time(copies),
            words::time(compute)
        ));
    }
    if let Some(board) = &report.board {
        let load = board.gpu_load_mean.map_or("not logged".to_owned(), words::percent);
        let parts = [
            board.cpu_load_mean.map(|load| format!("CPU load {}", words::percent(load))),
            board.celsius_max.map(|celsius| format!("up to {celsius:.0} °C")),
            board.watts_mean.map(|watts| format!("{watts:.1} W")),
            board
                .dla_on_share
                .map(|share| format!("DLA powered in {} (its load is never logged)", words::percent(share))),
        ];
        lines.push(format!(
            "In {} the GPU's mean load is {load}; {}.",
            words::count(board.samples, "tegrastats sample"),
            parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        ));
    }
    lines
}

/// With several GPUs, one that is busy would hide one that starves.
fn each_gpu(run: &Analysis) -> Option<String> {
    let window = run.phases.window;
    let describe = |(device, busy): &(u32, Cover)| {
        format!("GPU {device} for {}", words::percent(ratio(busy.within(window), window.len())))
    };
    let shares: Vec<String> = run.busy_by_gpu.iter().map(describe).collect();
    (!shares.is_empty()).then(|| format!("Each GPU worked for a share of the loop: {}.", words::list(&shares, 8)))
}

/// Sorts a summary's API time into what was only waiting and what was not, beside what the GPU did.
fn describe_summary(run: &Analysis) -> String {
    let waits = |name: Name| {
        let kind = CallKind::of(run.trace.text(name));
        kind.is_sync() || kind == CallKind::Copy
    };
    let mut waiting: Vec<_> = run.tables.calls.iter().filter(|entry| waits(entry.name)).collect();
    if waiting.is_empty() {
        let is_as_long = |total: Nanos| (0.5..1.5).contains(&ratio(total, run.totals.busy));
        waiting.extend(
            run.tables
                .calls
                .iter()
                .find(|entry| CallKind::of(run.trace.text(entry.name)) == CallKind::Free && is_as_long(entry.total)),
        );
    }
    let work = match run.totals.busy {
        0 => "The table of GPU work is missing.".to_owned(),
        busy => format!(
            "The GPU really worked for {}: {} in kernels, the rest in copies.",
            words::time(busy),
            words::time(run.totals.kernel_time)
        ),
    };
    let waited = waiting.first().map(|top| {
        let total = waiting.iter().fold(0, |all: Nanos, entry| all.saturating_add(entry.total));
        format!(
            " The {} in {}{} is the host waiting for that work, not a cost of its own.",
            words::time(total),
            run.trace.text(top.name),
            if waiting.len() > 1 { " and its like" } else { "" }
        )
    });
    format!("{work}{} The API and GPU percentages have different totals.", waited.unwrap_or_default())
}

fn why_not(run: &Analysis, load: Option<f64>) -> String {
    let trace = run.trace;
    let launches = run.tables.calls.iter().any(|entry| CallKind::of(trace.text(entry.name)) == CallKind::Launch);
    let only = |source: Source| trace.calls.is_empty() && trace.platform.sources.contains(&source);
    match () {
        () if trace.captured.serialised_kernels => "This profile holds kernel metrics, not a timeline".into(),
        () if run.is_replayable() => format!(
            "No known cause explains why the GPU works only {} of the time",
            words::percent(load.unwrap_or(0.0))
        ),
        () if only(Source::Summary) && trace.ops.is_empty() => "A summary cannot show when the GPU was idle".into(),
        () if !trace.ops.is_empty() => "The GPU has idle time, but no CUDA calls were recorded to say why".into(),
        () if launches => "Launches were recorded but their kernels were not: the GPU was unseen, not idle".into(),
        () if only(Source::Trtexec) => "The GPU has idle time, but trtexec's times cannot say why".into(),
        () if only(Source::Timestamps) || only(Source::Log) => "Timestamps show how long things took, not why".into(),
        () if only(Source::Tegrastats) => "tegrastats shows the load, not its cause".into(),
        () if !trace.has_events() => {
            "The trace is empty: the profiler saw no CUDA work, or was stopped before it saved any".into()
        }
        () => "The trace holds no GPU work".into(),
    }
}

fn costliest(kernels: &[Row], busy_s: f64) -> Option<String> {
    let total: f64 = kernels.iter().map(|row| row.figures.total_s).sum();
    let describe = |row: &Row| {
        let fills = row.fills.map_or(String::new(), |share| format!(", fills {} of the GPU", words::percent(share)));
        format!("{} ({} of GPU time{fills})", row.name, words::percent(row.figures.total_s / total.max(busy_s)))
    };
    let top: Vec<String> =
        kernels.iter().take(3).filter(|row| row.figures.total_s >= 0.03 * total).map(describe).collect();
    let is_narrow = kernels.first()?.fills.is_some_and(|share| share < 0.3);
    let next = if kernels[0].name == OpKind::Dla.label() {
        "Run the network in INT8, or spread the requests over both DLA cores and the GPU."
    } else if is_narrow {
        "The GPU is busy but not full: a larger batch, or several streams, would use the rest."
    } else {
        "Make that work smaller, or profile it with Nsight Compute."
    };
    (!top.is_empty()).then(|| format!("The time goes to {}. {next}", words::list(&top, 3)))
}

fn all_fixes(run: &Analysis, report: &Report, saved: Nanos) -> AllFixes {
    let steady = (run.phases.window.len() - saved).max(0);
    let limit = match report.kernels.first() {
        Some(row) if ratio(run.busy.within(run.phases.window), steady) >= BUSY_ENOUGH => {
            let is_cured_copy = |row: &&Row| {
                row.name.starts_with("[copy") && report.findings.iter().any(|finding| finding.code == "pageable-copy")
            };
            if Some(row).filter(is_cured_copy).is_some() {
                "the GPU's kernels and the pinned copies".to_owned()
            } else {
                format!("the GPU's own work, mostly {}", row.name)
            }
        }
        _ => "the launches, waits and host time that are left".to_owned(),
    };
    AllFixes { steady_s: seconds(steady), limit }
}

/// The profiler command that records everything that the diagnosis uses.
fn record_command(trace: &Trace, suspects_gil: bool) -> String {
    let (platform, mut traced) = (&trace.platform, vec!["cuda", "nvtx", "osrt"]);
    traced.extend((suspects_gil || platform.may_be_python()).then_some("python-gil"));
    traced.extend(platform.gpus.values().any(Gpu::may_have_dla).then_some("cudla"));
    format!(
        "{}nsys profile --trace={} --export=sqlite -o run ./your-program",
        if platform.is_jetson() { "sudo " } else { "" },
        traced.join(",")
    )
}
