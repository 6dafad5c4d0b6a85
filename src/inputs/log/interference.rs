//! Which of the user's labels is slower while which other runs.

use crate::base::{Duration, SpanSet, Tally, median, ratio, spread};
use crate::trace::{Captured, Name, Range, Trace};

/// Only the labels with the most time are set against each other.
const MAX_LABELS: usize = 12;
/// A range runs beside another label from this share of its length on, and without it under the second.
const BESIDE: f64 = 0.3;
const WITHOUT: f64 = 0.1;
/// It takes this many of each sort, and this much of a difference, to say anything.
const MIN_EACH: usize = 3;
const SLOWER_BY: f64 = 1.15;

#[derive(Clone, Copy, Debug)]
pub struct Interference {
    pub slowed: Name,
    pub beside: Name,
    /// The slowed label's median with the other running, and without it.
    pub together: Duration,
    pub alone: Duration,
}

/// The largest first.
pub fn interference(trace: &Trace) -> Vec<Interference> {
    if trace.has(Captured::LENGTHS_ONLY) || !trace.inferences.is_empty() {
        return Vec::new();
    }
    let own = || trace.ranges.iter().filter(|range| range.user_timed);
    let times: Tally<Name> = own().map(|range| (range.name, range.span.len())).collect();
    let longest = times.ranked().into_iter().take(MAX_LABELS);
    let labels: Vec<Vec<Range>> = longest.map(|(name, _)| own().filter(|range| range.name == name).collect()).collect();
    let mut found = Vec::new();
    for other in &labels {
        let running: SpanSet = other.iter().map(|range| range.span).collect();
        for ranges in &labels {
            // A table with no thread column puts every label on one thread.
            if ranges[0].name != other[0].name && (ranges[0].thread != other[0].thread || trace.threads.len() == 1) {
                found.extend(slowed_by(ranges, other[0].name, &running));
            }
        }
    }
    found.sort_by_key(|pair| pair.alone - pair.together);
    found
}

fn slowed_by(ranges: &[Range], beside: Name, running: &SpanSet) -> Option<Interference> {
    let mut with = Vec::new();
    let mut without = Vec::new();
    // The first pays for start-up, whatever runs beside it.
    for range in &ranges[1..] {
        let overlap = ratio(running.within(range.span), range.span.len());
        if overlap >= BESIDE {
            with.push(range.span.len());
        } else if overlap < WITHOUT {
            without.push(range.span.len());
        }
    }
    if with.len().min(without.len()) < MIN_EACH {
        return None;
    }
    let together = median(with);
    let alone = median(without.iter().copied());
    let is_clear = together > alone.scaled(SLOWER_BY) && together - alone > 2 * spread(without);
    if is_clear { Some(Interference { slowed: ranges[0].name, beside, together, alone }) } else { None }
}
