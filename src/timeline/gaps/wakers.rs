//! Finds who ended each pause of a thread, and so whether it waited for another launching thread or for input.

use super::releases::{LATEST, ProcessReleases, Release, WOKEN};
use super::{Block, Pause, Reason};
use crate::base::stats::{Counts, Tally, quantile, spread};
use crate::base::{Duration, Span, ratio};
use crate::catalog::{WaitKind, waits_for_a_source};
use crate::timeline::{Graph, StepId};
use crate::trace::{Name, Process, ThreadId};
use rustc_hash::FxHashMap;

/// Waits that are fewer than this, or add up to less than this share of a thread's life, do not set its pace.
const FEWEST_WAITS: usize = 3;
const STRAY_SHARE: f64 = 0.05;
/// Slow wake-ups of a wait come up to this many times later than the window that proved it.
const SLOW_WAKE_UP: i64 = 4;
/// Fewer sleeps show no beat.
const FEWEST_SLEEPS: usize = 8;
/// What a thread computes at one place is this quantile of its times there, since the longer ones may hold a wait.
const UNDISTURBED: f64 = 0.25;
/// It is no computation if it is this many times as long as the shortest blank pauses, which are the second quantile.
const LONG_BESIDE_BLANKS: i64 = 2;
const SHORTEST_BLANKS: f64 = 0.05;

/// `pauses` are by step. Those that follow another launching thread become hand-offs, until `turns` has looked at them.
pub fn find_wakers(graph: &Graph, releases: &FxHashMap<Process, ProcessReleases>, pauses: &mut [Pause]) {
    for pauses in pauses.chunk_by_mut(|a, b| graph.thread(a.step) == graph.thread(b.step)) {
        let thread = graph.thread(pauses[0].step);
        if graph.launches(thread) {
            let mut waiter = Waiter { graph, releases: &releases[&graph.trace.process_of(thread)], thread, pauses };
            let is_fed = waiter.explain_recorded_waits();
            if !is_fed {
                waiter.find_preemptions();
            }
            waiter.unpin(is_fed);
            waiter.find_unrecorded_waits();
            waiter.find_paced_sleeps();
        }
    }
}

/// One launching thread.
struct Waiter<'a> {
    graph: &'a Graph<'a>,
    releases: &'a ProcessReleases,
    thread: ThreadId,
    pauses: &'a mut [Pause],
}

impl Waiter<'_> {
    /// Waits that the trace names. Returns whether they follow a thread that launches nothing.
    fn explain_recorded_waits(&mut self) -> bool {
        let thread = self.thread;
        let pace = self.graph.pace;
        let ProcessReleases { steps, feeds } = self.releases;
        let is_open = |block: &Block| matches!(block.kind, WaitKind::Signal | WaitKind::OffCpu | WaitKind::Input);
        let open: Vec<Span> =
            self.pauses.iter().filter_map(|pause| pause.block).filter(is_open).map(|block| block.span).collect();
        let by_steps = steps.explain(thread, &open, pace).map(|proof| proof.margin);
        let by_feeds = feeds.explain(thread, &open, pace).map(|proof| proof.margin);
        for block in self.pauses.iter_mut().filter_map(|pause| pause.block.as_mut()) {
            let is_near = |release: Release| block.span.end - release.time <= pace.here(LATEST);
            let release = steps.last_in(thread, Span::new(block.span.start - pace.short_lag, block.span.end));
            let follows = release.is_some_and(is_near);
            let was_fed = by_feeds > by_steps && feeds.last_in(thread, block.span).is_some_and(is_near);
            // With many threads behind one lock every moment follows some release, and timing proves nothing.
            // Then a signal is for input only if nobody else was launching as it came.
            block.reason = match block.kind {
                WaitKind::Lock => Reason::Lock,
                WaitKind::Join if release.is_some() => Reason::HandOff,
                WaitKind::Signal if !was_fed && (follows || release.is_some() && feeds.is_empty()) => Reason::HandOff,
                WaitKind::OffCpu | WaitKind::Input if !was_fed && follows && by_steps.is_some() => Reason::HandOff,
                _ => Reason::Input,
            };
            if block.reason != Reason::Input {
                block.waker = release.and_then(|release| release.step);
            }
        }
        by_feeds.is_some()
    }

    /// A thread waits for input at the same place in its program each time, and is preempted anywhere.
    fn find_preemptions(&mut self) {
        let graph = self.graph;
        let off_cpu = |pause: &Pause| pause.blocked(Reason::Input).filter(|block| block.kind == WaitKind::OffCpu);
        let stops: Counts<Site> =
            self.pauses.iter().filter(|pause| off_cpu(pause).is_some()).map(|pause| site(graph, pause.step)).collect();
        if stops.is_empty() {
            return;
        }
        let visits: Counts<Site> = graph.chains.of_thread(self.thread).map(|step| site(graph, step)).collect();
        for pause in self.pauses.iter_mut() {
            let site = site(graph, pause.step);
            if let Some(block) = off_cpu(pause)
                && (stops.of(&site) < FEWEST_WAITS || 2 * stops.of(&site) < visits.of(&site))
            {
                pause.preempted = block.waited;
                pause.block = None;
            }
        }
    }

    fn waits_by_call(&self, reason: Reason) -> Tally<Option<Name>> {
        self.pauses.iter().filter_map(|pause| pause.blocked(reason)).map(|block| (block.call, block.waited)).collect()
    }

    /// Input comes at its own time in a replay only if something outside sets that time, and does so all along.
    /// A read from a file, or a stray wait, takes as long whenever it starts.
    fn unpin(&mut self, is_fed: bool) {
        let graph = self.graph;
        let Some(last) = graph.chains.of_thread(self.thread).next_back() else { return };
        let life = graph.span(last).end - self.pauses[0].span.start;
        let for_input = self.waits_by_call(Reason::Input);
        let handed = self.waits_by_call(Reason::HandOff);
        for pause in self.pauses.iter_mut() {
            let Some(block) = pause.blocked(Reason::Input) else { continue };
            let alike = for_input.get(block.call);
            let is_from_outside = is_fed
                || block.kind == WaitKind::Signal
                || block.call.is_some_and(|call| waits_for_a_source(graph.trace.recorded(call)));
            if handed.get(block.call).time > 2 * alike.time {
                // The same call on its way to wake others, or woken for nothing.
                pause.block = Some(Block { reason: Reason::HandOff, ..block });
            } else if !is_from_outside || alike.count < FEWEST_WAITS || ratio(alike.time, life) < STRAY_SHARE {
                pause.sleep += block.waited;
                pause.call = block.call;
                pause.block = None;
            }
        }
    }

    /// Gaps that look like computation, but keep ending just after another thread lets go.
    fn find_unrecorded_waits(&mut self) {
        let graph = self.graph;
        let thread = self.thread;
        let pace = self.graph.pace;
        let is_blank =
            |pause: &Pause| pause.block.is_none() && pause.cpu() > pace.short_gap && 2 * pause.cpu() > pause.span.len();
        // The program's set-up would drown the pauses of its loop.
        let first_launch = graph.chains.first_launch(thread);
        let in_loop = self.pauses.iter().filter(|pause| is_blank(pause) && Some(pause.step) > first_launch);
        let blanks: Vec<Span> = in_loop.map(|pause| pause.span).collect();
        let suspects = [(&self.releases.steps, Reason::HandOff), (&self.releases.feeds, Reason::Input)];
        let proofs = suspects
            .into_iter()
            .filter_map(|(releases, reason)| Some((releases.explain(thread, &blanks, pace)?, releases, reason)));
        let Some((proof, releases, reason)) = proofs.max_by(|a, b| a.0.margin.total_cmp(&b.0.margin)) else { return };
        let waker = |pause: &Pause| {
            let release = releases.last_in(thread, pause.span)?;
            if pause.span.end - release.time <= SLOW_WAKE_UP * proof.window { Some(release) } else { None }
        };
        let unhindered = self.pauses.iter().filter(|pause| is_blank(pause) && waker(pause).is_none());
        let computes = computation_by_site(graph, unhindered, &blanks);
        for pause in self.pauses.iter_mut().filter(|pause| is_blank(pause)) {
            let Some(release) = waker(pause) else { continue };
            let computed = computes.get(&site(graph, pause.step)).copied().unwrap_or_default();
            let wake = pause.span.end.min(release.time + pace.here(WOKEN));
            let span = Span::new((pause.span.start + computed).min(wake), wake);
            let waited = span.len().min(pause.cpu());
            pause.block = Some(Block { reason, span, waited, call: None, kind: WaitKind::OffCpu, waker: release.step });
        }
    }

    /// Sleeps that end on a regular beat, whatever their length, wait for a deadline.
    fn find_paced_sleeps(&mut self) {
        let mut sleeps: Vec<&mut Pause> =
            self.pauses.iter_mut().filter(|pause| pause.sleep.is_positive() && pause.block.is_none()).collect();
        let beat = spread(sleeps.windows(2).map(|pair| pair[1].span.end - pair[0].span.end));
        if sleeps.len() < FEWEST_SLEEPS || 2 * beat >= spread(sleeps.iter().map(|pause| pause.sleep)) {
            return;
        }
        for pause in &mut sleeps {
            let waited = std::mem::take(&mut pause.sleep);
            let span = Span::new(pause.span.end - waited, pause.span.end);
            pause.block = Some(Block {
                reason: Reason::Input,
                span,
                waited,
                call: pause.call,
                kind: WaitKind::Sleep,
                waker: None,
            });
        }
    }
}

/// A place in the program, by the calls before and after a pause.
type Site = (Option<Name>, Name);

fn site(graph: &Graph, step: StepId) -> Site {
    let names = &graph.chains.steps.name;
    (graph.chains.previous(step).map(|previous| names[previous]), names[step])
}

/// What the thread computes at each place when it does not have to wait. A time that is long beside its shortest
/// blank pauses is more likely a wait whose waker was missed.
fn computation_by_site<'p>(
    graph: &Graph,
    unhindered: impl Iterator<Item = &'p Pause>,
    blanks: &[Span],
) -> FxHashMap<Site, Duration> {
    let mut times: FxHashMap<Site, Vec<Duration>> = FxHashMap::default();
    for pause in unhindered {
        times.entry(site(graph, pause.step)).or_default().push(pause.cpu());
    }
    let longest = LONG_BESIDE_BLANKS * quantile(blanks.iter().map(|span| span.len()), SHORTEST_BLANKS);
    let repeated = times.into_iter().filter(|(_, times)| times.len() >= FEWEST_WAITS);
    repeated.map(|(site, times)| (site, quantile(times, UNDISTURBED))).filter(|(_, time)| *time <= longest).collect()
}
