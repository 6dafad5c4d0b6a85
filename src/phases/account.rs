//! Where the time went: device work, and each idle stretch charged to what the launching thread was doing.

use crate::base::{Duration, Span, Tally};
use crate::catalog::CallKind;
use crate::inputs::Analysis;
use crate::timeline::{HostGap, Idling, WaitReason};

/// What a stretch of the run is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    DeviceWork,
    Transferring,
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
    Managing,
    Syncing,
    OtherCalls,
    Unseen,
    Profiler,
    ShutDown,
    Unexplained,
}

impl Activity {
    /// Its name in the JSON, and for people.
    pub fn names(self) -> (&'static str, &'static str) {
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

    pub fn of_block(reason: WaitReason) -> Self {
        match reason {
            WaitReason::Lock => Self::Lock,
            WaitReason::HandOff => Self::HandOff,
            WaitReason::Gpu(_) => Self::Syncing,
            WaitReason::Input => Self::Input,
        }
    }
}

/// A pause's time by activity. The parts add up to its length.
pub fn parts_of(gap: &HostGap) -> impl Iterator<Item = (Activity, Duration)> + use<> {
    let block = gap.block.map(|block| (Activity::of_block(block.reason), block.waited));
    [
        (Activity::Computing, gap.cpu()),
        (Activity::Profiler, gap.overhead),
        (Activity::Gil, gap.gil),
        (Activity::Input, gap.sleep),
        (Activity::OtherCalls, gap.driver),
    ]
    .into_iter()
    .chain(block)
}

/// Splits `span` into parts that add up to it, the largest first. With several GPUs it is the mean one's account.
pub fn account(run: &Analysis, span: Span) -> Vec<(Activity, Duration)> {
    let graph = &run.graph;
    let gaps = &run.gaps;
    let mut parts = Tally::default();
    if run.loads.is_empty() {
        let all = Idling { graph, gaps, occupied: &run.busy, ops: &graph.host.ops_by_start, is_one_of_several: false };
        parts.add(Activity::DeviceWork, run.busy.within(span));
        add_idle_time(all, span, run.phases.window, &mut parts);
    }
    for load in &run.loads {
        parts.add(Activity::DeviceWork, load.working.within(span));
        parts.add(Activity::Transferring, load.transferring.within(span));
        parts.add(Activity::Unsettled, load.unsettled.within(span));
        parts.add(Activity::OtherRank, load.waiting.within(span));
        let end = load.occupied.extent().unwrap_or_default().end.max(run.phases.window.start);
        let window = Span::new(run.phases.window.start, run.phases.window.end.min(end));
        add_idle_time(run.idling(load, span), span, window, &mut parts);
    }
    let mut mean: Tally<Activity> =
        parts.iter().map(|(activity, sum)| (activity, sum.time.per(run.loads.len()))).collect();
    mean.add(Activity::Unexplained, span.len() - mean.total().time);
    let ranked = mean.ranked().into_iter().map(|(activity, sum)| (activity, sum.time));
    ranked.filter(|(_, time)| time.is_positive()).collect()
}

/// `window` is the steady state.
fn add_idle_time(idling: Idling, span: Span, window: Span, parts: &mut Tally<Activity>) {
    for (stretch, activity) in [
        (Span::new(span.start, window.start), Activity::StartUp),
        (Span::new(window.end, span.end), Activity::ShutDown),
    ] {
        for hole in idling.occupied.holes(stretch.clip(span)) {
            let overhead = idling.gaps.overhead.within(hole);
            parts.add(Activity::Profiler, overhead);
            parts.add(activity, hole.len() - overhead);
        }
    }
    idling.charge(window.clip(span), |charge| parts.add(charge.activity, charge.time));
}
