//! The first stage: each thread as a chain of steps, and the step that launched each operation.
//!
//! Threads that take turns share the chain of their leader, which is then the `thread` of all their steps.

mod blocking;
mod fold;
mod latencies;
mod owners;
mod teams;

pub use latencies::Pace;

use crate::base::columns::columns;
use crate::base::{Column, Duration, Id, Ids, Lists, Span, micros};
use crate::catalog::CallKind;
use crate::trace::{Name, OpId, Process, StackId, ThreadId, Trace};
use std::collections::BTreeSet;
use teams::Teams;

/// The host's and the GPU's clocks agree to about this much.
pub const CLOCK_SLACK: Duration = micros(5);

columns! {
    /// A CUDA call that matters to the replay.
    Steps of Step by StepId {
        thread: ThreadId,
        name: Name,
        kind: CallKind,
        correlation: u32,
        stack: Option<StackId>,
    }
}

pub struct Chains {
    /// By thread, then by start. The steps of one thread do not overlap.
    pub steps: Steps,
    /// Every step, by start.
    pub by_start: Vec<StepId>,
    /// Every operation, by start.
    pub ops_by_start: Vec<OpId>,
    /// `None` where the call was not recorded.
    pub launcher: Column<OpId, Option<StepId>>,
    /// The processes in which every launch waits for its own kernel.
    pub blocking: BTreeSet<Process>,
    teams: Teams,
    launched: Lists<StepId, OpId>,
    of_thread: Column<ThreadId, Ids<StepId>>,
}

impl Chains {
    pub fn new(trace: &Trace) -> Self {
        let ((mut steps, mut launcher), ops_by_start) = rayon::join(|| fold::fold(trace), || by_start(&trace.ops.span));
        let teams = Teams::join(trace, &mut steps, &mut launcher);
        let blocking = blocking::processes(trace, &steps, &launcher);
        let pairs = trace.ops.ids().filter_map(|op| Some((launcher[op]?, op)));
        let (launched, by_start) = rayon::join(|| Lists::group(steps.len(), pairs), || by_start(&steps.span));
        let of_thread = trace.threads.ids().map(|thread| Ids::holding(&steps.thread, thread)).collect();
        Self { steps, by_start, ops_by_start, launcher, blocking, teams, launched, of_thread }
    }

    /// The thread whose chain holds this thread's steps.
    pub fn leader(&self, thread: ThreadId) -> ThreadId {
        self.teams.leader[thread]
    }

    /// The thread that really made a call.
    pub fn caller(&self, step: StepId) -> ThreadId {
        self.teams.caller.get(step).copied().unwrap_or(self.steps.thread[step])
    }

    /// Empty for a thread whose steps are in another's chain.
    pub fn of_thread(&self, thread: ThreadId) -> Ids<StepId> {
        self.of_thread[thread].clone()
    }

    /// The chain that holds a thread's steps.
    pub fn chain_of(&self, thread: ThreadId) -> Ids<StepId> {
        self.of_thread(self.leader(thread))
    }

    /// The steps of that chain that touch `span`.
    pub fn during(&self, thread: ThreadId, span: Span) -> Ids<StepId> {
        let spans = &self.steps.span;
        self.chain_of(thread).narrowed(|step| spans[step].end < span.start, |step| spans[step].start > span.end)
    }

    pub fn ops_of(&self, step: StepId) -> &[OpId] {
        self.launched.get(step)
    }

    pub fn first_op(&self, step: StepId) -> Option<OpId> {
        self.ops_of(step).first().copied()
    }

    /// How many operations a run of steps launched.
    pub fn launched_by(&self, steps: &Ids<StepId>) -> usize {
        self.launched.count(steps)
    }

    /// A thread's first step that launched anything.
    pub fn first_launch(&self, thread: ThreadId) -> Option<StepId> {
        self.of_thread(thread).find(|step| self.first_op(*step).is_some())
    }

    pub fn previous(&self, step: StepId) -> Option<StepId> {
        let previous = step.preceding()?;
        if self.steps.thread[previous] == self.steps.thread[step] { Some(previous) } else { None }
    }

    pub fn next(&self, step: StepId) -> Option<StepId> {
        let next = step.following();
        if self.steps.thread.get(next) == Some(&self.steps.thread[step]) { Some(next) } else { None }
    }

    /// No step of its thread comes before it.
    pub fn is_first(&self, step: StepId) -> bool {
        self.previous(step).is_none()
    }

    /// The steps of its thread before `step`, the nearest first.
    pub fn earlier(&self, step: StepId) -> impl Iterator<Item = StepId> + use<> {
        Ids::between(self.of_thread[self.steps.thread[step]].start(), step).rev()
    }

    /// The steps of its thread after `step`.
    pub fn later(&self, step: StepId) -> Ids<StepId> {
        Ids::between(step.following(), self.of_thread[self.steps.thread[step]].end())
    }

    /// From the end of the thread's step before to this one's start.
    #[inline]
    pub fn gap(&self, step: StepId) -> Span {
        let start = self.steps.span[step].start;
        Span::new(self.previous(step).map_or(start, |previous| self.steps.span[previous].end), start)
    }

    /// The thread that launched an operation.
    pub fn thread_of(&self, op: OpId) -> Option<ThreadId> {
        self.launcher[op].map(|step| self.steps.thread[step])
    }
}

fn by_start<I: Id>(spans: &Column<I, Span>) -> Vec<I> {
    let mut ids: Vec<I> = Ids::new(0..spans.len()).collect();
    // The stable sort merges the runs that are already in order.
    ids.sort_by_key(|id| spans.raw[id.index()].start);
    ids
}
