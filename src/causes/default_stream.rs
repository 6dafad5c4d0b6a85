//! Work on the legacy default stream fences the other streams.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Example, Page, Phase, Price};
use crate::analysis::stats::Tally;
use crate::analysis::{Analysis, Barriers, Fix, Links, Reason, StepCut};
use crate::trace::*;
use std::collections::BTreeSet;
use std::sync::Arc;

pub const CAUSE: Cause = Cause {
    code: "default-stream",
    phase: Phase::Steady,
    general: false,
    find,
    page: Page {
        title: "The default stream makes your streams take turns",
        what: "Work that names no stream goes to the legacy default stream. It waits for every blocking stream, and they \
               all wait for it, so one stray memset or kernel ends all overlap. Threads that all use the default stream \
               queue behind each other too.",
        recognised: "Operations that started only once default-stream work was over, or the reverse. The replay drops those \
                     barriers and moves each default-stream operation to the stream that its thread used last, or to one \
                     of its own. Where the trace has no stream flags, they are inferred.",
        cure: "Pass a stream to every launch, copy, memset and library handle. Or create streams with cudaStreamNonBlocking, or build with --default-stream per-thread.",
        language: "cpp",
        before: "cudaMemset(counter, 0, 4);\nkernel<<<grid, block, 0, stream>>>(counter);",
        after: "cudaMemsetAsync(counter, 0, 4, stream);\nkernel<<<grid, block, 0, stream>>>(counter);",
    },
};

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, graph, chains, ops) = (run.trace, &run.graph, &run.graph.chains, &run.trace.ops);
    let mode = |op: usize| graph.barriers.modes[ops.stream[op].index()];
    if !graph.barriers.modes.contains(&StreamMode::Null) || !run.is_replayable() {
        return None;
    }
    let group = groups(run);
    let is_stranger = |op: usize| {
        op > 0
            && ops.stream[op - 1] == ops.stream[op]
            && chains
                .thread_of(op)
                .zip(chains.thread_of(op - 1))
                .is_some_and(|(a, b)| group[a.index()] != group[b.index()])
    };
    let shared = (0..ops.len()).filter(|op| mode(*op) == StreamMode::Null && is_stranger(*op)).map(|op| (op, op - 1));
    // How long each operation was held by one that only the default stream ties it to.
    let held = |(op, by): (usize, usize)| {
        let free = graph.issued(op)?.max(if op > 0 && op - 1 != by && ops.stream[op - 1] == ops.stream[op] {
            ops.span[op - 1].end
        } else {
            Nanos::MIN
        });
        let span = Span::new(free, ops.span[by].end);
        (span.len() > 0 && ops.span[op].start >= run.phases.window.start).then_some((op, by, span))
    };
    let holds: Vec<(usize, usize, Span)> = graph
        .barriers
        .edges
        .iter()
        .map(|(op, by)| (*op as usize, *by as usize))
        .chain(shared)
        .filter_map(held)
        .collect();
    let waited: Cover = holds.iter().map(|hold| hold.2).collect();
    if holds.len() < 3 || !is_worth_a_replay(run, waited.total()) {
        return None;
    }
    let on_null: Vec<usize> = (0..ops.len())
        .filter(|op| mode(*op) == StreamMode::Null && ops.span[*op].start >= run.phases.window.start)
        .collect();
    let culprits: Tally<Name> = on_null.iter().map(|op| (ops.name[*op], ops.span[*op].len())).collect();
    let who = threads(trace, on_null.iter().filter_map(|op| chains.thread_of(*op)).collect::<BTreeSet<_>>());
    let fenced: BTreeSet<StreamId> = holds
        .iter()
        .flat_map(|(op, by, _)| [*op, *by])
        .filter(|op| mode(*op) != StreamMode::Null)
        .map(|op| ops.stream[op])
        .collect();
    let what = words::list(&culprits.ranked().iter().map(|(name, _)| trace.short(*name)).collect::<Vec<_>>(), 2);
    let effect = match fenced.is_empty() {
        true => "so each thread's work queues behind the others'".to_owned(),
        false => format!("and each one waited for, and then held up, {}", streams(trace, fenced.iter().copied())),
    };
    let mut evidence = vec![format!(
        "{} put {} on the default stream ({what}), {effect}.",
        capital(&who),
        words::count(on_null.len(), "operation")
    )];
    evidence.extend(graph.barriers.inferred.then(|| {
        "The trace lacks stream flags: that the streams are blocking is inferred from their never overlapping."
            .to_owned()
    }));
    let is_victim = |hold: &&(usize, usize, Span)| mode(hold.1) == StreamMode::Null;
    let victims: Vec<&(usize, usize, Span)> = holds.iter().filter(is_victim).collect();
    let &(op, by, span) = victims.get(victims.len() / 2).copied().unwrap_or(&holds[holds.len() / 2]);
    Some(Candidate {
        title: fenced.is_empty().then(|| "Your threads queue on the one default stream".into()),
        confidence: if graph.barriers.inferred || graph.capacity.assumed {
            Confidence::Medium
        } else {
            Confidence::High
        },
        facts: culprits
            .ranked()
            .into_iter()
            .take(4)
            .map(|(name, sum)| fact(format!("{} on the default stream", trace.short(name)), who.clone(), sum))
            .collect(),
        advice: advice(
            run,
            "Pass a stream to that work. Or create the streams with cudaStreamNonBlocking, or build with nvcc --default-stream per-thread.",
            &[
                (
                    Software::PyTorch,
                    "every thread starts on the default stream; wrap each one's work in `with torch.cuda.stream(torch.cuda.Stream())`.",
                ),
                (Software::TensorRt, "pass each context a stream of its own, never 0, in enqueue and in plugins."),
            ],
        ),
        price: Price::Replay(fix(run, &group)),
        example: Some(Example {
            stall: on_stream(
                run,
                op,
                Span::new(
                    span.start.max(span.end - 8 * ops.span[op].len().max(ops.span[by].len()).max(MILLI / 8)),
                    ops.span[op].start,
                ),
                "ready, but fenced",
            ),
            blocker: Some(on_stream(run, by, ops.span[by], &words::cut(&trace.short(ops.name[by]), 30))),
        }),
        evidence,
        ..Candidate::default()
    })
}

/// For each thread, one that stands for all those joined to it by hand-offs. They keep a shared stream.
fn groups(run: &Analysis) -> Vec<usize> {
    let (graph, threads) = (&run.graph, &run.graph.chains.steps.thread);
    let mut group: Vec<usize> = (0..run.trace.threads.len()).collect();
    let root = |group: &mut Vec<usize>, mut thread: usize| {
        while group[thread] != thread {
            group[thread] = group[group[thread]];
            thread = group[thread];
        }
        thread
    };
    for pause in &graph.pauses.list {
        if let Some(waker) =
            pause.blocked(Reason::HandOff).filter(|block| block.kind != WaitKind::Join).and_then(|block| block.waker)
        {
            let (a, b) = (
                root(&mut group, threads[pause.step as usize].index()),
                root(&mut group, threads[waker as usize].index()),
            );
            group[a] = b;
        }
    }
    (0..group.len()).map(|thread| root(&mut group, thread)).collect()
}

fn fix(run: &Analysis, group: &[usize]) -> Fix {
    let (trace, graph, chains) = (run.trace, &run.graph, &run.graph.chains);
    let mut fix = Fix::default();
    let mut lane_of: Vec<u32> = trace.ops.stream.iter().map(|stream| stream.0).collect();
    let mut own_lanes = rustc_hash::FxHashMap::default();
    for thread in chains.threads() {
        let (mut last, mut switches) = (None, 0);
        for step in chains.of_thread(thread) {
            for op in chains.ops_of(step).iter().map(|op| *op as usize) {
                let stream = trace.ops.stream[op];
                match graph.barriers.modes[stream.index()] {
                    StreamMode::Blocking => {
                        switches += usize::from(last.replace(stream.0).is_some_and(|other| other != stream.0))
                    }
                    StreamMode::NonBlocking => {}
                    StreamMode::Null => {
                        let next = (trace.streams.len() + own_lanes.len()) as u32;
                        lane_of[op] =
                            last.unwrap_or_else(|| *own_lanes.entry((group[thread.index()], stream)).or_insert(next));
                        // A copy can only name a stream by being Async, which matters to a thread that feeds several.
                        if switches > 1 && chains.steps.kind[step] == CallKind::Copy && run.phases.is_steady(step) {
                            fix.cut(graph, step, StepCut::Waits);
                        }
                    }
                }
            }
        }
    }
    let modes =
        graph.barriers.modes.iter().map(|mode| if *mode == StreamMode::Null { *mode } else { StreamMode::NonBlocking });
    let unfenced = Barriers { modes: modes.collect(), ..Barriers::default() };
    fix.links = Some(Arc::new(Links::new(trace, chains, graph.pace, &unfenced, lane_of)));
    fix
}
