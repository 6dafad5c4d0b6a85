//! When a compiler held the program up, from the stacks and ranges that show one at work.

use crate::base::{Column, Counts, Duration, Instant, Span, SpanSet, median, span_sets};
use crate::catalog::{CompileStage, Compiler, CompilerWork, NVRTC, Owner, PTX_JIT};
use crate::trace::{Frame, Name, OverheadKind, SampleId, StackId, StackSamples, ThreadId, Trace};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Native samples of a compiler are one stretch if they are at most this many sampling periods apart. Most native
/// samples have no callers, so one in `malloc` does not show the compiler that called it. A guess.
const MAX_PERIODS_APART: i64 = 5;
/// A stretch needs this many native samples. Merely opening a compiler's library gives one or two. A guess.
const MIN_NATIVE_SAMPLES: usize = 3;

/// A stretch in which one compiler was seen at work. The thread is `None` where only the process is recorded.
type Seen = (CompilerWork, Span, Option<ThreadId>);

#[derive(Default)]
pub struct Compiling {
    /// When any compiler ran, its autotuning included. From samples, an edge may be off by half a sampling period.
    pub spans: SpanSet,
    /// The part of `spans` that a cache on disk would spare the next run.
    pub cacheable: SpanSet,
    /// `spans` by compiler. Where one compiler calls another, the time is the caller's.
    by_compiler: Vec<(Compiler, SpanSet)>,
    by_thread: BTreeMap<ThreadId, SpanSet>,
}

impl Compiling {
    pub fn new(trace: &Trace) -> Self {
        let mut seen = in_ranges(trace);
        seen.extend(in_stacks(trace));
        let in_driver = trace.overheads.iter().filter(|row| row.kind == OverheadKind::Compiler);
        seen.extend(in_driver.map(|row| (generating(Compiler::PtxJit), row.span, row.thread)));

        let mut compiling = Self::default();
        let callers_first: BTreeMap<Compiler, SpanSet> =
            span_sets(seen.iter().map(|(work, span, _)| (work.compiler, *span))).into_iter().collect();
        for (compiler, spans) in callers_first {
            let own = compiling.spans.uncovered(spans.spans().iter().copied());
            compiling.spans = compiling.spans.spans().iter().chain(own.spans()).copied().collect();
            compiling.by_compiler.push((compiler, own));
        }
        let generated = seen.iter().filter(|(work, ..)| work.stage == CompileStage::Generating);
        compiling.cacheable = generated.map(|(_, span, _)| *span).collect();
        let on_threads = seen.iter().filter_map(|(_, span, thread)| Some(((*thread)?, *span)));
        compiling.by_thread = span_sets(on_threads).into_iter().collect();
        compiling
    }

    /// Each compiler that ran in some spans, with its time there, the longest first.
    pub fn compilers(&self, within: impl Iterator<Item = Span>) -> Vec<(Compiler, Duration)> {
        if self.by_compiler.is_empty() {
            return Vec::new();
        }
        let within: SpanSet = within.collect();
        let times = self.by_compiler.iter().map(|(compiler, spans)| (*compiler, within.shared_with(spans)));
        let mut times: Vec<_> = times.filter(|(_, time)| time.is_positive()).collect();
        times.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        times
    }

    /// The thread that compiled longest in `span`.
    pub fn thread_in(&self, span: Span) -> Option<ThreadId> {
        let times = self.by_thread.iter().map(|(thread, spans)| (spans.within(span), *thread));
        times.filter(|(time, _)| time.is_positive()).max().map(|(_, thread)| thread)
    }

    /// The compiler that ran longest in some spans.
    pub fn main_compiler(&self, within: impl Iterator<Item = Span>) -> Option<Compiler> {
        self.compilers(within).first().map(|(compiler, _)| *compiler)
    }
}

fn generating(compiler: Compiler) -> CompilerWork {
    CompilerWork { compiler, stage: CompileStage::Generating }
}

fn in_ranges(trace: &Trace) -> Vec<Seen> {
    let work: Column<Name, Option<CompilerWork>> =
        trace.names.iter().map(|(_, text)| CompilerWork::in_range(text)).collect();
    if work.iter().all(Option::is_none) {
        return Vec::new();
    }
    let ranges = &trace.ranges;
    ranges
        .ids()
        .filter_map(|range| Some((work[ranges.name[range]]?, ranges.span[range], Some(ranges.thread[range]))))
        .collect()
}

fn in_stacks(trace: &Trace) -> Vec<Seen> {
    let mut seen = Vec::new();
    if let Some(work) = python_work(trace) {
        seen.extend(sampled(&trace.python_samples, &work, SampleKind::Python));
        let scopes = &trace.scopes;
        seen.extend(
            scopes
                .ids()
                .filter_map(|scope| Some((work[scopes.stack[scope]]?, scopes.span[scope], Some(scopes.thread[scope])))),
        );
    }
    if let Some(work) = native_work(trace) {
        seen.extend(sampled(&trace.samples, &work, SampleKind::Native));
        let waits = &trace.waits;
        seen.extend(
            waits
                .ids()
                .filter_map(|wait| Some((work[waits.stack[wait]?]?, waits.span[wait], Some(waits.thread[wait])))),
        );
    }
    seen
}

/// The compiler's work that each stack shows.
type StackWork = Column<StackId, Option<CompilerWork>>;

/// What Python's frames show, or `None` if none shows a compiler. The outermost compiler names the work, and the
/// innermost gives its stage.
fn python_work(trace: &Trace) -> Option<StackWork> {
    let work_of =
        |frame: Frame| CompilerWork::in_function(trace.recorded(frame.file?), trace.recorded(frame.function?));
    let in_libraries = trace.stacks.all_frames().filter(|frame| frame.is_python() && frame.owner == Owner::Library);
    let frames: FxHashMap<Frame, CompilerWork> =
        in_libraries.filter_map(|frame| Some((frame, work_of(frame)?))).collect();
    if frames.is_empty() {
        return None;
    }
    let mut work = StackWork::default();
    for (caller, frame) in trace.stacks.iter() {
        let outer = caller.and_then(|caller| work[caller]);
        work.push(match (outer, frames.get(&frame)) {
            (Some(outer), Some(inner)) => Some(CompilerWork { stage: inner.stage, ..outer }),
            (outer, inner) => outer.or(inner.copied()),
        });
    }
    Some(work)
}

/// What native frames show, or `None` if none is a compiler's.
fn native_work(trace: &Trace) -> Option<StackWork> {
    let nvrtc = trace.names.find(NVRTC);
    let ptx_jit = trace.names.find(PTX_JIT);
    if nvrtc.is_none() && ptx_jit.is_none() {
        return None;
    }
    // For each stack, the compiler that it is in, and the innermost other library on the way there.
    let mut stacks: Column<StackId, (Option<Compiler>, Option<Name>)> = Column::default();
    for (caller, frame) in trace.stacks.iter() {
        let (compiler, library) = caller.map_or((None, None), |caller| stacks[caller]);
        stacks.push(match frame.library {
            _ if compiler.is_some() => (compiler, library),
            Some(_) if frame.library == nvrtc => (Some(Compiler::Nvrtc), library),
            Some(_) if frame.library == ptx_jit => (Some(Compiler::PtxJit), library),
            Some(inner) if frame.owner == Owner::Library && !frame.is_python() => (None, Some(inner)),
            _ => (None, library),
        });
    }
    // Most samples have no callers. They take the caller that most of the others show.
    let caller_of = |library: Name| Compiler::of_nvrtc_caller(trace.recorded(library));
    let in_nvrtc = trace.samples.stack.iter().map(|stack| stacks[*stack]).filter(|it| it.0 == Some(Compiler::Nvrtc));
    let callers: Counts<Compiler> = in_nvrtc.filter_map(|(_, library)| library.map(caller_of)).collect();
    let usual = [Compiler::CuPy, Compiler::CuDnn, Compiler::Nvrtc].into_iter().max_by_key(|it| callers.of(it))?;
    let work = stacks.iter().map(|stack| match *stack {
        (Some(Compiler::Nvrtc), library) => Some(generating(library.map_or(usual, caller_of))),
        (compiler, _) => compiler.map(generating),
    });
    Some(work.collect())
}

#[derive(Clone, Copy, PartialEq)]
enum SampleKind {
    /// Whole stacks, taken whether the thread runs or not. They are late while native code holds the GIL.
    Python,
    Native,
}

/// A sample that shows a compiler.
#[derive(Clone, Copy)]
struct Sighting {
    sample: SampleId,
    time: Instant,
    work: CompilerWork,
}

/// The time that each sample of a compiler stands for: up to halfway to the next in its stretch, and half a period
/// beyond the stretch's ends.
fn sampled(samples: &StackSamples, work: &StackWork, kind: SampleKind) -> Vec<Seen> {
    let sighting =
        |sample| Some(Sighting { sample, time: samples.span[sample].start, work: work[samples.stack[sample]]? });
    let sightings: Vec<Sighting> = samples.ids().filter_map(sighting).collect();
    let mut seen = Vec::new();
    for on_thread in sightings.chunk_by(|a, b| samples.thread[a.sample] == samples.thread[b.sample]) {
        let period = period_around(samples, on_thread[0].sample);
        let joins = |a: &Sighting, b: &Sighting| match kind {
            SampleKind::Python => usize::from(a.sample) + 1 == usize::from(b.sample),
            SampleKind::Native => b.time - a.time <= MAX_PERIODS_APART * period,
        };
        let is_enough = |stretch: &&[Sighting]| kind == SampleKind::Python || stretch.len() >= MIN_NATIVE_SAMPLES;
        for stretch in on_thread.chunk_by(joins).filter(is_enough) {
            let mut start = stretch[0].time - period / 2;
            for (at, Sighting { sample, time, work }) in stretch.iter().copied().enumerate() {
                let end = time + stretch.get(at + 1).map_or(period, |next| next.time - time) / 2;
                seen.push((work, Span::new(start, end), Some(samples.thread[sample])));
                start = end;
            }
        }
    }
    seen
}

/// The median time between two samples of the thread that `sample` is from.
fn period_around(samples: &StackSamples, sample: SampleId) -> Duration {
    let times = samples.of(samples.thread[sample]).map(|sample| samples.span[sample].start);
    median(times.clone().zip(times.skip(1)).map(|(time, next)| next - time))
}

#[cfg(test)]
mod tests {
    use super::Compiling;
    use crate::base::{Instant, Span, millis};
    use crate::catalog::Compiler;
    use crate::trace::{Builder, FrameKind, Process, Sample, ThreadState};

    /// A thread that is sampled every 5 ms, and has each of these stacks for 100 ms.
    fn compiling_in(stacks: &[&[(&str, &str)]]) -> Compiling {
        let mut trace = Builder::default();
        let thread = trace.thread(Process::new(1), 1);
        let mut time = Instant::from_nanos(0);
        for frames in stacks {
            let mut frame = |(file, function): &(&str, &str)| trace.python_frame(FrameKind::Line, function, file, 1);
            let frames: Vec<_> = frames.iter().map(&mut frame).collect();
            let stack = trace.stacks.add_calls(None, frames).unwrap();
            for _ in 0..20 {
                trace.python_samples.push(Sample { span: Span::at(time), thread, stack, state: ThreadState::Running });
                time += millis(5);
            }
        }
        Compiling::new(&trace.finish())
    }

    #[test]
    fn compiling_is_told_from_importing_the_compiler_and_from_running_its_code() {
        let wrapper = ("torch/_dynamo/eval_frame.py", "compile_wrapper");
        let dynamo = ("torch/_dynamo/convert_frame.py", "__call__");
        let compiling = compiling_in(&[
            &[("torch/_dynamo/convert_frame.py", "<module>")],
            &[wrapper, dynamo],
            &[wrapper, dynamo, ("triton/backends/nvidia/compiler.py", "make_cubin")],
            &[wrapper, ("torch/_inductor/runtime/triton_heuristics.py", "run")],
        ]);
        let everywhere = compiling.spans.spans().iter().copied();
        assert_eq!(compiling.compilers(everywhere), [(Compiler::TorchCompile, millis(200))]);
        assert_eq!(compiling.cacheable.total(), millis(100));
    }
}
