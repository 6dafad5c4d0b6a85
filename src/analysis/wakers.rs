//! Finds who ended each pause, and so what it was: a lock, a hand-off, or a wait for input.
//!
//! No profiler records who holds a lock. The evidence is timing: pauses that keep ending just after
//! something on another thread, more often than chance allows.

use super::graph::Graph;
use super::pauses::{Block, Pause, Reason};
use super::stats::{Tally, quantile, spread};
use crate::trace::*;
use rustc_hash::FxHashMap;

/// How soon after its cause a thread may wake, from a spinning waiter to one behind host work.
const WINDOWS: [Nanos; 4] = [40 * MICRO, 150 * MICRO, 600 * MICRO, 2 * MILLI];
/// The share of paused time that ends inside the windows must beat their share of all time by this much.
const BEATS_CHANCE_BY: f64 = 0.5;
/// And the chance of that many hits by luck must be under this.
const LUCK: f64 = 0.01;
/// Two threads run the same kernels when this much of their GPU time is under the same names.
const SAME_WORK: f64 = 0.8;
/// Waits that add up to less than this share of a thread's life do not set its pace.
const STRAY_SHARE: f64 = 0.05;
/// A thread with fewer syncs has no loop of its own.
const LOOP_SYNCS: usize = 10;

/// A moment at which one thread may have let another go on.
#[derive(Clone, Copy)]
struct Release {
    time: Nanos,
    thread: ThreadId,
    /// `None` on a thread that launches nothing.
    step: Option<u32>,
}

/// The releases of one process, by time.
#[derive(Default)]
struct Releases {
    /// Syncs of launching threads, and the last step of each of their bursts.
    steps: Vec<Release>,
    /// Writes, posts and signals by the other threads, and the ends of their own sleeps and reads.
    feeds: Vec<Release>,
}

/// The last release by another thread during `span`.
fn last_in(releases: &[Release], thread: ThreadId, span: Span) -> Option<Release> {
    let before = &releases[..releases.partition_point(|release| release.time <= span.end)];
    before
        .iter()
        .rev()
        .take_while(|release| release.time >= span.start)
        .take(64)
        .find(|release| release.thread != thread)
        .copied()
}

/// The window in which the ends of `spans` follow `releases` better than chance, and by how much.
fn beats_chance(releases: &[Release], thread: ThreadId, spans: &[Span], graph: &Graph) -> Option<(Nanos, f64)> {
    let total: Nanos = spans.iter().map(|span| span.len()).sum();
    let sample: Vec<Span> = spans.iter().copied().step_by(spans.len() / 2000 + 1).collect();
    let delay = |span: Span| last_in(releases, thread, span).map(|release| span.end - release.time);
    // Chance is how the same test does at moments spread over the same pauses.
    let probes = (256 / sample.len().max(1)).max(4) as Nanos;
    let earlier = |span: Span, probe: Nanos| {
        Span::new(span.start, span.start + scaled(span.len(), (probe as f64 + 0.37) / probes as f64))
    };
    let trials: Vec<(Nanos, Option<Nanos>, Vec<Option<Nanos>>)> = sample
        .iter()
        .map(|span| (span.len(), delay(*span), (0..probes).map(|probe| delay(earlier(*span, probe))).collect()))
        .collect();
    let weight: Nanos = sample.iter().map(|span| span.len()).sum();
    let judge = |window: Nanos| {
        let within = |delay: &Option<Nanos>| delay.is_some_and(|delay| delay <= window);
        let hits = || trials.iter().filter(|trial| within(&trial.1));
        let rate = ratio(hits().map(|trial| trial.0).sum(), weight);
        let chance = ratio(
            trials
                .iter()
                .map(|trial| trial.0 * trial.2.iter().filter(|delay| within(delay)).count() as Nanos / probes)
                .sum(),
            weight,
        );
        let luck = chance.max(ratio(window * spans.len() as Nanos, total).min(0.5)).powi(hits().count() as i32);
        (rate - chance >= BEATS_CHANCE_BY && luck < LUCK).then_some((window, rate - chance))
    };
    WINDOWS.into_iter().map(|window| graph.pace.here(window)).filter_map(judge).max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The graph's pauses, each block with its reason and its waker.
pub fn explain(graph: &Graph) -> Vec<Pause> {
    let releases = releases(graph);
    let mut pauses = graph.pauses.list.clone();
    let thread_of = |pause: &Pause| graph.chains.steps.thread[pause.step as usize];
    let mut witness = Witness { graph, work: FxHashMap::default() };
    for own in pauses.chunk_by_mut(|a, b| thread_of(a) == thread_of(b)) {
        let thread = thread_of(&own[0]);
        if let Some(releases) = releases.get(&graph.trace.process_of(thread)).filter(|_| graph.launches(thread)) {
            recorded_waits(graph, releases, thread, own);
            unrecorded_waits(graph, releases, thread, own);
            paced_sleeps(own);
        }
    }
    witness.tell_locks_from_hand_offs(&mut pauses);
    let first_launch = |thread| {
        graph
            .chains
            .of_thread(thread)
            .find(|step| graph.chains.first_op(*step).is_some())
            .map(|step| graph.chains.steps.span[step].start)
    };
    let first_turn =
        graph.chains.threads().filter(|thread| witness.loops(*thread)).filter_map(first_launch).min().unwrap_or(0);
    for pause in pauses.iter_mut().filter(|pause| graph.launches(thread_of(pause))) {
        if let Some(releases) = releases.get(&graph.trace.process_of(thread_of(pause))) {
            witness.births_and_joins(releases, pause, first_turn);
        }
    }
    pauses
}

fn releases(graph: &Graph) -> FxHashMap<Process, Releases> {
    let (trace, chains) = (graph.trace, &graph.chains);
    let mut all: FxHashMap<Process, Releases> = FxHashMap::default();
    for thread in chains.threads() {
        let releases = all.entry(trace.process_of(thread)).or_default();
        if graph.launches(thread) {
            let ends_burst =
                |step: &usize| chains.next(*step).is_none_or(|next| graph.pause(next).is_some()) || graph.syncs(*step);
            let release = |step: usize| Release { time: chains.steps.span[step].end, thread, step: Some(step as u32) };
            releases.steps.extend(chains.of_thread(thread).filter(ends_burst).map(release));
        } else {
            let feed = |wait: Wait| match wait.kind {
                WaitKind::Wake => Some(wait.span.start),
                WaitKind::Sleep | WaitKind::Input => Some(wait.span.end),
                _ => None,
            };
            let times = rows_of(&trace.waits.thread, thread).filter_map(|row| feed(trace.waits.get(row)));
            releases.feeds.extend(times.map(|time| Release { time, thread, step: None }));
        }
    }
    for releases in all.values_mut() {
        releases.steps.sort_by_key(|release| release.time);
        releases.feeds.sort_by_key(|release| release.time);
    }
    all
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
    let first_launch = graph.chains.of_thread(thread).find(|step| graph.chains.first_op(*step).is_some()).unwrap_or(0);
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

struct Witness<'g> {
    graph: &'g Graph<'g>,
    /// Each thread's GPU time by name, once it has been asked for.
    work: FxHashMap<ThreadId, Tally<Name>>,
}

impl Witness<'_> {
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
    fn tell_locks_from_hand_offs(&mut self, pauses: &mut [Pause]) {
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
        at - graph.chains.steps.span[waker].end <= soon
            && graph.syncs(waker)
            && stops
            && self.loops(thread)
            && self.loops(other)
            && self.same_work(thread, other)
    }

    fn loops(&self, thread: ThreadId) -> bool {
        self.graph.chains.of_thread(thread).filter(|step| self.graph.syncs(*step)).nth(LOOP_SYNCS).is_some()
    }

    /// Ties a thread's first call to what let it start, and a long gap to the thread whose end it waited for.
    /// Locks are unfair, so one thread can run its whole loop in such a gap of another: too few waits for statistics.
    fn births_and_joins(&mut self, releases: &Releases, pause: &mut Pause, first_turn: Nanos) {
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
