//! What each kind of sync waits for. Where the trace does not name its stream or event, the thread's habits stand in.

use super::sweep::{RECENT, Sweep, remember};
use super::{Edge, EdgeKind, LaneId, NodeId};
use crate::timeline::{CLOCK_SLACK, Step};
use crate::trace::{OpId, StreamMode, Target};

/// A stream that is told to wait and never given work would otherwise collect events without end.
const MOST_PENDING: usize = 64;

impl Sweep<'_> {
    fn target(&self, step: Step) -> Target {
        self.trace.targets.get(&(self.trace.process_of(step.thread), step.correlation)).copied().unwrap_or_default()
    }

    fn names_null_stream(&self, step: Step) -> bool {
        self.target(step).stream.is_some_and(|stream| self.wiring.modes[stream] == StreamMode::Null)
    }

    /// A fix may have moved the thread's default-stream work, and then its syncs follow.
    fn target_lane(&self, step: Step) -> Option<LaneId> {
        let stream = self.target(step).stream?;
        match self.habits[step.thread].null_lane {
            Some(moved) if self.wiring.modes[stream] == StreamMode::Null => Some(moved),
            _ => Some(stream.into()),
        }
    }

    /// What must be over before the lane is idle.
    fn work_on(&self, lane: LaneId) -> impl Iterator<Item = OpId> {
        let lane = &self.lanes[lane];
        lane.tail.into_iter().chain(lane.pending.iter().copied())
    }

    fn last_to_finish(&self, ops: impl Iterator<Item = OpId>, step: Step) -> Option<OpId> {
        ops.filter_map(|op| self.seen_by(op, step.span)).max_by_key(|op| self.finish_of(*op))
    }

    /// The work on some lanes that ended last while the thread sat in `step`.
    fn ended_during<'l>(&self, step: Step, lanes: impl IntoIterator<Item = &'l LaneId>) -> Option<OpId> {
        let last = self.last_to_finish(lanes.into_iter().flat_map(|lane| self.work_on(*lane)), step)?;
        if self.finish_of(last) > step.span.start { Some(last) } else { None }
    }

    fn latest_launch(&self, step: Step) -> Option<OpId> {
        self.last_to_finish(self.work_on(*self.habits[step.thread].lanes.back()?), step)
    }

    pub fn stream_sync(&self, step: Step) -> Vec<OpId> {
        let own_lanes = &self.habits[step.thread].lanes;
        let Some(lane) = self.target_lane(step) else {
            return Vec::from_iter(self.ended_during(step, own_lanes).or_else(|| self.latest_launch(step)));
        };
        let mut waited: Vec<OpId> = self.work_on(lane).filter_map(|op| self.seen_by(op, step.span)).collect();
        // A sync on the default stream also waits for the blocking streams.
        if self.names_null_stream(step)
            && let Some(op) = self.ended_during(step, own_lanes)
            && self.mode_of(op) == StreamMode::Blocking
        {
            waited.push(op);
        }
        waited
    }

    /// The work that the step's event was recorded behind.
    fn recorded(&self, step: Step) -> Option<&Vec<OpId>> {
        self.events.get(&(self.trace.process_of(step.thread), self.target(step).event?))
    }

    pub fn event_sync(&self, step: Step) -> Vec<OpId> {
        if let Some(ops) = self.recorded(step) {
            return ops.iter().filter_map(|op| self.seen_by(*op, step.span)).collect();
        }
        let habits = &self.habits[step.thread];
        let finished = habits.records.iter().copied().filter(|op| self.seen_by(*op, step.span) == Some(*op));
        let own = self.last_to_finish(finished.chain(self.ended_during(step, &habits.lanes)), step);
        let of_another_thread = || {
            let device = *self.last_device.get(&self.trace.process_of(step.thread))?;
            self.ended_during(step, self.devices[device].unfenced.iter().rev().take(RECENT))
        };
        Vec::from_iter(own.or_else(of_another_thread).or_else(|| self.latest_launch(step)))
    }

    pub fn record_event(&mut self, step: Step) {
        let Some(lane) = self.target_lane(step).or(self.habits[step.thread].lanes.back().copied()) else { return };
        if let Some(event) = self.target(step).event {
            self.events.insert((self.trace.process_of(step.thread), event), self.work_on(lane).collect());
        }
        if let Some(tail) = self.lanes[lane].tail {
            remember(&mut self.habits[step.thread].records, tail);
        }
    }

    pub fn wait_for_event(&mut self, step: Step) {
        let Some(lane) = self.target_lane(step) else {
            self.blind_waits += 1;
            return;
        };
        let is_elsewhere = |op: &OpId| self.wiring.lane_of[*op] != lane;
        let awaited: Vec<OpId> = match self.recorded(step) {
            Some(ops) => ops.iter().copied().filter(is_elsewhere).collect(),
            None => Vec::from_iter(self.habits[step.thread].records.iter().copied().rfind(is_elsewhere)),
        };
        let pending = &mut self.lanes[lane].pending;
        for op in awaited {
            pending.drain(..pending.len().saturating_sub(MOST_PENDING));
            pending.push(op);
        }
    }

    /// After an event wait that named no stream: the work on another lane that `op` was late for, and started right after.
    pub fn awaited_blindly(&self, step: Step, op: OpId) -> Option<OpId> {
        let own = self.wiring.lane_of[op];
        let start = self.trace.ops.span[op].start;
        if self.lanes[own].blind_waits == self.blind_waits {
            return None;
        }
        let ready = self.lanes[own].tail.map_or(step.span.end, |tail| self.finish_of(tail).max(step.span.end));
        let others = self.habits[step.thread].lanes.iter().filter(|lane| **lane != own);
        let over = others.filter_map(|lane| self.over_by(self.lanes[*lane].tail?, start));
        let last = over.max_by_key(|other| self.finish_of(*other))?;
        if self.finish_of(last) > ready.max(start - self.pace.short_lag) { Some(last) } else { None }
    }

    /// The fence behind everything that the thread's device has been given so far.
    pub fn fence(&mut self, step: Step) -> Option<NodeId> {
        let device = match self.habits[step.thread].lanes.back() {
            Some(lane) => self.lanes[*lane].device,
            None => *self.last_device.get(&self.trace.process_of(step.thread))?,
        };
        let previous = self.devices[device].fences.last().map(|fence| self.finish[*fence]);
        if previous.is_some_and(|finish| finish > step.span.end + CLOCK_SLACK) {
            return None;
        }
        let fence = self.finish.next_key();
        let mut finish = None;
        for lane in std::mem::take(&mut self.devices[device].unfenced) {
            let tail = self.lanes[lane].tail;
            let over = tail.and_then(|tail| self.seen_by(tail, step.span));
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
