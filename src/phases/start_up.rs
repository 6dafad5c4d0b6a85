//! Tells start-up, which is paid once, from the loop, which is paid in every iteration.

use super::first_use::FirstLaunches;
use super::recompiles::Recompiles;
use super::{FirstUse, IterationOrigin, Iterations, Lateness, Phase, PhaseKind, loop_bounds};
use crate::base::{Duration, Id, IdRanges, Ids, Instant, Span, ratio};
use crate::timeline::{DependencyGraph, HostCallId, Timeline};
use crate::trace::Process;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// The warm-up goes on for as long as one-time work fills this share of the time. A guess.
const WARM_UP_FILL: f64 = 0.4;
/// A capture that the program started has a warm-up if one-time work fills over this share of its first iteration. A
/// guess.
const COLD_START_SHARE: f64 = 0.2;

/// The work that a run pays for once. Some of it may come late, inside the loop.
pub struct StartUp {
    /// The calls that do one-time work, by start.
    pub first_uses: Vec<FirstUse>,
    /// For each process, the span from its first kernel to the last one-time work of its warm-up.
    pub warm_ups: FxHashMap<Process, Span>,
    /// The GPU ran work from before the capture until its first recorded operation.
    pub has_unseen_work: bool,
}

/// Finds a run's start-up and its loop, a phase of one span. With no GPU work, all of `run` counts as the loop.
pub(super) fn split_run(timeline: &Timeline, run: Span) -> (StartUp, Phase) {
    let Timeline { graph, gaps, busy, .. } = timeline;
    let find_first_uses = || {
        let firsts = FirstLaunches::new(graph);
        (firsts.first_uses(graph, gaps), firsts)
    };
    let (mut all_iterations, (mut first_uses, firsts)) = rayon::join(|| Iterations::find(graph), find_first_uses);
    let iterations = all_iterations.as_ref();
    let groups = &graph.collectives.groups(iterations.map_or(1, |iterations| iterations.list.len() / 2));

    let mut opening = iterations.and_then(|iterations| loop_bounds::opening_of_capture(graph, iterations));
    let recompiles = iterations.and_then(|iterations| {
        let from = opening.unwrap_or(iterations.list[0].span.end);
        let recompiles = Recompiles::find(graph, gaps, iterations, from)?;
        first_uses.retain(|first_use| graph.span(first_use.call).start < from);
        Some(recompiles)
    });
    if let (Some(from), Some(iterations), None) = (opening, iterations, &recompiles) {
        let first = Span::new(from, iterations.list[0].span.end);
        let warming: Duration = first_uses.iter().map(|first_use| first_use.span.overlap(first)).sum();
        if ratio(warming, first.len()) > COLD_START_SHARE {
            opening = None;
        }
    }
    let warm_ups = if opening.is_some() { FxHashMap::default() } else { warm_ups(graph, &firsts, &first_uses) };
    let working = busy.any.extent().unwrap_or_default();
    let start = warm_ups.values().map(|span| span.end).min().unwrap_or(working.start);
    let mut span = loop_bounds::without_set_up(graph, &busy.any, Span::new(start.min(working.end), working.end));
    if let Some(iterations @ Iterations { list, .. }) = iterations {
        span.start = opening.or_else(|| loop_bounds::after_loading(graph, iterations, span)).unwrap_or(span.start);
        // A compiler's gaps dwarf the GPU's work, and would pass for set-up or clean-up.
        if recompiles.is_some() {
            span = span.hull(Span::new(list[0].span.end, list[list.len() - 1].span.end));
        }
    }
    let follows_unseen_work = span.start < working.start && loop_bounds::begins_behind_unseen_work(graph);
    if follows_unseen_work {
        span.start = working.start;
        opening = None;
    }

    span = loop_bounds::on_all_ranks(graph, groups, span);

    let start_up = StartUp { first_uses, warm_ups, has_unseen_work: follows_unseen_work };
    let calls = start_up.loop_calls(graph, span, recompiles.as_ref());
    let span = if graph.trace.ops.is_empty() { run } else { Span::new(span.start, span.end.max(span.start)) };
    if let Some(Iterations { origin: IterationOrigin::Sequence, list }) = &mut all_iterations {
        if opening.is_some() {
            list[0].span.start = span.start;
        }
        // Launches that repeat only during start-up are no loop.
        if !list.iter().any(|iteration| iteration.lies_mostly_in(span)) {
            all_iterations = None;
        }
    }
    let lateness = Lateness::new(timeline, groups, all_iterations.as_ref(), span);
    let leaf = Phase::leaf(graph, PhaseKind::Loop, vec![span]);
    (start_up, Phase { calls, iterations: all_iterations, recompiles, lateness, ..leaf })
}

impl StartUp {
    /// The calls that begin in `span` after their process's warm-up, less those that do one-time work or compile.
    fn loop_calls(&self, graph: &DependencyGraph, span: Span, recompiles: Option<&Recompiles>) -> IdRanges<HostCallId> {
        let first_uses = self.first_uses.iter().map(|first_use| first_use.call);
        let left_out: BTreeSet<_> = first_uses.chain(recompiles.into_iter().flat_map(Recompiles::calls)).collect();
        let mut ranges = Vec::new();
        for thread in graph.trace.threads.ids() {
            let warm_up = self.warm_ups.get(&graph.trace.process_of(thread));
            let from = warm_up.map_or(span.start, |warm_up| warm_up.end.max(span.start));
            let on_thread = graph.host.of_thread(thread);
            let calls = on_thread.narrowed(|id| graph.span(id).start < from, |id| graph.span(id).start > span.end);
            let mut next = calls.start();
            for call in left_out.range(calls.start()..calls.end()) {
                ranges.push(Ids::between(next, *call));
                next = call.following();
            }
            ranges.push(Ids::between(next, calls.end()));
        }
        ranges.into_iter().collect()
    }
}

/// Each process's warm-up, which lasts from its first kernel for as long as one-time work keeps filling the time.
fn warm_ups(graph: &DependencyGraph, firsts: &FirstLaunches, first_uses: &[FirstUse]) -> FxHashMap<Process, Span> {
    // Each process's warm-up so far, and the one-time work that has come since it ended.
    let empty = |(process, first): (&Process, &Instant)| (*process, (Span::at(*first), Duration::ZERO));
    let mut warm_ups: FxHashMap<Process, (Span, Duration)> = firsts.kernel_of_process.iter().map(empty).collect();
    for first_use in first_uses {
        let process = graph.trace.process_of(graph.thread(first_use.call));
        let Some((warm_up, since)) = warm_ups.get_mut(&process) else { continue };
        *since += first_use.span.overlap(Span::new(warm_up.end, Instant::MAX));
        if ratio(*since, first_use.span.end - warm_up.end) >= WARM_UP_FILL {
            warm_up.end = first_use.span.end;
            *since = Duration::ZERO;
        }
    }
    warm_ups.into_iter().map(|(process, (warm_up, _))| (process, warm_up)).collect()
}
