//! An autotuner's searches: candidates that are launched between two event records, and waited for.

use crate::base::{Counts, Id, Ids};
use crate::catalog::CallKind;
use crate::timeline::{DependencyGraph, HostCallId};
use crate::trace::{Name, OpId, ShapeId};
use rustc_hash::FxHashSet;

/// A search has at least this many trials, with at most this many steps between two.
const MIN_TRIALS: usize = 4;
const CALLS_BETWEEN_TRIALS: usize = 96;
/// More steps may warm the next candidate up, if they launch no more different operations than this.
const WARM_UP_KERNELS: usize = 2;
/// A trial has at most this many launches, and its sync comes within this many steps.
const LONGEST_TRIAL: usize = 24;
const CALLS_TO_SYNC: usize = 3;

pub struct Search {
    /// From the warm-up for the first trial to the last.
    pub calls: Ids<HostCallId>,
    pub trials: usize,
    /// The candidates, and the kernels that clear caches or check results between them.
    pub tried: FxHashSet<(Name, ShapeId)>,
    /// It goes from one candidate to another, and does not keep coming back to them as a timed loop would.
    pub moves_on: bool,
}

/// `may_share` says whether two steps can belong to one search.
pub fn searches(graph: &DependencyGraph, may_share: impl Fn(HostCallId, HostCallId) -> bool) -> Vec<Search> {
    let belong_together = |a: &Ids<HostCallId>, b: &Ids<HostCallId>| {
        let between = Ids::between(a.end(), b.start());
        let warms_up = || {
            let launched = between.clone().filter_map(|call| graph.host.first_op(call));
            let names: FxHashSet<Name> = launched.map(|op| graph.trace.ops.name[op]).collect();
            names.len() <= WARM_UP_KERNELS && candidate(graph, b).is_some_and(|(name, _)| names.contains(&name))
        };
        graph.thread(a.start()) == graph.thread(b.start())
            && may_share(a.start(), b.start())
            && (between.len() <= CALLS_BETWEEN_TRIALS || warms_up())
    };
    let trials = trials(graph);
    let groups = trials.chunk_by(belong_together).filter(|group| group.len() >= MIN_TRIALS);
    groups.filter_map(|group| search(graph, group)).collect()
}

fn kernels(graph: &DependencyGraph, calls: Ids<HostCallId>) -> impl Iterator<Item = OpId> {
    calls.filter_map(|call| graph.host.first_op(call)).filter(|op| graph.trace.ops.kind[*op].computes())
}

/// A kernel's code and block size, which stay when only the size of its data changes.
fn candidate(graph: &DependencyGraph, trial: &Ids<HostCallId>) -> Option<(Name, u32)> {
    let longest = kernels(graph, trial.clone()).max_by_key(|op| graph.trace.ops.span[*op].len())?;
    Some((graph.trace.ops.name[longest], graph.trace.op_shape(longest).threads_per_block))
}

/// An autotuner runs a candidate more than once, or allocates scratch memory for it.
fn search(graph: &DependencyGraph, trials: &[Ids<HostCallId>]) -> Option<Search> {
    let sort = |op: OpId| (graph.trace.ops.name[op], graph.trace.ops.shape[op]);
    let calls = Ids::between(trials[0].start(), trials[trials.len() - 1].end());
    let mut tried: FxHashSet<(Name, ShapeId)> =
        trials.iter().flat_map(|trial| kernels(graph, trial.clone())).map(sort).collect();
    let runs: Counts<(Name, ShapeId)> = kernels(graph, calls.clone()).map(sort).collect();
    let repeats = 2 * tried.iter().filter(|kernel| runs.of(kernel) > 1).count() > tried.len();
    let mut around = graph.host.earlier(calls.start()).take(CALLS_BETWEEN_TRIALS).chain(calls.clone());
    if !repeats && !around.any(|call| graph.kind(call).manages_memory()) {
        return None;
    }
    let serves_trials = |kernel: &(Name, ShapeId)| runs.of(kernel) >= MIN_TRIALS.max(trials.len() / 2);
    tried.extend(kernels(graph, calls.clone()).map(sort).filter(serves_trials));
    let earlier = graph.host.earlier(calls.start()).take(CALLS_BETWEEN_TRIALS);
    let launches = earlier.filter_map(|call| Some((call, graph.host.first_op(call)?)));
    let warm_up = launches.take_while(|(_, op)| tried.contains(&sort(*op))).last();
    let calls = Ids::between(warm_up.map_or(calls.start(), |(call, _)| call), calls.end());
    let mut candidates: Vec<(Name, u32)> = trials.iter().filter_map(|trial| candidate(graph, trial)).collect();
    candidates.dedup();
    let different = candidates.iter().collect::<FxHashSet<_>>().len();
    Some(Search {
        calls,
        trials: trials.len(),
        tried,
        moves_on: different > 1 && 2 * different * different >= candidates.len(),
    })
}

/// Each from its first record to its second, or to the sync after that. One sync may serve repeats of one candidate.
fn trials(graph: &DependencyGraph) -> Vec<Ids<HostCallId>> {
    let host = &graph.host;
    let mut trials = Vec::new();
    let mut unawaited = Vec::<Ids<HostCallId>>::new();
    let mut opened: Option<HostCallId> = None;
    for call in host.calls.ids() {
        let kind = graph.kind(call);
        if kind == CallKind::EventRecord {
            let timed = opened.replace(call).map(|record| Ids::between(record, call.following()));
            if let Some(timed) = timed.filter(|timed| (1..=LONGEST_TRIAL).contains(&host.launched_by(timed))) {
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
