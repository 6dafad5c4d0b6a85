//! The calls in which the driver compiled PTX: `startup-jit`, and so not `first-use`.

use crate::base::{Duration, SpanSet, millis, secs};
use crate::catalog::CallKind;
use crate::causes::{Instance, Instances};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::HostCallId;
use crate::trace::{Overhead, OverheadKind, Trace};
use rustc_hash::FxHashSet;

/// No compilation is quicker than this, so shorter calls are not examined. A guess.
const SHORTEST_COMPILATION: Duration = millis(1);
/// A call other than a load counts as compiling only above this length. Some drivers open the compiler while they
/// create a context, and compile nothing: on an Orin, such a first cudaFree was measured at 0.5 s.
const LONG_FOR_OTHER_CALLS: Duration = secs(1);
/// The compiler is opened only once. A later load that is longer than this is taken to use it too. A guess.
const LONG_LATER_LOAD: Duration = millis(100);
/// The major compute capability of Pascal GPUs.
const PASCAL: u32 = 6;

/// The calls that compiled PTX, each with the time that it spent compiling. A loop's recompiles are left out.
pub fn compiles(phase: &PhaseView) -> Instances {
    let graph = phase.graph;
    let records = |kind: OverheadKind| phase.trace.overheads.iter().filter(move |row| row.kind == kind);
    let compiling: SpanSet = records(OverheadKind::Compiler).map(|row| row.span).collect();
    let opened: Vec<&Overhead> = records(OverheadKind::CompilerLoaded).collect();
    let is_timed = !compiling.spans().is_empty();
    if !is_timed && opened.is_empty() {
        return Instances::from_iter([]);
    }
    let time_in =
        |call| if is_timed { compiling.within(graph.self_span(call)) } else { inferred_time(phase, &opened, call) };
    let recompiles = phase.tree.of_kind(phase.timeline, PhaseKind::Loop).filter_map(|phase| phase.recompiles);
    let in_loops: FxHashSet<HostCallId> = recompiles.flat_map(|recompiles| &recompiles.loads).copied().collect();
    let is_candidate = |call: &HostCallId| graph.self_time(*call) > SHORTEST_COMPILATION && !in_loops.contains(call);
    let calls = graph.host.calls.ids().filter(is_candidate).map(|call| Instance::in_call(phase, call, time_in(call)));
    calls.filter(|call| call.time.is_positive()).collect()
}

/// A call's compiling time where only the opening of the compiler is recorded: all of the call, or none of it.
fn inferred_time(phase: &PhaseView, opened: &[&Overhead], call_id: HostCallId) -> Duration {
    let call = phase.graph.call(call_id);
    let time = call.span.len() - phase.gaps.overhead.within(call.span);
    let process = phase.trace.process_of(call.thread);
    let in_process = |row: &Overhead| row.thread.is_none_or(|thread| phase.trace.process_of(thread) == process);
    let on_thread = |row: &Overhead| row.thread.is_none_or(|thread| thread == call.thread);
    let was_open = opened.iter().any(|row| row.span.start <= call.span.end && in_process(row));
    let opens_here = opened.iter().any(|row| call.span.contains(row.span.start) && on_thread(row));
    let compiled = match call.kind {
        CallKind::Load => opens_here || was_open && time > LONG_LATER_LOAD,
        _ => opens_here && time > LONG_FOR_OTHER_CALLS,
    };
    if compiled { time } else { Duration::ZERO }
}

/// A sentence for traces with maxwell_* kernels, which users often mistake for a sign of a wrong build.
pub fn maxwell_is_normal(trace: &Trace) -> Option<String> {
    let has_maxwell = trace.names.iter().any(|(_, name)| name.contains("maxwell_"));
    let remark =
        "Kernels named maxwell_* are normal on a Pascal GPU such as the TX2's: they are no sign of a wrong build.";
    if has_maxwell && trace.capability().is_none_or(|(major, _)| major == PASCAL) { Some(remark.into()) } else { None }
}
