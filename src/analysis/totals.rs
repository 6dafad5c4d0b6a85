//! The plain sums of a run.

use crate::trace::*;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub kernels: usize,
    pub kernel_time: Nanos,
    pub copies: usize,
    /// For each GPU, the time that anything ran on it; summed over GPUs.
    pub busy: Nanos,
    pub gpus: usize,
    pub dla_tasks: usize,
    pub dla_time: Nanos,
}

/// The totals, the time that any GPU or DLA was working, and with several GPUs the time that each was.
pub fn totals(trace: &Trace) -> (Totals, Cover, Vec<(u32, Cover)>) {
    let mut totals = Totals::default();
    // The DLA stands under no GPU's number.
    let mut devices: BTreeMap<Option<u32>, Vec<Span>> = BTreeMap::new();
    for op in trace.ops.iter() {
        totals.add(op.kind, 1, op.span.len());
        devices
            .entry((op.kind != OpKind::Dla).then(|| trace.streams[op.stream.index()].device))
            .or_default()
            .push(op.span);
    }
    let mut covers: Vec<(Option<u32>, Cover)> = Vec::new();
    for (device, spans) in devices {
        let cover: Cover = spans.into_iter().collect();
        totals.busy += device.map_or(0, |_| cover.total());
        totals.gpus += usize::from(device.is_some());
        covers.push((device, cover));
    }
    for row in trace.summary.iter().filter(|_| trace.ops.is_empty()) {
        let kind = match row.kind {
            SummaryKind::Kernel => OpKind::Kernel,
            SummaryKind::Copy => OpKind::DeviceCopy,
            SummaryKind::Memset => OpKind::Memset,
            _ => continue,
        };
        totals.add(kind, row.count, row.total);
        totals.busy = totals.busy.saturating_add(row.total);
    }
    let any = match covers.len() {
        1 => covers.remove(0).1,
        _ => covers.iter().flat_map(|(_, cover)| cover.spans()).copied().collect(),
    };
    let each = covers.into_iter().filter(|_| totals.gpus > 1).filter_map(|(device, cover)| Some((device?, cover)));
    (totals, any, each.collect())
}

impl Totals {
    fn add(&mut self, kind: OpKind, count: usize, time: Nanos) {
        match kind {
            OpKind::Kernel => {
                (self.kernels, self.kernel_time) = (self.kernels + count, self.kernel_time.saturating_add(time))
            }
            OpKind::Dla => (self.dla_tasks, self.dla_time) = (self.dla_tasks + count, self.dla_time + time),
            _ if kind.is_copy() => self.copies += count,
            _ => {}
        }
    }
}
