//! What samples of Python show with no profiler beside them: which thread feeds the GPU, and when its loop ran.

use super::timeline::notable_start_up;
use super::{Describe, Diagnosed, Run, sudo};
use crate::base::{Column, Duration, Instant, Span, filled, mean, words};
use crate::catalog::{Jetson, Owner, is_gpu_framework};
use crate::locate::place::Place;
use crate::locate::{BlamedSpan, Locator};
use crate::trace::{BoardSample, Frame, Name, Sample, StackId, ThreadId, ThreadState, Trace};
use anyhow::Result;
use rustc_hash::FxHashMap;

/// The stretch in which the GPU shows a load is taken for the loop only if it is this share of the time after the
/// imports. A shorter one may be a blip at set-up. A guess.
const MIN_LOADED_SHARE: f64 = 0.25;
/// Another thread may be the GPU's real feeder if its running samples are more than this share of all the chosen
/// feeder's samples. A guess.
const RIVAL_SHARE: f64 = 0.2;
/// The feeder needs this many samples in the judged stretch, so that no finding rests on a handful. A guess.
const MIN_SAMPLES: usize = 50;

pub struct Samples<'a> {
    pub trace: &'a Trace,
    /// The time before `judged`, if it is a notable part of the run.
    start_up: Option<Duration>,
    /// Where the feeding thread spent its time, the costliest first.
    pub places: Vec<Place>,
    /// The stretch that is taken for the loop: after the imports, and from the GPU's first load to its last.
    pub judged: Span,
    /// The thread that seems to give the GPU its work.
    pub feeder: ThreadId,
    /// Whether the feeder was seen in a GPU framework, or no other thread is at work.
    pub is_sure: bool,
    /// The GPU's mean load during `judged`, from 0 to 1.
    pub load: Option<f64>,
    /// Whether `judged` holds too few samples to say anything.
    pub is_brief: bool,
}

/// The samples in which a thread ran, or would have but for the interpreter lock.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct RunningSamples {
    in_framework: usize,
    in_all: usize,
}

impl<'a> Samples<'a> {
    pub fn of(run: &'a Run) -> Result<Option<Self>> {
        let (Some(mut samples), Some(phase)) = (Self::without_places(run), run.steady()) else { return Ok(None) };
        let blame = [BlamedSpan::stretch(samples.feeder, samples.judged)].into_iter().collect();
        samples.places = Locator::new(phase.timeline, &run.tables).locate(blame)?.places(run.trace);
        Ok(Some(samples))
    }

    fn without_places(run: &'a Run) -> Option<Self> {
        let trace = run.trace;
        if !trace.calls.is_empty() || !trace.ops.is_empty() {
            return None;
        }
        let whole = trace.python_samples.span.iter().copied().reduce(Span::hull)?;
        let mut at_work: Column<ThreadId, RunningSamples> = filled(trace.threads.len(), RunningSamples::default());
        let mut flags = FxHashMap::default();
        let running = trace.python_samples.iter().filter(|sample| sample.state != ThreadState::Waiting);
        for Sample { thread, stack, .. } in running {
            let (is_aside, is_in_framework) =
                *flags.entry(stack).or_insert_with(|| (is_aside(trace, stack), is_in_framework(trace, stack)));
            if !is_aside {
                at_work[thread].in_framework += usize::from(is_in_framework);
                at_work[thread].in_all += 1;
            }
        }
        let feeder = trace.threads.ids().rev().max_by_key(|thread| at_work[*thread])?;
        let rival_samples = RIVAL_SHARE * trace.python_samples.of(feeder).len() as f64;
        let is_rival = |thread: ThreadId| thread != feeder && at_work[thread].in_all as f64 > rival_samples;
        let is_sure = at_work[feeder].in_framework > 0 || !trace.threads.ids().any(is_rival);
        let after_imports = Span::new(end_of_imports(trace, feeder).unwrap_or(whole.start), whole.end);
        let readings = if trace.board.tied || trace.clock.local.is_none() { &trace.board.samples[..] } else { &[] };
        let logged = |span: Span| readings.iter().filter(move |sample| span.contains(sample.time));
        let is_loaded = |sample: &&BoardSample| sample.gpu_load.is_some_and(|load| load > 0.0);
        let loaded = logged(after_imports).filter(is_loaded).map(|sample| Span::at(sample.time)).reduce(Span::hull);
        let judged =
            loaded.filter(|span| span.len() >= after_imports.len().scaled(MIN_LOADED_SHARE)).unwrap_or(after_imports);
        let load = mean(logged(judged).filter_map(|sample| sample.gpu_load));
        let is_brief = trace.python_samples.within(feeder, judged).len() < MIN_SAMPLES;
        let start_up = notable_start_up(run.extent, judged.start);
        Some(Self { trace, start_up, places: Vec::new(), judged, feeder, is_sure, load, is_brief })
    }
}

impl Describe for Samples<'_> {
    fn gpu_load(&self) -> Option<f64> {
        self.load
    }

    fn headline_if_unsure(&self, diagnosed: &Diagnosed) -> Option<String> {
        Some(match self.load.map(words::percent) {
            _ if self.is_brief => "Python ran too briefly for its samples to say anything".into(),
            Some(load) if diagnosed.has_findings => {
                format!("The GPU's load is {load}, and samples of Python only hint at why")
            }
            Some(load) => format!("The GPU's load is {load}, and samples of Python cannot say why"),
            None => "Samples show where Python spends its time, but no input has the GPU's load beside them".into(),
        })
    }

    fn sentences(&self, _: &Diagnosed) -> Vec<String> {
        let Some(top) = self.places.first() else { return Vec::new() };
        let gpu = self.load.map_or("In it".to_owned(), |load| format!("The GPU is at {}, and", words::percent(load)));
        let after = self.start_up.map(|time| format!(", after {} of start-up", words::time(time))).unwrap_or_default();
        let thread = self.trace.thread_in_words(self.feeder);
        let time = words::time(self.judged.len());
        let share = words::percent(top.time_s / self.judged.len().seconds());
        vec![format!("Samples of {thread} cover {time}{after}. {gpu} {share} of the time is at {}.", top.in_words())]
    }

    fn not_checked(&self) -> Option<Vec<String>> {
        Some(vec!["Syncs, copies, launches and streams were not checked: samples do not show CUDA calls.".into()])
    }

    fn next_recording(&self) -> Option<String> {
        let platform = &self.trace.platform;
        let profiler = if platform.jetson().is_some_and(Jetson::ends_at_cuda_10) { "" } else { " --profiler nsys" };
        Some(format!("{}trace-lens record{profiler} -- python3 your-program.py", sudo(self.trace)))
    }
}

fn is_in_framework(trace: &Trace, stack: StackId) -> bool {
    let mut libraries = trace.stacks.frames(stack).filter_map(|frame| frame.library);
    libraries.any(|library| is_gpu_framework(trace.recorded(library)))
}

/// Whether a stack is importing a module. nsys leaves importlib's frames out, and then the only sign is the body of a
/// library's module that runs inside another module's body.
fn is_import(trace: &Trace, stack: StackId) -> bool {
    let is = |name: Option<Name>, text: &str| name.is_some_and(|name| trace.recorded(name).contains(text));
    let is_body = |frame: &Frame| is(frame.function, "<module>");
    let runs_two_bodies = trace.stacks.frames(stack).filter(is_body).nth(1).is_some();
    // The program's own loop may run in the body of a module that it imports.
    let mut inner = trace.stacks.frames(stack).take_while(|frame| !is_body(frame) || frame.owner != Owner::Program);
    inner.any(|frame| is(frame.file, "importlib") || runs_two_bodies && is_body(&frame))
}

/// Whether a stack does work that feeds no GPU: an import, or the loop of a DataLoader's helper.
fn is_aside(trace: &Trace, stack: StackId) -> bool {
    let mut functions = trace.stacks.frames(stack).filter_map(|frame| frame.function);
    functions.any(|name| ["_worker_loop", "_pin_memory_loop"].contains(&trace.recorded(name)))
        || is_import(trace, stack)
}

/// The moment up to which a thread was importing more than it was doing anything else, by the widest margin.
fn end_of_imports(trace: &Trace, thread: ThreadId) -> Option<Instant> {
    let mut margin = 0;
    let mut widest = 0;
    let mut end = None;
    for sample in trace.python_samples.of(thread).map(|sample| trace.python_samples.get(sample)) {
        margin += if is_import(trace, sample.stack) { 1 } else { -1 };
        if margin > widest {
            widest = margin;
            end = Some(sample.span.end);
        }
    }
    end
}
