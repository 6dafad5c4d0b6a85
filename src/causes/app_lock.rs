//! The program's own lock makes GPU work take turns.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Example, Page, Phase, Price};
use crate::analysis::{Analysis, Fix, Reason, StepCut};
use crate::trace::*;

pub const CAUSE: Cause = Cause {
    code: "app-lock",
    phase: Phase::Steady,
    general: false,
    find,
    page: Page {
        title: "Your threads take turns on the GPU",
        what: "A mutex, semaphore or condition variable is held while one thread launches and waits for its kernels, so \
               the others cannot launch. The GPU can look busy all the time, and still be nearly empty.",
        recognised: "A launching thread waits outside CUDA, and goes on just after another launching thread's sync. \
                     Without OS calls in the trace, its gaps must end there more often than chance allows. The replay \
                     drops the waits, and the GPU's capacity decides the gain: none if each kernel fills it. The trace \
                     cannot tell whether the lock is needed for correctness.",
        cure: "Give each thread its own stream, buffers and execution context, and hold the lock only around data that is really shared.",
        language: "cpp",
        before: "std::lock_guard hold(mutex);\ncontext->enqueueV3(stream);\ncudaStreamSynchronize(stream);",
        after: "own_context->enqueueV3(own_stream);\ncudaStreamSynchronize(own_stream);\nstd::lock_guard hold(mutex);\nresults.push_back(output);",
    },
};

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, graph, chains) = (run.trace, &run.graph, &run.graph.chains);
    let waits: Instances = blocks(run, Reason::Lock)
        .map(|(step, block)| Instance::of_call(run, step, block.waited).named(block.call))
        .collect();
    if !is_worth_a_replay(run, waits.total().time) {
        return None;
    }
    let mut fix = Fix::default();
    waits.list.iter().for_each(|wait| fix.cut(graph, wait.step, StepCut::Lock));
    let holders: std::collections::BTreeSet<ThreadId> =
        blocks(run, Reason::Lock).filter_map(|(_, block)| Some(chains.steps.thread[block.waker? as usize])).collect();
    let typical = waits.typical()?;
    let block = graph.pause(typical.step)?.block?;

    let holder = match holders.len() {
        0 => "for a thread that launches nothing".to_owned(),
        1 => format!("while {} launched and waited for its kernels", threads(trace, holders)),
        _ => "while another of them launched and waited for its kernels".to_owned(),
    };
    let mut evidence = vec![format!(
        "{} waited {} in {}, {}, {holder}.",
        capital(&waits.who(trace)),
        words::time(waits.total().time),
        waits.calls(trace, "gaps between calls"),
        words::count(waits.total().count, "time")
    )];
    if block.call.is_none() {
        evidence.push(format!("The lock is inferred: the gaps end just after the other thread's sync, far more often than by chance. `{RECORD_OS_CALLS}` would name it, unless it spins. Any host work in those gaps counts as waiting, so the saving is an upper bound."));
    }
    let kernels = (0..trace.ops.len()).filter(|op| trace.ops.kind[*op].computes());
    evidence.extend(graph.capacity.mean_share(trace, kernels).filter(|share| *share < 0.9).map(|share| {
        format!("Those kernels fill about {} of the GPU, so they could run side by side.", words::percent(share))
    }));
    let held = block.waker.map(|waker| {
        let thread = chains.steps.thread[waker as usize];
        let turn = (chains.of_thread(thread).start..=waker as usize)
            .rev()
            .find(|step| graph.pause(*step).is_some_and(|pause| pause.block.is_some()));
        let from = turn.map_or(block.span.start, |step| chains.steps.span[step].start.max(block.span.start));
        on_thread(thread, Span::new(from, chains.steps.span[waker as usize].end), "has its turn")
    });
    let label =
        block.call.map_or("waits its turn (inferred)".to_owned(), |call| format!("waits in {}", trace.text(call)));
    Some(Candidate {
        confidence: if block.kind == WaitKind::Lock && !graph.capacity.assumed {
            Confidence::High
        } else {
            Confidence::Medium
        },
        facts: waits.facts(trace, |call| format!("waiting in {call}")),
        advice: advice(
            run,
            "Give each thread its own stream and buffers, and hold the lock only around shared data. Check first that it guards nothing else.",
            &[
                (Software::TensorRt, "an engine may be shared; create one IExecutionContext for each thread."),
                (Software::PyTorch, "inference needs no lock; run each thread under its own torch.cuda.stream(...)."),
                (Software::TensorFlow, "Session.run and model calls are thread-safe and need no lock."),
            ],
        ),
        price: Price::Replay(fix),
        example: Some(Example { stall: on_thread(typical.thread, block.span, &label), blocker: held }),
        evidence,
        ..Candidate::default()
    })
}
