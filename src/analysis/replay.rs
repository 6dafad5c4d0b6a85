//! Runs the graph again with a fix made, and says when everything would then happen.
//!
//! Only the events of a crowded GPU need to come in time order. A thread or a stream runs ahead until it needs
//! something that is not over yet, and is woken when that is.

use super::capacity::Fluid;
use super::fix::{Fix, LagCut, StepCut};
use super::graph::Graph;
use super::links::Links;
use super::pauses::{Pause, Reason};
use crate::trace::*;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Not known yet.
const OPEN: Nanos = Nanos::MIN;
/// Not known yet, and somebody is waiting for it.
const WATCHED: Nanos = Nanos::MIN + 1;

/// When each step and operation happens.
pub struct Schedule {
    pub step_start: Vec<Nanos>,
    pub step_end: Vec<Nanos>,
    pub op_start: Vec<Nanos>,
    pub op_end: Vec<Nanos>,
    /// When the last operation that matters is over; `None` if the graph could not be run to its end.
    pub end: Option<Nanos>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Awaited {
    Node(u32),
    Step(u32),
}

#[derive(Clone, Copy)]
enum Actor {
    Thread(u32),
    Lane(u32),
}

#[derive(Clone, Copy, Default)]
struct Cursor {
    /// The next step, or the next position in the lane.
    next: usize,
    /// How many of its waits are known to be over.
    checked: usize,
    /// For a thread, its step has begun. For a lane, its operation is under way or waiting for other lanes.
    busy: bool,
    /// When the one before was over, or the latest of the waits checked so far.
    time: Nanos,
}

#[derive(Default)]
struct Engine {
    fluid: Fluid,
    /// By the bits of the `done` at which each is over; positive floats order as their bits do.
    running: BinaryHeap<Reverse<(u64, u32)>>,
    next_end: Nanos,
}

struct Replay<'a> {
    graph: &'a Graph<'a>,
    fix: &'a Fix,
    links: &'a Links,
    work: Cow<'a, [Nanos]>,
    usual_lag: Nanos,
    /// `op_start` holds the time of the launch until the operation starts.
    times: Schedule,
    threads: Vec<Cursor>,
    lanes: Vec<Cursor>,
    engines: Vec<Engine>,
    /// By engine: its operations need not come in time order.
    has_room: Vec<bool>,
    /// The engines that have something running.
    active: Vec<usize>,
    starts: BinaryHeap<Reverse<(Nanos, u32)>>,
    watchers: FxHashMap<Awaited, Vec<Actor>>,
    runnable: Vec<Actor>,
}

/// Replays the run. `usual_lag` is what a delay that the fix trims comes down to.
/// Without `detail`, the steps' starts are left out.
pub fn replay(graph: &Graph, fix: &Fix, usual_lag: Nanos, detail: bool) -> Schedule {
    let links = fix.links.as_deref().unwrap_or(&graph.links);
    let mut work = Cow::from(&graph.capacity.work);
    fix.work.iter().for_each(|(op, less)| work.to_mut()[*op as usize] = work[*op as usize].min(*less));
    let (steps, ops) = (graph.own.len(), graph.lag.len());
    let times = Schedule {
        step_start: vec![0; if detail { steps } else { 0 }],
        step_end: vec![OPEN; steps],
        op_start: vec![OPEN; ops],
        op_end: vec![OPEN; links.lane_of.len()],
        end: None,
    };
    let thread = |thread: ThreadId| Cursor { next: graph.chains.of_thread(thread).start, ..Cursor::default() };
    let mut replay = Replay {
        threads: graph.chains.threads().map(thread).collect(),
        lanes: vec![Cursor { time: OPEN, ..Cursor::default() }; links.lanes.len()],
        engines: (0..graph.capacity.engines).map(|_| Engine::default()).collect(),
        runnable: graph
            .chains
            .threads()
            .map(|thread| Actor::Thread(thread.0))
            .chain((0..links.lanes.len() as u32).map(Actor::Lane))
            .collect(),
        has_room: if fix.links.is_some() { graph.capacity.has_room(&links.lanes) } else { graph.has_room.clone() },
        active: Vec::new(),
        starts: BinaryHeap::new(),
        watchers: FxHashMap::default(),
        graph,
        fix,
        links,
        work,
        usual_lag,
        times,
    };
    replay.run();
    let mut times = replay.times;
    if times.op_end[..ops].iter().all(|end| *end > WATCHED) {
        times.end = last_end(graph, |op| times.op_end[op]);
    }
    times
}

/// The run ends with the last operation of a thread that does more than keep house.
pub fn last_end(graph: &Graph, end_of: impl Fn(usize) -> Nanos) -> Option<Nanos> {
    let ops = 0..graph.lag.len();
    ops.filter(|op| graph.chains.thread_of(*op).is_some_and(|thread| graph.is_main[thread.index()])).map(end_of).max()
}

impl Replay<'_> {
    fn run(&mut self) {
        loop {
            while let Some(actor) = self.runnable.pop() {
                match actor {
                    Actor::Thread(thread) => self.run_thread(thread),
                    Actor::Lane(lane) => self.run_lane(lane),
                };
            }
            let ending = self.active.iter().map(|engine| (self.engines[*engine].next_end, *engine)).min();
            match (self.starts.peek().copied(), ending) {
                (Some(Reverse((time, op))), _) if ending.is_none_or(|(end, _)| time < end) => {
                    self.starts.pop();
                    self.start_op(op as usize, time);
                }
                (_, Some((time, engine))) => self.end_op(engine, time),
                _ => return,
            }
        }
    }

    /// The time of something that is over. If it is not, `actor` is woken when it is.
    fn time_of(&mut self, awaited: Awaited, actor: Actor) -> Option<Nanos> {
        let time = self.slot(awaited);
        if *time > WATCHED {
            return Some(*time);
        }
        *time = WATCHED;
        self.watchers.entry(awaited).or_default().push(actor);
        None
    }

    fn slot(&mut self, awaited: Awaited) -> &mut Nanos {
        match awaited {
            Awaited::Node(node) => &mut self.times.op_end[node as usize],
            Awaited::Step(step) => &mut self.times.step_end[step as usize],
        }
    }

    fn settle(&mut self, awaited: Awaited, time: Nanos) {
        if std::mem::replace(self.slot(awaited), time) == WATCHED {
            self.runnable.extend(self.watchers.remove(&awaited).unwrap_or_default());
        }
    }

    /// Returns `None` when the thread has to wait.
    fn run_thread(&mut self, thread: u32) -> Option<()> {
        let (graph, id, actor) = (self.graph, thread as usize, Actor::Thread(thread));
        for step in self.threads[id].next..graph.chains.of_thread(ThreadId(thread)).end {
            let waits = if self.fix.cuts(step, StepCut::Waits) { &[] } else { self.links.waits.get(step) };
            let blocks = graph.blocks_on_itself(step);
            if !self.threads[id].busy {
                let start = self.step_start(step, self.threads[id].time, actor)?;
                self.threads[id] = Cursor { next: step, checked: 0, busy: true, time: start };
                self.times.step_start.get_mut(step).into_iter().for_each(|slot| *slot = start);
                graph.chains.ops_of(step).iter().filter(|_| blocks).for_each(|op| self.issue(*op as usize, start));
            }
            while let Some(node) = waits.get(self.threads[id].checked) {
                let over = self.time_of(Awaited::Node(*node), actor)?;
                self.threads[id].time = self.threads[id].time.max(over);
                self.threads[id].checked += 1;
            }
            let (from, own) = (self.threads[id].time, self.own(step));
            for &op in graph.chains.ops_of(step).iter().filter(|_| !blocks) {
                // Work often starts before the call that launched it has returned.
                let early = (graph.chains.steps.span[step].end - graph.trace.ops.span[op as usize].start).max(0);
                self.issue(op as usize, from + (own - early).max(0));
            }
            self.threads[id] = Cursor { next: step + 1, checked: 0, busy: false, time: from + own };
            self.settle(Awaited::Step(step as u32), from + own);
        }
        Some(())
    }

    fn own(&self, step: usize) -> Nanos {
        let (graph, own) = (self.graph, self.graph.own[step]);
        match () {
            () if self.fix.cuts(step, StepCut::Own) => 0,
            () if self.fix.cuts(step, StepCut::Waits) => graph.pace.launch,
            () if self.fix.cuts(step, StepCut::Brisk) => own.min(graph.pace.launch),
            () if self.fix.cuts(step, StepCut::Excess) => own.min(graph.usual(step)),
            () => own,
        }
    }

    /// The time that the fix takes out of a pause, apart from its block.
    fn cut_from(&self, pause: &Pause) -> Nanos {
        let parts = [(StepCut::Cpu, pause.cpu()), (StepCut::Gil, pause.gil), (StepCut::Input, pause.sleep)];
        parts.into_iter().filter(|(cut, _)| self.fix.cuts(pause.step as usize, *cut)).map(|(_, time)| time).sum()
    }

    fn step_start(&mut self, step: usize, last_end: Nanos, actor: Actor) -> Option<Nanos> {
        let chains = &self.graph.chains;
        let Some(pause) = self.graph.pause(step) else {
            return Some(last_end + if self.fix.cuts(step, StepCut::Cpu) { 0 } else { chains.gap(step).len() });
        };
        let (is_first, cut) = (chains.previous(step).is_none(), self.cut_from(pause));
        let unhindered = (if is_first { pause.span.start } else { last_end }) + pause.span.len() - cut;
        let Some(block) = pause.block else { return Some(unhindered) };
        let arrival = unhindered - block.waited;
        let after_waking = (pause.span.end - block.span.end - cut).max(0);
        let is_cut = |cut| self.fix.cuts(step, cut);
        let woken = match (block.reason, block.waker) {
            (Reason::Lock, _) if is_cut(StepCut::Lock) => return Some(arrival),
            (Reason::Input, _) if is_cut(StepCut::Input) => return Some(arrival),
            (Reason::Input, _) => block.span.end,
            (_, None) => return Some(unhindered),
            (_, Some(waker)) => {
                // What the waker computed before letting go is gone if the fix takes that computation out.
                let delay = block.span.end - chains.steps.span[waker as usize].end;
                let spared = chains
                    .next(waker as usize)
                    .and_then(|next| self.graph.pause(next))
                    .map_or(0, |pause| self.cut_from(pause));
                self.time_of(Awaited::Step(waker), actor)? + (delay - spared).max(delay.min(self.graph.pace.short_lag))
            }
        };
        // A thread that another one starts has no time of its own to arrive at.
        Some(if is_first && block.waker.is_some() { woken + after_waking } else { arrival.max(woken + after_waking) })
    }

    fn issue(&mut self, op: usize, time: Nanos) {
        self.times.op_start[op] = time;
        let lane = self.links.lane_of[op];
        let cursor = self.lanes[lane as usize];
        if !cursor.busy && self.links.lanes.get(lane as usize).get(cursor.next) == Some(&(op as u32)) {
            self.runnable.push(Actor::Lane(lane));
        }
    }

    /// Schedules the lane's next operation. Returns `None` when it has to wait, or is done.
    fn run_lane(&mut self, lane: u32) -> Option<()> {
        let (graph, id) = (self.graph, lane as usize);
        loop {
            let node = *self.links.lanes.get(id).get(self.lanes[id].next)? as usize;
            let is_launched = graph.chains.launcher.get(node).is_some_and(|step| *step != NONE);
            let after = self.links.after.get(node);
            if is_launched && self.times.op_start[node] == OPEN || self.lanes[id].checked > after.len() {
                return None;
            }
            self.lanes[id].busy = true;
            while let Some(other) = after.get(self.lanes[id].checked) {
                let over = self.time_of(Awaited::Node(*other), Actor::Lane(lane))?;
                self.lanes[id].time = self.lanes[id].time.max(over);
                self.lanes[id].checked += 1;
            }
            let free = self.lanes[id].time;
            let Some(&lag) = graph.lag.get(node) else {
                self.finish(node, free);
                continue;
            };
            let lag = match () {
                () if self.fix.cuts_lag(node, LagCut::All) => 0,
                () if self.fix.cuts_lag(node, LagCut::Excess) => lag.min(self.usual_lag),
                () => lag,
            };
            let ready = free.max(self.times.op_start[node]);
            let start = if ready == OPEN { graph.trace.ops.span[node].start } else { ready + lag };
            if self.has_room[graph.capacity.engine[node] as usize] {
                self.times.op_start[node] = start;
                self.finish(node, start.saturating_add(self.work[node]));
                continue;
            }
            self.starts.push(Reverse((start, node as u32)));
            // One more than all its waits marks the operation as scheduled.
            self.lanes[id].checked += 1;
            return None;
        }
    }

    fn finish(&mut self, node: usize, time: Nanos) {
        let cursor = &mut self.lanes[self.links.lane_of[node] as usize];
        *cursor = Cursor { next: cursor.next + 1, checked: 0, busy: false, time };
        self.settle(Awaited::Node(node as u32), time);
    }

    fn start_op(&mut self, op: usize, time: Nanos) {
        let id = self.graph.capacity.engine[op] as usize;
        let engine = &mut self.engines[id];
        let time = if engine.running.is_empty() { time } else { time.max(engine.fluid.now) };
        self.active.extend(engine.running.is_empty().then_some(id));
        engine.fluid.advance(time);
        engine.fluid.load += u64::from(self.graph.capacity.share[op]);
        engine.running.push(Reverse(((engine.fluid.done + self.work[op] as f64).to_bits(), op as u32)));
        engine.look_ahead();
        self.times.op_start[op] = time;
    }

    fn end_op(&mut self, id: usize, time: Nanos) {
        let engine = &mut self.engines[id];
        let Some(Reverse((_, op))) = engine.running.pop() else { return };
        engine.fluid.advance(time);
        engine.fluid.load -= u64::from(self.graph.capacity.share[op as usize]);
        engine.look_ahead();
        if engine.running.is_empty() {
            self.active.retain(|other| *other != id);
        }
        self.finish(op as usize, time);
        self.run_lane(self.links.lane_of[op as usize]);
    }
}

impl Engine {
    fn look_ahead(&mut self) {
        if let Some(Reverse((goal, _))) = self.running.peek() {
            let left = (f64::from_bits(*goal) - self.fluid.done).max(0.0) * self.fluid.slowdown();
            self.next_end = self.fluid.now.saturating_add((left + 0.5) as Nanos);
        }
    }
}
