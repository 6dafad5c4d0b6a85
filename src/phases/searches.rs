//! An autotuner's searches: candidates that are launched between two event records, and waited for.

use crate::base::stats::Counts;
use crate::base::{Id, Ids};
use crate::catalog::CallKind;
use crate::timeline::{Graph, StepId};
use crate::trace::{Name, OpId, ShapeId};
use rustc_hash::FxHashSet;

/// A search has at least this many trials, with at most this many steps between two.
const FEWEST_TRIALS: usize = 4;
const STEPS_BETWEEN_TRIALS: usize = 96;
/// More steps may warm the next candidate up, if they launch no more different operations than this.
const WARM_UP_KERNELS: usize = 2;
/// A trial has at most this many launches, and its sync comes within this many steps.
const LONGEST_TRIAL: usize = 24;
const STEPS_TO_SYNC: usize = 3;

pub struct Search {
    /// From the warm-up for the first trial to the last.
    pub steps: Ids<StepId>,
    pub trials: usize,
    /// The candidates, and the kernels that clear caches or check results between them.
    pub tried: FxHashSet<(Name, ShapeId)>,
    /// It goes from one candidate to another, and does not keep coming back to them as a timed loop would.
    pub moves_on: bool,
}

/// `may_share` says whether two steps can belong to one search.
pub fn searches(graph: &Graph, may_share: impl Fn(StepId, StepId) -> bool) -> Vec<Search> {
    let belong_together = |a: &Ids<StepId>, b: &Ids<StepId>| {
        let between = Ids::between(a.end(), b.start());
        let warms_up = || {
            let launched = between.clone().filter_map(|step| graph.chains.first_op(step));
            let names: FxHashSet<Name> = launched.map(|op| graph.trace.ops.name[op]).collect();
            names.len() <= WARM_UP_KERNELS && candidate(graph, b).is_some_and(|(name, _)| names.contains(&name))
        };
        graph.thread(a.start()) == graph.thread(b.start())
            && may_share(a.start(), b.start())
            && (between.len() <= STEPS_BETWEEN_TRIALS || warms_up())
    };
    let trials = trials(graph);
    let groups = trials.chunk_by(belong_together).filter(|group| group.len() >= FEWEST_TRIALS);
    groups.filter_map(|group| search(graph, group)).collect()
}

fn kernels(graph: &Graph, steps: Ids<StepId>) -> impl Iterator<Item = OpId> {
    steps.filter_map(|step| graph.chains.first_op(step)).filter(|op| graph.trace.ops.kind[*op].computes())
}

/// A kernel's code and block size, which stay when only the size of its data changes.
fn candidate(graph: &Graph, trial: &Ids<StepId>) -> Option<(Name, u32)> {
    let longest = kernels(graph, trial.clone()).max_by_key(|op| graph.trace.ops.span[*op].len())?;
    Some((graph.trace.ops.name[longest], graph.trace.op_shape(longest).threads_per_block))
}

/// An autotuner runs a candidate more than once, or allocates scratch memory for it.
fn search(graph: &Graph, trials: &[Ids<StepId>]) -> Option<Search> {
    let sort = |op: OpId| (graph.trace.ops.name[op], graph.trace.ops.shape[op]);
    let steps = Ids::between(trials[0].start(), trials[trials.len() - 1].end());
    let mut tried: FxHashSet<(Name, ShapeId)> =
        trials.iter().flat_map(|trial| kernels(graph, trial.clone())).map(sort).collect();
    let runs: Counts<(Name, ShapeId)> = kernels(graph, steps.clone()).map(sort).collect();
    let repeats = 2 * tried.iter().filter(|kernel| runs.of(kernel) > 1).count() > tried.len();
    let mut around = graph.chains.earlier(steps.start()).take(STEPS_BETWEEN_TRIALS).chain(steps.clone());
    if !repeats && !around.any(|step| graph.kind(step).manages_memory()) {
        return None;
    }
    let serves_trials = |kernel: &(Name, ShapeId)| runs.of(kernel) >= FEWEST_TRIALS.max(trials.len() / 2);
    tried.extend(kernels(graph, steps.clone()).map(sort).filter(serves_trials));
    let earlier = graph.chains.earlier(steps.start()).take(STEPS_BETWEEN_TRIALS);
    let launches = earlier.filter_map(|step| Some((step, graph.chains.first_op(step)?)));
    let warm_up = launches.take_while(|(_, op)| tried.contains(&sort(*op))).last();
    let steps = Ids::between(warm_up.map_or(steps.start(), |(step, _)| step), steps.end());
    let mut candidates: Vec<(Name, u32)> = trials.iter().filter_map(|trial| candidate(graph, trial)).collect();
    candidates.dedup();
    let different = candidates.iter().collect::<FxHashSet<_>>().len();
    Some(Search {
        steps,
        trials: trials.len(),
        tried,
        moves_on: different > 1 && 2 * different * different >= candidates.len(),
    })
}

/// Each from its first record to its second, or to the sync after that. One sync may serve repeats of one candidate.
fn trials(graph: &Graph) -> Vec<Ids<StepId>> {
    let chains = &graph.chains;
    let mut trials = Vec::new();
    let mut unawaited = Vec::<Ids<StepId>>::new();
    let mut opened: Option<StepId> = None;
    for step in chains.steps.ids() {
        let kind = graph.kind(step);
        if kind == CallKind::EventRecord {
            let timed = opened.replace(step).map(|record| Ids::between(record, step.following()));
            if let Some(timed) = timed.filter(|timed| (1..=LONGEST_TRIAL).contains(&chains.launched_by(timed))) {
                if unawaited.last().is_some_and(|last| candidate(graph, last) != candidate(graph, &timed)) {
                    unawaited.clear();
                }
                unawaited.push(timed);
                opened = None;
            }
        }
        if kind.is_sync()
            && let Some(last) = unawaited.pop_if(|last| Ids::between(last.end(), step).len() < STEPS_TO_SYNC)
        {
            trials.append(&mut unawaited);
            trials.push(Ids::between(last.start(), step.following()));
        }
        // Records that a stream waits for time nothing.
        if kind.is_sync() || kind == CallKind::StreamWaitEvent || chains.next(step).is_none() {
            unawaited.clear();
            opened = None;
        }
    }
    trials
}
