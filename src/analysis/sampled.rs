//! What samples of Python show with no profiler beside them: which thread feeds the GPU, and when its loop ran.

use super::stats::mean;
use crate::trace::{BoardSample, Frame, Instant, Sample, Span, ThreadId, ThreadState, Trace, is_gpu_framework};

/// A GPU that shows a load for less than this share of the run has only been set up, and says nothing of the loop.
const LOADED_FOR: f64 = 0.25;
/// Another thread is at work if it runs in this share of as many samples as the feeder has.
const AT_WORK: f64 = 0.2;

pub struct Sampled {
    /// After the imports, and from the GPU's first load to its last.
    pub window: Span,
    /// The thread that seems to give the GPU its work.
    pub feeder: ThreadId,
    /// It was seen in a GPU framework, or no other thread is at work.
    pub is_sure: bool,
    /// The GPU's mean load in the window, from 0 to 1.
    pub load: Option<f64>,
}

impl Sampled {
    pub fn of(trace: &Trace) -> Option<Self> {
        if !trace.calls.is_empty() || !trace.ops.is_empty() {
            return None;
        }
        let whole = trace.python_samples.span.iter().copied().reduce(Span::hull)?;
        let count = |thread: ThreadId, is_counted: &dyn Fn(Sample) -> bool| {
            let own = trace.python_samples.of(thread).map(|sample| trace.python_samples.get(sample));
            own.filter(|sample| {
                sample.state != ThreadState::Waiting && !has_frame(trace, *sample, is_aside) && is_counted(*sample)
            })
            .count()
        };
        let running = |thread: ThreadId| count(thread, &|_| true);
        let in_framework = |thread: ThreadId| count(thread, &|sample| has_frame(trace, sample, is_framework));
        let feeder = trace.threads.ids().rev().max_by_key(|thread| (in_framework(*thread), running(*thread)))?;
        let is_rival = |thread: ThreadId| {
            thread != feeder && running(thread) as f64 > AT_WORK * trace.python_samples.of(feeder).len() as f64
        };
        let is_sure = in_framework(feeder) > 0 || !trace.threads.ids().any(is_rival);
        let after_imports = Span::new(end_of_imports(trace, feeder).unwrap_or(whole.start), whole.end);
        let logged = |span: Span| {
            let samples = trace.board.samples.iter().filter(|_| trace.board.tied || trace.clock.local.is_none());
            samples.filter(move |sample| span.contains(sample.time))
        };
        let is_loaded = |sample: &&BoardSample| sample.gpu_load.is_some_and(|load| load > 0.0);
        let loaded = logged(after_imports).filter(is_loaded).map(|sample| Span::at(sample.time)).reduce(Span::hull);
        let window =
            loaded.filter(|span| span.len() >= after_imports.len().scaled(LOADED_FOR)).unwrap_or(after_imports);
        Some(Self { window, feeder, is_sure, load: mean(logged(window).filter_map(|sample| sample.gpu_load)) })
    }
}

fn has_frame(trace: &Trace, sample: Sample, is_meant: fn(&Trace, Frame) -> bool) -> bool {
    trace.stacks.frames(sample.stack).any(|frame| is_meant(trace, frame))
}

fn is_framework(trace: &Trace, frame: Frame) -> bool {
    frame.library.is_some_and(|library| is_gpu_framework(trace.recorded(library)))
}

fn is_import(trace: &Trace, frame: Frame) -> bool {
    frame.file.is_some_and(|file| trace.recorded(file).contains("importlib"))
}

/// Importing a framework feeds no GPU, and neither do a DataLoader's helpers.
fn is_aside(trace: &Trace, frame: Frame) -> bool {
    let is_helper = |function| ["_worker_loop", "_pin_memory_loop"].contains(&trace.recorded(function));
    is_import(trace, frame) || frame.function.is_some_and(is_helper)
}

/// The moment up to which a thread was importing more than it was doing anything else, by the widest margin.
fn end_of_imports(trace: &Trace, thread: ThreadId) -> Option<Instant> {
    let (mut margin, mut widest, mut end) = (0, 0, None);
    for sample in trace.python_samples.of(thread).map(|sample| trace.python_samples.get(sample)) {
        margin += if has_frame(trace, sample, is_import) { 1 } else { -1 };
        if margin > widest {
            (widest, end) = (margin, Some(sample.span.end));
        }
    }
    end
}
