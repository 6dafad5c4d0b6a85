//! The dependency graph of a run, with the time that each call and operation takes by itself.

mod capacity;
mod timing;
mod unseen;

pub use capacity::{Capacity, EngineId, Fluid, WARP, or_typical, resident_blocks};

use super::links::{Links, Modes, Wiring};
use super::{Collectives, HostCall, HostCallId, HostLatencies, ThreadCalls};
use crate::base::{Column, Duration, Instant, Span, Tally, nanos};
use crate::catalog::CallKind;
use crate::trace::{Name, OpId, StreamMode, ThreadId, Trace};
use timing::Timing;

/// Two threads run the same kernels if this share of their GPU time is under the same names. A guess.
pub const SAME_WORK: f64 = 0.8;
/// A sync that has nothing to wait for costs no more than this many launches. A guess.
const IDLE_SYNC_LAUNCHES: i64 = 3;
/// Only the first this many of a thread's calls are used to tell which kernels it runs, to limit the cost.
const SAMPLE: usize = 50_000;

/// A stretch in which a GPU may have to wait for its next operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Delay {
    /// The gap before a call. The gap before a thread's first call runs from the clock's zero.
    Gap(HostCallId),
    /// A call's self time.
    Call(HostCallId),
    /// An operation's lag: the time from when it could start to when it did.
    Lag(OpId),
}

pub struct DependencyGraph<'t> {
    pub trace: &'t Trace,
    pub host: ThreadCalls,
    pub latency: HostLatencies,
    pub modes: Modes,
    pub links: Links,
    pub collectives: Collectives,
    pub capacity: Capacity,
    pub timing: Timing,
    /// `Capacity::has_room` for the recorded lanes.
    pub has_room: Column<EngineId, bool>,
}

impl<'t> DependencyGraph<'t> {
    pub fn new(trace: &'t Trace) -> Self {
        let (host, collectives) = rayon::join(|| ThreadCalls::new(trace), || Collectives::new(trace));
        let latency = HostLatencies::new(trace, &host);
        let modes = Modes::new(trace);
        let (links, capacity) = rayon::join(
            || Links::new(trace, &host, latency, Wiring::as_recorded(trace, &modes)),
            || Capacity::new(trace, &host, &collectives),
        );
        let timing = || Timing::new(trace, &host, &links, &collectives, latency.short_lag);
        let (timing, has_room) = rayon::join(timing, || capacity.has_room(&links));
        Self { trace, host, latency, modes, links, collectives, capacity, timing, has_room }
    }

    pub fn span(&self, call: HostCallId) -> Span {
        self.host.calls.span[call]
    }

    pub fn call(&self, call: HostCallId) -> HostCall {
        self.host.calls.get(call)
    }

    pub fn kind(&self, call: HostCallId) -> CallKind {
        self.host.calls.kind[call]
    }

    /// The thread that a call is listed under, which is its team's leader. Name `host.caller` to the user instead.
    pub fn thread(&self, call: HostCallId) -> ThreadId {
        self.host.calls.thread[call]
    }

    /// The name of a call, as it is shown to the user.
    pub fn call_name(&self, call: HostCallId) -> &'t str {
        self.trace.shown(self.host.calls.name[call])
    }

    pub fn mode_of(&self, op: OpId) -> StreamMode {
        self.modes.of_stream[self.trace.ops.stream[op]]
    }

    /// Whether any operation is listed as launched by this thread.
    pub fn launches(&self, thread: ThreadId) -> bool {
        self.timing.gpu_time[thread].is_positive()
    }

    /// The thread that launched the most GPU time.
    pub fn busiest_thread(&self) -> Option<ThreadId> {
        self.trace.threads.ids().max_by_key(|thread| self.timing.gpu_time[*thread])
    }

    /// The part of a call's time after all the GPU work that it waited for was over.
    pub fn self_time(&self, call: HostCallId) -> Duration {
        self.timing.self_time[call]
    }

    pub fn self_span(&self, call: HostCallId) -> Span {
        self.links.self_span(&self.host, call)
    }

    /// What a call would cost if nothing held it up.
    pub fn usual(&self, call: HostCallId) -> Duration {
        let by_name = self.timing.usual[self.host.calls.name[call]];
        match self.kind(call) {
            CallKind::Launch => self.latency.launch,
            kind if kind.is_sync() => by_name.min(IDLE_SYNC_LAUNCHES * self.latency.launch),
            _ => by_name,
        }
    }

    /// How far a call's self time lies above its usual cost.
    pub fn excess(&self, call: HostCallId) -> Duration {
        (self.self_time(call) - self.usual(call)).or_zero()
    }

    /// Whether a call waits until some GPU work is done, by design and not because a queue is full.
    pub fn syncs(&self, call: HostCallId) -> bool {
        let kind = self.kind(call);
        kind.is_sync() || kind == CallKind::Free || self.links.blocks_on_itself(call)
    }

    /// An operation's lag: how long it took to start once it was launched and had nothing left to wait for.
    pub fn lag(&self, op: OpId) -> Duration {
        self.timing.lag[op]
    }

    /// The recorded length of a delay.
    pub fn length_of(&self, delay: Delay) -> Duration {
        match delay {
            Delay::Gap(call) if self.host.is_first(call) => self.span(call).start.since_zero(),
            Delay::Gap(call) => self.host.gap(call).len(),
            Delay::Call(call) => self.self_time(call),
            Delay::Lag(op) => self.lag(op),
        }
    }

    /// When the GPU was handed an operation.
    pub fn issued(&self, op: OpId) -> Option<Instant> {
        self.links.issued(self.trace, &self.host, op)
    }

    /// Whether an operation had nothing left to wait for when the GPU was handed it.
    pub fn found_stream_idle(&self, op: OpId) -> bool {
        self.issued(op) > self.links.unblocked(self.trace, op)
    }

    /// Whether ranks or collectives tie the trace's processes together.
    pub fn is_one_job(&self) -> bool {
        self.trace.job.ranks.len() > 1 || !self.collectives.ranks.is_empty()
    }

    /// The GPU time that a thread launched, by the operations' names.
    pub fn work_of(&self, thread: ThreadId) -> Tally<Name> {
        let ops = self.host.of_thread(thread).take(SAMPLE).flat_map(|call| self.host.ops_of(call));
        let time = |op: OpId| self.trace.ops.span[op].len() - self.collectives.waited(op);
        ops.map(|op| (self.trace.ops.name[*op], time(*op).max(nanos(1)))).collect()
    }

    /// Whether a main thread launched an operation (see `Timing::is_main`). The run is not over before such work is.
    pub fn is_main_work(&self, op: OpId) -> bool {
        self.host.thread_of(op).is_some_and(|thread| self.timing.is_main[thread])
    }
}
