//! The causes in the GPU's own work that came or went. Their savings are estimates, so the kernels' times decide.

use super::likeness::{Runs, loop_time};
use super::parts::{CauseChange, MIN_MOVE, MOSTLY_GONE, share_out};
use crate::causes::{Code, Recurrence};
use crate::diagnosis::json::{FindingJson, Report, SavingRangeJson};
use serde::Serialize;

/// What BEFORE's report estimated for a cured cause, and what came.
#[derive(Debug, Serialize)]
pub struct EstimateOutcome {
    pub code: Code,
    #[serde(flatten)]
    pub range: SavingRangeJson,
    pub came_s: f64,
}

/// The time that the GPU worked in the loop.
fn busy_s(report: &Report) -> f64 {
    report.run.busy_share.map_or(report.totals.busy_s, |share| share * report.run.steady_s)
}

/// `scale` is how many times more work BEFORE did.
pub fn moves(runs: Runs, scale: f64) -> Vec<CauseChange> {
    // A report with no families says nothing of the GPU's own work.
    if runs.before.families.is_empty() || runs.after.families.is_empty() {
        return Vec::new();
    }
    let before = (runs.before, 1.0);
    let after = (runs.after, scale);
    let cured =
        only_in(before, after).into_iter().map(|one| CauseChange { is_cured: true, change_s: -one.change_s, ..one });
    cured.chain(only_in(after, before)).collect()
}

/// A stall can hide such a cause, so it has gone only if the GPU also works less. Each report comes with its scale.
fn only_in((with, ours): (&Report, f64), (without, theirs): (&Report, f64)) -> Vec<CauseChange> {
    let less_work = busy_s(with) * ours - busy_s(without) * theirs;
    if less_work < MIN_MOVE * loop_time(with) * ours {
        return Vec::new();
    }
    let mut moves = Vec::new();
    let time_of = |finding: &FindingJson| finding.gpu_work.map_or(0.0, |work| work.gpu_time_s);
    for finding in &with.gpu_findings {
        let twin = without.gpu_findings.iter().find(|other| other.code == finding.code);
        let time = time_of(finding) * ours;
        let rest = twin.map_or(0.0, time_of) * theirs;
        if rest < MOSTLY_GONE * time {
            moves.push(CauseChange {
                code: finding.code,
                phase: Recurrence::Steady,
                is_cured: false,
                change_s: time - rest,
            });
        }
    }
    share_out(less_work, &mut moves, |_| true);
    moves
}

pub fn estimated(before: &Report, moves: &[CauseChange], steady_change_s: f64) -> Vec<EstimateOutcome> {
    let steady = || moves.iter().filter(|one| one.phase == Recurrence::Steady);
    let is_stall_cured =
        before.leader().is_some_and(|stall| steady().any(|one| one.is_cured && one.code == stall.code));
    let estimated = |one: &CauseChange| {
        let finding = before.gpu_findings.iter().find(|finding| finding.code == one.code)?;
        Some(EstimateOutcome {
            code: one.code,
            range: finding.gpu_work?.after_stall.filter(|_| is_stall_cured).unwrap_or(finding.range),
            came_s: if steady().count() == 1 { -steady_change_s } else { -one.change_s },
        })
    };
    steady().filter(|one| one.is_cured).filter_map(estimated).collect()
}
