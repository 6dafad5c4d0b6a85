//! The host waits more often, or for more work, than it needs to.

use crate::base::{fraction, words};
use crate::catalog::{CallKind, Software};
use crate::causes::{
    Cause, CauseFlags, Confidence, Detect, Evidence, Instance, Instances, ManualPage, Mark, Price, RankRule,
    Recurrence, Tip, Wording, capital, detect, hints, how_often, is_scalar_read_back, is_staged,
};
use crate::inputs::Analysis;
use crate::locate::BlamedSpans;
use crate::timeline::{CallCut, Edit, Fix, HostCallId, LagCut, WaitReason};
use crate::trace::{OpId, OpKind, ThreadId};
use rustc_hash::FxHashSet;

pub const CAUSE: Cause = Cause {
    code: "over-sync",
    phase: Recurrence::Steady,
    flags: CauseFlags::GENERAL.union(CauseFlags::TRACING_ADDS),
    detect: |run| detect::<OverSync>(run).or_else(|| hints::polling(run)).or_else(|| hints::sync_after_each(run)),
    page: ManualPage {
        title: "The host waits for the GPU too often",
        what: "After each sync the GPU is empty, and stays so while the host prepares the next piece. A device-wide sync \
               also waits for other threads' work. Blocking copies, polling loops and reading one number back are syncs too.",
        recognised: "The replay lets every sync, poll and blocking copy return at once, except those inside a lock or a \
                     hand-off. It is named ahead of host-bound when there are few kernels for each sync, or the syncs are \
                     device-wide or scalar read-backs. The trace cannot tell which waits the program's logic needs. \
                     From a summary, only a hint: many polls for each launch, or a sync after most short kernels.",
        cure: "Wait once, on one stream or event, where the host reads a result or refills a buffer. Let stream order \
               do the rest; streams that share data need events.",
        language: "cpp",
        before: "for (auto& item : items) {\n    prepare(item);\n    kernel<<<grid, block>>>(item);\n    cudaDeviceSynchronize();\n}",
        after: "for (auto& item : items) {\n    \
                prepare(item);   // must not touch what earlier kernels still use\n    \
                kernel<<<grid, block, 0, stream>>>(item);\n\
                }\n\
                cudaStreamSynchronize(stream);",
    },
};

const MIN_SYNCS: usize = 4;
/// With this few kernels for each sync, the syncs are the fault even if they explain only half of the idle time.
const FEW_KERNELS: f64 = 4.0;
const PREFERRED_WITH_FEW_KERNELS: f64 = 0.5;
/// Syncs that are mostly device-wide or scalar read-backs are the fault if they explain this much of it.
const PREFERRED_WHEN_NEEDLESS: f64 = 0.8;

struct OverSync {
    syncs: Instances,
    /// How often the host waited. A read-back and the sync after it are one wait.
    rounds: usize,
    /// Those that are device-wide or read a scalar back.
    needless: usize,
    kernels_per_round: f64,
}

impl Detect for OverSync {
    fn detect(run: &Analysis) -> Option<Self> {
        let graph = &run.graph;
        let host = &run.graph.host;
        // Another thread goes on only because this sync has returned, so it has to stay.
        let blocks =
            run.gaps.list.iter().filter(|gap| !host.is_first(gap.call) || gap.blocked(WaitReason::Lock).is_some());
        let needed: FxHashSet<HostCallId> = blocks.filter_map(|gap| gap.waker()).collect();
        let removable = run.phases.steady_calls().filter(|call| only_waits(run, *call) && !needed.contains(call));
        let syncs: Instances = removable.map(|call| Instance::in_call(run, call, graph.span(call).len())).collect();
        if syncs.list.len() < MIN_SYNCS {
            return None;
        }
        let syncs = syncs.if_worth_a_replay(run)?;
        let mut rounds = 0;
        let mut needless = 0;
        for round in syncs.list.chunk_by(|a, b| host.next(a.call) == Some(b.call)) {
            let first = round[0].call;
            rounds += 1;
            needless +=
                usize::from(scalar_read_back(run, first).is_some() || graph.kind(first) == CallKind::DeviceSync);
        }
        let leaders: FxHashSet<ThreadId> = syncs.threads().into_iter().map(|thread| host.leader(thread)).collect();
        let in_loop = leaders.into_iter().flat_map(|thread| host.during(thread, run.phases.window));
        let kernels = in_loop.filter(|call| graph.kind(*call) == CallKind::Launch).count();
        Some(Self { syncs, rounds, needless, kernels_per_round: fraction(kernels, rounds) })
    }
}

impl Evidence for OverSync {
    /// A copy of data must still be launched. A sync just goes, and a scalar's read-back with it.
    fn price(&self, run: &Analysis) -> Price {
        let host = &run.graph.host;
        let mut gone = Vec::new();
        let mut copies = Vec::new();
        for call in self.syncs.calls() {
            match (scalar_read_back(run, call), host.first_op(call)) {
                (Some(read_back), _) => {
                    gone.extend([Some(call), host.launcher[read_back]].into_iter().flatten());
                    copies.push(read_back);
                }
                (None, Some(copy)) => copies.push(copy),
                (None, None) => gone.push(call),
            }
        }
        let unwaited = Edit::Calls(CallCut::WAITS, self.syncs.calls().collect());
        Price::Replay(Fix::new([unwaited, Edit::Calls(CallCut::SELF_TIME, gone), Edit::Lags(LagCut::Excess, copies)]))
    }

    fn confidence(&self, _: &Analysis) -> Confidence {
        Confidence::High
    }

    fn rank_rule(&self) -> RankRule {
        if self.has_few_kernels() {
            RankRule::PreferredFrom(PREFERRED_WITH_FEW_KERNELS)
        } else if 2 * self.needless > self.rounds {
            RankRule::PreferredFrom(PREFERRED_WHEN_NEEDLESS)
        } else {
            RankRule::BySaving
        }
    }

    fn blamed(&self, run: &Analysis) -> BlamedSpans {
        self.syncs.blame_calls(run).collect()
    }

    fn wording(&self, run: &Analysis) -> Wording {
        let trace = run.trace;
        let syncs = &self.syncs;
        let mut wording = Wording::default();
        let rate = match self.kernels_per_round {
            0.0 => String::new(),
            kernels @ ..0.5 => format!(", {:.0} times for each kernel", 1.0 / kernels),
            ..1.5 => ", after every kernel".to_owned(),
            kernels => format!(", once every {kernels:.0} kernels"),
        };
        wording.say(format!(
            "{} waited {} in {}{rate}. After each wait the host's next work and the GPU's cannot overlap.",
            capital(&syncs.who(trace)),
            words::count(self.rounds, "time"),
            syncs.call_names(trace)
        ));
        let read_backs: FxHashSet<OpId> = syncs.calls().filter_map(|call_id| scalar_read_back(run, call_id)).collect();
        if 2 * read_backs.len() > self.rounds {
            let read_backs = how_often(run, read_backs.len(), "read-back");
            wording.say(format!("It waits for {read_backs} of a few bytes, such as a loss, a count or a flag."));
        }
        if self.comes_once_an_iteration(run) {
            wording.say("That is once an iteration, which may be where the program needs its result.");
        }
        let device_wide = syncs.calls().filter(|call_id| run.graph.kind(*call_id) == CallKind::DeviceSync).count();
        if syncs.threads().len() > 1 && device_wide >= MIN_SYNCS {
            wording.say("A device-wide sync also waits for the other threads' streams.");
        }
        syncs.tabulate(trace, &mut wording, |call| format!("waiting in {call}"));
        if let Some(typical) = syncs.typical() {
            wording.show(Mark::of_call(run, typical.call, ""), None);
        }
        wording
    }

    fn tips(&self, run: &Analysis) -> Vec<Tip> {
        if 2 * self.syncs.calls().filter(|call| ends_an_upload(run, *call)).count() > self.rounds {
            return vec![
                Tip::new(
                    "The waits are for uploads. Make those asynchronous, from pinned memory, on the stream that uses \
                     them. Wait for an upload only before you refill its host buffer.",
                ),
                Tip::of(
                    Software::PyTorch,
                    "use .to(device, non_blocking=True) on pinned tensors, and do not write to one until its copy is \
                     over.",
                ),
            ];
        }
        let general = if self.comes_once_an_iteration(run) {
            "Drop the wait if nothing reads the result or refills a buffer yet. Otherwise launch the next iteration \
             first, with a second set of buffers, and then wait on an event of this one."
        } else {
            "Wait only where the host reads a result or refills a buffer, on that stream or event, and make copies \
             asynchronous from pinned memory. Streams that share data then need events."
        };
        vec![
            Tip::new(general),
            Tip::of(
                Software::PyTorch,
                "keep .item(), .cpu(), print(tensor) and `if tensor` out of the loop; \
                 torch.cuda.set_sync_debug_mode(1) finds them. To sum a loss on the GPU, add loss.detach().",
            ),
            Tip::of(Software::Jax, "keep float(x), .item() and block_until_ready() out of the loop."),
            Tip::of(Software::CuPy, "keep float(x), .item(), .get() and `if x` out of the loop."),
            Tip::of(
                Software::TensorFlow,
                "keep .numpy() out of the loop, and run several steps for each call (steps_per_execution of \
                 Model.compile). Batch callbacks then run less often.",
            ),
            Tip::of(
                Software::TensorRt,
                "use enqueueV3 (enqueueV2 before TensorRT 8.5), not executeV2, and enqueue the next request on the \
                 same stream, with buffers of its own. Wait for a request before you read its outputs.",
            ),
        ]
    }
}

impl OverSync {
    fn has_few_kernels(&self) -> bool {
        self.kernels_per_round > 0.0 && self.kernels_per_round <= FEW_KERNELS
    }

    /// One wait ends a pass of many kernels. With few, the passes were most likely cut at the waits themselves.
    fn comes_once_an_iteration(&self, run: &Analysis) -> bool {
        !self.has_few_kernels() && run.per_iteration(self.rounds).is_some_and(|each| each.round() == 1.0)
    }
}

/// A launching thread's sync or blocking copy. A large pageable copy belongs to that cause, and a wait for
/// something that the trace does not show would be there without it.
fn only_waits(run: &Analysis, call: HostCallId) -> bool {
    let graph = &run.graph;
    let copies = graph.kind(call).is_copy();
    let stages = || graph.host.first_op(call).is_some_and(|op| is_staged(run.trace, op));
    graph.launches(graph.thread(call))
        && (graph.kind(call).is_sync() || copies && graph.links.blocks_on_itself(call) && !stages())
        && !graph.waits_for_unseen(call)
}

/// The operation that a sync is, or comes just after.
fn awaited(run: &Analysis, sync: HostCallId) -> Option<OpId> {
    let host = &run.graph.host;
    host.first_op(sync).or_else(|| host.first_op(host.previous(sync)?))
}

fn scalar_read_back(run: &Analysis, sync: HostCallId) -> Option<OpId> {
    awaited(run, sync).filter(|op| is_scalar_read_back(run.trace, *op))
}

fn ends_an_upload(run: &Analysis, sync: HostCallId) -> bool {
    awaited(run, sync).is_some_and(|op| run.trace.ops.kind[op] == OpKind::Upload)
}
