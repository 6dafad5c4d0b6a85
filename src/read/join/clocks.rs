//! Finds where a part lies on the run's clock: by a clock that both read, or else by the run's syncs.

use super::JoinedParts;
use crate::base::{CountAndTime, Duration, Instant, Span, days, micros, secs, words};
use crate::read::format::{ClockPriority, FilePart};
use crate::read::{Options, OwnClock};
use crate::trace::{Captured, Name, Trace};
use std::collections::BTreeMap;

/// Profiles this far apart in time still count as one run, as when ranks run one after another. A guess.
const SAME_RUN_SLACK: Duration = secs(10);
/// A board's log may lie this far outside the run, since tegrastats stamps whole seconds.
const BOARD_SLACK: Duration = secs(1);
/// A user's ranges match the trace's syncs only if their ends miss the syncs by at most this on average. A guess.
const MAX_MISS_FROM_SYNC: Duration = micros(500);
/// The mean time between syncs must be at least this many times the mean miss, or any offset would fit. A guess.
const MIN_SPACING_OVER_MISS: i64 = 20;
/// A label is matched to the syncs only if it has this many ranges, since fewer fit somewhere by chance. A guess.
const MIN_RANGES: usize = 5;
/// Durations with no start times are laid end to end only if together they fill this share of the run. A guess.
const MIN_LENGTHS_SHARE: f64 = 0.5;
/// Durations with no start times may add up to this multiple of the time until the last sync, since they may have begun
/// a little before the profiler did. A guess.
const MAX_OVERRUN: f64 = 1.1;
/// At most this many labels are matched to the syncs, to bound the cost.
const MAX_LABELS: usize = 16;
/// About this many range ends of a label are compared at each offset, to bound the cost.
const MAX_PROBES: usize = 32;
/// A label's first range is tried against at most this many of the earliest syncs, to bound the cost.
const MAX_FIRST_SYNCS: usize = 2000;

pub struct ClockPlacement {
    /// What to add to the part's times.
    pub offset: Duration,
    /// How the offset was found, in words.
    pub how: String,
}

/// Finds the offset that puts a part on the run's clock. `extent` is the span of the part, on its own clock.
pub fn place(joined: &JoinedParts, part: &FilePart, extent: Span, options: &Options) -> Option<ClockPlacement> {
    let is_sampled = part.format().standing == ClockPriority::Samples;
    // A capture that is empty still has a start, and the samples are then all that there is.
    let run = if is_sampled { joined.extent.unwrap_or_default() } else { joined.extent? };
    let run_clock = joined.events.clock;
    let part_clock = part.events.clock;
    let events = &part.events;
    let is_board = part.format().standing == ClockPriority::Board;
    let is_profile = part.format().standing == ClockPriority::Profile || is_sampled || !events.calls.is_empty();
    let slack = match (is_profile, is_board) {
        (true, _) => SAME_RUN_SLACK,
        (_, true) => BOARD_SLACK,
        _ => Duration::ZERO,
    };
    let room = Span::new(run.start.min(Instant::ZERO), run.end).widened(slack);
    let place_by = |run_zero: Option<Duration>, part_zero: Option<Duration>, how: &str| {
        let offset = part_zero? - run_zero?;
        if extent.shifted(offset).touches(room) { Some(ClockPlacement { offset, how: how.to_owned() }) } else { None }
    };
    if part_clock.epoch.is_some() || part_clock.local.is_some() {
        let within = if is_board { "a second" } else { "about 0.1 ms on one machine" };
        let how = format!("by the wall clock, to within {within}");
        // Where the trace does not record its time zone, this machine's is the best guess.
        let zone = secs(chrono::Local::now().offset().local_minus_utc().into());
        let local = run_clock.local.or(run_clock.epoch.map(|epoch| epoch + zone));
        return place_by(run_clock.epoch, part_clock.epoch, &how)
            .or_else(|| place_by(local, part_clock.local, &how))
            .or_else(|| place_by(run_clock.epoch, part_clock.local, &how));
    }
    if is_profile || is_board {
        None
    } else if options.clock == Some(OwnClock::Trace) {
        place_by(Some(Duration::ZERO), part_clock.monotonic, "as given, by --clock trace")
    } else if events.has(Captured::LENGTHS_ONLY) {
        end_on_last_sync(&sync_ends(joined), run, extent)
    } else {
        place_by(run_clock.monotonic, part_clock.monotonic, "by CLOCK_MONOTONIC, to within about 0.1 ms")
            .or_else(|| fit_to_syncs(&sync_ends(joined), events))
    }
}

/// The sorted ends of the calls that wait for the GPU. Empty for a run that was read only in part, since a fit to some
/// of its syncs proves nothing.
fn sync_ends(joined: &JoinedParts) -> Vec<Instant> {
    if joined.is_cut {
        return Vec::new();
    }
    let kinds = joined.events.call_kinds();
    let syncs = joined.events.calls.iter().filter(|call| kinds[call.name].waits_for_gpu());
    let mut ends: Vec<Instant> = syncs.map(|call| call.span.end).collect();
    ends.sort_unstable();
    ends
}

/// Places durations that have no start times so that they end at the last sync, if they are about as long as the run.
fn end_on_last_sync(syncs: &[Instant], run: Span, extent: Span) -> Option<ClockPlacement> {
    let last = *syncs.last()?;
    if extent.len() < run.len().scaled(MIN_LENGTHS_SHARE) || extent.len() > last.since_zero().scaled(MAX_OVERRUN) {
        return None;
    }
    let how = "by inference: the lengths were laid end to end, back from the last sync, which is exact only if they ran back to back";
    Some(ClockPlacement { offset: last - extent.end, how: how.to_owned() })
}

/// Finds the one offset at which the ranges of some label end just after the trace's syncs.
fn fit_to_syncs(syncs: &[Instant], part: &Trace) -> Option<ClockPlacement> {
    debug_assert!(syncs.is_sorted());
    let mut labels: BTreeMap<Name, Vec<Instant>> = BTreeMap::new();
    for range in part.ranges.iter() {
        labels.entry(range.name).or_default().push(range.span.end);
    }
    let mut fits = Vec::new();
    for ends in labels.values_mut().filter(|ends| ends.len() >= MIN_RANGES).take(MAX_LABELS) {
        ends.sort_unstable();
        let probes: Vec<Instant> =
            ends.iter().step_by(ends.len() / MAX_PROBES + 1).chain(ends.last()).copied().collect();
        for sync in syncs.iter().take(MAX_FIRST_SYNCS) {
            let offset = *sync - probes[0];
            let misses: CountAndTime = probes.iter().map(|end| distance_to_nearest(syncs, *end + offset)).collect();
            fits.push((misses.mean(), offset));
        }
    }
    let (miss, offset) = fits.into_iter().min()?;
    let spacing = (*syncs.last()? - *syncs.first()?).per(syncs.len());
    if miss > MAX_MISS_FROM_SYNC.min(spacing / MIN_SPACING_OVER_MISS) {
        return None;
    }
    let miss = words::time(miss);
    let how =
        format!("by inference: their ends were matched to the trace's syncs, which they miss by {miss} on average");
    Some(ClockPlacement { offset, how })
}

fn distance_to_nearest(times: &[Instant], time: Instant) -> Duration {
    let after = times.partition_point(|other| *other < time);
    let neighbours = &times[after.saturating_sub(1)..times.len().min(after + 1)];
    neighbours.iter().map(|other| (*other - time).abs()).min().unwrap_or(days(1))
}
