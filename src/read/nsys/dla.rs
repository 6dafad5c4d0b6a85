//! Infers DLA tasks, which nsys does not record, from the holes that they leave in a stream.

use crate::base::{Column, Id, Ids, Instant, Span};
use crate::catalog::CallKind;
use crate::trace::{Builder, CallId, Name, OpId, OpKind, Process, Shape, Stream, StreamId, ThreadId, Trace};
use rustc_hash::FxHashMap;

/// The GPU work before and after a DLA task is looked for within this many calls of its submission. A guess.
const MAX_CALLS_SEARCHED: usize = 256;

struct Task {
    span: Span,
    stream: StreamId,
    correlation: u32,
}

/// A task runs from its submission, or the end of the work before it, to the start of the work after it.
pub fn infer_tasks(trace: &mut Builder) {
    let Some(submit) = trace.names.find("cudlaSubmitTask") else { return };
    trace.sort();
    let kinds = trace.call_kinds();
    let submissions = submissions(trace, submit, &kinds);
    if submissions.is_empty() {
        return;
    }
    let launched = trace.ops.ids().map(|op| ((trace.op_stream(op).process, trace.ops.correlation[op]), op)).collect();
    let finder = DlaTaskFinder { kinds, launched };
    let mut tasks: Vec<Task> = Vec::new();
    for (call, submitted) in submissions {
        let Some(mut task) = finder.task(trace, call, submitted) else {
            trace.count_damage("DLA tasks whose end cannot be told", 1);
            continue;
        };
        // Two tasks with no GPU work between them share one hole, and where they meet is not known.
        if let Some(last) = tasks.last_mut()
            && (last.stream, last.span.end) == (task.stream, task.span.end)
        {
            task.span.start = task.span.start.max(last.span.middle());
            last.span.end = task.span.start;
        }
        tasks.push(task);
    }
    for task in tasks {
        trace.add_op(task.span, task.stream, (OpKind::Dla, None, Shape::default()), task.correlation);
    }
    let remark =
        "nsys does not record DLA tasks. Each is inferred from the hole that its submission leaves in the stream.";
    trace.remarks.push(remark.into());
}

/// For each range called `submit`: the call inside it that makes the stream wait, and the range's end.
fn submissions(trace: &Trace, submit: Name, kinds: &Column<Name, CallKind>) -> Vec<(CallId, Instant)> {
    let calls = &trace.calls;
    let mut submissions = Vec::new();
    for range in trace.ranges.iter().filter(|range| range.name == submit) {
        let mut inside = trace
            .calls_of(range.thread)
            .narrowed(|call| calls.span[call].start < range.span.start, |call| calls.span[call].start > range.span.end);
        if let Some(call) = inside.find(|call| kinds[calls.name[*call]] == CallKind::StreamWaitOutside) {
            submissions.push((call, range.span.end));
        }
    }
    submissions
}

struct DlaTaskFinder {
    kinds: Column<Name, CallKind>,
    /// Each GPU operation by its process and correlation id.
    launched: FxHashMap<(Process, u32), OpId>,
}

impl DlaTaskFinder {
    /// `None` if nothing after the submission says when the task was over.
    fn task(&self, trace: &mut Builder, call: CallId, submitted: Instant) -> Option<Task> {
        let calls = &trace.calls;
        let thread = trace.calls.thread[call];
        let process = trace.process_of(thread);
        let thread_calls = trace.calls_of(thread);
        let op_of = |call: CallId| self.launched.get(&(process, calls.correlation[call])).copied();
        let mut earlier = Ids::between(thread_calls.start(), call).rev().take(MAX_CALLS_SEARCHED);
        let mut later = Ids::between(call.following(), thread_calls.end()).take(MAX_CALLS_SEARCHED);
        // The hole ends with the next operation, or with the sync that waited for the task.
        let closing = later.find(|call| op_of(*call).is_some() || self.kinds[calls.name[*call]].is_sync())?;
        let (end, stream) = match op_of(closing) {
            Some(op) => (trace.ops.span[op].start, Some(trace.ops.stream[op])),
            None => {
                let synced = trace.targets.get(&(process, calls.correlation[closing])).and_then(|target| target.stream);
                (calls.span[closing].end, synced.or_else(|| earlier.find_map(op_of).map(|op| trace.ops.stream[op])))
            }
        };
        let stream = stream.unwrap_or_else(|| made_up_stream(trace, thread));
        let on_stream = trace.ops_on(stream).of(&trace.ops.span);
        let before = on_stream[..on_stream.partition_point(|span| span.start < end)].last();
        let start = before.map_or(submitted, |span| span.end.max(submitted)).min(end);
        Some(Task { span: Span::new(start, end), stream, correlation: trace.calls.correlation[call] })
    }
}

/// A stream for the DLA tasks of a thread that launches no GPU work. Its number is one that CUPTI never reaches.
fn made_up_stream(trace: &mut Builder, thread: ThreadId) -> StreamId {
    let process = trace.process_of(thread);
    let gpu = trace.platform.gpu_numbered(0);
    trace.streams.intern(Stream { process, gpu, context: 0, number: u32::MAX - 1 - thread.index() as u32 })
}
