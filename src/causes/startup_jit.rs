//! The driver compiles PTX at start-up.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Page, Phase, Price};
use crate::analysis::Analysis;
use crate::trace::*;

pub const CAUSE: Cause = Cause {
    code: "startup-jit",
    phase: Phase::Startup,
    general: false,
    find,
    page: Page {
        title: "The driver compiles your kernels at start-up",
        what: "The program, or a library in it, holds no machine code for this GPU, only PTX. The driver compiles that \
               when the code is loaded. The time lands in whichever call comes first, often cudaStreamCreateWithFlags \
               or cudaFree, and those calls are innocent.",
        recognised: "Only on proof: the profiler recorded the driver's compiler at work, or the driver opened its PTX \
                     compiler inside a long load. The saving is the time of those calls. Without proof, a long first \
                     call is reported as first-use, with this cause as a suspect.",
        cure: "Build for the GPU's architecture, and install libraries that were built for it. Where that is not \
               possible, keep the driver's cache large, writable and persistent, so that only the first run pays.",
        language: "sh",
        before: "nvcc -arch=compute_50 app.cu                      # PTX only",
        after: "nvcc -gencode arch=compute_87,code=sm_87 app.cu   # machine code for an Orin",
    },
};

/// Some drivers open the compiler while they create a context, and compile nothing. That takes under a second.
const LONG_FOR_OTHER_CALLS: Nanos = SECOND;
/// The compiler is opened once. A later load this long is taken to use it too.
const LONG_LATER_LOAD: Nanos = 100 * MILLI;

/// The calls in which the driver compiled, each with the time that it spent on that.
pub fn compiles(run: &Analysis) -> Instances {
    let (trace, chains) = (run.trace, &run.graph.chains);
    let records = |kind| trace.overheads.iter().filter(move |row| row.kind == kind);
    let compiling: Cover = records(OverheadKind::Compiler).map(|row| row.span).collect();
    let opened: Vec<&Overhead> = records(OverheadKind::CompilerLoaded).collect();
    if compiling.total() == 0 && opened.is_empty() {
        return [].into_iter().collect();
    }
    let compile_time = |step: usize| {
        let (span, thread) = (chains.steps.span[step], chains.steps.thread[step]);
        let own = span.len() - run.graph.pauses.overhead.within(span);
        let mut earlier = opened.iter().filter(|row| {
            row.span.start <= span.end
                && row.thread.is_none_or(|other| trace.process_of(other) == trace.process_of(thread))
        });
        let opens_here =
            earlier.clone().any(|row| span.contains(row.span.start) && row.thread.is_none_or(|other| other == thread));
        match chains.steps.kind[step] {
            _ if compiling.total() > 0 => compiling.within(run.graph.own_span(step)),
            CallKind::Load if opens_here || own > LONG_LATER_LOAD && earlier.next().is_some() => own,
            _ if opens_here && own > LONG_FOR_OTHER_CALLS => own,
            _ => 0,
        }
    };
    let slow = (0..chains.steps.len()).filter(|step| run.graph.own[*step] > MILLI);
    slow.map(|step| Instance::of_call(run, step, compile_time(step))).filter(|call| call.time > 0).collect()
}

/// The flags that build for this GPU.
pub fn architecture_flags(run: &Analysis) -> Option<(u32, u32, String)> {
    let used = run.trace.ops.stream.first().map(|stream| run.trace.streams[stream.index()].device);
    let gpus = &run.trace.platform.gpus;
    let (major, minor) = used.and_then(|device| gpus.get(&device)).or(gpus.values().next())?.capability;
    (major > 0).then(|| (major, minor, format!("-gencode arch=compute_{major}{minor},code=sm_{major}{minor}")))
}

/// Puts the usual false lead to rest.
pub fn maxwell_is_normal(run: &Analysis) -> Option<String> {
    let has_maxwell = run.tables.ops.iter().any(|entry| run.trace.text(entry.name).contains("maxwell_"));
    let generation = architecture_flags(run).map(|(major, ..)| major);
    (has_maxwell && generation.is_none_or(|major| major == 6)).then(|| {
        "Kernels named maxwell_* are normal on a Pascal GPU such as the TX2's: they are no sign of a wrong build."
            .to_owned()
    })
}

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, chains) = (run.trace, &run.graph.chains);
    let calls = compiles(run);
    let longest = calls.list.iter().max_by_key(|call| call.time)?;
    let is_measured = trace.overheads.iter().any(|row| row.kind == OverheadKind::Compiler);
    let proof = if is_measured {
        "the driver's compiler is recorded at work there"
    } else {
        "the driver opened its PTX compiler (libnvidia-ptxjitcompiler) there"
    };
    let mut evidence = vec![format!(
        "{} took {} on {}, and {proof}.",
        calls.calls(trace, ""),
        words::time(calls.total().time),
        calls.who(trace)
    )];
    let trigger = chains.next(longest.step).filter(|next| {
        chains.steps.kind[longest.step] == CallKind::Load
            && chains.gap(*next).len() < MILLI
            && chains.steps.kind[*next] != CallKind::Load
    });
    evidence.extend(trigger.map(|next| {
        format!("The load came just before {}, which a timer in the program would blame.", run.graph.call_name(next))
    }));
    evidence.extend(maxwell_is_normal(run));
    let (build, torch) = match architecture_flags(run) {
        Some((major, minor, flags)) => (
            format!(
                "Build the program and its CUDA libraries for this GPU: nvcc {flags} (CMake: -DCMAKE_CUDA_ARCHITECTURES={major}{minor})."
            ),
            format!("install a build for this GPU, and build extensions with TORCH_CUDA_ARCH_LIST={major}.{minor}."),
        ),
        None => (
            "Build the program and its CUDA libraries for this GPU: nvcc -arch=native.".to_owned(),
            "install a build whose torch.cuda.get_arch_list() has this GPU.".to_owned(),
        ),
    };
    let by_software = [
        (Software::PyTorch, &*torch),
        (Software::TensorFlow, "use a build whose TF_CUDA_COMPUTE_CAPABILITIES lists this GPU."),
        (Software::TensorRt, "rebuild the plugins, and the engine, on this GPU."),
    ];
    let mut advice = advice(run, &build, &by_software);
    advice.push("Until then, set CUDA_CACHE_MAXSIZE=4294967296 and keep CUDA_CACHE_PATH writable, so that only the first run pays.".into());
    // Threads that wait for the same compilation do not make it longer.
    let spans: Cover = calls.list.iter().map(|call| chains.steps.span[call.step]).collect();
    Some(Candidate {
        confidence: Confidence::High,
        facts: calls.facts(trace, |call| format!("compiling PTX in {call}")),
        price: Price::Known(calls.total().time.min(spans.total())),
        example: alone(call_mark(run, longest.step, "compiles PTX")),
        evidence,
        advice,
        ..Candidate::default()
    })
}
