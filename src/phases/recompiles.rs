//! Compiling and autotuning that come back in iteration after iteration, and so are no start-up.

use super::Iterations;
use super::searches::searches;
use crate::base::{Duration, Ids, Instant, millis};
use crate::catalog::CallKind;
use crate::timeline::{DependencyGraph, HostCallId, HostGaps};
use crate::trace::{Name, OpKind, ShapeId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// No compiler is quicker. Loading what is cached is.
const SHORTEST_COMPILATION: Duration = millis(5);
/// A framework makes up to this many calls between compiling and loading: it checks memory and readies buffers.
const CALLS_TO_LOAD: usize = 16;
/// An autotuner fills its buffers with a few kernels. More are the program's own work.
const BUFFER_KERNELS: usize = 4;
/// Host time that ends in an upload of this size made a batch, not code.
const BATCH_BYTES: u64 = 64 << 10;
/// It recurs if this many iterations after the first have it, and not all within this share of the loop.
const MIN_ITERATIONS: usize = 3;
const MIN_IN_A_SHORT_RUN: usize = 2;
const WARM_UP_SHARE: f64 = 0.1;

#[derive(Default)]
pub struct Recompiles {
    /// The loads of freshly compiled code.
    pub loads: Vec<HostCallId>,
    /// The steps whose pause is the compiler's or the autotuner's time.
    pub gaps: BTreeSet<HostCallId>,
    /// From the first trial of a search to its last.
    pub searches: Vec<Ids<HostCallId>>,
    pub trials: usize,
    /// The kernels that were timed.
    pub tried: FxHashSet<(Name, ShapeId)>,
    /// How many iterations have any of this.
    pub iterations: usize,
}

impl Recompiles {
    /// All of it from `from` on, if it recurs.
    pub fn find(graph: &DependencyGraph, host_gaps: &HostGaps, iterations: &Iterations, from: Instant) -> Option<Self> {
        let mut found = Self::default();
        let is_late = |call: &HostCallId| graph.span(*call).start >= from;
        for load in graph.host.calls.ids().filter(|call| graph.kind(*call) == CallKind::Load).filter(is_late) {
            let gaps = gaps_around(graph, host_gaps, load);
            if !gaps.is_empty() || graph.self_time(load) >= SHORTEST_COMPILATION {
                found.loads.push(load);
                found.gaps.extend(gaps);
            }
        }
        found.add_searches(graph, host_gaps, iterations, from);

        let events = found.loads.iter().copied().chain(found.searches.iter().map(Ids::start));
        let numbers: BTreeSet<usize> = events.map(|call| iterations.number_at(graph.span(call).start)).collect();
        found.iterations = numbers.len();
        let goes_on = *numbers.last()? as f64 >= WARM_UP_SHARE * iterations.list.len() as f64;
        // A short capture has fewer, and then it must be in each of them.
        let fewest = MIN_ITERATIONS.min(iterations.list.len() - 1).max(MIN_IN_A_SHORT_RUN);
        if goes_on && numbers.range(1..).count() >= fewest { Some(found) } else { None }
    }

    /// The steps in which the program only compiles or tries out.
    pub fn calls(&self) -> impl Iterator<Item = HostCallId> {
        self.loads.iter().copied().chain(self.searches.iter().cloned().flatten())
    }

    /// A program that times its own work has trials too, but of the kernels that it always runs.
    fn add_searches(&mut self, graph: &DependencyGraph, gaps: &HostGaps, iterations: &Iterations, from: Instant) {
        let number = |call: HostCallId| iterations.number_at(graph.span(call).start);
        let mut first_tried: FxHashMap<(Name, ShapeId), usize> = FxHashMap::default();
        let all = searches(graph, |a, b| number(a) == number(b));
        // A candidate's grid may be one that an earlier size had too, so one new size makes it new for the iteration.
        let mut new: FxHashSet<(usize, Name)> = FxHashSet::default();
        for search in &all {
            let now = number(search.calls.start());
            let first_time = search.tried.iter().filter(|kernel| *first_tried.entry(**kernel).or_insert(now) == now);
            new.extend(first_time.map(|(name, _)| (now, *name)));
        }
        for search in all {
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

/// The long pauses that lead into a load, or from it to the next launch.
fn gaps_around(graph: &DependencyGraph, gaps: &HostGaps, load: HostCallId) -> Vec<HostCallId> {
    let trace = graph.trace;
    let host = &graph.host;
    let uploads_a_batch = |call: HostCallId| {
        let is_batch = |op| trace.ops.kind[op] == OpKind::Upload && trace.op_shape(op).bytes >= BATCH_BYTES;
        host.first_op(call).is_some_and(is_batch)
    };
    let is_kernel = |call: HostCallId| graph.kind(call).launches_kernels();
    let mut near: Vec<HostCallId> = vec![load];
    let mut kernels = 0;
    for call in host.earlier(load).take(CALLS_TO_LOAD) {
        kernels += usize::from(is_kernel(call));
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
