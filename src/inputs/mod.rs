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

pub use tables::{TableEntry, Tables, WorkKind, by_name, sort_by_cost};

use crate::base::{Column, Duration, Instant, Span, SpanSet, fraction, ratio, secs};
use crate::phases::{Iteration, IterationOrigin, Iterations, KernelGroups, Lateness, Phases};
use crate::timeline::{
    BlockedWait, DependencyGraph, Fix, GpuUsage, HostCall, HostCallId, HostGap, HostGaps, Idling, MergedEdits,
    Schedule, Spares, Stuck, WaitReason, replay_end, replay_schedule,
};
use crate::trace::{Captured, InferenceTimes, OpKind, Process, ThreadId, Trace};
use anyhow::Result;
use rustc_hash::FxHashMap;
use samples::Samples;
use std::sync::OnceLock;
use summary::Summary;
use totals::{Busy, Totals};
use unprofiled::Unprofiled;

/// A start-up is worth a headline from this length, and this share of itself and the steady state.
const LONG_START_UP: Duration = secs(1);
const NEARLY_ALL: f64 = 0.9;

/// Everything that is known of a run before any cause is sought.
pub struct Analysis<'t> {
    pub trace: &'t Trace,
    pub graph: DependencyGraph<'t>,
    pub gaps: HostGaps,
    pub phases: Phases,
    pub iterations: Option<Iterations>,
    pub totals: Totals,
    pub tables: Tables,
    pub kinds: KernelGroups,
    /// The time that anything ran on any GPU or DLA, be it only to wait for another rank.
    pub busy: SpanSet,
    /// With several GPUs or with collectives, what each GPU did.
    pub loads: Vec<GpuUsage>,
    /// With several ranks.
    pub lateness: Option<Lateness>,
    /// From the first event to the last.
    pub run: Span,
    /// The user gave an iteration's time with no profiler.
    pub unprofiled: Option<Unprofiled>,
    /// With samples of Python and no CUDA calls: what those show.
    pub sampled: Option<Samples>,
    /// With a profiler's summary and no CUDA calls.
    pub summary: Option<Summary>,
    /// With a benchmark's times and no CUDA calls.
    pub benchmark: Option<InferenceTimes>,
    /// The time that a create, destroy, allocate, free or load call held the driver, by process.
    heavy: FxHashMap<Process, SpanSet>,
    /// By thread: it launches a real share of the work, or another thread waits for it.
    feeds_gpu: Column<ThreadId, bool>,
    untraced: OnceLock<Fix>,
    spares: Spares,
}

impl<'t> Analysis<'t> {
    pub fn new(trace: &'t Trace) -> Result<Self> {
        // Much of the graph is built on one core, which leaves the others for the figures.
        let (graph, (tables, busy)) =
            rayon::join(|| DependencyGraph::new(trace), || (Tables::new(trace), Busy::new(trace)));
        let totals = Totals::new(trace, &busy);
        let run = trace.extent().or(trace.board.extent()).unwrap_or_default();
        let (gaps, (mut iterations, heavy)) =
            rayon::join(|| HostGaps::new(&graph), || (Iterations::find(&graph), heavy_covers(&graph)));
        let groups = graph.collectives.groups(iterations.as_ref().map_or(1, |found| found.list.len() / 2));
        let phases = Phases::new(&graph, &gaps, iterations.as_ref(), &groups, &busy.any, run);
        if let Some(Iterations { origin: IterationOrigin::Sequence, list }) = &mut iterations
            && phases.opens_with_capture
        {
            list[0].span.start = phases.window.start;
        }
        // What repeats only during start-up is no loop.
        let is_steady = |one: &Iteration| one.lies_mostly_in(phases.window);
        let iterations =
            iterations.filter(|found| found.origin != IterationOrigin::Sequence || found.list.iter().any(is_steady));
        let feeds_gpu = feeding_threads(&graph, &gaps);
        let tables = tables?;
        let kinds = KernelGroups::new(&graph, &tables, phases.window);
        let loads = GpuUsage::of_each(&graph);
        let lateness = Lateness::new(&graph, &loads, &groups, iterations.as_ref(), phases.window);
        Ok(Self {
            summary: Summary::of(trace, &tables, &totals),
            benchmark: benchmark::typical_inference(trace).filter(|_| trace.calls.is_empty()),
            trace,
            graph,
            gaps,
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
            sampled: Samples::of(trace),
            heavy,
            feeds_gpu,
            untraced: OnceLock::new(),
            spares: Spares::default(),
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
            iterations => Some(fraction(count, iterations)),
        }
    }

    pub fn call(&self, call: HostCallId) -> HostCall {
        self.graph.host.calls.get(call)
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
        replay_end(&self.graph, &self.gaps, &self.spares, fixes)
    }

    /// Takes the cost of tracing off each launch.
    pub fn untraced(&self) -> &Fix {
        self.untraced.get_or_init(|| unprofiled::without_tracing_launches(self))
    }

    pub fn schedule_with(&self, plan: &MergedEdits) -> Result<Schedule, Stuck> {
        replay_schedule(&self.graph, &self.gaps, &self.spares, plan)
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

    pub fn mean_load(&self, time: impl Fn(&GpuUsage) -> Duration) -> Duration {
        self.loads.iter().map(time).sum::<Duration>().per(self.loads.len())
    }

    /// The share of the steady state that `worked` gives.
    pub fn busy_share(&self) -> f64 {
        self.share_of_loop(self.worked(self.phases.window))
    }

    /// For the idle stretches of one GPU in `span`.
    pub fn idling<'a>(&'a self, load: &'a GpuUsage, span: Span) -> Idling<'a> {
        let graph = &self.graph;
        let is_one_of_several = self.loads.len() > 1;
        Idling { graph, gaps: &self.gaps, occupied: &load.occupied, ops: load.ops_from(graph, span), is_one_of_several }
    }

    /// Start-up is long by any measure, and many times as long as the steady state.
    pub fn is_nearly_all_start_up(&self) -> bool {
        let start_up = Span::new(self.run.start, self.phases.window.start);
        let own = start_up.len() - self.gaps.overhead.within(start_up);
        own > LONG_START_UP && ratio(own, own + self.phases.window.len()) >= NEARLY_ALL
    }

    /// What follows a long start-up is no loop unless something in it repeats.
    pub fn has_loop(&self) -> bool {
        self.iterations.is_some() || !self.is_nearly_all_start_up()
    }

    /// The time in the steady state that operations of some kinds cover.
    pub fn cover_of(&self, is_wanted: fn(OpKind) -> bool) -> SpanSet {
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
            wanted.map(|op| op.span.clip(self.phases.window)).collect::<SpanSet>().total()
        })
    }

    /// Copies between the host and the device take longer than the kernels.
    pub fn is_limited_by_copies(&self) -> bool {
        let copying = self.time_in(OpKind::is_transfer);
        2 * copying > self.worked(self.phases.window) && copying > self.time_in(OpKind::computes)
    }

    /// The steady pauses of the threads that the GPU depends on.
    pub fn feeding_gaps(&self) -> impl Iterator<Item = &HostGap> + Clone {
        self.gaps.list.iter().filter(|gap| {
            let began_in_window = gap.span.start >= self.phases.window.start || gap.blocked(WaitReason::Lock).is_some();
            self.feeds_gpu[self.graph.thread(gap.call)] && self.phases.is_steady(gap.call) && began_in_window
        })
    }

    /// The blocks of one reason in those pauses, each with the step that it held back.
    pub fn feeding_blocks(&self, reason: WaitReason) -> impl Iterator<Item = (HostCallId, BlockedWait)> + Clone {
        self.feeding_gaps().filter_map(move |gap| Some((gap.call, gap.blocked(reason)?)))
    }

    /// The part of a call's time over its usual cost that another thread's heavy call explains.
    pub fn blocked_time(&self, call: HostCallId) -> Duration {
        let graph = &self.graph;
        if graph.self_time(call) <= 2 * graph.latency.launch || graph.kind(call).holds_driver_lock() {
            return Duration::ZERO;
        }
        let Some(heavy) = self.heavy.get(&self.trace.process_of(graph.thread(call))) else { return Duration::ZERO };
        // A queue at the lock outlasts the call that caused it, so a quarter of the excess is enough.
        let held = heavy.within(graph.self_span(call));
        let excess = graph.excess(call);
        if 4 * held >= excess && excess > graph.usual(call) { excess } else { Duration::ZERO }
    }
}

fn heavy_covers(graph: &DependencyGraph) -> FxHashMap<Process, SpanSet> {
    let mut spans: FxHashMap<Process, Vec<Span>> = FxHashMap::default();
    for call in graph.host.calls.ids().filter(|call| graph.kind(*call).holds_driver_lock()) {
        spans.entry(graph.trace.process_of(graph.thread(call))).or_default().push(graph.span(call));
    }
    spans.into_iter().map(|(process, spans)| (process, spans.into_iter().collect())).collect()
}

fn feeding_threads(graph: &DependencyGraph, gaps: &HostGaps) -> Column<ThreadId, bool> {
    let mut feeds = graph.timing.is_main.clone();
    for gap in &gaps.list {
        // A thread that only starts another does not feed it.
        if let Some(waker) = gap.waker()
            && !graph.host.is_first(gap.call)
        {
            feeds[graph.thread(waker)] = true;
        }
    }
    feeds
}
