//! Each thread's CUDA calls in order, and the call that launched each operation.
//!
//! An operation is work on a device: a kernel, a copy, a memset, a graph replayed whole or a DLA task. Threads that
//! take turns form a team (see `teams`). All calls of a team are listed under its leader, which is then their `thread`.

mod blocking;
mod fold;
mod latencies;
mod owners;
mod teams;

pub use latencies::HostLatencies;

use crate::base::columns::columns;
use crate::base::{Column, Duration, Id, Ids, Lists, Span, micros};
use crate::catalog::CallKind;
use crate::trace::{Name, OpId, Process, StackId, ThreadId, Trace};
use std::collections::BTreeSet;
use teams::Teams;

/// How far the host's and the GPU's clocks may disagree when their times are compared. A guess.
pub const CLOCK_SLACK: Duration = micros(5);

columns! {
    /// A CUDA call that matters to the replay. Nested calls are merged into the outer one, and a polling loop is one.
    HostCalls of HostCall by HostCallId {
        thread: ThreadId,
        name: Name,
        kind: CallKind,
        correlation: u32,
        stack: Option<StackId>,
    }
}

/// The call that launched each operation, or `None` where that call was not recorded.
type Launchers = Column<OpId, Option<HostCallId>>;

pub struct ThreadCalls {
    /// Sorted by thread, then by start. The calls of one thread do not overlap.
    pub calls: HostCalls,
    /// Every call, by start.
    pub by_start: Vec<HostCallId>,
    /// Every operation, by start.
    pub ops_by_start: Vec<OpId>,
    pub launcher: Launchers,
    /// The processes in which every launch waits for its own kernel.
    pub blocking: BTreeSet<Process>,
    teams: Teams,
    launched: Lists<HostCallId, OpId>,
    of_thread: Column<ThreadId, Ids<HostCallId>>,
}

impl ThreadCalls {
    pub fn new(trace: &Trace) -> Self {
        let ((mut calls, mut launcher), ops_by_start) = rayon::join(|| fold::fold(trace), || by_start(&trace.ops.span));
        let teams = Teams::join(trace, &mut calls, &mut launcher);
        debug_assert!(calls.thread.is_sorted());
        let blocking = blocking::processes(trace, &calls, &launcher);
        let pairs = trace.ops.ids().filter_map(|op| Some((launcher[op]?, op)));
        let (launched, by_start) = rayon::join(|| Lists::group(calls.len(), pairs), || by_start(&calls.span));
        let of_thread = trace.threads.ids().map(|thread| Ids::holding(&calls.thread, thread)).collect();
        Self { calls, by_start, ops_by_start, launcher, blocking, teams, launched, of_thread }
    }

    /// The thread that this thread's calls are listed under: itself, or the busiest of the threads it takes turns with.
    pub fn leader(&self, thread: ThreadId) -> ThreadId {
        self.teams.leader[thread]
    }

    /// The thread that really made a call.
    pub fn caller(&self, call: HostCallId) -> ThreadId {
        self.teams.caller.get(call).copied().unwrap_or(self.calls.thread[call])
    }

    /// The calls listed under a thread. Empty for a thread whose leader is another.
    pub fn of_thread(&self, thread: ThreadId) -> Ids<HostCallId> {
        self.of_thread[thread].clone()
    }

    /// The calls listed under a thread's leader, which include the thread's own.
    pub fn chain_of(&self, thread: ThreadId) -> Ids<HostCallId> {
        self.of_thread(self.leader(thread))
    }

    /// The calls in `chain_of(thread)` that touch `span`.
    pub fn during(&self, thread: ThreadId, span: Span) -> Ids<HostCallId> {
        let spans = &self.calls.span;
        self.chain_of(thread).narrowed(|call| spans[call].end < span.start, |call| spans[call].start > span.end)
    }

    pub fn ops_of(&self, call: HostCallId) -> &[OpId] {
        self.launched.get(call)
    }

    pub fn first_op(&self, call: HostCallId) -> Option<OpId> {
        self.ops_of(call).first().copied()
    }

    /// How many operations a run of calls launched.
    pub fn launched_by(&self, calls: &Ids<HostCallId>) -> usize {
        self.launched.count(calls)
    }

    /// A thread's first call that launched anything.
    pub fn first_launch(&self, thread: ThreadId) -> Option<HostCallId> {
        self.of_thread(thread).find(|call| self.first_op(*call).is_some())
    }

    pub fn previous(&self, call: HostCallId) -> Option<HostCallId> {
        let previous = call.preceding()?;
        if self.calls.thread[previous] == self.calls.thread[call] { Some(previous) } else { None }
    }

    pub fn next(&self, call: HostCallId) -> Option<HostCallId> {
        let next = call.following();
        if self.calls.thread.get(next) == Some(&self.calls.thread[call]) { Some(next) } else { None }
    }

    /// Whether a call is the first of its thread.
    pub fn is_first(&self, call: HostCallId) -> bool {
        self.previous(call).is_none()
    }

    /// The calls of the same thread before `call`, the nearest first.
    pub fn earlier(&self, call: HostCallId) -> impl Iterator<Item = HostCallId> + use<> {
        Ids::between(self.of_thread[self.calls.thread[call]].start(), call).rev()
    }

    /// The calls of the same thread after `call`.
    pub fn later(&self, call: HostCallId) -> Ids<HostCallId> {
        Ids::between(call.following(), self.of_thread[self.calls.thread[call]].end())
    }

    /// The time from the end of the thread's previous call to the start of `call`. Empty before a first call.
    #[inline]
    pub fn gap(&self, call: HostCallId) -> Span {
        let start = self.calls.span[call].start;
        Span::new(self.previous(call).map_or(start, |previous| self.calls.span[previous].end), start)
    }

    /// The leader of the thread that launched an operation.
    pub fn thread_of(&self, op: OpId) -> Option<ThreadId> {
        self.launcher[op].map(|call| self.calls.thread[call])
    }
}

fn by_start<I: Id>(spans: &Column<I, Span>) -> Vec<I> {
    let mut ids: Vec<I> = Ids::new(0..spans.len()).collect();
    // The stable sort merges the runs that are already in order.
    ids.sort_by_key(|id| spans.raw[id.index()].start);
    ids
}
