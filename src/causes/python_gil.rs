//! The launching thread waits for Python's interpreter lock.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Example, Page, Phase, Price};
use crate::analysis::{Analysis, Fix, StepCut};
use crate::trace::*;

pub const CAUSE: Cause = Cause {
    code: "python-gil",
    phase: Phase::Steady,
    general: false,
    find,
    page: Page {
        title: "Your GPU thread waits for Python's interpreter lock",
        what: "Only one Python thread runs at a time. The thread that feeds the GPU gives the lock up in every CUDA \
               call, and must wait up to 5 ms to get it back while another thread computes: longer if that thread is \
               in an extension that keeps the lock.",
        recognised: "nsys's own \"Waiting for GIL\" ranges, or timed condition waits of the interpreter, on a launching \
                     thread and outside CUDA. The replay removes them. A trace without OS calls cannot show them, and \
                     reports host-bound with this cause as a suspect.",
        cure: "Move the CPU work to another process, or have the extension release the lock while it computes.",
        language: "python",
        before: "threading.Thread(target=track_objects).start()",
        after: "multiprocessing.Process(target=track_objects).start()",
    },
};

/// What settles the suspicion, for inputs that cannot.
pub const CHECK: &str = "If another Python thread works on the CPU meanwhile, this may be the interpreter lock. To settle it, record with \
                         `nsys profile --trace=cuda,nvtx,osrt,python-gil`, or move that work to another process and compare.";

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, graph) = (run.trace, &run.graph);
    let pauses = run.feeding_pauses().filter(|(_, pause)| pause.gil > 0);
    let waits: Instances =
        pauses.map(|(_, pause)| Instance::of_call(run, pause.step as usize, pause.gil).named(pause.call)).collect();
    if !is_worth_a_replay(run, waits.total().time) {
        return None;
    }
    let mut fix = Fix::default();
    waits.list.iter().for_each(|wait| fix.cut(graph, wait.step, StepCut::Gil));
    let typical = waits.typical()?;
    let span = graph.pause(typical.step)?.span;
    // The holder is not recorded. It is another thread of the interpreter that was not waiting itself.
    let is_rival = |wait: &Wait| {
        wait.kind == WaitKind::Gil
            && wait.thread != typical.thread
            && trace.process_of(wait.thread) == trace.process_of(typical.thread)
    };
    let rivals: std::collections::BTreeSet<ThreadId> =
        trace.waits.iter().filter(is_rival).map(|wait| wait.thread).collect();
    let idle = |thread: &ThreadId| {
        trace.waits.span[rows_of(&trace.waits.thread, *thread)].iter().map(|wait| wait.overlap(span)).sum::<Nanos>()
    };
    let holder = rivals.iter().copied().min_by_key(idle);
    let mut evidence = vec![format!(
        "{} waited for the interpreter lock for {} ({}), between its CUDA calls.",
        capital(&waits.who(trace)),
        amount(waits.total(), "wait"),
        waits.calls(trace, "")
    )];
    evidence.extend(holder.map(|_| {
        format!("The lock is also used by {}, which must have held it meanwhile (inferred).", threads(trace, rivals))
    }));
    Some(Candidate {
        confidence: if trace.text(typical.name).contains("GIL") { Confidence::High } else { Confidence::Medium },
        facts: waits.facts(trace, |call| format!("interpreter lock: {call}")),
        advice: advice(
            run,
            "Move the other thread's CPU work to a process (multiprocessing), or make its extension release the lock (Py_BEGIN_ALLOW_THREADS, pybind11's gil_scoped_release).",
            &[(Software::PyTorch, "load and preprocess in DataLoader workers (num_workers > 0), which are processes.")],
        ),
        price: Price::Replay(fix),
        example: Some(Example {
            stall: on_thread(typical.thread, span, "waits for the interpreter lock"),
            blocker: holder.map(|thread| on_thread(thread, span, "holds it (inferred)")),
        }),
        evidence,
        ..Candidate::default()
    })
}
