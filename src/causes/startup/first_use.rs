//! One-time work hides in an innocent call or in the first iteration.

use super::compiling::{compiles, maxwell_is_normal};
use crate::base::{CountAndTime, Duration, Instant, Span, SpanSet, median, ratio, secs, words};
use crate::catalog::{CallKind, Software, is_data_loading};
use crate::causes::{
    Cause, CauseFlags, Code, Confidence, Detect, Evidence, Instance, Instances, ManualPage, Mark, Price, Recurrence,
    Suspect, Tip, When, Wording, advise, capital, detect,
};
use crate::inputs::Analysis;
use crate::inputs::summary::CallRow;
use crate::locate::{BlamedSpan, BlamedSpans};
use crate::phases::Iteration;
use crate::timeline::HostCallId;
use crate::trace::Trace;

pub const CAUSE: Cause = Cause {
    code: "first-use",
    phase: Recurrence::Startup,
    flags: CauseFlags::ORDINARY,
    detect: detect::<StartUpWork>,
    page: ManualPage {
        title: "One-time start-up work hides in your first calls",
        what: "CUDA and its libraries set themselves up lazily: the context, cuDNN and cuBLAS, their kernels, and \
               autotuning. Whichever call comes first pays, so a profile blames cudaStreamCreateWithFlags, cudaFree or \
               cudaMemGetInfo, and the first inference takes seconds.",
        recognised: "Loads, slow calls before the first kernel, slow first launches, and long early calls that wait for \
                     nothing and do not come back. The profiler's own overhead is split off. From timestamps alone: a \
                     first iteration far longer than the rest.",
        cure: "It is paid once for each process. Run one warm-up inference that changes no state before the first real \
               one, keep the process alive, and leave the first iteration out of benchmarks. On CUDA 11.7 to 12.1, \
               CUDA_MODULE_LOADING=LAZY loads only the kernels that are used, but can hang kernels that wait for each \
               other; later versions load lazily anyway.",
        language: "cpp",
        before: "serve(first_request);   // takes 10 s",
        after: "infer(dummy_input);     // at start-up\nserve(first_request);   // takes 30 ms",
    },
};

/// Creating a context takes up to a second on a Jetson. A longer call is named, and may be compiling.
const LONG_CALL: Duration = secs(1);
/// A first iteration counts when it is this many times the median.
const SLOW_FIRST: i64 = 3;
/// The profiler's part of a call is mentioned from this share on.
const NOTABLE_OVERHEAD: f64 = 0.05;

enum StartUpWork {
    Traced(Traced),
    /// From a summary: the calls that have a part which is paid once.
    LoneCalls(Vec<CallRow>),
    FirstIteration {
        first: Iteration,
        others: Duration,
        /// The log puts most of it down to loading data.
        is_loading: bool,
    },
}

struct Traced {
    /// Each with its own time, less any that it spent compiling.
    calls: Instances,
    longest: Instance,
    /// All the one-time work, less compiling and the profiler's overhead.
    saving: Duration,
    /// The host time between the calls.
    on_host: Duration,
}

impl Detect for StartUpWork {
    fn detect(run: &Analysis) -> Option<Self> {
        if run.trace.calls.is_empty() { from_summary(run).or_else(|| from_iterations(run)) } else { from_calls(run) }
    }
}

impl Evidence for StartUpWork {
    fn price(&self, _: &Analysis) -> Price {
        Price::Known(match self {
            Self::Traced(traced) => traced.saving.or_zero(),
            Self::LoneCalls(calls) => calls.iter().map(|call| call.once).sum(),
            Self::FirstIteration { first, others, .. } => first.span.len() - *others,
        })
    }

    fn confidence(&self, run: &Analysis) -> Confidence {
        match self {
            Self::Traced(_) if run.trace.ops.is_empty() => Confidence::Low,
            Self::Traced(_) => Confidence::High,
            Self::LoneCalls(_) | Self::FirstIteration { .. } => Confidence::Medium,
        }
    }

    fn suspect(&self, run: &Analysis) -> Option<Suspect> {
        if !self.may_be_compiling() {
            return None;
        }
        let check = advise(jit_checks(), run.trace).join(" ");
        Some(Suspect { code: Code::StartupJit, check })
    }

    fn blamed(&self, run: &Analysis) -> BlamedSpans {
        match self {
            Self::Traced(_) => {
                let blamed = run.phases.first_uses.iter().flat_map(|event| {
                    let call = BlamedSpan::call(run, event.call, run.graph.self_time(event.call));
                    [BlamedSpan::stretch(call.thread, Span::new(event.span.start, call.span.start)), call]
                });
                blamed.collect()
            }
            Self::LoneCalls(_) => BlamedSpans::default(),
            Self::FirstIteration { first, .. } => {
                first.thread.map(|thread| BlamedSpan::stretch(thread, first.span)).into_iter().collect()
            }
        }
    }

    fn wording(&self, run: &Analysis) -> Wording {
        let mut wording = match self {
            Self::Traced(traced) => traced_wording(run, traced),
            Self::LoneCalls(calls) => lone_calls_wording(run.trace, calls),
            Self::FirstIteration { first, others, is_loading } => first_iteration_wording(*first, *others, *is_loading),
        };
        if self.may_be_compiling() {
            wording.evidence.extend(maxwell_is_normal(run));
        }
        wording
    }

    fn tips(&self, _: &Analysis) -> Vec<Tip> {
        vec![
            Tip::new(
                "Run one warm-up pass that changes no state at start-up, and keep the process alive: this is paid \
                 once, not for each request.",
            ),
            Tip::new(
                "CUDA_MODULE_LOADING=LAZY shortens it for code built with CUDA 11.7 or later, but can hang kernels \
                 that wait for each other.",
            )
            .when(When::Driver(11, 7))
            .unless(When::Driver(12, 2)),
            Tip::of(
                Software::PyTorch,
                "run one dummy batch of each input shape first, in eval() and with no optimizer step, so that the \
                 model learns nothing from it. With changing shapes, set torch.backends.cudnn.benchmark = False.",
            ),
            Tip::of(
                Software::Jax,
                "set jax_compilation_cache_dir, and jax_persistent_cache_min_compile_time_secs to 0, for later runs.",
            ),
            Tip::of(
                Software::TensorFlow,
                "run one dummy batch first, with training=False. TF_CUDNN_USE_AUTOTUNE=0 skips the autotuning.",
            ),
            Tip::of(
                Software::TensorRt,
                "enqueue once after creating the context. An engine built without the cuDNN and cuBLAS tactic sources \
                 loads neither, but a plugin may need them.",
            ),
        ]
    }
}

impl StartUpWork {
    fn may_be_compiling(&self) -> bool {
        match self {
            Self::Traced(traced) => traced.longest.time >= LONG_CALL,
            Self::LoneCalls(calls) => calls.iter().any(|call| call.once >= LONG_CALL),
            Self::FirstIteration { first, others, is_loading } => {
                first.span.len() - *others >= LONG_CALL && !is_loading
            }
        }
    }
}

fn jit_checks() -> Vec<Tip> {
    vec![
        Tip::new("The driver may be compiling PTX (JIT); this input has no proof either way."),
        Tip::new(
            "To settle it, run once with CUDA_DISABLE_PTX_JIT=1: if the program then fails to load its kernels, it was \
             compiling,",
        )
        .when(When::Driver(11, 2)),
        Tip::new(
            "To settle it, move ~/.nv/ComputeCache away and run once: if the folder comes back with megabytes in it, the \
             program was being compiled,",
        )
        .unless(When::Driver(11, 2)),
        Tip::new("and needs a build with {gencode}.").when(When::GpuKnown),
        Tip::new("and needs a build for this GPU (nvcc -arch=sm_NN).").unless(When::GpuKnown),
    ]
}

fn from_calls(run: &Analysis) -> Option<StartUpWork> {
    let graph = &run.graph;
    let events = &run.phases.first_uses;
    let compiled = compiles(run);
    let compiling = |call_id: HostCallId| match compiled.list.binary_search_by_key(&call_id, |call| call.call) {
        Ok(at) => compiled.list[at].time,
        Err(_) => Duration::ZERO,
    };
    let calls = events
        .iter()
        .map(|event| Instance::in_call(run, event.call, graph.self_time(event.call) - compiling(event.call)));
    let calls: Instances = calls.filter(|call| call.time.is_positive()).collect();
    let paid: SpanSet = events.iter().map(|event| event.span).chain(run.phases.warm_ups.iter().copied()).collect();
    let in_calls: SpanSet = events.iter().map(|event| graph.self_span(event.call)).collect();
    Some(StartUpWork::Traced(Traced {
        longest: calls.longest()?,
        saving: paid.total() - paid.shared_with(&run.gaps.overhead) - compiled.total.time,
        on_host: paid.total() - in_calls.total(),
        calls,
    }))
}

fn from_summary(run: &Analysis) -> Option<StartUpWork> {
    let calls: Vec<CallRow> =
        run.summary.as_ref()?.calls.iter().filter(|call| call.once.is_positive()).copied().collect();
    if calls.is_empty() { None } else { Some(StartUpWork::LoneCalls(calls)) }
}

fn from_iterations(run: &Analysis) -> Option<StartUpWork> {
    let iterations = run.iterations.as_ref()?;
    let first = iterations.list[0];
    // A later series of a log may be a faster run, which makes no warm-up of this one.
    let end = run.trace.first_series.map_or(Instant::MAX, |length| run.run.start + length);
    let in_series = iterations.list[1..].iter().filter(|other| other.span.start < end);
    let others = median(in_series.map(|other| other.span.len()));
    let others = if others.is_positive() { others } else { median(iterations.lengths().skip(1)) };
    let is_slow = run.trace.ops.is_empty() && first.span.len() > SLOW_FIRST * others;
    let loads =
        run.trace.ranges.iter().filter(|range| range.user_timed && is_data_loading(run.trace.recorded(range.name)));
    let is_loading = loads.take(1).any(|range| 2 * range.span.overlap(first.span) > first.span.len());
    if is_slow { Some(StartUpWork::FirstIteration { first, others, is_loading }) } else { None }
}

fn traced_wording(run: &Analysis, traced: &Traced) -> Wording {
    let graph = &run.graph;
    let events = &run.phases.first_uses;
    let mut wording = Wording::default();
    if 2 * traced.on_host > traced.saving
        && let Some(lead) = events.iter().max_by_key(|event| event.span.len())
    {
        let loads = events.iter().filter(|event| graph.kind(event.call) == CallKind::Load).count();
        wording.say(format!(
            "The warm-up took {}, with {}: the host opens libraries and tries out kernels between them (inferred).",
            words::time(traced.saving),
            words::count(loads, "load")
        ));
        wording.fact(
            "host time between those calls",
            traced.calls.who(run.trace),
            CountAndTime { count: loads, time: traced.on_host },
        );
        let label = format!("host work ending in {}", graph.call_name(lead.call));
        wording.show(Mark::on_thread(graph.host.caller(lead.call), lead.span, &label), None);
    } else {
        wording.show(Mark::of_call(run, traced.longest.call, "sets up"), None);
    }
    let mut named: Vec<&Instance> =
        traced.calls.list.iter().filter(|call| call.time >= LONG_CALL || call.call == traced.longest.call).collect();
    named.sort_by_key(|call| -call.time);
    let named: Vec<String> = named.into_iter().map(|call| describe_call(run, call)).collect();
    wording.say(format!(
        "{}. No GPU work was waited for: the call that comes first pays for setting up.",
        words::list(&named, 12)
    ));
    traced.calls.tabulate(run.trace, &mut wording, |call| format!("one-time work in {call}"));
    wording
}

fn describe_call(run: &Analysis, call: &Instance) -> String {
    let took = format!("{} took {}", run.graph.call_name(call.call), words::time(call.time));
    let overhead = run.gaps.overhead.within(run.graph.self_span(call.call));
    if ratio(overhead, call.time) > NOTABLE_OVERHEAD {
        format!("{took} ({} of it the profiler's own overhead)", words::time(overhead))
    } else {
        took
    }
}

fn lone_calls_wording(trace: &Trace, calls: &[CallRow]) -> Wording {
    let mut wording = Wording::default();
    let mut named = Vec::new();
    for CallRow { entry, kind, once } in calls {
        let name = trace.shown(entry.name);
        let time = words::time(*once);
        if *kind == CallKind::Load && entry.count > 1 {
            named.push(format!("{} of {name} took {time}", words::count(entry.count, "call")));
            wording.fact(name, "", entry.sum());
        } else {
            named.push(format!("one call of {name} took {time}"));
            wording.fact(format!("the longest {name}"), "", CountAndTime { count: 1, time: *once });
        }
    }
    wording.say(format!(
        "{}. A summary has no order, but a lone slow call that waits for nothing is set-up (inferred).",
        capital(&words::list(&named, 6))
    ));
    if calls.iter().any(|call| call.kind == CallKind::Allocate && trace.recorded(call.entry.name).contains("Host")) {
        wording.say("Pinning host memory also takes time by the gigabyte, so a smaller buffer may shorten it.");
    }
    wording
}

fn first_iteration_wording(first: Iteration, others: Duration, is_loading: bool) -> Wording {
    let mut wording = Wording { title: Some("The first iteration pays for start-up".into()), ..Wording::default() };
    wording.say(format!(
        "The first iteration took {}, and the rest {} each. {}",
        words::time(first.span.len()),
        words::time(others),
        if is_loading { "Most of it went to loading the first data." } else { "Timestamps cannot show what it did." }
    ));
    wording.fact(
        "the first iteration, over the median",
        "",
        CountAndTime { count: 1, time: first.span.len() - others },
    );
    if let Some(thread) = first.thread {
        wording.show(Mark::on_thread(thread, first.span, "first iteration"), None);
    }
    wording
}
