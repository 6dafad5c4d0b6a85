//! What waits for what: stream order, events, syncs, blocking copies and full queues.
//!
//! An edge is made only where the recording bears it out, so the graph has no cycle.

use super::barriers::Barriers;
use super::chains::{Chains, Step};
use super::pace::Pace;
use crate::trace::*;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// The host's and the GPU's clocks agree to about this much.
const CLOCK_SLACK: Nanos = 5 * MICRO;
/// Launches block once about a thousand operations are queued; far fewer than this never do.
const DEEP_QUEUE: usize = 200;
/// How many of a thread's streams and event records are searched when a sync does not name its own.
const RECENT: usize = 16;

/// Nodes are the trace's operations, then fences: empty operations that stand for "all work so far on this device".
pub struct Links {
    /// The nodes of each stream, in order.
    pub lanes: Lists,
    pub lane_of: Vec<u32>,
    /// For each node, the nodes on other lanes that it waits for.
    pub after: Lists,
    /// For each step, the nodes that it waits for.
    pub waits: Lists,
    /// When each node was over in the recording. Never earlier than its predecessor's.
    pub finish: Vec<Nanos>,
}

/// When each operation, and all before it on its stream, was over.
pub fn finishes(trace: &Trace) -> Vec<Nanos> {
    let mut finish: Vec<Nanos> = trace.ops.span.iter().map(|span| span.end).collect();
    for op in 1..finish.len() {
        if trace.ops.stream[op] == trace.ops.stream[op - 1] {
            finish[op] = finish[op].max(finish[op - 1]);
        }
    }
    finish
}

#[derive(Clone, Default)]
struct Lane {
    /// The last operation launched so far.
    tail: Option<u32>,
    /// How many have been launched, which is about the next one's place.
    launched: usize,
    /// What event waits have put ahead of the next one.
    pending: Vec<u32>,
    device: usize,
    /// It has work that no fence covers yet.
    unfenced: bool,
}

#[derive(Clone, Default)]
struct Habits {
    /// The lanes that the thread launched on, the latest last.
    lanes: VecDeque<u32>,
    /// Where its default-stream work went.
    null_lane: Option<u32>,
    /// The tails that its event records caught, the latest last.
    records: VecDeque<u32>,
}

#[derive(Default)]
struct Device {
    unfenced: Vec<u32>,
    fence: Option<u32>,
}

struct Sweep<'a> {
    trace: &'a Trace,
    chains: &'a Chains,
    barriers: &'a Barriers,
    pace: Pace,
    links: Links,
    lanes: Vec<Lane>,
    habits: Vec<Habits>,
    devices: Vec<Device>,
    /// The device that each process used last, for threads that launch nothing.
    last_device: FxHashMap<Process, usize>,
    events: FxHashMap<(Process, u32), Vec<u32>>,
    after: Vec<(u32, u32)>,
    waits: Vec<(u32, u32)>,
}

impl Links {
    /// `lane_of` gives each operation's lane: its stream's id, unless a fix has moved it.
    pub fn new(trace: &Trace, chains: &Chains, pace: Pace, barriers: &Barriers, lane_of: Vec<u32>) -> Self {
        let count = lane_of.iter().map(|lane| *lane as usize + 1).max().unwrap_or(0).max(trace.streams.len());
        let lanes = Lists::group(count, chains.ops_by_start.iter().map(|op| (lane_of[*op as usize] as usize, *op)));
        let mut devices = FxHashMap::default();
        let lane = |lane: usize| {
            let stream = lanes.get(lane).first().map(|op| trace.op_stream(*op as usize)).unwrap_or_default();
            let next = devices.len();
            Lane { device: *devices.entry((stream.process, stream.device)).or_insert(next), ..Lane::default() }
        };
        let mut sweep = Sweep {
            lanes: (0..count).map(lane).collect(),
            links: Links { lanes, lane_of, after: Lists::default(), waits: Lists::default(), finish: finishes(trace) },
            habits: vec![Habits::default(); trace.threads.len()],
            devices: devices.values().map(|_| Device::default()).collect(),
            last_device: FxHashMap::default(),
            events: FxHashMap::default(),
            after: barriers.edges.clone(),
            waits: Vec::new(),
            trace,
            chains,
            barriers,
            pace,
        };
        chains.by_start.iter().for_each(|step| sweep.visit(*step as usize));

        let Sweep { mut links, after, waits, devices, .. } = sweep;
        let fences =
            (trace.ops.len()..links.lane_of.len()).map(|fence| (links.lane_of[fence] as usize - count, fence as u32));
        links.lanes.append(Lists::group(devices.len(), fences));
        let lists =
            |count, edges: Vec<(u32, u32)>| Lists::group(count, edges.iter().map(|(from, to)| (*from as usize, *to)));
        (links.after, links.waits) = (lists(links.lane_of.len(), after), lists(chains.steps.len(), waits));
        links
    }

    /// The latest finish among some nodes.
    pub fn latest(&self, nodes: &[u32]) -> Option<Nanos> {
        nodes.iter().map(|node| self.finish[*node as usize]).max()
    }
}

fn remember(recent: &mut VecDeque<u32>, value: u32) {
    if recent.back() != Some(&value) {
        recent.retain(|other| *other != value);
        recent.push_back(value);
        recent.drain(..recent.len().saturating_sub(RECENT));
    }
}

impl Sweep<'_> {
    fn visit(&mut self, index: usize) {
        let step = self.chains.steps.get(index);
        for &op in self.chains.ops_of(index) {
            self.launch(index, step, op);
        }
        let waited = match step.kind {
            CallKind::StreamSync => self.stream_sync(step),
            CallKind::EventSync => self.event_sync(step),
            CallKind::DeviceSync | CallKind::Free => self.fence(step).into_iter().collect(),
            CallKind::EventRecord => return self.record_event(step),
            CallKind::StreamWaitEvent => return self.wait_for_event(step),
            _ => return,
        };
        self.waits.extend(waited.into_iter().map(|node| (index as u32, node)));
    }

    /// `op`, or the last operation before it on its lane that was over at `time`.
    fn over_by(&self, op: u32, time: Nanos) -> Option<u32> {
        let is_over = |op: &u32| self.links.finish[*op as usize] <= time;
        if is_over(&op) {
            return Some(op);
        }
        let lane = self.links.lanes.get(self.links.lane_of[op as usize] as usize);
        lane[..lane.partition_point(is_over)].last().copied()
    }

    /// As `over_by`, for a call that returned at the end of `span`.
    fn seen_by(&self, op: u32, span: Span) -> Option<u32> {
        // Skewed clocks can show the wait ending a little before the work does, but never before it starts.
        let nearly = self.links.finish[op as usize] <= span.end + CLOCK_SLACK && self.launched_before(op, span.start);
        if nearly { Some(op) } else { self.over_by(op, span.end) }
    }

    fn launched_before(&self, op: u32, time: Nanos) -> bool {
        row(self.chains.launcher[op as usize]).is_none_or(|step| self.chains.steps.span[step].start <= time)
    }

    fn launch(&mut self, index: usize, step: Step, op: u32) {
        let (id, start) = (self.links.lane_of[op as usize], self.trace.ops.span[op as usize].start);
        if !self.lanes[id as usize].pending.is_empty() {
            for pending in std::mem::take(&mut self.lanes[id as usize].pending) {
                self.after.extend(self.over_by(pending, start).filter(|other| *other != op).map(|other| (op, other)));
            }
        }
        self.waits.extend(self.held_by(step, op).map(|node| (index as u32, node)));
        let lane = &mut self.lanes[id as usize];
        lane.launched += 1;
        if lane.tail.is_none_or(|tail| self.trace.ops.span[tail as usize].start <= start) {
            lane.tail = Some(op);
        }
        if !std::mem::replace(&mut lane.unfenced, true) {
            self.devices[lane.device].unfenced.push(id);
            self.last_device.insert(self.trace.process_of(step.thread), lane.device);
        }
        let habits = &mut self.habits[step.thread.index()];
        remember(&mut habits.lanes, id);
        if self.barriers.modes[self.trace.ops.stream[op as usize].index()] == StreamMode::Null {
            habits.null_lane = Some(id);
        }
    }

    /// What kept a launching call from returning: its own copy, or the work queued ahead of it.
    fn held_by(&self, step: Step, op: u32) -> Option<u32> {
        let (span, kind) = (self.trace.ops.span[op as usize], self.trace.ops.kind[op as usize]);
        let is_staged = kind.is_copy() && self.trace.op_shape(op as usize).pageable;
        let may_block = step.kind == CallKind::Copy && kind != OpKind::DeviceCopy || is_staged;
        // An upload from pageable memory returns once it is staged; a small one that ends sooner is no wait.
        let is_quick_upload = kind == OpKind::Upload
            && is_staged
            && step.kind != CallKind::Copy
            && self.trace.op_shape(op as usize).bytes <= 1 << 16;
        if may_block
            && !is_quick_upload
            && span.end <= step.span.end + CLOCK_SLACK * Nanos::from(kind == OpKind::Download)
        {
            return Some(op);
        }
        if step.span.len() <= 3 * self.pace.launch {
            return None;
        }
        let id = self.links.lane_of[op as usize] as usize;
        let (lane, guess) = (self.links.lanes.get(id), self.lanes[id].launched);
        let position = partition_near(lane, guess, |other| self.trace.ops.span[*other as usize].start < span.start);
        let over =
            partition_near(&lane[..position], position, |other| self.links.finish[*other as usize] <= step.span.end);
        let freed = *lane[..over].last().filter(|freed| self.links.finish[**freed as usize] > step.span.start)?;
        (may_block || position - over >= DEEP_QUEUE || self.found_queue_full(step)).then_some(freed)
    }

    fn found_queue_full(&self, step: Step) -> bool {
        let overheads = &self.trace.overheads;
        let inside = overheads[overheads.partition_point(|row| row.span.start < step.span.start)..].iter();
        inside
            .take_while(|row| row.span.start < step.span.end)
            .take(RECENT)
            .any(|row| row.kind == OverheadKind::QueueFull && row.thread == Some(step.thread))
    }

    fn target(&self, step: Step) -> Target {
        self.trace.targets.get(&(self.trace.process_of(step.thread), step.correlation)).copied().unwrap_or_default()
    }

    fn target_lane(&self, step: Step) -> Option<u32> {
        let stream = self.target(step).stream?;
        let moved = self.habits[step.thread.index()]
            .null_lane
            .filter(|_| self.barriers.modes[stream.index()] == StreamMode::Null);
        Some(moved.unwrap_or(stream.0))
    }

    fn work_on(&self, lane: u32) -> impl Iterator<Item = u32> {
        let lane = &self.lanes[lane as usize];
        lane.tail.into_iter().chain(lane.pending.iter().copied())
    }

    fn last_to_finish(&self, ops: impl Iterator<Item = u32>, step: Step) -> Option<u32> {
        ops.filter_map(|op| self.seen_by(op, step.span)).max_by_key(|op| self.links.finish[*op as usize])
    }

    /// The thread's own work that ended last while it sat in `step`.
    fn ended_during(&self, step: Step) -> Option<u32> {
        let tails = self.habits[step.thread.index()].lanes.iter().flat_map(|lane| self.work_on(*lane));
        self.last_to_finish(tails, step).filter(|op| self.links.finish[*op as usize] > step.span.start)
    }

    fn latest_launch(&self, step: Step) -> Option<u32> {
        self.last_to_finish(self.work_on(*self.habits[step.thread.index()].lanes.back()?), step)
    }

    fn stream_sync(&self, step: Step) -> Vec<u32> {
        let Some(lane) = self.target_lane(step) else {
            return self.ended_during(step).or_else(|| self.latest_launch(step)).into_iter().collect();
        };
        let mut waited: Vec<u32> = self.work_on(lane).filter_map(|op| self.seen_by(op, step.span)).collect();
        // A sync on the default stream also waits for the blocking streams.
        if self.target(step).stream.is_some_and(|stream| self.barriers.modes[stream.index()] == StreamMode::Null) {
            let blocks =
                |op: &u32| self.barriers.modes[self.trace.ops.stream[*op as usize].index()] == StreamMode::Blocking;
            waited.extend(self.ended_during(step).filter(blocks));
        }
        waited
    }

    fn recorded(&self, step: Step) -> Option<&Vec<u32>> {
        self.events.get(&(self.trace.process_of(step.thread), self.target(step).event?))
    }

    fn event_sync(&self, step: Step) -> Vec<u32> {
        if let Some(ops) = self.recorded(step) {
            return ops.iter().filter_map(|op| self.seen_by(*op, step.span)).collect();
        }
        let records = self.habits[step.thread.index()].records.iter().copied();
        let finished = records.filter(|op| self.seen_by(*op, step.span) == Some(*op));
        let by_another_thread = || {
            let device = &self.devices[*self.last_device.get(&self.trace.process_of(step.thread))?];
            let tails = device.unfenced.iter().rev().take(RECENT).flat_map(|lane| self.work_on(*lane));
            self.last_to_finish(tails, step).filter(|op| self.links.finish[*op as usize] > step.span.start)
        };
        let guess = self.last_to_finish(finished.chain(self.ended_during(step)), step);
        guess.or_else(by_another_thread).or_else(|| self.latest_launch(step)).into_iter().collect()
    }

    fn record_event(&mut self, step: Step) {
        let thread = step.thread.index();
        let Some(lane) = self.target_lane(step).or(self.habits[thread].lanes.back().copied()) else { return };
        if let Some(event) = self.target(step).event {
            self.events.insert((self.trace.process_of(step.thread), event), self.work_on(lane).collect());
        }
        self.lanes[lane as usize].tail.into_iter().for_each(|tail| remember(&mut self.habits[thread].records, tail));
    }

    fn wait_for_event(&mut self, step: Step) {
        let Some(lane) = self.target_lane(step) else { return };
        let elsewhere = |op: &u32| self.links.lane_of[*op as usize] != lane;
        let latest = || self.habits[step.thread.index()].records.iter().copied().rfind(elsewhere).into_iter().collect();
        for op in self.recorded(step).cloned().unwrap_or_else(latest).into_iter().filter(elsewhere) {
            let pending = &mut self.lanes[lane as usize].pending;
            pending.drain(..pending.len().saturating_sub(4 * RECENT));
            pending.push(op);
        }
    }

    /// The fence behind everything that the thread's device has been given so far.
    fn fence(&mut self, step: Step) -> Option<u32> {
        let own = self.habits[step.thread.index()].lanes.back().map(|lane| self.lanes[*lane as usize].device);
        let device = own.or_else(|| self.last_device.get(&self.trace.process_of(step.thread)).copied())?;
        let previous = self.devices[device].fence;
        if previous.is_some_and(|fence| self.links.finish[fence as usize] > step.span.end + CLOCK_SLACK) {
            return None;
        }
        let fence = self.links.lane_of.len() as u32;
        let mut finish = None;
        for lane in std::mem::take(&mut self.devices[device].unfenced) {
            let tail = self.lanes[lane as usize].tail;
            let over = tail.and_then(|tail| self.seen_by(tail, step.span));
            self.after.extend(over.map(|op| (fence, op)));
            finish = finish.max(over.map(|op| self.links.finish[op as usize]));
            self.lanes[lane as usize].unfenced = over != tail;
            self.devices[device].unfenced.extend((over != tail).then_some(lane));
        }
        if let Some(finish) = finish {
            self.links
                .finish
                .push(previous.map_or(finish, |previous| finish.max(self.links.finish[previous as usize])));
            self.links.lane_of.push((self.lanes.len() + device) as u32);
            self.devices[device].fence = Some(fence);
        }
        self.devices[device].fence
    }
}
