//! The driver compiles PTX at start-up.

use super::compiling::{compiles, maxwell_is_normal};
use crate::base::{Duration, SpanSet, millis, words};
use crate::catalog::{CallKind, Software};
use crate::causes::{
    Cause, CauseFlags, Detector, Evidence, Instance, Instances, ManualPage, Mark, Tip, When, Wording, in_phase,
};
use crate::locate::Blame;
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::Fix;
use crate::trace::OverheadKind;

pub const CAUSE: Cause = Cause {
    code: "startup-jit",
    flags: CauseFlags::empty(),
    detectors: &[Detector::Phase(PhaseKind::SetUp, in_phase::<StartupJit>)],
    page: ManualPage {
        title: "The driver compiles your kernels at start-up",
        what: "The program, or a library in it, holds no machine code for this GPU, only PTX. The driver compiles that \
               when the code is loaded. The time lands in whichever call comes first, often cudaStreamCreateWithFlags \
               or cudaFree, and those calls are innocent.",
        recognised: "Only on proof: the profiler recorded the driver's compiler at work, or the driver opened its PTX \
                     compiler inside a long load. The saving is the time of those calls. Without proof, a long first \
                     call is reported as first-use, with this cause as a suspect.",
        cure: "Add the GPU's architecture to the build, and install libraries that were built for it. Keep the other \
               targets and the PTX, or the program stops running on other GPUs. Where that is not possible, keep the \
               driver's cache large, writable and persistent, so that only the first run pays.",
        language: "sh",
        before: "nvcc -arch=compute_75 app.cu   # PTX only",
        after: "nvcc -arch=compute_75 -gencode arch=compute_87,code=sm_87 app.cu   # and machine code for an Orin",
    },
};

/// A call that follows a load within this time is named as the one that made the runtime load. A guess.
const TRIGGERED_WITHIN: Duration = millis(1);

struct StartupJit {
    calls: Instances,
    longest: Instance,
}

impl Evidence for StartupJit {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let calls = compiles(phase);
        Some(Self { longest: calls.longest()?, calls })
    }

    /// The saving is at most the calls' wall time, since several threads may wait for the same compilation.
    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        let in_calls: SpanSet = self.calls.calls().map(|call| phase.graph.span(call)).collect();
        let saving = self.calls.total.time.min(in_calls.total());
        Some(Fix::of_start_up(in_calls, saving).with_avoidable(saving))
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        self.calls.blame_calls(phase).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let PhaseView { trace, graph, .. } = *phase;
        let Self { calls, longest } = self;
        let proof = if trace.overheads.iter().any(|row| row.kind == OverheadKind::Compiler) {
            "the driver's compiler is recorded at work there"
        } else {
            "the driver opened its PTX compiler (libnvidia-ptxjitcompiler) there"
        };
        let time = words::time(calls.total.time);
        wording.say(format!("{} took {time} on {}, and {proof}.", calls.call_names(trace), calls.who(trace)));
        if graph.kind(longest.call) == CallKind::Load
            && let Some(next) = graph.host.next(longest.call)
            && graph.kind(next) != CallKind::Load
            && graph.host.gap(next).len() < TRIGGERED_WITHIN
        {
            let name = graph.call_name(next);
            wording.say(format!("The load came just before {name}, which a timer in the program would blame."));
        }
        wording.evidence.extend(maxwell_is_normal(trace));
        calls.tabulate(trace, wording, |call| format!("compiling PTX in {call}"));
        wording.show(Mark::of_call(phase, longest.call, "compiles PTX"), None);
    }

    fn advice(&self, _: &PhaseView) -> Vec<Tip> {
        vec![
            Tip::new(
                "build for this GPU",
                "Build the program and its CUDA libraries for this GPU too: add {gencode} to nvcc's flags (CMake 3.18 \
                 on: add {sm} to CMAKE_CUDA_ARCHITECTURES). The toolkit must be new enough to know it.",
            )
            .when(When::GpuKnown),
            Tip::new(
                "build for this GPU",
                "Build the program and its CUDA libraries for this GPU too: add -gencode arch=compute_NN,code=sm_NN to \
                 nvcc's flags, with its compute capability.",
            )
            .unless(When::GpuKnown),
            Tip::note_for(
                Software::PyTorch,
                "install a build for this GPU, and build extensions with {capability} added to TORCH_CUDA_ARCH_LIST.",
            )
            .when(When::GpuKnown),
            Tip::note_for(Software::PyTorch, "install a build whose torch.cuda.get_arch_list() has this GPU.")
                .unless(When::GpuKnown),
            Tip::note_for(Software::TensorFlow, "use a build that was made for this GPU."),
            Tip::note_for(Software::TensorRt, "rebuild the plugins, and the engine, on this GPU."),
            Tip::note(
                "Until then, set CUDA_CACHE_MAXSIZE=4294967296 and keep CUDA_CACHE_PATH writable, so that only \
                 the first run pays.",
            ),
        ]
    }
}
