//! Finds what waits for what: stream order, events, syncs, blocking copies and full queues.
//!
//! An edge is made only where the recording bears it out.

mod barriers;
mod launches;
mod sweep;
mod syncs;
#[cfg(test)]
mod tests;

pub use barriers::Modes;

use super::{HostCallId, HostLatencies, ThreadCalls};
use crate::base::{Column, Id, Instant, Lists, Span, id};
use crate::trace::{OpId, StreamId, StreamMode, Trace};
use sweep::Sweep;

id! {
    /// A node is something on a device that can be waited for: an operation, or a fence. A fence is an empty operation
    /// that stands for all work so far on a device. The trace's operations are numbered first, then the fences.
    NodeId
}
id! {
    /// A lane is a list of nodes that run in order: a stream, or the fences of one device. The trace's streams are
    /// numbered first, then any streams that a fix adds, then the lanes of fences.
    LaneId
}

impl From<OpId> for NodeId {
    fn from(op: OpId) -> Self {
        op.index().into()
    }
}

impl From<StreamId> for LaneId {
    fn from(stream: StreamId) -> Self {
        stream.index().into()
    }
}

/// Why a call or a node waits for a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EdgeKind {
    /// A sync on the node's stream.
    #[default]
    Stream,
    /// A sync on an event recorded behind the node, or a stream that was told to wait for it.
    Event,
    /// A device-wide sync or a free waits for a fence, or a fence waits for the work that it stands for.
    Device,
    /// The legacy default stream and the blocking streams exclude each other.
    DefaultStream,
    /// The call returns only when the work that it launched is done, as a blocking copy does.
    OwnWork,
    /// The call could not return before earlier work had left the queue.
    Queue,
}

/// One dependency of a call or a node: the node that it waits for, and why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edge {
    pub node: NodeId,
    pub kind: EdgeKind,
}

/// Where each operation runs, and how the streams treat the default stream: as recorded, or as a fix has it.
pub struct Wiring {
    pub lane_of: Column<OpId, LaneId>,
    pub modes: Column<StreamId, StreamMode>,
}

impl Wiring {
    pub fn as_recorded(trace: &Trace, modes: &Modes) -> Self {
        let lane_of = trace.ops.stream.iter().map(|stream| (*stream).into()).collect();
        Self { lane_of, modes: modes.of_stream.clone() }
    }
}

/// The order of the nodes, and all edges between calls and nodes.
pub struct Links {
    /// The nodes of each lane, in order.
    pub lanes: Lists<LaneId, NodeId>,
    pub lane_of: Column<NodeId, LaneId>,
    /// For each node, the nodes on other lanes that it waits for.
    pub after: Lists<NodeId, Edge>,
    /// For each call, the nodes that it waits for.
    pub waits: Lists<HostCallId, Edge>,
    /// When each node was over in the recording. Never earlier than its predecessor's.
    pub finish: Column<NodeId, Instant>,
    /// How many of the nodes are operations.
    ops: usize,
}

/// When each operation, and all before it on its stream, was over.
pub fn finishes(trace: &Trace) -> Column<OpId, Instant> {
    let mut finish: Column<OpId, Instant> = trace.ops.span.iter().map(|span| span.end).collect();
    for op in trace.ops.ids() {
        if let Some(before) = trace.op_before(op) {
            finish[op] = finish[op].max(finish[before]);
        }
    }
    finish
}

impl Links {
    pub fn new(trace: &Trace, host: &ThreadCalls, latency: HostLatencies, wiring: Wiring) -> Self {
        let mut sweep = Sweep::new(trace, host, latency, wiring);
        for call in &host.by_start {
            sweep.visit(*call);
        }
        sweep.into_links()
    }

    /// The operation that a node is, or `None` for a fence.
    pub fn op_of(&self, node: NodeId) -> Option<OpId> {
        if node.index() < self.ops { Some(node.index().into()) } else { None }
    }

    /// When an operation, and all before it on its stream, was over in the recording.
    pub fn finish_of(&self, op: OpId) -> Instant {
        self.finish[NodeId::from(op)]
    }

    /// When the last of the nodes that `edges` lead to was over.
    pub fn latest(&self, edges: &[Edge]) -> Option<Instant> {
        edges.iter().map(|edge| self.finish[edge.node]).max()
    }

    /// Whether a call returns only when the work that it launched is done.
    pub fn blocks_on_itself(&self, call: HostCallId) -> bool {
        self.waits.get(call).iter().any(|edge| edge.kind == EdgeKind::OwnWork)
    }

    /// The part of a call after all the GPU work that it waited for was over. Its length is the call's self time.
    #[inline]
    pub fn self_span(&self, host: &ThreadCalls, call: HostCallId) -> Span {
        let span = host.calls.span[call];
        self.latest(self.waits.get(call)).map_or(span, |over| Span::new(over.clamp(span.start, span.end), span.end))
    }

    /// When the GPU was handed an operation.
    #[inline]
    pub fn issued(&self, trace: &Trace, host: &ThreadCalls, op: OpId) -> Option<Instant> {
        let call = host.launcher[op]?;
        if self.blocks_on_itself(call) {
            return Some(host.calls.span[call].start);
        }
        let self_span = self.self_span(host, call);
        Some(trace.ops.span[op].start.clamp(self_span.start, self_span.end))
    }

    /// When the work that an operation follows on the device was over.
    pub fn unblocked(&self, trace: &Trace, op: OpId) -> Option<Instant> {
        trace.op_before(op).map(|before| self.finish_of(before)).max(self.latest(self.after.get(op.into())))
    }
}
