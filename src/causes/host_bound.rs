//! The GPU waits while the launching thread computes.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Mark, Page, Phase, Place, Price, python_gil};
use crate::analysis::stats::{Sum, Tally};
use crate::analysis::{Analysis, Fix, StepCut};
use crate::trace::*;

pub const CAUSE: Cause = Cause {
    code: "host-bound",
    phase: Phase::Steady,
    general: true,
    find,
    page: Page {
        title: "The GPU waits for your CPU code",
        what: "Between its CUDA calls the launching thread decodes, resizes, post-processes or logs, and meanwhile the \
               GPU has nothing to do. GPU load stays low, and a faster model changes little.",
        recognised: "Gaps on a launching thread that are longer than making a call needs, and that no wait explains. NVTX \
                     ranges and CPU samples say where the time goes. Without OS or scheduler rows it means only that the \
                     thread was elsewhere. From tegrastats: one core is saturated while the GPU idles.",
        cure: "Move that work to other threads or to the GPU, make it cheaper, or overlap it with the GPU's work on the previous request.",
        language: "cpp",
        before: "for (auto& frame : frames) {\n    preprocess(frame);\n    infer(frame);\n}",
        after: "// worker threads preprocess into `ready`\nwhile (ready.pop(frame)) infer(frame);",
    },
};

/// Fewer gaps are no sign of a loop by themselves.
const FEWEST_GAPS: usize = 5;
const SATURATED_CORE: f64 = 0.9;
const IDLE_GPU: f64 = 0.3;
/// The share of a board's samples that must show both.
const MOST_SAMPLES: f64 = 0.4;

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, graph) = (run.trace, &run.graph);
    if !run.is_replayable() {
        return from_board(run);
    }
    let pauses = run.feeding_pauses().filter(|(_, pause)| {
        pause.cpu() > graph.pace.short_gap && graph.chains.previous(pause.step as usize).is_some()
    });
    let gaps: Instances = pauses.map(|(_, pause)| Instance::of_call(run, pause.step as usize, pause.cpu())).collect();
    if !is_worth_a_replay(run, gaps.total().time) {
        return None;
    }
    let mut fix = Fix::default();
    gaps.list.iter().for_each(|gap| fix.cut(graph, gap.step, StepCut::Cpu));
    let typical = gaps.typical()?;
    let sees_waits = trace.captured.os_calls || trace.captured.scheduler;
    let mut evidence = vec![format!(
        "{} spent {} outside CUDA, typically {} at a time, and the GPU worked for {} of the loop.",
        capital(&gaps.who(trace)),
        amount(gaps.total(), "gap"),
        words::time(typical.time),
        words::percent(run.busy_share())
    )];
    let mut facts = vec![fact("between CUDA calls".into(), gaps.who(trace), gaps.total())];

    let (ranges, functions) = (in_ranges(run, &gaps), in_functions(run, &gaps));
    let top = |tally: &Tally<Name>| {
        tally.ranked().into_iter().take(3).filter(|(_, sum)| 20 * sum.time > gaps.total().time).collect::<Vec<_>>()
    };
    let listed = |tally: &Tally<Name>| {
        words::list(
            &top(tally)
                .iter()
                .map(|(name, sum)| format!("\"{}\" ({})", words::cut(trace.text(*name), 60), words::time(sum.time)))
                .collect::<Vec<_>>(),
            3,
        )
    };
    for (tally, sentence, noun) in
        [(&ranges, "The time is in the ranges", "range"), (&functions, "CPU samples put it in", "sampled in")]
    {
        evidence.extend((!top(tally).is_empty()).then(|| format!("{sentence} {}.", listed(tally))));
        facts.extend(
            top(tally)
                .into_iter()
                .map(|(name, sum)| fact(format!("{noun} {}", words::cut(trace.text(name), 60)), gaps.who(trace), sum)),
        );
    }
    if facts.len() == 1 {
        evidence.push(
            "The trace does not say where: add NVTX ranges, or record with `nsys profile --sample=process-tree`."
                .into(),
        );
    }
    if !sees_waits {
        evidence.push("No OS calls were recorded, so this says only that the thread was elsewhere: it may have been waiting for input or a lock.".into());
    }
    let most = [top(&ranges), top(&functions)].into_iter().flatten().find(|(_, sum)| 2 * sum.time > gaps.total().time);
    let label = most.map_or("host code".to_owned(), |(name, _)| {
        format!("host code, mostly {}", words::cut(&trace.short(name), 30))
    });
    let may_be_once = run.iterations.is_none() && gaps.list.len() < FEWEST_GAPS;
    evidence.extend(
        may_be_once.then(|| {
            "Nothing in the trace repeats, so this may be one-time work. Record more iterations to tell.".into()
        }),
    );
    // nvprof does not always say what the program was.
    let may_be_python =
        trace.platform.may_be_python() || trace.platform.sources.contains(&Source::Nvprof) && trace.threads.len() > 1;
    Some(Candidate {
        title: (!sees_waits).then(|| "The GPU waits while your thread is busy elsewhere".into()),
        confidence: match (may_be_once, sees_waits) {
            (true, _) => Confidence::Low,
            (_, false) => Confidence::Medium,
            _ => Confidence::High,
        },
        advice: advice(
            run,
            "Move that work to other threads or to the GPU, or do it for the next request while the GPU runs this one.",
            &[
                (
                    Software::PyTorch,
                    "preprocess in DataLoader workers (num_workers > 0), or on the GPU with torchvision.transforms.v2.",
                ),
                (
                    Software::TensorFlow,
                    "preprocess with tf.data: .map(..., num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE).",
                ),
                (Software::TensorRt, "resize and normalise on the GPU, and build NMS into the engine."),
            ],
        ),
        price: Price::Replay(fix),
        example: alone(on_thread(typical.thread, graph.pause(typical.step)?.span, &label)),
        suspect: (!trace.captured.os_calls && may_be_python).then(|| ("python-gil", python_gil::CHECK.into())),
        evidence,
        facts,
        ..Candidate::default()
    })
}

/// The gaps' time by the innermost range that holds it.
fn in_ranges(run: &Analysis, gaps: &Instances) -> Tally<Name> {
    let mut tally = Tally::default();
    for (gap, pause) in gaps.list.iter().filter_map(|gap| Some((gap, run.graph.pause(gap.step)?))) {
        let mut ranges: Vec<Range> = ranges_around(run.trace, gap.thread, pause.span).collect();
        ranges.reverse();
        // Outermost first: each range takes its time from the one that encloses it.
        let (mut open, mut times): (Vec<usize>, Vec<Nanos>) =
            (Vec::new(), ranges.iter().map(|range| range.span.overlap(pause.span)).collect());
        for (index, range) in ranges.iter().enumerate() {
            while open.pop_if(|outer| ranges[*outer].span.end < range.span.end).is_some() {}
            open.last().into_iter().for_each(|outer| times[*outer] -= range.span.overlap(pause.span));
            open.push(index);
        }
        let share = ratio(gap.time, pause.span.len());
        ranges
            .iter()
            .zip(times)
            .filter(|(_, time)| *time > 0)
            .for_each(|(range, time)| tally.add(range.name, scaled(time, share)));
    }
    tally
}

/// The gaps' time by the function that their CPU samples fall in.
fn in_functions(run: &Analysis, gaps: &Instances) -> Tally<Name> {
    let samples = &run.trace.samples;
    let inside = |gap: &Instance| {
        let (rows, span) = (rows_of(&samples.thread, gap.thread), run.graph.chains.gap(gap.step));
        let times = &samples.span[rows.clone()];
        &samples.name[rows.start + times.partition_point(|sample| sample.start < span.start)
            ..rows.start + times.partition_point(|sample| sample.start <= span.end)]
    };
    let each = gaps.total().time / gaps.list.iter().map(|gap| inside(gap).len() as Nanos).sum::<Nanos>().max(1);
    gaps.list.iter().flat_map(inside).map(|name| (*name, each)).collect()
}

fn from_board(run: &Analysis) -> Option<Candidate> {
    let samples = &run.trace.board.samples;
    let starves = |sample: &BoardSample| {
        sample.gpu_load.is_some_and(|load| load <= IDLE_GPU)
            && sample.busiest_core().is_some_and(|load| load >= SATURATED_CORE)
    };
    let count = samples.iter().filter(|sample| starves(sample)).count();
    let longest = samples
        .chunk_by(|a, b| starves(a) == starves(b))
        .filter(|stretch| starves(&stretch[0]))
        .max_by_key(|stretch| stretch.len())?;
    let span = Span::new(longest[0].time, longest[longest.len() - 1].time);
    let share = count as f64 / samples.len() as f64;
    (share >= MOST_SAMPLES).then(|| Candidate {
        title: Some("The GPU seems to wait for CPU code".into()),
        confidence: Confidence::Low,
        evidence: vec![format!("In {} of the samples one core is saturated while the GPU's load is under {}. tegrastats cannot show whether that core feeds the GPU.", words::percent(share), words::percent(IDLE_GPU))],
        facts: vec![fact("a core saturated, the GPU idle".into(), String::new(), Sum { count, time: scaled(run.run.len(), share) })],
        advice: vec!["Record a trace to see which code it is; then move that work to other threads or to the GPU.".into()],
        example: alone(Mark { place: Place::Board, span, label: "a core saturated, the GPU idle".into() }),
        ..Candidate::default()
    })
}
