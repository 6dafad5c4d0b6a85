//! Shares the time of some sites out among stacks, by the best record that the trace has of each.

use super::{Site, Sites};
use crate::base::stats::Tally;
use crate::base::{Duration, Instant, Span, Sum, nanos, ratio};
use crate::catalog::{Owner, PROFILER_STEP, operator_of_range};
use crate::inputs::Analysis;
use crate::trace::{Frame, Name, Sample, Samples, StackId, ThreadId, ThreadState};

/// Fewer samples say nothing of where time goes.
const FEWEST_SAMPLES: usize = 3;
/// Most native samples have no callers. With this many that do, the others are left out.
const ENOUGH_WITH_CALLERS: usize = 8;
/// Scopes and ranges are looked up at this many moments, spread evenly over the sites' time.
const PROBES: usize = 20_000;
/// Shifts each probe by another part of its share, so that none keeps step with a loop.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

/// Time in one stack, inside one range. With neither, it lies outside every scope and range.
#[derive(Clone, Copy)]
pub struct Hit {
    pub stack: Option<StackId>,
    pub range: Option<Name>,
    pub time: Duration,
}

type Key = (Option<StackId>, Option<Name>);
type Found = Tally<Key>;

pub fn hits(run: &Analysis, sites: &Sites) -> Vec<Hit> {
    let trace = run.trace;
    let mut found = Found::default();
    // A line of Python says more than the native stack of a call, or than its operator.
    let is_enough =
        |stack: StackId| trace.python_samples.is_empty() || trace.stacks.frames(stack).any(Frame::is_python);
    let (exact, rest): (Vec<Site>, Vec<Site>) = sites.list.iter().partition(|site| site.stack.is_some_and(is_enough));
    for site in exact {
        found.add((site.stack, range_at(run, site.thread, site.span.start)), site.time);
    }
    let mut python = sampled(run, &trace.python_samples, &rest);
    python.retain(|(sample, _)| !sites.of_gil_holders || sample.state == ThreadState::Holding);
    let samples = if python.len() >= FEWEST_SAMPLES { python } else { native(run, &rest, sites.of_gil_holders) };
    if samples.len() >= FEWEST_SAMPLES {
        let time: Duration = time_of(&rest, sites.of_gil_holders);
        let weights: f64 = samples.iter().map(|(_, weight)| weight).sum();
        for (sample, weight) in samples {
            found.add(
                (Some(sample.stack), range_at(run, sample.thread, sample.span.start)),
                time.scaled(weight / weights),
            );
        }
    } else {
        probe(run, &rest, &mut found);
    }
    let mut ranked = found.ranked();
    let is_placed = |(key, _): &(Key, Sum)| *key != (None, None);
    // Scopes and ranges cover a thread whole, so time in none of them is known to lie outside. Stacks leave holes.
    let is_covered = !trace.scopes.is_empty() || trace.stacks.is_empty();
    if !is_covered || !ranked.iter().any(is_placed) {
        ranked.retain(is_placed);
    }
    ranked.into_iter().map(|((stack, range), sum)| Hit { stack, range, time: sum.time }).collect()
}

/// The sites of a lock's possible holders come once for each thread, and only one of those held it at a time.
fn time_of(sites: &[Site], of_holders: bool) -> Duration {
    sites.chunk_by(|a, b| of_holders && a.span == b.span).map(|alike| alike[0].time).sum()
}

/// The samples in some sites, each with its site's cost for each unit of its length. A thread that has none, such as
/// PyTorch's for the backward pass, is seen through the one that waits for it.
fn sampled(run: &Analysis, samples: &Samples, sites: &[Site]) -> Vec<(Sample, f64)> {
    let mut found = Vec::new();
    if samples.is_empty() {
        return found;
    }
    let seen_through: Vec<Option<ThreadId>> =
        run.trace.threads.ids().map(|thread| team(run, thread).find(|mate| !samples.of(*mate).is_empty())).collect();
    for site in sites {
        if let Some(thread) = seen_through[usize::from(site.thread)] {
            let weight = ratio(site.time, site.span.len());
            found.extend(samples.within(thread, site.span).map(|sample| (samples.get(sample), weight)));
        }
    }
    found
}

/// Native code holds the interpreter lock only if it is the interpreter's, as far as a sample can show.
fn native(run: &Analysis, sites: &[Site], of_gil_holders: bool) -> Vec<(Sample, f64)> {
    let stacks = &run.trace.stacks;
    let mut all = sampled(run, &run.trace.samples, sites);
    all.retain(|(sample, _)| {
        !of_gil_holders || stacks.frames(sample.stack).any(|frame| frame.owner == Owner::Interpreter)
    });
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
fn team(run: &Analysis, thread: ThreadId) -> impl Iterator<Item = ThreadId> {
    let chains = &run.graph.chains;
    let mates =
        run.trace.threads.ids().filter(move |mate| *mate != thread && chains.leader(*mate) == chains.leader(thread));
    std::iter::once(thread).chain(mates)
}

fn probe(run: &Analysis, sites: &[Site], found: &mut Found) {
    let share = time_of(sites, false).per(PROBES).max(nanos(1));
    let mut probes = 0;
    let mut passed = Duration::ZERO;
    for site in sites {
        loop {
            let next = probes * share + share.scaled((probes as f64 * GOLDEN_RATIO).fract());
            if next >= passed + site.time {
                break;
            }
            let time = site.span.start + site.span.len().scaled(ratio(next - passed, site.time));
            let stack = site
                .stack
                .or_else(|| team(run, site.thread).find_map(|thread| run.trace.scopes.stack_at(thread, time)));
            found.add((stack, range_at(run, site.thread, time)), share);
            probes += 1;
        }
        passed += site.time;
    }
}

/// The innermost, unless that is only the profiler's own step.
fn range_at(run: &Analysis, thread: ThreadId, time: Instant) -> Option<Name> {
    if run.trace.ranges.is_empty() {
        return None;
    }
    let range = team(run, thread).find_map(|thread| run.trace.ranges_around(thread, Span::at(time)).next())?;
    match run.trace.recorded(range.name) {
        PROFILER_STEP => None,
        text => operator_of_range(text).and_then(|operator| run.trace.names.find(operator)).or(Some(range.name)),
    }
}
