//! A gap between two calls of a thread, split into waits, profiler overhead and computation.

use crate::base::{Duration, Span};
use crate::catalog::WaitKind;
use crate::timeline::HostCallId;
use crate::trace::{Name, OpId};

/// Why a thread was blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// The thread waited for its turn at a lock.
    Lock,
    /// The thread waited for another launching thread's result, which no fix removes.
    HandOff,
    /// The thread waited for something from outside.
    Input,
    /// The thread waited for this operation, and a host function woke it.
    Gpu(OpId),
}

/// The waits of one host gap that something else had to end, taken together.
#[derive(Clone, Copy, Debug)]
pub struct BlockedWait {
    pub reason: WaitReason,
    /// The time from the first wait's start to the wake-up.
    pub span: Span,
    /// How much of `span` the thread spent waiting.
    pub waited: Duration,
    /// The OS call, or `None` where the wait is inferred from when the gap ended.
    pub os_call: Option<Name>,
    pub kind: WaitKind,
    /// The waker: the call of another thread after which the wait ended.
    pub waker: Option<HostCallId>,
    /// For a wait for input: the input comes at its own pace, and so no sooner in a replay.
    pub is_paced: bool,
}

impl BlockedWait {
    /// A wait with no known OS call or waker.
    pub(super) fn new(reason: WaitReason, kind: WaitKind, span: Span, waited: Duration) -> Self {
        Self { reason, span, waited, os_call: None, kind, waker: None, is_paced: true }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct HostGap {
    /// The call that ends the gap.
    pub call: HostCallId,
    pub span: Span,
    /// The profiler's overhead.
    pub overhead: Duration,
    /// Time spent waiting for Python's interpreter lock.
    pub gil: Duration,
    /// Sleeps and reads that take as long whenever they start.
    pub sleep: Duration,
    /// Time in the driver, for a CUDA call that was not recorded.
    pub driver: Duration,
    /// The part of `cpu` in which the thread seems to have been ready, and kept off the CPU.
    pub preempted: Duration,
    /// The OS call behind `gil` or `sleep`.
    pub os_call: Option<Name>,
    pub block: Option<BlockedWait>,
}

impl HostGap {
    /// The time that nothing explains: the thread computed, or was elsewhere.
    pub fn cpu(&self) -> Duration {
        let blocked = self.block.map_or(Duration::ZERO, |block| block.waited);
        (self.span.len() - self.overhead - self.gil - self.sleep - self.driver - blocked).or_zero()
    }

    pub fn blocked(&self, reason: WaitReason) -> Option<BlockedWait> {
        self.block.filter(|block| block.reason == reason)
    }

    pub fn waker(&self) -> Option<HostCallId> {
        self.block?.waker
    }
}
