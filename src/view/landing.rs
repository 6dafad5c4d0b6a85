//! Where a moment of the whole run, and not of one thread, lands in the prediction.

use super::Scene;
use crate::base::{Instant, Span};
use crate::timeline::HostCallId;
use crate::trace::ThreadId;
use std::cmp::Reverse;

/// The most threads that are followed: those with the most calls. A guess that keeps the search short.
const MAX_THREADS: usize = 64;

/// A moment follows the thread that calls CUDA nearest to it, since threads may take the work over from each other.
pub struct Landing<'s> {
    scene: &'s Scene<'s>,
    run: Span,
    /// Threads that launch GPU work. Any other may keep its recorded pace, whatever the fixes.
    threads: Vec<ThreadId>,
}

impl<'s> Landing<'s> {
    /// `None` with no prediction.
    pub fn new(scene: &'s Scene<'s>) -> Option<Self> {
        let run = scene.predicted_run()?;
        let host = &scene.phase.graph.host;
        let launches = |thread: &ThreadId| host.chain_of(*thread).any(|call| host.first_op(call).is_some());
        let mut threads: Vec<ThreadId> = scene.run.trace.threads.ids().filter(launches).collect();
        threads.sort_by_key(|thread| Reverse(host.chain_of(*thread).len()));
        threads.truncate(MAX_THREADS);
        Some(Self { scene, run, threads })
    }

    pub fn of(&self, time: Instant) -> Instant {
        let host = &self.scene.phase.graph.host;
        let around = |thread: &ThreadId| {
            let next =
                host.chain_of(*thread).next_back().map(|last| host.during(*thread, Span::at(time)).start().min(last));
            next.into_iter().chain(next.and_then(|next| host.previous(next)))
        };
        let distance = |call: &HostCallId| (host.calls.span[*call].start - time).max(time - host.calls.span[*call].end);
        let Some(call) = self.threads.iter().flat_map(around).min_by_key(distance) else {
            return time.min(self.run.end);
        };
        let recorded = host.calls.span[call];
        let predicted = self.scene.call_span(call, true);
        // A thread that starts late catches up with the others only at its first work. The moment stays on its side.
        let landed = match self.scene.predicted_time(host.calls.thread[call], time) {
            landed if time < recorded.start => landed.min(predicted.start),
            landed if time > recorded.end => landed.max(predicted.end),
            landed => landed,
        };
        landed.max(self.run.start).min(self.run.end)
    }
}
