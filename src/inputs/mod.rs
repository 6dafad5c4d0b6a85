//! What several causes need, worked out in stages. Each stage is a folder, and reads only those before it:
//! `steps`, `collectives`, `links`, `graph`, `pauses`, `phases` and `iterations`, then `replay`, `figures`, `lateness`,
//! `kernels` and `places`.

mod benchmark;
pub mod board;
pub mod log;
pub mod next_recording;
pub mod samples;
pub mod summary;
mod tables;
pub mod timeline;
mod totals;
pub mod unprofiled;

pub use tables::{Entry, Tables, WorkKind, by_name, sort_by_cost};

use crate::base::{Column, Cover, Duration, Instant, Span, ratio, secs, stats};
use crate::phases::lateness::Lateness;
use crate::phases::{Iteration, Iterations, Kinds, Origin, Phases};
use crate::timeline::replay::{self, Fix, Plan, Schedule, Stuck};
use crate::timeline::{Block, Graph, Idling, Load, Pause, Pauses, Reason, Step, StepId};
use crate::trace::{Benchmark, Captured, OpKind, Process, ThreadId, Trace};
use anyhow::Result;
use rustc_hash::FxHashMap;
use samples::Sampled;
use std::sync::OnceLock;
use summary::Sums;
use totals::{Busy, Totals};
use unprofiled::Unprofiled;

/// A start-up is worth a headline from this length, and this share of itself and the steady state.
const LONG_START_UP: Duration = secs(1);
const NEARLY_ALL: f64 = 0.9;

/// Everything that is known of a run before any cause is sought.
pub struct Analysis<'t> {
    pub trace: &'t Trace,
    pub graph: Graph<'t>,
    pub pauses: Pauses,
    pub phases: Phases,
    pub iterations: Option<Iterations>,
    pub totals: Totals,
    pub tables: Tables,
    pub kinds: Kinds,
    /// The time that anything ran on any GPU or DLA, be it only to wait for another rank.
    pub busy: Cover,
    /// With several GPUs or with collectives, what each GPU did.
    pub loads: Vec<Load>,
    /// With several ranks.
    pub lateness: Option<Lateness>,
    /// From the first event to the last.
    pub run: Span,
    /// The user gave an iteration's time with no profiler.
    pub unprofiled: Option<Unprofiled>,
    /// With samples of Python and no CUDA calls: what those show.
    pub sampled: Option<Sampled>,
    /// With a profiler's summary and no CUDA calls.
    pub sums: Option<Sums>,
    /// With a benchmark's times and no CUDA calls.
    pub benchmark: Option<Benchmark>,
    /// The time that a create, destroy, allocate, free or load call held the driver, by process.
    heavy: FxHashMap<Process, Cover>,
    /// By thread: it launches a real share of the work, or another thread waits for it.
    feeds_gpu: Column<ThreadId, bool>,
    untraced: OnceLock<Fix>,
    spares: replay::Spares,
}

impl<'t> Analysis<'t> {
    pub fn new(trace: &'t Trace) -> Result<Self> {
        // Much of the graph is built on one core, which leaves the others for the figures.
        let (graph, (tables, busy)) = rayon::join(|| Graph::new(trace), || (Tables::new(trace), Busy::new(trace)));
        let totals = Totals::new(trace, &busy);
        let run = trace.extent().or(trace.board.extent()).unwrap_or_default();
        let (pauses, (mut iterations, heavy)) =
            rayon::join(|| Pauses::new(&graph), || (Iterations::find(&graph), heavy_covers(&graph)));
        let groups = graph.collectives.groups(iterations.as_ref().map_or(1, |found| found.list.len() / 2));
        let phases = Phases::new(&graph, &pauses, iterations.as_ref(), &groups, &busy.any, run);
        if let Some(Iterations { origin: Origin::Sequence, list }) = &mut iterations
            && phases.opens_with_capture
        {
            list[0].span.start = phases.window.start;
        }
        // What repeats only during start-up is no loop.
        let is_steady = |one: &Iteration| one.lies_mostly_in(phases.window);
        let iterations =
            iterations.filter(|found| found.origin != Origin::Sequence || found.list.iter().any(is_steady));
        let feeds_gpu = feeding_threads(&graph, &pauses);
        let tables = tables?;
        let kinds = Kinds::new(&graph, &tables, phases.window);
        let loads = Load::of_each(&graph);
        let lateness = Lateness::new(&graph, &loads, &groups, iterations.as_ref(), phases.window);
        Ok(Self {
            sums: Sums::of(trace, &tables, &totals),
            benchmark: benchmark::typical_inference(trace).filter(|_| trace.calls.is_empty()),
            trace,
            graph,
            pauses,
            phases,
            iterations,
            totals,
            tables,
            kinds,
            busy: busy.any,
            loads,
            lateness,
            run,
            unprofiled: None,
            sampled: Sampled::of(trace),
            heavy,
            feeds_gpu,
            untraced: OnceLock::new(),
            spares: replay::Spares::default(),
        })
    }

    /// For a trace that `unprofiled::retime` gave.
    pub fn with_unprofiled(mut self, mut unprofiled: Unprofiled) -> Self {
        if let Some(recorded) = unprofiled.recorded.take() {
            (self.totals, self.tables) = recorded;
        }
        Self { unprofiled: Some(unprofiled), ..self }
    }

    /// The iterations that lie mostly in the steady state.
    pub fn steady_iterations(&self) -> impl Iterator<Item = &Iteration> {
        let all = self.iterations.iter().flat_map(|found| &found.list);
        all.filter(|iteration| iteration.lies_mostly_in(self.phases.window))
    }

    /// How many of something each of those has, if there are any.
    pub fn per_iteration(&self, count: usize) -> Option<f64> {
        match self.steady_iterations().count() {
            0 => None,
            iterations => Some(stats::fraction(count, iterations)),
        }
    }

    pub fn step(&self, step: StepId) -> Step {
        self.graph.chains.steps.get(step)
    }

    /// Calls and the work that they launched are both there, so fixes can be priced.
    pub fn is_replayable(&self) -> bool {
        self.graph.timing.is_main.contains(&true) && !self.trace.has(Captured::SERIALISED_KERNELS)
    }

    /// The board has a DLA, and the trace shows none of its work.
    pub fn may_hide_dla(&self) -> bool {
        self.totals.dla_tasks.count == 0 && self.trace.platform.may_have_dla()
    }

    /// When the run would end with these fixes made together.
    pub fn end_with(&self, fixes: &[&Fix]) -> Result<Instant, Stuck> {
        replay::end(&self.graph, &self.pauses, &self.spares, fixes)
    }

    /// Takes the cost of tracing off each launch.
    pub fn untraced(&self) -> &Fix {
        self.untraced.get_or_init(|| unprofiled::without_tracing_launches(self))
    }

    pub fn schedule_with(&self, plan: &Plan) -> Result<Schedule, Stuck> {
        replay::schedule(&self.graph, &self.pauses, &self.spares, plan)
    }

    /// When the run did end, by the measure that the replay uses.
    pub fn recorded_end(&self) -> Option<Instant> {
        self.graph.last_end(|op| self.graph.links.finish_of(op))
    }

    /// A length as a share of the steady state.
    pub fn share_of_loop(&self, time: Duration) -> f64 {
        ratio(time, self.phases.window.len())
    }

    /// How much of `span` the GPU or DLA worked. Of several GPUs, the mean one.
    pub fn worked(&self, span: Span) -> Duration {
        if self.loads.is_empty() { self.busy.within(span) } else { self.mean_load(|load| load.worked(span)) }
    }

    pub fn mean_load(&self, time: impl Fn(&Load) -> Duration) -> Duration {
        self.loads.iter().map(time).sum::<Duration>().per(self.loads.len())
    }

    /// The share of the steady state that `worked` gives.
    pub fn busy_share(&self) -> f64 {
        self.share_of_loop(self.worked(self.phases.window))
    }

    /// For the idle stretches of one GPU in `span`.
    pub fn idling<'a>(&'a self, load: &'a Load, span: Span) -> Idling<'a> {
        let graph = &self.graph;
        let is_one_of_several = self.loads.len() > 1;
        Idling {
            graph,
            pauses: &self.pauses,
            occupied: &load.occupied,
            ops: load.ops_from(graph, span),
            is_one_of_several,
        }
    }

    /// Start-up is long by any measure, and many times as long as the steady state.
    pub fn is_nearly_all_start_up(&self) -> bool {
        let start_up = Span::new(self.run.start, self.phases.window.start);
        let own = start_up.len() - self.pauses.overhead.within(start_up);
        own > LONG_START_UP && ratio(own, own + self.phases.window.len()) >= NEARLY_ALL
    }

    /// What follows a long start-up is no loop unless something in it repeats.
    pub fn has_loop(&self) -> bool {
        self.iterations.is_some() || !self.is_nearly_all_start_up()
    }

    /// The time in the steady state that operations of some kinds cover.
    pub fn cover_of(&self, is_wanted: fn(OpKind) -> bool) -> Cover {
        let wanted = self.trace.ops.iter().filter(|op| is_wanted(op.kind));
        wanted.map(|op| op.span.clip(self.phases.window)).collect()
    }

    /// The length of that. Of several GPUs, the mean one's.
    pub fn time_in(&self, is_wanted: fn(OpKind) -> bool) -> Duration {
        if self.loads.is_empty() {
            return self.cover_of(is_wanted).total();
        }
        self.mean_load(|load| {
            let wanted = load.ops.iter().map(|op| self.trace.ops.get(*op)).filter(|op| is_wanted(op.kind));
            wanted.map(|op| op.span.clip(self.phases.window)).collect::<Cover>().total()
        })
    }

    /// Copies between the host and the device take longer than the kernels.
    pub fn is_limited_by_copies(&self) -> bool {
        let copying = self.time_in(OpKind::is_transfer);
        2 * copying > self.worked(self.phases.window) && copying > self.time_in(OpKind::computes)
    }

    /// The steady pauses of the threads that the GPU depends on.
    pub fn feeding_pauses(&self) -> impl Iterator<Item = &Pause> + Clone {
        self.pauses.list.iter().filter(|pause| {
            let began_in_window = pause.span.start >= self.phases.window.start || pause.blocked(Reason::Lock).is_some();
            self.feeds_gpu[self.graph.thread(pause.step)] && self.phases.is_steady(pause.step) && began_in_window
        })
    }

    /// The blocks of one reason in those pauses, each with the step that it held back.
    pub fn feeding_blocks(&self, reason: Reason) -> impl Iterator<Item = (StepId, Block)> + Clone {
        self.feeding_pauses().filter_map(move |pause| Some((pause.step, pause.blocked(reason)?)))
    }

    /// The part of a call's time over its usual cost that another thread's heavy call explains.
    pub fn blocked_time(&self, step: StepId) -> Duration {
        let graph = &self.graph;
        if graph.own(step) <= 2 * graph.pace.launch || graph.kind(step).is_heavy() {
            return Duration::ZERO;
        }
        let Some(heavy) = self.heavy.get(&self.trace.process_of(graph.thread(step))) else { return Duration::ZERO };
        // A queue at the lock outlasts the call that caused it, so a quarter of the excess is enough.
        let held = heavy.within(graph.own_span(step));
        let excess = graph.excess(step);
        if 4 * held >= excess && excess > graph.usual(step) { excess } else { Duration::ZERO }
    }
}

fn heavy_covers(graph: &Graph) -> FxHashMap<Process, Cover> {
    let mut spans: FxHashMap<Process, Vec<Span>> = FxHashMap::default();
    for step in graph.chains.steps.ids().filter(|step| graph.kind(*step).is_heavy()) {
        spans.entry(graph.trace.process_of(graph.thread(step))).or_default().push(graph.span(step));
    }
    spans.into_iter().map(|(process, spans)| (process, spans.into_iter().collect())).collect()
}

fn feeding_threads(graph: &Graph, pauses: &Pauses) -> Column<ThreadId, bool> {
    let mut feeds = graph.timing.is_main.clone();
    for pause in &pauses.list {
        // A thread that only starts another does not feed it.
        if let Some(waker) = pause.waker()
            && !graph.chains.is_first(pause.step)
        {
            feeds[graph.thread(waker)] = true;
        }
    }
    feeds
}
