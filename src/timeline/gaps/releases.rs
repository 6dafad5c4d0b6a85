//! The moments at which one thread may have let another go on, and whether pauses follow them better than chance.

use super::HostGap;
use crate::base::{CountAndTime, Duration, Instant, Span, micros, millis, ratio};
use crate::catalog::WaitKind;
use crate::timeline::calls::HostLatencies;
use crate::timeline::{DependencyGraph, HostCallId};
use crate::trace::{Process, ThreadId, Wait};
use rustc_hash::FxHashMap;

// How soon after its cause a thread goes on, on a server.
/// It was spinning.
const AT_ONCE: Duration = micros(40);
/// The scheduler had to wake it.
pub const WOKEN: Duration = micros(150);
/// And it had a little to do before its next call.
pub const SOON: Duration = micros(600);
/// Or the other thread had host work to finish first.
pub const LATEST: Duration = millis(2);

/// The share of paused time that ends inside a window must beat the window's share of all time by this much.
const BEATS_CHANCE_BY: f64 = 0.5;
/// And the chance of that many hits by luck must be under this.
const LUCK: f64 = 0.01;
/// Enough pauses to judge by.
const SAMPLE: usize = 2000;
/// Chance is measured at about this many moments in all, and at no fewer than the second in each pause.
const PROBES: usize = 256;
const MIN_PROBES_EACH: usize = 4;
/// Where in its slice of a pause a probe lies: at no simple fraction, which a steady beat could hit every time.
const PROBE_OFFSET: f64 = 0.37;
/// How many releases back another thread's is sought.
const LOOK_BACK: usize = 64;

/// A moment at which one thread may have let another go on.
#[derive(Clone, Copy)]
pub struct Release {
    pub time: Instant,
    pub thread: ThreadId,
    /// `None` on a thread that launches nothing.
    pub call: Option<HostCallId>,
}

/// By time.
#[derive(Default)]
pub struct Releases(Vec<Release>);

/// The releases of one process.
#[derive(Default)]
pub struct ProcessReleases {
    /// Syncs of launching threads, and the last step of each of their bursts.
    pub calls: Releases,
    /// Writes, posts and signals by the other threads, and the ends of their own sleeps and reads.
    pub feeds: Releases,
}

/// Pauses end within `window` of a release more often than chance allows, by `margin`.
#[derive(Clone, Copy)]
pub struct Proof {
    pub window: Duration,
    pub margin: f64,
}

/// One pause, and how long after the last release it ended.
struct GapAfterRelease {
    length: Duration,
    delay: Option<Duration>,
    /// The same, had it ended at moments spread over it.
    by_chance: Vec<Option<Duration>>,
}

impl Releases {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The last release by another thread than `thread` during `span`.
    pub fn last_in(&self, thread: ThreadId, span: Span) -> Option<Release> {
        let before = &self.0[..self.0.partition_point(|release| release.time <= span.end)];
        let inside = before.iter().rev().take_while(|release| release.time >= span.start);
        inside.take(LOOK_BACK).find(|release| release.thread != thread).copied()
    }

    /// The window in which the ends of a thread's pauses follow these releases best, if any beats chance.
    pub fn explain(&self, thread: ThreadId, gaps: &[Span], latency: HostLatencies) -> Option<Proof> {
        let sample = gaps.iter().step_by(gaps.len() / SAMPLE + 1);
        let probes = (PROBES / sample.len().max(1)).max(MIN_PROBES_EACH);
        let trials: Vec<GapAfterRelease> = sample.map(|gap| self.trial(thread, *gap, probes)).collect();
        let paused: CountAndTime = gaps.iter().map(|gap| gap.len()).collect();
        let proofs = [AT_ONCE, WOKEN, SOON, LATEST].map(|window| prove(&trials, paused, latency.here(window)));
        proofs.into_iter().flatten().max_by(|a, b| a.margin.total_cmp(&b.margin))
    }

    fn trial(&self, thread: ThreadId, gap: Span, probes: usize) -> GapAfterRelease {
        let delay = |span: Span| self.last_in(thread, span).map(|release| span.end - release.time);
        let cut_short =
            |probe: usize| Span::lasting(gap.start, gap.len().scaled((probe as f64 + PROBE_OFFSET) / probes as f64));
        GapAfterRelease {
            length: gap.len(),
            delay: delay(gap),
            by_chance: (0..probes).map(cut_short).map(delay).collect(),
        }
    }
}

fn prove(trials: &[GapAfterRelease], paused: CountAndTime, window: Duration) -> Option<Proof> {
    let is_hit = |delay: &Option<Duration>| delay.is_some_and(|delay| delay <= window);
    let mut all = Duration::ZERO;
    let mut hits = CountAndTime::default();
    let mut by_chance = Duration::ZERO;
    for trial in trials {
        all += trial.length;
        if is_hit(&trial.delay) {
            hits.add(trial.length);
        }
        let lucky = trial.by_chance.iter().filter(|delay| is_hit(delay)).count();
        by_chance += (lucky as i64 * trial.length).per(trial.by_chance.len());
    }
    let chance = ratio(by_chance, all);
    let margin = ratio(hits.time, all) - chance;
    // A few probes can miss every window, so each pause is given at least the odds of one window in its length.
    let least_odds = ratio(paused.count as i64 * window, paused.time).min(0.5);
    let luck = chance.max(least_odds).powi(hits.count as i32);
    if margin >= BEATS_CHANCE_BY && luck < LUCK { Some(Proof { window, margin }) } else { None }
}

/// `pauses` are by step. Every process with a thread has an entry.
pub fn by_process(graph: &DependencyGraph, gaps: &[HostGap]) -> FxHashMap<Process, ProcessReleases> {
    let trace = graph.trace;
    let host = &graph.host;
    let mut all: FxHashMap<Process, ProcessReleases> = FxHashMap::default();
    let mut calls_after_gaps = gaps.iter().map(|gap| gap.call).peekable();
    for thread in trace.threads.ids() {
        let releases = all.entry(trace.process_of(thread)).or_default();
        if host.leader(thread) != thread {
            continue;
        }
        if !graph.launches(thread) {
            let times = trace.waits_of(thread).filter_map(|wait| feed_time(trace.waits.get(wait)));
            releases.feeds.0.extend(times.map(|time| Release { time, thread, call: None }));
            continue;
        }
        for call in host.of_thread(thread) {
            while calls_after_gaps.next_if(|paused| *paused <= call).is_some() {}
            let ends_burst = host.next(call).is_none_or(|next| calls_after_gaps.peek() == Some(&next));
            if ends_burst || graph.syncs(call) {
                releases.calls.0.push(Release { time: graph.span(call).end, thread, call: Some(call) });
            }
        }
    }
    for releases in all.values_mut() {
        releases.calls.0.sort_by_key(|release| release.time);
        releases.feeds.0.sort_by_key(|release| release.time);
    }
    all
}

fn feed_time(wait: Wait) -> Option<Instant> {
    match wait.kind {
        WaitKind::Wake => Some(wait.span.start),
        WaitKind::Sleep | WaitKind::Input => Some(wait.span.end),
        _ => None,
    }
}
