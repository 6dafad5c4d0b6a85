//! The calls in which the driver compiled PTX: `startup-jit`, and so not `first-use`.

use crate::base::{Duration, SpanSet, millis, secs};
use crate::catalog::CallKind;
use crate::causes::{Instance, Instances};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::HostCallId;
use crate::trace::{Overhead, OverheadKind, Trace};
use rustc_hash::FxHashSet;

/// No compilation is quicker.
const SHORTEST_COMPILATION: Duration = millis(1);
/// Some drivers open the compiler while they create a context, and compile nothing. That takes under a second.
const LONG_FOR_OTHER_CALLS: Duration = secs(1);
/// The compiler is opened once. A later load this long is taken to use it too.
const LONG_LATER_LOAD: Duration = millis(100);
const PASCAL: u32 = 6;

/// Each with the time that it spent on compiling.
pub fn compiles(phase: &PhaseView) -> Instances {
    let graph = phase.graph;
    let records = |kind: OverheadKind| phase.trace.overheads.iter().filter(move |row| row.kind == kind);
    let compiling: SpanSet = records(OverheadKind::Compiler).map(|row| row.span).collect();
    let opened: Vec<&Overhead> = records(OverheadKind::CompilerLoaded).collect();
    if compiling.spans().is_empty() && opened.is_empty() {
        return Instances::from_iter([]);
    }
    let time_in = |call_id: HostCallId| {
        if compiling.spans().is_empty() {
            inferred_time(phase, &opened, call_id)
        } else {
            compiling.within(graph.self_span(call_id))
        }
    };
    let slow = graph.host.calls.ids().filter(|call_id| graph.self_time(*call_id) > SHORTEST_COMPILATION);
    let recompiles = phase.tree.of_kind(phase.timeline, PhaseKind::Loop).filter_map(|phase| phase.recompiles);
    let again: FxHashSet<HostCallId> = recompiles.flat_map(|recompiles| &recompiles.loads).copied().collect();
    let slow = slow.filter(|call_id| !again.contains(call_id));
    slow.map(|call_id| Instance::in_call(phase, call_id, time_in(call_id)))
        .filter(|call| call.time.is_positive())
        .collect()
}

/// Where only the opening of the compiler is recorded, a call compiled all along or not at all.
fn inferred_time(phase: &PhaseView, opened: &[&Overhead], call_id: HostCallId) -> Duration {
    let trace = phase.trace;
    let call = phase.graph.call(call_id);
    let time = call.span.len() - phase.gaps.overhead.within(call.span);
    let in_process =
        |row: &Overhead| row.thread.is_none_or(|thread| trace.process_of(thread) == trace.process_of(call.thread));
    let was_open = opened.iter().any(|row| row.span.start <= call.span.end && in_process(row));
    let opens_here = opened
        .iter()
        .any(|row| call.span.contains(row.span.start) && row.thread.is_none_or(|thread| thread == call.thread));
    let compiled = match call.kind {
        CallKind::Load => opens_here || was_open && time > LONG_LATER_LOAD,
        _ => opens_here && time > LONG_FOR_OTHER_CALLS,
    };
    if compiled { time } else { Duration::ZERO }
}

/// Puts the usual false lead to rest.
pub fn maxwell_is_normal(trace: &Trace) -> Option<String> {
    let has_maxwell = trace.names.iter().any(|(_, name)| name.contains("maxwell_"));
    if !has_maxwell || trace.capability().is_some_and(|(major, _)| major != PASCAL) {
        return None;
    }
    Some(
        "Kernels named maxwell_* are normal on a Pascal GPU such as the TX2's: they are no sign of a wrong build."
            .into(),
    )
}
