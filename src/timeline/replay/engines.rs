//! Replays the engines (see `EngineId`) that can be oversubscribed. Their operations slow each other, and so must start
//! and end in time order.

use super::Schedule;
use crate::base::{Column, Duration, Instant, filled, nanos};
use crate::timeline::graph::{Capacity, EngineId, Fluid};
use crate::trace::OpId;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Clone, Default)]
struct EngineState {
    fluid: Fluid,
    /// The running operations, keyed by the bits of the `Fluid::done` at which each ends. Positive floats order as
    /// their bits do.
    running: BinaryHeap<Reverse<(u64, OpId)>>,
    next_end: Option<Instant>,
}

impl EngineState {
    /// Updates and returns when the engine next ends an operation, if no other starts first.
    fn look_ahead(&mut self) -> Option<Instant> {
        self.next_end = self.running.peek().map(|Reverse((goal, _))| {
            let left = (f64::from_bits(*goal) - self.fluid.done).max(0.0) * self.fluid.slowdown();
            self.fluid.now + nanos((left + 0.5) as i64)
        });
        self.next_end
    }
}

pub struct Engines<'a> {
    capacity: &'a Capacity,
    states: Column<EngineId, EngineState>,
    /// When each engine next ends an operation. An entry is stale once its engine has started or ended another.
    ends: BinaryHeap<Reverse<(Instant, EngineId)>>,
    /// Operations whose start is known, and still to come.
    starts: BinaryHeap<Reverse<(Instant, OpId)>>,
}

impl<'a> Engines<'a> {
    pub fn new(capacity: &'a Capacity) -> Self {
        let states = filled(capacity.engines, EngineState::default());
        Self { capacity, states, ends: BinaryHeap::new(), starts: BinaryHeap::new() }
    }

    pub fn queue(&mut self, op: OpId, start: Instant) {
        self.starts.push(Reverse((start, op)));
    }

    /// Starts the operations that are due, noting when in `times`, until one ends. Returns that one and its end, or
    /// `None` if nothing is left to run.
    pub fn run_to_next_end(&mut self, work: &Column<OpId, Duration>, times: &mut Schedule) -> Option<(OpId, Instant)> {
        loop {
            let ending = self.next_end();
            match self.starts.peek() {
                Some(&Reverse((start, op))) if ending.is_none_or(|(end, _)| start < end) => {
                    self.starts.pop();
                    times.op_start[op] = self.start(op, start, work[op]);
                }
                _ => return self.end(ending?.1),
            }
        }
    }

    fn next_end(&mut self) -> Option<(Instant, EngineId)> {
        loop {
            let &Reverse((end, id)) = self.ends.peek()?;
            if self.states[id].next_end == Some(end) {
                return Some((end, id));
            }
            self.ends.pop();
        }
    }

    /// Starts an operation, and returns when it really started: later than `time` if the engine's clock is past that.
    fn start(&mut self, op: OpId, time: Instant, work: Duration) -> Instant {
        let id = self.capacity.engine[op];
        let engine = &mut self.states[id];
        engine.fluid.start(time, self.capacity.share[op]);
        engine.running.push(Reverse(((engine.fluid.done + work.nanos() as f64).to_bits(), op)));
        self.ends.extend(engine.look_ahead().map(|end| Reverse((end, id))));
        engine.fluid.now
    }

    fn end(&mut self, id: EngineId) -> Option<(OpId, Instant)> {
        let engine = &mut self.states[id];
        let Reverse((_, op)) = engine.running.pop()?;
        let time = engine.next_end?;
        engine.fluid.end(time, self.capacity.share[op]);
        self.ends.pop();
        self.ends.extend(engine.look_ahead().map(|end| Reverse((end, id))));
        Some((op, time))
    }
}
