//! One thread's heavy call blocks the launches of the others.

use super::allocation_churn::{BY_SOFTWARE, Churn};
use super::evidence::*;
use super::{Candidate, Cause, Example, Page, Phase};
use crate::analysis::Analysis;
use crate::trace::*;

pub const CAUSE: Cause = Cause {
    code: "driver-lock",
    phase: Phase::Steady,
    general: false,
    find,
    page: Page {
        title: "One thread's CUDA calls block the others' launches",
        what: "Creating or destroying a stream or context, allocating or freeing memory, and loading a module all take \
               a lock in the driver. While one thread holds it, every other thread's launches wait. Twice the threads \
               then take twice the time, though the blocking calls look small in a summary.",
        recognised: "A call takes far longer than it usually does, while another thread of the process is inside such a \
                     call. Launches that are slow because the GPU's queue is full do not count. The replay removes the \
                     stalls and the recurring calls together, as the cure does.",
        cure: "Create streams, contexts, and device and pinned buffers before the threads start, and reuse them.",
        language: "cpp",
        before: "void handle(Request r) {\n    cudaStreamCreate(&stream);\n    cudaMallocHost(&buffer, size);\n    infer(r, buffer, stream);\n    cudaFreeHost(buffer);\n    cudaStreamDestroy(stream);\n}",
        after: "thread_local Worker worker;   // owns one stream and one buffer\nvoid handle(Request r) { infer(r, worker.buffer, worker.stream); }",
    },
};

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, chains) = (run.trace, &run.graph.chains);
    let churn = Some(Churn::new(run)).filter(Churn::is_a_lock)?;
    let (price, blocked) = (churn.price(run)?, &churn.blocked);
    let stalls: Cover = blocked.list.iter().map(|call| run.graph.own_span(call.step)).collect();
    let heavy = (0..chains.steps.len())
        .filter(|step| chains.steps.kind[*step].is_heavy() && stalls.within(chains.steps.span[*step]) > 0);
    let blockers: Instances = heavy.map(|step| Instance::of_call(run, step, chains.steps.span[step].len())).collect();
    let typical = blocked.typical()?;
    let stall = run.graph.own_span(typical.step);
    let others = blockers.list.iter().filter(|call| call.thread != typical.thread);
    let culprit = others.max_by_key(|call| chains.steps.span[call.step].overlap(stall));
    let evidence = vec![
        format!(
            "{} lost {}, which usually takes {}.",
            capital(&blocked.who(trace)),
            blocked.in_calls(trace),
            words::time(run.graph.usual(typical.step))
        ),
        format!(
            "Each time, {} inside {} ({}).",
            if blockers.threads().len() == 1 {
                format!("{} was", blockers.who(trace))
            } else {
                format!("another thread (of {}) was", blockers.who(trace))
            },
            blockers.calls(trace, ""),
            amount(blockers.total(), "call")
        ),
    ];
    Some(Candidate {
        facts: [
            blockers.facts(trace, |call| format!("blocking: {call}")),
            blocked.facts(trace, |call| format!("blocked: {call}")),
        ]
        .concat(),
        advice: advice(
            run,
            &format!(
                "Take {} out of the running phase: create streams and buffers before the threads start, and reuse them.",
                blockers.calls(trace, "")
            ),
            &BY_SOFTWARE,
        ),
        example: Some(Example {
            stall: call_mark(run, typical.step, "blocked"),
            blocker: culprit.map(|call| call_mark(run, call.step, "")),
        }),
        evidence,
        price,
        ..Candidate::default()
    })
}
