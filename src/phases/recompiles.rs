//! Compiling and autotuning that come back in iteration after iteration, and so are no start-up.

use super::Iterations;
use super::searches::searches;
use crate::base::{Duration, IdRanges, Ids, Instant, millis};
use crate::catalog::CallKind;
use crate::timeline::{DependencyGraph, HostCallId, HostGaps};
use crate::trace::{Name, OpKind, ShapeId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// A load, or a host gap beside one, that takes this long is compiling. Loading cached code is quicker. A guess.
const SHORTEST_COMPILATION: Duration = millis(5);
/// How many calls on each side of a load are searched for the compiler's gap. A framework checks memory and readies
/// buffers between compiling and loading. A guess.
const CALLS_TO_LOAD: usize = 16;
/// Most kernels between compiling and loading, with which an autotuner fills its buffers. A guess.
const BUFFER_KERNELS: usize = 4;
/// A host gap that ends in an upload of at least this size made a batch, not code. A guess.
const BATCH_BYTES: u64 = 64 << 10;
/// Compiling recurs if this many iterations after the first have it. A guess.
const MIN_ITERATIONS: usize = 3;
/// In a run too short for `MIN_ITERATIONS`, compiling must still come in this many later iterations. A guess.
const MIN_IN_A_SHORT_RUN: usize = 2;
/// Compiling that ends within this first share of the iterations is warm-up, and does not recur. A guess.
const WARM_UP_SHARE: f64 = 0.1;

#[derive(Default)]
pub struct Recompiles {
    /// The loads of freshly compiled code.
    pub loads: Vec<HostCallId>,
    /// The calls whose host gap is the compiler's or the autotuner's time.
    pub gaps: BTreeSet<HostCallId>,
    /// The calls of each autotuner search.
    pub searches: Vec<Ids<HostCallId>>,
    pub trials: usize,
    /// The kernels that were timed.
    pub tried: FxHashSet<(Name, ShapeId)>,
    /// How many iterations compile or autotune.
    pub iterations: usize,
}

impl Recompiles {
    /// Finds the compiling and autotuning among the `calls` of a loop, from `from` on. `None` unless it recurs.
    pub fn find(
        graph: &DependencyGraph,
        host_gaps: &HostGaps,
        iterations: &Iterations,
        calls: &IdRanges<HostCallId>,
        from: Instant,
    ) -> Option<Self> {
        let mut recompiles = Self::default();
        let is_late = |call: &HostCallId| graph.span(*call).start >= from;
        for load in calls.iter().filter(|call| graph.kind(*call) == CallKind::Load).filter(is_late) {
            let gaps = gaps_around(graph, host_gaps, load);
            if !gaps.is_empty() || graph.self_time(load) >= SHORTEST_COMPILATION {
                recompiles.loads.push(load);
                recompiles.gaps.extend(gaps);
            }
        }
        recompiles.add_searches(graph, host_gaps, iterations, calls, from);

        let events = recompiles.loads.iter().copied().chain(recompiles.searches.iter().map(Ids::start));
        let numbers: BTreeSet<usize> = events.map(|call| iterations.number_at(graph.span(call).start)).collect();
        recompiles.iterations = numbers.len();
        let goes_on = *numbers.last()? as f64 >= WARM_UP_SHARE * iterations.list.len() as f64;
        // A short capture has fewer iterations, and then each one after the first must compile or autotune.
        let min_count = MIN_ITERATIONS.min(iterations.list.len() - 1).max(MIN_IN_A_SHORT_RUN);
        if goes_on && numbers.range(1..).count() >= min_count { Some(recompiles) } else { None }
    }

    /// The calls in which the program only compiles or autotunes.
    pub fn calls(&self) -> impl Iterator<Item = HostCallId> {
        self.loads.iter().copied().chain(self.searches.iter().cloned().flatten())
    }

    /// Adds the searches that try new kernels. A program that times its own work has trials too, but of the kernels
    /// that it always runs.
    fn add_searches(
        &mut self,
        graph: &DependencyGraph,
        gaps: &HostGaps,
        iterations: &Iterations,
        calls: &IdRanges<HostCallId>,
        from: Instant,
    ) {
        let number = |call: HostCallId| iterations.number_at(graph.span(call).start);
        let mut first_tried: FxHashMap<(Name, ShapeId), usize> = FxHashMap::default();
        let all_searches = searches(graph, calls.iter(), |a, b| number(a) == number(b));
        // A candidate's grid may be one that an earlier size had too, so one new size makes it new for the iteration.
        let mut new: FxHashSet<(usize, Name)> = FxHashSet::default();
        for search in &all_searches {
            let now = number(search.calls.start());
            let first_time = search.tried.iter().filter(|kernel| *first_tried.entry(**kernel).or_insert(now) == now);
            new.extend(first_time.map(|(name, _)| (now, *name)));
        }
        for search in all_searches {
            let now = number(search.calls.start());
            let is_new = search.tried.iter().any(|(name, _)| new.contains(&(now, *name)));
            if is_new && graph.span(search.calls.start()).start >= from {
                self.gaps.extend(search.calls.clone().filter(|call| gaps.before(*call).is_some()));
                self.trials += search.trials;
                self.tried.extend(search.tried);
                self.searches.push(search.calls);
            }
        }
    }
}

/// The calls after the long host gaps that lead into a load, or from it to the next launch.
fn gaps_around(graph: &DependencyGraph, gaps: &HostGaps, load: HostCallId) -> Vec<HostCallId> {
    let DependencyGraph { trace, host, .. } = graph;
    let uploads_a_batch = |call: HostCallId| {
        let is_batch = |op| trace.ops.kind[op] == OpKind::Upload && trace.op_shape(op).bytes >= BATCH_BYTES;
        host.first_op(call).is_some_and(is_batch)
    };
    let mut near: Vec<HostCallId> = vec![load];
    let mut kernels = 0;
    for call in host.earlier(load).take(CALLS_TO_LOAD) {
        kernels += usize::from(graph.kind(call).launches_kernels());
        if kernels > BUFFER_KERNELS || graph.kind(call) == CallKind::Load {
            break;
        }
        near.push(call);
    }
    for call in host.later(load).take(CALLS_TO_LOAD) {
        near.push(call);
        if host.first_op(call).is_some() {
            break;
        }
    }
    let is_long = |call: HostCallId| gaps.before(call).is_some_and(|gap| gap.span.len() >= SHORTEST_COMPILATION);
    near.retain(|call| is_long(*call) && !uploads_a_batch(*call));
    near
}
