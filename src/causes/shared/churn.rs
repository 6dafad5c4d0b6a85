//! Heavy calls that a loop keeps making: `allocation-churn` by themselves, and `driver-lock` if they hold up others.

use super::{Instance, Instances, is_worth_a_replay, recurring};
use crate::base::Duration;
use crate::catalog::{CallKind, Software};
use crate::causes::{Tip, When};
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
fn only_fills_a_cache(phase: &PhaseView, heavy: &[HostCallId]) -> bool {
    phase.trace.platform.uses(Software::PyTorch)
        && phase.steady_iterations().count() < PASSES_TO_FILL
        && heavy.iter().all(|call| {
            !matches!(
                phase.graph.kind(*call),
                CallKind::Free | CallKind::FreeAsync | CallKind::Destroy | CallKind::Unload
            )
        })
}

impl Churn {
    /// `None` if there is too little to be worth a replay.
    pub fn detect(phase: &PhaseView) -> Option<Self> {
        let graph = phase.graph;
        let all_heavy: Vec<HostCallId> =
            phase.calls().filter(|call_id| graph.kind(*call_id).holds_driver_lock()).collect();
        if all_heavy.is_empty() || only_fills_a_cache(phase, &all_heavy) {
            return None;
        }
        let heavy: Instances = recurring(phase, all_heavy)
            .map(|call_id| Instance::in_call(phase, call_id, graph.self_time(call_id)))
            .collect();
        let launching = phase.calls().filter(|call_id| graph.launches(graph.thread(*call_id)));
        let blocked = launching.map(|call_id| Instance::in_call(phase, call_id, phase.timeline.blocked_time(call_id)));
        let blocked: Instances = blocked.filter(|call| call.time.is_positive()).collect();
        let next_sync = |free: HostCallId| {
            graph.host.later(free).take(CALLS_TO_SYNC).find(|call_id| graph.kind(*call_id).is_sync())
        };
        let pool_frees = heavy.calls().filter(|call_id| graph.kind(*call_id) == CallKind::FreeAsync);
        let trims: Vec<HostCallId> = pool_frees.filter_map(next_sync).collect();

        let in_calls: Duration = heavy.calls().map(|call_id| graph.span(call_id).len()).sum();
        let in_trims: Duration = trims.iter().map(|sync| graph.self_time(*sync)).sum();
        if is_worth_a_replay(phase, in_calls + blocked.total.time + in_trims) {
            Some(Self { heavy, blocked, trims })
        } else {
            None
        }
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
