//! GPU time by family and precision, and the arithmetic done in it.

use super::{GpuWork, PhaseView};
use crate::base::{Column, CountAndTime, Duration, filled, nanos, ratio, sum_by};
use crate::catalog::{Family, Precision};
use crate::timeline::GroupId;
use anyhow::Result;
use rustc_hash::FxHashMap;

/// A FLOPS rate is given only if operators with known shapes cover this share of a family's time. A guess.
const MIN_KNOWN_SHARE: f64 = 0.5;

#[derive(Clone, Copy)]
pub struct FamilyEntry {
    pub family: Family,
    pub precision: Option<Precision>,
    pub sum: CountAndTime,
    /// The family's share of all the GPU's time.
    pub share: f64,
    pub flops_per_second: Option<f64>,
}

impl FamilyEntry {
    /// The entry's name for the user, such as "matrix products in FP32".
    pub fn label(&self) -> String {
        let family = self.family.label();
        match self.precision {
            Some(precision) => format!("{family} in {}", precision.label()),
            None if self.family.is_matrix_work() => format!("{family}, precision not named"),
            None => family.to_owned(),
        }
    }
}

/// For each kernel group, the floating-point operations that it is known to do, and the time that those took.
fn arithmetic(work: &GpuWork) -> Column<GroupId, (f64, Duration)> {
    let trace = work.trace;
    let mut done: Column<GroupId, (f64, Duration)> = filled(work.kernels.list.len(), Default::default());
    let Some(PhaseView { graph, .. }) = work.phase.filter(|_| !trace.products.is_empty()) else { return done };
    let mut launched: FxHashMap<_, Vec<(GroupId, Duration)>> = FxHashMap::default();
    for (op, group) in work.kernels.of_op.iter() {
        if work.kernels.list[group].class.family.is_matrix_work()
            && let Some(call) = graph.host.launcher[op]
            && let Some(product) = trace.products.at(graph.host.caller(call), graph.span(call).middle())
        {
            launched.entry(product).or_default().push((group, trace.ops.span[op].len()));
        }
    }
    for product in trace.products.ids() {
        let kernels = launched.remove(&product).unwrap_or_default();
        let whole: Duration = kernels.iter().map(|(_, time)| *time).sum();
        for (group, time) in kernels {
            done[group].0 += trace.products.flops[product] * ratio(time, whole);
            done[group].1 += time;
        }
    }
    done
}

/// One entry for each family and precision, the one with the most time first.
pub fn families(work: &GpuWork) -> Result<Vec<FamilyEntry>> {
    let rows = work.kernels.list.iter().zip(arithmetic(work)).map(|(group, (flops, counted))| {
        let numbers = [group.sum.count as f64, group.sum.time.nanos() as f64, flops, counted.nanos() as f64];
        ((group.class.family, group.class.precision), numbers)
    });
    let mut entries = Vec::new();
    for ((family, precision), [count, time, flops, counted]) in sum_by(rows)? {
        let sum = CountAndTime { count: count as usize, time: nanos(time as i64) };
        let counted = nanos(counted as i64);
        let is_known = ratio(counted, sum.time) >= MIN_KNOWN_SHARE;
        let flops_per_second = if is_known { Some(flops / counted.seconds()) } else { None };
        let share = ratio(sum.time, work.kernels.total());
        entries.push(FamilyEntry { family, precision, sum, share, flops_per_second });
    }
    entries.sort_by_key(|entry| (-entry.sum.time, entry.family, entry.precision));
    Ok(entries)
}
