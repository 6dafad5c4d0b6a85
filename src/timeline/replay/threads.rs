//! A thread in the replay: its gaps, its calls, and what they wait for.

use super::{Actor, Awaited, CallCut, Replay};
use crate::base::{Duration, Id, Ids, Instant};
use crate::timeline::{BlockedWait, Delay, HostCallId, HostGap, WaitReason};
use crate::trace::ThreadId;

#[derive(Clone, Copy)]
pub struct ThreadCursor {
    call: HostCallId,
    has_begun: bool,
    /// How many of the call's waits are known to be over.
    waits_over: usize,
    /// Before the call has begun, the end of the previous call. Then the latest of its start and its finished waits.
    time: Instant,
}

impl ThreadCursor {
    pub fn before(call: HostCallId) -> Self {
        Self { call, has_begun: false, waits_over: 0, time: Instant::ZERO }
    }
}

impl Replay<'_> {
    /// Returns `None` when the thread has to wait.
    pub(super) fn run_thread(&mut self, thread: ThreadId) -> Option<()> {
        let graph = self.graph;
        let actor = Actor::Thread(thread);
        for call in Ids::between(self.threads[thread].call, graph.host.of_thread(thread).end()) {
            let cuts = self.edits.cuts(call);
            let ops = graph.host.ops_of(call);
            // A call that waits for its own work hands it over first. Any other does so once its waits are over.
            let (issued_first, issued_last) =
                if graph.links.blocks_on_itself(call) { (ops, &[][..]) } else { (&[][..], ops) };
            if !self.threads[thread].has_begun {
                let last_end = self.threads[thread].time;
                let gap = self.call_start(call, cuts, last_end, actor)? - last_end;
                let start = last_end + self.edits.limited(Delay::Gap(call), gap);
                self.threads[thread] = ThreadCursor { has_begun: true, time: start, ..ThreadCursor::before(call) };
                if let Some(wanted) = self.times.call_start.get_mut(call) {
                    *wanted = start;
                }
                for &op in issued_first {
                    self.issue(op, start);
                }
            }
            let waits = if cuts.contains(CallCut::WAITS) { &[] } else { self.links.waits.get(call) };
            while let Some(edge) = waits.get(self.threads[thread].waits_over) {
                let over = self.time_of(Awaited::Node(edge.node), actor)?;
                let cursor = &mut self.threads[thread];
                cursor.time = cursor.time.max(over);
                cursor.waits_over += 1;
            }
            let from = self.threads[thread].time;
            let self_time = self.edits.limited(Delay::Call(call), self.edited_self_time(call, cuts));
            for &op in issued_last {
                // Work often starts before the call that launched it has returned.
                let early = (graph.span(call).end - graph.trace.ops.span[op].start).or_zero();
                self.issue(op, from + (self_time - early).or_zero());
            }
            self.threads[thread] = ThreadCursor { time: from + self_time, ..ThreadCursor::before(call.following()) };
            self.settle(Awaited::Call(call), from + self_time);
        }
        Some(())
    }

    /// A call's self time after the edits.
    fn edited_self_time(&self, call: HostCallId, cuts: CallCut) -> Duration {
        let graph = self.graph;
        let recorded = graph.self_time(call);
        let time = if cuts.contains(CallCut::SELF_TIME) {
            Duration::ZERO
        } else if cuts.contains(CallCut::WAITS) {
            graph.latency.launch
        } else if cuts.contains(CallCut::CAP_AT_LAUNCH_COST) {
            recorded.min(graph.latency.launch)
        } else if cuts.contains(CallCut::EXCESS) {
            recorded.min(graph.usual(call))
        } else {
            recorded
        };
        match self.edits.speedup {
            Some(speedup) if time <= graph.latency.dispatch_gap && graph.span(call).start >= speedup.from => {
                let holds_lock = graph.kind(call).holds_driver_lock();
                time.scaled(if holds_lock { speedup.short_heavy_calls } else { speedup.calls })
            }
            _ => time,
        }
    }

    /// Applies the host speedup, if any, to some time in `call` or in the gap before it.
    pub(super) fn faster_host(&self, call: HostCallId, time: Duration) -> Duration {
        match self.edits.speedup {
            Some(speedup) if self.graph.span(call).start >= speedup.from => {
                time.scaled(if time <= self.graph.latency.dispatch_gap { speedup.calls } else { speedup.host })
            }
            _ => time,
        }
    }

    /// The time that the edits take out of a host gap, apart from its blocked wait.
    fn cut_from(&self, gap: &HostGap) -> Duration {
        let cuts = self.edits.cuts(gap.call);
        let computed = if cuts.contains(CallCut::CPU) { Duration::ZERO } else { self.faster_host(gap.call, gap.cpu()) };
        let is_unprofiled = self.edits.speedup.is_some_and(|speedup| gap.span.start >= speedup.from);
        let parts = [
            (cuts.contains(CallCut::GIL), gap.gil),
            (cuts.contains(CallCut::INPUT), gap.sleep),
            (cuts.contains(CallCut::DRIVER), gap.driver),
            (is_unprofiled, gap.overhead),
        ];
        gap.cpu() - computed + parts.into_iter().filter(|(is_cut, _)| *is_cut).map(|(_, time)| time).sum()
    }

    /// When a call starts in the replay. `None` while the call or operation that wakes its thread is not over.
    fn call_start(&mut self, call: HostCallId, cuts: CallCut, last_end: Instant, actor: Actor) -> Option<Instant> {
        let host = &self.graph.host;
        let Some(host_gap) = self.gaps.before(call) else {
            let gap = if cuts.contains(CallCut::CPU) { Duration::ZERO } else { host.gap(call).len() };
            return Some(last_end + self.faster_host(call, gap));
        };
        let is_first = host.is_first(call);
        let cut = self.cut_from(host_gap);
        let unhindered = (if is_first { host_gap.span.start } else { last_end }) + host_gap.span.len() - cut;
        let Some(block) = host_gap.block else { return Some(unhindered) };
        let arrival = unhindered - block.waited;
        let woken = match (block.reason, block.waker) {
            (WaitReason::Lock, _) if cuts.contains(CallCut::LOCK) => return Some(arrival),
            (WaitReason::Input, _) if cuts.contains(CallCut::INPUT) => return Some(arrival),
            (WaitReason::Input, _) if block.is_paced => block.span.end,
            (WaitReason::Input, _) => return Some(unhindered),
            (WaitReason::Gpu(op), _) => {
                let late = block.span.end - self.graph.trace.ops.span[op].end;
                self.time_of(Awaited::Node(op.into()), actor)? + late
            }
            (_, None) => return Some(unhindered),
            (_, Some(waker)) => self.time_of(Awaited::Call(waker), actor)? + self.wake_delay(block, waker),
        };
        let resumed = woken + (host_gap.span.end - block.span.end - cut).or_zero();
        // A thread that another one starts has no time of its own to arrive at.
        Some(if is_first && block.waker.is_some() { resumed } else { arrival.max(resumed) })
    }

    /// The time from the end of the waker to the wake-up. What the waker's thread computed before letting go is left
    /// out if the edits remove that computation.
    fn wake_delay(&self, block: BlockedWait, waker: HostCallId) -> Duration {
        let delay = block.span.end - self.graph.span(waker).end;
        let next_gap = self.graph.host.next(waker).and_then(|next| self.gaps.before(next));
        let spared = next_gap.map_or(Duration::ZERO, |gap| self.cut_from(gap));
        (delay - spared).max(delay.min(self.graph.latency.short_lag))
    }
}
