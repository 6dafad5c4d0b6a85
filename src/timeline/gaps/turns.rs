//! Tells threads that take turns at a lock from threads that feed each other, and finds what started and joined each.

use super::releases::{BUSY_WAKE_UP, LATEST_WAKE_UP, ProcessReleases, Releases};
use super::{BlockedWait, HostGap, WaitReason};
use crate::base::{Ids, Instant, Span, Tally};
use crate::catalog::WaitKind;
use crate::timeline::{DependencyGraph, HostCallId, SAME_WORK};
use crate::trace::{Captured, Name, Process, ThreadId};
use rustc_hash::FxHashMap;

/// A thread with no more syncs than this has no loop of its own. A guess.
const LOOP_SYNCS: usize = 10;
/// A thread had a turn during another's gap if it made more syncs than this there. A guess.
const TURN_SYNCS: usize = 2;

pub fn find_turns(graph: &DependencyGraph, releases: &FxHashMap<Process, ProcessReleases>, gaps: &mut [HostGap]) {
    let mut judge = ThreadJudge { graph, work: FxHashMap::default() };
    judge.tell_locks_from_hand_offs(gaps);
    let looping = graph.trace.threads.ids().filter(|thread| judge.loops(*thread));
    let first_launches = looping.filter_map(|thread| graph.host.first_launch(thread));
    let first_turn = first_launches.map(|call| graph.span(call).start).min().unwrap_or_default();
    for gap in gaps {
        let thread = graph.thread(gap.call);
        if graph.launches(thread) {
            judge.tie_to_birth_or_join(&releases[&graph.trace.process_of(thread)].calls, gap, first_turn);
        }
    }
}

/// How a waiting thread relates to the thread that wakes it most.
#[derive(Clone, Copy)]
enum Relation {
    TakesTurns,
    IsFed,
    /// Two threads that each compute on a steady beat fall into step, and then one seems to wake the other.
    Coincidence,
}

/// Judges from their calls and kernels how threads relate.
struct ThreadJudge<'g> {
    graph: &'g DependencyGraph<'g>,
    /// Each thread's GPU time by name, once it has been asked for.
    work: FxHashMap<ThreadId, Tally<Name>>,
}

/// The gap's wait, if it is a hand-off that may yet turn out to be a lock.
fn open_hand_off(gap: &HostGap) -> Option<BlockedWait> {
    gap.blocked(WaitReason::HandOff).filter(|block| block.kind != WaitKind::Join)
}

impl ThreadJudge<'_> {
    fn same_work(&mut self, a: ThreadId, b: ThreadId) -> bool {
        for thread in [a, b] {
            self.work.entry(thread).or_insert_with(|| self.graph.work_of(thread));
        }
        self.work[&a].likeness(&self.work[&b]) >= SAME_WORK
    }

    fn syncs_more_than(&self, calls: Ids<HostCallId>, count: usize) -> bool {
        calls.filter(|call| self.graph.syncs(*call)).nth(count).is_some()
    }

    fn loops(&self, thread: ThreadId) -> bool {
        self.syncs_more_than(self.graph.host.of_thread(thread), LOOP_SYNCS)
    }

    fn tell_locks_from_hand_offs(&mut self, gaps: &mut [HostGap]) {
        let relations = self.relations(gaps);
        for gap in gaps {
            let Some(block) = open_hand_off(gap) else { continue };
            match relations.get(&self.graph.thread(gap.call)) {
                Some(Relation::TakesTurns) => gap.block = Some(BlockedWait { reason: WaitReason::Lock, ..block }),
                Some(Relation::Coincidence) if block.os_call.is_none() => gap.block = None,
                _ => {}
            }
        }
    }

    /// The relation of each waiting thread to its main waker. Two threads take turns if they run the same kernels, or
    /// if each waits for the other's sync.
    fn relations(&mut self, gaps: &[HostGap]) -> FxHashMap<ThreadId, Relation> {
        let graph = self.graph;
        let mut waited = Tally::default();
        let mut after_sync = Tally::default();
        let mut computed = Tally::default();
        let mut pairs = Tally::default();
        for gap in gaps {
            let thread = graph.thread(gap.call);
            computed.add(thread, gap.cpu());
            let Some(block @ BlockedWait { waker: Some(waker), .. }) = open_hand_off(gap) else { continue };
            waited.add(thread, block.waited);
            pairs.add((thread, graph.thread(waker)), block.waited);
            if graph.syncs(waker) {
                after_sync.add(thread, block.waited);
            }
        }
        let follows_syncs = |thread: ThreadId| 2 * after_sync.get(thread).time > waited.get(thread).time;
        let mut relations = FxHashMap::default();
        for ((thread, waker), _) in pairs.ranked() {
            relations.entry(thread).or_insert_with(|| {
                if waited.get(waker).count == 0 && 2 * computed.get(waker).time > waited.get(thread).time {
                    Relation::Coincidence
                } else if follows_syncs(thread) && follows_syncs(waker) || self.same_work(thread, waker) {
                    Relation::TakesTurns
                } else {
                    Relation::IsFed
                }
            });
        }
        relations
    }

    /// Whether the waker's thread ran a loop of the same kernels, and stopped after a sync just as `gap` ended.
    fn took_over(&mut self, gap: &HostGap, waker: HostCallId) -> bool {
        let graph = self.graph;
        let thread = graph.thread(gap.call);
        let other = graph.thread(waker);
        let soon = graph.latency.here(BUSY_WAKE_UP);
        let stops = graph.host.next(waker).is_none_or(|next| graph.host.gap(next).len() > 2 * soon);
        // The runtime takes about a millisecond to get a thread ready for its first call.
        let window = if graph.host.is_first(gap.call) { graph.latency.here(LATEST_WAKE_UP) } else { soon };
        let hands_over = gap.span.end - graph.span(waker).end <= window && graph.syncs(waker) && stops;
        hands_over && self.loops(thread) && self.loops(other) && self.same_work(thread, other)
    }

    /// Ties a thread's first call to what let it start, and a long gap to the thread whose end it waited for.
    /// Locks are unfair, so one thread can run its whole loop in such a gap of another: too few waits for statistics.
    fn tie_to_birth_or_join(&mut self, releases: &Releases, gap: &mut HostGap, first_turn: Instant) {
        let graph = self.graph;
        let host = &self.graph.host;
        let is_first = host.is_first(gap.call);
        if gap.block.is_some() || !is_first && gap.sleep.is_positive() {
            return;
        }
        let since = if is_first { Instant::MIN } else { gap.span.start };
        let Some(release) = releases.last_in(graph.thread(gap.call), Span { start: since, ..gap.span }) else { return };
        let Some(waker) = release.call else { return };
        let is_lock = !graph.trace.has(Captured::OS_CALLS)
            && self.syncs_more_than(host.during(release.thread, Span::new(since, release.time)), TURN_SYNCS)
            && self.took_over(gap, waker);
        let was_born_meanwhile = graph.span(host.of_thread(release.thread).start()).start >= gap.span.start;
        let is_join = host.next(waker).is_none()
            && (was_born_meanwhile || gap.span.end - release.time <= graph.latency.here(BUSY_WAKE_UP));
        if !is_lock && !is_first && !is_join {
            return;
        }
        let mut span = Span::new(gap.span.start, release.time);
        if is_first {
            span = Span::new(if is_lock { first_turn.min(release.time) } else { release.time }, gap.span.end);
            *gap = HostGap { call: gap.call, span, ..HostGap::default() };
        }
        let reason = if is_lock { WaitReason::Lock } else { WaitReason::HandOff };
        let waited = span.len().min(gap.cpu());
        gap.block = Some(BlockedWait { waker: Some(waker), ..BlockedWait::new(reason, WaitKind::Join, span, waited) });
    }
}
