//! Copies between the host and the device: their sizes, and the rate that the link allows.

use crate::base::{Duration, micros, nanos, quantile};
use crate::catalog::Gpu;
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::HostCallId;
use crate::trace::{Captured, OpId, OpKind, Trace};

/// A copy counts as large from this size. A smaller one travels with its command, and pinning would not speed it up.
/// A guess.
pub const LARGE_BYTES: u64 = 64 << 10;
/// A read-back of up to this many bytes is a loss, a count or a flag, and not a real result. A guess.
const SCALAR_BYTES: u64 = 256;
/// The link's rate is measured from copies of at least this size. A smaller copy's time is mostly latency. A guess.
const MIN_BYTES_FOR_RATE: u64 = 1 << 20;
/// This quantile of the pinned copies' rates is the link's rate: the fastest had the link to themselves. A guess.
const UNHINDERED: f64 = 0.75;
/// What a pinned copy takes on top of moving its bytes. A guess.
const COPY_LATENCY: Duration = micros(2);

/// What pinned copies reach, in GB/s, which is bytes for each nanosecond.
pub struct Rates {
    upload: f64,
    download: f64,
    /// The rates come from the trace's own pinned copies, and are not assumed.
    pub is_measured: bool,
}

/// The uploads and downloads that a phase makes, by stream and then by start. A host that runs ahead asks for a loop's
/// results long before the loop is over: such a copy belongs to the phase in which it runs.
pub fn steady_transfers(phase: &PhaseView) -> impl Iterator<Item = OpId> {
    let host = &phase.graph.host;
    let ops = &phase.trace.ops;
    let is_transfer = |op: &OpId| ops.kind[*op].is_transfer();
    let extent = phase.extent();
    let launched = phase.calls().flat_map(|call| host.ops_of(call)).copied();
    let launched = launched.filter(is_transfer).filter(|op| ops.span[*op].start < extent.end);
    let was_queued = |call: HostCallId| phase.kind() == PhaseKind::Once && phase.graph.span(call).start < extent.start;
    let others = phase.ops().filter(is_transfer).filter(|op| host.launcher[*op].is_none_or(was_queued));
    let mut transfers = Vec::from_iter(launched.chain(others));
    transfers.sort_unstable();
    transfers.into_iter()
}

pub fn is_scalar_read_back(trace: &Trace, op: OpId) -> bool {
    trace.ops.kind[op] == OpKind::Download && trace.op_shape(op).bytes <= SCALAR_BYTES
}

/// Whether an operation is a large copy to or from pageable memory, which the driver stages in a pinned buffer.
pub fn is_staged(trace: &Trace, op: OpId) -> bool {
    trace.ops.kind[op].is_transfer() && trace.op_shape(op).pageable && trace.op_shape(op).bytes >= LARGE_BYTES
}

impl Rates {
    /// A direction that has no pinned copies takes the other's rate.
    pub fn new(trace: &Trace, gpu: &Gpu) -> Self {
        let upload = measured_rate(trace, OpKind::Upload);
        let download = measured_rate(trace, OpKind::Download);
        let assumed = assumed_rate(trace, gpu);
        Self {
            upload: upload.or(download).unwrap_or(assumed),
            download: download.or(upload).unwrap_or(assumed),
            is_measured: upload.or(download).is_some(),
        }
    }

    pub fn of(&self, kind: OpKind) -> f64 {
        if kind == OpKind::Upload { self.upload } else { self.download }
    }

    /// How long a copy would take with pinned memory, which is never longer than it took.
    pub fn time_for(&self, trace: &Trace, op: OpId) -> Duration {
        let moving = nanos((trace.op_shape(op).bytes as f64 / self.of(trace.ops.kind[op])) as i64);
        (COPY_LATENCY + moving).min(trace.ops.span[op].len())
    }
}

fn measured_rate(trace: &Trace, kind: OpKind) -> Option<f64> {
    let mut megabytes_per_second = Vec::new();
    for op in trace.ops.ids().filter(|op| trace.ops.kind[*op] == kind) {
        let shape = trace.op_shape(op);
        if !shape.pageable && shape.bytes >= MIN_BYTES_FOR_RATE {
            let nanoseconds = trace.ops.span[op].len().nanos().max(1);
            megabytes_per_second.push((1e3 * shape.bytes as f64 / nanoseconds as f64) as u64);
        }
    }
    let rate = quantile(megabytes_per_second, UNHINDERED);
    if rate == 0 { None } else { Some(rate as f64 / 1e3) }
}

/// What the memory of a Jetson, or the PCIe link of a GPU's generation, gives pinned copies, in GB/s. The 52 was
/// measured in a recording of pinned copies, and the others are guesses.
fn assumed_rate(trace: &Trace, gpu: &Gpu) -> f64 {
    match (gpu.is_jetson(), gpu.capability.0) {
        (true, ..=5) => 5.0,
        (true, 6) => 15.0,
        (true, _) => 25.0,
        (false, 9..) => 52.0,
        (false, 8) => 24.0,
        (false, 0) if trace.has(Captured::BY_RECENT_TOOLS) => 24.0,
        (false, _) => 12.0,
    }
}
