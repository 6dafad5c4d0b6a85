//! The moments at which one thread may have let another go on, and whether pauses follow them better than chance.

use super::graph::Graph;
use crate::trace::*;
use rustc_hash::FxHashMap;

/// How soon after its cause a thread may wake, from a spinning waiter to one behind host work.
pub const WINDOWS: [Nanos; 4] = [40 * MICRO, 150 * MICRO, 600 * MICRO, 2 * MILLI];
/// The share of paused time that ends inside the windows must beat their share of all time by this much.
const BEATS_CHANCE_BY: f64 = 0.5;
/// And the chance of that many hits by luck must be under this.
const LUCK: f64 = 0.01;

/// A moment at which one thread may have let another go on.
#[derive(Clone, Copy)]
pub struct Release {
    pub time: Nanos,
    pub thread: ThreadId,
    /// `None` on a thread that launches nothing.
    pub step: Option<u32>,
}

/// The releases of one process, by time.
#[derive(Default)]
pub struct Releases {
    /// Syncs of launching threads, and the last step of each of their bursts.
    pub steps: Vec<Release>,
    /// Writes, posts and signals by the other threads, and the ends of their own sleeps and reads.
    pub feeds: Vec<Release>,
}

/// The last release by another thread during `span`.
pub fn last_in(releases: &[Release], thread: ThreadId, span: Span) -> Option<Release> {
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
pub fn beats_chance(releases: &[Release], thread: ThreadId, spans: &[Span], graph: &Graph) -> Option<(Nanos, f64)> {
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

pub fn releases(graph: &Graph) -> FxHashMap<Process, Releases> {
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
