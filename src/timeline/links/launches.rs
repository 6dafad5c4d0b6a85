//! What a launch adds to its lane, and what can keep it from returning.

use super::sweep::{RECENT, Sweep, remember};
use super::{Edge, EdgeKind};
use crate::base::{Duration, partition_near};
use crate::catalog::CallKind;
use crate::timeline::{CLOCK_SLACK, HostCall, HostCallId};
use crate::trace::{OpId, OpKind, OverheadKind, StreamMode};

/// A slow launch with this many operations queued on its stream is taken to wait for room in the queue. Launches block
/// at about a thousand. Tuned on recordings from one server GPU.
const DEEP_QUEUE: usize = 200;
/// An asynchronous upload up to this size travels with its command, so its call does not wait for it. A guess.
const INLINE_UPLOAD_BYTES: u64 = 64 << 10;
/// A call that takes no longer than this many usual launches was not held up. A guess.
const PROMPT_LAUNCHES: i64 = 3;

impl Sweep<'_> {
    pub fn launch(&mut self, id: HostCallId, call: HostCall, op: OpId) {
        let lane_id = self.wiring.lane_of[op];
        let start = self.trace.ops.span[op].start;
        let awaited = self.awaited_blindly(call, op);
        for pending in std::mem::take(&mut self.lanes[lane_id].pending).into_iter().chain(awaited) {
            if let Some(other) = self.over_by(pending, start).filter(|other| *other != op) {
                self.after.push((op.into(), Edge { node: other.into(), kind: EdgeKind::Event }));
            }
        }
        self.wait(id, self.held_by(call, op), EdgeKind::Queue);
        self.was_launched[self.trace.ops.name[op]] = true;

        let lane = &mut self.lanes[lane_id];
        lane.launched += 1;
        lane.blind_waits = self.blind_waits;
        if lane.tail.is_none_or(|tail| self.trace.ops.span[tail].start <= start) {
            lane.tail = Some(op);
        }
        if !lane.unfenced {
            lane.unfenced = true;
            self.devices[lane.device].unfenced.push(lane_id);
            self.last_device.insert(self.trace.process_of(call.thread), lane.device);
        }
        remember(&mut self.history[call.thread].lanes, lane_id);
        if self.mode_of(op) == StreamMode::Null {
            self.history[call.thread].null_lane = Some(lane_id);
        }
    }

    /// What kept a launching call from returning: its own work, or the work queued ahead of it.
    fn held_by(&self, call: HostCall, op: OpId) -> Option<OpId> {
        let kind = self.trace.ops.kind[op];
        let is_staged = kind.is_copy() && self.trace.op_shape(op).pageable;
        let may_block = is_staged || call.kind == CallKind::Copy && kind != OpKind::DeviceCopy;
        let span = self.trace.ops.span[op];
        let blocks = || self.host.blocking.contains(&self.trace.process_of(call.thread));
        if may_block && self.waited_for_copy(call, op) || blocks() && span.end <= call.span.end + CLOCK_SLACK {
            return Some(op);
        }
        if call.span.len() <= PROMPT_LAUNCHES * self.latency.launch {
            return None;
        }
        let lane_id = self.wiring.lane_of[op];
        let lane = self.order.get(lane_id);
        let guess = self.lanes[lane_id].launched;
        let ahead = partition_near(lane, guess, |other| self.trace.ops.span[*other].start < span.start);
        let over = partition_near(&lane[..ahead], ahead, |other| self.finish_of(*other) <= call.span.end);
        let freed = *lane[..over].last()?;
        // A graph's first nodes run while its launch is still handing over the rest.
        let is_same_launch = self.host.launcher[freed] == self.host.launcher[op];
        let ended_in_call = self.finish_of(freed) > call.span.start && !is_same_launch;
        // Loading a kernel for its first launch waits for the work that is running.
        let loads = over == ahead && !self.was_launched[self.trace.ops.name[op]];
        let has_reason = || may_block || loads || ahead - over >= DEEP_QUEUE || self.found_queue_full(call);
        if ended_in_call && has_reason() { Some(freed) } else { None }
    }

    fn waited_for_copy(&self, call: HostCall, op: OpId) -> bool {
        let copy = self.trace.ops.get(op);
        // An upload from pageable memory returns once it is staged; a small one that ends sooner is no wait.
        let is_async_upload = copy.kind == OpKind::Upload && call.kind != CallKind::Copy;
        let is_inline = is_async_upload && self.trace.op_shape(op).bytes <= INLINE_UPLOAD_BYTES;
        // A download must be over when its call is, so there a late end is the clocks' doing.
        let slack = if copy.kind == OpKind::Download { CLOCK_SLACK } else { Duration::ZERO };
        !is_inline && copy.span.end <= call.span.end + slack
    }

    fn found_queue_full(&self, call: HostCall) -> bool {
        let overheads = &self.trace.overheads;
        let from_start = overheads[overheads.partition_point(|row| row.span.start < call.span.start)..].iter();
        let mut inside = from_start.take_while(|row| row.span.start < call.span.end).take(RECENT);
        inside.any(|row| row.kind == OverheadKind::QueueFull && row.thread.is_none_or(|thread| thread == call.thread))
    }
}
