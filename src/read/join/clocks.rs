//! Finds where a part lies on the run's clock: by a clock that both read, or else by the run's syncs.

use super::JoinedParts;
use crate::base::{CountAndTime, Duration, Instant, Span, days, micros, secs, words};
use crate::read::format::{ClockPriority, FilePart};
use crate::read::{Options, OwnClock};
use crate::trace::{Captured, Name, Trace};
use std::collections::BTreeMap;

/// Files of one run may start this far apart and still not overlap, as when ranks run one after another.
const SAME_RUN_SLACK: Duration = secs(10);
/// A board's log stamps whole seconds.
const BOARD_SLACK: Duration = secs(1);
/// A range that the user closes after a sync ends this soon after it.
const CLOSE_AFTER_SYNC: Duration = micros(500);
/// A fit must also be this many times closer than the syncs are to each other, or any offset would do.
const CLOSER_THAN_SPACING: i64 = 20;
/// A label with fewer ranges fits somewhere by chance.
const MIN_ENDS: usize = 5;
/// Lengths that ran back to back fill this share of the run, and may have begun a little before the profiler did.
const LENGTHS_COVER: f64 = 0.5;
const LENGTHS_OVERRUN: f64 = 1.1;
// These bound the search: labels tried, ends of each, and syncs that its first end may belong to.
const MAX_LABELS: usize = 16;
const MAX_PROBES: usize = 32;
const MAX_FIRST_SYNCS: usize = 2000;

pub struct ClockPlacement {
    /// What to add to the part's times.
    pub offset: Duration,
    /// How that was found, in words.
    pub how: String,
}

/// `extent` is the part's, on its own clock.
pub fn place(whole: &JoinedParts, part: &FilePart, extent: Span, options: &Options) -> Option<ClockPlacement> {
    let is_sampled = part.format().standing == ClockPriority::Samples;
    // A capture that is empty still has a start, and the samples are then all that there is.
    let run = if is_sampled { whole.extent.unwrap_or_default() } else { whole.extent? };
    let ours = whole.events.clock;
    let theirs = part.events.clock;
    let events = &part.events;
    let is_board = part.format().standing == ClockPriority::Board;
    let is_profile = part.format().standing == ClockPriority::Profile || is_sampled || !events.calls.is_empty();
    let slack = match (is_profile, is_board) {
        (true, _) => SAME_RUN_SLACK,
        (_, true) => BOARD_SLACK,
        _ => Duration::ZERO,
    };
    let room = Span::new(run.start.min(Instant::ZERO), run.end).widened(slack);
    let by = |ours: Option<Duration>, theirs: Option<Duration>, how: &str| {
        let offset = theirs? - ours?;
        if extent.shifted(offset).touches(room) { Some(ClockPlacement { offset, how: how.to_owned() }) } else { None }
    };
    if theirs.epoch.is_some() || theirs.local.is_some() {
        let within = if is_board { "a second" } else { "about 0.1 ms on one machine" };
        let how = format!("by the wall clock, to within {within}");
        // Where the trace does not record its time zone, this machine's is the best guess.
        let zone = secs(chrono::Local::now().offset().local_minus_utc().into());
        let local = ours.local.or(ours.epoch.map(|epoch| epoch + zone));
        return by(ours.epoch, theirs.epoch, &how)
            .or_else(|| by(local, theirs.local, &how))
            .or_else(|| by(ours.epoch, theirs.local, &how));
    }
    if is_profile || is_board {
        None
    } else if options.clock == Some(OwnClock::Trace) {
        by(Some(Duration::ZERO), theirs.monotonic, "as given, by --clock trace")
    } else if events.has(Captured::LENGTHS_ONLY) {
        end_on_last_sync(&sync_ends(whole), run, extent)
    } else {
        by(ours.monotonic, theirs.monotonic, "by CLOCK_MONOTONIC, to within about 0.1 ms")
            .or_else(|| fit_to_syncs(&sync_ends(whole), events))
    }
}

/// In order. A run that was read only in part has none to offer, since a fit to some of them proves nothing.
fn sync_ends(whole: &JoinedParts) -> Vec<Instant> {
    if whole.is_cut {
        return Vec::new();
    }
    let kinds = whole.events.call_kinds();
    let syncs = whole.events.calls.iter().filter(|call| kinds[call.name].waits_for_gpu());
    let mut ends: Vec<Instant> = syncs.map(|call| call.span.end).collect();
    ends.sort_unstable();
    ends
}

/// Lengths alone can only be laid back from the end of the run, if they are about as long as it.
fn end_on_last_sync(syncs: &[Instant], run: Span, extent: Span) -> Option<ClockPlacement> {
    let last = *syncs.last()?;
    if extent.len() < run.len().scaled(LENGTHS_COVER) || extent.len() > last.since_zero().scaled(LENGTHS_OVERRUN) {
        return None;
    }
    let how = "by inference: the lengths were laid end to end, back from the last sync, which is exact only if they ran back to back";
    Some(ClockPlacement { offset: last - extent.end, how: how.to_owned() })
}

/// Finds the one offset at which the ranges of some label end just after the trace's syncs.
fn fit_to_syncs(syncs: &[Instant], part: &Trace) -> Option<ClockPlacement> {
    let mut labels: BTreeMap<Name, Vec<Instant>> = BTreeMap::new();
    for range in part.ranges.iter() {
        labels.entry(range.name).or_default().push(range.span.end);
    }
    let mut fits = Vec::new();
    for ends in labels.values_mut().filter(|ends| ends.len() >= MIN_ENDS).take(MAX_LABELS) {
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
    if miss > CLOSE_AFTER_SYNC.min(spacing / CLOSER_THAN_SPACING) {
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
