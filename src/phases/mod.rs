//! Tells start-up, which is paid once, from the steady state, which is paid on every iteration.

mod account;
mod first_use;
pub mod iteration_stats;
mod iterations;
mod kernels;
mod lateness;
mod loop_bounds;
mod recompiles;
mod searches;
#[cfg(test)]
mod tests;

pub use account::{Activity, account, parts_of};
pub use iterations::{Iteration, IterationOrigin, Iterations, may_be_layers, unnumbered};
pub use kernels::{
    FamilyEntry, Fill, KernelChain, KernelGroup, KernelGroups, Members, chains, families, is_large, room_beside_others,
};
pub use lateness::{Excess, LateReason, Lateness, RankCollectives, Round, collective_table};
pub use recompiles::Recompiles;

use crate::base::{Column, Duration, Ids, Instant, Span, SpanSet, filled, ratio};
use crate::timeline::{DependencyGraph, HostCallId, HostGaps, RankId};
use crate::trace::Process;
use first_use::{FirstLaunches, FirstUse};
use rustc_hash::FxHashMap;

/// Start-up goes on while first-use events fill this much of the time.
const WARM_UP_FILL: f64 = 0.4;
/// A capture range does not begin warm if they fill more than this of its first iteration.
const WARM_START: f64 = 0.2;

pub struct Phases {
    /// The steady state. With no GPU rows it is the whole run.
    pub window: Span,
    /// By start.
    pub first_uses: Vec<FirstUse>,
    /// For each process, from its first kernel to the last first-use event of its warm-up.
    pub warm_ups: Vec<Span>,
    /// The window begins where the program started the profiler, which is where its first iteration does.
    pub opens_with_capture: bool,
    /// The window begins with the first GPU row, since work from before the capture ran until then.
    pub follows_unseen_work: bool,
    pub recompiles: Option<Recompiles>,
    /// The step is part of the steady state, and is neither one-time work nor compiling.
    steady: Column<HostCallId, bool>,
}

impl Phases {
    pub fn new(
        graph: &DependencyGraph,
        gaps: &HostGaps,
        iterations: Option<&Iterations>,
        groups: &[Vec<RankId>],
        busy: &SpanSet,
        run: Span,
    ) -> Self {
        let trace = graph.trace;
        let firsts = FirstLaunches::new(graph);
        let mut first_uses = firsts.first_uses(graph, gaps);
        let mut opening = iterations.and_then(|found| loop_bounds::opening_of_capture(graph, found));
        let recompiles = iterations.and_then(|found| {
            let from = opening.unwrap_or(found.list[0].span.end);
            let recompiles = Recompiles::find(graph, gaps, found, from)?;
            first_uses.retain(|event| graph.span(event.call).start < from);
            Some(recompiles)
        });
        if let (Some(from), Some(found), None) = (opening, iterations, &recompiles) {
            let first = Span::new(from, found.list[0].span.end);
            let warming: Duration = first_uses.iter().map(|event| event.span.overlap(first)).sum();
            if ratio(warming, first.len()) > WARM_START {
                opening = None;
            }
        }
        let warm_ups = if opening.is_some() { FxHashMap::default() } else { warm_ups(graph, &firsts, &first_uses) };
        let working = busy.extent().unwrap_or_default();
        let start = warm_ups.values().map(|span| span.end).min().unwrap_or(working.start);
        let mut window = loop_bounds::without_set_up(graph, busy, Span::new(start.min(working.end), working.end));
        if let Some(found) = iterations {
            window.start = opening.or_else(|| loop_bounds::after_loading(graph, found, window)).unwrap_or(window.start);
            // A compiler's gaps dwarf the GPU's work, and would pass for set-up or clean-up.
            if recompiles.is_some() {
                window = window.hull(Span::new(found.list[0].span.end, found.list[found.list.len() - 1].span.end));
            }
        }
        let follows_unseen_work = window.start < working.start && loop_bounds::begins_behind_unseen_work(graph);
        if follows_unseen_work {
            window.start = working.start;
            opening = None;
        }

        window = loop_bounds::on_all_ranks(graph, groups, window);

        let mut steady: Column<HostCallId, bool> = filled(graph.host.calls.len(), false);
        for thread in trace.threads.ids().filter(|thread| graph.host.leader(*thread) == *thread) {
            let from = warm_ups.get(&trace.process_of(thread)).map_or(window.start, |span| span.end.max(window.start));
            for call in graph.host.during(thread, Span::new(from, window.end)) {
                steady[call] = graph.span(call).start >= from;
            }
        }
        for call in first_uses.iter().map(|event| event.call).chain(recompiles.iter().flat_map(Recompiles::calls)) {
            steady[call] = false;
        }
        let window = if trace.ops.is_empty() { run } else { window };
        Self {
            window,
            first_uses,
            warm_ups: warm_ups.into_values().collect(),
            opens_with_capture: opening.is_some(),
            follows_unseen_work,
            recompiles,
            steady,
        }
    }

    pub fn is_steady(&self, call: HostCallId) -> bool {
        self.steady[call]
    }

    pub fn steady_calls(&self) -> impl Iterator<Item = HostCallId> + Clone {
        Ids::new(0..self.steady.len()).filter(|call: &HostCallId| self.steady[*call])
    }
}

fn warm_ups(graph: &DependencyGraph, firsts: &FirstLaunches, first_uses: &[FirstUse]) -> FxHashMap<Process, Span> {
    // Each with the first-use time that has come since its end.
    let mut warm_ups: FxHashMap<Process, (Span, Duration)> = firsts
        .kernel_of_process
        .iter()
        .map(|(process, first)| (*process, (Span::at(*first), Duration::ZERO)))
        .collect();
    for event in first_uses {
        let Some((warm_up, since)) = warm_ups.get_mut(&graph.trace.process_of(graph.thread(event.call))) else {
            continue;
        };
        *since += event.span.overlap(Span::new(warm_up.end, Instant::MAX));
        if ratio(*since, event.span.end - warm_up.end) >= WARM_UP_FILL {
            warm_up.end = event.span.end;
            *since = Duration::ZERO;
        }
    }
    warm_ups.into_iter().map(|(process, (warm_up, _))| (process, warm_up)).collect()
}
