//! Releases are the moments at which one thread may have let another go on. Tests whether host gaps end just after them
//! more often than chance allows.

use super::HostGap;
use crate::base::{CountAndTime, Duration, Instant, Span, micros, millis, ratio};
use crate::catalog::WaitKind;
use crate::timeline::{DependencyGraph, HostCallId, HostLatencies};
use crate::trace::{Process, ThreadId, Wait};
use rustc_hash::FxHashMap;

// The four windows below were tuned on recordings from one server GPU, and scale with the launch cost.

/// Longest delay from a release to the next CUDA call of a thread that was spinning.
const SPIN_WAKE_UP: Duration = micros(40);
/// Longest delay from a release to the next CUDA call of a thread that the scheduler had to wake.
pub const SCHEDULER_WAKE_UP: Duration = micros(150);
/// Longest delay from a release to the next CUDA call of a woken thread that does a little work first.
pub const BUSY_WAKE_UP: Duration = micros(600);
/// Longest delay from a release to the woken thread's next CUDA call, when the waker has host work to finish first.
pub const LATEST_WAKE_UP: Duration = millis(2);

/// The share of gap time that ends inside a window must beat the share expected by chance by this much. Tuned on
/// recordings from one server GPU.
const BEATS_CHANCE_BY: f64 = 0.5;
/// A window proves nothing unless the probability that so many gaps end in it by luck is under this. A guess.
const MAX_LUCK: f64 = 0.01;
/// About this many of a thread's gaps are tested, to limit the cost.
const SAMPLE: usize = 2000;
/// Chance is estimated from about this many moments inside the gaps, to limit the cost.
const PROBES: usize = 256;
/// Fewest moments that are probed in each gap. A guess.
const MIN_PROBES_EACH: usize = 4;
/// Where a probe lies in its slice of a gap: at no simple fraction, which a steady beat could hit every time. A guess.
const PROBE_OFFSET: f64 = 0.37;
/// How many releases are searched backwards for one by another thread, to limit the cost.
const LOOK_BACK: usize = 64;

/// A moment at which one thread may have let another go on.
#[derive(Clone, Copy)]
pub struct Release {
    pub time: Instant,
    pub thread: ThreadId,
    /// The call that ended at `time`, or `None` on a thread that launches nothing.
    pub call: Option<HostCallId>,
}

/// Releases sorted by time.
#[derive(Default)]
pub struct Releases(Vec<Release>);

/// The releases of one process.
#[derive(Default)]
pub struct ProcessReleases {
    /// Syncs of launching threads, and the last call of each of their bursts.
    pub calls: Releases,
    /// Writes, posts and signals by threads that launch nothing, and the ends of their sleeps and reads.
    pub feeds: Releases,
}

/// Evidence that gaps end within `window` of a release more often than chance allows, by `margin`.
#[derive(Clone, Copy)]
pub struct Proof {
    pub window: Duration,
    pub margin: f64,
}

/// One gap, and how long after the last release it ended.
struct GapAfterRelease {
    length: Duration,
    delay: Option<Duration>,
    /// What `delay` would be, had the gap ended at each of some moments spread over it.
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

    /// The window in which the ends of a thread's gaps follow these releases best, if any beats chance.
    pub fn explain(&self, thread: ThreadId, gaps: &[Span], latency: HostLatencies) -> Option<Proof> {
        let sample = gaps.iter().step_by(gaps.len() / SAMPLE + 1);
        let probes = (PROBES / sample.len().max(1)).max(MIN_PROBES_EACH);
        let trials: Vec<GapAfterRelease> = sample.map(|gap| self.trial(thread, *gap, probes)).collect();
        let all_gaps: CountAndTime = gaps.iter().map(|gap| gap.len()).collect();
        let windows = [SPIN_WAKE_UP, SCHEDULER_WAKE_UP, BUSY_WAKE_UP, LATEST_WAKE_UP];
        let proofs = windows.map(|window| prove(&trials, all_gaps, latency.here(window)));
        proofs.into_iter().flatten().max_by(|a, b| a.margin.total_cmp(&b.margin))
    }

    fn trial(&self, thread: ThreadId, gap: Span, probes: usize) -> GapAfterRelease {
        let delay = |span: Span| self.last_in(thread, span).map(|release| span.end - release.time);
        let cut_short =
            |probe: usize| Span::lasting(gap.start, gap.len().scaled((probe as f64 + PROBE_OFFSET) / probes as f64));
        let by_chance = (0..probes).map(cut_short).map(delay).collect();
        GapAfterRelease { length: gap.len(), delay: delay(gap), by_chance }
    }
}

fn prove(trials: &[GapAfterRelease], all_gaps: CountAndTime, window: Duration) -> Option<Proof> {
    let is_hit = |delay: &Option<Duration>| delay.is_some_and(|delay| delay <= window);
    let mut total = Duration::ZERO;
    let mut hits = CountAndTime::default();
    let mut by_chance = Duration::ZERO;
    for trial in trials {
        total += trial.length;
        if is_hit(&trial.delay) {
            hits.add(trial.length);
        }
        let lucky = trial.by_chance.iter().filter(|delay| is_hit(delay)).count();
        by_chance += (lucky as i64 * trial.length).per(trial.by_chance.len());
    }
    let chance = ratio(by_chance, total);
    let margin = ratio(hits.time, total) - chance;
    // A few probes can miss every window, so each gap is given at least the odds of one window in its length.
    let least_odds = ratio(all_gaps.count as i64 * window, all_gaps.time).min(0.5);
    let luck = chance.max(least_odds).powi(hits.count as i32);
    if margin >= BEATS_CHANCE_BY && luck < MAX_LUCK { Some(Proof { window, margin }) } else { None }
}

/// Collects each process's releases. `gaps` are sorted by call. Every process with a thread has an entry.
pub fn by_process(graph: &DependencyGraph, gaps: &[HostGap]) -> FxHashMap<Process, ProcessReleases> {
    let DependencyGraph { trace, host, .. } = graph;
    debug_assert!(gaps.is_sorted_by_key(|gap| gap.call));
    let mut by_process: FxHashMap<Process, ProcessReleases> = FxHashMap::default();
    let mut calls_after_gaps = gaps.iter().map(|gap| gap.call).peekable();
    for thread in trace.threads.ids() {
        let releases = by_process.entry(trace.process_of(thread)).or_default();
        if host.leader(thread) != thread {
            continue;
        }
        if !graph.launches(thread) {
            let times = trace.waits_of(thread).filter_map(|wait| feed_time(trace.waits.get(wait)));
            releases.feeds.0.extend(times.map(|time| Release { time, thread, call: None }));
            continue;
        }
        for call in host.of_thread(thread) {
            while calls_after_gaps.next_if(|after_gap| *after_gap <= call).is_some() {}
            let ends_burst = host.next(call).is_none_or(|next| calls_after_gaps.peek() == Some(&next));
            if ends_burst || graph.syncs(call) {
                releases.calls.0.push(Release { time: graph.span(call).end, thread, call: Some(call) });
            }
        }
    }
    for releases in by_process.values_mut() {
        releases.calls.0.sort_by_key(|release| release.time);
        releases.feeds.0.sort_by_key(|release| release.time);
    }
    by_process
}

fn feed_time(wait: Wait) -> Option<Instant> {
    match wait.kind {
        WaitKind::Wake => Some(wait.span.start),
        WaitKind::Sleep | WaitKind::Input => Some(wait.span.end),
        _ => None,
    }
}
