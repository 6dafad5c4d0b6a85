//! Walks the calls in time order, and tracks what the driver would know at each.

use super::{Edge, EdgeKind, LaneId, Links, NodeId, Wiring, barriers, finishes};
use crate::base::{Column, Id, Instant, Lists, Registry, Span, filled, id};
use crate::catalog::CallKind;
use crate::timeline::{CLOCK_SLACK, HostCallId, HostLatencies, ThreadCalls};
use crate::trace::{Name, OpId, Process, StreamMode, ThreadId, Trace};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// How many of the latest streams, event records or overhead rows are searched for a match, to limit the cost.
pub const RECENT: usize = 16;

id! {
    /// A GPU as one process sees it.
    DeviceId
}

#[derive(Clone, Default)]
pub struct LaneState {
    /// The last operation launched so far.
    pub tail: Option<OpId>,
    /// How many operations have been launched, which is about the index of the next one in the lane.
    pub launched: usize,
    /// The operations that event waits have put ahead of the lane's next launch.
    pub pending: Vec<OpId>,
    /// The value of `Sweep::blind_waits` at the lane's last launch.
    pub blind_waits: usize,
    pub device: DeviceId,
    /// The lane has work that no fence stands for yet.
    pub unfenced: bool,
}

/// The streams and events that a thread used lately. They stand in where a sync does not name its own.
#[derive(Clone, Default)]
pub struct StreamHistory {
    /// The lanes that the thread launched on, the latest last.
    pub lanes: VecDeque<LaneId>,
    /// The lane that the thread's default-stream work went to.
    pub null_lane: Option<LaneId>,
    /// The operations that the thread recorded events behind, the latest last.
    pub records: VecDeque<OpId>,
}

#[derive(Clone, Default)]
pub struct DeviceState {
    /// The device's lanes that have work that no fence stands for yet.
    pub unfenced: Vec<LaneId>,
    /// The device's fences, in order.
    pub fences: Vec<NodeId>,
}

pub struct Sweep<'a> {
    pub trace: &'a Trace,
    pub host: &'a ThreadCalls,
    pub latency: HostLatencies,
    pub wiring: Wiring,
    /// The operations of each lane, in the order that they ran.
    pub order: Lists<LaneId, OpId>,
    pub finish: Column<NodeId, Instant>,
    pub lanes: Column<LaneId, LaneState>,
    pub history: Column<ThreadId, StreamHistory>,
    pub devices: Column<DeviceId, DeviceState>,
    /// The device that each process used last, for threads that launch nothing.
    pub last_device: FxHashMap<Process, DeviceId>,
    /// What each event was last recorded behind.
    pub events: FxHashMap<(Process, u32), Vec<OpId>>,
    /// How many event waits so far have not named the stream that is to wait.
    pub blind_waits: usize,
    /// Whether an operation of each name has been launched so far.
    pub was_launched: Column<Name, bool>,
    pub after: Vec<(NodeId, Edge)>,
    pub waits: Vec<(HostCallId, Edge)>,
}

/// Puts `value` last among the few most recent.
pub fn remember<T: PartialEq>(recent: &mut VecDeque<T>, value: T) {
    if recent.back() != Some(&value) {
        recent.retain(|other| *other != value);
        recent.push_back(value);
        recent.drain(..recent.len().saturating_sub(RECENT));
    }
}

impl<'a> Sweep<'a> {
    pub fn new(trace: &'a Trace, host: &'a ThreadCalls, latency: HostLatencies, wiring: Wiring) -> Self {
        let count = wiring.lane_of.iter().max().map_or(0, |last| last.index() + 1).max(trace.streams.len());
        let order = Lists::group(count, host.ops_by_start.iter().map(|op| (wiring.lane_of[*op], *op)));
        let mut devices: Registry<DeviceId, _> = Registry::default();
        let mut lanes = Column::new();
        for lane in order.owners() {
            let stream = order.get(lane).first().map(|op| trace.op_stream(*op)).unwrap_or_default();
            lanes.push(LaneState { device: devices.intern((stream.process, stream.gpu)), ..LaneState::default() });
        }
        let barrier = |(op, by): (OpId, OpId)| (op.into(), Edge { node: by.into(), kind: EdgeKind::DefaultStream });
        Self {
            after: barriers::held_back(trace, host, &wiring.modes).into_iter().map(barrier).collect(),
            waits: Vec::new(),
            finish: finishes(trace).raw.into(),
            history: filled(trace.threads.len(), StreamHistory::default()),
            devices: filled(devices.len(), DeviceState::default()),
            last_device: FxHashMap::default(),
            events: FxHashMap::default(),
            blind_waits: 0,
            was_launched: filled(trace.names.len(), false),
            trace,
            host,
            latency,
            wiring,
            order,
            lanes,
        }
    }

    pub fn visit(&mut self, id: HostCallId) {
        let call = self.host.calls.get(id);
        for &op in self.host.ops_of(id) {
            self.launch(id, call, op);
        }
        match call.kind {
            CallKind::StreamSync => self.wait(id, self.stream_sync(call), EdgeKind::Stream),
            CallKind::EventSync => self.wait(id, self.event_sync(call), EdgeKind::Event),
            CallKind::DeviceSync | CallKind::Free => {
                let fence = self.fence(call);
                self.waits.extend(fence.map(|node| (id, Edge { node, kind: EdgeKind::Device })));
            }
            CallKind::EventRecord => self.record_event(call),
            CallKind::StreamWaitEvent => self.wait_for_event(call),
            _ => {}
        }
    }

    /// Makes `call` wait for `ops`.
    pub fn wait(&mut self, call: HostCallId, ops: impl IntoIterator<Item = OpId>, kind: EdgeKind) {
        for op in ops {
            let kind = if self.host.launcher[op] == Some(call) { EdgeKind::OwnWork } else { kind };
            self.waits.push((call, Edge { node: op.into(), kind }));
        }
    }

    pub fn into_links(self) -> Links {
        let mut lanes = self.order.map(NodeId::from);
        let mut lane_of: Column<NodeId, LaneId> = self.wiring.lane_of.raw.into();
        lane_of.resize(self.finish.len(), LaneId::default());
        for device in &self.devices {
            let lane = lanes.push(&device.fences);
            for fence in &device.fences {
                lane_of[*fence] = lane;
            }
        }
        let after = Lists::group(lane_of.len(), self.after.iter().copied());
        let waits = Lists::group(self.host.calls.len(), self.waits.iter().copied());
        Links { lanes, lane_of, after, waits, finish: self.finish, ops: self.trace.ops.len() }
    }

    pub fn finish_of(&self, op: OpId) -> Instant {
        self.finish[NodeId::from(op)]
    }

    pub fn mode_of(&self, op: OpId) -> StreamMode {
        self.wiring.modes[self.trace.ops.stream[op]]
    }

    /// `op`, or the last operation before it on its lane that was over at `time`.
    pub fn over_by(&self, op: OpId, time: Instant) -> Option<OpId> {
        let is_over = |op: &OpId| self.finish_of(*op) <= time;
        if is_over(&op) {
            return Some(op);
        }
        let lane = self.order.get(self.wiring.lane_of[op]);
        lane[..lane.partition_point(is_over)].last().copied()
    }

    /// The latest work up to `op` on its lane that a sync lasting for `call` can have waited for.
    pub fn seen_by(&self, op: OpId, call: Span) -> Option<OpId> {
        // Skewed clocks can show the wait ending a little before the work does, but never before it is launched.
        let was_launched = self.host.launcher[op].is_none_or(|launch| self.host.calls.span[launch].start <= call.start);
        if was_launched && self.finish_of(op) <= call.end + CLOCK_SLACK { Some(op) } else { self.over_by(op, call.end) }
    }
}
