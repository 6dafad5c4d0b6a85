//! Which of the user's labels is slower while which other runs.

use super::stats::{Tally, median, spread};
use crate::trace::*;

/// Only the labels with the most time are set against each other.
const MOST_LABELS: usize = 12;
const FEWEST_EACH: usize = 3;
const SLOWER_BY: f64 = 1.15;

#[derive(Clone, Copy, Debug)]
pub struct Interference {
    pub slowed: Name,
    pub beside: Name,
    /// The slowed label's median with the other running, and without it or with the least of it.
    pub together: Nanos,
    pub alone: Nanos,
}

pub fn interference(trace: &Trace) -> Vec<Interference> {
    if trace.captured.lengths_only || !trace.inferences.is_empty() {
        return Vec::new();
    }
    let own = || trace.ranges.iter().filter(|range| range.own);
    let labels: Tally<Name> = own().map(|range| (range.name, range.span.len())).collect();
    let labels: Vec<Vec<Range>> = labels
        .ranked()
        .iter()
        .take(MOST_LABELS)
        .map(|(name, _)| own().filter(|range| range.name == *name).collect())
        .collect();
    let mut found = Vec::new();
    for other in &labels {
        let running: Cover = other.iter().map(|range| range.span).collect();
        let is_apart = |ranges: &&Vec<Range>| {
            ranges[0].name != other[0].name && (ranges[0].thread != other[0].thread || trace.threads.len() == 1)
        };
        found.extend(labels.iter().filter(is_apart).filter_map(|ranges| slowed_by(ranges, other[0].name, &running)));
    }
    found.sort_by_key(|pair| pair.alone - pair.together);
    found
}

fn slowed_by(ranges: &[Range], beside: Name, running: &Cover) -> Option<Interference> {
    let overlap = |range: &Range| ratio(running.within(range.span), range.span.len());
    // The first pays for start-up, whatever runs beside it.
    let (with, without): (Vec<Range>, Vec<Range>) = ranges
        .iter()
        .skip(1)
        .filter(|range| !(0.1..0.3).contains(&overlap(range)))
        .partition(|range| overlap(range) >= 0.3);
    let lengths = |ranges: &[Range]| ranges.iter().map(|range| range.span.len()).collect::<Vec<_>>();
    let (together, alone) = (median(lengths(&with)), median(lengths(&without)));
    let is_clear = together > scaled(alone, SLOWER_BY) && together - alone > 2 * spread(lengths(&without));
    (with.len().min(without.len()) >= FEWEST_EACH && is_clear).then_some(Interference {
        slowed: ranges[0].name,
        beside,
        together,
        alone,
    })
}
