//! The crowded engines in the replay, whose operations slow each other and so must start and end in time order.

use crate::base::{Column, Duration, Instant, filled, nanos};
use crate::timeline::graph::{Capacity, EngineId, Fluid};
use crate::trace::OpId;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Clone, Default)]
struct EngineState {
    fluid: Fluid,
    /// By the bits of the `done` at which each is over; positive floats order as their bits do.
    running: BinaryHeap<Reverse<(u64, OpId)>>,
    next_end: Option<Instant>,
}

impl EngineState {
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
    all: Column<EngineId, EngineState>,
    /// When each engine next ends an operation. An entry is stale once its engine has started or ended another.
    ends: BinaryHeap<Reverse<(Instant, EngineId)>>,
    /// Operations whose start is known, and still to come.
    starts: BinaryHeap<Reverse<(Instant, OpId)>>,
}

impl<'a> Engines<'a> {
    pub fn new(capacity: &'a Capacity) -> Self {
        Self {
            capacity,
            all: filled(capacity.engines, EngineState::default()),
            ends: BinaryHeap::new(),
            starts: BinaryHeap::new(),
        }
    }

    pub fn queue(&mut self, op: OpId, start: Instant) {
        self.starts.push(Reverse((start, op)));
    }

    /// Starts what is due, noting when in `started`, until some operation ends. `None` if nothing is left to run.
    pub fn run_to_next_end(
        &mut self,
        work: &Column<OpId, Duration>,
        started: &mut Column<OpId, Instant>,
    ) -> Option<(OpId, Instant)> {
        loop {
            let ending = self.next_end();
            match self.starts.peek() {
                Some(&Reverse((start, op))) if ending.is_none_or(|(end, _)| start < end) => {
                    self.starts.pop();
                    started[op] = self.start(op, start, work[op]);
                }
                _ => return self.end(ending?.1),
            }
        }
    }

    fn next_end(&mut self) -> Option<(Instant, EngineId)> {
        loop {
            let &Reverse((end, id)) = self.ends.peek()?;
            if self.all[id].next_end == Some(end) {
                return Some((end, id));
            }
            self.ends.pop();
        }
    }

    /// Returns when it really started.
    fn start(&mut self, op: OpId, time: Instant, work: Duration) -> Instant {
        let id = self.capacity.engine[op];
        let engine = &mut self.all[id];
        engine.fluid.start(time, self.capacity.share[op]);
        engine.running.push(Reverse(((engine.fluid.done + work.nanos() as f64).to_bits(), op)));
        self.ends.extend(engine.look_ahead().map(|end| Reverse((end, id))));
        engine.fluid.now
    }

    fn end(&mut self, id: EngineId) -> Option<(OpId, Instant)> {
        let engine = &mut self.all[id];
        let Reverse((_, op)) = engine.running.pop()?;
        let time = engine.next_end?;
        engine.fluid.end(time, self.capacity.share[op]);
        self.ends.pop();
        self.ends.extend(engine.look_ahead().map(|end| Reverse((end, id))));
        Some((op, time))
    }
}
