//! What a fix changes in a run: a list of edits. The edits of any number of fixes can be replayed together.

use crate::base::{Column, Duration, IdRanges, Instant, SpanSet, id};
use crate::timeline::{Delay, HostCallId, Links};
use crate::trace::{OpId, StreamId};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

bitflags::bitflags! {
    /// The time that a fix removes from a host call, or from the host gap before it. Cuts can be combined.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CallCut: u16 {
        /// The call's self time is capped at its usual cost (see `DependencyGraph::usual`).
        const EXCESS = 1 << 0;
        /// The call's self time is capped at the cost of a launch, however slow such calls usually are.
        const CAP_AT_LAUNCH_COST = 1 << 1;
        /// The call has no self time. Unless `WAITS` is cut too, it still waits for the GPU.
        const SELF_TIME = 1 << 2;
        /// The call returns without waiting for the GPU, at the cost of a launch.
        const WAITS = 1 << 3;
        /// The gap before the call loses its computation.
        const CPU = 1 << 4;
        /// The gap before the call loses its wait for a lock of the application.
        const LOCK = 1 << 5;
        /// The gap before the call loses its waits for Python's interpreter lock.
        const GIL = 1 << 6;
        /// The gap before the call loses its sleeps and its wait for input.
        const INPUT = 1 << 7;
        /// The gap before the call loses its time in the driver, for CUDA calls that were not recorded.
        const DRIVER = 1 << 8;
    }
}

/// What a fix removes from an operation's lag: the time from when it could start to when it did. Where several cuts
/// apply, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LagCut {
    /// The lag is capped at the run's usual lag.
    Excess,
    /// The operation starts as soon as it can.
    All,
}

/// Where a moved operation runs.
#[derive(Clone, Copy, Debug)]
pub enum TargetStream {
    Stream(StreamId),
    /// A stream that the edit creates. Each edit numbers its own from 0.
    NewStream(usize),
}

/// A host that is faster from `from` on, and has no profiler overhead. Each factor multiplies one kind of host time.
#[derive(Clone, Copy, Debug)]
pub struct HostSpeedup {
    pub from: Instant,
    /// The factor for short calls and for the framework's code between them, which tracing slows.
    pub calls: f64,
    /// The factor for calls that hold the driver's lock, and take no longer than a framework's dispatch.
    pub short_heavy_calls: f64,
    /// The factor for computation that takes longer than a framework's dispatch.
    pub host: f64,
}

id! {
    /// Operations that a fix speeds up alike.
    GroupId
}

/// Sorts some of a run's operations into groups.
#[derive(Default)]
pub struct OpGroups {
    ops: IdRanges<OpId>,
    /// One entry for each of `ops`.
    groups: Vec<Option<GroupId>>,
}

impl OpGroups {
    /// Asks `group_of` about each of `ops`, in the order of their ids.
    pub fn new(ops: IdRanges<OpId>, group_of: impl FnMut(OpId) -> Option<GroupId>) -> Self {
        let mut groups = Vec::with_capacity(ops.len());
        groups.extend(ops.iter().map(group_of));
        Self { ops, groups }
    }

    pub fn get(&self, op: OpId) -> Option<GroupId> {
        self.groups[self.ops.position(op)?]
    }

    /// The operations that are in a group, by stream and then by start.
    pub fn iter(&self) -> impl Iterator<Item = (OpId, GroupId)> {
        self.ops.iter().zip(&self.groups).filter_map(|(op, group)| Some((op, (*group)?)))
    }
}

/// Groups of kernels that a fix makes faster, and by how much.
#[derive(Clone)]
pub struct KernelSpeedup {
    pub groups: Arc<OpGroups>,
    /// For each group, the share of its work that is left.
    pub left: Column<GroupId, f64>,
}

/// One change to the recorded run, which the replay applies.
pub enum Edit {
    /// Applies the cut to each of these calls.
    Calls(CallCut, Vec<HostCallId>),
    /// Applies the cut to the lag of each of these operations.
    Lags(LagCut, Vec<OpId>),
    /// Caps each operation's work, which is the time that it would take with the GPU to itself.
    Work(Vec<(OpId, Duration)>),
    /// Caps the length of each host gap, self time or lag, whatever filled it.
    Limit(Vec<(Delay, Duration)>),
    /// Scales the work of groups of kernels. Several speedups of one kernel multiply.
    SpeedUpKernels(KernelSpeedup),
    /// Runs each operation on another stream. Where several edits move one operation, the last counts.
    Move(Vec<(OpId, TargetStream)>),
    /// Makes all blocking streams non-blocking, so that they and the legacy default stream stop waiting for each other.
    UnblockStreams,
    /// Scales the host's times. Of several host speedups, the last counts.
    SpeedUpHost(HostSpeedup),
    /// Removes start-up work in these stretches. The replay ignores this edit, and `Fix::direct_saving` prices it.
    RemoveStartUp(SpanSet),
}

/// Tells a fix from all others, so that its replays can be kept. Each default value is a new one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FixId(u64);

impl Default for FixId {
    fn default() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(MADE.fetch_add(1, Ordering::Relaxed))
    }
}

/// What fixing one finding changes in a run.
#[derive(Default)]
pub struct Fix {
    pub id: FixId,
    pub(super) edits: Vec<Edit>,
    /// The time that the fix removes outright, where that is known. It is the saving wherever no replay can give one.
    pub direct_saving: Option<Duration>,
    /// For a fix of start-up, the part of `direct_saving` that something can be done about. Every program pays the rest.
    pub avoidable: Option<Duration>,
    /// Caches the links with this fix alone. They take as long to build as a replay, and ranking needs many replays.
    pub(super) links: OnceLock<Arc<Links>>,
}

impl Fix {
    pub fn new(edits: impl IntoIterator<Item = Edit>) -> Self {
        Self { edits: edits.into_iter().collect(), ..Self::default() }
    }

    /// One fix that makes all of `fixes`.
    pub fn joining(fixes: Vec<Self>) -> Self {
        let direct_saving = fixes.iter().map(|fix| fix.direct_saving).sum();
        Self { direct_saving, ..Self::new(fixes.into_iter().flat_map(|fix| fix.edits)) }
    }

    /// A fix of one edit, which applies `cut` to each of `calls`.
    pub fn cutting(cut: CallCut, calls: impl IntoIterator<Item = HostCallId>) -> Self {
        Self::new([Edit::Calls(cut, calls.into_iter().collect())])
    }

    /// A fix that takes `saving` out of some stretches of start-up.
    pub fn of_start_up(stretches: SpanSet, saving: Duration) -> Self {
        Self::new([Edit::RemoveStartUp(stretches)]).with_direct_saving(saving)
    }

    pub fn with_direct_saving(self, saving: Duration) -> Self {
        Self { direct_saving: Some(saving), ..self }
    }

    pub fn with_avoidable(self, avoidable: Duration) -> Self {
        Self { avoidable: Some(avoidable), ..self }
    }

    /// The stretches that a fix of start-up shortens. `None` for any other fix.
    pub fn start_up_stretches(&self) -> Option<&SpanSet> {
        if let [Edit::RemoveStartUp(stretches)] = &self.edits[..] { Some(stretches) } else { None }
    }

    /// Whether the fix caps some operations' lags at the usual lag, and so explains their long ones.
    pub fn trims_lags(&self) -> bool {
        self.edits.iter().any(|edit| matches!(edit, Edit::Lags(LagCut::Excess, ops) if !ops.is_empty()))
    }

    /// The kernels that the fix makes faster.
    pub fn faster_kernels(&self) -> impl Iterator<Item = OpId> {
        let speedups = self.edits.iter().filter_map(|edit| match edit {
            Edit::SpeedUpKernels(speedup) => Some(speedup),
            _ => None,
        });
        speedups
            .flat_map(|speedup| speedup.groups.iter().filter(|(_, group)| speedup.left[*group] < 1.0).map(|(op, _)| op))
    }

    /// Whether the fix changes what waits for what.
    pub(super) fn rewires(&self) -> bool {
        self.edits.iter().any(|edit| matches!(edit, Edit::Move(_) | Edit::UnblockStreams))
    }
}
