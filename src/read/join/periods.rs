//! Finds the offset at which two ranks' collectives end together.
//!
//! A loop fits itself at every step, and profilers start at different steps. But no two steps take quite as long, so
//! only at the true offset do the gaps between the ends agree as well.

use crate::base::{Duration, Instant, Span, median, micros, ratio};

/// Kernel ends that agree more closely than this score no better. A guess.
pub const RESOLUTION: Duration = micros(1);
/// The score of a gap that agrees only by chance, which is subtracted from each gap's score. A guess.
const CHANCE_SCORE: f64 = 1.5;
/// Offsets that reach this share of the best score count as tied, and the one nearest the wall clock wins. A guess.
const TIED_SCORE_SHARE: f64 = 0.98;
/// At most this many collectives are compared to score an offset, to bound the cost.
const MAX_PROBES: usize = 48;
/// How many partners are tried for an anchor collective, once by gap and once by time, to bound the cost.
const MAX_PARTNERS: usize = 24;
/// Clock drift is estimated only from at least this many paired collectives. A guess.
const MIN_PAIRS_FOR_DRIFT: usize = 12;
/// Drift is corrected only if the offset moves by more than this from the first third of the pairs to the last. A
/// guess.
const MIN_DRIFT: Duration = micros(20);
/// Drift is corrected only if the offset moves by more than this many times `Fit::miss`. A guess.
const MIN_DRIFT_OVER_NOISE: i64 = 4;
/// A drift over 200 parts per million is taken for a bad fit, not for a bad clock. A guess.
const MAX_DRIFT: f64 = 200e-6;

/// The correction that puts one rank on another's clock, and how well their collectives then agree.
#[derive(Clone, Copy)]
pub struct Fit {
    /// What to add to the times, at the moment `around`.
    pub offset: Duration,
    pub around: Instant,
    /// The share by which the clock runs slow.
    pub drift: f64,
    /// The median difference between the two ranks in the gap from one collective's end to the next.
    pub miss: Duration,
    /// The median difference in length between the two ranks' kernels, which is how long one waits for the other.
    pub waiting: Duration,
    /// The median length of the shorter kernel of a pair, which is the transfer without waiting.
    pub transfer: Duration,
}

/// The span whose end is nearest to `time`. `spans` must be sorted by end.
pub fn ending_nearest(spans: &[Span], time: Instant) -> Option<Span> {
    let after = spans.partition_point(|span| span.end < time);
    let near = &spans[after.saturating_sub(1)..spans.len().min(after + 1)];
    near.iter().copied().min_by_key(|span| (span.end - time).abs())
}

/// One rank's collectives, and those of a reference rank that may be the same ones. Both lists are sorted by end.
pub struct Periods<'a> {
    spans: &'a [Span],
    reference: &'a [Span],
    /// The median gap between two consecutive ends in `reference`.
    spacing: Duration,
}

impl<'a> Periods<'a> {
    pub fn new(spans: &'a [Span], reference: &'a [Span]) -> Self {
        assert!(reference.len() > 1, "a series has at least two collectives");
        Self { spans, reference, spacing: median(reference.windows(2).map(|pair| pair[1].end - pair[0].end)) }
    }

    /// Finds the offset that fits best. With `within`, only offsets at most that far from `expected` are tried.
    pub fn fit(&self, expected: Duration, within: Option<Duration>) -> Option<Fit> {
        let distance = |offset: Duration| (offset - expected).abs();
        let offsets = self.candidates(expected).filter(|offset| within.is_none_or(|limit| distance(*offset) <= limit));
        let scored: Vec<(Duration, f64)> = offsets.map(|offset| (offset, self.score(offset))).collect();
        let best = scored.iter().map(|(_, score)| *score).reduce(f64::max).filter(|best| *best > 0.0)?;
        let good = scored.iter().filter(|(_, score)| *score >= TIED_SCORE_SHARE * best).map(|(offset, _)| *offset);
        Some(self.refined(good.min_by_key(|offset| distance(*offset))?))
    }

    /// The offsets to try. The second, middle and last collective are the anchors. Each is paired with the reference's
    /// collectives that follow a similar gap, and with those that are near by the wall clock.
    fn candidates(&self, expected: Duration) -> impl Iterator<Item = Duration> {
        let gap = |spans: &[Span], at: usize| spans[at].end - spans[at - 1].end;
        let anchors = [1, self.spans.len() / 2, self.spans.len().saturating_sub(1)];
        anchors.into_iter().filter(|anchor| (1..self.spans.len()).contains(anchor)).flat_map(move |anchor| {
            let offset = move |at: usize| self.reference[at].end - self.spans[anchor].end;
            let mut partners: Vec<usize> = (1..self.reference.len()).collect();
            partners
                .sort_by_cached_key(|at| (gap(self.reference, *at) - gap(self.spans, anchor)).abs().max(RESOLUTION));
            partners.truncate(MAX_PARTNERS);
            let by_clock = self.reference.partition_point(|span| span.end < self.spans[anchor].end + expected);
            partners.extend((by_clock.saturating_sub(MAX_PARTNERS / 2)..self.reference.len()).take(MAX_PARTNERS));
            partners.into_iter().map(offset)
        })
    }

    /// Pairs every `stride`th collective with the reference's that ends nearest to it, while both ranks were recorded.
    fn pairs(&self, offset: Duration, stride: usize) -> impl Iterator<Item = (Span, Span)> {
        let recorded =
            Span::new(self.reference[0].end, self.reference[self.reference.len() - 1].end).widened(self.spacing / 2);
        let inside = self.spans.iter().step_by(stride).filter(move |span| recorded.contains(span.end + offset));
        inside.filter_map(move |span| Some((*span, ending_nearest(self.reference, span.end + offset)?)))
    }

    fn misses(pairs: &[(Span, Span)]) -> impl Iterator<Item = Duration> {
        pairs.windows(2).map(|two| ((two[1].1.end - two[1].0.end) - (two[0].1.end - two[0].0.end)).abs())
    }

    /// How unlikely it is, as a logarithm, that so many gaps agree so well by chance.
    fn score(&self, offset: Duration) -> f64 {
        let pairs: Vec<(Span, Span)> = self.pairs(offset, self.spans.len().div_ceil(MAX_PROBES)).collect();
        Self::misses(&pairs).map(|miss| (ratio(self.spacing, miss.max(RESOLUTION)).ln() - CHANCE_SCORE).max(0.0)).sum()
    }

    fn refined(&self, rough: Duration) -> Fit {
        let pairs: Vec<(Span, Span)> = self.pairs(rough, 1).collect();
        let offset_of = |pairs: &[(Span, Span)]| median(pairs.iter().map(|(span, partner)| partner.end - span.end));
        let middle_of = |pairs: &[(Span, Span)]| pairs[pairs.len() / 2].0.end;
        let mut fit = Fit {
            offset: offset_of(&pairs),
            around: middle_of(&pairs),
            drift: 0.0,
            miss: median(Self::misses(&pairs)),
            waiting: median(pairs.iter().map(|(span, partner)| (span.len() - partner.len()).abs())),
            transfer: median(pairs.iter().map(|(span, partner)| span.len().min(partner.len()))),
        };
        if pairs.len() >= MIN_PAIRS_FOR_DRIFT {
            let early = &pairs[..pairs.len() / 3];
            let late = &pairs[pairs.len() - pairs.len() / 3..];
            let gained = offset_of(late) - offset_of(early);
            let drift = ratio(gained, middle_of(late) - middle_of(early));
            if gained.abs() > MIN_DRIFT.max(MIN_DRIFT_OVER_NOISE * fit.miss) && drift.abs() <= MAX_DRIFT {
                fit.drift = drift;
            }
        }
        fit
    }
}

#[cfg(test)]
mod tests {
    use super::Periods;
    use crate::base::{Duration, Instant, Span, micros, millis};

    /// Steps of about 10 ms, of which none is quite like another.
    fn steps(count: usize) -> Vec<Span> {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut end = Instant::ZERO;
        let step = |_| {
            end += millis(10) + micros(rng.i64(0..100));
            Span::new(end - micros(300), end)
        };
        (0..count).map(step).collect()
    }

    #[test]
    fn a_clock_that_is_several_steps_off_is_found_though_the_captures_differ() {
        let collectives = steps(300);
        let spans: Vec<Span> = collectives[40..].iter().map(|span| span.shifted(millis(-1234))).collect();
        let fit = Periods::new(&spans, &collectives[..200]).fit(Duration::ZERO, None).unwrap();
        assert_eq!((fit.offset, fit.drift), (millis(1234), 0.0));
    }

    #[test]
    fn a_drifting_clock_is_found() {
        let collectives = steps(1000);
        let spans: Vec<Span> =
            collectives.iter().map(|span| span.shifted(-span.end.since_zero().scaled(30e-6))).collect();
        let fit = Periods::new(&spans, &collectives).fit(Duration::ZERO, None).unwrap();
        assert!((fit.drift - 30e-6).abs() < 1e-6, "{}", fit.drift);
    }
}
