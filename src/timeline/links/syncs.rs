//! What each kind of sync waits for. Where the trace does not name the stream or event, the thread's latest stand in.

use super::sweep::{RECENT, Sweep, remember};
use super::{Edge, EdgeKind, LaneId, NodeId};
use crate::timeline::{CLOCK_SLACK, HostCall};
use crate::trace::{OpId, StreamMode, Target};

/// Limit on the event waits kept for a stream. One that is never given work would otherwise collect them without end.
const MAX_PENDING: usize = 64;

impl Sweep<'_> {
    fn target(&self, call: HostCall) -> Target {
        self.trace.targets.get(&(self.trace.process_of(call.thread), call.correlation)).copied().unwrap_or_default()
    }

    /// The lane of the stream that a call names. If a fix moved the thread's default-stream work, its syncs follow.
    fn target_lane(&self, call: HostCall) -> Option<LaneId> {
        let stream = self.target(call).stream?;
        let moved = self.history[call.thread].null_lane.filter(|_| self.wiring.modes[stream] == StreamMode::Null);
        Some(moved.unwrap_or(stream.into()))
    }

    /// What must be over before the lane is idle.
    fn work_on(&self, lane: LaneId) -> impl Iterator<Item = OpId> {
        let lane = &self.lanes[lane];
        lane.tail.into_iter().chain(lane.pending.iter().copied())
    }

    fn last_to_finish(&self, ops: impl Iterator<Item = OpId>, call: HostCall) -> Option<OpId> {
        ops.filter_map(|op| self.seen_by(op, call.span)).max_by_key(|op| self.finish_of(*op))
    }

    /// The operation on `lanes` that ended last while the thread sat in `call`.
    fn ended_during<'l>(&self, call: HostCall, lanes: impl IntoIterator<Item = &'l LaneId>) -> Option<OpId> {
        let last = self.last_to_finish(lanes.into_iter().flat_map(|lane| self.work_on(*lane)), call)?;
        if self.finish_of(last) > call.span.start { Some(last) } else { None }
    }

    fn latest_launch(&self, call: HostCall) -> Option<OpId> {
        self.last_to_finish(self.work_on(*self.history[call.thread].lanes.back()?), call)
    }

    pub fn stream_sync(&self, call: HostCall) -> Vec<OpId> {
        let thread_lanes = &self.history[call.thread].lanes;
        let Some(lane) = self.target_lane(call) else {
            return Vec::from_iter(self.ended_during(call, thread_lanes).or_else(|| self.latest_launch(call)));
        };
        let mut waited: Vec<OpId> = self.work_on(lane).filter_map(|op| self.seen_by(op, call.span)).collect();
        // A sync on the default stream also waits for the blocking streams.
        if self.target(call).stream.is_some_and(|stream| self.wiring.modes[stream] == StreamMode::Null) {
            waited.extend(self.ended_during(call, thread_lanes).filter(|op| self.mode_of(*op) == StreamMode::Blocking));
        }
        waited
    }

    /// The work that the call's event was recorded behind.
    fn recorded(&self, call: HostCall) -> Option<&Vec<OpId>> {
        self.events.get(&(self.trace.process_of(call.thread), self.target(call).event?))
    }

    pub fn event_sync(&self, call: HostCall) -> Vec<OpId> {
        if let Some(ops) = self.recorded(call) {
            return ops.iter().filter_map(|op| self.seen_by(*op, call.span)).collect();
        }
        let history = &self.history[call.thread];
        let finished = history.records.iter().copied().filter(|op| self.seen_by(*op, call.span) == Some(*op));
        let of_this_thread = self.last_to_finish(finished.chain(self.ended_during(call, &history.lanes)), call);
        let of_another_thread = || {
            let device = *self.last_device.get(&self.trace.process_of(call.thread))?;
            self.ended_during(call, self.devices[device].unfenced.iter().rev().take(RECENT))
        };
        Vec::from_iter(of_this_thread.or_else(of_another_thread).or_else(|| self.latest_launch(call)))
    }

    pub fn record_event(&mut self, call: HostCall) {
        let Some(lane) = self.target_lane(call).or(self.history[call.thread].lanes.back().copied()) else { return };
        if let Some(event) = self.target(call).event {
            self.events.insert((self.trace.process_of(call.thread), event), self.work_on(lane).collect());
        }
        if let Some(tail) = self.lanes[lane].tail {
            remember(&mut self.history[call.thread].records, tail);
        }
    }

    pub fn wait_for_event(&mut self, call: HostCall) {
        let Some(lane) = self.target_lane(call) else {
            self.blind_waits += 1;
            return;
        };
        let is_elsewhere = |op: &OpId| self.wiring.lane_of[*op] != lane;
        let awaited: Vec<OpId> = match self.recorded(call) {
            Some(ops) => ops.iter().copied().filter(is_elsewhere).collect(),
            None => Vec::from_iter(self.history[call.thread].records.iter().copied().rfind(is_elsewhere)),
        };
        let pending = &mut self.lanes[lane].pending;
        for op in awaited {
            pending.drain(..pending.len().saturating_sub(MAX_PENDING));
            pending.push(op);
        }
    }

    /// Infers what `op` waited for after an event wait that named no stream: work on another lane that ended after `op`
    /// was ready, and just before it started.
    pub fn awaited_blindly(&self, call: HostCall, op: OpId) -> Option<OpId> {
        let op_lane = self.wiring.lane_of[op];
        let start = self.trace.ops.span[op].start;
        if self.lanes[op_lane].blind_waits == self.blind_waits {
            return None;
        }
        let ready = self.lanes[op_lane].tail.map_or(call.span.end, |tail| self.finish_of(tail).max(call.span.end));
        let others = self.history[call.thread].lanes.iter().filter(|lane| **lane != op_lane);
        let over = others.filter_map(|lane| self.over_by(self.lanes[*lane].tail?, start));
        let last = over.max_by_key(|other| self.finish_of(*other))?;
        if self.finish_of(last) > ready.max(start - self.latency.short_lag) { Some(last) } else { None }
    }

    /// The fence behind everything that the thread's device has been given so far.
    pub fn fence(&mut self, call: HostCall) -> Option<NodeId> {
        let device = match self.history[call.thread].lanes.back() {
            Some(lane) => self.lanes[*lane].device,
            None => *self.last_device.get(&self.trace.process_of(call.thread))?,
        };
        let previous = self.devices[device].fences.last().map(|fence| self.finish[*fence]);
        if previous.is_some_and(|finish| finish > call.span.end + CLOCK_SLACK) {
            return None;
        }
        let fence = self.finish.next_key();
        let mut finish = None;
        for lane in std::mem::take(&mut self.devices[device].unfenced) {
            let tail = self.lanes[lane].tail;
            let over = tail.and_then(|tail| self.seen_by(tail, call.span));
            if let Some(op) = over {
                self.after.push((fence, Edge { node: op.into(), kind: EdgeKind::Device }));
                finish = finish.max(Some(self.finish_of(op)));
            }
            self.lanes[lane].unfenced = over != tail;
            if over != tail {
                self.devices[device].unfenced.push(lane);
            }
        }
        if let Some(finish) = finish {
            self.finish.push(finish.max(previous.unwrap_or(finish)));
            self.devices[device].fences.push(fence);
        }
        self.devices[device].fences.last().copied()
    }
}
