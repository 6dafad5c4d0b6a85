//! A run's plain figures, which no cause changes: sums, tables, and where the time went.

#[cfg(test)]
pub mod built;
mod calls;
mod collectives;
mod gaps;
mod gpu_usage;
mod graph;
mod idling;
mod links;
mod replay;

pub use calls::{CLOCK_SLACK, HostCall, HostCallId};
pub use collectives::{Collective, CollectiveId, Collectives, Member, RankId};
pub use gaps::{BlockedWait, HostGap, HostGaps, WaitReason};
pub use gpu_usage::GpuUsage;
pub use graph::{Delay, DependencyGraph, SAME_WORK, WARP, or_typical, resident_blocks};
pub use idling::{Charge, Idling};
pub use links::EdgeKind;
pub use replay::{
    CallCut, Edit, Fix, GroupId, HostSpeedup, KernelSpeedup, LagCut, MergedEdits, Schedule, Spares, Stuck,
    TargetStream, replay_end, replay_schedule,
};
