//! Iterations between the launches of a marker kernel.

use super::Iteration;
use crate::base::{Id, Ids, Span};
use crate::timeline::DependencyGraph;
use crate::trace::OpId;

/// The iterations that a marker kernel bounds. It is launched once in each iteration, or in pairs around the work.
pub fn between_markers(graph: &DependencyGraph) -> Vec<Iteration> {
    let DependencyGraph { trace, host, .. } = graph;
    let start = |op: OpId| trace.ops.span[op].start;
    let mut marks: Vec<OpId> = trace.ops.ids().filter(|op| trace.markers.contains(&trace.ops.name[*op])).collect();
    marks.sort_by_key(|op| (host.thread_of(*op), start(*op)));
    let mut list = Vec::new();
    for marks in marks.chunk_by(|a, b| host.thread_of(*a) == host.thread_of(*b)) {
        let kernels_from = |first: usize| -> usize {
            marks.windows(2).skip(first).step_by(2).map(|pair| kernels_between(graph, pair[0], pair[1])).sum()
        };
        let in_pairs = marks.len() % 2 == 0 && 2 * kernels_from(1) <= kernels_from(0);
        for pair in marks.windows(2).step_by(if in_pairs { 2 } else { 1 }) {
            list.push(Iteration { span: Span::new(start(pair[0]), start(pair[1])), thread: host.thread_of(pair[0]) });
        }
    }
    list
}

fn kernels_between(graph: &DependencyGraph, first: OpId, second: OpId) -> usize {
    let (Some(from), Some(to)) = (graph.host.launcher[first], graph.host.launcher[second]) else { return 0 };
    let launched = Ids::between(from.following(), to).filter_map(|call| graph.host.first_op(call));
    launched.filter(|op| !graph.trace.ops.kind[*op].is_copy()).count()
}
