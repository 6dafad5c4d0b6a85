//! A summary in which launching a kernel takes longer than running it.

use super::{Found, Hint, of_host};
use crate::base::{Duration, Sum, micros, ratio, words};
use crate::catalog::CallKind;
use crate::causes::{Confidence, GRAPH_TIPS, Tip, caveat};
use crate::inputs::summary::Sums;
use crate::inputs::{Analysis, Entry};

const FEWEST_LAUNCHES: usize = 100;
/// With only one of the two tables it takes more.
const FEWEST_ALONE: usize = 1000;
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

pub fn short_kernels(run: &Analysis) -> Found {
    let sums = run.sums.as_ref().filter(|_| run.benchmark.is_none())?;
    let hint = match sums.kernels {
        Some(kernels) if sums.launches().count > 0 || !run.tables.host_operators.is_empty() => {
            with_both(run, sums, kernels)
        }
        Some(kernels) => with_kernels_alone(Sum { time: kernels, ..run.totals.kernels }, sums),
        None => with_calls_alone(run, sums),
    };
    let general = Tip::new(
        "Fuse the kernels, give each more work with a larger inference batch, or replay them as a CUDA graph.",
    )
    .with(caveat::GRAPH);
    hint?.advising([general].into_iter().chain(GRAPH_TIPS))
}

/// What the launches would take with none of them blocked.
fn unhindered(sums: &Sums) -> Duration {
    let launches = sums.of_kind(|kind| kind == CallKind::Launch).filter(|call| call.typical() <= LONGEST_LAUNCH);
    launches.map(|call| (call.entry.count as i64 * call.typical()).min(call.entry.total)).sum()
}

fn with_both(run: &Analysis, sums: &Sums, kernels: Duration) -> Option<Hint> {
    let launches = sums.launches();
    let count = launches.count.max(run.totals.kernels.count);
    let dispatches =
        run.tables.host_operators.iter().filter(|entry| entry.count > 0 && entry.sum().mean() <= LONGEST_DISPATCH);
    let dispatching: Sum = dispatches.map(Entry::sum).sum();
    let issuing = unhindered(sums) + dispatching.time;
    // The kernels that a table of operators leaves out may be few and long.
    if count < FEWEST_LAUNCHES || issuing < kernels || kernels.per(count) > LONGEST_LAUNCH {
        return None;
    }
    let mut hint = Hint::in_summary(sums, TITLE, issuing)?;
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
        [("launches", launches), ("short operators", dispatching), ("kernels", Sum { count, time: kernels })]
    {
        if sum.count > 0 {
            hint.wording.fact(what, "", sum);
        }
    }
    Some(hint)
}

fn with_kernels_alone(kernels: Sum, sums: &Sums) -> Option<Hint> {
    if kernels.count < FEWEST_ALONE || kernels.mean() > QUICKEST_LAUNCH {
        return None;
    }
    let mut hint = Hint::in_summary(sums, "The kernels are shorter than a launch takes", kernels.time)?;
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

fn with_calls_alone(run: &Analysis, sums: &Sums) -> Option<Hint> {
    let launches = sums.launches();
    if launches.count < FEWEST_ALONE || launches.mean() > PLAIN_LAUNCH || sums.share(launches.time) < MUCH {
        return None;
    }
    let title = format!("Much of the host's time goes to {}", words::count(launches.count, "launch"));
    let mut hint = Hint::in_summary(sums, title, launches.time)?;
    hint.wording.say(format!(
        "At {} each, they take {}.",
        words::time(launches.mean()),
        of_host(run, sums, launches.time)
    ));
    hint.doubt(
        "That holds the GPU back only if the kernels are shorter still, which the table of GPU work would show.",
    );
    hint.wording.fact("launches", "", launches);
    Some(hint)
}
