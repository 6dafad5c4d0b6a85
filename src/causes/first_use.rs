//! One-time work hides in an innocent call or in the first iteration.

use super::evidence::*;
use super::startup_jit::{architecture_flags, compiles, maxwell_is_normal};
use super::{Candidate, Cause, Confidence, Page, Phase, Price};
use crate::analysis::stats::{Sum, median};
use crate::analysis::{Analysis, Entry};
use crate::trace::*;

pub const CAUSE: Cause = Cause {
    code: "first-use",
    phase: Phase::Startup,
    general: false,
    find,
    page: Page {
        title: "One-time start-up work hides in your first calls",
        what: "CUDA and its libraries set themselves up lazily: the context, cuDNN and cuBLAS, their kernels, and \
               autotuning. Whichever call comes first pays, so a profile blames cudaStreamCreateWithFlags, cudaFree or \
               cudaMemGetInfo, and the first inference takes seconds.",
        recognised: "Loads, slow calls before the first kernel, slow first launches, and long early calls that wait for \
                     nothing and do not come back. The profiler's own overhead is split off. From timestamps alone: a \
                     first iteration far longer than the rest.",
        cure: "It is paid once for each process. Run one warm-up inference before the first real one, keep the process \
               alive, and leave the first iteration out of benchmarks. CUDA_MODULE_LOADING=LAZY (CUDA 11.7 on) loads \
               only the kernels that are used.",
        language: "cpp",
        before: "serve(first_request);   // takes 10 s",
        after: "infer(dummy_input);     // at start-up\nserve(first_request);   // takes 30 ms",
    },
};

/// Creating a context takes up to a second on a Jetson. A longer call is named, and may be compiling.
const LONG_CALL: Nanos = SECOND;
/// A first iteration counts when it is this many times the median.
const SLOW_FIRST: Nanos = 3;

fn find(run: &Analysis) -> Option<Candidate> {
    let (mut candidate, longest) = from_calls(run).or_else(|| from_summary(run)).or_else(|| from_iterations(run))?;
    candidate.advice = advice(
        run,
        "Run one warm-up pass at start-up and keep the process alive: this is paid once, not for each request. CUDA_MODULE_LOADING=LAZY (CUDA 11.7 on) shortens it.",
        &[
            (
                Software::PyTorch,
                "run one dummy batch of each input shape first. With changing shapes, set torch.backends.cudnn.benchmark = False.",
            ),
            (Software::TensorFlow, "run one dummy batch first. TF_CUDNN_USE_AUTOTUNE=0 skips the autotuning."),
            (
                Software::TensorRt,
                "enqueue once after creating the context. An engine built without the cuDNN and cuBLAS tactic sources loads neither.",
            ),
        ],
    );
    if longest >= LONG_CALL {
        let flags = architecture_flags(run).map_or("-arch=native".to_owned(), |(.., flags)| flags);
        let check = format!(
            "The driver may be compiling PTX (JIT); this input has no proof either way. To settle it, run once with CUDA_DISABLE_PTX_JIT=1: \
             if the program then fails to load its kernels, it was compiling, and needs a build with {flags}."
        );
        candidate.suspect = Some(("startup-jit", check));
        candidate.evidence.extend(maxwell_is_normal(run));
    }
    Some(candidate)
}

/// The candidate, and its longest single call.
fn from_calls(run: &Analysis) -> Option<(Candidate, Nanos)> {
    let (trace, graph) = (run.trace, &run.graph);
    let compiled = compiles(run);
    let compiling = |step: usize| {
        compiled.list.binary_search_by_key(&step, |call| call.step).map_or(0, |at| compiled.list[at].time)
    };
    let events = &run.phases.first_uses;
    let calls: Instances = events
        .iter()
        .map(|event| Instance::of_call(run, event.step, graph.own[event.step] - compiling(event.step)))
        .filter(|call| call.time > 0)
        .collect();
    let longest = *calls.list.iter().max_by_key(|call| call.time)?;
    let paid: Cover = events.iter().map(|event| event.span).chain(run.phases.warm_ups.iter().copied()).collect();
    let overhead = paid.shared_with(&graph.pauses.overhead);
    let saving = paid.total() - overhead - compiled.total().time;

    let mut named: Vec<&Instance> =
        calls.list.iter().filter(|call| call.time >= LONG_CALL || call.step == longest.step).collect();
    named.sort_by_key(|call| -call.time);
    let describe = |call: &&Instance| {
        let overhead = graph.pauses.overhead.within(graph.own_span(call.step));
        let split = if 20 * overhead > call.time {
            format!(" ({} of it the profiler's own overhead)", words::time(overhead))
        } else {
            String::new()
        };
        format!("{} took {}{split}", graph.call_name(call.step), words::time(call.time))
    };
    let mut evidence = vec![format!(
        "{}. No GPU work was waited for: the call that comes first pays for setting up.",
        words::list(&named.iter().map(describe).collect::<Vec<_>>(), 12)
    )];
    let on_host = paid.total() - events.iter().map(|event| graph.own_span(event.step)).collect::<Cover>().total();
    let mut example = alone(call_mark(run, longest.step, "sets up"));
    let mut facts = calls.facts(trace, |call| format!("one-time work in {call}"));
    if 2 * on_host > saving {
        let loads = events.iter().filter(|event| graph.chains.steps.kind[event.step] == CallKind::Load).count();
        evidence.insert(
            0,
            format!(
                "The warm-up took {}, with {}: the host opens libraries and tries out kernels between them (inferred).",
                words::time(saving),
                words::count(loads, "load")
            ),
        );
        facts.insert(
            0,
            fact("host time between those calls".into(), calls.who(trace), Sum { count: loads, time: on_host }),
        );
        let lead = events.iter().max_by_key(|event| event.span.len())?;
        example = alone(on_thread(
            graph.chains.steps.thread[lead.step],
            lead.span,
            &format!("host work ending in {}", graph.call_name(lead.step)),
        ));
    }
    let confidence = if trace.ops.is_empty() { Confidence::Low } else { Confidence::High };
    Some((
        Candidate { confidence, evidence, facts, example, price: Price::Known(saving.max(0)), ..Candidate::default() },
        longest.time,
    ))
}

fn from_summary(run: &Analysis) -> Option<(Candidate, Nanos)> {
    let trace = run.trace;
    let gpu_time = run.totals.busy;
    let waits = |kind: CallKind| kind.is_sync() || matches!(kind, CallKind::Copy | CallKind::CopyAsync);
    let waited = run.tables.calls.iter().filter(|entry| waits(CallKind::of(trace.text(entry.name))));
    let unawaited = waited.fold(gpu_time, |left, entry| left.saturating_sub(entry.total));
    // One call stands out if it is most of a name's total, and too long to have waited for the GPU.
    let one_off = |entry: &Entry| {
        let (max, kind) =
            (entry.max.unwrap_or(entry.total / entry.count.max(1) as Nanos), CallKind::of(trace.text(entry.name)));
        // A free waits for whatever GPU work nothing else has waited for.
        let may_wait = waits(kind) || kind == CallKind::Free && unawaited > max / 2;
        let stands_out =
            max >= 100 * MILLI && 4 * max >= entry.total && (!may_wait || max > 2 * gpu_time && gpu_time > 0);
        (stands_out && !matches!(kind, CallKind::Unload | CallKind::Destroy)).then_some((*entry, max))
    };
    let calls: Vec<(Entry, Nanos)> =
        run.tables.calls.iter().filter(|_| trace.calls.is_empty()).filter_map(one_off).collect();
    let longest = calls.iter().map(|(_, max)| *max).max()?;
    let describe =
        |(entry, max): &(Entry, Nanos)| format!("one call of {} took {}", trace.text(entry.name), words::time(*max));
    let evidence = format!(
        "{}. A summary has no order, but a lone slow call that waits for nothing is set-up (inferred).",
        capital(&words::list(&calls.iter().map(describe).collect::<Vec<_>>(), 6))
    );
    let facts = calls
        .iter()
        .map(|(entry, max)| {
            fact(format!("the longest {}", trace.text(entry.name)), String::new(), Sum { count: 1, time: *max })
        })
        .collect();
    let price = Price::Known(calls.iter().map(|(_, max)| max).sum());
    Some((
        Candidate { confidence: Confidence::Medium, evidence: vec![evidence], facts, price, ..Candidate::default() },
        longest,
    ))
}

fn from_iterations(run: &Analysis) -> Option<(Candidate, Nanos)> {
    let iterations = run.iterations.as_ref().filter(|_| run.trace.calls.is_empty() && run.trace.ops.is_empty())?;
    let (first, rest) = (iterations.list[0], median(iterations.lengths().skip(1)));
    let excess = Some(first.span.len() - rest).filter(|_| first.span.len() > SLOW_FIRST * rest)?;
    let candidate = Candidate {
        title: Some("The first iteration pays for start-up".into()),
        confidence: Confidence::Medium,
        evidence: vec![format!(
            "The first iteration took {}, and the rest {} each. Timestamps cannot show what it did.",
            words::time(first.span.len()),
            words::time(rest)
        )],
        facts: vec![fact("the first iteration, over the median".into(), String::new(), Sum { count: 1, time: excess })],
        price: Price::Known(excess),
        example: first.thread.and_then(|thread| alone(on_thread(thread, first.span, "first iteration"))),
        ..Candidate::default()
    };
    Some((candidate, excess))
}
