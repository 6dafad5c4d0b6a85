//! Infers DLA tasks, which nsys does not record, from the holes that they leave in a stream.

use crate::trace::*;
use rustc_hash::FxHashMap;

/// A task is submitted within a few calls of the GPU work around it.
const NEARBY_CALLS: usize = 256;

/// A task runs from its submission, or the end of the work before it, to the start of the work after it.
pub fn infer_tasks(trace: &mut Trace) {
    let kinds = trace.call_kinds();
    let submits = submissions(trace, &kinds);
    if submits.is_empty() {
        return;
    }
    let launched: FxHashMap<(Process, u32), usize> =
        (0..trace.ops.len()).map(|op| ((trace.op_stream(op).process, trace.ops.correlation[op]), op)).collect();
    let name = trace.names.intern(OpKind::Dla.label());
    let mut tasks: Vec<Op> = Vec::new();
    let mut unbounded = 0;
    for (call, submitted) in submits {
        let thread = trace.calls.thread[call];
        let (process, own) = (trace.process_of(thread), rows_of(&trace.calls.thread, thread));
        let op_of = |call: usize| launched.get(&(process, trace.calls.correlation[call])).copied();
        let mut earlier = (own.start..call).rev().take(NEARBY_CALLS);
        let mut later = (call + 1..own.end).take(NEARBY_CALLS);
        // The hole ends with the next operation, or with the sync that waited for the task.
        let closing = later.find(|&call| op_of(call).is_some() || kinds[trace.calls.name[call].index()].is_sync());
        let Some(closing) = closing else {
            unbounded += 1;
            continue;
        };
        let after = op_of(closing);
        let end = after.map_or(trace.calls.span[closing].end, |op| trace.ops.span[op].start);
        let synced = trace.targets.get(&(process, trace.calls.correlation[closing])).and_then(|target| target.stream);
        let neighbour = after
            .map(|op| trace.ops.stream[op])
            .or(synced)
            .or_else(|| earlier.find_map(op_of).map(|op| trace.ops.stream[op]));
        let stream = neighbour.unwrap_or_else(|| {
            let number = u32::MAX - 1 - thread.0;
            trace.add_stream(Stream { process, number, ..Stream::default() })
        });
        let on_stream = &trace.ops.span[rows_of(&trace.ops.stream, stream)];
        let before = on_stream[..on_stream.partition_point(|span| span.start < end)].last();
        let mut start = submitted.max(before.map_or(submitted, |span| span.end)).min(end);
        // Two tasks with no GPU work between them share one hole, and where they meet is not known.
        if let Some(last) = tasks.last_mut().filter(|last| last.stream == stream && last.span.end == end) {
            start = start.max(last.span.start + last.span.len() / 2);
            last.span.end = start;
        }
        let correlation = trace.calls.correlation[call];
        tasks.push(Op { span: Span::new(start, end), stream, kind: OpKind::Dla, name, correlation, ..Op::default() });
    }
    trace.count_damage("DLA tasks whose end cannot be told", unbounded);
    trace.remarks.push(
        "nsys does not record DLA tasks. Each is inferred from the hole that its submission leaves in the stream."
            .into(),
    );
    tasks.into_iter().for_each(|task| trace.ops.push(task));
    trace.settle();
}

/// For each `cudlaSubmitTask` range: the call inside it that makes the stream wait, and the range's end.
fn submissions(trace: &Trace, kinds: &[CallKind]) -> Vec<(usize, Nanos)> {
    let Some((submit, _)) = trace.names.iter().find(|(_, text)| *text == "cudlaSubmitTask") else { return Vec::new() };
    let waiting_call = |range: Range| {
        let own = rows_of(&trace.calls.thread, range.thread);
        let first = own.start + trace.calls.span[own.clone()].partition_point(|span| span.start < range.span.start);
        let mut inside = (first..own.end).take_while(|&call| trace.calls.span[call].start <= range.span.end);
        inside.find(|&call| kinds[trace.calls.name[call].index()] == CallKind::StreamWaitOutside)
    };
    trace
        .ranges
        .iter()
        .filter(|range| range.name == submit)
        .filter_map(|range| Some((waiting_call(range)?, range.span.end)))
        .collect()
}
