//! Kernels are too short to hide the cost of launching them. With many threads it may be `launch-contention`.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Page, Phase, Price};
use crate::analysis::stats::{Sum, median};
use crate::analysis::{Analysis, Fix, LagCut, StepCut};
use crate::trace::*;

pub const CAUSE: Cause = Cause {
    code: "launch-bound",
    phase: Phase::Steady,
    general: true,
    find,
    page: Page {
        title: "Your kernels are too short to hide their launches",
        what: "Each launch costs the host several microseconds, and a framework adds tens more. When kernels are shorter \
               than that, the GPU finishes each before the next arrives, and a faster GPU changes nothing.",
        recognised: "Bursts of launches that find their stream empty. The replay turns each burst into a CUDA graph: \
                     after its first launch, the calls, the short gaps between them and the short start delays go. \
                     From trtexec's times: enqueueing takes about as long as computing.",
        cure: "Capture the sequence in a CUDA graph and replay it, fuse the kernels, or give each more work with a larger batch.",
        language: "cpp",
        before: "for (auto& layer : layers) layer.launch(stream);   // for every request",
        after: "cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);   // once\nfor (auto& layer : layers) layer.launch(stream);\ncudaStreamEndCapture(stream, &graph);\ncudaGraphInstantiate(&exec, graph);\ncudaGraphLaunch(exec, stream);                                 // for every request",
    },
};

/// Launches are the limit only if at least this share of them find the GPU waiting.
const STARVED_SHARE: f64 = 0.1;
/// They contend when more than this share of their time is excess beside other threads' launches.
const CONTENDED_SHARE: f64 = 0.5;
/// trtexec's enqueue is the limit when it takes this share of the compute time, which then includes waiting for it.
const ENQUEUE_SHARE: f64 = 0.8;

pub const BY_SOFTWARE: [(Software, &str); 3] = [
    (
        Software::PyTorch,
        "use torch.compile(model, mode=\"reduce-overhead\"), or capture the step with torch.cuda.graph.",
    ),
    (Software::TensorFlow, "wrap the step in tf.function(jit_compile=True), so that XLA fuses it."),
    (Software::TensorRt, "capture the enqueue call in a CUDA graph (try it with trtexec --useCudaGraph)."),
];

/// The launches that a graph would replace.
pub struct Bursts {
    pub steps: Vec<usize>,
    /// Their own time, and the gaps before them.
    pub calls: Sum,
    pub gaps: Nanos,
    /// The excess of those that overlap another thread's launch.
    pub contended: Nanos,
    /// Those that found their stream empty.
    starved: usize,
}

impl Bursts {
    pub fn new(run: &Analysis) -> Self {
        let (graph, chains) = (&run.graph, &run.graph.chains);
        let is_captured = |step: usize| match chains.steps.kind[step] {
            CallKind::EventRecord | CallKind::StreamWaitEvent => true,
            CallKind::Launch | CallKind::Memset => chains.first_op(step).is_some(),
            CallKind::CopyAsync => chains.first_op(step).is_some_and(|op| !run.trace.op_shape(op).pageable),
            _ => false,
        };
        let follows = |step: &usize| {
            let is_prompt =
                graph.pause(*step).is_none_or(|pause| pause.cpu() <= graph.pace.short_gap && pause.block.is_none());
            is_captured(*step) && is_prompt && chains.previous(*step).is_some_and(is_captured)
        };
        // A launch that the driver's lock held up belongs to that cause.
        let steps: Vec<usize> =
            run.phases.steady_steps().filter(follows).filter(|step| run.blocked_time(*step) == 0).collect();
        let mut bursts =
            Self { calls: Sum { count: steps.len(), time: 0 }, gaps: 0, contended: 0, starved: 0, steps: Vec::new() };
        for &step in &steps {
            bursts.calls.time += graph.own[step];
            bursts.gaps += graph.pause(step).map_or(chains.gap(step).len(), |pause| pause.cpu());
            bursts.starved +=
                usize::from(chains.first_op(step).is_some_and(|op| graph.issued(op) > graph.unblocked(op)));
        }
        if bursts.is_limit(run) {
            let crowded = crowded(run);
            bursts.contended =
                steps.iter().map(|step| graph.excess(*step).min(crowded.within(graph.own_span(*step)))).sum();
        }
        Self { steps, ..bursts }
    }

    pub fn is_limit(&self, run: &Analysis) -> bool {
        self.starved as f64 > STARVED_SHARE * self.calls.count as f64
            && is_worth_a_replay(run, self.calls.time + self.gaps)
    }

    pub fn is_contention(&self) -> bool {
        ratio(self.contended, self.calls.time) > CONTENDED_SHARE
    }

    pub fn price(&self, run: &Analysis) -> Price {
        let (graph, mut fix) = (&run.graph, Fix::default());
        for &step in &self.steps {
            fix.cut(graph, step, StepCut::Own);
            fix.cut(graph, step, StepCut::Cpu);
            // A longer delay has a reason that the graph does not hold, and a CUDA graph would not remove.
            let short = graph
                .chains
                .ops_of(step)
                .iter()
                .map(|op| *op as usize)
                .filter(|op| graph.lag[*op] <= graph.pace.short_lag);
            short.for_each(|op| fix.cut_lag(graph, op, LagCut::All));
        }
        Price::Replay(fix)
    }

    /// The usual length of the launched kernels.
    pub fn kernel_time(&self, run: &Analysis) -> Nanos {
        median(self.sample().filter_map(|step| run.graph.chains.first_op(step)).map(|op| run.trace.ops.span[op].len()))
    }

    pub fn sample(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().copied().step_by(self.steps.len() / 10_000 + 1)
    }

    pub fn instances(&self, run: &Analysis) -> Instances {
        self.steps.iter().map(|step| Instance::of_call(run, *step, run.graph.own[*step])).collect()
    }
}

/// The time in which two or more threads of a process were launching.
fn crowded(run: &Analysis) -> Cover {
    let steps = &run.graph.chains.steps;
    let mut busy_until = rustc_hash::FxHashMap::default();
    let launches =
        run.graph.chains.by_start.iter().map(|step| steps.get(*step as usize)).filter(|step| step.kind.is_launch());
    let overlaps = launches.map(|step| {
        let until = busy_until.entry(run.trace.process_of(step.thread)).or_insert(Nanos::MIN);
        Span::new(step.span.start, step.span.end.min(std::mem::replace(until, step.span.end.max(*until))))
    });
    overlaps.collect()
}

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, chains) = (run.trace, &run.graph.chains);
    if !run.is_replayable() {
        return from_trtexec(run);
    }
    let bursts = Some(Bursts::new(run)).filter(|bursts| bursts.is_limit(run) && !bursts.is_contention())?;
    let launches = bursts.instances(run);
    let each = |time: Nanos| words::time(time / bursts.calls.count as Nanos);
    let run_from = |from: usize| {
        bursts.steps[from..]
            .iter()
            .zip(0..12)
            .take_while(|(step, offset)| **step == bursts.steps[from] + offset)
            .count()
    };
    let middle = (bursts.steps.len() / 2..bursts.steps.len()).take(100).max_by_key(|from| run_from(*from))?;
    let burst = run_from(middle);
    let span = chains.steps.span[bursts.steps[middle]].hull(chains.steps.span[bursts.steps[middle + burst - 1]]);
    Some(Candidate {
        evidence: vec![format!(
            "A typical kernel runs for {}, but issuing one takes {} in the call and {} of host code. {} made {} like that.",
            words::time(bursts.kernel_time(run)),
            each(bursts.calls.time),
            each(bursts.gaps),
            capital(&launches.who(trace)),
            words::count(bursts.calls.count, "launch")
        )],
        facts: [
            launches.facts(trace, str::to_owned),
            vec![fact(
                "host code between launches".into(),
                launches.who(trace),
                Sum { time: bursts.gaps, ..bursts.calls },
            )],
        ]
        .concat(),
        advice: advice(
            run,
            "Capture each request's launches in a CUDA graph and replay it, or fuse the kernels, or use a larger batch.",
            &BY_SOFTWARE,
        ),
        price: bursts.price(run),
        example: alone(on_thread(
            chains.steps.thread[bursts.steps[middle]],
            span,
            &format!("issuing {}", words::count(burst, "kernel")),
        )),
        ..Candidate::default()
    })
}

fn from_trtexec(run: &Analysis) -> Option<Candidate> {
    let inferences = &run.trace.inferences;
    let (enqueue, compute) = (
        median(inferences.iter().map(|one| one.enqueue.len())),
        median(inferences.iter().map(|one| one.compute.len())),
    );
    let middle = inferences.get(inferences.len() / 2).filter(|_| ratio(enqueue, compute) >= ENQUEUE_SHARE)?;
    let lane = run.trace.ranges.iter().find(|range| range.span == middle.enqueue);
    Some(Candidate {
        title: Some("Enqueueing is the limit, not the GPU".into()),
        confidence: Confidence::Medium,
        evidence: vec![format!(
            "Enqueueing an inference takes {}, and its compute {}, so the GPU waits for the host's launches (inferred).",
            words::time(enqueue),
            words::time(compute)
        )],
        facts: vec![fact(
            "enqueue".into(),
            String::new(),
            Sum { count: inferences.len(), time: inferences.iter().map(|one| one.enqueue.len()).sum() },
        )],
        advice: advice(run, "Replay the launches as a CUDA graph, or use a larger batch.", &BY_SOFTWARE),
        example: lane.and_then(|range| alone(on_thread(range.thread, range.span, "enqueue"))),
        ..Candidate::default()
    })
}
