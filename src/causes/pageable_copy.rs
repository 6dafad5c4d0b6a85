//! Copies go through pageable memory.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Page, Phase, Price};
use crate::analysis::stats::{Sum, quantile};
use crate::analysis::{Analysis, Fix, LagCut, StepCut};
use crate::trace::*;

pub const CAUSE: Cause = Cause {
    code: "pageable-copy",
    phase: Phase::Steady,
    general: false,
    find,
    page: Page {
        title: "Your copies go through pageable memory",
        what: "The GPU can only reach pinned host memory. A copy from malloc or a std::vector is staged through a pinned \
               buffer by the CPU: it is several times slower, and even an Async call blocks until that is done.",
        recognised: "Copies of 64 KiB or more whose host side is pageable. The replay runs them at the pinned rate and \
                     lets uploads return at once. That rate comes from the trace's own pinned copies, or else is assumed \
                     from the GPU's generation.",
        cure: "Allocate the host buffers once with cudaMallocHost, or register them with cudaHostRegister, and copy with cudaMemcpyAsync.",
        language: "cpp",
        before: "std::vector<float> input(n);\ncudaMemcpyAsync(device, input.data(), bytes, cudaMemcpyHostToDevice, stream);",
        after: "float* input;\ncudaMallocHost(&input, bytes);   // once\ncudaMemcpyAsync(device, input, bytes, cudaMemcpyHostToDevice, stream);",
    },
};

/// A smaller copy travels with its command, and pinning would not speed it up.
const LEAST_BYTES: u64 = 64 << 10;
/// A smaller copy's time says more about latency than about the link's rate.
const LEAST_BYTES_FOR_RATE: u64 = 1 << 20;
const COPY_LATENCY: Nanos = 2 * MICRO;

/// A large copy to or from pageable memory.
pub fn is_staged(trace: &Trace, op: usize) -> bool {
    let shape = trace.op_shape(op);
    matches!(trace.ops.kind[op], OpKind::Upload | OpKind::Download) && shape.pageable && shape.bytes >= LEAST_BYTES
}

/// In GB/s, which is bytes for each nanosecond: what the link of a GPU's generation gives pinned copies.
fn assumed_rate(trace: &Trace, device: u32) -> f64 {
    let gpu = trace.platform.gpus.get(&device);
    match gpu.map_or((0, 0), |gpu| gpu.capability) {
        _ if gpu.is_some_and(Gpu::is_jetson) => [(5, 5.0), (6, 15.0), (7, 25.0)]
            .iter()
            .find(|(major, _)| gpu.is_some_and(|gpu| gpu.capability.0 <= *major))
            .map_or(25.0, |(_, rate)| *rate),
        (9.., _) => 52.0,
        (8, _) => 24.0,
        (0, _) if trace.platform.sources.contains(&Source::Nsys) => 24.0,
        _ => 12.0,
    }
}

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, graph, ops) = (run.trace, &run.graph, &run.trace.ops);
    let is_steady = |op: usize| {
        row(graph.chains.launcher[op])
            .map_or(ops.span[op].start >= run.phases.window.start, |step| run.phases.is_steady(step))
    };
    let copies: Vec<usize> =
        (0..ops.len()).filter(|op| ops.kind[*op].is_copy() && is_staged(trace, *op) && is_steady(*op)).collect();
    let first = *copies.first()?;
    let calls: Instances = copies
        .iter()
        .filter_map(|op| row(graph.chains.launcher[*op]))
        .map(|step| Instance::of_call(run, step, graph.chains.steps.span[step].len()))
        .collect();
    let moved = Sum { count: copies.len(), time: copies.iter().map(|op| ops.span[*op].len()).sum() };
    if !is_worth_a_replay(run, moved.time.max(calls.total().time)) {
        return None;
    }
    let measured = |kind: Option<OpKind>| {
        let is_pinned = |op: &usize| {
            matches!(ops.kind[*op], OpKind::Upload | OpKind::Download)
                && kind.is_none_or(|kind| ops.kind[*op] == kind)
                && !trace.op_shape(*op).pageable
        };
        let rates = (0..ops.len())
            .filter(is_pinned)
            .filter(|op| trace.op_shape(*op).bytes >= LEAST_BYTES_FOR_RATE)
            .map(|op| (1e3 * trace.op_shape(op).bytes as f64 / ops.span[op].len().max(1) as f64) as Nanos);
        Some(quantile(rates, 0.75) as f64 / 1e3).filter(|rate| *rate > 0.0)
    };
    let (any, assumed) = (measured(None), assumed_rate(trace, trace.op_stream(first).device));
    let [up, down] = [OpKind::Upload, OpKind::Download]
        .map(|kind| any.and_then(|_| measured(Some(kind))).or(any).unwrap_or(assumed));
    let rate = |op: usize| if ops.kind[op] == OpKind::Upload { up } else { down };
    let pinned = |op: usize| {
        (COPY_LATENCY + (trace.op_shape(op).bytes as f64 / rate(op)).min(DAY as f64) as Nanos).min(ops.span[op].len())
    };

    let mut fix = Fix::default();
    for &op in &copies {
        fix.work.push((op as u32, pinned(op)));
        fix.cut_lag(graph, op, LagCut::Excess);
        if let Some(step) = row(graph.chains.launcher[op]) {
            // A blocking download is waited for because its result is needed.
            let returns = ops.kind[op] == OpKind::Upload || graph.chains.steps.kind[step] == CallKind::CopyAsync;
            fix.cut(graph, step, if returns { StepCut::Waits } else { StepCut::Brisk });
        }
    }
    let bytes = copies.iter().fold(0u64, |all, op| all.saturating_add(trace.op_shape(*op).bytes));
    let source = if any.is_some() { "as this trace's own pinned copies do" } else { "assumed for this kind of GPU" };
    let mut evidence = vec![format!(
        "{} of about {} each moved at {:.1} GB/s and took {}. Pinned, they would reach {:.0} GB/s ({source}).",
        words::count(copies.len(), "pageable copy"),
        words::bytes(bytes / copies.len() as u64),
        bytes as f64 / moved.time.max(1) as f64,
        words::time(moved.time),
        rate(first)
    )];
    evidence.extend(calls.typical().map(|_| {
        format!(
            "{} sat in {} for {} meanwhile.",
            capital(&calls.who(trace)),
            calls.calls(trace, ""),
            words::time(calls.total().time)
        )
    }));
    let typical = calls.typical().and_then(|call| graph.chains.first_op(call.step)).unwrap_or(copies[copies.len() / 2]);
    Some(Candidate {
        confidence: if any.is_some() { Confidence::High } else { Confidence::Medium },
        facts: [
            vec![fact("pageable copies".into(), streams(trace, copies.iter().map(|op| ops.stream[*op])), moved)],
            calls.facts(trace, |call| format!("blocked in {call}")),
        ]
        .concat(),
        advice: advice(
            run,
            "Allocate the host buffers once with cudaMallocHost (or cudaHostRegister them), and copy with cudaMemcpyAsync.",
            &[
                (
                    Software::PyTorch,
                    "use pin_memory=True (or a reused .pin_memory() tensor) and .to(device, non_blocking=True).",
                ),
                (Software::TensorFlow, "feed through tf.data with prefetch_to_device, not from NumPy arrays."),
                (Software::TensorRt, "use page-locked input and output buffers (pycuda: pagelocked_empty)."),
            ],
        ),
        // With no calls there is nothing to replay, and the copies' own gain is all that can be counted.
        price: if run.is_replayable() {
            Price::Replay(fix)
        } else {
            Price::Known(moved.time - copies.iter().map(|op| pinned(*op)).sum::<Nanos>())
        },
        example: alone(on_stream(
            run,
            typical,
            ops.span[typical],
            &format!("pageable copy of {}", words::bytes(trace.op_shape(typical).bytes)),
        )),
        evidence,
        ..Candidate::default()
    })
}
