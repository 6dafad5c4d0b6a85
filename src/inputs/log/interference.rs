//! Which of the user's labels is slower while which other runs.

use crate::base::{Duration, SpanSet, Tally, median, ratio, spread};
use crate::trace::{Captured, Name, Range, Trace};

/// Only this many labels, those with the most time, are compared with each other. This limits the cost.
const MAX_LABELS: usize = 12;
/// A range runs beside another label if that label covers at least this share of it. A guess.
const MIN_OVERLAP_BESIDE: f64 = 0.3;
/// A range runs without another label if that label covers less than this share of it. A guess.
const MAX_OVERLAP_ALONE: f64 = 0.1;
/// A label needs this many ranges beside another label, and as many without it, to be judged. A guess.
const MIN_RANGES: usize = 3;
/// A label is slowed by another if its median beside that label is more than this many times its median without. A
/// guess.
const SLOWER_BY: f64 = 1.15;

#[derive(Clone, Copy, Debug)]
pub struct Interference {
    pub slowed: Name,
    pub beside: Name,
    /// The slowed label's median time while the other label runs.
    pub together: Duration,
    /// The slowed label's median time while the other label does not run.
    pub alone: Duration,
}

/// Finds the pairs of labels in which one slows the other, the largest slowdown first.
pub fn interference(trace: &Trace) -> Vec<Interference> {
    if trace.has(Captured::LENGTHS_ONLY) || !trace.inferences.is_empty() {
        return Vec::new();
    }
    let timed = || trace.ranges.iter().filter(|range| range.user_timed);
    let times: Tally<Name> = timed().map(|range| (range.name, range.span.len())).collect();
    let longest = times.ranked().into_iter().take(MAX_LABELS);
    let ranges_of = |name: Name| timed().filter(move |range| range.name == name).collect();
    let labels: Vec<Vec<Range>> = longest.map(|(name, _)| ranges_of(name)).collect();
    let mut pairs = Vec::new();
    for other in &labels {
        let running: SpanSet = other.iter().map(|range| range.span).collect();
        for ranges in &labels {
            // A table with no thread column puts every label on one thread.
            if ranges[0].name != other[0].name && (ranges[0].thread != other[0].thread || trace.threads.len() == 1) {
                pairs.extend(slowed_by(ranges, other[0].name, &running));
            }
        }
    }
    pairs.sort_by_key(|pair| pair.alone - pair.together);
    pairs
}

fn slowed_by(ranges: &[Range], beside: Name, running: &SpanSet) -> Option<Interference> {
    let mut with = Vec::new();
    let mut without = Vec::new();
    // The first range pays for start-up, whatever runs beside it.
    for range in &ranges[1..] {
        let overlap = ratio(running.within(range.span), range.span.len());
        if overlap >= MIN_OVERLAP_BESIDE {
            with.push(range.span.len());
        } else if overlap < MAX_OVERLAP_ALONE {
            without.push(range.span.len());
        }
    }
    if with.len().min(without.len()) < MIN_RANGES {
        return None;
    }
    let together = median(with);
    let alone = median(without.iter().copied());
    let is_clear = together > alone.scaled(SLOWER_BY) && together - alone > 2 * spread(without);
    if is_clear { Some(Interference { slowed: ranges[0].name, beside, together, alone }) } else { None }
}
