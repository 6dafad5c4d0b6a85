//! A gap between two calls of a thread, split into waits, profiler overhead and computation.

use crate::base::{Duration, Span};
use crate::catalog::WaitKind;
use crate::timeline::HostCallId;
use crate::trace::{Name, OpId};

/// What it means that a thread was blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// It waited for its turn.
    Lock,
    /// It waited for another launching thread's result, which no fix removes.
    HandOff,
    /// It waited for something from outside, which comes no sooner in a replay.
    Input,
    /// It waited for this operation, and a host function woke it.
    Gpu(OpId),
}

#[derive(Clone, Copy, Debug)]
pub struct BlockedWait {
    pub reason: WaitReason,
    /// From the first wait's start to the wake-up.
    pub span: Span,
    pub waited: Duration,
    /// The OS call, or `None` where the wait is inferred from when the gap ended.
    pub os_call: Option<Name>,
    pub kind: WaitKind,
    /// The step of another thread that it woke after.
    pub waker: Option<HostCallId>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct HostGap {
    /// The step that ends it.
    pub call: HostCallId,
    pub span: Span,
    pub overhead: Duration,
    pub gil: Duration,
    /// Sleeps and reads that take as long whenever they start.
    pub sleep: Duration,
    /// In the driver, for a CUDA call that was not recorded.
    pub driver: Duration,
    /// The part of `cpu` in which the thread seems to have been ready, and kept off the CPU.
    pub preempted: Duration,
    /// The call behind `gil` or `sleep`.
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
        let block = self.block?;
        if block.reason == reason { Some(block) } else { None }
    }

    pub fn waker(&self) -> Option<HostCallId> {
        self.block?.waker
    }
}
