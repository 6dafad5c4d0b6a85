//! The compiling that a run pays for once, and the caches that would spare the next run.

use crate::base::{Duration, Span, SpanSet, words};
use crate::catalog::Compiler;
use crate::causes::{Instances, Tip};
use crate::phases::{PhaseKind, PhaseView};

/// A cache is said to keep nearly all of a compiler's work from this share of it. A guess.
const NEARLY_ALL: f64 = 0.9;

pub struct FirstCompiles {
    /// When compilers ran, less what `recompile` and `startup-jit` count.
    pub spans: SpanSet,
    /// The time in `spans` that a cache would spare the next run.
    pub cacheable: Duration,
    /// The compiler that ran longest.
    pub compiler: Option<Compiler>,
}

impl FirstCompiles {
    /// `in_driver` holds the calls in which the driver compiled PTX.
    pub fn find(phase: &PhaseView, in_driver: &Instances) -> Self {
        let compiling = &phase.timeline.compiling;
        let loops = phase.tree.of_kind(phase.timeline, PhaseKind::Loop);
        let recompiling = loops.filter_map(|in_loop| recompiling_stretch(&in_loop));
        let counted: SpanSet = in_driver.calls().map(|call| phase.graph.span(call)).chain(recompiling).collect();
        let spans = counted.uncovered(compiling.spans.spans().iter().copied());
        let cacheable = counted.uncovered(compiling.cacheable.spans().iter().copied());
        Self { cacheable: cacheable.total(), compiler: compiling.main_compiler(spans.spans().iter().copied()), spans }
    }

    pub fn in_words(&self, phase: &PhaseView) -> String {
        let compilers = phase.timeline.compiling.compilers(self.spans.spans().iter().copied());
        let labels: Vec<String> = compilers.iter().map(|(compiler, _)| compiler.label().to_owned()).collect();
        let time = self.spans.total();
        let kept = if self.cacheable >= time.scaled(NEARLY_ALL) {
            "A cache would keep nearly all of that for the next run.".to_owned()
        } else {
            let cacheable = words::time(self.cacheable);
            format!("A cache would keep {cacheable} of that; every run repeats the tracing and loading.")
        };
        format!("Compiling with {} took {}. {kept}", words::list(&labels, labels.len()), words::time(time))
    }
}

/// The stretch from a loop's first recompile to its last.
fn recompiling_stretch(phase: &PhaseView) -> Option<Span> {
    let recompiles = phase.recompiles?;
    let gaps = recompiles.gaps.iter().map(|call| phase.graph.host.gap(*call));
    gaps.chain(recompiles.calls().map(|call| phase.graph.span(call))).reduce(Span::hull)
}

/// How to keep a compiler's work from one run to the next. The settings are from each compiler's manual.
pub fn cache_tip(compiler: Compiler) -> Tip {
    match compiler {
        Compiler::TorchCompile => Tip::new(
            "keep the compile cache",
            "Point TORCHINDUCTOR_CACHE_DIR at a folder that outlives the job: torch.compile's cache is in /tmp by \
             default. Before PyTorch 2.5, also set TORCHINDUCTOR_FX_GRAPH_CACHE=1. No cache spares Dynamo's tracing.",
        ),
        Compiler::Xla => Tip::new(
            "turn on JAX's cache",
            "Turn on the compilation cache: set jax_compilation_cache_dir to a folder that only you can write, and \
             jax_persistent_cache_min_compile_time_secs to 0. The first run still compiles, and every run traces.",
        ),
        Compiler::Triton => Tip::new(
            "keep Triton's cache",
            "Point TRITON_CACHE_DIR at a folder that outlives the job. Autotuning is repeated in every run, unless \
             your triton.autotune takes cache_results=True.",
        ),
        Compiler::Numba => Tip::new(
            "set Numba's cache=True",
            "Give Numba's decorators cache=True. The cache misses changes to functions in other files, and keeps the \
             values that globals had.",
        ),
        Compiler::CuPy => Tip::new(
            "keep CuPy's kernel cache",
            "CuPy keeps its kernels in CUPY_CACHE_DIR (~/.cupy/kernel_cache), so a second run should be quicker. In a \
             container, point that at a folder that outlives it.",
        ),
        Compiler::CuDnn | Compiler::Nvrtc => Tip::new(
            "keep the CUDA cache",
            "From CUDA 12.9 on, NVRTC keeps its output in the driver's cache, so a second run should be quicker. In a \
             container, point CUDA_CACHE_PATH at a folder that outlives it, and set CUDA_CACHE_MAXSIZE=4294967296.",
        ),
        Compiler::PtxJit => Tip::new(
            "keep the CUDA cache",
            "Set CUDA_CACHE_MAXSIZE=4294967296 and keep CUDA_CACHE_PATH writable, so that only the first run pays.",
        ),
    }
}
