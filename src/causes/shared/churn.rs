//! Heavy calls that a loop keeps making: `allocation-churn` by themselves, and `driver-lock` if they hold up others.

use crate::base::Duration;
use crate::catalog::{CallKind, Software};
use crate::causes::{Instance, Instances, Tip, When, is_worth_a_replay, recurring};
use crate::phases::PhaseView;
use crate::timeline::{CallCut, Edit, Fix, HostCallId};

/// The calls are a lock when other threads lose at least this share of their time again.
const BLOCKS_OTHERS: f64 = 0.25;
/// A pool gives its memory back in the next sync, if that comes within this many steps.
const CALLS_TO_SYNC: usize = 8;
const PASSES_TO_FILL: usize = 5;

pub const REUSE_TIPS: [Tip; 5] = [
    Tip::of(
        Software::PyTorch,
        "do not call torch.cuda.empty_cache() in the loop. Reuse a pinned tensor once its last copy is over. For \
         changing shapes, set PYTORCH_{CUDA}_ALLOC_CONF=expandable_segments:True (PyTorch 2.1 on).",
    )
    .unless(When::OnJetson),
    Tip::of(
        Software::PyTorch,
        "do not call torch.cuda.empty_cache() in the loop. Reuse a pinned tensor once its last copy is over.",
    )
    .when(When::OnJetson),
    Tip::of(Software::CuPy, "leave the memory pool on, and do not call free_all_blocks() in the loop."),
    Tip::of(Software::TensorFlow, "keep one session or model alive, and leave the default allocator on."),
    Tip::of(
        Software::TensorRt,
        "create an execution context, a stream and buffers once for each thread, not for each request.",
    ),
];

pub struct Churn {
    /// Each with its own time.
    pub heavy: Instances,
    /// The time that heavy calls cost other threads' calls.
    pub blocked: Instances,
    /// The syncs in which a pool gave memory back, once for each free.
    trims: Vec<HostCallId>,
}

/// PyTorch allocates until its cache holds what an iteration needs. A few passes that free nothing show only that.
fn only_fills_a_cache(phase: &PhaseView, calls: &[HostCallId]) -> bool {
    let releases = |kind| matches!(kind, CallKind::Free | CallKind::FreeAsync | CallKind::Destroy | CallKind::Unload);
    phase.trace.platform.uses(Software::PyTorch)
        && phase.steady_iterations().count() < PASSES_TO_FILL
        && !calls.iter().any(|call| releases(phase.graph.kind(*call)))
}

impl Churn {
    /// `None` if there is too little to be worth a replay.
    pub fn detect(phase: &PhaseView) -> Option<Self> {
        let graph = phase.graph;
        let candidates: Vec<HostCallId> = phase.calls().filter(|call| graph.kind(*call).holds_driver_lock()).collect();
        if candidates.is_empty() || only_fills_a_cache(phase, &candidates) {
            return None;
        }
        let heavy = Instances::of_calls(phase, recurring(phase, candidates));
        let launching = phase.calls().filter(|call| graph.launches(graph.thread(*call)));
        let blocked = launching.map(|call| Instance::in_call(phase, call, phase.timeline.blocked_time(call)));
        let blocked: Instances = blocked.filter(|call| call.time.is_positive()).collect();
        let next_sync = |free| graph.host.later(free).take(CALLS_TO_SYNC).find(|call| graph.kind(*call).is_sync());
        let pool_frees = heavy.calls().filter(|call| graph.kind(*call) == CallKind::FreeAsync);
        let trims: Vec<HostCallId> = pool_frees.filter_map(next_sync).collect();

        let in_calls: Duration = heavy.calls().map(|call| graph.span(call).len()).sum();
        let in_trims: Duration = trims.iter().map(|sync| graph.self_time(*sync)).sum();
        let time = in_calls + blocked.total.time + in_trims;
        if is_worth_a_replay(phase, time) { Some(Self { heavy, blocked, trims }) } else { None }
    }

    pub fn is_a_lock(&self) -> bool {
        self.blocked.total.time > self.heavy.total.time.scaled(BLOCKS_OTHERS)
    }

    /// The cure takes the calls out of the loop, and with them the stalls that they cause.
    pub fn fix(&self) -> Fix {
        Fix::new([
            Edit::Calls(CallCut::SELF_TIME | CallCut::WAITS, self.heavy.calls().collect()),
            Edit::Calls(CallCut::CAP_AT_LAUNCH_COST, self.trims.clone()),
            Edit::Calls(CallCut::EXCESS, self.blocked.calls().collect()),
        ])
    }
}
