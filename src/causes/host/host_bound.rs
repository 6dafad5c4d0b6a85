//! The GPU waits while the launching thread computes.

use super::surroundings::Surroundings;
use crate::base::{CountAndTime, Duration, Span, SpanSet, fraction, ratio, words};
use crate::catalog::{Software, is_inline_loader};
use crate::causes::{
    Cause, CauseFlags, Confidence, Detect, Doing, Evidence, Gauge, Instance, Instances, ManualPage, Mark, Price,
    Recurrence, Suspect, Tip, Wording, amount, capital, caveat, detect, from_samples, hints, is_dispatch,
    longest_stretch, python_gil,
};
use crate::inputs::Analysis;
use crate::locate::BlamedSpans;
use crate::timeline::{CallCut, Fix};
use crate::trace::{BoardSample, Captured, Trace};

pub const CAUSE: Cause = Cause {
    code: "host-bound",
    phase: Recurrence::Steady,
    flags: CauseFlags::GENERAL,
    detect: |run| {
        if run.sampled.is_some() {
            from_samples(run, Doing::Computing)
        } else {
            detect::<HostBound>(run).or_else(|| hints::inline_loader(run)).or_else(|| hints::outside_cuda(run))
        }
    },
    page: ManualPage {
        title: "The GPU waits for your CPU code",
        what: "Between its CUDA calls the launching thread decodes, resizes, post-processes or logs, and meanwhile the \
               GPU has nothing to do. GPU load stays low, and a faster model changes little.",
        recognised: "Gaps on a launching thread that are longer than making a call needs, and that no wait explains. Without \
                     OS or scheduler rows it means only that the thread was elsewhere. From Python samples alone: the \
                     thread runs while the GPU's load is low. From tegrastats: one core is saturated while the GPU idles. \
                     From a summary: a repeated range far outlasts the calls and the GPU's work.",
        cure: "Move that work to other threads or to the GPU, make it cheaper, or overlap it with the GPU's work on \
               the previous request. Give each item a buffer of its own, and keep their order if it matters.",
        language: "cpp",
        before: "for (auto& frame : frames) {\n    preprocess(frame);\n    infer(frame);\n}",
        after: "// a worker thread preprocesses into `ready`, each frame in a buffer of its own\n\
                while (ready.pop(frame)) infer(frame);",
    },
};

pub const GIVE_WORKERS: &str = "Give the DataLoader workers (num_workers of about the number of cores), with \
                                pin_memory=True, and persistent_workers=True unless you change the dataset between \
                                epochs. The dataset must not use CUDA.";

/// Fewer gaps are no sign of a loop by themselves.
const MIN_GAPS: usize = 5;
const NOTABLY_PREEMPTED: f64 = 0.2;
const SATURATED_CORE: f64 = 0.9;
const IDLE_GPU: f64 = 0.3;
/// The share of a board's samples that must show both.
const MAX_SAMPLES: f64 = 0.4;

enum HostBound {
    Gaps {
        gaps: Instances,
        typical: Instance,
    },
    /// From a board's log: this many samples have a saturated core and an idle GPU.
    Starved {
        samples: usize,
        longest: Span,
    },
}

impl Detect for HostBound {
    fn detect(run: &Analysis) -> Option<Self> {
        if !run.is_replayable() {
            return from_board(&run.trace.board.samples);
        }
        let graph = &run.graph;
        let is_dispatch = is_dispatch(run);
        let long = run.feeding_gaps().filter(|gap| {
            gap.cpu() > graph.latency.short_gap && !graph.host.is_first(gap.call) && !is_dispatch(gap.call)
        });
        let gaps: Instances = long.map(|gap| Instance::in_gap(run, gap.call, None, gap.cpu())).collect();
        let gaps = gaps.if_worth_a_replay(run)?;
        Some(Self::Gaps { typical: gaps.typical()?, gaps })
    }
}

impl Evidence for HostBound {
    fn price(&self, _: &Analysis) -> Price {
        match self {
            Self::Gaps { gaps, .. } => Price::Replay(Fix::cutting(CallCut::CPU, gaps.calls())),
            Self::Starved { .. } => Price::Unknown,
        }
    }

    fn confidence(&self, run: &Analysis) -> Confidence {
        match self {
            Self::Gaps { gaps, .. } if !may_be_once(run, gaps) => Confidence::recorded_if(sees_waits(run.trace)),
            _ => Confidence::Low,
        }
    }

    fn suspect(&self, run: &Analysis) -> Option<Suspect> {
        let Self::Gaps { gaps, .. } = self else { return None };
        python_gil::suspect_in(run, gaps)
    }

    fn blamed(&self, run: &Analysis) -> BlamedSpans {
        match self {
            Self::Gaps { gaps, .. } => gaps.blame_gaps(run).flat_map(|gap| gap.between_waits(run.trace)).collect(),
            Self::Starved { .. } => BlamedSpans::default(),
        }
    }

    fn wording(&self, run: &Analysis) -> Wording {
        match self {
            Self::Gaps { gaps, typical } => gaps_wording(run, gaps, *typical),
            Self::Starved { samples, longest } => starved_wording(run, *samples, *longest),
        }
    }

    fn tips(&self, run: &Analysis) -> Vec<Tip> {
        let Self::Gaps { gaps, typical } = self else {
            return vec![Tip::new(
                "Record a trace to see which code it is; then move that work to {workers} or to the GPU.",
            )];
        };
        if loads_inline(run, gaps) {
            return vec![Tip::new(GIVE_WORKERS).with(caveat::LOADER_WORKERS)];
        }
        let around = Surroundings::of(run, gaps, *typical);
        if around.occasional.is_some() {
            let mut tips = vec![Tip::new(
                "Do that work less often, or hand a copy of its data to {workers} and let the loop go on.",
            )];
            if around.downloaded_before.is_some() {
                tips.push(Tip::of(
                    Software::PyTorch,
                    "if it is torch.save, copy the state with .to(\"cpu\", copy=True), write that copy in the \
                     background, and wait for the write before the program ends.",
                ));
            }
            return tips;
        }
        let general = Tip::new(
            "Move that work to {workers} or to the GPU, or do it for the next request while the GPU runs this one.",
        );
        if !around.prepare_input() || !run.has_loop() {
            return vec![general];
        }
        vec![
            general,
            Tip::of(
                Software::PyTorch,
                "preprocess in DataLoader workers (raise num_workers), or on the GPU, where torchvision's and \
                 torchaudio's transforms run too, with slightly different results.",
            )
            .with(caveat::LOADER_WORKERS),
            Tip::of(Software::Jax, "prepare batches in worker processes, and jax.device_put the next one ahead.")
                .with(caveat::JAX_PUT),
            Tip::of(
                Software::TensorFlow,
                "preprocess with tf.data: .map(..., num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE).",
            ),
            Tip::of(
                Software::TensorRt,
                "resize and normalise on the GPU, and build NMS into the engine. Resizers differ, so check your \
                 accuracy.",
            ),
        ]
    }
}

fn sees_waits(trace: &Trace) -> bool {
    trace.captured.intersects(Captured::OS_CALLS | Captured::SCHEDULER | Captured::THREAD_STATES)
}

fn may_be_once(run: &Analysis, gaps: &Instances) -> bool {
    run.iterations.is_none() && gaps.list.len() < MIN_GAPS
}

fn from_board(all: &[BoardSample]) -> Option<HostBound> {
    let starves = |sample: &BoardSample| {
        sample.gpu_load.is_some_and(|load| load <= IDLE_GPU)
            && sample.busiest_core().is_some_and(|load| load >= SATURATED_CORE)
    };
    let samples = all.iter().filter(|sample| starves(sample)).count();
    let longest = longest_stretch(all, starves)?;
    if fraction(samples, all.len()) >= MAX_SAMPLES { Some(HostBound::Starved { samples, longest }) } else { None }
}

/// Most of the gaps' time is in a DataLoader that has no workers.
fn loads_inline(run: &Analysis, gaps: &Instances) -> bool {
    let trace = run.trace;
    let loaders = trace.ranges.iter().filter(|range| is_inline_loader(trace.recorded(range.name)));
    let loading: SpanSet = loaders.map(|range| range.span).collect();
    2 * gaps.calls().map(|call| loading.within(run.graph.host.gap(call))).sum::<Duration>() > gaps.total.time
}

fn gaps_wording(run: &Analysis, gaps: &Instances, typical: Instance) -> Wording {
    let trace = run.trace;
    let who = gaps.who(run.trace);
    let mut wording = Wording::default();
    wording.say(format!(
        "{} spent {} outside CUDA, {}, and the GPU worked for {} of the loop.",
        capital(&who),
        amount(gaps.total, "gap"),
        gaps.how_long(),
        words::percent(run.busy_share())
    ));
    let is_loader = loads_inline(run, gaps);
    if is_loader {
        wording.say("Most of that is in a DataLoader with no workers, which makes each batch on this thread.");
    } else {
        Surroundings::of(run, gaps, typical).describe(&mut wording);
    }
    let preempted: Duration = gaps.calls().filter_map(|call| run.gaps.before(call)).map(|gap| gap.preempted).sum();
    if ratio(preempted, gaps.total.time) > NOTABLY_PREEMPTED {
        wording.say(format!(
            "For {} of that it was off the CPU in no known wait: other programs or threads may be taking its core.",
            words::time(preempted)
        ));
    }
    wording.fact("between CUDA calls", &who, gaps.total);
    let sees_pythons_waits = trace.stacks.has_timed_functions();
    if !sees_waits(trace) && !sees_pythons_waits && !is_loader {
        wording.title = Some("The GPU waits while your thread is busy elsewhere".into());
        wording.say(
            "No OS calls were recorded, so this says only that the thread was elsewhere: it may have been \
             waiting for input or a lock.",
        );
    }
    if may_be_once(run, gaps) {
        wording.say("Nothing in the trace repeats, so this may be one-time work. Record more iterations to tell.");
    }
    wording.show(Mark::on_thread(typical.thread, run.graph.host.gap(typical.call), "host code"), None);
    wording
}

fn starved_wording(run: &Analysis, samples: usize, longest: Span) -> Wording {
    let share = fraction(samples, run.trace.board.samples.len());
    let label = "a core saturated, the GPU idle";
    let mut wording = Wording { title: Some("The GPU seems to wait for CPU code".into()), ..Wording::default() };
    wording.say(format!(
        "In {} of the samples one core is saturated while the GPU's load is under {}. tegrastats cannot \
             show whether that core feeds the GPU.",
        words::percent(share),
        words::percent(IDLE_GPU)
    ));
    wording.fact(label, "", CountAndTime { count: samples, time: run.run.len().scaled(share) });
    wording.show(Mark::on_board(Gauge::CpuLoad, longest, label), None);
    wording
}
