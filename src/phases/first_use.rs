//! Finds the calls that do one-time work.

use crate::base::stats::Counts;
use crate::base::{Cover, Duration, Instant, Span, millis};
use crate::catalog::CallKind;
use crate::timeline::{Graph, Pauses, Step, StepId};
use crate::trace::{Name, Process};
use rustc_hash::{FxHashMap, FxHashSet};

/// Before the first kernel, any call this long is setting something up.
const SLOW_BEFORE_WORK: Duration = millis(1);
const SLOW_FIRST_LAUNCH: Duration = millis(2);
/// A call this long that waits for nothing and has few equals is one-time work, wherever it comes.
const SLOW_ONE_OFF: Duration = millis(100);
/// An equal is a call of the same name that is at least this long.
const SLOW_EQUAL: Duration = millis(25);
const FEW_EQUALS: usize = 3;
/// Host time this long that ends in a load is the library being opened.
const GAP_INTO_LOAD: Duration = millis(10);

/// One-time work in a call, with the host time that led into it.
#[derive(Clone, Copy, Debug)]
pub struct FirstUse {
    pub step: StepId,
    pub span: Span,
}

pub struct Firsts {
    /// When each process first launched a kernel.
    pub kernel_of_process: FxHashMap<Process, Instant>,
    /// The steps that launched a kernel for the first time.
    new_kernels: FxHashSet<StepId>,
}

/// What the other slow calls of the run say about any one of them.
struct Company {
    /// When the last new kernel had been launched.
    last_new: Instant,
    /// Loading what was just unloaded, with no new kernel to show for it, is churn.
    churns_from: Instant,
    equals: Counts<(Process, Name)>,
    /// The time in which a long call held the driver.
    held: Cover,
}

impl Firsts {
    pub fn new(graph: &Graph) -> Self {
        let trace = graph.trace;
        let ops = &graph.trace.ops;
        // A program that only copies has no kernel to begin with.
        let computes = ops.kind.iter().any(|kind| kind.computes());
        let mut firsts: FxHashMap<(Process, Name), (Instant, StepId)> = FxHashMap::default();
        for op in ops.ids().filter(|op| !computes || ops.kind[*op].computes()) {
            if let Some(step) = graph.chains.launcher[op] {
                let launch = (graph.span(step).start, step);
                let first = firsts.entry((trace.op_stream(op).process, ops.name[op])).or_insert(launch);
                *first = launch.min(*first);
            }
        }
        let mut kernel_of_process: FxHashMap<Process, Instant> = FxHashMap::default();
        for (&(process, _), &(time, _)) in &firsts {
            let first = kernel_of_process.entry(process).or_insert(time);
            *first = time.min(*first);
        }
        Self { kernel_of_process, new_kernels: firsts.into_values().map(|(_, step)| step).collect() }
    }

    /// By start.
    pub fn first_uses(&self, graph: &Graph, pauses: &Pauses) -> Vec<FirstUse> {
        let is_candidate = |step: &StepId| {
            graph.own(*step) > SLOW_BEFORE_WORK || matches!(graph.kind(*step), CallKind::Load | CallKind::Unload)
        };
        let candidates: Vec<StepId> = graph.chains.steps.ids().filter(is_candidate).collect();
        let company = self.company(graph, &candidates);
        let one_time = candidates.into_iter().filter(|step| self.is_first_use(graph, &company, *step));
        let mut events: Vec<FirstUse> = one_time.map(|step| with_lead(graph, pauses, step)).collect();
        events.sort_by_key(|event| event.span);
        events
    }

    fn company(&self, graph: &Graph, candidates: &[StepId]) -> Company {
        let last_new = self.new_kernels.iter().map(|step| graph.span(*step).end).max().unwrap_or(Instant::MAX);
        let unloads = candidates.iter().filter(|step| graph.kind(**step) == CallKind::Unload);
        let late_unloads = unloads.map(|step| graph.span(*step).start).filter(|time| *time > last_new);
        let long = || {
            candidates.iter().filter(|step| graph.own(**step) > SLOW_EQUAL).map(|step| graph.chains.steps.get(*step))
        };
        Company {
            last_new,
            churns_from: late_unloads.min().unwrap_or(Instant::MAX),
            equals: long().map(|step| (graph.trace.process_of(step.thread), step.name)).collect(),
            held: long().filter(|step| step.kind.is_heavy()).map(|step| step.span).collect(),
        }
    }

    fn is_first_use(&self, graph: &Graph, company: &Company, step: StepId) -> bool {
        let Step { span, thread, name, kind, .. } = graph.chains.steps.get(step);
        let process = graph.trace.process_of(thread);
        let own = graph.own(step);
        let tears_down = matches!(kind, CallKind::Unload | CallKind::Destroy);
        if kind == CallKind::Load {
            return span.start < company.churns_from;
        }
        // A large copy is slow by itself.
        if graph.chains.first_op(step).is_some_and(|op| 2 * graph.trace.ops.span[op].overlap(span) > span.len()) {
            return false;
        }
        let Some(&first_kernel) = self.kernel_of_process.get(&process) else {
            // With no GPU rows, a wait for the GPU cannot be told from a slow call.
            return !kind.waits_for_gpu() && !tears_down && own > SLOW_ONE_OFF;
        };
        if span.start < first_kernel {
            let unusual = if graph.chains.first_op(step).is_some() { graph.excess(step) } else { own };
            return kind != CallKind::Unload && unusual > SLOW_BEFORE_WORK;
        }
        let is_victim = !kind.is_heavy() && 2 * company.held.within(span) > own;
        if is_victim || kind.is_sync() || tears_down {
            false
        } else if self.new_kernels.contains(&step) {
            own > SLOW_FIRST_LAUNCH
        } else {
            own > SLOW_ONE_OFF && company.equals.of(&(process, name)) <= FEW_EQUALS && span.start < company.last_new
        }
    }
}

fn with_lead(graph: &Graph, pauses: &Pauses, step: StepId) -> FirstUse {
    let mut span = graph.own_span(step);
    if graph.kind(step) == CallKind::Load
        && !graph.chains.is_first(step)
        && let Some(pause) = pauses.before(step)
        && pause.cpu() > GAP_INTO_LOAD
    {
        span = span.hull(pause.span);
    }
    FirstUse { step, span }
}
