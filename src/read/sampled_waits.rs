//! Infers waits from the states of sampled threads, where no OS calls were recorded.

use crate::base::{Id, Instant, Span, nanos};
use crate::catalog::{OFF_THE_CPU, WaitKind};
use crate::trace::{Builder, Captured, SampleId, ThreadId, ThreadState, Trace, Wait};

pub fn infer(trace: &mut Builder) {
    if !trace.has(Captured::THREAD_STATES) || trace.captured.intersects(Captured::OS_CALLS | Captured::SCHEDULER) {
        return;
    }
    trace.sort();
    let off_cpu = trace.name(OFF_THE_CPU);
    let gil_wait = trace.name("GIL wait, from samples");
    for thread in trace.threads.ids() {
        for (span, state) in waits_of(trace, thread) {
            let (name, kind) =
                if state == ThreadState::Contending { (gil_wait, WaitKind::Gil) } else { (off_cpu, WaitKind::OffCpu) };
            trace.waits.push(Wait { span, thread, name, kind, stack: None });
        }
    }
}

/// The spans outside CUDA calls in which a thread's samples show one waiting state, each with that state.
fn waits_of(trace: &Trace, thread: ThreadId) -> Vec<(Span, ThreadState)> {
    let samples = &trace.python_samples;
    let thread_samples = trace.python_samples.of(thread);
    let mut waits: Vec<(Span, ThreadState)> = Vec::new();
    for sample in thread_samples.clone().filter(|sample| !samples.state[*sample].is_running()) {
        let time = samples.span[sample].start;
        let state = samples.state[sample];
        // A sample stands for the time up to halfway to its neighbours.
        let halfway = |other: Option<SampleId>| match other.filter(|other| thread_samples.contains(*other)) {
            Some(other) => time + (samples.span[other].start - time) / 2,
            None => time,
        };
        let Some(gap) = gap_around(trace, thread, time) else { continue };
        let span = Span::new(halfway(sample.preceding()), halfway(Some(sample.following()))).clip(gap);
        match waits.last_mut() {
            Some((last, was)) if *was == state && span.start - last.end <= nanos(1) => last.end = span.end,
            _ => waits.push((span, state)),
        }
    }
    waits
}

/// The host gap around `time`: from the end of the thread's last call to the start of its next. `None` inside a call.
fn gap_around(trace: &Trace, thread: ThreadId, time: Instant) -> Option<Span> {
    let calls = trace.calls_of(thread).of(&trace.calls.span);
    let (before, after) = calls.split_at(calls.partition_point(|call| call.start <= time));
    let gap = Span::new(
        before.last().map_or(Instant::MIN, |call| call.end),
        after.first().map_or(Instant::MAX, |call| call.start),
    );
    if gap.contains(time) { Some(gap) } else { None }
}
