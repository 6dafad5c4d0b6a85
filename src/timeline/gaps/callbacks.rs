//! Finds waits for the GPU that are no CUDA call. JAX has a stream run a host function after each computation, and a
//! thread that needs the result sleeps until that function wakes it.

use super::{BlockedWait, HostGap, WaitReason};
use crate::base::{Instant, Span};
use crate::catalog::{CallKind, WaitKind};
use crate::timeline::DependencyGraph;
use crate::trace::OpId;

/// How many calls before a host function's launch are searched for the work that it follows. A guess.
const LOOK_BACK: usize = 8;

/// Each operation that a host function follows: its end, itself, and when the function was enqueued. Sorted by end.
fn announced(graph: &DependencyGraph) -> Vec<(Instant, OpId, Instant)> {
    let mut ops = Vec::new();
    for call in graph.host.calls.ids().filter(|call| graph.kind(*call) == CallKind::HostFunction) {
        if let Some(&op) = graph.host.earlier(call).take(LOOK_BACK).find_map(|other| graph.host.ops_of(other).last()) {
            ops.push((graph.trace.ops.span[op].end, op, graph.span(call).start));
        }
    }
    ops.sort_unstable();
    ops
}

/// Marks a gap as a wait for the GPU if it ends soon after an operation that a host function follows, and most of the
/// gap lies before that operation's end.
pub fn find_callback_waits(graph: &DependencyGraph, gaps: &mut [HostGap]) {
    let announced = announced(graph);
    for gap in gaps {
        let before = &announced[..announced.partition_point(|(end, ..)| *end <= gap.span.end)];
        let Some(&(end, op, called)) = before.last() else { continue };
        let waited = end - gap.span.start;
        let after = gap.span.end - end;
        let in_process = graph.trace.op_stream(op).process == graph.trace.process_of(graph.thread(gap.call));
        if !in_process || called > gap.span.start || waited <= after || after > graph.latency.dispatch_gap {
            continue;
        }
        let reason = WaitReason::Gpu(op);
        match gap.block {
            Some(block) if block.reason == WaitReason::Input && block.kind == WaitKind::Signal => {
                gap.block = Some(BlockedWait { reason, ..block });
            }
            None if waited > graph.latency.short_gap && gap.cpu() >= waited => {
                gap.block = Some(BlockedWait::new(reason, WaitKind::OffCpu, Span::new(gap.span.start, end), waited));
            }
            _ => {}
        }
    }
}
