//! How even the iterations are, and what the slowest had in common.

use super::report::{self, Note};
use crate::analysis::Analysis;
use crate::analysis::account::{Activity, parts_of};
use crate::analysis::iterations::{Iteration, Origin, unnumbered};
use crate::analysis::stats::{Tally, median, quantile, spread};
use crate::trace::*;

/// An iteration stalls if it takes this many times the median, and is this many deviations above it.
const STALL_FACTOR: f64 = 2.0;
const STALL_DEVIATIONS: Nanos = 6;
/// Stalls in more than this share of the iterations are their rule, and the findings' business.
const RARE: f64 = 0.2;
const COMPARED: usize = 30;
const MOST_PLOTTED: usize = 1000;

/// The iterations' figures, and a note if a few of them stall.
pub fn rhythm(run: &Analysis) -> Option<(report::Iterations, Option<Note>)> {
    let (trace, iterations) = (run.trace, run.iterations.as_ref()?);
    let list = &iterations.list;
    let rest = || iterations.lengths().skip(1);
    let (middle, deviation) = (median(rest()), spread(rest()));
    let in_window = |iteration: &&Iteration| 2 * iteration.span.overlap(run.phases.window) >= iteration.span.len();
    let mut by_length: Vec<(usize, &Iteration)> =
        list.iter().enumerate().skip(1).filter(|(_, iteration)| in_window(iteration)).collect();
    by_length.sort_by_key(|(_, iteration)| -iteration.span.len());
    let stalled = by_length
        .iter()
        .take_while(|(_, one)| one.span.len() > scaled(middle, STALL_FACTOR).max(middle + STALL_DEVIATIONS * deviation))
        .count();
    let slow = &by_length[..if stalled > 0 { stalled } else { by_length.len().div_ceil(100) }.min(COMPARED)];
    let typical = &by_length[by_length.len() / 2..(by_length.len() / 2 + COMPARED).min(by_length.len())];
    let slowest = slow
        .first()
        .filter(|(_, one)| one.span.len() > scaled(middle, 1.2))
        .and_then(|_| in_common(run, slow, typical));

    let note = by_length.first().filter(|_| stalled > 0 && stalled as f64 <= RARE * list.len() as f64).map(
        |(index, worst)| {
            let text = format!(
                "{} of {} stalled: up to {} against a median of {} (number {}, at {}).{}",
                words::number(stalled),
                words::count(list.len(), "iteration"),
                words::time(worst.span.len()),
                words::time(middle),
                words::number(index + 1),
                words::time(worst.span.start),
                slowest.as_ref().map_or(String::new(), |why| format!(" {why}"))
            );
            Note::new(Note::RARE_STALL, text)
        },
    );
    let (source, label) = match iterations.origin {
        Origin::Timestamps(name) => ("timestamps", Some(name)),
        Origin::Marker(name) => ("marker", Some(name)),
        Origin::Nvtx(name) => ("nvtx", Some(name)),
        Origin::Sequence => ("sequence", None),
        Origin::Trtexec => ("trtexec", None),
    };
    let groups = list.chunks(list.len().div_ceil(MOST_PLOTTED));
    let figures = report::Iterations {
        source: source.to_owned(),
        label: label.map(|name| {
            let is_alone = trace.ranges.name.iter().filter(|other| **other == name).count() < list.len();
            if is_alone { unnumbered(&trace.short(name)).to_owned() } else { trace.short(name) }
        }),
        count: list.len(),
        steady_count: if trace.ops.is_empty() { list.len() - 1 } else { list.iter().filter(in_window).count() },
        threads: list.iter().map(|iteration| iteration.thread).collect::<rustc_hash::FxHashSet<_>>().len(),
        first_s: seconds(list[0].span.len()),
        median_s: seconds(middle),
        p99_s: seconds(quantile(rest(), 0.99)),
        max_s: seconds(rest().max().unwrap_or(0)),
        spread_s: seconds(deviation),
        times_s: groups
            .filter_map(|group| group.iter().map(|iteration| iteration.span.len()).max())
            .map(seconds)
            .collect(),
        slowest,
    };
    Some((figures, note))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Use {
    Call(Name),
    /// In a call, behind another thread's heavy call.
    Blocked(Name),
    Gpu(Name),
    Pause(Activity),
}

/// Where the slow iterations spent the time that the typical ones did not.
fn in_common(run: &Analysis, slow: &[(usize, &Iteration)], typical: &[(usize, &Iteration)]) -> Option<String> {
    let (slow_uses, typical_uses) = (uses(run, slow), uses(run, typical));
    let each = |tally: &Tally<Use>, key: &Use, count: usize| tally.get(key).time / count.max(1) as Nanos;
    let excess = slow_uses
        .ranked()
        .into_iter()
        .map(|(key, _)| (each(&slow_uses, &key, slow.len()) - each(&typical_uses, &key, typical.len()), key));
    let (extra, key) = excess.max()?;
    let length = |some: &[(usize, &Iteration)]| {
        some.iter().map(|(_, one)| one.span.len()).sum::<Nanos>() / some.len().max(1) as Nanos
    };
    let place = match key {
        Use::Call(name) => format!("in {}", run.trace.text(name)),
        Use::Blocked(name) => {
            format!("in {}, while another thread allocated, freed, created or loaded", run.trace.text(name))
        }
        Use::Gpu(name) => format!("on the GPU, in {}", run.trace.short(name)),
        Use::Pause(Activity::Computing | Activity::Profiler) => format!(
            "in {}",
            if key == Use::Pause(Activity::Profiler) { "the profiler's own work" } else { "host code" }
        ),
        Use::Pause(activity) => activity.names().1.to_owned(),
    };
    (4 * extra > length(slow) - length(typical) && extra > 0)
        .then(|| format!("The slowest spent {} more {place}.", words::time(extra)))
}

fn uses(run: &Analysis, iterations: &[(usize, &Iteration)]) -> Tally<Use> {
    let (graph, chains) = (&run.graph, &run.graph.chains);
    let mut tally = Tally::default();
    for (thread, span) in iterations.iter().filter_map(|(_, iteration)| Some((iteration.thread?, iteration.span))) {
        let steps = chains.during(thread, span);
        for step in steps.start..(steps.end + 1).min(chains.of_thread(thread).end) {
            let name = chains.steps.name[step];
            tally.add(
                if run.blocked_time(step) > 0 { Use::Blocked(name) } else { Use::Call(name) },
                graph.own_span(step).overlap(span),
            );
            for op in chains.ops_of(step).iter().map(|op| run.trace.ops.get(*op as usize)) {
                tally.add(Use::Gpu(op.name), op.span.overlap(span));
            }
            if let Some(pause) = graph.pause(step) {
                let share = ratio(pause.span.overlap(span), pause.span.len());
                parts_of(pause).for_each(|(activity, time)| tally.add(Use::Pause(activity), scaled(time, share)));
            }
        }
    }
    tally
}
