//! Finds the clock offset between two ranks from their handovers: sends, receives and other kernels that do not
//! involve all ranks.
//!
//! A rank's kernels may have several partners, so two ranks' periods differ. But a kernel that waits ends just
//! after its partner has arrived, so the true offset explains the most waiting.

use super::periods::{Fit, RESOLUTION, ending_nearest};
use crate::base::{CountAndTime, Duration, Span, micros, ratio};

/// Two kernels end together if their ends differ by at most this, or by a quarter of the shorter kernel. A guess.
const END_TOLERANCE: Duration = micros(100);
/// Offsets that reach this share of the best score count as tied, and the one nearest the wall clock wins. A guess.
const TIED_SCORE_SHARE: f64 = 0.999;
/// An offset is accepted only if the paired kernels add up to this share of the handover time of the rank that has less
/// of it. A guess.
const MIN_EXPLAINED_SHARE: f64 = 0.25;
/// Candidate offsets come from this many of each rank's longest kernels, to bound the cost.
const MAX_ANCHORS: usize = 3;
/// How many partners are tried for an anchor kernel, once by time and once by position in the list, to bound the cost.
const MAX_PARTNERS: usize = 64;
/// Only this many of each rank's first kernels are compared, to bound the cost.
const MAX_COMPARED: usize = 2000;

/// Finds what to add to the times of `spans` to put them on the clock of `reference`. `expected` is the offset if the
/// wall clocks are right. Both lists must be sorted by end.
pub fn fit(spans: &[Span], reference: &[Span], expected: Duration) -> Option<Fit> {
    debug_assert!(spans.is_sorted_by_key(|span| span.end) && reference.is_sorted_by_key(|span| span.end));
    let spans = &spans[..spans.len().min(MAX_COMPARED)];
    let reference = &reference[..reference.len().min(MAX_COMPARED)];
    let offsets =
        candidates(spans, reference, expected).chain(candidates(reference, spans, -expected).map(|offset| -offset));
    let scored: Vec<(Duration, f64)> = offsets.map(|offset| (offset, score(spans, reference, offset))).collect();
    let best = scored.iter().map(|(_, score)| *score).reduce(f64::max)?;
    let good = scored.iter().filter(|(_, score)| *score >= TIED_SCORE_SHARE * best).map(|(offset, _)| *offset);
    let rough = good.min_by_key(|offset| (*offset - expected).abs())?;
    // Neighbours in a halo exchange wait for each other's starts, and only seem to end together at a wrong offset.
    let released = |offset: Duration| released(spans, reference, offset) + released(reference, spans, -offset);
    if released(expected) > 2 * released(rough) + END_TOLERANCE {
        return None;
    }
    let explained: Duration = pairs(spans, reference, rough).map(|(a, b)| a.len().max(b.len())).sum();
    let least =
        [spans, reference].map(|rank| rank.iter().map(|span| span.len()).sum::<Duration>()).into_iter().min()?;
    if ratio(explained, least) < MIN_EXPLAINED_SHARE {
        return None;
    }
    // A receive ends after its send, so pairs of the two directions miss on opposite sides.
    let apart = |offset: Duration| pairs(spans, reference, offset).map(move |(a, b)| b.end - (a.end + offset));
    let offset = rough + apart(rough).collect::<CountAndTime>().mean();
    let miss = apart(offset).map(Duration::abs).collect::<CountAndTime>().mean();
    Some(Fit { offset, around: spans[0].end, drift: 0.0, miss, waiting: Duration::ZERO, transfer: Duration::ZERO })
}

/// The waiting that an offset explains. A pair counts for more the closer its ends are, which tells the true offset
/// from one that is a whole training step off.
fn score(spans: &[Span], reference: &[Span], offset: Duration) -> f64 {
    let closeness = |a: Span, b: Span| ratio(END_TOLERANCE, (b.end - (a.end + offset)).abs().max(RESOLUTION)).ln_1p();
    pairs(spans, reference, offset).map(|(a, b)| a.len().max(b.len()).seconds() * closeness(a, b)).sum()
}

/// The total wait of the kernels in `spans` that end just after a kernel of `reference` has begun.
fn released(spans: &[Span], reference: &[Span], offset: Duration) -> Duration {
    let wait = |span: Span| {
        let partner = reference.get(reference.partition_point(|other| other.end < span.end - END_TOLERANCE))?;
        let is_cause = span.contains(partner.start) && span.end - partner.start <= 2 * END_TOLERANCE;
        if is_cause { Some(partner.start - span.start) } else { None }
    };
    spans.iter().filter_map(|span| wait(span.shifted(offset))).sum()
}

/// The offsets at which one of the longest kernels ends together with a kernel of `reference` that is near it in time,
/// or in position in the list.
fn candidates<'s>(spans: &'s [Span], reference: &'s [Span], expected: Duration) -> impl Iterator<Item = Duration> + 's {
    let mut longest: Vec<usize> = (0..spans.len()).collect();
    longest.sort_by_key(|at| -spans[*at].len());
    longest.into_iter().take(MAX_ANCHORS).flat_map(move |at| {
        let by_clock = reference.partition_point(|span| span.end < spans[at].end + expected);
        let around = |middle: usize| reference.iter().skip(middle.saturating_sub(MAX_PARTNERS / 2)).take(MAX_PARTNERS);
        around(by_clock)
            .chain(around(at * reference.len() / spans.len()))
            .map(move |partner| partner.end - spans[at].end)
    })
}

/// The kernels that end together at an offset. None is in two pairs.
fn pairs(spans: &[Span], reference: &[Span], offset: Duration) -> impl Iterator<Item = (Span, Span)> {
    spans.iter().filter_map(move |&a| {
        let b = ending_nearest(reference, a.end + offset)?;
        let is_close = (b.end - (a.end + offset)).abs() <= END_TOLERANCE.max(a.len().min(b.len()) / 4);
        if is_close && ending_nearest(spans, b.end - offset) == Some(a) { Some((a, b)) } else { None }
    })
}
