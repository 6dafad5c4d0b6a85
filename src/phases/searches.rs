//! Finds an autotuner's searches. A search is a run of trials, and in each trial a candidate kernel is launched between
//! two event records and waited for.

use crate::base::{Counts, Id, Ids};
use crate::catalog::CallKind;
use crate::timeline::{DependencyGraph, HostCallId};
use crate::trace::{Name, OpId, ShapeId};
use rustc_hash::FxHashSet;

/// Fewest trials that make a search. A guess.
const MIN_TRIALS: usize = 4;
/// Most calls between two trials of one search, unless they warm up the next candidate. A guess.
const CALLS_BETWEEN_TRIALS: usize = 96;
/// Most different operations that the warm-up for a candidate may launch. A guess.
const WARM_UP_KERNELS: usize = 2;
/// Most operations that one trial may launch. A guess.
const MAX_TRIAL_LAUNCHES: usize = 24;
/// A trial's sync must come within this many calls of its second event record. A guess.
const CALLS_TO_SYNC: usize = 3;

pub struct Search {
    /// The calls from the warm-up for the first trial to the end of the last trial.
    pub calls: Ids<HostCallId>,
    pub trials: usize,
    /// The candidates, and the kernels that clear caches or check results between them.
    pub tried: FxHashSet<(Name, ShapeId)>,
    /// The search goes from one candidate to another, and does not keep coming back to them as a timed loop would.
    pub moves_on: bool,
}

impl Search {
    pub fn last_call(&self) -> HostCallId {
        self.calls.end().preceding().unwrap_or_default()
    }
}

/// Finds the searches among `calls`, which are in order. `may_share` says whether two calls can belong to one search.
pub fn searches(
    graph: &DependencyGraph,
    calls: impl Iterator<Item = HostCallId>,
    may_share: impl Fn(HostCallId, HostCallId) -> bool,
) -> Vec<Search> {
    let belong_together = |a: &Ids<HostCallId>, b: &Ids<HostCallId>| {
        let between = Ids::between(a.end(), b.start());
        let warms_up = || {
            let launched = between.clone().filter_map(|call| graph.host.first_op(call));
            let names: FxHashSet<Name> = launched.map(|op| graph.trace.ops.name[op]).collect();
            names.len() <= WARM_UP_KERNELS && candidate(graph, b).is_some_and(|(name, _)| names.contains(&name))
        };
        let are_related = graph.thread(a.start()) == graph.thread(b.start()) && may_share(a.start(), b.start());
        are_related && (between.len() <= CALLS_BETWEEN_TRIALS || warms_up())
    };
    let trials = trials(graph, calls);
    let groups = trials.chunk_by(belong_together).filter(|group| group.len() >= MIN_TRIALS);
    groups.filter_map(|group| search(graph, group)).collect()
}

fn kernels(graph: &DependencyGraph, calls: Ids<HostCallId>) -> impl Iterator<Item = OpId> {
    calls.filter_map(|call| graph.host.first_op(call)).filter(|op| graph.trace.ops.kind[*op].computes())
}

/// The name and block size of a trial's longest kernel, which stay when only the size of its data changes.
fn candidate(graph: &DependencyGraph, trial: &Ids<HostCallId>) -> Option<(Name, u32)> {
    let longest = kernels(graph, trial.clone()).max_by_key(|op| graph.trace.ops.span[*op].len())?;
    Some((graph.trace.ops.name[longest], graph.trace.op_shape(longest).threads_per_block))
}

/// Makes a search of some trials if they look like an autotuner's, which runs a candidate more than once or allocates
/// scratch memory for it.
fn search(graph: &DependencyGraph, trials: &[Ids<HostCallId>]) -> Option<Search> {
    let kernel_key = |op: OpId| (graph.trace.ops.name[op], graph.trace.ops.shape[op]);
    let calls = Ids::between(trials[0].start(), trials[trials.len() - 1].end());
    let mut tried: FxHashSet<(Name, ShapeId)> =
        trials.iter().flat_map(|trial| kernels(graph, trial.clone())).map(kernel_key).collect();
    let runs: Counts<(Name, ShapeId)> = kernels(graph, calls.clone()).map(kernel_key).collect();
    let repeats = 2 * tried.iter().filter(|kernel| runs.of(kernel) > 1).count() > tried.len();
    let earlier = || graph.host.earlier(calls.start()).take(CALLS_BETWEEN_TRIALS);
    if !repeats && !earlier().chain(calls.clone()).any(|call| graph.kind(call).manages_memory()) {
        return None;
    }
    let serves_trials = |kernel: &(Name, ShapeId)| runs.of(kernel) >= MIN_TRIALS.max(trials.len() / 2);
    tried.extend(kernels(graph, calls.clone()).map(kernel_key).filter(serves_trials));
    let launches = earlier().filter_map(|call| Some((call, graph.host.first_op(call)?)));
    let warm_up = launches.take_while(|(_, op)| tried.contains(&kernel_key(*op))).last();
    let calls = Ids::between(warm_up.map_or(calls.start(), |(call, _)| call), calls.end());
    let mut candidates: Vec<(Name, u32)> = trials.iter().filter_map(|trial| candidate(graph, trial)).collect();
    candidates.dedup();
    let different = candidates.iter().collect::<FxHashSet<_>>().len();
    let moves_on = different > 1 && 2 * different * different >= candidates.len();
    Some(Search { calls, trials: trials.len(), tried, moves_on })
}

/// The calls of each trial, from its first event record to its second, or to the sync after that. One sync may serve
/// several trials of one candidate.
fn trials(graph: &DependencyGraph, calls: impl Iterator<Item = HostCallId>) -> Vec<Ids<HostCallId>> {
    let host = &graph.host;
    let mut trials = Vec::new();
    let mut unawaited = Vec::<Ids<HostCallId>>::new();
    let mut opened: Option<HostCallId> = None;
    for call in calls {
        let kind = graph.kind(call);
        if kind == CallKind::EventRecord {
            let timed = opened.replace(call).map(|record| Ids::between(record, call.following()));
            if let Some(timed) = timed.filter(|timed| (1..=MAX_TRIAL_LAUNCHES).contains(&host.launched_by(timed))) {
                if unawaited.last().is_some_and(|last| candidate(graph, last) != candidate(graph, &timed)) {
                    unawaited.clear();
                }
                unawaited.push(timed);
                opened = None;
            }
        }
        if kind.is_sync()
            && let Some(last) = unawaited.pop_if(|last| Ids::between(last.end(), call).len() < CALLS_TO_SYNC)
        {
            trials.append(&mut unawaited);
            trials.push(Ids::between(last.start(), call.following()));
        }
        // Records that a stream waits for time nothing.
        if kind.is_sync() || kind == CallKind::StreamWaitEvent || host.next(call).is_none() {
            unawaited.clear();
            opened = None;
        }
    }
    trials
}
