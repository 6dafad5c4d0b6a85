//! Prices the causes that lie in the GPU's own work: a range for each, from replays with shorter kernels.

use super::{Finding, Saving, WORTH_FIXING};
use crate::base::{CountAndTime, Duration, Instant, ratio};
use crate::causes::{CauseFlags, Confidence, Estimate, KernelFixes};
use crate::inputs::Analysis;
use crate::inputs::unprofiled::Unprofiled;
use crate::timeline::Fix;
use crate::trace::{Captured, Name};
use rayon::prelude::*;

/// Where a range's high end is more than this many times its low end, only the low end counts towards a headline.
/// The range itself is given as it is. A guess.
const WIDEST_TRUSTED: f64 = 4.0;
/// A range is worth listing from this share of the loop, and a saving under the second share is as good as none.
const WORTH_LISTING: f64 = 0.05;
const NOTHING: f64 = 0.01;
/// Where the host becomes the limit, both ends meet, but the replay itself can be out by this share.
const REPLAY_ERROR: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub low: Duration,
    pub likely: Duration,
    /// `None` where no honest range exists. `likely` then only ranks the finding.
    pub high: Option<Duration>,
}

impl Bounds {
    /// No figure is more than `whole`, the time that it comes from.
    fn new(estimate: Estimate<Duration>, has_ceiling: bool, whole: Duration) -> Self {
        let Estimate { low, likely, high } = estimate.map(|saving| saving.min(whole));
        Self { low, likely, high: if has_ceiling { Some(high) } else { None } }
    }

    fn is_trusted(self) -> bool {
        self.high.is_some_and(|high| high <= self.low.scaled(WIDEST_TRUSTED))
    }

    /// What it is sure enough to save to be judged by.
    pub fn worth(self) -> Duration {
        if self.is_trusted() { self.likely } else { self.low }
    }
}

pub struct KernelEstimate {
    pub alone: Bounds,
    /// Once the stall that leads the report is cured.
    pub after_stall: Option<Bounds>,
    /// Those at fault, the most time first.
    pub kernels: Vec<(Name, CountAndTime)>,
}

/// A run to make kernels faster in: the fixes that it has already, and when it then ends.
#[derive(Clone, Copy)]
struct Setting<'f> {
    fixes: &'f [&'f Fix],
    end: Instant,
}

impl<'f> Setting<'f> {
    fn new(run: &Analysis, fixes: &'f [&'f Fix]) -> Option<Self> {
        Some(Self { fixes, end: run.end_with(fixes).ok()? })
    }

    fn saving(self, run: &Analysis, fix: &Fix) -> Option<Duration> {
        let fixes: Vec<&Fix> = self.fixes.iter().copied().chain([fix]).collect();
        Some((self.end - run.end_with(&fixes).ok()?).or_zero())
    }
}

/// `untraced` is the same run with no profiler. The likely saving lies between the ends as the kernels' own gain does.
fn replayed(run: &Analysis, kernel_fixes: &KernelFixes, setting: Setting, untraced: Option<Setting>) -> Option<Bounds> {
    let KernelFixes { fixes, gains, .. } = kernel_fixes;
    let (low, high) =
        rayon::join(|| setting.saving(run, &fixes.low), || untraced.unwrap_or(setting).saving(run, &fixes.high));
    let low = low?;
    let high = high?.max(low);
    if run.share_of_loop(high) < NOTHING {
        return Some(Bounds { low: Duration::ZERO, likely: Duration::ZERO, high: Some(Duration::ZERO) });
    }
    let likely = low + (high - low).scaled(ratio(gains.likely - gains.low, gains.high - gains.low));
    let low = low.min(likely.scaled(1.0 - REPLAY_ERROR));
    let high = high.max(gains.high.min(likely.scaled(1.0 + REPLAY_ERROR)));
    Some(Bounds::new(Estimate::new(low, likely, high), kernel_fixes.has_ceiling, estimated_whole(run)))
}

/// What the savings are shares of: the loop, or for a summary the GPU's time.
pub fn estimated_whole(run: &Analysis) -> Duration {
    if run.trace.ops.is_empty() { run.kinds.total() } else { run.phases.window.len() }
}

/// Returns those that are worth listing, the most important first. `unchanged` is when the replay ends with no fix, if
/// it can be trusted, and `stall` is the steady finding that leads the report.
pub fn estimate(
    run: &Analysis,
    causes: Vec<(Finding, Box<KernelFixes>)>,
    unchanged: Option<Instant>,
    stall: Option<&Finding>,
) -> Vec<Finding> {
    if causes.is_empty() {
        return Vec::new();
    }
    // Faster kernels soon wait for their launches, which the profiler has made slower than they are.
    let is_traced = run.trace.has(Captured::TRACED_CALLS)
        && !run.unprofiled.as_ref().is_some_and(Unprofiled::was_used)
        && stall.is_none_or(|stall| stall.code.has(CauseFlags::TRACING_ADDS));
    let untraced = unchanged.filter(|_| is_traced).map(|_| run.untraced());
    let [untraced, cures]: [Vec<&Fix>; 2] =
        [untraced.into_iter().collect(), stall.iter().filter_map(|stall| stall.fix.as_ref()).collect()];
    let recorded = unchanged.map(|end| Setting { fixes: &[], end });
    let setting =
        |fixes| Setting::new(run, Some(fixes).filter(|fixes: &&[&Fix]| recorded.is_some() && !fixes.is_empty())?);
    let (untraced, cured) = rayon::join(|| setting(&untraced), || setting(&cures));

    let price = |(mut found, kernel_fixes): (Finding, Box<KernelFixes>)| {
        // Replays are slow, and none saves much more than the kernels gain.
        let most = kernel_fixes.gains.likely.scaled(1.0 + REPLAY_ERROR);
        if cured.is_some_and(|cured| ratio(most, cured.end - run.phases.window.start) < WORTH_FIXING) {
            return None;
        }
        let alone = match recorded {
            Some(recorded) => replayed(run, &kernel_fixes, recorded, untraced)?,
            None => without_replay(run, &kernel_fixes),
        };
        let after_stall = cured.and_then(|cured| Some((replayed(run, &kernel_fixes, cured, None)?, cured.end)));
        let is_next =
            after_stall.is_some_and(|(after, end)| ratio(after.likely, end - run.phases.window.start) >= WORTH_FIXING);
        let least = if alone.is_trusted() && stall.is_none() { WORTH_LISTING } else { WORTH_FIXING };
        if !is_next && ratio(alone.likely, estimated_whole(run)) < least {
            return None;
        }
        let after_stall = after_stall.map(|(after, _)| after);
        found.saving = alone.high.map_or(Saving::Unknown, |_| Saving::Known(alone.likely));
        found.weight = after_stall.unwrap_or(alone).likely;
        let KernelFixes { fixes, kernels, .. } = *kernel_fixes;
        found.fix = recorded.map(|_| if alone.high.is_some() { fixes.likely } else { fixes.low });
        found.estimated = Some(KernelEstimate { alone, after_stall, kernels });
        Some(found)
    };
    let mut found: Vec<Finding> = causes.into_par_iter().filter_map(price).collect();
    found.sort_by_key(|found| (found.confidence == Confidence::Low, -found.weight));
    found
}

/// The kernels' own gain is all that can be counted, less what they overlap.
fn without_replay(run: &Analysis, kernel_fixes: &KernelFixes) -> Bounds {
    let busy = if run.trace.ops.is_empty() { run.kinds.total() } else { run.worked(run.phases.window) };
    let share = ratio(busy, run.kinds.total()).min(1.0);
    Bounds::new(kernel_fixes.gains.map(|gain| gain.scaled(share)), kernel_fixes.has_ceiling, estimated_whole(run))
}

#[cfg(test)]
mod tests {
    use super::Bounds;
    use crate::base::millis;
    use crate::causes::Estimate;

    fn bounds(low: i64, likely: i64, high: i64) -> Bounds {
        Bounds::new(Estimate::new(low, likely, high).map(millis), true, millis(1000))
    }

    #[test]
    fn a_range_keeps_its_ends_however_wide_it_is_but_stays_inside_the_loop() {
        let wide = bounds(100, 300, 900);
        assert_eq!((wide.low, wide.high, wide.worth()), (millis(100), Some(millis(900)), millis(100)));
        let overlapping = bounds(400, 1100, 1500);
        assert_eq!((overlapping.likely, overlapping.high), (millis(1000), Some(millis(1000))));
    }
}
