//! Finds the processes whose launches return only when their kernel is over, as with `CUDA_LAUNCH_BLOCKING=1`.

use super::{CLOCK_SLACK, HostCalls, Launchers};
use crate::base::{Duration, fraction, micros};
use crate::trace::{Captured, Process, Trace};
use std::collections::{BTreeMap, BTreeSet};

/// About this many operations are examined, evenly spread over the run, to limit the cost.
const SAMPLE: usize = 20_000;
/// A kernel counts as long above this time. A slow launch can outlast a shorter one by chance. A guess.
const LONG_KERNEL: Duration = micros(50);
/// Share of the kernels, and of the long ones, that must run inside their launch call. A guess.
const MIN_INSIDE_SHARE: f64 = 0.95;
/// Fewest long kernels that can prove that launches block. A guess.
const MIN_LONG: usize = 5;
/// Fewest kernels of any length that can prove that launches block, where the long ones do not. A guess.
const MIN_KERNELS: usize = 200;
/// For a proof from kernels of any length, this share must end before their launch call returns. A guess.
const MIN_WELL_INSIDE_SHARE: f64 = 0.995;

#[derive(Default)]
struct KernelCounts {
    total: usize,
    /// Kernels that ran inside their launch call, give or take `CLOCK_SLACK`.
    inside: usize,
    /// Kernels counted in `inside` that ended before the call returned, with no slack.
    well_inside: usize,
    long: usize,
    long_inside: usize,
}

pub fn processes(trace: &Trace, calls: &HostCalls, launcher: &Launchers) -> BTreeSet<Process> {
    let mut counts: BTreeMap<Process, KernelCounts> = BTreeMap::new();
    for op in trace.ops.ids().step_by(trace.ops.len() / SAMPLE + 1).filter(|op| trace.ops.kind[*op].computes()) {
        let Some(call_id) = launcher[op] else { continue };
        let kernel = trace.ops.span[op];
        let call = calls.span[call_id];
        let is_inside = call.widened(CLOCK_SLACK).clip(kernel) == kernel;
        let is_long = kernel.len() > LONG_KERNEL;
        let kernels = counts.entry(trace.op_stream(op).process).or_default();
        kernels.total += 1;
        kernels.inside += usize::from(is_inside);
        kernels.well_inside += usize::from(is_inside && kernel.end < call.end);
        kernels.long += usize::from(is_long);
        kernels.long_inside += usize::from(is_long && is_inside);
    }
    let blocks = |kernels: &KernelCounts| {
        let is_proven = trace.has(Captured::LAUNCH_BLOCKING)
            || kernels.long >= MIN_LONG && fraction(kernels.long_inside, kernels.long) >= MIN_INSIDE_SHARE
            || kernels.total >= MIN_KERNELS && fraction(kernels.well_inside, kernels.total) >= MIN_WELL_INSIDE_SHARE;
        is_proven && fraction(kernels.inside, kernels.total) >= MIN_INSIDE_SHARE
    };
    counts.into_iter().filter(|(_, kernels)| blocks(kernels)).map(|(process, _)| process).collect()
}
