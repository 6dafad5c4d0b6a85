//! Finds waits for the GPU that are no CUDA call. JAX has a stream run a host function after each computation, and a
//! thread that needs the result sleeps until that function wakes it.

use super::{BlockedWait, HostGap, WaitReason};
use crate::base::{Instant, Span};
use crate::catalog::{CallKind, WaitKind};
use crate::timeline::DependencyGraph;
use crate::trace::OpId;

/// The work that a host function follows is sought this many steps back.
const LOOK_BACK: usize = 8;

/// The operations that a host function follows, by their ends, each with the time of that call.
fn announced(graph: &DependencyGraph) -> Vec<(Instant, OpId, Instant)> {
    let host = &graph.host;
    let mut all = Vec::new();
    for call in host.calls.ids().filter(|call| graph.kind(*call) == CallKind::HostFunction) {
        let mut earlier = host.earlier(call).take(LOOK_BACK);
        if let Some(&op) = earlier.find_map(|other| host.ops_of(other).last()) {
            all.push((graph.trace.ops.span[op].end, op, graph.span(call).start));
        }
    }
    all.sort_unstable();
    all
}

/// A pause is such a wait if it ends soon after one of those operations, and most of it lies before that.
pub fn find_callback_waits(graph: &DependencyGraph, gaps: &mut [HostGap]) {
    let announced = announced(graph);
    let trace = graph.trace;
    for gap in gaps {
        let before = &announced[..announced.partition_point(|(end, ..)| *end <= gap.span.end)];
        let Some(&(end, op, called)) = before.last() else { continue };
        let waited = end - gap.span.start;
        let after = gap.span.end - end;
        let is_own = trace.op_stream(op).process == trace.process_of(graph.thread(gap.call));
        if !is_own || called > gap.span.start || waited <= after || after > graph.latency.dispatch_gap {
            continue;
        }
        let reason = WaitReason::Gpu(op);
        match gap.block {
            Some(block) if block.reason == WaitReason::Input && block.kind == WaitKind::Signal => {
                gap.block = Some(BlockedWait { reason, ..block });
            }
            None if waited > graph.latency.short_gap && gap.cpu() >= waited => {
                let span = Span::new(gap.span.start, end);
                gap.block =
                    Some(BlockedWait { reason, span, waited, os_call: None, kind: WaitKind::OffCpu, waker: None });
            }
            _ => {}
        }
    }
}
