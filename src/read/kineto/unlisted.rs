//! Adds host calls for what PyTorch's profiler logs no call for: its own start, and the loading of new code.

use crate::base::{Instant, Span, nanos};
use crate::catalog::{CAPTURE_BEGINS, NEW_CODE};
use crate::trace::{Builder, Call, Name, ThreadId, Trace};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

fn add(trace: &mut Builder, name: &str, thread: ThreadId, before: Instant) {
    let name = trace.name(name);
    trace.unlisted.push(Call { span: Span::at(before - nanos(1)), thread, name, correlation: 0, stack: None });
}

/// Adds a call where the capture begins. The host work before the first CUDA call is part of the first iteration, and
/// becomes a host gap only if a call comes before it.
pub fn add_beginning(trace: &mut Builder) {
    let Some(Call { thread, span, .. }) = trace.calls.iter().min_by_key(|call| call.span.start) else { return };
    let scope = trace.scopes.iter().find(|scope| scope.thread == thread).map(|scope| scope.span);
    let ranges = trace.ranges.iter().filter(|range| range.thread == thread).map(|range| range.span);
    let start = ranges.chain(scope).map(|span| span.start).fold(span.start, Instant::min);
    add(trace, CAPTURE_BEGINS, thread, start);
}

/// Adds a call that marks new code before the first call after each compilation, and before each launch that loads a
/// kernel whose name has run before. `loadings` are the times at which a launch loaded its kernel.
pub fn add_loads(trace: &mut Builder, compiled: &[(ThreadId, Instant)], loadings: &[Instant]) {
    if compiled.is_empty() && loadings.is_empty() {
        return;
    }
    trace.sort();
    let next_call = |&(thread, end): &(ThreadId, Instant)| {
        let calls = trace.calls_of(thread).of(&trace.calls.span);
        Some((thread, calls.get(calls.partition_point(|call| call.start < end))?.start))
    };
    let loads: BTreeSet<(ThreadId, Instant)> =
        compiled.iter().filter_map(next_call).chain(reloads(trace, loadings)).collect();
    for (thread, before) in loads {
        add(trace, NEW_CODE, thread, before);
    }
}

fn reloads(trace: &Trace, loadings: &[Instant]) -> Vec<(ThreadId, Instant)> {
    let loadings: BTreeSet<Instant> = loadings.iter().copied().collect();
    let kernels: FxHashMap<u32, Name> = trace.ops.iter().map(|op| (op.correlation, op.name)).collect();
    let mut has_run = FxHashSet::default();
    let mut reloads = Vec::new();
    for call in trace.calls.iter() {
        if let Some(kernel) = kernels.get(&call.correlation)
            && !has_run.insert((call.thread, *kernel))
            && loadings.range(call.span.start..=call.span.end).next().is_some()
        {
            reloads.push((call.thread, call.span.start));
        }
    }
    reloads
}
