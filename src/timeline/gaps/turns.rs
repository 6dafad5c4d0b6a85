//! Tells threads that take turns from threads that feed each other, and finds what started and joined each.

use super::releases::{LATEST, ProcessReleases, Releases, SOON};
use super::{Block, Pause, Reason};
use crate::base::stats::Tally;
use crate::base::{Ids, Instant, Span};
use crate::catalog::WaitKind;
use crate::timeline::{Graph, SAME_WORK, StepId};
use crate::trace::{Captured, Name, Process, ThreadId};
use rustc_hash::FxHashMap;

/// A thread with no more syncs than this has no loop of its own.
const LOOP_SYNCS: usize = 10;
/// A thread had a turn during another's gap if it made more syncs than this there.
const TURN_SYNCS: usize = 2;

pub fn find_turns(graph: &Graph, releases: &FxHashMap<Process, ProcessReleases>, pauses: &mut [Pause]) {
    let mut witness = Witness { graph, work: FxHashMap::default() };
    witness.tell_locks_from_hand_offs(pauses);
    let looping = graph.trace.threads.ids().filter(|thread| witness.loops(*thread));
    let first_launches = looping.filter_map(|thread| graph.chains.first_launch(thread));
    let first_turn = first_launches.map(|step| graph.span(step).start).min().unwrap_or_default();
    for pause in pauses {
        let thread = graph.thread(pause.step);
        if graph.launches(thread) {
            witness.tie_to_birth_or_join(&releases[&graph.trace.process_of(thread)].steps, pause, first_turn);
        }
    }
}

#[derive(Clone, Copy)]
enum Relation {
    TakesTurns,
    IsFed,
    /// Two threads that each compute on a steady beat fall into step, and then one seems to wake the other.
    Coincidence,
}

struct Witness<'g> {
    graph: &'g Graph<'g>,
    /// Each thread's GPU time by name, once it has been asked for.
    work: FxHashMap<ThreadId, Tally<Name>>,
}

/// A hand-off that may yet be a lock.
fn open_hand_off(pause: &Pause) -> Option<Block> {
    let block = pause.blocked(Reason::HandOff)?;
    if block.kind == WaitKind::Join { None } else { Some(block) }
}

impl Witness<'_> {
    fn same_work(&mut self, a: ThreadId, b: ThreadId) -> bool {
        for thread in [a, b] {
            self.work.entry(thread).or_insert_with(|| self.graph.work_of(thread));
        }
        self.work[&a].likeness(&self.work[&b]) >= SAME_WORK
    }

    fn syncs_more_than(&self, steps: Ids<StepId>, count: usize) -> bool {
        steps.filter(|step| self.graph.syncs(*step)).nth(count).is_some()
    }

    fn loops(&self, thread: ThreadId) -> bool {
        self.syncs_more_than(self.graph.chains.of_thread(thread), LOOP_SYNCS)
    }

    fn tell_locks_from_hand_offs(&mut self, pauses: &mut [Pause]) {
        let relations = self.relations(pauses);
        for pause in pauses {
            let Some(block) = open_hand_off(pause) else { continue };
            match relations.get(&self.graph.thread(pause.step)) {
                Some(Relation::TakesTurns) => pause.block = Some(Block { reason: Reason::Lock, ..block }),
                Some(Relation::Coincidence) if block.call.is_none() => pause.block = None,
                _ => {}
            }
        }
    }

    /// How each waiting thread stands to the thread that wakes it most. They take turns if they run the same kernels,
    /// or each waits for the other's sync.
    fn relations(&mut self, pauses: &[Pause]) -> FxHashMap<ThreadId, Relation> {
        let graph = self.graph;
        let mut waited = Tally::default();
        let mut after_sync = Tally::default();
        let mut computed = Tally::default();
        let mut pairs = Tally::default();
        for pause in pauses {
            let thread = graph.thread(pause.step);
            computed.add(thread, pause.cpu());
            if let Some(block) = open_hand_off(pause)
                && let Some(waker) = block.waker
            {
                waited.add(thread, block.waited);
                pairs.add((thread, graph.thread(waker)), block.waited);
                if graph.syncs(waker) {
                    after_sync.add(thread, block.waited);
                }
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

    /// The waker ran a loop of the same kernels, and stopped after a sync just as this pause ended.
    fn took_over(&mut self, pause: &Pause, waker: StepId) -> bool {
        let graph = self.graph;
        let thread = graph.thread(pause.step);
        let other = graph.thread(waker);
        let soon = graph.pace.here(SOON);
        let stops = graph.chains.next(waker).is_none_or(|next| graph.chains.gap(next).len() > 2 * soon);
        // The runtime takes about a millisecond to get a thread ready for its first call.
        let window = if graph.chains.is_first(pause.step) { graph.pace.here(LATEST) } else { soon };
        pause.span.end - graph.span(waker).end <= window
            && graph.syncs(waker)
            && stops
            && self.loops(thread)
            && self.loops(other)
            && self.same_work(thread, other)
    }

    /// Ties a thread's first call to what let it start, and a long gap to the thread whose end it waited for.
    /// Locks are unfair, so one thread can run its whole loop in such a gap of another: too few waits for statistics.
    fn tie_to_birth_or_join(&mut self, releases: &Releases, pause: &mut Pause, first_turn: Instant) {
        let graph = self.graph;
        let chains = &self.graph.chains;
        let is_first = chains.is_first(pause.step);
        if pause.block.is_some() || !is_first && pause.sleep.is_positive() {
            return;
        }
        let since = if is_first { Instant::MIN } else { pause.span.start };
        let Some(release) = releases.last_in(graph.thread(pause.step), Span::new(since, pause.span.end)) else {
            return;
        };
        let Some(waker) = release.step else { return };
        let is_lock = !graph.trace.has(Captured::OS_CALLS)
            && self.syncs_more_than(chains.during(release.thread, Span::new(since, release.time)), TURN_SYNCS)
            && self.took_over(pause, waker);
        let was_born_meanwhile = graph.span(chains.of_thread(release.thread).start()).start >= pause.span.start;
        let is_join = chains.next(waker).is_none()
            && (was_born_meanwhile || pause.span.end - release.time <= graph.pace.here(SOON));
        if !is_lock && !is_first && !is_join {
            return;
        }
        let mut span = Span::new(pause.span.start, release.time);
        if is_first {
            span = Span::new(if is_lock { first_turn.min(release.time) } else { release.time }, pause.span.end);
            *pause = Pause { step: pause.step, span, ..Pause::default() };
        }
        let reason = if is_lock { Reason::Lock } else { Reason::HandOff };
        let waited = span.len().min(pause.cpu());
        pause.block = Some(Block { reason, span, waited, call: None, kind: WaitKind::Join, waker: Some(waker) });
    }
}
