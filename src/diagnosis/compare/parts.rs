//! The parts of a change: causes that came or went, and kernels that changed.

use super::likeness::{Runs, by_name, loop_time};
use super::{MIN_NOISE, Share, ShareKind};
use crate::base::{ORDINARY_START_UP, words};
use crate::causes::{CauseFlags, Code, Recurrence};
use crate::diagnosis::json::{FindingJson, Report};
use crate::plan::Role;
use crate::trace::{Pattern, WorkKind};

/// A cause is cured when less than this share of its saving is left.
pub const MOSTLY_GONE: f64 = 0.35;
/// And what went must be this share of the longer loop.
pub const MIN_MOVE: f64 = 0.05;
/// A cause is a lesser part of a change if it is credited with under this share of what the largest is.
const LESSER: f64 = 0.33;
/// A kernel has changed if its mean time moved by this share.
const KERNEL_CHANGE: f64 = 0.05;
const MAX_KERNELS: usize = 5;

/// A cause that went or came.
#[derive(Clone, Copy)]
pub struct CauseChange {
    pub code: Code,
    pub phase: Recurrence,
    pub is_cured: bool,
    pub change_s: f64,
}

/// A report, and what its steady times are multiplied by to stand for BEFORE's amount of work.
#[derive(Clone, Copy)]
struct Scaled<'r>(&'r Report, f64);

impl Scaled<'_> {
    fn saving(self, finding: &FindingJson) -> Option<f64> {
        finding.saving_s.map(|saving| if finding.phase == Recurrence::Steady { saving * self.1 } else { saving })
    }
}

/// `scale` is how many times more work BEFORE did.
pub fn moves(runs: Runs, scale: f64) -> Vec<CauseChange> {
    let before = Scaled(runs.before, 1.0);
    let after = Scaled(runs.after, scale);
    let longer_loop = runs.before.run.steady_s.max(runs.after.run.steady_s * scale);
    let cured = only_in(runs, before, after, longer_loop).into_iter().map(|one| CauseChange {
        is_cured: true,
        change_s: -one.change_s,
        ..one
    });
    cured.chain(only_in(runs, after, before, longer_loop)).collect()
}

/// The causes that one run has and the other has mostly not, as if they were new. The surest come first.
fn only_in(runs: Runs, with: Scaled, without: Scaled, longer_loop: f64) -> Vec<CauseChange> {
    let Scaled(report, scale) = with;
    let copies_more = copies_more(runs, report, without.0);
    let is_about_bytes = |finding: &FindingJson| finding.code.has(CauseFlags::NEEDLESS_BYTES);
    let mut findings: Vec<&FindingJson> = report.findings.iter().collect();
    findings.retain(|finding| !is_about_bytes(finding) || copies_more != Some(false));
    findings.sort_by_key(|finding| {
        let is_proven = is_about_bytes(finding) && copies_more == Some(true);
        (!is_proven, finding.code.has(CauseFlags::GENERAL), finding.role.is_some_and(|role| role != Role::Primary))
    });
    let mut moves = Vec::new();
    for finding in findings {
        let twin = without.0.findings.iter().find(|other| other.code == finding.code);
        // A small cause shows only once a large one is gone, and has neither come nor gone itself.
        let least = match finding.phase {
            Recurrence::Steady => MIN_MOVE * longer_loop,
            Recurrence::Startup if finding.code.has(CauseFlags::ORDINARY) => ORDINARY_START_UP.seconds(),
            Recurrence::Startup => 0.0,
        };
        let change_s = match (with.saving(finding), twin.map_or(Some(0.0), |twin| without.saving(twin))) {
            (Some(saving), Some(rest)) if rest < MOSTLY_GONE * saving && saving - rest >= least => saving - rest,
            (None, _) if twin.is_none() => 0.0,
            _ => continue,
        };
        moves.push(CauseChange { code: finding.code, phase: finding.phase, is_cured: false, change_s });
    }
    let together = saving_of_all(report).map_or(f64::MAX, |saving| saving * scale);
    share_out(together, &mut moves, |one| one.phase == Recurrence::Steady && one.change_s > 0.0);
    moves
}

/// Savings do not add, so the steady causes together get no more than this, which the replay of all their fixes gave.
fn saving_of_all(report: &Report) -> Option<f64> {
    Some(report.run.steady_s - report.all_fixes.as_ref()?.steady_s)
}

/// `None` if a report does not say how much it copies.
fn copies_more(runs: Runs, ours: &Report, theirs: &Report) -> Option<bool> {
    Some(ours.each_iteration()?.copied_bytes > theirs.each_iteration()?.copied_bytes && !runs.copy_as_much())
}

/// Gives some time to the moves that claim it, in their order. One that gets little of its claim only went along with
/// those before it, and is dropped.
pub fn share_out(time: f64, moves: &mut Vec<CauseChange>, claims: impl Fn(&CauseChange) -> bool) {
    let mut left = time;
    moves.retain_mut(|one| {
        if !claims(one) {
            return true;
        }
        let share = one.change_s.abs().min(left);
        if left < time && share < MOSTLY_GONE * one.change_s.abs() {
            return false;
        }
        one.change_s = share.copysign(one.change_s);
        left -= share;
        true
    });
}

/// Leaves the change to the causes that explain it, the largest first. None is credited with more than the loop
/// changed by. One that shows only in the faster run, and is not needed for the sum, was hidden behind them.
pub fn credit(moves: &mut Vec<CauseChange>, steady_change_s: f64) {
    let explains = |one: &CauseChange| one.phase == Recurrence::Steady && one.change_s * steady_change_s > 0.0;
    let offsets = |one: &CauseChange| one.phase == Recurrence::Steady && one.change_s * steady_change_s < 0.0;
    let explained: f64 = moves.iter().filter(|one| explains(one)).map(|one| one.change_s.abs()).sum();
    if explained > 0.0 {
        let room = explained - steady_change_s.abs();
        let costs_time =
            |one: &CauseChange| !one.code.has(CauseFlags::GENERAL) && room >= MOSTLY_GONE * one.change_s.abs();
        moves.retain(|one| !offsets(one) || costs_time(one));
        let against: f64 = moves.iter().filter(|one| offsets(one)).map(|one| one.change_s.abs()).sum();
        share_out(steady_change_s.abs() + against, moves, explains);
    }
    moves.sort_by(|a, b| b.change_s.abs().total_cmp(&a.change_s.abs()));
}

/// What BEFORE's report said that the cured causes would save. A lesser cause that went with the first is left out,
/// and several get no more than all its fixes together.
/// `figure` picks the saving of a finding, or its low end.
pub fn predicted(before: &Report, moves: &[CauseChange], figure: fn(&FindingJson) -> Option<f64>) -> Option<f64> {
    let cured = |phase: Recurrence| moves.iter().filter(move |one| one.is_cured && one.phase == phase);
    let saving = |one: &CauseChange| figure(before.findings.iter().find(|finding| finding.code == one.code)?);
    let largest = cured(Recurrence::Steady).map(|one| one.change_s.abs()).fold(0.0, f64::max);
    let main = cured(Recurrence::Steady).filter(|one| one.change_s.abs() > LESSER * largest);
    let steady = match main.filter_map(saving).collect::<Vec<f64>>()[..] {
        [only] => only,
        ref several => several.iter().sum::<f64>().min(saving_of_all(before).unwrap_or(f64::MAX)),
    };
    let predicted = steady + cured(Recurrence::Startup).filter_map(saving).sum::<f64>();
    if predicted > 0.0 { Some(predicted) } else { None }
}

/// A neighbour's time slices, an autotuner's trials, a slow copy and a DLA's waits show as longer work, which those
/// causes already count.
fn is_counted_by(one: &CauseChange, kind: Option<WorkKind>) -> bool {
    one.code.has(CauseFlags::SLOWS_ALL_WORK)
        || one.code.has(CauseFlags::SLOWS_COPIES) && kind == Some(WorkKind::Copy)
        || one.phase == Recurrence::Steady && kind == Some(WorkKind::Dla)
}

/// The kernels whose time for the same work changed most, the largest change first.
pub fn kernel_changes(runs: Runs, scale: f64, moves: &[CauseChange]) -> Vec<Share> {
    let Runs { before, after, .. } = runs;
    if before.kernels.is_empty() || after.kernels.is_empty() || !runs.shows_kernels() {
        return Vec::new();
    }
    let old = by_name(before);
    let new = by_name(after);
    // Kernels that overlap each other cost the run less than their sum.
    let overlap = (after.totals.busy_s / after.work_s()).min(1.0);
    let mut all = old.clone();
    all.extend(new.clone());
    // A collective's kernel is as long as its wait for the last rank.
    if before.has(Code::SlowRank) || after.has(Code::SlowRank) {
        all.retain(|name, _| Pattern::of_kernel(name).is_none());
    }
    let mut changes = Vec::new();
    for (name, work) in all {
        let was = old.get(&name).map_or(0.0, |work| work.total_s);
        let is = new.get(&name).map_or(0.0, |work| work.total_s) * scale;
        let matters = (is - was).abs() > (KERNEL_CHANGE * was).max(MIN_NOISE * loop_time(before));
        if matters && !moves.iter().any(|one| is_counted_by(one, work.kind)) {
            let what = format!("{name}: {} to {}", words::time_s(was), words::time_s(is));
            changes.push(Share { kind: ShareKind::Kernel, what, change_s: (is - was) * overlap });
        }
    }
    changes.sort_by(|a, b| b.change_s.abs().total_cmp(&a.change_s.abs()));
    changes.truncate(MAX_KERNELS);
    changes
}
