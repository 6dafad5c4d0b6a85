//! Launches slow down because many threads launch at once.

use super::evidence::*;
use super::launch_bound::{BY_SOFTWARE, Bursts};
use super::{Candidate, Cause, Example, Page, Phase};
use crate::analysis::Analysis;
use crate::trace::*;

pub const CAUSE: Cause = Cause {
    code: "launch-contention",
    phase: Phase::Steady,
    general: true,
    find,
    page: Page {
        title: "Your threads get in each other's way when they launch",
        what: "The driver takes the launches of one context one at a time. When many threads launch short kernels at \
               once, each launch waits for the others, and more threads bring no more throughput.",
        recognised: "More than half of the time in launches is excess over the cost of a launch made alone, and overlaps \
                     other threads' launches but no create, allocate or free call. The replay turns each burst of \
                     launches into a CUDA graph.",
        cure: "Launch less often: one CUDA graph for each request, or requests batched on one thread.",
        language: "cpp",
        before: "// on each of 8 threads\nfor (auto& layer : layers) layer.launch(stream);",
        after: "// on each of 8 threads, with a graph captured once\ncudaGraphLaunch(exec, stream);",
    },
};

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, graph, chains) = (run.trace, &run.graph, &run.graph.chains);
    if graph.gpu_time.iter().filter(|time| **time > 0).count() < 2 {
        return None;
    }
    let bursts = Some(Bursts::new(run)).filter(|bursts| bursts.is_limit(run) && bursts.is_contention())?;
    let launches = bursts.instances(run);
    let typical = launches.typical()?;
    let stall = chains.steps.span[typical.step];
    // The thread that got its launch in last, just before this one's turn.
    let rivals = launches
        .threads()
        .into_iter()
        .filter(|thread| *thread != typical.thread)
        .flat_map(|thread| chains.during(thread, stall));
    let rival = rivals
        .filter(|step| chains.steps.kind[*step].is_launch() && stall.contains(chains.steps.span[*step].end))
        .max_by_key(|step| chains.steps.span[*step].end);
    Some(Candidate {
        evidence: vec![
            format!(
                "{} made {} that took {} each, against {} for one made alone.",
                capital(&launches.who(trace)),
                words::count(bursts.calls.count, "launch"),
                words::time(bursts.calls.time / bursts.calls.count as Nanos),
                words::time(graph.pace.launch)
            ),
            format!(
                "{} of that was spent behind other threads' launches. A typical kernel runs for only {}.",
                words::time(bursts.contended),
                words::time(bursts.kernel_time(run))
            ),
        ],
        facts: launches.facts(trace, |call| format!("{call}, beside other launches")),
        advice: advice(
            run,
            "Launch less often: replay each request as one CUDA graph, or batch the requests on one thread.",
            &BY_SOFTWARE,
        ),
        price: bursts.price(run),
        example: Some(Example {
            stall: call_mark(run, typical.step, "waits its turn"),
            blocker: rival.map(|step| call_mark(run, step, "")),
        }),
        ..Candidate::default()
    })
}
