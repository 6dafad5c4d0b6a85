//! Finds the calls that do one-time work.

use crate::base::{Counts, Duration, Instant, Span, SpanSet, millis};
use crate::catalog::CallKind;
use crate::timeline::{DependencyGraph, HostCall, HostCallId, HostGaps};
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
    pub call: HostCallId,
    pub span: Span,
}

pub struct FirstLaunches {
    /// When each process first launched a kernel.
    pub kernel_of_process: FxHashMap<Process, Instant>,
    /// The steps that launched a kernel for the first time.
    new_kernels: FxHashSet<HostCallId>,
}

/// What the other slow calls of the run say about any one of them.
struct SlowCallStats {
    /// When the last new kernel had been launched.
    last_new: Instant,
    /// Loading what was just unloaded, with no new kernel to show for it, is churn.
    churns_from: Instant,
    equals: Counts<(Process, Name)>,
    /// The time in which a long call held the driver.
    held: SpanSet,
}

impl FirstLaunches {
    pub fn new(graph: &DependencyGraph) -> Self {
        let trace = graph.trace;
        let ops = &graph.trace.ops;
        // A program that only copies has no kernel to begin with.
        let computes = ops.kind.iter().any(|kind| kind.computes());
        let mut firsts: FxHashMap<(Process, Name), (Instant, HostCallId)> = FxHashMap::default();
        for op in ops.ids().filter(|op| !computes || ops.kind[*op].computes()) {
            if let Some(call) = graph.host.launcher[op] {
                let launch = (graph.span(call).start, call);
                let first = firsts.entry((trace.op_stream(op).process, ops.name[op])).or_insert(launch);
                *first = launch.min(*first);
            }
        }
        let mut kernel_of_process: FxHashMap<Process, Instant> = FxHashMap::default();
        for (&(process, _), &(time, _)) in &firsts {
            let first = kernel_of_process.entry(process).or_insert(time);
            *first = time.min(*first);
        }
        Self { kernel_of_process, new_kernels: firsts.into_values().map(|(_, call)| call).collect() }
    }

    /// By start.
    pub fn first_uses(&self, graph: &DependencyGraph, gaps: &HostGaps) -> Vec<FirstUse> {
        let is_candidate = |call: &HostCallId| {
            graph.self_time(*call) > SLOW_BEFORE_WORK || matches!(graph.kind(*call), CallKind::Load | CallKind::Unload)
        };
        let candidates: Vec<HostCallId> = graph.host.calls.ids().filter(is_candidate).collect();
        let slow_calls = self.slow_calls(graph, &candidates);
        let one_time = candidates.into_iter().filter(|call| self.is_first_use(graph, &slow_calls, *call));
        let mut events: Vec<FirstUse> = one_time.map(|call| with_lead(graph, gaps, call)).collect();
        events.sort_by_key(|event| event.span);
        events
    }

    fn slow_calls(&self, graph: &DependencyGraph, candidates: &[HostCallId]) -> SlowCallStats {
        let last_new = self.new_kernels.iter().map(|call| graph.span(*call).end).max().unwrap_or(Instant::MAX);
        let unloads = candidates.iter().filter(|call| graph.kind(**call) == CallKind::Unload);
        let late_unloads = unloads.map(|call| graph.span(*call).start).filter(|time| *time > last_new);
        let long = || {
            candidates
                .iter()
                .filter(|call| graph.self_time(**call) > SLOW_EQUAL)
                .map(|call| graph.host.calls.get(*call))
        };
        SlowCallStats {
            last_new,
            churns_from: late_unloads.min().unwrap_or(Instant::MAX),
            equals: long().map(|call| (graph.trace.process_of(call.thread), call.name)).collect(),
            held: long().filter(|call| call.kind.holds_driver_lock()).map(|call| call.span).collect(),
        }
    }

    fn is_first_use(&self, graph: &DependencyGraph, slow_calls: &SlowCallStats, call: HostCallId) -> bool {
        let HostCall { span, thread, name, kind, .. } = graph.host.calls.get(call);
        let process = graph.trace.process_of(thread);
        let own = graph.self_time(call);
        let tears_down = matches!(kind, CallKind::Unload | CallKind::Destroy);
        if kind == CallKind::Load {
            return span.start < slow_calls.churns_from;
        }
        // A large copy is slow by itself.
        if graph.host.first_op(call).is_some_and(|op| 2 * graph.trace.ops.span[op].overlap(span) > span.len()) {
            return false;
        }
        let Some(&first_kernel) = self.kernel_of_process.get(&process) else {
            // With no GPU rows, a wait for the GPU cannot be told from a slow call.
            return !kind.waits_for_gpu() && !tears_down && own > SLOW_ONE_OFF;
        };
        if span.start < first_kernel {
            let unusual = if graph.host.first_op(call).is_some() { graph.excess(call) } else { own };
            return kind != CallKind::Unload && unusual > SLOW_BEFORE_WORK;
        }
        let is_victim = !kind.holds_driver_lock() && 2 * slow_calls.held.within(span) > own;
        if is_victim || kind.is_sync() || tears_down {
            false
        } else if self.new_kernels.contains(&call) {
            own > SLOW_FIRST_LAUNCH
        } else {
            own > SLOW_ONE_OFF
                && slow_calls.equals.of(&(process, name)) <= FEW_EQUALS
                && span.start < slow_calls.last_new
        }
    }
}

fn with_lead(graph: &DependencyGraph, gaps: &HostGaps, call: HostCallId) -> FirstUse {
    let mut span = graph.self_span(call);
    if graph.kind(call) == CallKind::Load
        && !graph.host.is_first(call)
        && let Some(gap) = gaps.before(call)
        && gap.cpu() > GAP_INTO_LOAD
    {
        span = span.hull(gap.span);
    }
    FirstUse { call, span }
}
