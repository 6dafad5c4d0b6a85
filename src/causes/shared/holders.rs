//! Where the other threads of an interpreter were while one waited for its lock.

use crate::locate::{BlamedSpan, BlamedSpans};
use crate::trace::{ThreadId, Trace};

/// Each wait comes once for each thread that was sampled. Only samples can show what a holder ran.
pub fn gil_holders(trace: &Trace, waits: &BlamedSpans) -> BlamedSpans {
    let samples = if trace.python_samples.is_empty() { &trace.samples } else { &trace.python_samples };
    let sampled: Vec<ThreadId> = trace.threads.ids().filter(|thread| !samples.of(*thread).is_empty()).collect();
    let mut list = Vec::new();
    for wait in &waits.list {
        let is_rival =
            |thread: &&ThreadId| **thread != wait.thread && trace.process_of(**thread) == trace.process_of(wait.thread);
        list.extend(sampled.iter().filter(is_rival).map(|thread| BlamedSpan { thread: *thread, stack: None, ..*wait }));
    }
    BlamedSpans { list, of_gil_holders: true }
}
