//! How much of the GPU's load is a kernel's own, while it runs.

use super::KernelGroup;
use crate::base::{Column, Id, filled, ratio};
use crate::phases::PhaseView;
use crate::timeline::GroupId;
use crate::trace::OpId;

/// Each kind is judged by about this many launches, spread over the run.
const LAUNCHES: usize = 64;
/// A trace with very many streams is judged by fewer launches, so that this many look-ups are enough.
const MAX_LOOK_UPS: usize = 2_000_000;
/// Of the operations on one stream that run beside a launch, this many stand for all.
const MAX_BESIDE: usize = 64;

/// By kind, for those that pass: its own share of the load on the SMs while it runs. That is 1 if it runs alone.
pub fn room_beside_others(phase: &PhaseView, is_wanted: impl Fn(&KernelGroup) -> bool) -> Column<GroupId, f64> {
    let kinds = phase.kernels;
    let streams = phase.trace.streams.len();
    let wanted: Column<GroupId, bool> = kinds.list.iter().map(is_wanted).collect();
    let count = wanted.iter().filter(|is_wanted| **is_wanted).count();
    if count == 0 || streams == 1 {
        return filled(wanted.len(), 1.0);
    }
    let launches = (MAX_LOOK_UPS / (count * streams)).clamp(1, LAUNCHES);
    let mut seen: Column<GroupId, usize> = filled(wanted.len(), 0);
    let mut loads: Column<GroupId, (f64, f64)> = filled(wanted.len(), (0.0, 0.0));
    let mut launched: Vec<(OpId, GroupId)> = kinds.of_op.iter().filter(|(_, kind)| wanted[*kind]).collect();
    launched.sort_by_key(|(op, _)| phase.trace.ops.span[*op].start);
    for (op, kind) in launched {
        let stride = kinds.list[kind].sum.count.div_ceil(launches);
        seen[kind] += 1;
        if seen[kind] % stride == stride / 2 {
            loads[kind].0 += f64::from(phase.graph.capacity.share[op]);
            loads[kind].1 += load_beside(phase, op);
        }
    }
    loads.into_iter().map(|(own, others)| if own > 0.0 { own / (own + others) } else { 1.0 }).collect()
}

/// The mean share of the same GPU that other streams' kernels need meanwhile.
fn load_beside(phase: &PhaseView, op: OpId) -> f64 {
    let trace = phase.trace;
    let ops = &phase.trace.ops;
    let mut load = 0.0;
    let span = ops.span[op];
    let gpu = trace.op_stream(op).gpu;
    for stream in trace.streams.ids().filter(|stream| *stream != ops.stream[op] && trace.streams[*stream].gpu == gpu) {
        let is_over = |other: OpId| phase.graph.links.finish_of(other) <= span.start;
        let beside = trace.ops_on(stream).narrowed(is_over, |other| ops.span[other].start >= span.end);
        let stride = (beside.end().index() - beside.start().index()).div_ceil(MAX_BESIDE).max(1);
        for other in beside.step_by(stride).filter(|other| ops.kind[*other].computes()) {
            let share = f64::from(phase.graph.capacity.share[other]);
            load += stride as f64 * share * ratio(ops.span[other].overlap(span), span.len());
        }
    }
    load
}
