//! A thread in the replay: its gaps, its calls, and what they wait for.

use super::{Actor, Awaited, Replay, StepCut};
use crate::base::{Duration, Id, Ids, Instant};
use crate::timeline::{Block, Delay, Pause, Reason, StepId};
use crate::trace::ThreadId;

#[derive(Clone, Copy)]
pub struct ThreadCursor {
    step: StepId,
    has_begun: bool,
    /// How many of the step's waits are known to be over.
    waits_over: usize,
    /// When the step before was over, or the latest of this one's start and those waits.
    time: Instant,
}

impl ThreadCursor {
    pub fn before(step: StepId) -> Self {
        Self { step, has_begun: false, waits_over: 0, time: Instant::ZERO }
    }
}

impl Replay<'_> {
    /// Returns `None` when the thread has to wait.
    pub(super) fn run_thread(&mut self, thread: ThreadId) -> Option<()> {
        let graph = self.graph;
        let actor = Actor::Thread(thread);
        for step in Ids::between(self.threads[thread].step, graph.chains.of_thread(thread).end()) {
            let cuts = self.plan.cuts(step);
            let ops = graph.chains.ops_of(step);
            // A call that waits for its own work hands it over first. Any other does so once its waits are over.
            let (issued_first, issued_last) =
                if graph.links.blocks_on_itself(step) { (ops, &[][..]) } else { (&[][..], ops) };
            if !self.threads[thread].has_begun {
                let last_end = self.threads[thread].time;
                let gap = self.step_start(step, cuts, last_end, actor)? - last_end;
                let start = last_end + self.plan.limited(Delay::Gap(step), gap);
                self.threads[thread] = ThreadCursor { has_begun: true, time: start, ..ThreadCursor::before(step) };
                if let Some(wanted) = self.times.step_start.get_mut(step) {
                    *wanted = start;
                }
                for &op in issued_first {
                    self.issue(op, start);
                }
            }
            let waits = if cuts.contains(StepCut::WAITS) { &[] } else { self.links.waits.get(step) };
            while let Some(edge) = waits.get(self.threads[thread].waits_over) {
                let over = self.time_of(Awaited::Node(edge.node), actor)?;
                let cursor = &mut self.threads[thread];
                cursor.time = cursor.time.max(over);
                cursor.waits_over += 1;
            }
            let from = self.threads[thread].time;
            let own = self.plan.limited(Delay::Call(step), self.own(step, cuts));
            for &op in issued_last {
                // Work often starts before the call that launched it has returned.
                let early = (graph.span(step).end - graph.trace.ops.span[op].start).or_zero();
                self.issue(op, from + (own - early).or_zero());
            }
            self.threads[thread] = ThreadCursor { time: from + own, ..ThreadCursor::before(step.following()) };
            self.settle(Awaited::Step(step), from + own);
        }
        Some(())
    }

    fn own(&self, step: StepId, cuts: StepCut) -> Duration {
        let graph = self.graph;
        let own = self.graph.own(step);
        let own = if cuts.contains(StepCut::OWN) {
            Duration::ZERO
        } else if cuts.contains(StepCut::WAITS) {
            graph.pace.launch
        } else if cuts.contains(StepCut::BRISK) {
            own.min(graph.pace.launch)
        } else if cuts.contains(StepCut::EXCESS) {
            own.min(graph.usual(step))
        } else {
            own
        };
        match self.plan.haste {
            Some(haste) if own <= graph.pace.dispatch_gap && graph.span(step).start >= haste.from => {
                own.scaled(if graph.kind(step).is_heavy() { haste.short_heavy_calls } else { haste.calls })
            }
            _ => own,
        }
    }

    /// Some time in a step or the gap before it, on the plan's host.
    pub(super) fn hastened(&self, step: StepId, time: Duration) -> Duration {
        match self.plan.haste {
            Some(haste) if self.graph.span(step).start >= haste.from => {
                time.scaled(if time <= self.graph.pace.dispatch_gap { haste.calls } else { haste.host })
            }
            _ => time,
        }
    }

    /// The time that the plan takes out of a pause, apart from its block.
    fn cut_from(&self, pause: &Pause) -> Duration {
        let cuts = self.plan.cuts(pause.step);
        let computed =
            if cuts.contains(StepCut::CPU) { Duration::ZERO } else { self.hastened(pause.step, pause.cpu()) };
        let is_unprofiled = self.plan.haste.is_some_and(|haste| pause.span.start >= haste.from);
        let parts = [
            (cuts.contains(StepCut::GIL), pause.gil),
            (cuts.contains(StepCut::INPUT), pause.sleep),
            (cuts.contains(StepCut::DRIVER), pause.driver),
            (is_unprofiled, pause.overhead),
        ];
        pause.cpu() - computed + parts.into_iter().filter(|(is_cut, _)| *is_cut).map(|(_, time)| time).sum()
    }

    /// `None` while the step of another thread that lets this one go is not over.
    fn step_start(&mut self, step: StepId, cuts: StepCut, last_end: Instant, actor: Actor) -> Option<Instant> {
        let chains = &self.graph.chains;
        let Some(pause) = self.pauses.before(step) else {
            let gap = if cuts.contains(StepCut::CPU) { Duration::ZERO } else { chains.gap(step).len() };
            return Some(last_end + self.hastened(step, gap));
        };
        let is_first = chains.is_first(step);
        let cut = self.cut_from(pause);
        let unhindered = (if is_first { pause.span.start } else { last_end }) + pause.span.len() - cut;
        let Some(block) = pause.block else { return Some(unhindered) };
        let arrival = unhindered - block.waited;
        let woken = match (block.reason, block.waker) {
            (Reason::Lock, _) if cuts.contains(StepCut::LOCK) => return Some(arrival),
            (Reason::Input, _) if cuts.contains(StepCut::INPUT) => return Some(arrival),
            (Reason::Input, _) => block.span.end,
            (Reason::Gpu(op), _) => {
                let late = block.span.end - self.graph.trace.ops.span[op].end;
                self.time_of(Awaited::Node(op.into()), actor)? + late
            }
            (_, None) => return Some(unhindered),
            (_, Some(waker)) => self.time_of(Awaited::Step(waker), actor)? + self.wake_delay(block, waker),
        };
        let resumed = woken + (pause.span.end - block.span.end - cut).or_zero();
        // A thread that another one starts has no time of its own to arrive at.
        Some(if is_first && block.waker.is_some() { resumed } else { arrival.max(resumed) })
    }

    /// From the end of the waker's step to the wake-up. What the waker computed before letting go is gone
    /// if the plan takes that computation out.
    fn wake_delay(&self, block: Block, waker: StepId) -> Duration {
        let delay = block.span.end - self.graph.span(waker).end;
        let next_pause = self.graph.chains.next(waker).and_then(|next| self.pauses.before(next));
        let spared = next_pause.map_or(Duration::ZERO, |pause| self.cut_from(pause));
        (delay - spared).max(delay.min(self.graph.pace.short_lag))
    }
}
