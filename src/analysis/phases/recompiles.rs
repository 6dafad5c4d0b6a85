//! Compiling and autotuning that come back in iteration after iteration, and so are no start-up.

use crate::analysis::graph::Graph;
use crate::analysis::iterations::Iterations;
use crate::analysis::pauses::Pauses;
use crate::analysis::steps::StepId;
use crate::trace::{CallKind, Duration, Id, Ids, Instant, Name, OpKind, ShapeId, millis};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// No compiler is quicker. Loading what is cached is.
const SHORTEST_COMPILATION: Duration = millis(5);
/// A framework makes up to this many calls between compiling and loading: it checks memory and readies buffers.
const STEPS_TO_LOAD: usize = 16;
const BUFFER_KERNELS: usize = 4;
/// Host time that ends in an upload of this size made a batch, not code.
const BATCH_BYTES: u64 = 64 << 10;
/// It recurs if this many iterations after the first have it, and not all within this share of the loop.
const FEWEST_ITERATIONS: usize = 3;
const WARM_UP_SHARE: f64 = 0.1;
/// An autotuner times at least this many candidates, with at most this many steps between two.
const FEWEST_TRIALS: usize = 4;
const STEPS_BETWEEN_TRIALS: usize = 48;
/// A trial has at most this many launches.
const LONGEST_TRIAL: usize = 64;

#[derive(Default)]
pub struct Recompiles {
    /// The loads of freshly compiled code.
    pub loads: Vec<StepId>,
    /// The steps whose pause is the compiler's or the autotuner's time.
    pub gaps: BTreeSet<StepId>,
    /// From the first trial of a search to its last.
    pub searches: Vec<Ids<StepId>>,
    pub trials: usize,
    /// The kernels that were timed.
    pub tried: FxHashSet<(Name, ShapeId)>,
    /// How many iterations have any of this.
    pub iterations: usize,
}

impl Recompiles {
    /// All of it from `from` on, if it recurs.
    pub fn find(graph: &Graph, pauses: &Pauses, iterations: &Iterations, from: Instant) -> Option<Self> {
        let mut found = Self::default();
        let is_late = |step: &StepId| graph.span(*step).start >= from;
        for load in graph.chains.steps.ids().filter(|step| graph.kind(*step) == CallKind::Load).filter(is_late) {
            let gaps = gaps_around(graph, pauses, load);
            if !gaps.is_empty() || graph.own(load) >= SHORTEST_COMPILATION {
                found.loads.push(load);
                found.gaps.extend(gaps);
            }
        }
        found.add_searches(graph, pauses, iterations, from);

        let events = found.loads.iter().copied().chain(found.searches.iter().map(Ids::start));
        let numbers: BTreeSet<usize> = events.map(|step| iterations.number_at(graph.span(step).start)).collect();
        found.iterations = numbers.len();
        let goes_on = *numbers.last()? as f64 >= WARM_UP_SHARE * iterations.list.len() as f64;
        if goes_on && numbers.range(1..).count() >= FEWEST_ITERATIONS { Some(found) } else { None }
    }

    /// The steps in which the program only compiles or tries out.
    pub fn steps(&self) -> impl Iterator<Item = StepId> {
        self.loads.iter().copied().chain(self.searches.iter().cloned().flatten())
    }

    /// A program that times its own work has trials too, but of the kernels that it always runs.
    fn add_searches(&mut self, graph: &Graph, pauses: &Pauses, iterations: &Iterations, from: Instant) {
        let (chains, ops) = (&graph.chains, &graph.trace.ops);
        let number = |trial: &Ids<StepId>| iterations.number_at(graph.span(trial.start()).start);
        let belong_together = |a: &Ids<StepId>, b: &Ids<StepId>| {
            Ids::between(a.end(), b.start()).len() <= STEPS_BETWEEN_TRIALS
                && graph.thread(a.start()) == graph.thread(b.start())
                && number(a) == number(b)
        };
        let mut first_tried: FxHashMap<(Name, ShapeId), usize> = FxHashMap::default();
        for search in trials(graph).chunk_by(belong_together).filter(|search| search.len() >= FEWEST_TRIALS) {
            let launched = search.iter().cloned().flatten().filter_map(|step| chains.first_op(step));
            let kernels: FxHashSet<(Name, ShapeId)> =
                launched.filter(|op| ops.kind[*op].computes()).map(|op| (ops.name[op], ops.shape[op])).collect();
            let now = number(&search[0]);
            let new = kernels.iter().filter(|kernel| *first_tried.entry(**kernel).or_insert(now) == now).count();
            let steps = Ids::between(search[0].start(), search[search.len() - 1].end());
            if new > 0 && graph.span(steps.start()).start >= from {
                self.gaps.extend(steps.clone().filter(|step| pauses.before(*step).is_some()));
                self.trials += search.len();
                self.tried.extend(kernels);
                self.searches.push(steps);
            }
        }
    }
}

/// The long pauses that lead into a load, or from it to the next launch.
fn gaps_around(graph: &Graph, pauses: &Pauses, load: StepId) -> Vec<StepId> {
    let (trace, chains) = (graph.trace, &graph.chains);
    let uploads_a_batch = |step: StepId| {
        let is_batch = |op| trace.ops.kind[op] == OpKind::Upload && trace.op_shape(op).bytes >= BATCH_BYTES;
        chains.first_op(step).is_some_and(is_batch)
    };
    let is_kernel = |step: StepId| matches!(graph.kind(step), CallKind::Launch | CallKind::GraphLaunch);
    let mut near: Vec<StepId> = vec![load];
    let mut kernels = 0;
    for step in chains.earlier(load).take(STEPS_TO_LOAD) {
        // An autotuner fills its buffers with a kernel or two. Past that, it is the program's own work.
        kernels += usize::from(is_kernel(step));
        if kernels > BUFFER_KERNELS || graph.kind(step) == CallKind::Load {
            break;
        }
        near.push(step);
    }
    for step in chains.later(load).take(STEPS_TO_LOAD) {
        near.push(step);
        if chains.first_op(step).is_some() {
            break;
        }
    }
    let is_long = |step: StepId| pauses.before(step).is_some_and(|pause| pause.span.len() >= SHORTEST_COMPILATION);
    near.retain(|step| is_long(*step) && !uploads_a_batch(*step));
    near
}

/// Launches between two event records, whose time the host then waits for. Each ends with its second record, or with
/// the sync after that.
fn trials(graph: &Graph) -> Vec<Ids<StepId>> {
    let chains = &graph.chains;
    let (mut trials, mut unawaited) = (Vec::new(), Vec::new());
    let mut opened: Option<StepId> = None;
    for step in chains.steps.ids() {
        match graph.kind(step) {
            CallKind::EventRecord => {
                let timed = opened.map(|record| Ids::between(record, step.following()));
                match timed.filter(|timed| (1..=LONGEST_TRIAL).contains(&chains.launched_by(timed))) {
                    Some(timed) => {
                        unawaited.push(timed);
                        opened = None;
                    }
                    None => opened = Some(step),
                }
            }
            kind if kind.is_sync() => {
                if let Some(last) = unawaited.pop() {
                    trials.append(&mut unawaited);
                    trials.push(Ids::between(last.start(), step.following()));
                }
                opened = None;
            }
            // These records order streams, and time nothing.
            CallKind::StreamWaitEvent => {
                unawaited.clear();
                opened = None;
            }
            _ => {}
        }
        if chains.next(step).is_none() {
            unawaited.clear();
            opened = None;
        }
    }
    trials
}
