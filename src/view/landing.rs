//! Where a moment of the whole run, and not of one thread, lands in the prediction.

use super::Scene;
use crate::base::{Duration, Instant, Span};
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
        let distance = |thread: &&ThreadId| -> Option<Duration> {
            let next = host.during(**thread, Span::at(time)).start().min(host.chain_of(**thread).next_back()?);
            let around = [Some(next), host.previous(next)].into_iter().flatten().map(|call| host.calls.span[call]);
            around.map(|span| (span.start - time).max(time - span.end)).min()
        };
        let landed =
            self.threads.iter().min_by_key(distance).map_or(time, |thread| self.scene.predicted_time(*thread, time));
        landed.max(self.run.start).min(self.run.end)
    }
}
