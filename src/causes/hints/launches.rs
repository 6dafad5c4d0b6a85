//! A summary in which launching a kernel takes longer than running it.

use super::{FoundHint, Hint, of_host};
use crate::base::{CountAndTime, Duration, micros, ratio, words};
use crate::catalog::CallKind;
use crate::causes::{Confidence, GRAPH_TIPS, Tip, caveat};
use crate::inputs::summary::Summary;
use crate::inputs::{Analysis, TableEntry};

const MIN_LAUNCHES: usize = 100;
/// With only one of the two tables it takes more.
const MIN_ALONE: usize = 1000;
/// A longer launch has waited for something, such as room in the GPU's queue.
const LONGEST_LAUNCH: Duration = micros(150);
/// No launch is quicker than this, and none with a GPU in a PC is slower than the second.
const QUICKEST_LAUNCH: Duration = micros(4);
const PLAIN_LAUNCH: Duration = micros(30);
/// An operator that takes longer on the host does more than launch.
const LONGEST_DISPATCH: Duration = micros(200);
/// Launches that wait for a full queue take about as long as their kernels, so it takes this many times that.
const CLEARLY_LONGER: f64 = 1.5;
/// Without the kernels, the launches must take this share of the calls' time.
const MUCH: f64 = 0.3;

const TITLE: &str = "Launching the kernels takes longer than running them";

pub fn short_kernels(run: &Analysis) -> FoundHint {
    let summary = run.summary.as_ref().filter(|_| run.benchmark.is_none())?;
    let hint = match summary.kernels {
        Some(kernels) if summary.launches().count > 0 || !run.tables.host_operators.is_empty() => {
            with_both(run, summary, kernels)
        }
        Some(kernels) => with_kernels_alone(CountAndTime { time: kernels, ..run.totals.kernels }, summary),
        None => with_calls_alone(run, summary),
    };
    let general = Tip::new(
        "Fuse the kernels, give each more work with a larger inference batch, or replay them as a CUDA graph.",
    )
    .with(caveat::GRAPH);
    hint?.advising([general].into_iter().chain(GRAPH_TIPS))
}

/// What the launches would take with none of them blocked.
fn unhindered(summary: &Summary) -> Duration {
    let launches = summary.of_kind(|kind| kind == CallKind::Launch).filter(|call| call.typical() <= LONGEST_LAUNCH);
    launches.map(|call| (call.entry.count as i64 * call.typical()).min(call.entry.total)).sum()
}

fn with_both(run: &Analysis, summary: &Summary, kernels: Duration) -> Option<Hint> {
    let launches = summary.launches();
    let count = launches.count.max(run.totals.kernels.count);
    let dispatches =
        run.tables.host_operators.iter().filter(|entry| entry.count > 0 && entry.sum().mean() <= LONGEST_DISPATCH);
    let dispatching: CountAndTime = dispatches.map(TableEntry::sum).sum();
    let issuing = unhindered(summary) + dispatching.time;
    // The kernels that a table of operators leaves out may be few and long.
    if count < MIN_LAUNCHES || issuing < kernels || kernels.per(count) > LONGEST_LAUNCH {
        return None;
    }
    let mut hint = Hint::in_summary(summary, TITLE, issuing)?;
    let by = if dispatching.count > 0 { " in operators and calls" } else { "" };
    hint.wording.say(format!(
        "{} run for {} each, but issuing one takes {}{by}: {} on the host for {} on the GPU. So the GPU waits between \
         them (inferred).",
        words::count(count, "kernel"),
        words::time(kernels.per(count)),
        words::time(issuing.per(count)),
        words::time(issuing),
        words::time(kernels)
    ));
    if ratio(issuing, kernels) < CLEARLY_LONGER {
        hint.doubt("The two are close, and the profiler itself slows each launch.");
    }
    for (what, sum) in
        [("launches", launches), ("short operators", dispatching), ("kernels", CountAndTime { count, time: kernels })]
    {
        if sum.count > 0 {
            hint.wording.fact(what, "", sum);
        }
    }
    Some(hint)
}

fn with_kernels_alone(kernels: CountAndTime, summary: &Summary) -> Option<Hint> {
    if kernels.count < MIN_ALONE || kernels.mean() > QUICKEST_LAUNCH {
        return None;
    }
    let mut hint = Hint::in_summary(summary, "The kernels are shorter than a launch takes", kernels.time)?;
    hint.confidence = Confidence::Low;
    hint.wording.say(format!(
        "{} run for {} each, and a launch takes {} or more. Unless a CUDA graph launches them, the GPU waits between them.",
        words::count(kernels.count, "kernel"),
        words::time(kernels.mean()),
        words::time(QUICKEST_LAUNCH)
    ));
    hint.wording.fact("kernels", "", kernels);
    Some(hint)
}

fn with_calls_alone(run: &Analysis, summary: &Summary) -> Option<Hint> {
    let launches = summary.launches();
    if launches.count < MIN_ALONE || launches.mean() > PLAIN_LAUNCH || summary.share(launches.time) < MUCH {
        return None;
    }
    let title = format!("Much of the host's time goes to {}", words::count(launches.count, "launch"));
    let mut hint = Hint::in_summary(summary, title, launches.time)?;
    hint.wording.say(format!(
        "At {} each, they take {}.",
        words::time(launches.mean()),
        of_host(run, summary, launches.time)
    ));
    hint.doubt(
        "That holds the GPU back only if the kernels are shorter still, which the table of GPU work would show.",
    );
    hint.wording.fact("launches", "", launches);
    Some(hint)
}
