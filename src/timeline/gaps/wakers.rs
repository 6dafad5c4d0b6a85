//! Finds who ended each pause of a thread, and so whether it waited for another launching thread or for input.

use super::releases::{LATEST, ProcessReleases, Release, WOKEN};
use super::{BlockedWait, HostGap, WaitReason};
use crate::base::{Counts, Duration, Span, Tally, quantile, ratio, spread};
use crate::catalog::{WaitKind, waits_for_a_source};
use crate::timeline::{DependencyGraph, HostCallId};
use crate::trace::{Name, Process, ThreadId};
use rustc_hash::FxHashMap;

/// Waits that are fewer than this, or add up to less than this share of a thread's life, do not set its pace.
const MIN_WAITS: usize = 3;
const STRAY_SHARE: f64 = 0.05;
/// Slow wake-ups of a wait come up to this many times later than the window that proved it.
const SLOW_WAKE_UP: i64 = 4;
/// Fewer sleeps show no beat.
const MIN_SLEEPS: usize = 8;
/// What a thread computes at one place is this quantile of its times there, since the longer ones may hold a wait.
const UNDISTURBED: f64 = 0.25;
/// It is no computation if it is this many times as long as the shortest blank pauses, which are the second quantile.
const LONG_BESIDE_BLANKS: i64 = 2;
const SHORTEST_BLANKS: f64 = 0.05;

/// `pauses` are by step. Those that follow another launching thread become hand-offs, until `turns` has looked at them.
pub fn find_wakers(graph: &DependencyGraph, releases: &FxHashMap<Process, ProcessReleases>, gaps: &mut [HostGap]) {
    for gaps in gaps.chunk_by_mut(|a, b| graph.thread(a.call) == graph.thread(b.call)) {
        let thread = graph.thread(gaps[0].call);
        if graph.launches(thread) {
            let mut waiter =
                WaitingThread { graph, releases: &releases[&graph.trace.process_of(thread)], thread, gaps };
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
struct WaitingThread<'a> {
    graph: &'a DependencyGraph<'a>,
    releases: &'a ProcessReleases,
    thread: ThreadId,
    gaps: &'a mut [HostGap],
}

impl WaitingThread<'_> {
    /// Waits that the trace names. Returns whether they follow a thread that launches nothing.
    fn explain_recorded_waits(&mut self) -> bool {
        let thread = self.thread;
        let latency = self.graph.latency;
        let ProcessReleases { calls, feeds } = self.releases;
        let is_open = |block: &BlockedWait| matches!(block.kind, WaitKind::Signal | WaitKind::OffCpu | WaitKind::Input);
        let open: Vec<Span> =
            self.gaps.iter().filter_map(|gap| gap.block).filter(is_open).map(|block| block.span).collect();
        let by_steps = calls.explain(thread, &open, latency).map(|proof| proof.margin);
        let by_feeds = feeds.explain(thread, &open, latency).map(|proof| proof.margin);
        for block in self.gaps.iter_mut().filter_map(|gap| gap.block.as_mut()) {
            let is_near = |release: Release| block.span.end - release.time <= latency.here(LATEST);
            let release = calls.last_in(thread, Span::new(block.span.start - latency.short_lag, block.span.end));
            let follows = release.is_some_and(is_near);
            let was_fed = by_feeds > by_steps && feeds.last_in(thread, block.span).is_some_and(is_near);
            // With many threads behind one lock every moment follows some release, and timing proves nothing.
            // Then a signal is for input only if nobody else was launching as it came.
            block.reason = match block.kind {
                WaitKind::Lock => WaitReason::Lock,
                WaitKind::Join if release.is_some() => WaitReason::HandOff,
                WaitKind::Signal if !was_fed && (follows || release.is_some() && feeds.is_empty()) => {
                    WaitReason::HandOff
                }
                WaitKind::OffCpu | WaitKind::Input if !was_fed && follows && by_steps.is_some() => WaitReason::HandOff,
                _ => WaitReason::Input,
            };
            if block.reason != WaitReason::Input {
                block.waker = release.and_then(|release| release.call);
            }
        }
        by_feeds.is_some()
    }

    /// A thread waits for input at the same place in its program each time, and is preempted anywhere.
    fn find_preemptions(&mut self) {
        let graph = self.graph;
        let off_cpu = |gap: &HostGap| gap.blocked(WaitReason::Input).filter(|block| block.kind == WaitKind::OffCpu);
        let stops: Counts<CallPair> =
            self.gaps.iter().filter(|gap| off_cpu(gap).is_some()).map(|gap| call_pair(graph, gap.call)).collect();
        if stops.is_empty() {
            return;
        }
        let visits: Counts<CallPair> = graph.host.of_thread(self.thread).map(|call| call_pair(graph, call)).collect();
        for gap in self.gaps.iter_mut() {
            let call_pair = call_pair(graph, gap.call);
            if let Some(block) = off_cpu(gap)
                && (stops.of(&call_pair) < MIN_WAITS || 2 * stops.of(&call_pair) < visits.of(&call_pair))
            {
                gap.preempted = block.waited;
                gap.block = None;
            }
        }
    }

    fn waits_by_call(&self, reason: WaitReason) -> Tally<Option<Name>> {
        self.gaps.iter().filter_map(|gap| gap.blocked(reason)).map(|block| (block.os_call, block.waited)).collect()
    }

    /// Input comes at its own time in a replay only if something outside sets that time, and does so all along.
    /// A read from a file, or a stray wait, takes as long whenever it starts.
    fn unpin(&mut self, is_fed: bool) {
        let graph = self.graph;
        let Some(last) = graph.host.of_thread(self.thread).next_back() else { return };
        let life = graph.span(last).end - self.gaps[0].span.start;
        let for_input = self.waits_by_call(WaitReason::Input);
        let handed = self.waits_by_call(WaitReason::HandOff);
        for gap in self.gaps.iter_mut() {
            let Some(block) = gap.blocked(WaitReason::Input) else { continue };
            let alike = for_input.get(block.os_call);
            let is_from_outside = is_fed
                || block.kind == WaitKind::Signal
                || block.os_call.is_some_and(|call| waits_for_a_source(graph.trace.recorded(call)));
            if handed.get(block.os_call).time > 2 * alike.time {
                // The same call on its way to wake others, or woken for nothing.
                gap.block = Some(BlockedWait { reason: WaitReason::HandOff, ..block });
            } else if !is_from_outside || alike.count < MIN_WAITS || ratio(alike.time, life) < STRAY_SHARE {
                gap.sleep += block.waited;
                gap.os_call = block.os_call;
                gap.block = None;
            }
        }
    }

    /// Gaps that look like computation, but keep ending just after another thread lets go.
    fn find_unrecorded_waits(&mut self) {
        let graph = self.graph;
        let thread = self.thread;
        let latency = self.graph.latency;
        let is_blank =
            |gap: &HostGap| gap.block.is_none() && gap.cpu() > latency.short_gap && 2 * gap.cpu() > gap.span.len();
        // The program's set-up would drown the pauses of its loop.
        let first_launch = graph.host.first_launch(thread);
        let in_loop = self.gaps.iter().filter(|gap| is_blank(gap) && Some(gap.call) > first_launch);
        let blanks: Vec<Span> = in_loop.map(|gap| gap.span).collect();
        let suspects = [(&self.releases.calls, WaitReason::HandOff), (&self.releases.feeds, WaitReason::Input)];
        let proofs = suspects
            .into_iter()
            .filter_map(|(releases, reason)| Some((releases.explain(thread, &blanks, latency)?, releases, reason)));
        let Some((proof, releases, reason)) = proofs.max_by(|a, b| a.0.margin.total_cmp(&b.0.margin)) else { return };
        let waker = |gap: &HostGap| {
            let release = releases.last_in(thread, gap.span)?;
            if gap.span.end - release.time <= SLOW_WAKE_UP * proof.window { Some(release) } else { None }
        };
        let unhindered = self.gaps.iter().filter(|gap| is_blank(gap) && waker(gap).is_none());
        let computes = computation_by_call_pair(graph, unhindered, &blanks);
        for gap in self.gaps.iter_mut().filter(|gap| is_blank(gap)) {
            let Some(release) = waker(gap) else { continue };
            let computed = computes.get(&call_pair(graph, gap.call)).copied().unwrap_or_default();
            let wake = gap.span.end.min(release.time + latency.here(WOKEN));
            let span = Span::new((gap.span.start + computed).min(wake), wake);
            let waited = span.len().min(gap.cpu());
            gap.block =
                Some(BlockedWait { reason, span, waited, os_call: None, kind: WaitKind::OffCpu, waker: release.call });
        }
    }

    /// Sleeps that end on a regular beat, whatever their length, wait for a deadline.
    fn find_paced_sleeps(&mut self) {
        let mut sleeps: Vec<&mut HostGap> =
            self.gaps.iter_mut().filter(|gap| gap.sleep.is_positive() && gap.block.is_none()).collect();
        let beat = spread(sleeps.windows(2).map(|pair| pair[1].span.end - pair[0].span.end));
        if sleeps.len() < MIN_SLEEPS || 2 * beat >= spread(sleeps.iter().map(|gap| gap.sleep)) {
            return;
        }
        for gap in &mut sleeps {
            let waited = std::mem::take(&mut gap.sleep);
            let span = Span::new(gap.span.end - waited, gap.span.end);
            gap.block = Some(BlockedWait {
                reason: WaitReason::Input,
                span,
                waited,
                os_call: gap.os_call,
                kind: WaitKind::Sleep,
                waker: None,
            });
        }
    }
}

/// A place in the program, by the calls before and after a pause.
type CallPair = (Option<Name>, Name);

fn call_pair(graph: &DependencyGraph, call: HostCallId) -> CallPair {
    let names = &graph.host.calls.name;
    (graph.host.previous(call).map(|previous| names[previous]), names[call])
}

/// What the thread computes at each place when it does not have to wait. A time that is long beside its shortest
/// blank pauses is more likely a wait whose waker was missed.
fn computation_by_call_pair<'p>(
    graph: &DependencyGraph,
    unhindered: impl Iterator<Item = &'p HostGap>,
    blanks: &[Span],
) -> FxHashMap<CallPair, Duration> {
    let mut times: FxHashMap<CallPair, Vec<Duration>> = FxHashMap::default();
    for gap in unhindered {
        times.entry(call_pair(graph, gap.call)).or_default().push(gap.cpu());
    }
    let longest = LONG_BESIDE_BLANKS * quantile(blanks.iter().map(|span| span.len()), SHORTEST_BLANKS);
    let repeated = times.into_iter().filter(|(_, times)| times.len() >= MIN_WAITS);
    repeated
        .map(|(call_pair, times)| (call_pair, quantile(times, UNDISTURBED)))
        .filter(|(_, time)| *time <= longest)
        .collect()
}
