//! The loop compiles or autotunes again and again.

use crate::base::{CountAndTime, Duration, Id, Ids, Span, words};
use crate::catalog::Software;
use crate::causes::{
    Cause, CauseFlags, Confidence, Detector, Evidence, Instance, Instances, ManualPage, Mark, Tip, Wording, in_phase,
};
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{CallCut, Edit, Fix, HostCallId, LagCut};
use crate::trace::{OpId, OpKind};

pub const CAUSE: Cause = Cause {
    code: "recompile",
    flags: CauseFlags::SLOWS_ALL_WORK,
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<Recompile>)],
    page: ManualPage {
        title: "The loop compiles again and again",
        what: "JAX, torch.compile, Triton, CuPy and cuDNN compile or autotune a kernel for each new shape, constant or \
               source text. That takes from tens of milliseconds to seconds. It is meant to happen once, but if \
               something changes in every iteration it never ends.",
        recognised: "In three iterations after the first, or all of a shorter run, a long host gap leads into a module \
                     load, or kernels that are new are timed between event records. The compiler itself is not \
                     recorded, so the gaps are inferred to be its time. The replay removes the gaps, the loads and the \
                     trials.",
        cure: "Pass changing values as arguments, and define compiled functions outside the loop. Keep shapes the same \
               by padding to a few sizes, and mask the padding out of every sum, mean, normalisation and attention, or \
               the results change. With shapes that must vary, turn autotuning off.",
        language: "python",
        before: "step = jax.jit(lambda batch: loss(batch).mean())\n\
                 losses = [step(batch) for batch in batches]   # each of another length",
        after: "step = jax.jit(lambda batch, mask: loss(batch).mean(where=mask))\n\
                losses = []\n\
                for batch in batches:\n    \
                size = next_power_of_two(len(batch))\n    \
                mask = np.arange(size) < len(batch)   # leaves the padding out\n    \
                losses.append(step(pad_to(batch, size), mask))",
    },
};

const CUDNN_ATTENTION: &str =
    "cuDNN's attention compiles for each length: torch.backends.cuda.enable_cudnn_sdp(False) avoids it.";

struct Recompile {
    /// The host gaps around the loads and inside the searches.
    gaps: Instances,
    loads: Instances,
    /// Each search of an autotuner, at its first call and with its whole length.
    searches: Instances,
}

impl Evidence for Recompile {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let recompiles = phase.recompiles?;
        let graph = phase.graph;
        let gap = |call: &HostCallId| Instance::in_gap(phase, *call, None, graph.host.gap(*call).len());
        let search = |calls: &Ids<HostCallId>| {
            let last = calls.end().preceding().unwrap_or_default();
            Instance::in_call(phase, calls.start(), graph.span(calls.start()).hull(graph.span(last)).len())
        };
        let gaps = recompiles.gaps.iter().map(gap).collect();
        let loads = Instances::of_calls(phase, recompiles.loads.iter().copied());
        Some(Self { gaps, loads, searches: recompiles.searches.iter().map(search).collect() })
    }

    /// Removes the gaps, the loads and the trials. A search also holds some of the program's own kernels, which stay.
    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        let recompiles = phase.recompiles?;
        let ops = &phase.trace.ops;
        let was_tried = |op: OpId| recompiles.tried.contains(&(ops.name[op], ops.shape[op]));
        let launched = recompiles.calls().flat_map(|call| phase.graph.host.ops_of(call)).copied();
        let trials: Vec<OpId> = launched.filter(|op| ops.kind[*op] == OpKind::Memset || was_tried(*op)).collect();
        Some(Fix::new([
            // The compiler may be another process, which the thread waits for.
            Edit::Calls(CallCut::CPU | CallCut::INPUT, self.gaps.calls().collect()),
            Edit::Calls(CallCut::SELF_TIME | CallCut::WAITS | CallCut::CPU, recompiles.calls().collect()),
            Edit::Work(trials.iter().map(|op| (*op, Duration::ZERO)).collect()),
            Edit::Lags(LagCut::All, trials),
        ]))
    }

    fn confidence(&self, _: &PhaseView) -> Confidence {
        Confidence::Medium
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        let searches = phase.recompiles.iter().flat_map(|recompiles| &recompiles.searches).cloned().flatten();
        let trials = searches.map(|call| BlamedSpan::call(phase, call, phase.graph.span(call).len()));
        self.gaps.blame_gaps(phase).chain(self.loads.blame_calls(phase)).chain(trials).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let Self { gaps, loads, searches } = self;
        let trace = phase.trace;
        let Some(recompiles) = phase.recompiles else { return };
        let total = phase.iterations.map_or(0, |iterations| iterations.list.len());
        let when = format!("{} of {}", words::number(recompiles.iterations), words::count(total, "iteration"));
        if loads.list.is_empty() {
            wording.title = Some("The loop autotunes again and again".into());
        } else {
            wording.say(format!(
                "In {when}, new code was loaded ({}) with {} of host time around it: a compiler at work (inferred).",
                words::count(loads.total.count, "load"),
                words::time(gaps.total.time + loads.total.time)
            ));
            wording.fact("host time around the loads", gaps.who(trace), gaps.total);
            loads.tabulate(trace, wording, |call| format!("{call} in the loop"));
        }
        if !searches.list.is_empty() {
            let trials = CountAndTime { count: recompiles.trials, ..searches.total };
            let opening =
                if loads.list.is_empty() { format!("In {when}, the program") } else { "The program also".to_owned() };
            wording.say(format!(
                "{opening} timed {} of kernels that had not run at that size, as an autotuner does for each new shape.",
                words::count(trials.count, "trial")
            ));
            wording.fact("from the first trial of a search to its last", searches.who(trace), trials);
        }
        // The example is whichever holds the most time: a search, a gap or a load.
        let compiles = !loads.list.is_empty() && 2 * (gaps.total.time + loads.total.time) > searches.total.time;
        if !compiles && let Some(search) = searches.typical() {
            let span = Span::lasting(phase.graph.span(search.call).start, search.time);
            wording.show(Mark::on_thread(search.thread, span, "tries out kernels"), None);
        } else if gaps.total.time > loads.total.time
            && let Some(gap) = gaps.typical()
        {
            let load = loads.calls().find(|load| *load >= gap.call).map(|load| Mark::of_call(phase, load, ""));
            wording.show(Mark::on_thread(gap.thread, phase.graph.host.gap(gap.call), "compiles (inferred)"), load);
        } else if let Some(load) = loads.typical() {
            wording.show(Mark::of_call(phase, load.call, "compiles"), None);
        }
    }

    fn advice(&self, phase: &PhaseView) -> Vec<Tip> {
        let in_pytorch = if self.searches.list.is_empty() {
            "TORCH_LOGS=recompiles says why torch.compile starts again, and dynamic=True covers changing sizes. Make a \
             changing Triton constexpr an argument."
        } else {
            "with shapes that vary, set torch.backends.cudnn.benchmark = False, give torch.compile dynamic=True, and \
             keep changing sizes out of triton.autotune's key."
        };
        let in_pytorch = Tip::of(Software::PyTorch, in_pytorch);
        let may_be_cudnn = self.searches.list.is_empty() && !phase.trace.platform.is_rocm;
        vec![
            Tip::new(
                "Find what changes between iterations. Pass changing values as arguments, not as constants or source \
                 text. Pad changing shapes to a few sizes, and mask the padding out of every sum, mean and attention.",
            ),
            Tip::of(Software::Jax, "JAX_EXPLAIN_CACHE_MISSES=1 says why. Call jax.jit once, outside the loop."),
            Tip::of(Software::CuPy, "do not format values into a kernel's source: each new text is compiled."),
            if may_be_cudnn { in_pytorch.with(CUDNN_ATTENTION) } else { in_pytorch },
            Tip::of(Software::TensorFlow, "give tf.function an input_signature, or set TF_CUDNN_USE_AUTOTUNE=0."),
        ]
    }
}
