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

/// The totals, and the time that any GPU or DLA was working.
pub fn totals(trace: &Trace) -> (Totals, Cover) {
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
    let mut covers: Vec<Cover> = Vec::new();
    for (device, spans) in devices {
        let cover: Cover = spans.into_iter().collect();
        totals.busy += device.map_or(0, |_| cover.total());
        totals.gpus += usize::from(device.is_some());
        covers.push(cover);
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
    let any =
        if covers.len() == 1 { covers.remove(0) } else { covers.iter().flat_map(Cover::spans).copied().collect() };
    (totals, any)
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
