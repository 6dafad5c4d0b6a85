//! Infers waits from the states of sampled threads, where no OS calls were recorded.

use crate::trace::{
    Builder, Captured, Duration, Id, Ids, Instant, OFF_THE_CPU, Process, SampleId, Span, ThreadId, ThreadState, Trace,
    Wait, WaitKind, millis, nanos,
};
use rustc_hash::FxHashSet;

/// The interpreter hands its lock on after 5 ms. A wait this long, at one line, is taken to be the program's own.
const LONGEST_GIL_WAIT: Duration = millis(12);
/// The functions of the standard library in which a thread waits for something other than the interpreter.
const BLOCKING_MODULES: [&str; 6] = ["threading", "queue", "selectors", "socket", "subprocess", "multiprocessing"];

pub fn infer(trace: &mut Builder) {
    if !trace.has(Captured::THREAD_STATES) || trace.captured.intersects(Captured::OS_CALLS | Captured::SCHEDULER) {
        return;
    }
    trace.sort();
    let holding = trace.python_samples.iter().filter(|sample| sample.state == ThreadState::Holding);
    let held: FxHashSet<(Process, Instant)> =
        holding.map(|sample| (trace.process_of(sample.thread), sample.span.start)).collect();
    let (off_cpu, lock) = (trace.name(OFF_THE_CPU), trace.name("[sampled wait]"));
    for thread in trace.threads.ids() {
        let mut waits = Vec::new();
        for Run { span, samples } in runs(trace, thread) {
            let is_held = |sample: &SampleId| {
                held.contains(&(trace.process_of(thread), trace.python_samples.span[*sample].start))
            };
            let stack = trace.python_samples.stack[samples[0]];
            let module = trace.stacks.innermost(stack).library.map_or("", |library| trace.recorded(library));
            let is_gil =
                span.len() <= LONGEST_GIL_WAIT && samples.iter().all(is_held) && !BLOCKING_MODULES.contains(&module);
            let (name, kind) = if is_gil { (lock, WaitKind::Gil) } else { (off_cpu, WaitKind::OffCpu) };
            waits.push(Wait { span, thread, name, kind, stack: None });
        }
        for wait in waits {
            trace.waits.push(wait);
        }
    }
}

/// Consecutive samples of a thread that waits at one line, outside CUDA.
struct Run {
    span: Span,
    samples: Vec<SampleId>,
}

fn runs(trace: &Trace, thread: ThreadId) -> Vec<Run> {
    let (samples, own) = (&trace.python_samples, trace.python_samples.of(thread));
    let mut runs: Vec<Run> = Vec::new();
    for sample in own.clone().filter(|sample| samples.state[*sample] == ThreadState::Waiting) {
        let time = samples.span[sample].start;
        // A sample stands for the time up to halfway to its neighbours.
        let halfway = |other: Option<SampleId>| match other.filter(|other| own.contains(*other)) {
            Some(other) => time + (samples.span[other].start - time) / 2,
            None => time,
        };
        let Some(gap) = gap_around(trace, thread, time) else { continue };
        let span = Span::new(halfway(sample.preceding()), halfway(Some(sample.following()))).clip(gap);
        match runs.last_mut() {
            Some(run)
                if span.start - run.span.end <= nanos(1) && samples.stack[run.samples[0]] == samples.stack[sample] =>
            {
                run.span.end = span.end;
                run.samples.push(sample);
            }
            _ => runs.push(Run { span, samples: vec![sample] }),
        }
    }
    runs
}

/// From the thread's call before `time` to its next. `None` inside a call.
fn gap_around(trace: &Trace, thread: ThreadId, time: Instant) -> Option<Span> {
    let calls = Ids::holding(&trace.calls.thread, thread).of(&trace.calls.span);
    let (before, after) = calls.split_at(calls.partition_point(|call| call.start <= time));
    let gap = Span::new(
        before.last().map_or(Instant::MIN, |call| call.end),
        after.first().map_or(Instant::MAX, |call| call.start),
    );
    if gap.contains(time) { Some(gap) } else { None }
}
