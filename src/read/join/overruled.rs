//! A program's own record of its calls and kernels, beside a profile of the same process.

use super::JoinedParts;
use crate::base::{Registry, Span};
use crate::trace::{Builder, Calls, Captured, KernelCheck, Op, OpKind, Ops, Trace, Waits};

/// If a profiler saw the same process, drops the calls and kernels that the program timed itself, and keeps only the
/// kernels' durations, as a check on the profiler's.
pub fn keep_what_the_profiler_lacks(joined: &mut JoinedParts, self_timed: &mut Builder) {
    let Some(window) = place_in_profile(joined, self_timed) else { return };
    let profile = &mut joined.events;
    let is_shared = |op: &Op| op.span.touches(window) && self_timed.names.find(profile.recorded(op.name)).is_some();
    let profiled = kernels(profile).filter(is_shared).map(|op| op.span.len()).collect();
    profile.kernel_check =
        Some(KernelCheck { self_timed: kernels(self_timed).map(|op| op.span.len()).collect(), profiled });
    // What the program does outside its own record, such as calibrating, is no part of its workload.
    profile.keep_spans(|span| span.touches(window));
    self_timed.calls = Calls::default();
    self_timed.ops = Ops::default();
    self_timed.waits = Waits::default();
    self_timed.streams = Registry::default();
    self_timed.targets.clear();
    self_timed.platform.gpus.clear();
    self_timed.captured -= Captured::OWN_STREAM_NUMBERS;
    for overhead in &mut self_timed.overheads {
        overhead.thread = None;
    }
}

/// The stretch of the profile that the record covers, if the profile saw its process then.
fn place_in_profile(joined: &JoinedParts, self_timed: &Trace) -> Option<Span> {
    let pid = self_timed.threads.first()?.process.pid;
    let window = self_timed.extent()?.shifted(self_timed.clock.epoch? - joined.events.clock.epoch?);
    let is_seen =
        joined.events.threads.iter().any(|thread| thread.process.pid == pid) && joined.extent?.touches(window);
    if is_seen { Some(window) } else { None }
}

fn kernels(trace: &Trace) -> impl Iterator<Item = Op> {
    trace.ops.iter().filter(|op| op.kind == OpKind::Kernel)
}
