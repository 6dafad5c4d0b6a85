//! Finds who ended each pause, and so what it was: a lock, a hand-off, or a wait for input.
//!
//! No profiler records who holds a lock. The evidence is timing: pauses that keep ending just after
//! something on another thread, more often than chance allows.

use super::graph::Graph;
use super::pauses::{Block, Pause, Reason};
use super::releases::{Releases, WINDOWS, beats_chance, last_in, releases};
use super::stats::{Tally, quantile, spread};
use super::turns::Witness;
use crate::trace::*;
use rustc_hash::FxHashMap;

/// Waits that add up to less than this share of a thread's life do not set its pace.
const STRAY_SHARE: f64 = 0.05;

/// The graph's pauses, each block with its reason and its waker.
pub fn explain(graph: &Graph) -> Vec<Pause> {
    let releases = releases(graph);
    let mut pauses = graph.pauses.list.clone();
    let thread_of = |pause: &Pause| graph.chains.steps.thread[pause.step as usize];
    let mut witness = Witness::new(graph);
    for own in pauses.chunk_by_mut(|a, b| thread_of(a) == thread_of(b)) {
        let thread = thread_of(&own[0]);
        if let Some(releases) = releases.get(&graph.trace.process_of(thread)).filter(|_| graph.launches(thread)) {
            recorded_waits(graph, releases, thread, own);
            unrecorded_waits(graph, releases, thread, own);
            paced_sleeps(own);
        }
    }
    witness.tell_locks_from_hand_offs(&mut pauses);
    let first_launch = |thread| graph.chains.first_launch(thread).map(|step| graph.chains.steps.span[step].start);
    let first_turn =
        graph.chains.threads().filter(|thread| witness.loops(*thread)).filter_map(first_launch).min().unwrap_or(0);
    for pause in pauses.iter_mut().filter(|pause| graph.launches(thread_of(pause))) {
        if let Some(releases) = releases.get(&graph.trace.process_of(thread_of(pause))) {
            witness.births_and_joins(releases, pause, first_turn);
        }
    }
    pauses
}

/// Waits that the trace names. Those that follow another launching thread are hand-offs for now.
fn recorded_waits(graph: &Graph, releases: &Releases, thread: ThreadId, pauses: &mut [Pause]) {
    let is_open = |block: &Block| matches!(block.kind, WaitKind::Signal | WaitKind::OffCpu | WaitKind::Input);
    let open: Vec<Span> =
        pauses.iter().filter_map(|pause| pause.block.filter(is_open)).map(|block| block.span).collect();
    let by_steps = beats_chance(&releases.steps, thread, &open, graph).map(|(_, margin)| margin);
    let by_feeds = beats_chance(&releases.feeds, thread, &open, graph).map(|(_, margin)| margin);
    // With many threads behind one lock every moment follows some release, and timing proves nothing.
    // Then a wait is for input only if nobody else was launching as it ended.
    let soon = graph.pace.here(WINDOWS[3]);
    for block in pauses.iter_mut().filter_map(|pause| pause.block.as_mut()) {
        let release =
            last_in(&releases.steps, thread, Span::new(block.span.start - graph.pace.short_lag, block.span.end));
        let follows = release.is_some_and(|release| block.span.end - release.time <= soon);
        let was_fed = by_feeds > by_steps
            && last_in(&releases.feeds, thread, block.span).is_some_and(|feed| block.span.end - feed.time <= soon);
        block.reason = match block.kind {
            WaitKind::Lock => Reason::Lock,
            WaitKind::Join if release.is_some() => Reason::HandOff,
            WaitKind::Signal
                if !was_fed && (follows || release.is_some() && by_feeds.is_none() && releases.feeds.is_empty()) =>
            {
                Reason::HandOff
            }
            WaitKind::OffCpu | WaitKind::Input if !was_fed && follows && by_steps.is_some() => Reason::HandOff,
            _ => Reason::Input,
        };
        block.waker = release.and_then(|release| release.step).filter(|_| block.reason != Reason::Input);
    }
    unpin(graph, thread, pauses, by_feeds.is_some());
}

/// Input comes at its own time in a replay only if something outside sets that time, and does so all along.
/// A read from a file, or a stray wait, takes as long whenever it starts.
fn unpin(graph: &Graph, thread: ThreadId, pauses: &mut [Pause], is_fed: bool) {
    let rows = graph.chains.of_thread(thread);
    let life = graph.chains.steps.span[rows.end - 1].end - pauses[0].span.start;
    let waits: Tally<Option<Name>> = pauses
        .iter()
        .filter_map(|pause| pause.blocked(Reason::Input))
        .map(|block| (block.call, block.waited))
        .collect();
    let handed: Tally<Option<Name>> = pauses
        .iter()
        .filter_map(|pause| pause.blocked(Reason::HandOff))
        .map(|block| (block.call, block.waited))
        .collect();
    for pause in pauses {
        let Some(block) = pause.blocked(Reason::Input) else { continue };
        let (sum, name) = (waits.get(&block.call), block.call.map_or("", |name| graph.trace.text(name)));
        let is_from_outside = is_fed
            || block.kind == WaitKind::Signal
            || ["poll", "select", "recv", "accept", "ioctl"].iter().any(|part| name.contains(part));
        if handed.get(&block.call).time > 2 * sum.time {
            // The same call on its way to wake others, or woken for nothing.
            pause.block = Some(Block { reason: Reason::HandOff, ..block });
        } else if !is_from_outside || sum.count < 3 || ratio(sum.time, life) < STRAY_SHARE {
            (pause.sleep, pause.call, pause.block) = (pause.sleep + block.waited, block.call, None);
        }
    }
}

/// Gaps that look like computation, but keep ending just after another thread lets go.
fn unrecorded_waits(graph: &Graph, releases: &Releases, thread: ThreadId, pauses: &mut [Pause]) {
    let is_blank = |pause: &Pause| {
        pause.block.is_none() && pause.cpu() > graph.pace.short_gap && 2 * pause.cpu() > pause.span.len()
    };
    // The program's set-up would drown the pauses of its loop.
    let first_launch = graph.chains.first_launch(thread).unwrap_or(0);
    let blanks: Vec<Span> = pauses
        .iter()
        .filter(|pause| is_blank(pause) && pause.step as usize > first_launch)
        .map(|pause| pause.span)
        .collect();
    let by_steps =
        beats_chance(&releases.steps, thread, &blanks, graph).map(|found| (found, &releases.steps, Reason::HandOff));
    let by_feeds =
        beats_chance(&releases.feeds, thread, &blanks, graph).map(|found| (found, &releases.feeds, Reason::Input));
    let Some(((window, _), releases, reason)) =
        by_steps.into_iter().chain(by_feeds).max_by(|a, b| a.0.1.total_cmp(&b.0.1))
    else {
        return;
    };
    // Slow wake-ups of the same wait fall outside the window that proved it.
    let waker = |pause: &Pause| {
        last_in(releases, thread, pause.span).filter(|release| pause.span.end - release.time <= 4 * window)
    };
    let site = |pause: &Pause| {
        let step = pause.step as usize;
        (graph.chains.previous(step).map(|previous| graph.chains.steps.name[previous]), graph.chains.steps.name[step])
    };
    // What the thread computes at the same place when it does not have to wait.
    let mut unhindered: FxHashMap<_, Vec<Nanos>> = FxHashMap::default();
    for pause in pauses.iter().filter(|pause| is_blank(pause) && waker(pause).is_none()) {
        unhindered.entry(site(pause)).or_default().push(pause.cpu());
    }
    let shortest = quantile(blanks.iter().map(|span| span.len()), 0.05);
    let computes: FxHashMap<_, Nanos> = unhindered
        .into_iter()
        .filter(|(_, times)| times.len() >= 3)
        .map(|(site, times)| (site, quantile(times, 0.25)))
        .collect();
    for pause in pauses.iter_mut().filter(|pause| is_blank(pause)) {
        let Some(release) = waker(pause) else { continue };
        let before = computes.get(&site(pause)).copied().filter(|time| *time <= 2 * shortest).unwrap_or(0);
        let wake = pause.span.end.min(release.time + graph.pace.here(WINDOWS[1]));
        let span = Span::new((pause.span.start + before).min(wake), wake);
        pause.block = Some(Block {
            reason,
            span,
            waited: span.len().min(pause.cpu()),
            call: None,
            kind: WaitKind::OffCpu,
            waker: release.step,
        });
    }
}

/// Sleeps that end on a regular beat, whatever their length, wait for a deadline.
fn paced_sleeps(pauses: &mut [Pause]) {
    let sleeps = |pause: &Pause| pause.sleep > 0 && pause.block.is_none();
    let (ends, lengths): (Vec<Nanos>, Vec<Nanos>) =
        pauses.iter().filter(|pause| sleeps(pause)).map(|pause| (pause.span.end, pause.sleep)).unzip();
    if ends.len() < 8 || 2 * spread(ends.windows(2).map(|pair| pair[1] - pair[0])) >= spread(lengths.iter().copied()) {
        return;
    }
    for pause in pauses.iter_mut().filter(|pause| sleeps(pause)) {
        let waited = std::mem::take(&mut pause.sleep);
        let span = Span::new(pause.span.end - waited, pause.span.end);
        pause.block =
            Some(Block { reason: Reason::Input, span, waited, call: pause.call, kind: WaitKind::Sleep, waker: None });
    }
}
