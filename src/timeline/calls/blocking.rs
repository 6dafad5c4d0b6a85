//! Finds the processes whose launches return only when their kernel is over.

use super::{CLOCK_SLACK, HostCallId, HostCalls};
use crate::base::{Column, Duration, fraction, micros};
use crate::trace::{Captured, OpId, Process, Trace};
use std::collections::{BTreeMap, BTreeSet};

/// Enough kernels from each part of the run.
const SAMPLE: usize = 20_000;
/// A slow launch outlasts a tiny kernel by chance, but not one that runs for this long.
const LONG_KERNEL: Duration = micros(50);
const NEARLY_ALL: f64 = 0.95;
/// It takes this many long kernels to prove it, or this many tiny ones with next to no exception.
const MIN_LONG: usize = 5;
const MIN_TINY: usize = 200;
const ALL: f64 = 0.995;

#[derive(Default)]
struct KernelCounts {
    all: usize,
    /// They ran inside their call, give or take the clocks.
    inside: usize,
    well_inside: usize,
    long: usize,
    long_inside: usize,
}

pub fn processes(trace: &Trace, calls: &HostCalls, launcher: &Column<OpId, Option<HostCallId>>) -> BTreeSet<Process> {
    let mut seen: BTreeMap<Process, KernelCounts> = BTreeMap::new();
    for op in trace.ops.ids().step_by(trace.ops.len() / SAMPLE + 1).filter(|op| trace.ops.kind[*op].computes()) {
        let Some(call_id) = launcher[op] else { continue };
        let kernel = trace.ops.span[op];
        let call = calls.span[call_id];
        let is_inside = call.widened(CLOCK_SLACK).clip(kernel) == kernel;
        let is_long = kernel.len() > LONG_KERNEL;
        let kernels = seen.entry(trace.op_stream(op).process).or_default();
        kernels.all += 1;
        kernels.inside += usize::from(is_inside);
        kernels.well_inside += usize::from(is_inside && kernel.end < call.end);
        kernels.long += usize::from(is_long);
        kernels.long_inside += usize::from(is_long && is_inside);
    }
    let blocks = |kernels: &KernelCounts| {
        let is_proven = trace.has(Captured::LAUNCH_BLOCKING)
            || kernels.long >= MIN_LONG && fraction(kernels.long_inside, kernels.long) >= NEARLY_ALL
            || kernels.all >= MIN_TINY && fraction(kernels.well_inside, kernels.all) >= ALL;
        is_proven && fraction(kernels.inside, kernels.all) >= NEARLY_ALL
    };
    seen.into_iter().filter(|(_, kernels)| blocks(kernels)).map(|(process, _)| process).collect()
}
