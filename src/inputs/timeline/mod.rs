//! The few sentences that go with the verdict.

pub mod busy;
mod idle;
pub mod not_checked;

pub use idle::Idle;

use super::samples::Samples;
use super::summary::sentences::sentences_of_summary;
use super::{Analysis, board, log};
use crate::base::{Duration, Span, Tally, words};
use crate::catalog::WaitKind;
use crate::diagnosis::benchmark;
use crate::diagnosis::json::{IterationsJson, Report, RunJson, UnprofiledJson, Verdict, ranks};
use crate::trace::{OpId, OpKind};

/// A start-up under this share of the run is not mentioned.
const NOTABLE_START_UP: f64 = 0.01;
/// Copies are given in bytes from this share of the loop.
const NOTABLE_COPIES: f64 = 0.1;

/// `report` has its figures, findings and verdict. `steady_fixes` is how many of those were replayed.
pub fn summary_sentences(run: &Analysis, report: &Report, idle: Option<Idle>, steady_fixes: usize) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(the_loop(run, &report.run));
    lines.extend(long_start_up(run));
    lines.extend(report.unprofiled.as_ref().and_then(unprofiled));
    lines.extend(idle.map(|idle| idle.sentence));
    lines.extend(ranks::each_gpu(run));
    lines.extend(ranks::collectives(run));
    lines.extend(copies(run));
    lines.extend(report.iterations.as_ref().map(iterations));
    lines.extend(log::rising(run, report));
    lines.extend(log::sentences(run, report));
    if let Some(typical) = run.benchmark {
        lines.extend(benchmark::sentences(run, typical));
    }
    if let Some(totals) = &run.summary {
        lines.extend(sentences_of_summary(run, totals, report));
    }
    lines.extend(run.sampled.as_ref().and_then(|sampled| samples(run, sampled, report)));
    if let Some(figures) = report.board.as_ref().filter(|_| run.trace.platform.has_jetson_log) {
        lines.extend(board::sentences(run.trace, figures));
    }
    if report.verdict == Verdict::GpuBound && (run.summary.is_none() || !run.trace.ops.is_empty())
        || report.gpu_lead.is_some()
    {
        lines.extend(busy::where_the_time_goes(report));
    }
    if let Some(all) = &report.all_fixes
        && steady_fixes > 1
        && run.has_loop()
    {
        let steady = words::time_s(all.steady_s);
        lines.push(format!(
            "Savings do not add. With all fixes the loop would take about {steady}, limited by {}.",
            all.limit
        ));
    }
    lines
}

fn the_loop(run: &Analysis, extent: &RunJson) -> Option<String> {
    if run.trace.ops.len() < 2 {
        return None;
    }
    let (device, mean) = match run.loads.len() {
        0 | 1 if run.totals.dla_tasks.count > 0 => ("GPU or DLA".to_owned(), ""),
        0 | 1 => ("GPU".to_owned(), ""),
        count => (words::count(count, if run.lateness.is_some() { "rank" } else { "GPU" }), " on average"),
    };
    let start = if run.phases.follows_unseen_work {
        format!("For {} the GPU ran work from before the capture (inferred). Then the", words::time_s(extent.startup_s))
    } else if extent.startup_s > NOTABLE_START_UP * extent.length_s {
        format!("After {} of start-up, the", words::time_s(extent.startup_s))
    } else {
        "The".to_owned()
    };
    let length = words::time_s(extent.steady_s);
    let busy = words::percent(extent.busy_share?);
    let what = if run.has_loop() { "loop" } else { "rest" };
    Some(format!("{start} {what} ran for {length}, with the {device} working {busy} of that{mean}."))
}

/// The OS call that most of a long start-up was spent in, if there is one.
fn long_start_up(run: &Analysis) -> Option<String> {
    let trace = run.trace;
    let start_up = Span::new(run.run.start, run.phases.window.start);
    if !run.is_nearly_all_start_up() {
        return None;
    }
    let main = run.graph.busiest_thread()?;
    let waits = trace.waits_of(main).map(|wait| trace.waits.get(wait)).filter(|wait| wait.kind != WaitKind::OffCpu);
    let (call, sum) =
        *waits.map(|wait| (wait.name, wait.span.overlap(start_up))).collect::<Tally<_>>().ranked().first()?;
    let meaning =
        if trace.recorded(call).starts_with("wait") { ", for a child process such as a compiler" } else { "" };
    let sentence =
        format!("For {} of the start-up, the program waited in {}{meaning}.", words::time(sum.time), trace.shown(call));
    if 2 * sum.time > start_up.len() { Some(sentence) } else { None }
}

fn unprofiled(means: &UnprofiledJson) -> Option<String> {
    let recorded = words::time_s(means.recorded_s);
    let modelled = words::time_s(means.modelled_s);
    let sentence = format!(
        "These times are estimates for a run with no profiler: host time was scaled so that an iteration takes \
         {modelled}, not the recorded {recorded}."
    );
    if means.is_scaled() { Some(sentence) } else { None }
}

fn copies(run: &Analysis) -> Option<String> {
    let trace = run.trace;
    let window = run.phases.window;
    if run.share_of_loop(run.time_in(OpKind::is_transfer)) < NOTABLE_COPIES {
        return None;
    }
    let mut clauses = Vec::new();
    for (kind, verb) in [(OpKind::Upload, "uploads"), (OpKind::Download, "downloads")] {
        let is_one = |op: &OpId| trace.ops.kind[*op] == kind && window.contains(trace.ops.span[*op].start);
        let bytes = trace.bytes_of(trace.ops.ids().filter(is_one));
        let time: Duration = trace.ops.ids().filter(is_one).map(|op| trace.ops.span[op].len()).sum();
        if bytes > 0 && run.share_of_loop(time.per(run.loads.len())) >= NOTABLE_COPIES / 2.0 {
            clauses.push(format!(
                "{verb} {} in {} ({})",
                words::bytes(bytes),
                words::time(time),
                words::rate(bytes, time)
            ));
        }
    }
    if clauses.is_empty() { None } else { Some(format!("The loop {}.", clauses.join(" and "))) }
}

fn iterations(found: &IterationsJson) -> String {
    let label = found.label.as_ref().map_or(String::new(), |label| format!(" of \"{label}\""));
    let [first, median, p99, jitter] = [found.first_s, found.median_s, found.p99_s, found.spread_s].map(words::time_s);
    format!(
        "{}{label}: first {first}, median {median}, p99 {p99}, jitter {jitter}.",
        words::count(found.count, "iteration")
    )
}

fn samples(run: &Analysis, sampled: &Samples, report: &Report) -> Option<String> {
    let gpu = sampled.load.map_or("In it".to_owned(), |load| format!("The GPU is at {}, and", words::percent(load)));
    let top = report.sampled.first()?;
    let mut after = String::new();
    if report.run.startup_s > NOTABLE_START_UP * report.run.length_s {
        after = format!(", after {} of start-up", words::time_s(report.run.startup_s));
    }
    Some(format!(
        "Samples of {} cover {}{after}. {gpu} {} of the time is at {}.",
        run.trace.thread_in_words(sampled.feeder),
        words::time(sampled.window.len()),
        words::percent(top.time_s / sampled.window.len().seconds()),
        top.in_words()
    ))
}
