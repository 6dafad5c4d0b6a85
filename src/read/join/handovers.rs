//! Finds the offset at which two ranks' sends and receives meet.
//!
//! A rank's kernels may have several partners, so their rhythms differ. But one that waits ends just after its
//! partner has come, so the true offset explains the most waiting.

use super::periods::{FINEST, Fit};
use crate::base::{CountAndTime, Duration, Span, micros, ratio};

/// A pair ends together to within this, or a quarter of the shorter.
const CLOSE: Duration = micros(100);
/// Offsets that score this share of the best are as good, and the wall clock then decides.
const AS_GOOD: f64 = 0.999;
/// Partners explain at least this share of the kernel time of one of the two.
const MIN_EXPLAINED: f64 = 0.25;
// These bound the search: the longest kernels of each rank, the partners tried for each, and the kernels compared.
const MAX_ANCHORS: usize = 3;
const MAX_PARTNERS: usize = 64;
const MAX_COMPARED: usize = 2000;

/// Both lists are by their ends.
pub fn fit(own: &[Span], theirs: &[Span], expected: Duration) -> Option<Fit> {
    let own = &own[..own.len().min(MAX_COMPARED)];
    let theirs = &theirs[..theirs.len().min(MAX_COMPARED)];
    let offsets = candidates(own, theirs, expected).chain(candidates(theirs, own, -expected).map(|offset| -offset));
    let scored: Vec<(Duration, f64)> = offsets.map(|offset| (offset, score(own, theirs, offset))).collect();
    let best = scored.iter().map(|(_, score)| *score).reduce(f64::max)?;
    let good = scored.iter().filter(|(_, score)| *score >= AS_GOOD * best).map(|(offset, _)| *offset);
    let rough = good.min_by_key(|offset| (*offset - expected).abs())?;
    // Neighbours in a halo exchange wait for each other's starts, and only seem to end together at a wrong offset.
    let released = |offset: Duration| released(own, theirs, offset) + released(theirs, own, -offset);
    if released(expected) > 2 * released(rough) + CLOSE {
        return None;
    }
    let explained: Duration = pairs(own, theirs, rough).map(|(a, b)| a.len().max(b.len())).sum();
    let least = [own, theirs].map(|spans| spans.iter().map(|span| span.len()).sum::<Duration>()).into_iter().min()?;
    if ratio(explained, least) < MIN_EXPLAINED {
        return None;
    }
    // A receive ends after its send, so pairs of the two directions miss on opposite sides.
    let apart = |offset: Duration| pairs(own, theirs, offset).map(move |(a, b)| b.end - (a.end + offset));
    let offset = rough + apart(rough).collect::<CountAndTime>().mean();
    let miss = apart(offset).map(Duration::abs).collect::<CountAndTime>().mean();
    Some(Fit { offset, around: own[0].end, drift: 0.0, miss, waiting: Duration::ZERO, transfer: Duration::ZERO })
}

/// The waiting that an offset explains, which counts for more the closer the ends are: no two steps are quite alike.
fn score(own: &[Span], theirs: &[Span], offset: Duration) -> f64 {
    let closeness = |a: Span, b: Span| ratio(CLOSE, (b.end - (a.end + offset)).abs().max(FINEST)).ln_1p();
    pairs(own, theirs, offset).map(|(a, b)| a.len().max(b.len()).seconds() * closeness(a, b)).sum()
}

/// How long those of `own` waited that end just after one of `theirs` has begun.
fn released(own: &[Span], theirs: &[Span], offset: Duration) -> Duration {
    let wait = |span: Span| {
        let partner = theirs.get(theirs.partition_point(|other| other.end < span.end - CLOSE))?;
        let is_cause = span.contains(partner.start) && span.end - partner.start <= 2 * CLOSE;
        if is_cause { Some(partner.start - span.start) } else { None }
    };
    own.iter().filter_map(|span| wait(span.shifted(offset))).sum()
}

/// Ends each of the longest kernels with those that are near by the clock, or by their place in the list.
fn candidates<'s>(own: &'s [Span], theirs: &'s [Span], expected: Duration) -> impl Iterator<Item = Duration> + 's {
    let mut longest: Vec<usize> = (0..own.len()).collect();
    longest.sort_by_key(|at| -own[*at].len());
    longest.into_iter().take(MAX_ANCHORS).flat_map(move |at| {
        let by_clock = theirs.partition_point(|span| span.end < own[at].end + expected);
        let around = |middle: usize| theirs.iter().skip(middle.saturating_sub(MAX_PARTNERS / 2)).take(MAX_PARTNERS);
        around(by_clock).chain(around(at * theirs.len() / own.len())).map(move |partner| partner.end - own[at].end)
    })
}

/// The kernels that end together at an offset. None is in two pairs.
fn pairs(own: &[Span], theirs: &[Span], offset: Duration) -> impl Iterator<Item = (Span, Span)> {
    let nearest = |spans: &[Span], to: Span, offset: Duration| {
        let after = spans.partition_point(|span| span.end < to.end + offset);
        let near = &spans[after.saturating_sub(1)..spans.len().min(after + 1)];
        near.iter().copied().min_by_key(|span| (span.end - (to.end + offset)).abs())
    };
    own.iter().filter_map(move |&a| {
        let b = nearest(theirs, a, offset)?;
        let is_close = (b.end - (a.end + offset)).abs() <= CLOSE.max(a.len().min(b.len()) / 4);
        if is_close && nearest(own, b, -offset) == Some(a) { Some((a, b)) } else { None }
    })
}
