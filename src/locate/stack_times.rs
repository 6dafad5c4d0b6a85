//! Shares the time of some sites out among stacks, by the best record that the trace has of each.

use super::{BlamedSpan, BlamedSpans};
use crate::base::{CountAndTime, Duration, Instant, Span, Tally, nanos, ratio};
use crate::catalog::{Owner, PROFILER_STEP, operator_of_range};
use crate::timeline::DependencyGraph;
use crate::trace::{Frame, Name, Sample, StackId, StackSamples, ThreadId, ThreadState};

/// Fewer samples say nothing of where time goes.
const MIN_SAMPLES: usize = 3;
/// Most native samples have no callers. With this many that do, the others are left out.
const ENOUGH_WITH_CALLERS: usize = 8;
/// Scopes and ranges are looked up at this many moments, spread evenly over the sites' time.
const PROBES: usize = 20_000;
/// Shifts each probe by another part of its share, so that none keeps step with a loop.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

/// Time in one stack, inside one range. With neither, it lies outside every scope and range.
#[derive(Clone, Copy)]
pub struct StackTime {
    pub stack: Option<StackId>,
    pub range: Option<Name>,
    pub time: Duration,
}

type Key = (Option<StackId>, Option<Name>);

pub fn stack_times(graph: &DependencyGraph, blamed: &BlamedSpans) -> Vec<StackTime> {
    let trace = graph.trace;
    let mut found = Tally::default();
    // A line of Python says more than the native stack of a call, or than its operator.
    let is_enough =
        |stack: StackId| trace.python_samples.is_empty() || trace.stacks.frames(stack).any(Frame::is_python);
    let (exact, rest): (Vec<BlamedSpan>, Vec<BlamedSpan>) =
        blamed.list.iter().partition(|blame| blame.stack.is_some_and(is_enough));
    for blame in exact {
        found.add((blame.stack, range_at(graph, blame.thread, blame.span.start)), blame.time);
    }
    let mut python = sampled(graph, &trace.python_samples, &rest);
    python.retain(|(sample, _)| !blamed.of_gil_holders || sample.state == ThreadState::Holding);
    let samples = if python.len() >= MIN_SAMPLES { python } else { native(graph, &rest, blamed.of_gil_holders) };
    if samples.len() >= MIN_SAMPLES {
        let time = time_of(&rest, blamed.of_gil_holders);
        let weights: f64 = samples.iter().map(|(_, weight)| weight).sum();
        for (Sample { thread, span, stack, .. }, weight) in samples {
            found.add((Some(stack), range_at(graph, thread, span.start)), time.scaled(weight / weights));
        }
    } else {
        probe(graph, &rest, &mut found);
    }
    let mut ranked = found.ranked();
    let is_placed = |(key, _): &(Key, CountAndTime)| *key != (None, None);
    // Scopes and ranges cover a thread whole, so time in none of them is known to lie outside. Stacks leave holes.
    let is_covered = !trace.scopes.is_empty() || trace.stacks.is_empty();
    if !is_covered || !ranked.iter().any(is_placed) {
        ranked.retain(is_placed);
    }
    ranked.into_iter().map(|((stack, range), sum)| StackTime { stack, range, time: sum.time }).collect()
}

/// The sites of a lock's possible holders come once for each thread, and only one of those held it at a time.
fn time_of(blamed: &[BlamedSpan], of_holders: bool) -> Duration {
    blamed.chunk_by(|a, b| of_holders && a.span == b.span).map(|alike| alike[0].time).sum()
}

/// The samples in some sites, each with its site's cost for each unit of its length. A thread that has none, such as
/// PyTorch's for the backward pass, is seen through the one that waits for it.
fn sampled(graph: &DependencyGraph, samples: &StackSamples, blamed: &[BlamedSpan]) -> Vec<(Sample, f64)> {
    let mut found = Vec::new();
    if samples.is_empty() {
        return found;
    }
    let sampled_mate = |thread: ThreadId| team(graph, thread).find(|mate| !samples.of(*mate).is_empty());
    let seen_through: Vec<Option<ThreadId>> = graph.trace.threads.ids().map(sampled_mate).collect();
    for blame in blamed {
        if let Some(thread) = seen_through[usize::from(blame.thread)] {
            let weight = ratio(blame.time, blame.span.len());
            found.extend(samples.within(thread, blame.span).map(|sample| (samples.get(sample), weight)));
        }
    }
    found
}

/// Native code holds the interpreter lock only if it is the interpreter's, as far as a sample can show.
fn native(graph: &DependencyGraph, blamed: &[BlamedSpan], of_gil_holders: bool) -> Vec<(Sample, f64)> {
    let stacks = &graph.trace.stacks;
    let mut all = sampled(graph, &graph.trace.samples, blamed);
    let in_interpreter = |stack: StackId| stacks.frames(stack).any(|frame| frame.owner == Owner::Interpreter);
    all.retain(|(sample, _)| !of_gil_holders || in_interpreter(sample.stack));
    let has_callers = |(sample, _): &(Sample, f64)| {
        let mut callers = stacks.frames(sample.stack).skip(1);
        callers.any(|frame| matches!(frame.owner, Owner::Program | Owner::Library | Owner::Interpreter))
    };
    if all.iter().filter(|one| has_callers(one)).count() >= ENOUGH_WITH_CALLERS {
        all.retain(has_callers);
    }
    all
}

/// A thread, then those that take turns with it.
fn team(graph: &DependencyGraph, thread: ThreadId) -> impl Iterator<Item = ThreadId> {
    let is_mate = move |other: &ThreadId| *other != thread && graph.host.leader(*other) == graph.host.leader(thread);
    std::iter::once(thread).chain(graph.trace.threads.ids().filter(is_mate))
}

fn probe(graph: &DependencyGraph, blamed: &[BlamedSpan], found: &mut Tally<Key>) {
    let share = time_of(blamed, false).per(PROBES).max(nanos(1));
    let mut probes = 0;
    let mut passed = Duration::ZERO;
    for blame in blamed {
        loop {
            let next = probes * share + share.scaled((probes as f64 * GOLDEN_RATIO).fract());
            if next >= passed + blame.time {
                break;
            }
            let time = blame.span.start + blame.span.len().scaled(ratio(next - passed, blame.time));
            let scope = || team(graph, blame.thread).find_map(|thread| graph.trace.scopes.stack_at(thread, time));
            found.add((blame.stack.or_else(scope), range_at(graph, blame.thread, time)), share);
            probes += 1;
        }
        passed += blame.time;
    }
}

/// The innermost, unless that is only the profiler's own step.
fn range_at(graph: &DependencyGraph, thread: ThreadId, time: Instant) -> Option<Name> {
    if graph.trace.ranges.is_empty() {
        return None;
    }
    let range = team(graph, thread).find_map(|thread| graph.trace.ranges_around(thread, Span::at(time)).next())?;
    match graph.trace.recorded(range.name) {
        PROFILER_STEP => None,
        text => operator_of_range(text).and_then(|operator| graph.trace.names.find(operator)).or(Some(range.name)),
    }
}
