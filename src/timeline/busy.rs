//! When the GPUs and DLAs had any work.

use crate::base::{CountAndTime, Span, SpanSet};
use crate::trace::{GpuId, OpKind, Trace};
use std::collections::BTreeMap;

pub struct Busy {
    /// The time in which any GPU or DLA worked.
    pub any: SpanSet,
    /// How many GPUs worked, and for how long, summed over them.
    pub gpus: CountAndTime,
    pub has_dla_tasks: bool,
}

impl Busy {
    pub fn new(trace: &Trace) -> Self {
        // The key `None` holds the DLA's tasks.
        let mut devices: BTreeMap<Option<GpuId>, Vec<Span>> = BTreeMap::new();
        for op in trace.counted_ops() {
            let gpu = if op.kind == OpKind::Dla { None } else { Some(trace.streams[op.stream].gpu) };
            devices.entry(gpu).or_default().push(op.span);
        }
        let has_dla_tasks = devices.contains_key(&None);
        let mut of_each: Vec<(Option<GpuId>, SpanSet)> =
            devices.into_iter().map(|(gpu, spans)| (gpu, spans.into_iter().collect())).collect();
        let gpus: CountAndTime =
            of_each.iter().filter(|(gpu, _)| gpu.is_some()).map(|(_, busy)| busy.total()).collect();
        let any = match of_each.len() {
            1 => of_each.remove(0).1,
            _ => of_each.iter().flat_map(|(_, busy)| busy.spans()).copied().collect(),
        };
        Self { any, gpus, has_dla_tasks }
    }
}
