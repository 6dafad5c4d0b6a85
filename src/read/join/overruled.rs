//! A program's own record of its calls and kernels, beside a profile of the same process.

use super::JoinedParts;
use crate::base::{Registry, Span};
use crate::trace::{Builder, Calls, Captured, KernelCheck, Op, OpKind, Ops, Trace, Waits};

/// Where a profiler saw the process too, its rows count, and the program's own only check them.
pub fn keep_what_the_profiler_lacks(whole: &mut JoinedParts, own: &mut Builder) {
    let Some(window) = place_in_profile(whole, own) else { return };
    let profile = &mut whole.events;
    let is_shared = |op: &Op| op.span.touches(window) && own.names.find(profile.recorded(op.name)).is_some();
    let profiled = kernels(profile).filter(is_shared).map(|op| op.span.len()).collect();
    profile.kernel_check = Some(KernelCheck { self_timed: kernels(own).map(|op| op.span.len()).collect(), profiled });
    // What the program does outside its own record, such as calibrating, is no part of its workload.
    profile.keep_spans(|span| span.touches(window));
    own.calls = Calls::default();
    own.ops = Ops::default();
    own.waits = Waits::default();
    own.streams = Registry::default();
    own.targets.clear();
    own.platform.gpus.clear();
    own.captured -= Captured::OWN_STREAM_NUMBERS;
    for overhead in &mut own.overheads {
        overhead.thread = None;
    }
}

/// The stretch of the profile that the record covers, if the profile saw its process then.
fn place_in_profile(whole: &JoinedParts, own: &Trace) -> Option<Span> {
    let pid = own.threads.first()?.process.pid;
    let window = own.extent()?.shifted(own.clock.epoch? - whole.events.clock.epoch?);
    let is_seen = whole.events.threads.iter().any(|thread| thread.process.pid == pid) && whole.extent?.touches(window);
    if is_seen { Some(window) } else { None }
}

fn kernels(trace: &Trace) -> impl Iterator<Item = Op> {
    trace.ops.iter().filter(|op| op.kind == OpKind::Kernel)
}
