//! When the GPUs and DLAs had any work.

use crate::base::{CountAndTime, SpanSet, span_sets};
use crate::trace::{Op, OpKind, Trace};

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
        let device = |op: Op| if op.kind == OpKind::Dla { None } else { Some(trace.streams[op.stream].gpu) };
        let devices = span_sets(trace.counted_ops().map(|op| (device(op), op.span)));
        let has_dla_tasks = devices.contains_key(&None);
        let gpus = devices.iter().filter(|(gpu, _)| gpu.is_some()).map(|(_, busy)| busy.total()).collect();
        let any = match devices.len() {
            1 => devices.into_values().next().unwrap_or_default(),
            _ => devices.values().flat_map(SpanSet::spans).copied().collect(),
        };
        Self { any, gpus, has_dla_tasks }
    }
}
