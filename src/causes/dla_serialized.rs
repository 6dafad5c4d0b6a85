//! The DLA and the GPU take turns where they could overlap.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Example, Page, Phase, Price};
use crate::analysis::stats::{Sum, Tally, median};
use crate::analysis::{Analysis, Fix, LagCut, Reason, StepCut};
use crate::trace::*;
use std::collections::BTreeSet;

pub const CAUSE: Cause = Cause {
    code: "dla-serialized",
    phase: Phase::Steady,
    general: false,
    find,
    page: Page {
        title: "The DLA and the GPU take turns",
        what: "Layers that the DLA cannot run fall back to the GPU, so one inference is a chain of DLA and GPU pieces, and \
               each GPU piece queues behind whatever else uses the GPU. Or a DLA engine and a GPU engine are driven so \
               that one waits for the other. Either way, using both takes the sum of their times.",
        recognised: "nsys does not record DLA tasks; they are inferred from the holes that cuDLA's submissions leave in a \
                     stream. The cause is reported when an inference hands over more than once each way, or when separate \
                     DLA and GPU streams both have work and seldom overlap. Only the second can be priced. nvprof cannot \
                     see the DLA at all.",
        cure: "Give each engine its own thread and stream, and set CUDA_DEVICE_MAX_CONNECTIONS=32. Replace or move the layers \
               that fall back, and use the DLA's native input and output formats. Standalone cuDLA avoids the GPU \
               altogether. Stream priorities do not reach the DLA.",
        language: "cpp",
        before: "dla->enqueueV3(stream);\ncudaStreamSynchronize(stream);\ngpu->enqueueV3(stream);\ncudaStreamSynchronize(stream);",
        after: "dla->enqueueV3(dla_stream);\ngpu->enqueueV3(gpu_stream);\ncudaStreamSynchronize(dla_stream);\ncudaStreamSynchronize(gpu_stream);",
    },
};

/// Separate engines take turns if they overlap for less than this share of the one with less work.
const SELDOM: f64 = 0.2;

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, ops) = (run.trace, &run.trace.ops);
    if run.totals.dla_tasks == 0 {
        return None;
    }
    let tasks: Vec<usize> = (0..ops.len()).filter(|op| ops.kind[*op] == OpKind::Dla).collect();
    let dla_streams: BTreeSet<StreamId> = tasks.iter().map(|op| ops.stream[*op]).collect();
    let kernels = || (0..ops.len()).filter(|op| ops.kind[*op].computes());
    let on_dla: Cover = tasks.iter().map(|op| ops.span[*op]).collect();
    let overlap = on_dla.shared_with(&kernels().map(|op| ops.span[op]).collect());
    let elsewhere: Cover = kernels()
        .filter(|op| !dla_streams.contains(&ops.stream[*op]))
        .map(|op| ops.span[op].clip(run.phases.window))
        .collect();
    let take_turns = is_worth_a_replay(run, elsewhere.total())
        && ratio(on_dla.shared_with(&elsewhere), on_dla.total().min(elsewhere.total())) < SELDOM;

    let chains: Vec<&[usize]> = tasks.chunk_by(|a, b| is_one_inference(run, *a, *b)).collect();
    let per_inference = median(chains.iter().map(|chain| chain.len() as Nanos)) as usize;
    if per_inference < 2 && !take_turns {
        return None;
    }
    let mut evidence = vec![format!(
        "DLA and GPU overlapped for {} of the DLA's {}. DLA times are inferred from the holes that its tasks leave in the stream.",
        words::time(overlap),
        words::time(on_dla.total())
    )];
    let mut facts = vec![fact(
        "DLA tasks (inferred)".into(),
        streams(trace, dla_streams.iter().copied()),
        Sum { count: tasks.len(), time: run.totals.dla_time },
    )];
    let mut advice = vec!["Give each engine its own thread and stream, with no sync between their enqueues, and set CUDA_DEVICE_MAX_CONNECTIONS=32.".to_owned()];
    let chain = chains[chains.len() / 2..].iter().chain(&chains).find(|chain| chain.len() == per_inference)?;
    let mut example =
        Example { stall: on_stream(run, chain[0], ops.span[chain[0]], "DLA task, the GPU idle"), blocker: None };
    if per_inference > 1 {
        let between = chains
            .iter()
            .flat_map(|chain| chain[0]..chain[chain.len() - 1])
            .filter(|op| ops.kind[*op] == OpKind::Kernel);
        let layers: Tally<Name> = between.map(|op| (layer_of(run, op), ops.span[op].len())).collect();
        let (reformats, fallen): (Vec<_>, Vec<_>) =
            layers.ranked().into_iter().partition(|(name, _)| trace.text(*name).starts_with("Reformatting"));
        let names: Vec<String> = (if fallen.is_empty() { &reformats } else { &fallen })
            .iter()
            .map(|(name, _)| words::cut(trace.text(*name), 48))
            .collect();
        evidence.insert(0, format!(
            "Each of {} is a chain of {per_inference} DLA tasks with GPU work between them: {} hand-overs, and at each return it queues for the GPU.",
            words::count(chains.len(), "inference"),
            hand_overs(run, chain)
        ));
        evidence.insert(1, format!("Layers that fell back to the GPU: {}.", words::list(&names, 4)));
        facts.push(fact(
            "GPU kernels between DLA tasks".into(),
            streams(trace, dla_streams.iter().copied()),
            layers.total(),
        ));
        facts.extend(fallen.into_iter().take(6).map(|(name, sum)| {
            fact(format!("fallback layer {}", words::cut(trace.text(name), 60)), String::new(), sum)
        }));
        advice.insert(0, "Replace the layers that fall back, or move them to the ends of the network (trtexec --verbose lists them), and use the DLA's native input and output formats.".into());
        example.stall = on_stream(
            run,
            chain[0],
            ops.span[chain[0]].hull(ops.span[chain[chain.len() - 1]]),
            &format!("one inference: {per_inference} DLA tasks, GPU layers between"),
        );
    }
    // A lock that the trace names is the cause, and its finding has the price.
    let locked: Nanos =
        blocks(run, Reason::Lock).filter(|(_, block)| block.call.is_some()).map(|(_, block)| block.waited).sum();
    let is_locked = take_turns && 2 * locked > on_dla.total().min(elsewhere.total());
    if is_locked {
        evidence.push("Their threads wait for one lock (see app-lock), which is why.".into());
        *advice.last_mut()? = "Remove the lock between the two engines first, then record again.".into();
    }
    if take_turns {
        evidence.insert(
            0,
            format!(
                "A separate GPU engine worked for {}, almost never while the DLA did.",
                words::time(elsewhere.total())
            ),
        );
        example.blocker = kernels()
            .find(|op| !dla_streams.contains(&ops.stream[*op]) && ops.span[*op].start >= example.stall.span.end)
            .map(|op| on_stream(run, op, ops.span[op], "GPU engine"));
    }
    Some(Candidate {
        confidence: Confidence::Medium,
        price: if take_turns && !is_locked { Price::Replay(side_by_side(run, &dla_streams)) } else { Price::Unknown },
        always: per_inference > 1,
        example: Some(example),
        evidence,
        facts,
        advice,
        ..Candidate::default()
    })
}

/// Two tasks of a stream belong together if one enqueue submitted both: nothing but launches came between.
fn is_one_inference(run: &Analysis, first: usize, second: usize) -> bool {
    let (trace, chains) = (run.trace, &run.graph.chains);
    let (Some(from), Some(to)) = (row(chains.launcher[first]), row(chains.launcher[second])) else { return false };
    if trace.ops.stream[first] != trace.ops.stream[second] || chains.steps.thread[from] != chains.steps.thread[to] {
        return false;
    }
    let is_boundary = |step: usize| {
        run.graph.syncs(step)
            || chains.first_op(step).is_some_and(|op| matches!(trace.ops.kind[op], OpKind::Upload | OpKind::Download))
    };
    let enqueue = ranges_around(trace, chains.steps.thread[to], chains.steps.span[to])
        .filter(|range| trace.text(range.name).contains("ExecutionContext::"))
        .last();
    !(from..to).any(is_boundary) && enqueue.is_none_or(|range| range.span.contains(chains.steps.span[from].start))
}

/// The changes of engine from the kernel before a chain to the one after it.
fn hand_overs(run: &Analysis, chain: &[usize]) -> usize {
    let ops = &run.trace.ops;
    let around = (chain[0].saturating_sub(1)..(chain[chain.len() - 1] + 2).min(ops.len()))
        .filter(|op| ops.stream[*op] == ops.stream[chain[0]]);
    let on_dla: Vec<bool> = around
        .filter(|op| matches!(ops.kind[*op], OpKind::Dla | OpKind::Kernel))
        .map(|op| ops.kind[op] == OpKind::Dla)
        .collect();
    on_dla.windows(2).filter(|pair| pair[0] != pair[1]).count()
}

/// TensorRT puts a range with the layer's name around each launch. Without one, the kernel's name must do.
fn layer_of(run: &Analysis, op: usize) -> Name {
    let steps = &run.graph.chains.steps;
    let range = row(run.graph.chains.launcher[op]).and_then(|step| {
        let call = steps.span[step];
        ranges_around(run.trace, steps.thread[step], call).find(|range| range.span.overlap(call) == call.len())
    });
    range
        .filter(|range| !run.trace.text(range.name).contains("ExecutionContext::"))
        .map_or(run.trace.ops.name[op], |range| range.name)
}

/// Takes out whatever makes one engine wait for the other: a lock, a sync between them, or a delay on the device.
fn side_by_side(run: &Analysis, dla_streams: &BTreeSet<StreamId>) -> Fix {
    let (trace, graph, chains) = (run.trace, &run.graph, &run.graph.chains);
    let mut fix = Fix::default();
    for thread in chains.threads() {
        let ops = || {
            chains
                .of_thread(thread)
                .filter_map(|step| chains.first_op(step))
                .filter(|op| !trace.ops.kind[*op].is_copy())
        };
        let drives_both = ops().any(|op| dla_streams.contains(&trace.ops.stream[op]))
            && ops().any(|op| !dla_streams.contains(&trace.ops.stream[op]));
        for step in chains.of_thread(thread).filter(|step| run.phases.is_steady(*step)) {
            fix.cut(graph, step, StepCut::Lock);
            if graph.syncs(step) && (drives_both || chains.steps.kind[step] == CallKind::DeviceSync) {
                fix.cut(graph, step, StepCut::Waits);
            }
            chains.ops_of(step).iter().for_each(|op| fix.cut_lag(graph, *op as usize, LagCut::Excess));
        }
    }
    fix
}
