//! The host waits more often, or for more work, than it needs to.

use crate::base::{Duration, VERY_MANY_CALLS, fraction, micros, words};
use crate::catalog::{CallKind, Software};
use crate::causes::{
    Cause, CauseFlags, Detector, Evidence, Hint, Instance, Instances, ManualPage, Mark, RankRule, Tip, Wording,
    call_names, capital, how_often, in_phase, is_scalar_read_back, is_staged, of_host, recurring_total, tabulate_calls,
};
use crate::inputs::{CallRow, Summary};
use crate::locate::Blame;
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{CallCut, Edit, Fix, HostCallId, LagCut};
use crate::trace::{OpId, OpKind, ThreadId};
use rustc_hash::FxHashSet;

pub const CAUSE: Cause = Cause {
    code: "over-sync",
    flags: CauseFlags::GENERAL.union(CauseFlags::TRACING_ADDS),
    detectors: &[
        Detector::Phase(PhaseKind::Loop, in_phase::<OverSync>),
        Detector::Summary(polling),
        Detector::Summary(sync_after_each_launch),
    ],
    page: ManualPage {
        title: "The host waits for the GPU too often",
        what: "After each sync the GPU is empty, and stays so while the host prepares the next piece. A device-wide \
               sync also waits for other threads' work. Blocking copies, polling loops and reading one number back are \
               syncs too.",
        recognised: "The replay lets every sync, poll and blocking copy return at once, except those inside a lock or \
                     a hand-off. It is named ahead of host-bound when there are few kernels for each sync, or the \
                     syncs are device-wide or scalar read-backs. The trace cannot tell which waits the program's logic \
                     needs. From a summary, only a hint: many polls for each launch, or a sync after most short \
                     kernels.",
        cure: "Wait once, on one stream or event, where the host reads a result or refills a buffer. Let stream order \
               do the rest; streams that share data need events.",
        language: "cpp",
        before: "for (auto& item : items) {\n    prepare(item);\n    kernel<<<grid, block>>>(item);\n    \
                 cudaDeviceSynchronize();\n}",
        after: "for (auto& item : items) {\n    \
                prepare(item);   // must not touch what earlier kernels still use\n    \
                kernel<<<grid, block, 0, stream>>>(item);\n\
                }\n\
                cudaStreamSynchronize(stream);",
    },
};

/// This many syncs or fewer are no fault: a program with no loop waits for its upload, its kernels and its download.
/// A guess.
const SYNCS_OF_ONE_PASS: usize = 3;
/// With at most this many kernels for each wait, the syncs are a likelier fault than the launches or the host's code.
/// A guess.
const FEW_KERNELS: f64 = 4.0;
/// With few kernels for each wait, this cause leads if it saves this share of what the best general cause does.
/// A guess. One real trace was measured at about 0.56.
const PREFERRED_WITH_FEW_KERNELS: f64 = 0.5;
/// If most waits are device-wide or for a scalar, this cause leads if it saves this share of what the best general
/// cause does. A guess.
const PREFERRED_WHEN_NEEDLESS: f64 = 0.8;
/// A summary hints at polling from this many queries for each launch. A query or two is no polling loop. A guess.
const POLLS_PER_LAUNCH: usize = 10;
/// In a summary, each sync is taken to idle the GPU for at most this long, so that waiting for long kernels does not
/// count as a cost. A guess.
const IDLE_AFTER_SYNC: Duration = micros(10);

struct OverSync {
    syncs: Instances,
    /// How often the host waited. A read-back and the sync after it are one wait.
    waits: usize,
    /// How many of the waits are device-wide or read a scalar back.
    needless: usize,
    kernels_per_wait: f64,
}

impl Evidence for OverSync {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let graph = phase.graph;
        let host = &graph.host;
        // A sync has to stay if another thread goes on only because it has returned.
        let removable = phase.calls().filter(|call| only_waits(phase, *call) && !phase.timeline.wakers.contains(call));
        // What follows a loop, or interrupts it, needs the loop's results.
        let removable =
            removable.filter(|call| host.next(*call).is_none_or(|next| phase.contains(host.gap(next).middle())));
        let syncs: Instances = removable.map(|call| Instance::in_call(phase, call, graph.span(call).len())).collect();
        if syncs.list.len() <= SYNCS_OF_ONE_PASS {
            return None;
        }
        let syncs = syncs.if_worth_a_replay(phase)?;
        let is_same_wait = |a: &Instance, b: &Instance| host.next(a.call) == Some(b.call);
        let first_calls: Vec<HostCallId> = syncs.list.chunk_by(is_same_wait).map(|wait| wait[0].call).collect();
        let waits = first_calls.len();
        let is_needless = |call| scalar_read_back(phase, call).is_some() || graph.kind(call) == CallKind::DeviceSync;
        let needless = first_calls.into_iter().filter(|call| is_needless(*call)).count();
        let leaders: FxHashSet<ThreadId> = syncs.threads().into_iter().map(|thread| host.leader(thread)).collect();
        let in_loop = leaders.into_iter().flat_map(|thread| phase.calls_of(thread));
        let kernels = in_loop.filter(|call| graph.kind(*call) == CallKind::Launch).count();
        Some(Self { syncs, waits, needless, kernels_per_wait: fraction(kernels, waits) })
    }

    /// A copy of data must still be launched. A sync just goes, and a scalar's read-back with it.
    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        let host = &phase.graph.host;
        let mut gone = Vec::new();
        let mut copies = Vec::new();
        for call in self.syncs.calls() {
            match (scalar_read_back(phase, call), host.first_op(call)) {
                (Some(read_back), _) => {
                    gone.extend([Some(call), host.launcher[read_back]].into_iter().flatten());
                    copies.push(read_back);
                }
                (None, Some(copy)) => copies.push(copy),
                (None, None) => gone.push(call),
            }
        }
        let unwaited = Edit::Calls(CallCut::WAITS, self.syncs.calls().collect());
        Some(Fix::new([unwaited, Edit::Calls(CallCut::SELF_TIME, gone), Edit::Lags(LagCut::Excess, copies)]))
    }

    fn rank_rule(&self) -> RankRule {
        if self.has_few_kernels() {
            RankRule::PreferredFrom(PREFERRED_WITH_FEW_KERNELS)
        } else if 2 * self.needless > self.waits {
            RankRule::PreferredFrom(PREFERRED_WHEN_NEEDLESS)
        } else {
            RankRule::BySaving
        }
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        self.syncs.blame_calls(phase).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let trace = phase.trace;
        let syncs = &self.syncs;
        let rate = match self.kernels_per_wait {
            0.0 => String::new(),
            kernels @ ..0.5 => format!(", {:.0} times for each kernel", 1.0 / kernels),
            ..1.5 => ", after every kernel".to_owned(),
            kernels => format!(", once every {kernels:.0} kernels"),
        };
        let who = capital(&syncs.who(trace));
        let waited = format!("{who} waited {} in {}{rate}", words::count(self.waits, "time"), syncs.call_names(trace));
        wording.say(format!("{waited}. After each wait the host's next work and the GPU's cannot overlap."));
        let read_backs: FxHashSet<OpId> = syncs.calls().filter_map(|call| scalar_read_back(phase, call)).collect();
        if 2 * read_backs.len() > self.waits {
            let read_backs = how_often(phase, read_backs.len(), "read-back");
            wording.say(format!("It waits for {read_backs} of a few bytes, such as a loss, a count or a flag."));
        }
        if self.comes_once_an_iteration(phase) {
            wording.say("That is once an iteration, which may be where the program needs its result.");
        }
        let device_wide = syncs.calls().filter(|call| phase.graph.kind(*call) == CallKind::DeviceSync).count();
        if syncs.threads().len() > 1 && device_wide > SYNCS_OF_ONE_PASS {
            wording.say("A device-wide sync also waits for the other threads' streams.");
        }
        syncs.tabulate(trace, wording, |call| format!("waiting in {call}"));
        if let Some(typical) = syncs.typical() {
            wording.show(Mark::of_call(phase, typical.call, ""), None);
        }
    }

    fn advice(&self, phase: &PhaseView) -> Vec<Tip> {
        let awaited_ops = self.syncs.calls().filter_map(|call| awaited(phase, call));
        let uploads = awaited_ops.filter(|op| phase.trace.ops.kind[*op] == OpKind::Upload).count();
        advice(if 2 * uploads > self.waits {
            Case::Uploads
        } else if self.comes_once_an_iteration(phase) {
            Case::OncePerIteration
        } else {
            Case::Traced
        })
    }
}

impl OverSync {
    fn has_few_kernels(&self) -> bool {
        self.kernels_per_wait > 0.0 && self.kernels_per_wait <= FEW_KERNELS
    }

    /// Whether one wait ends each iteration of many kernels. With few kernels, the iterations were most likely cut at
    /// the waits themselves.
    fn comes_once_an_iteration(&self, phase: &PhaseView) -> bool {
        !self.has_few_kernels() && phase.per_iteration(self.waits).is_some_and(|each| each.round() == 1.0)
    }
}

/// Whether a call is a sync or a blocking copy, on a thread that launches work. A large pageable copy is left to
/// `pageable-copy`, and a wait for something that the trace does not show would remain without the call.
fn only_waits(phase: &PhaseView, call: HostCallId) -> bool {
    let graph = phase.graph;
    let copies = graph.kind(call).is_copy();
    let stages = || graph.host.first_op(call).is_some_and(|op| is_staged(phase.trace, op));
    graph.launches(graph.thread(call))
        && (graph.kind(call).is_sync() || copies && graph.links.blocks_on_itself(call) && !stages())
        && !graph.waits_for_unseen(call)
}

/// The copy that a blocking call makes itself, or else the operation that the call before it launched.
fn awaited(phase: &PhaseView, sync: HostCallId) -> Option<OpId> {
    let host = &phase.graph.host;
    host.first_op(sync).or_else(|| host.first_op(host.previous(sync)?))
}

fn scalar_read_back(phase: &PhaseView, sync: HostCallId) -> Option<OpId> {
    awaited(phase, sync).filter(|op| is_scalar_read_back(phase.trace, *op))
}

fn polling(summary: &Summary) -> Option<Hint> {
    let trace = summary.trace;
    let calls: Vec<CallRow> = summary.of_kind(CallKind::is_query).copied().collect();
    let polls = recurring_total(&calls);
    let launches = summary.launches().count;
    if polls.count < VERY_MANY_CALLS.max(launches.saturating_mul(POLLS_PER_LAUNCH)) {
        return None;
    }
    let title = format!("The host polls for the GPU with {}", call_names(trace, &calls));
    let mut hint = Hint::in_summary(summary, title, polls.time)?;
    let queries = words::count(polls.count, "query");
    let each = polls.count.checked_div(launches).map(|each| format!(", {} for each launch,", words::number(each)));
    hint.wording.say(format!("{queries}{} take {}.", each.unwrap_or_default(), of_host(summary, polls.time)));
    hint.doubt("That is waiting: it keeps a core busy, but it ends only when the GPU's work does.");
    tabulate_calls(trace, &calls, &mut hint);
    hint.advising(advice(Case::Polling))
}

fn sync_after_each_launch(summary: &Summary) -> Option<Hint> {
    let trace = summary.trace;
    let calls: Vec<CallRow> = summary.of_kind(CallKind::waits_for_gpu).copied().collect();
    let syncs = recurring_total(&calls);
    let launches = summary.launches().count;
    if launches < VERY_MANY_CALLS || 2 * syncs.count < launches {
        return None;
    }
    let idle = (syncs.count.min(launches) as i64 * IDLE_AFTER_SYNC).min(syncs.time);
    let mut hint = Hint::in_summary(summary, "The host waits for the GPU after nearly every launch", idle)?;
    let waits = format!("{} of {}", words::count(syncs.count, "call"), call_names(trace, &calls));
    let rate = format!("{waits} for {}, at {} each", words::count(launches, "launch"), words::time(syncs.mean()));
    hint.wording.say(format!("There are {rate}. After each one the GPU is empty until the next launch."));
    hint.doubt("A summary cannot show how long it stays so.");
    tabulate_calls(trace, &calls, &mut hint);
    hint.advising(advice(Case::Summary))
}

/// Which advice fits: by what a trace shows of the waits, or by which hint a summary gave.
enum Case {
    Traced,
    OncePerIteration,
    Uploads,
    Polling,
    Summary,
}

fn advice(case: Case) -> Vec<Tip> {
    let general = match case {
        Case::Traced => {
            "Wait only where the host reads a result or refills a buffer, on that stream or event, and make copies \
             asynchronous from pinned memory. Streams that share data then need events."
        }
        Case::OncePerIteration => {
            "Drop the wait if nothing reads the result or refills a buffer yet. Otherwise launch the next iteration \
             first, with a second set of buffers, and then wait on an event of this one."
        }
        Case::Uploads => {
            let general = "The waits are for uploads. Make those asynchronous, from pinned memory, on the stream that \
                           uses them. Wait for an upload only before you refill its host buffer.";
            let in_pytorch = "use .to(device, non_blocking=True) on pinned tensors, and do not write to one until its \
                              copy is over.";
            return vec![
                Tip::new("make uploads asynchronous", general),
                Tip::of(Software::PyTorch, "use non_blocking=True", in_pytorch),
            ];
        }
        Case::Polling => {
            return vec![Tip::new(
                "wait without polling",
                "Look at the GPU's work first. To free the core, wait with {cuda}EventSynchronize on an event made \
                 with {cuda}EventBlockingSync, and only where the result is needed.",
            )];
        }
        Case::Summary => {
            return vec![Tip::new(
                "sync less often",
                "Launch the kernels back to back on one stream, and wait only where the host reads a result or refills \
                 a buffer.",
            )];
        }
    };
    let in_pytorch = "keep .item(), .cpu(), print(tensor), `if tensor` and needless synchronize() calls out of the \
                      loop; torch.cuda.set_sync_debug_mode(1) finds most. To sum a loss on the GPU, add loss.detach().";
    let in_tensorflow = "keep .numpy() out of the loop, and run several steps for each call (steps_per_execution of \
                         Model.compile). Batch callbacks then run less often.";
    let in_tensorrt = "use enqueueV3 (enqueueV2 before TensorRT 8.5), not executeV2, and enqueue the next request on \
                       the same stream, with buffers of its own. Wait for a request before you read its outputs.";
    vec![
        Tip::new("sync less often", general),
        Tip::of(Software::PyTorch, "sync less often", in_pytorch),
        Tip::of(
            Software::Jax,
            "read back less often",
            "keep float(x), .item() and block_until_ready() out of the loop.",
        ),
        Tip::of(Software::CuPy, "read back less often", "keep float(x), .item(), .get() and `if x` out of the loop."),
        Tip::of(Software::TensorFlow, "read back less often", in_tensorflow),
        Tip::note_for(Software::TensorRt, in_tensorrt),
    ]
}
