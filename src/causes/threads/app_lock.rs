//! The program's own lock makes GPU work take turns.

use crate::base::{Span, words};
use crate::catalog::{Software, WaitKind};
use crate::causes::{
    Cause, CauseFlags, Confidence, Detector, Evidence, Instance, Instances, ManualPage, Mark, Tip, Wording, capital,
    caveat, in_phase, threads,
};
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{BlockedWait, CallCut, Fix, HostCallId, WaitReason};
use crate::trace::ThreadId;
use std::collections::BTreeSet;

pub const CAUSE: Cause = Cause {
    code: "app-lock",
    flags: CauseFlags::empty(),
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<AppLock>)],
    page: ManualPage {
        title: "Your threads take turns on the GPU",
        what: "A mutex, semaphore or condition variable is held while one thread launches and waits for its kernels, \
               so the others cannot launch. The GPU can look busy all the time, and still be nearly empty.",
        recognised: "A launching thread waits outside CUDA, and goes on just after another launching thread's sync. \
                     Without OS calls in the trace, its gaps must end there more often than chance allows. The replay \
                     drops the waits, and the GPU's capacity decides the gain: none if each kernel fills it. The trace \
                     cannot tell whether the lock is needed for correctness.",
        cure: "Give each thread its own stream, buffers and execution context, and hold the lock only around data that \
               is really shared. Results may then come in another order.",
        language: "cpp",
        before: "std::lock_guard hold(mutex);\n\
                 context->enqueueV3(stream);\n\
                 cudaStreamSynchronize(stream);\n\
                 results.push_back(*output);",
        after: "own_context->enqueueV3(own_stream);   // enqueueV2 before TensorRT 8.5\n\
                cudaStreamSynchronize(own_stream);\n\
                std::lock_guard hold(mutex);\n\
                results.push_back(*own_output);",
    },
};

/// Kernels that fill less than this share of the GPU are said to leave room for another thread's. A guess.
const FULL_GPU: f64 = 0.9;

struct AppLock {
    waits: Instances,
    /// The threads whose calls ended the waits.
    holders: BTreeSet<ThreadId>,
    typical: Instance,
    /// The wait behind `typical`.
    block: BlockedWait,
}

impl Evidence for AppLock {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let blocks = phase.feeding_waits(WaitReason::Lock);
        let waits: Instances =
            blocks.clone().map(|(call, block)| Instance::in_gap(phase, call, block.os_call, block.waited)).collect();
        let waits = waits.if_worth_a_replay(phase)?;
        let holders = blocks.filter_map(|(_, block)| block.waker).map(|waker| phase.graph.thread(waker)).collect();
        let typical = waits.typical()?;
        Some(Self { block: phase.gaps.before(typical.call)?.block?, waits, holders, typical })
    }

    fn fix(&self, _: &PhaseView) -> Option<Fix> {
        Some(Fix::cutting(CallCut::LOCK, self.waits.calls()))
    }

    fn confidence(&self, phase: &PhaseView) -> Confidence {
        Confidence::recorded_if(self.block.kind == WaitKind::Lock && !phase.graph.capacity.assumed)
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        let turn = |(_, block): (HostCallId, BlockedWait)| {
            let (thread, span) = holders_turn(phase, block)?;
            Some(BlamedSpan { thread, span, ..BlamedSpan::call(phase, block.waker?, block.waited) })
        };
        let waits = self.waits.blame_waits(phase, |kind| kind != WaitKind::Gil);
        Blame { holders: phase.feeding_waits(WaitReason::Lock).filter_map(turn).collect(), ..waits.collect() }
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let trace = phase.trace;
        let waits = &self.waits;
        let holder = match self.holders.len() {
            0 => "for a thread that launches nothing".to_owned(),
            1 => format!("while {} launched and waited for its kernels", threads(trace, self.holders.iter().copied())),
            _ => "while another of them launched and waited for its kernels".to_owned(),
        };
        let time = words::time(waits.total.time);
        let calls = waits.call_names_or(trace, "gaps between calls");
        let count = words::count(waits.total.count, "time");
        wording.say(format!("{} waited {time} in {calls}, {count}, {holder}.", capital(&waits.who(trace))));
        if self.block.os_call.is_none() {
            let with_nsys = "`nsys profile --trace=cuda,nvtx,osrt` would name it, unless it spins. ";
            let with_nsys = if trace.platform.is_rocm { "" } else { with_nsys };
            wording.say(format!(
                "The lock is inferred: the gaps end just after the other thread's sync, far more often than by chance. \
                 {with_nsys}Any host work in those gaps counts as waiting, so the saving is an upper bound."
            ));
        }
        let kernels = phase.ops().filter(|op| trace.ops.kind[*op].computes());
        if let Some(share) = phase.graph.capacity.mean_share(trace, kernels)
            && share < FULL_GPU
        {
            let share = words::percent(share);
            wording.say(format!("Those kernels fill about {share} of the GPU, so they could run side by side."));
        }
        waits.tabulate(trace, wording, |call| format!("waiting in {call}"));
        let label = match self.block.os_call {
            Some(call) => format!("waits in {}", trace.shown(call)),
            None => "waits its turn (inferred)".to_owned(),
        };
        let turn = holders_turn(phase, self.block).map(|(thread, span)| Mark::on_thread(thread, span, "has its turn"));
        wording.show(Mark::on_thread(self.typical.thread, self.block.span, &label), turn);
    }

    fn advice(&self, _: &PhaseView) -> Vec<Tip> {
        vec![
            Tip::new(
                "narrow the lock",
                "Give each thread its own stream and buffers, and hold the lock only around shared data. Check \
                 first that it guards nothing else.",
            ),
            Tip::note_for(
                Software::TensorRt,
                "an engine may be shared; create one IExecutionContext for each thread. Before TensorRT 10, dynamic \
                 shapes need an optimization profile for each.",
            ),
            Tip::note_for(
                Software::PyTorch,
                "a model in eval() that keeps no state, such as a cache, needs no lock. Run each thread under `with \
                 torch.cuda.stream(side)`, with a stream of its own.",
            )
            .with(caveat::TORCH_STREAM),
            Tip::note_for(
                Software::TensorFlow,
                "call the model once before the threads start; then model(x) needs no lock, unless it updates \
                 variables.",
            ),
        ]
    }
}

/// The thread that ended a wait, and its turn with the lock: from the end of its own last wait, or from the start of
/// this one if that is later, to the end of the call that let the waiter go on.
fn holders_turn(phase: &PhaseView, block: BlockedWait) -> Option<(ThreadId, Span)> {
    let graph = phase.graph;
    let waker = block.waker?;
    let mut calls = std::iter::once(waker).chain(graph.host.earlier(waker));
    let first = calls.find(|call| phase.gaps.before(*call).is_some_and(|gap| gap.block.is_some()));
    let from = first.map_or(block.span.start, |call| graph.span(call).start.max(block.span.start));
    Some((graph.thread(waker), Span::new(from, graph.span(waker).end)))
}
