//! Findings that rest on a condition, or that the profiler itself may have caused, and their place behind surer ones.

use super::{Finding, WORTH_FIXING};
use crate::base::{Duration, Instant, nanos, ratio};
use crate::causes::{CauseFlags, Confidence, Recurrence};
use crate::inputs::Analysis;
use crate::inputs::unprofiled::{Unprofiled, without_tracing_at_worst};
use crate::trace::Captured;
use rayon::prelude::*;

/// A finding may be the profiler's doing if less than this share of its saving is left without that cost.
const SURVIVES: f64 = 0.3;
/// Of two such findings, one is the surer if this many times as much is left of it.
const CLEARLY_MORE: f64 = 1.5;
/// A saving is given as a range if tracing may be more than this share of it.
const NOTABLE_TRACING: f64 = 0.2;

/// Prices the findings again with the profiler's cost taken off. `unchanged` is when the replay ends with no fix.
pub fn weigh_tracing(run: &Analysis, unchanged: Instant, found: &mut [Finding]) {
    let is_settled = run.unprofiled.as_ref().is_some_and(Unprofiled::was_used);
    if !run.trace.has(Captured::TRACED_CALLS) || is_settled || found.is_empty() {
        return;
    }
    let lows = low_ends(run, unchanged, found);
    for (one, low) in found.iter_mut().zip(lows) {
        one.at_worst = low;
    }
    doubt_causes(run, unchanged, found);
    for one in found.iter_mut().filter(|one| one.at_worst.is_some()) {
        one.confidence = one.confidence.min(Confidence::Medium);
    }
}

/// For each finding, the least that it is worth with no profiler, if that is notably less than under it.
fn low_ends(run: &Analysis, unchanged: Instant, found: &[Finding]) -> Vec<Option<Duration>> {
    let untraced = without_tracing_at_worst(run);
    let untraced_end = run.end_with(&[&untraced]);
    let low_end = |(place, one): (usize, &Finding)| {
        let most_tracing = one.worth().scaled(NOTABLE_TRACING);
        if one.saving.known().is_none() || unchanged - untraced_end.ok()? <= most_tracing {
            return None;
        }
        let mut fixes = vec![&untraced];
        fixes.extend(one.priced_after(place, found).filter_map(|other| other.fix.as_ref()));
        let before = if fixes.len() == 1 { untraced_end } else { run.end_with(&fixes) };
        fixes.push(one.fix.as_ref()?);
        let low = (before.ok()? - run.end_with(&fixes).ok()?).or_zero();
        if one.worth() - low > most_tracing { Some(low) } else { None }
    };
    found.par_iter().enumerate().with_max_len(1).map(low_end).collect()
}

/// Marks the findings that grow with the cost of a call, and that tracing the launches alone could cause.
fn doubt_causes(run: &Analysis, unchanged: Instant, found: &mut [Finding]) {
    let is_open = |one: &Finding| {
        one.code.has(CauseFlags::TRACING_ADDS)
            && one.saving.known().is_some_and(|saving| run.share_of_loop(saving) >= WORTH_FIXING)
    };
    if !found.iter().any(is_open) {
        return;
    }
    let untraced = run.untraced();
    let Ok(end) = run.end_with(&[untraced]) else { return };
    let tracing = unchanged - end;
    let length = end - run.phases.window.start;
    for one in found.iter_mut().filter(|one| is_open(one)) {
        let is_little = |left: Duration| ratio(left, length) < WORTH_FIXING || ratio(left, one.worth()) < SURVIVES;
        if let Some(fix) = &one.fix
            && is_little(one.worth() - tracing)
            && let Ok(cured) = run.end_with(&[untraced, fix])
            && is_little(end - cured)
        {
            let left = (end - cured).or_zero();
            one.without_tracing = Some(left);
            one.at_worst = Some(one.at_worst.map_or(left, |low| low.min(left)).min(one.worth()));
            one.lower_confidence();
        }
    }
}

/// Moves each doubtful finding behind the surer ones that are worth fixing.
pub fn demote_uncertain(run: &Analysis, found: &mut [Finding]) {
    for at in 0..found.len() {
        let one = &found[at];
        let is_surer = |other: &&Finding| {
            let outlasts = one.without_tracing.is_some_and(|left| match other.without_tracing {
                None => other.weight > left,
                Some(theirs) => theirs > left.scaled(CLEARLY_MORE),
            });
            (outlasts && other.stands_without(one.code) || one.evidence.comes_after().contains(&other.code))
                && other.phase() == Recurrence::Steady
                && run.share_of_loop(other.weight) >= WORTH_FIXING
        };
        if let Some(least) = found.iter().filter(is_surer).map(|other| other.weight).min() {
            found[at].weight = found[at].weight.min(least - nanos(1));
        }
    }
}
