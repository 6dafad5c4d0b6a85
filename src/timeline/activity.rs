//! What a stretch of a run can be charged to.

use super::{HostGap, WaitReason};
use crate::base::Duration;
use crate::catalog::CallKind;
use crate::trace::Platform;

/// What a stretch of the run is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    DeviceWork,
    Transferring,
    /// In a collective that some ranks are missing from, so that waiting cannot be told from transfer.
    Unsettled,
    OtherRank,
    OtherGpu,
    StartUp,
    Computing,
    Lock,
    Gil,
    Input,
    HandOff,
    Launching,
    Copying,
    /// In a call that holds the driver's lock: create, destroy, allocate, free or load.
    Managing,
    Syncing,
    OtherCalls,
    Unseen,
    Profiler,
    ShutDown,
    Unexplained,
}

impl Activity {
    /// The activity's name in the JSON, and its label for the user.
    pub fn names(self, platform: &Platform) -> (&'static str, &'static str) {
        match self {
            Self::DeviceWork => ("device", "GPU or DLA working"),
            Self::Transferring => ("communication", "transferring between ranks"),
            Self::Unsettled => ("collective", "collectives not seen on all their ranks"),
            Self::OtherRank => ("rank", "waiting for another rank"),
            Self::OtherGpu => ("other-gpu", "waiting for another GPU"),
            Self::StartUp => ("startup", "start-up"),
            Self::Computing => ("host", "host code"),
            Self::Lock => ("lock", "waiting for a lock"),
            Self::Gil => ("gil", "waiting for Python's lock"),
            Self::Input => ("input", "sleeping or waiting for input"),
            Self::HandOff => ("hand-off", "waiting for another thread"),
            Self::Launching => ("launch", "launching"),
            Self::Copying => ("copy", "staging copies"),
            Self::Managing => ("allocation", "allocating, freeing, creating"),
            Self::Syncing => ("sync", "returning from syncs"),
            Self::OtherCalls if platform.is_rocm => ("calls", "other HIP calls"),
            Self::OtherCalls => ("calls", "other CUDA calls"),
            Self::Unseen => ("unseen", "waiting for work that the trace does not show"),
            Self::Profiler => ("profiler", "profiler overhead"),
            Self::ShutDown => ("shutdown", "after the loop"),
            Self::Unexplained => ("unexplained", "unexplained"),
        }
    }

    pub fn of_call(kind: CallKind) -> Self {
        match kind {
            _ if kind.is_copy() => Self::Copying,
            _ if kind.is_launch() => Self::Launching,
            _ if kind.holds_driver_lock() => Self::Managing,
            _ if kind.is_sync() => Self::Syncing,
            _ => Self::OtherCalls,
        }
    }
}

/// A host gap's time by activity. The parts add up to the gap's length.
pub fn parts_of(gap: &HostGap) -> impl Iterator<Item = (Activity, Duration)> + use<> {
    let block = gap.block.map(|block| match block.reason {
        WaitReason::Lock => (Activity::Lock, block.waited),
        WaitReason::HandOff => (Activity::HandOff, block.waited),
        WaitReason::Gpu(_) => (Activity::Syncing, block.waited),
        WaitReason::Input => (Activity::Input, block.waited),
    });
    let parts = [
        (Activity::Computing, gap.cpu()),
        (Activity::Profiler, gap.overhead),
        (Activity::Gil, gap.gil),
        (Activity::Input, gap.sleep),
        (Activity::OtherCalls, gap.driver),
    ];
    parts.into_iter().chain(block)
}
