//! Replays a lane (see `LaneId`): its operations start in order, once they are launched and what they wait for is over.

use super::{Actor, Awaited, LagCut, OPEN, Replay};
use crate::base::{Duration, Instant, micros};
use crate::timeline::{Delay, LaneId, NodeId};
use crate::trace::OpId;

/// A host speedup shortens no lag below this: about the time between queued kernels with no profiler. A guess.
const QUICKEST_START: Duration = micros(1);

#[derive(Clone, Copy, PartialEq)]
enum LaneStatus {
    /// The lane's next node has not been looked at, or has not been launched.
    Idle,
    /// The next node waits for other lanes.
    Waiting,
    /// The next node has been handed to an engine that can be oversubscribed, or waits for other ranks.
    Running,
}

#[derive(Clone, Copy)]
pub struct LaneCursor {
    /// The index of the lane's next node.
    place: usize,
    status: LaneStatus,
    /// How many of the next node's waits are known to be over.
    waits_over: usize,
    /// When the previous node, and the waits counted in `waits_over`, were all over.
    free: Instant,
}

impl LaneCursor {
    pub fn idle(place: usize, free: Instant) -> Self {
        Self { place, status: LaneStatus::Idle, waits_over: 0, free }
    }
}

impl Replay<'_> {
    fn next_node(&self, lane: LaneId) -> Option<NodeId> {
        self.links.lanes.get(lane).get(self.lanes[lane].place).copied()
    }

    /// Hands an operation to the GPU.
    pub(super) fn issue(&mut self, op: OpId, time: Instant) {
        self.times.op_start[op] = time;
        let lane = self.links.lane_of[NodeId::from(op)];
        if self.lanes[lane].status == LaneStatus::Idle && self.next_node(lane) == Some(op.into()) {
            self.runnable.push(Actor::Lane(lane));
        }
    }

    /// Runs a lane until it has to wait or is done. Always returns `None`, so that `?` can stop it.
    pub(super) fn run_lane(&mut self, lane: LaneId) -> Option<()> {
        while self.lanes[lane].status != LaneStatus::Running {
            let node = self.next_node(lane)?;
            let op = self.links.op_of(node);
            if op.is_some_and(|op| self.graph.host.launcher[op].is_some() && self.times.op_start[op] == OPEN) {
                return None;
            }
            self.lanes[lane].status = LaneStatus::Waiting;
            while let Some(edge) = self.links.after.get(node).get(self.lanes[lane].waits_over) {
                let over = self.time_of(Awaited::Node(edge.node), Actor::Lane(lane))?;
                let cursor = &mut self.lanes[lane];
                cursor.free = cursor.free.max(over);
                cursor.waits_over += 1;
            }
            match op {
                Some(op) => self.start(op, lane),
                None => self.finish(node, self.lanes[lane].free),
            }
        }
        None
    }

    fn start(&mut self, op: OpId, lane: LaneId) {
        let graph = self.graph;
        let lag = match self.edits.lag_cut(op) {
            Some(LagCut::All) => Duration::ZERO,
            Some(LagCut::Excess) => graph.lag(op).min(graph.timing.usual_lag),
            None => self.recorded_lag(op),
        };
        let lag = self.edits.limited(Delay::Lag(op), lag);
        let ready = self.lanes[lane].free.max(self.times.op_start[op]);
        // With no launch and nothing before it, an operation keeps its recorded start.
        let start = if ready == OPEN { graph.trace.ops.span[op].start } else { ready + lag };
        if let Some(member) = graph.collectives.member(op) {
            self.lanes[lane].status = LaneStatus::Running;
            self.join(member, start);
        } else if self.has_room[graph.capacity.engine[op]] {
            self.times.op_start[op] = start;
            self.finish(op.into(), start + self.work[op]);
        } else {
            self.engines.queue(op, start);
            self.lanes[lane].status = LaneStatus::Running;
        }
    }

    /// An operation's recorded lag, after any host speedup. A short lag is the launch's way to the GPU, which tracing
    /// lengthens too.
    fn recorded_lag(&self, op: OpId) -> Duration {
        let lag = self.graph.lag(op);
        if self.edits.speedup.is_none() || lag > self.graph.latency.short_lag {
            return lag;
        }
        self.graph.host.launcher[op].map_or(lag, |call| self.faster_host(call, lag).max(lag.min(QUICKEST_START)))
    }

    #[inline]
    pub(super) fn finish(&mut self, node: NodeId, time: Instant) {
        let cursor = &mut self.lanes[self.links.lane_of[node]];
        *cursor = LaneCursor::idle(cursor.place + 1, time);
        self.settle(Awaited::Node(node), time);
    }
}
