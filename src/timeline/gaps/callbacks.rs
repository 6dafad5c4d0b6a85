//! Finds waits for the GPU that are no CUDA call. JAX has a stream run a host function after each computation, and a
//! thread that needs the result sleeps until that function wakes it.

use super::{Block, Pause, Reason};
use crate::base::{Instant, Span};
use crate::catalog::{CallKind, WaitKind};
use crate::timeline::Graph;
use crate::trace::OpId;

/// The work that a host function follows is sought this many steps back.
const LOOK_BACK: usize = 8;

/// The operations that a host function follows, by their ends, each with the time of that call.
fn announced(graph: &Graph) -> Vec<(Instant, OpId, Instant)> {
    let chains = &graph.chains;
    let mut all = Vec::new();
    for step in chains.steps.ids().filter(|step| graph.kind(*step) == CallKind::HostFunction) {
        let mut earlier = chains.earlier(step).take(LOOK_BACK);
        if let Some(&op) = earlier.find_map(|other| chains.ops_of(other).last()) {
            all.push((graph.trace.ops.span[op].end, op, graph.span(step).start));
        }
    }
    all.sort_unstable();
    all
}

/// A pause is such a wait if it ends soon after one of those operations, and most of it lies before that.
pub fn find_callback_waits(graph: &Graph, pauses: &mut [Pause]) {
    let announced = announced(graph);
    let trace = graph.trace;
    for pause in pauses {
        let before = &announced[..announced.partition_point(|(end, ..)| *end <= pause.span.end)];
        let Some(&(end, op, called)) = before.last() else { continue };
        let waited = end - pause.span.start;
        let after = pause.span.end - end;
        let is_own = trace.op_stream(op).process == trace.process_of(graph.thread(pause.step));
        if !is_own || called > pause.span.start || waited <= after || after > graph.pace.dispatch_gap {
            continue;
        }
        let reason = Reason::Gpu(op);
        match pause.block {
            Some(block) if block.reason == Reason::Input && block.kind == WaitKind::Signal => {
                pause.block = Some(Block { reason, ..block });
            }
            None if waited > graph.pace.short_gap && pause.cpu() >= waited => {
                let span = Span::new(pause.span.start, end);
                pause.block = Some(Block { reason, span, waited, call: None, kind: WaitKind::OffCpu, waker: None });
            }
            _ => {}
        }
    }
}
