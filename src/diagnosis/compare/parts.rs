//! The parts of a change: causes that came or went, and kernels that changed.

use super::likeness::{by_name, loop_time, shows_kernels};
use super::{LEAST_NOISE, Share};
use crate::causes::Phase;
use crate::diagnosis::report::{Figures, Finding, Report};
use crate::trace::words;
use std::collections::{BTreeMap, BTreeSet};

/// A cause is cured when less than this share of its saving is left.
const MOSTLY_GONE: f64 = 0.35;
/// And what went must be this share of the longer loop.
const LEAST_MOVE: f64 = 0.05;
/// Ordinary start-up varies by tenths of a second from run to run.
const START_UP_NOISE_S: f64 = 1.0;
/// A kernel has changed if its mean time moved by this share.
const KERNEL_CHANGE: f64 = 0.05;

/// A cause that went or came.
pub struct Move<'a> {
    pub kind: &'static str,
    pub finding: &'a Finding,
    pub change_s: f64,
}

pub fn moves<'a>(before: &'a Report, after: &'a Report, scale: f64) -> Vec<Move<'a>> {
    let mut moves = Vec::new();
    for (kind, with, without, sign, scales) in
        [("cured", before, after, -1.0, [1.0, scale]), ("new", after, before, 1.0, [scale, 1.0])]
    {
        // Savings do not add, so all the steady causes together get no more than the replay of all their fixes gave.
        let mut left = with.all_fixes.as_ref().map_or(f64::MAX, |all| (with.run.steady_s - all.steady_s) * scales[0]);
        for finding in &with.findings {
            let is_steady = finding.phase == Phase::Steady;
            let size = |finding: &Finding, scale: f64| {
                finding.saving_s.map(|saving| if is_steady { saving * scale } else { saving })
            };
            let twin = without.findings.iter().find(|other| other.code == finding.code);
            let (saving, rest) = (size(finding, scales[0]), twin.map_or(Some(0.0), |twin| size(twin, scales[1])));
            let gone = saving.zip(rest).map(|(saving, rest)| saving - rest);
            // A small cause shows only once a large one is gone, and has neither come nor gone itself.
            let least = if is_steady {
                LEAST_MOVE * before.run.steady_s.max(after.run.steady_s * scale)
            } else if finding.code == "first-use" {
                START_UP_NOISE_S
            } else {
                0.0
            };
            if saving
                .zip(gone)
                .map_or(twin.is_none(), |(saving, gone)| gone > (1.0 - MOSTLY_GONE) * saving && gone >= least)
            {
                let change = gone.unwrap_or(0.0).min(if is_steady { left } else { f64::MAX });
                left -= if is_steady { change } else { 0.0 };
                moves.push(Move { kind, finding, change_s: sign * change });
            }
        }
    }
    moves
}

/// The kernels whose time for the same work changed, the largest change first.
pub fn kernel_changes(before: &Report, after: &Report, scale: f64) -> Vec<Share> {
    if before.kernels.is_empty() || after.kernels.is_empty() || !shows_kernels(before, after) {
        return Vec::new();
    }
    let (old, new) = (by_name(&before.kernels), by_name(&after.kernels));
    // Kernels that overlap each other cost the run less than their sum.
    let overlap = |report: &Report| {
        (report.totals.busy_s / report.kernels.iter().map(|row| row.figures.total_s).sum::<f64>()).min(1.0)
    };
    let names: BTreeSet<&str> = old.keys().chain(new.keys()).copied().collect();
    let change = |name: &str| {
        let total = |rows: &BTreeMap<&str, Figures>| rows.get(name).map_or(0.0, |figures| figures.total_s);
        let (was, is) = (total(&old), total(&new) * scale);
        let matters = (is - was).abs() > (KERNEL_CHANGE * was).max(LEAST_NOISE * loop_time(before));
        matters.then(|| Share {
            kind: "kernel",
            what: format!("{name}: {} to {}", words::time_s(was), words::time_s(is)),
            change_s: (is - was) * overlap(after),
        })
    };
    let mut changes: Vec<Share> = names.into_iter().filter_map(change).collect();
    changes.sort_by(|a, b| b.change_s.abs().total_cmp(&a.change_s.abs()));
    changes
}
