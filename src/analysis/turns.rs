//! Tells threads that take turns from threads that feed each other.

use super::graph::Graph;
use super::pauses::{Block, Pause, Reason};
use super::releases::{Releases, WINDOWS, last_in};
use super::stats::Tally;
use crate::trace::*;
use rustc_hash::FxHashMap;

/// Two threads run the same kernels when this much of their GPU time is under the same names.
const SAME_WORK: f64 = 0.8;
/// A thread with fewer syncs has no loop of its own.
const LOOP_SYNCS: usize = 10;

pub struct Witness<'g> {
    graph: &'g Graph<'g>,
    /// Each thread's GPU time by name, once it has been asked for.
    work: FxHashMap<ThreadId, Tally<Name>>,
}

impl<'g> Witness<'g> {
    pub fn new(graph: &'g Graph<'g>) -> Self {
        Self { graph, work: FxHashMap::default() }
    }

    fn thread(&self, step: u32) -> ThreadId {
        self.graph.chains.steps.thread[step as usize]
    }

    fn same_work(&mut self, a: ThreadId, b: ThreadId) -> bool {
        [a, b].into_iter().for_each(|thread| _ = self.work.entry(thread).or_insert_with(|| self.graph.work_of(thread)));
        let (a, b) = (&self.work[&a], &self.work[&b]);
        let (all_a, all_b) = (a.total().time, b.total().time);
        a.iter().map(|(name, sum)| ratio(sum.time, all_a).min(ratio(b.get(name).time, all_b))).sum::<f64>() >= SAME_WORK
    }

    /// Threads take turns if they run the same kernels, or each waits for the other's sync. Otherwise one feeds the other.
    pub fn tell_locks_from_hand_offs(&mut self, pauses: &mut [Pause]) {
        let is_open = |block: &Block| block.reason == Reason::HandOff && block.kind != WaitKind::Join;
        let (mut waited, mut after_sync, mut wakers, mut unexplained) =
            (Tally::default(), Tally::default(), Tally::default(), Tally::default());
        for pause in pauses.iter() {
            let thread = self.thread(pause.step);
            unexplained.add(thread, pause.cpu());
            if let Some((block, waker)) = pause.block.filter(is_open).and_then(|block| Some((block, block.waker?))) {
                waited.add(thread, block.waited);
                wakers.add((thread, self.thread(waker)), block.waited);
                after_sync.add(thread, if self.graph.syncs(waker as usize) { block.waited } else { 0 });
            }
        }
        let follows_syncs = |thread: ThreadId| 2 * after_sync.get(&thread).time > waited.get(&thread).time;
        let mut takes_turns: FxHashMap<ThreadId, Option<bool>> = FxHashMap::default();
        for ((thread, waker), _) in wakers.ranked() {
            takes_turns.entry(thread).or_insert_with(|| {
                // Two threads that each compute on a steady beat fall into step, and then one seems to wake the other.
                let is_coincidence =
                    waited.get(&waker).count == 0 && 2 * unexplained.get(&waker).time > waited.get(&thread).time;
                (!is_coincidence)
                    .then(|| follows_syncs(thread) && follows_syncs(waker) || self.same_work(thread, waker))
            });
        }
        for pause in pauses {
            let Some(block) = pause.block.as_mut().filter(|block| is_open(block)) else { continue };
            match takes_turns.get(&self.thread(pause.step)) {
                Some(Some(true)) => block.reason = Reason::Lock,
                Some(None) if block.call.is_none() => pause.block = None,
                _ => {}
            }
        }
    }

    /// The waker ran a loop of the same kernels, and stopped after a sync just as this thread went on.
    fn took_over(&mut self, thread: ThreadId, waker: usize, at: Nanos) -> bool {
        let (graph, other) = (self.graph, self.thread(waker as u32));
        let soon = graph.pace.here(WINDOWS[2]);
        let stops = graph.chains.next(waker).is_none_or(|next| graph.chains.gap(next).len() > 2 * soon);
        // The runtime takes about a millisecond to get a thread ready for its first call.
        let is_first = graph.chains.steps.span[graph.chains.of_thread(thread).start].start == at;
        at - graph.chains.steps.span[waker].end <= if is_first { graph.pace.here(WINDOWS[3]) } else { soon }
            && graph.syncs(waker)
            && stops
            && self.loops(thread)
            && self.loops(other)
            && self.same_work(thread, other)
    }

    pub fn loops(&self, thread: ThreadId) -> bool {
        self.graph.chains.of_thread(thread).filter(|step| self.graph.syncs(*step)).nth(LOOP_SYNCS).is_some()
    }

    /// Ties a thread's first call to what let it start, and a long gap to the thread whose end it waited for.
    /// Locks are unfair, so one thread can run its whole loop in such a gap of another: too few waits for statistics.
    pub fn births_and_joins(&mut self, releases: &Releases, pause: &mut Pause, first_turn: Nanos) {
        let (graph, thread) = (self.graph, self.thread(pause.step));
        let chains = &graph.chains;
        let is_first = chains.previous(pause.step as usize).is_none();
        if pause.block.is_some() || !is_first && pause.sleep > 0 {
            return;
        }
        let since = if is_first { Nanos::MIN } else { pause.span.start };
        let Some((release, waker)) = last_in(&releases.steps, thread, Span::new(since, pause.span.end))
            .and_then(|release| Some((release, release.step?)))
        else {
            return;
        };
        let born = chains.steps.span[chains.of_thread(release.thread).start].start;
        let outlasted = || {
            chains
                .during(release.thread, Span::new(since.max(born), release.time))
                .filter(|step| graph.syncs(*step))
                .nth(2)
                .is_some()
        };
        let reason = if !graph.trace.captured.os_calls
            && outlasted()
            && self.took_over(thread, waker as usize, pause.span.end)
        {
            Reason::Lock
        } else if is_first
            || chains.next(waker as usize).is_none()
                && (born >= pause.span.start || pause.span.end - release.time <= graph.pace.here(WINDOWS[2]))
        {
            Reason::HandOff
        } else {
            return;
        };
        if is_first {
            let start = if reason == Reason::Lock { first_turn.min(release.time) } else { release.time };
            *pause = Pause { step: pause.step, span: Span::new(start, pause.span.end), ..Pause::default() };
        }
        let span = Span::new(pause.span.start, if is_first { pause.span.end } else { release.time });
        pause.block = Some(Block {
            reason,
            span,
            waited: span.len().min(pause.cpu()),
            call: None,
            kind: WaitKind::Join,
            waker: Some(waker),
        });
    }
}
