//! The kernels and copies whose time changed.

use super::likeness::{NamedWork, Runs, by_name};
use super::noise::MIN_NOISE;
use super::parts::CauseChange;
use super::{Share, ShareKind};
use crate::base::words::time_s;
use crate::causes::{CauseFlags, Code};
use crate::trace::{Pattern, WorkKind};

/// A kernel has changed if its time for the same work moved by more than this share. A guess.
const KERNEL_CHANGE: f64 = 0.05;
/// A kernel that is this many times as fast or as slow did not just vary. A guess.
const LARGE_FACTOR: f64 = 1.25;
/// A comparison lists at most this many changed kernels.
const MAX_KERNELS: usize = 5;

pub struct KernelChange {
    /// The name, or both names where one kernel replaced another.
    name: String,
    kind: Option<WorkKind>,
    /// BEFORE's launches and time, and AFTER's for as much work.
    launches: [f64; 2],
    times_s: [f64; 2],
    /// What the change costs the run.
    pub change_s: f64,
}

impl KernelChange {
    /// How many times as fast a kernel is that is launched as often as before, if it changed much.
    pub fn speed_up(&self) -> Option<f64> {
        let factor = self.times_s[0] / self.times_s[1];
        let is_same_kernel = self.kind == Some(WorkKind::Kernel) && are_as_many(self.launches[0], self.launches[1]);
        let is_large = factor.is_normal() && factor.max(1.0 / factor) >= LARGE_FACTOR;
        if is_same_kernel && is_large { Some(factor) } else { None }
    }

    pub fn share(&self) -> Share {
        let what = format!("{}: {} to {}", self.name, time_s(self.times_s[0]), time_s(self.times_s[1]));
        Share { kind: ShareKind::Kernel, what, change_s: self.change_s }
    }
}

fn are_as_many(launches: f64, others: f64) -> bool {
    (launches - others).abs() <= KERNEL_CHANGE * launches
}

/// A neighbour's time slices, an autotuner's trials, a slow copy and a DLA's waits show as longer work, which those
/// causes already count.
fn is_counted_by(cause: &CauseChange, kind: Option<WorkKind>) -> bool {
    cause.code.has(CauseFlags::SLOWS_ALL_WORK)
        || cause.code.has(CauseFlags::SLOWS_COPIES) && kind == Some(WorkKind::Copy)
        || cause.is_steady && kind == Some(WorkKind::Dla)
}

/// The kernels whose time for the same work changed most, the largest change first. `work_s` is the time in which
/// BEFORE gives the GPU work.
pub fn largest(runs: Runs, causes: &[CauseChange], work_s: f64) -> Vec<KernelChange> {
    let Runs { before, after, scale, .. } = runs;
    if before.kernels.is_empty() || after.kernels.is_empty() || !runs.shows_kernels() || !runs.has_one_scale {
        return Vec::new();
    }
    let [old, new] = [before, after].map(by_name);
    // Kernels that overlap each other cost the run less than their sum.
    let overlap = (after.totals.busy_s / after.work_s()).min(1.0);
    let mut in_either = old.clone();
    in_either.extend(new.clone());
    // A collective's kernel is as long as its wait for the last rank.
    if before.has(Code::SlowRank) || after.has(Code::SlowRank) {
        in_either.retain(|name, _| Pattern::of_kernel(name).is_none());
    }
    let mut changes = Vec::new();
    for (name, NamedWork { kind, .. }) in in_either {
        let both = |figure: fn(&NamedWork) -> f64| {
            [old.get(&name).map_or(0.0, figure), new.get(&name).map_or(0.0, figure) * scale]
        };
        let launches = both(|work| work.count as f64);
        let times_s @ [was, is] = both(|work| work.total_s);
        let matters = (is - was).abs() > (KERNEL_CHANGE * was).max(MIN_NOISE * work_s);
        if matters && !causes.iter().any(|cause| is_counted_by(cause, kind)) {
            changes.push(KernelChange { name, kind, launches, times_s, change_s: (is - was) * overlap });
        }
    }
    join_replacement(&mut changes);
    changes.sort_by(|a, b| b.change_s.abs().total_cmp(&a.change_s.abs()));
    changes.truncate(MAX_KERNELS);
    changes
}

/// Where just one kernel went and one came that is launched as often, makes one change of the two.
fn join_replacement(changes: &mut Vec<KernelChange>) {
    let missing_in = |side: usize| -> Vec<usize> {
        let is_missing = |change: &KernelChange| change.kind == Some(WorkKind::Kernel) && change.times_s[side] == 0.0;
        (0..changes.len()).filter(|at| is_missing(&changes[*at])).collect()
    };
    let (&[gone], &[came]) = (&missing_in(1)[..], &missing_in(0)[..]) else { return };
    let (old, new) = (&changes[gone], &changes[came]);
    if are_as_many(old.launches[0], new.launches[1]) {
        changes[gone] = KernelChange {
            name: format!("{}, now {}", old.name, new.name),
            kind: old.kind,
            launches: [old.launches[0], new.launches[1]],
            times_s: [old.times_s[0], new.times_s[1]],
            change_s: old.change_s + new.change_s,
        };
        changes.remove(came);
    }
}
