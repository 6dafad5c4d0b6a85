//! What a benchmark of one TensorRT engine shows. Its costs are those of one inference.

use super::{FoundHint, Hint};
use crate::base::{CountAndTime, Duration, Span, ratio, words};
use crate::catalog::is_tensorrt_reformat;
use crate::causes::{Confidence, GRAPH_TIPS, Mark, Tip, caveat, copy_bound, dla_serialized};
use crate::inputs::Analysis;
use crate::trace::{Engine, Inference, Trace};

/// The enqueue is the limit when it takes this share of the compute time, which then includes waiting for it.
const ENQUEUE_SHARE: f64 = 0.8;
const MAX_LAYERS: usize = 6;

/// Adds one part of each inference to the table, and points at that of one from mid-run.
fn show(trace: &Trace, part: fn(&Inference) -> Span, label: &str, typical: Duration, hint: &mut Hint) {
    let Some(middle) = trace.inferences.get(trace.inferences.len() / 2) else {
        return hint.wording.fact(format!("the typical {label}"), "", CountAndTime { count: 1, time: typical });
    };
    hint.wording.fact(label, "", trace.inferences.iter().map(|one| part(one).len()).collect());
    if let Some(range) = trace.ranges.iter().find(|range| range.span == part(middle)) {
        hint.wording.show(Mark::on_thread(range.thread, range.span, label), None);
    }
}

pub fn slow_enqueue(run: &Analysis) -> FoundHint {
    let benchmark = run.benchmark?;
    let engine = run.trace.engine.as_ref();
    let enqueue = benchmark.enqueue?;
    let compute = benchmark.compute?;
    // An enqueue may wait for the DLA's tasks.
    if ratio(enqueue, compute) < ENQUEUE_SHARE || engine.is_some_and(Engine::is_for_dla) {
        return None;
    }
    let mut hint = Hint::new("Enqueueing is the limit, not the GPU", enqueue, Confidence::Medium);
    let enqueueing = words::time(enqueue);
    let computing = words::time(compute);
    hint.wording.say(format!("Enqueueing an inference takes {enqueueing}, and its compute {computing}."));
    show(run.trace, |one| one.enqueue, "enqueue", enqueue, &mut hint);
    let waits = "a layer waits for the GPU inside the enqueue, as plugins, loops and shapes that depend on data do";
    if engine.is_some_and(|engine| engine.uses_graph) {
        hint.wording.title = Some("Enqueueing takes as long as computing, even with a CUDA graph".into());
        hint.doubt(format!("A graph takes microseconds to launch, so either its capture failed or {waits}."));
        return hint
            .advising([Tip::new("Look in the log for a failed capture, and take such layers out of the engine.")]);
    }
    if engine.is_some_and(|engine| engine.failed_capture) {
        hint.wording.say(format!("The log says that capturing a CUDA graph failed, so probably {waits}."));
        return hint.advising([Tip::new("Take such layers out of the engine, or give them fixed shapes.")]);
    }
    hint.wording.say("So the GPU waits for the host's launches (inferred).");
    hint.wording.say(format!("The times look the same if {waits}; a CUDA graph then fails to capture."));
    if engine.is_some() {
        hint.wording.say("So they do under --dumpProfile with no --separateProfileRun.");
    }
    hint.advising(
        [Tip::new("Replay the launches as a CUDA graph, or use a larger batch.").with(caveat::GRAPH)]
            .into_iter()
            .chain(GRAPH_TIPS),
    )
}

pub fn copy_bound_inference(run: &Analysis) -> FoundHint {
    let benchmark = run.benchmark?;
    let copying = benchmark.copying()?;
    let compute = benchmark.compute?;
    if copying <= compute {
        return None;
    }
    let mut hint = Hint::new("Copies take longer than the inference itself", copying, Confidence::Medium);
    let ways = match (benchmark.upload, benchmark.download) {
        (Some(upload), Some(download)) => {
            format!("{} to upload and {} to download", words::time(upload), words::time(download))
        }
        _ => format!("{} to copy", words::time(copying)),
    };
    hint.wording.say(format!("An inference takes {ways}, and {} to compute.", words::time(compute)));
    if benchmark.upload.max(benchmark.download) > Some(compute) {
        hint.wording.say("trtexec already pins its buffers and overlaps the copies, so the link sets its throughput.");
    } else if benchmark.upload.is_some() {
        hint.wording
            .say("Each way can overlap the compute of another inference, so they cost latency, not throughput.");
    }
    if benchmark.download > benchmark.upload {
        show(run.trace, |one| one.download, "copy out", benchmark.download?, &mut hint);
    } else {
        show(run.trace, |one| one.upload, "copy in", benchmark.upload.unwrap_or(copying), &mut hint);
    }
    hint.advising([Tip::new(copy_bound::FEWER_BYTES), Tip::new(copy_bound::IN_AN_ENGINE)])
}

pub fn dla_fallback(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    let engine = run.trace.engine.as_ref()?;
    let fallen = engine.fallback_layers.iter().filter(|layer| !is_tensorrt_reformat(trace.recorded(**layer)));
    let names: Vec<String> = fallen.map(|layer| words::cut(trace.shown(*layer), 48)).collect();
    if names.is_empty() || run.totals.dla_tasks.count > 0 {
        return None;
    }
    let cost = run.benchmark.and_then(|benchmark| benchmark.compute).unwrap_or_default();
    let (title, confidence, how) = match engine.dla_pieces {
        Some(0) => ("No layer runs on the DLA", Confidence::Medium, "The DLA was asked for, but the whole engine runs on the GPU.".to_owned()),
        Some(1) => (
            "Some layers fall back from the DLA to the GPU",
            Confidence::Low,
            "The DLA runs the rest in one piece, so the hand-overs are few. They cost most when other work holds the GPU.".to_owned(),
        ),
        Some(pieces) => (
            "The DLA and the GPU take turns",
            Confidence::Medium,
            format!("They split the DLA's work into {} pieces, and between any two an inference queues for the GPU.", words::number(pieces)),
        ),
        None => (
            "Some layers fall back from the DLA to the GPU",
            Confidence::Low,
            "Each run of them in mid-network splits the DLA's work. The log's \"Layers Running on DLA\" says into how many pieces.".to_owned(),
        ),
    };
    let mut hint = Hint::new(title, cost, confidence);
    let verb = if names.len() == 1 { "falls" } else { "fall" };
    hint.wording.say(format!(
        "{} {verb} back to the GPU: {}.",
        words::count(names.len(), "layer"),
        words::list(&names, MAX_LAYERS)
    ));
    hint.wording.say(how);
    if engine.dla_pieces == Some(1) {
        return hint.advising([Tip::new("If the GPU must stay free, do those layers' work outside the engine.")]);
    }
    hint.advising([Tip::new(dla_serialized::REPLACE_LAYERS)])
}
