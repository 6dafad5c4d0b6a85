//! What a cure changes in a run: a list of edits. The edits of any number of fixes compose.

use super::Stuck;
use crate::base::{Column, Duration, IdRanges, Instant, SpanSet, id};
use crate::timeline::links::Links;
use crate::timeline::{Delay, HostCallId};
use crate::trace::{OpId, StreamId};
use std::sync::{Arc, OnceLock};

bitflags::bitflags! {
    /// What can be taken from a step, or from the gap before it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CallCut: u16 {
        /// The call costs no more than usual.
        const EXCESS = 1 << 0;
        /// The call costs no more than a launch, however slow its kind usually is.
        const CAP_AT_LAUNCH_COST = 1 << 1;
        /// The call costs nothing.
        const SELF_TIME = 1 << 2;
        /// The call returns without waiting for the GPU, at the cost of a launch.
        const WAITS = 1 << 3;
        /// The gap holds no computation.
        const CPU = 1 << 4;
        /// The gap holds no wait for a turn.
        const LOCK = 1 << 5;
        /// The gap holds no wait for Python's lock.
        const GIL = 1 << 6;
        /// The gap holds no sleep and no wait for input.
        const INPUT = 1 << 7;
        /// The gap holds no call that the profiler left out.
        const DRIVER = 1 << 8;
    }
}

/// What can be taken from the delay before an operation. The later takes more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LagCut {
    /// It is no longer than most.
    Excess,
    All,
}

/// Where a moved operation runs.
#[derive(Clone, Copy, Debug)]
pub enum TargetStream {
    Stream(StreamId),
    /// A stream that the edit creates. Each edit numbers its own from 0.
    NewStream(usize),
}

/// A host that is quicker from some moment on, and has no profiler overhead. Times are multiplied by these.
#[derive(Clone, Copy, Debug)]
pub struct HostSpeedup {
    pub from: Instant,
    /// Calls, and the framework's code between them: what tracing slows.
    pub calls: f64,
    /// Calls that allocate, free, create or load, and take no longer than a framework's dispatch.
    pub short_heavy_calls: f64,
    /// Longer computation.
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

/// Faster kernels.
#[derive(Clone)]
pub struct KernelSpeedup {
    pub groups: Arc<OpGroups>,
    /// For each group, the share of its work that is left.
    pub left: Column<GroupId, f64>,
}

pub enum Edit {
    Calls(CallCut, Vec<HostCallId>),
    Lags(LagCut, Vec<OpId>),
    /// Each operation has no more work than this.
    Work(Vec<(OpId, Duration)>),
    /// Each delay lasts no longer than this, whatever filled it.
    Limit(Vec<(Delay, Duration)>),
    SpeedUpKernels(KernelSpeedup),
    /// Where several edits move one operation, the last counts.
    Move(Vec<(OpId, TargetStream)>),
    /// No stream waits for the legacy default stream any more, nor that for them.
    UnblockStreams,
    SpeedUpHost(HostSpeedup),
    /// Start-up work in these stretches goes. The replay leaves start-up as it is, so `Fix::direct_saving` prices this.
    RemoveStartUp(SpanSet),
}

/// What one cure changes in a run.
#[derive(Default)]
pub struct Fix {
    pub(super) edits: Vec<Edit>,
    /// The time that the fix removes outright, where that is known. It is the saving wherever no replay can give one.
    pub direct_saving: Option<Duration>,
    /// The links with this fix's edits alone. They take as long to work out as a replay, and ranking makes many.
    pub(super) links: OnceLock<Arc<Links>>,
    /// When the run ends with this fix alone.
    pub(super) end: OnceLock<Result<Instant, Stuck>>,
}

impl Fix {
    pub fn new(edits: impl IntoIterator<Item = Edit>) -> Self {
        Self { edits: edits.into_iter().collect(), ..Self::default() }
    }

    /// A fix of one edit, which takes the same from each of some steps.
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

    /// The stretches that a fix of start-up shortens. `None` for any other fix.
    pub fn start_up_stretches(&self) -> Option<&SpanSet> {
        if let [Edit::RemoveStartUp(stretches)] = &self.edits[..] { Some(stretches) } else { None }
    }

    /// The fix explains some of the long delays before operations.
    pub fn trims_lags(&self) -> bool {
        self.edits.iter().any(|edit| matches!(edit, Edit::Lags(LagCut::Excess, ops) if !ops.is_empty()))
    }

    /// The fix makes this kernel faster.
    pub fn speeds_up(&self, op: OpId) -> bool {
        self.edits.iter().any(|edit| matches!(edit, Edit::SpeedUpKernels(speedup) if speedup.groups.get(op).is_some_and(|group| speedup.left[group] < 1.0)))
    }

    /// The fix changes what waits for what.
    pub(super) fn rewires(&self) -> bool {
        self.edits.iter().any(|edit| matches!(edit, Edit::Move(_) | Edit::UnblockStreams))
    }
}
