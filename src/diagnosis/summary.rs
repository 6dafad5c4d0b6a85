//! The few sentences that go with the verdict.

use super::busy;
use super::idle::Idle;
use super::ranks;
use super::report::{self, Report, Verdict};
use crate::analysis::Analysis;
use crate::analysis::figures::Entry;
use crate::analysis::sampled::Sampled;
use crate::analysis::stats::{Tally, median};
use crate::causes::Code;
use crate::trace::{CallKind, Duration, Inference, OpId, OpKind, Span, WaitKind, ratio, words};

/// A start-up under this share of the run is not mentioned.
const NOTABLE_START_UP: f64 = 0.01;
/// Copies are given in bytes from this share of the loop.
const NOTABLE_COPIES: f64 = 0.1;

/// `report` has its figures, findings and verdict. `steady_fixes` is how many of those were replayed.
pub fn sentences(run: &Analysis, report: &Report, idle: Option<Idle>, steady_fixes: usize) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(the_loop(run, &report.run));
    lines.extend(long_start_up(run));
    lines.extend(report.unprofiled.as_ref().and_then(unprofiled));
    lines.extend(idle.map(|idle| idle.sentence));
    lines.extend(ranks::each_gpu(run));
    lines.extend(ranks::collectives(run));
    lines.extend(copies(run));
    lines.extend(report.iterations.as_ref().map(iterations));
    if run.trace.calls.is_empty() && !run.tables.calls.is_empty() {
        lines.push(totals_by_name(run));
    }
    if !run.trace.inferences.is_empty() {
        lines.push(inferences(&run.trace.inferences, report));
    }
    lines.extend(run.sampled.as_ref().and_then(|sampled| samples(run, sampled, report)));
    if run.trace.platform.has_jetson_log {
        lines.extend(report.board.as_ref().map(board));
    }
    if report.verdict == Verdict::GpuBound || report.gpu_lead.is_some() {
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

fn the_loop(run: &Analysis, extent: &report::Run) -> Option<String> {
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
    let (length, busy) = (words::time_s(extent.steady_s), words::percent(extent.busy_share?));
    let what = if run.has_loop() { "loop" } else { "rest" };
    Some(format!("{start} {what} ran for {length}, with the {device} working {busy} of that{mean}."))
}

/// The OS call that most of a long start-up was spent in, if there is one.
fn long_start_up(run: &Analysis) -> Option<String> {
    let (trace, start_up) = (run.trace, Span::new(run.run.start, run.phases.window.start));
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

fn unprofiled(means: &report::Unprofiled) -> Option<String> {
    let (recorded, modelled) = (words::time_s(means.recorded_s), words::time_s(means.modelled_s));
    let sentence = format!(
        "These times are estimates for a run with no profiler: host time was scaled so that an iteration takes \
         {modelled}, not the recorded {recorded}."
    );
    if means.is_scaled() { Some(sentence) } else { None }
}

fn copies(run: &Analysis) -> Option<String> {
    let (trace, window) = (run.trace, run.phases.window);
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

fn iterations(found: &report::Iterations) -> String {
    let label = found.label.as_ref().map_or(String::new(), |label| format!(" of \"{label}\""));
    let [first, median, p99, jitter] = [found.first_s, found.median_s, found.p99_s, found.spread_s].map(words::time_s);
    format!(
        "{}{label}: first {first}, median {median}, p99 {p99}, jitter {jitter}.",
        words::count(found.count, "iteration")
    )
}

fn inferences(all: &[Inference], report: &Report) -> String {
    let each = |part: fn(&Inference) -> Duration| words::time(median(all.iter().map(part)));
    format!(
        "Each inference takes {} to enqueue, {} to copy and {} to compute.{}",
        each(|one| one.enqueue.len()),
        each(|one| one.upload.len() + one.download.len()),
        each(|one| one.compute.len()),
        if report.has(Code::LaunchBound) { "" } else { " Enqueueing is not the limit." }
    )
}

fn samples(run: &Analysis, sampled: &Sampled, report: &Report) -> Option<String> {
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

fn board(board: &report::Board) -> String {
    let load = board.gpu_load_mean.map_or("not logged".to_owned(), words::percent);
    let parts = [
        board.cpu_load_mean.map(|load| format!("CPU load {}", words::percent(load))),
        board.celsius_max.map(|celsius| format!("up to {celsius:.0} °C")),
        board.watts_mean.map(|watts| format!("{watts:.1} W")),
        board.dla_on_share.map(|share| format!("DLA powered in {} (its load is never logged)", words::percent(share))),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    format!(
        "In {} the GPU's mean load is {load}; {}.",
        words::count(board.samples, "tegrastats sample"),
        parts.join(", ")
    )
}

/// Sorts a summary's API time into what was only waiting and what was not, beside what the GPU did.
fn totals_by_name(run: &Analysis) -> String {
    let (calls, busy) = (&run.tables.calls, run.totals.busy);
    let kind = |entry: &Entry| CallKind::of(run.trace.recorded(entry.name));
    let mut waiting: Vec<&Entry> = calls.iter().filter(|entry| kind(entry).waits_for_gpu()).collect();
    if waiting.is_empty() {
        // With no sync, a free that took about as long as the GPU worked did the waiting.
        waiting.extend(
            calls.iter().find(|entry| kind(entry) == CallKind::Free && (0.5..1.5).contains(&ratio(entry.total, busy))),
        );
    }
    let mut text = "The table of GPU work is missing.".to_owned();
    if busy.is_positive() {
        let (busy, kernels) = (words::time(busy), words::time(run.totals.kernels.time));
        text = format!("The GPU really worked for {busy}: {kernels} in kernels, the rest in copies.");
    }
    if let Some(top) = waiting.first() {
        text += &format!(
            " The {} in {}{} is the host waiting for that work, not a cost of its own.",
            words::time(waiting.iter().map(|entry| entry.total).sum()),
            run.trace.shown(top.name),
            if waiting.len() > 1 { " and its like" } else { "" }
        );
    }
    text + " The API and GPU percentages have different totals."
}
