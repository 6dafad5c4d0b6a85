//! What to say of a benchmark's typical inference.

use super::json::{BenchmarkJson, Report};
use crate::base::{Duration, ratio, words};
use crate::inputs::Analysis;
use crate::trace::{InferenceTimes, SummaryKind};

/// An end-to-end latency of this many times the compute holds a wait behind the inference before.
const QUEUED: f64 = 1.5;
/// The longest compute is worth a word from this many times the shortest.
const UNEVEN: f64 = 2.0;

pub const PROFILE_LAYERS: &str = "trtexec --loadEngine=your.engine --dumpProfile --separateProfileRun";

pub fn figures(benchmark: InferenceTimes) -> BenchmarkJson {
    let seconds = |time: Option<Duration>| time.map(Duration::seconds);
    BenchmarkJson {
        enqueue_s: seconds(benchmark.enqueue),
        copy_s: seconds(benchmark.copying()),
        compute_s: seconds(benchmark.compute),
        latency_s: seconds(
            benchmark.latency.or_else(|| Some(benchmark.compute? + benchmark.copying().unwrap_or_default())),
        ),
        period_s: seconds(benchmark.period),
    }
}

/// trtexec enqueues each inference while the last one runs, so with a short enqueue the GPU never waits.
pub fn load(benchmark: InferenceTimes) -> Option<f64> {
    let keeps_up = benchmark.enqueue.zip(benchmark.compute).is_some_and(|(enqueue, compute)| enqueue < compute);
    benchmark.load.or(Some(1.0).filter(|_| keeps_up))
}

pub fn when_busy(run: &Analysis, benchmark: InferenceTimes) -> String {
    let device =
        if run.trace.engine.as_ref().is_some_and(|engine| engine.dla_pieces > Some(0)) { "DLA" } else { "GPU" };
    format!(
        "The {device} is the limit: an inference computes for {}",
        words::time(benchmark.compute.unwrap_or_default())
    )
}

pub fn when_unsure(benchmark: InferenceTimes) -> String {
    match (benchmark.load, benchmark.compute.map(words::time)) {
        (Some(load), _) => format!(
            "The GPU computes for only {} of the time, and trtexec's times cannot say why",
            words::percent(load)
        ),
        (None, Some(compute)) => {
            format!("An inference computes for {compute}; the paste leaves out whether the host keeps up")
        }
        (None, None) => "The paste leaves out how long the GPU computes".to_owned(),
    }
}

pub fn sentences(run: &Analysis, benchmark: InferenceTimes) -> Vec<String> {
    let parts =
        [(benchmark.enqueue, "to enqueue"), (benchmark.copying(), "to copy"), (benchmark.compute, "to compute")];
    let parts: Vec<String> =
        parts.iter().filter_map(|(time, what)| Some(format!("{} {what}", words::time((*time)?)))).collect();
    let mut lines = Vec::new();
    if !parts.is_empty() {
        let every = benchmark.period.map(|period| format!(" One ends every {}.", words::time(period)));
        lines.push(format!("Each inference takes {}.{}", words::list(&parts, 3), every.unwrap_or_default()));
    }
    if let (Some(latency), None) = (benchmark.latency, benchmark.compute) {
        lines.push(format!("With its copies, an inference takes {}.", words::time(latency)));
    }
    if let Some(end_to_end) = benchmark.end_to_end
        && benchmark.latency.or(benchmark.compute).is_some_and(|own| ratio(end_to_end, own) >= QUEUED)
    {
        lines.push(format!(
            "The end-to-end latency of {} is no overhead: trtexec enqueues the next query early, and it waits behind this one.",
            words::time(end_to_end)
        ));
    }
    if let Some((shortest, longest)) =
        benchmark.compute_range.filter(|(shortest, longest)| ratio(*longest, *shortest) >= UNEVEN)
    {
        let pin = if run.trace.platform.is_jetson() { " `sudo jetson_clocks` holds the clocks still." } else { "" };
        lines.push(format!("The compute time varies from {} to {}.{pin}", words::time(shortest), words::time(longest)));
    }
    if benchmark.enqueue.is_none() || benchmark.compute.is_none() {
        lines.push("For a verdict, paste trtexec's whole performance summary.".to_owned());
    }
    lines
}

/// For an engine whose own work is the limit.
pub fn add_next_step(run: &Analysis, report: &mut Report) {
    if run.trace.engine.as_ref().is_some_and(|engine| engine.is_fp32) {
        report.summary.push("The engine is in FP32. If your accuracy allows, build it with --fp16.".to_owned());
    }
    report.record_next = if run.trace.table_totals.of(SummaryKind::OperatorWork).is_none() {
        Some(PROFILE_LAYERS.to_owned())
    } else {
        None
    };
}
