//! The plain sums of a run.

use crate::base::{CountAndTime, Duration, Span, SpanSet};
use crate::trace::{GpuId, Op, OpKind, SummaryKind, Trace};
use std::collections::BTreeMap;

/// When anything ran on the devices.
pub struct Busy {
    /// Any GPU or DLA.
    pub any: SpanSet,
    /// How many GPUs worked, and for how long, summed over them.
    gpus: CountAndTime,
}

impl Busy {
    pub fn new(trace: &Trace) -> Self {
        // The DLA stands under no GPU.
        let mut devices: BTreeMap<Option<GpuId>, Vec<Span>> = BTreeMap::new();
        for op in trace.counted_ops() {
            let gpu = if op.kind == OpKind::Dla { None } else { Some(trace.streams[op.stream].gpu) };
            devices.entry(gpu).or_default().push(op.span);
        }
        let mut covers: Vec<(Option<GpuId>, SpanSet)> =
            devices.into_iter().map(|(gpu, spans)| (gpu, spans.into_iter().collect())).collect();
        let gpus: CountAndTime =
            covers.iter().filter(|(gpu, _)| gpu.is_some()).map(|(_, cover)| cover.total()).collect();
        let any = match covers.len() {
            1 => covers.remove(0).1,
            _ => covers.iter().flat_map(|(_, cover)| cover.spans()).copied().collect(),
        };
        Self { any, gpus }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub kernels: CountAndTime,
    pub copies: usize,
    pub dla_tasks: CountAndTime,
    /// For each GPU, the time that anything ran on it; summed over GPUs.
    pub busy: Duration,
    pub gpus: usize,
}

impl Totals {
    /// A pasted summary stands in for the events that the input lacks.
    pub fn new(trace: &Trace, busy: &Busy) -> Self {
        let mut totals = Self { busy: busy.gpus.time, gpus: busy.gpus.count, ..Self::default() };
        for Op { kind, span, .. } in trace.counted_ops() {
            match kind {
                OpKind::Kernel => totals.kernels.add(span.len()),
                OpKind::Dla => totals.dla_tasks.add(span.len()),
                _ => totals.copies += usize::from(kind.is_copy()),
            }
        }
        if !trace.ops.is_empty() {
            return totals;
        }
        totals.kernels =
            trace.summary_of(SummaryKind::Kernel).map(|row| CountAndTime { count: row.count, time: row.total }).sum();
        totals.copies = trace.summary_of(SummaryKind::Copy).map(|row| row.count).sum();
        if !trace.table_totals.is_cut(SummaryKind::Kernel) {
            let table_totals = [SummaryKind::Kernel, SummaryKind::Copy].map(|kind| trace.table_totals.time_of(kind));
            totals.busy = table_totals.into_iter().flatten().sum();
        }
        totals
    }
}
