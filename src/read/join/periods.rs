//! Finds the offset at which two ranks' collectives end together.
//!
//! A loop fits itself at every step, and profilers start at different steps. But no two steps take quite as long, so
//! only at the true offset do the gaps between the ends agree as well.

use crate::base::{Duration, Instant, Span, micros, ratio};

/// Ends are not compared more finely than this.
pub const FINEST: Duration = micros(1);
/// A gap that agrees by chance scores about this much, which is taken off.
const CHANCE: f64 = 1.5;
/// Offsets that score this share of the best fit as well, and the wall clock then decides.
const AS_GOOD: f64 = 0.98;
// These bound the search: the ends that are compared, and the partners tried for each of three of them.
const MAX_PROBES: usize = 48;
const MAX_PARTNERS: usize = 24;
/// A drift is believed from this many ends, if it adds up to this much and to this many times the noise.
const MIN_FOR_DRIFT: usize = 12;
const MIN_DRIFT: Duration = micros(20);
const DRIFT_OVER_NOISE: i64 = 4;
/// No computer's clock is further off.
const MAX_DRIFT: f64 = 200e-6;

#[derive(Clone, Copy)]
pub struct Fit {
    /// What to add to the times, at the moment `around`.
    pub offset: Duration,
    pub around: Instant,
    /// The share by which the clock runs slow.
    pub drift: f64,
    /// By how much a typical gap between two ends differs.
    pub miss: Duration,
    /// By how much the two ranks' kernels typically differ in length, and how long the shorter is.
    pub waiting: Duration,
    pub transfer: Duration,
}

fn median(values: impl Iterator<Item = Duration>) -> Duration {
    let mut values: Vec<Duration> = values.collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or_default()
}

/// One rank's collectives, and another's that may be the same ones. Both are by their ends.
pub struct Periods<'a> {
    own: &'a [Span],
    theirs: &'a [Span],
    /// The usual gap between two of their ends.
    spacing: Duration,
}

impl<'a> Periods<'a> {
    pub fn new(own: &'a [Span], theirs: &'a [Span]) -> Self {
        Self { own, theirs, spacing: median(theirs.windows(2).map(|pair| pair[1].end - pair[0].end)) }
    }

    /// With `within`, only an offset no further than that from `expected` is tried.
    pub fn fit(&self, expected: Duration, within: Option<Duration>) -> Option<Fit> {
        let distance = |offset: Duration| (offset - expected).abs();
        let offsets = self.candidates(expected).filter(|offset| within.is_none_or(|most| distance(*offset) <= most));
        let scored: Vec<(Duration, f64)> = offsets.map(|offset| (offset, self.score(offset))).collect();
        let best = scored.iter().map(|(_, score)| *score).reduce(f64::max).filter(|best| *best > 0.0)?;
        let good = scored.iter().filter(|(_, score)| *score >= AS_GOOD * best).map(|(offset, _)| *offset);
        Some(self.refined(good.min_by_key(|offset| distance(*offset))?))
    }

    /// Pairs the second, the middle and the last end with those that follow a like gap, and those that the clock says.
    fn candidates(&self, expected: Duration) -> impl Iterator<Item = Duration> {
        let gap = |spans: &[Span], at: usize| spans[at].end - spans[at - 1].end;
        let anchors = [1, self.own.len() / 2, self.own.len().saturating_sub(1)];
        anchors.into_iter().filter(|anchor| (1..self.own.len()).contains(anchor)).flat_map(move |anchor| {
            let offset = move |at: usize| self.theirs[at].end - self.own[anchor].end;
            let mut partners: Vec<usize> = (1..self.theirs.len()).collect();
            partners.sort_by_cached_key(|at| (gap(self.theirs, *at) - gap(self.own, anchor)).abs().max(FINEST));
            partners.truncate(MAX_PARTNERS);
            let by_clock = self.theirs.partition_point(|span| span.end < self.own[anchor].end + expected);
            partners.extend((by_clock.saturating_sub(MAX_PARTNERS / 2)..self.theirs.len()).take(MAX_PARTNERS));
            partners.into_iter().map(offset)
        })
    }

    /// Each of some collectives with the one of theirs that ends nearest to it, as far as both ranks were recorded.
    fn pairs(&self, offset: Duration, stride: usize) -> impl Iterator<Item = (Span, Span)> {
        let recorded = Span::new(self.theirs[0].end, self.theirs[self.theirs.len() - 1].end).widened(self.spacing / 2);
        let inside = self.own.iter().step_by(stride).filter(move |own| recorded.contains(own.end + offset));
        inside.filter_map(move |own| {
            let after = self.theirs.partition_point(|span| span.end < own.end + offset);
            let near = &self.theirs[after.saturating_sub(1)..self.theirs.len().min(after + 1)];
            Some((*own, *near.iter().min_by_key(|span| (span.end - (own.end + offset)).abs())?))
        })
    }

    fn misses(pairs: &[(Span, Span)]) -> impl Iterator<Item = Duration> {
        pairs.windows(2).map(|two| ((two[1].1.end - two[1].0.end) - (two[0].1.end - two[0].0.end)).abs())
    }

    /// How unlikely it is, as a logarithm, that so many gaps agree so well by chance.
    fn score(&self, offset: Duration) -> f64 {
        let pairs: Vec<(Span, Span)> = self.pairs(offset, self.own.len().div_ceil(MAX_PROBES)).collect();
        Self::misses(&pairs).map(|miss| (ratio(self.spacing, miss.max(FINEST)).ln() - CHANCE).max(0.0)).sum()
    }

    fn refined(&self, rough: Duration) -> Fit {
        let pairs: Vec<(Span, Span)> = self.pairs(rough, 1).collect();
        let offset_of = |some: &[(Span, Span)]| median(some.iter().map(|(own, theirs)| theirs.end - own.end));
        let middle_of = |some: &[(Span, Span)]| some[some.len() / 2].0.end;
        let mut fit = Fit {
            offset: offset_of(&pairs),
            around: middle_of(&pairs),
            drift: 0.0,
            miss: median(Self::misses(&pairs)),
            waiting: median(pairs.iter().map(|(own, theirs)| (own.len() - theirs.len()).abs())),
            transfer: median(pairs.iter().map(|(own, theirs)| own.len().min(theirs.len()))),
        };
        if pairs.len() >= MIN_FOR_DRIFT {
            let early = &pairs[..pairs.len() / 3];
            let late = &pairs[pairs.len() - pairs.len() / 3..];
            let gained = offset_of(late) - offset_of(early);
            let drift = ratio(gained, middle_of(late) - middle_of(early));
            if gained.abs() > MIN_DRIFT.max(DRIFT_OVER_NOISE * fit.miss) && drift.abs() <= MAX_DRIFT {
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
        let all = steps(300);
        let own: Vec<Span> = all[40..].iter().map(|span| span.shifted(millis(-1234))).collect();
        let fit = Periods::new(&own, &all[..200]).fit(Duration::ZERO, None).unwrap();
        assert_eq!((fit.offset, fit.drift), (millis(1234), 0.0));
    }

    #[test]
    fn a_drifting_clock_is_found() {
        let all = steps(1000);
        let own: Vec<Span> = all.iter().map(|span| span.shifted(-span.end.since_zero().scaled(30e-6))).collect();
        let fit = Periods::new(&own, &all).fit(Duration::ZERO, None).unwrap();
        assert!((fit.drift - 30e-6).abs() < 1e-6, "{}", fit.drift);
    }
}
