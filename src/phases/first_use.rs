//! Finds the calls that do one-time work.

use crate::base::{Counts, Duration, Instant, Span, SpanSet, millis};
use crate::catalog::CallKind;
use crate::timeline::{DependencyGraph, HostCall, HostCallId, HostGaps};
use crate::trace::{Name, Process};
use rustc_hash::{FxHashMap, FxHashSet};

/// Before a process's first kernel, a call longer than this is one-time work. Tuned on recordings from one server GPU.
const SLOW_BEFORE_WORK: Duration = millis(1);
/// A kernel's first launch is one-time work if it is longer than this. Tuned on recordings from one server GPU.
const SLOW_FIRST_LAUNCH: Duration = millis(2);
/// Any other call is one-time work only if its self time exceeds this, and few calls of its name are slow. A guess.
const SLOW_ONE_OFF: Duration = millis(100);
/// A call counts as slow in `SlowCallStats` if its self time exceeds this. A guess.
const SLOW_CALL: Duration = millis(25);
/// A slow call is not one-time work if its process has more than this many slow calls of its name. A guess.
const MAX_SLOW_OF_NAME: usize = 3;
/// Host time longer than this that ends in a load is the library being opened. Tuned on recordings from one server GPU.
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
    /// The calls that launched a kernel for the first time.
    new_kernels: FxHashSet<HostCallId>,
}

/// What the other slow calls of the run say about any one of them.
struct SlowCallStats {
    /// When the last new kernel had been launched.
    last_new: Instant,
    /// Time of the first unload after the last new kernel. Later loads are reloads, not start-up.
    churns_from: Instant,
    /// How many slow calls each process has of each name.
    slow_by_name: Counts<(Process, Name)>,
    /// The time in which a slow call held the driver's lock.
    held: SpanSet,
}

impl FirstLaunches {
    pub fn new(graph: &DependencyGraph) -> Self {
        let ops = &graph.trace.ops;
        // A program that only copies has no kernel to begin with.
        let computes = ops.kind.iter().any(|kind| kind.computes());
        let mut firsts: FxHashMap<(Process, Name), (Instant, HostCallId)> = FxHashMap::default();
        for op in ops.ids().filter(|op| !computes || ops.kind[*op].computes()) {
            if let Some(call) = graph.host.launcher[op] {
                let launch = (graph.span(call).start, call);
                let first = firsts.entry((graph.trace.op_stream(op).process, ops.name[op])).or_insert(launch);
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

    /// The calls that do one-time work, sorted by start.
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
        let slow = candidates.iter().filter(|call| graph.self_time(**call) > SLOW_CALL);
        let slow = slow.map(|call| graph.host.calls.get(*call));
        let slow_by_name = slow.clone().map(|call| (graph.trace.process_of(call.thread), call.name)).collect();
        let held = slow.filter(|call| call.kind.holds_driver_lock()).map(|call| call.span).collect();
        SlowCallStats { last_new, churns_from: late_unloads.min().unwrap_or(Instant::MAX), slow_by_name, held }
    }

    fn is_first_use(&self, graph: &DependencyGraph, slow_calls: &SlowCallStats, call: HostCallId) -> bool {
        let HostCall { span, thread, name, kind, .. } = graph.host.calls.get(call);
        let process = graph.trace.process_of(thread);
        let self_time = graph.self_time(call);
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
            return !kind.waits_for_gpu() && !tears_down && self_time > SLOW_ONE_OFF;
        };
        if span.start < first_kernel {
            let unusual = if graph.host.first_op(call).is_some() { graph.excess(call) } else { self_time };
            return kind != CallKind::Unload && unusual > SLOW_BEFORE_WORK;
        }
        let is_victim = !kind.holds_driver_lock() && 2 * slow_calls.held.within(span) > self_time;
        if is_victim || kind.is_sync() || tears_down {
            return false;
        }
        if self.new_kernels.contains(&call) {
            return self_time > SLOW_FIRST_LAUNCH;
        }
        let is_rare = slow_calls.slow_by_name.of(&(process, name)) <= MAX_SLOW_OF_NAME;
        self_time > SLOW_ONE_OFF && is_rare && span.start < slow_calls.last_new
    }
}

/// The one-time work of a call: its self time and, for a load, a long host gap that leads into it.
fn with_lead(graph: &DependencyGraph, gaps: &HostGaps, call: HostCallId) -> FirstUse {
    let span = graph.self_span(call);
    let has_lead = graph.kind(call) == CallKind::Load && !graph.host.is_first(call);
    let lead = gaps.before(call).filter(|gap| has_lead && gap.cpu() > GAP_INTO_LOAD);
    FirstUse { call, span: lead.map_or(span, |gap| span.hull(gap.span)) }
}
