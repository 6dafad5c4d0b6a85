//! How much of the load on a GPU comes from one kernel, while kernels on other streams run beside it.

use super::{KernelGroup, PhaseView};
use crate::base::{Column, filled, ratio};
use crate::timeline::GroupId;
use crate::trace::OpId;

/// About this many launches of each kernel group are examined, evenly spread over the run, to limit the cost.
const LAUNCHES_SAMPLED: usize = 64;
/// Limit on the searches of other streams, for cost. In a trace with very many streams, fewer launches are examined.
const MAX_LOOK_UPS: usize = 2_000_000;
/// At most this many of one stream's operations beside a launch are examined, to limit the cost.
const MAX_BESIDE: usize = 64;

/// For each kernel group, its share of the load on the SMs while it runs: 1 if it runs alone or is not wanted.
pub fn room_beside_others(phase: &PhaseView, is_wanted: impl Fn(&KernelGroup) -> bool) -> Column<GroupId, f64> {
    let groups = phase.kernels;
    let streams = phase.trace.streams.len();
    let wanted: Column<GroupId, bool> = groups.list.iter().map(is_wanted).collect();
    let count = wanted.iter().filter(|is_wanted| **is_wanted).count();
    if count == 0 || streams == 1 {
        return filled(wanted.len(), 1.0);
    }
    let launches = (MAX_LOOK_UPS / (count * streams)).clamp(1, LAUNCHES_SAMPLED);
    let mut seen: Column<GroupId, usize> = filled(wanted.len(), 0);
    let mut loads: Column<GroupId, (f64, f64)> = filled(wanted.len(), (0.0, 0.0));
    let mut launched: Vec<(OpId, GroupId)> = groups.of_op.iter().filter(|(_, group)| wanted[*group]).collect();
    launched.sort_by_key(|(op, _)| phase.trace.ops.span[*op].start);
    for (op, group) in launched {
        let stride = groups.list[group].sum.count.div_ceil(launches);
        seen[group] += 1;
        if seen[group] % stride == stride / 2 {
            loads[group].0 += f64::from(phase.graph.capacity.share[op]);
            loads[group].1 += load_beside(phase, op);
        }
    }
    loads.into_iter().map(|(load, others)| if load > 0.0 { load / (load + others) } else { 1.0 }).collect()
}

/// The mean share of the same GPU that other streams' kernels need while `op` runs.
fn load_beside(phase: &PhaseView, op: OpId) -> f64 {
    let trace = phase.trace;
    let ops = &phase.trace.ops;
    let mut load = 0.0;
    let span = ops.span[op];
    let gpu = trace.op_stream(op).gpu;
    for stream in trace.streams.ids().filter(|stream| *stream != ops.stream[op] && trace.streams[*stream].gpu == gpu) {
        let is_over = |other: OpId| phase.graph.links.finish_of(other) <= span.start;
        let beside = trace.ops_on(stream).narrowed(is_over, |other| ops.span[other].start >= span.end);
        let stride = beside.len().div_ceil(MAX_BESIDE).max(1);
        for other in beside.step_by(stride).filter(|other| ops.kind[*other].computes()) {
            let share = f64::from(phase.graph.capacity.share[other]);
            load += stride as f64 * share * ratio(ops.span[other].overlap(span), span.len());
        }
    }
    load
}
