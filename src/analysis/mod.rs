//! What several causes need: phases, iterations, idle time, the dependency graph, the replay and statistics.

pub mod account;
mod barriers;
mod capacity;
mod chains;
mod fix;
mod graph;
pub mod interference;
pub mod iterations;
mod links;
mod pace;
mod pauses;
mod phases;
mod releases;
mod replay;
pub mod stats;
mod tables;
mod totals;
mod turns;
mod wakers;

pub use barriers::Barriers;
pub use fix::{Fix, LagCut, StepCut};
pub use graph::Graph;
pub use links::Links;
pub use pauses::{Block, Pause, Reason};
pub use replay::Schedule;
pub use tables::Entry;

use crate::trace::*;
use anyhow::Result;
use iterations::Iterations;
use phases::Phases;
use tables::Tables;
use totals::Totals;

/// No operation starts sooner after the one before it.
const LEAST_LAG: Nanos = 3 * MICRO;

/// Everything that is known of a run before any cause is sought.
pub struct Analysis<'t> {
    pub trace: &'t Trace,
    pub graph: Graph<'t>,
    pub phases: Phases,
    pub totals: Totals,
    pub tables: Tables,
    pub iterations: Option<Iterations>,
    /// The time that any GPU or DLA was working.
    pub busy: Cover,
    /// With several GPUs, the time that each was working.
    pub busy_by_gpu: Vec<(u32, Cover)>,
    /// From the first event to the last.
    pub run: Span,
    /// A delay before an operation that nine in ten stay under.
    pub usual_lag: Nanos,
    /// The time that a create, destroy, allocate, free or load call held the driver, by process.
    pub heavy: rustc_hash::FxHashMap<Process, Cover>,
}

impl<'t> Analysis<'t> {
    pub fn new(trace: &'t Trace) -> Result<Self> {
        // The tables need room for a while, so they are done before the graph is built.
        let (tables, (totals, busy, busy_by_gpu)) = rayon::join(|| Tables::new(trace), || totals::totals(trace));
        let graph = Graph::new(trace);
        let (mut phases, iterations) = rayon::join(|| Phases::new(&graph, &busy), || Iterations::find(&graph));
        let run = trace.extent().or(trace.board.extent()).unwrap_or_default();
        if trace.ops.is_empty() {
            phases.window = run;
        }
        let lags =
            graph.lag.iter().copied().step_by(graph.lag.len() / 10_000 + 1).filter(|lag| *lag <= graph.pace.short_lag);
        let usual_lag = stats::quantile(lags, 0.9).max(LEAST_LAG);
        let heavy = heavy_covers(&graph);
        Ok(Self { trace, graph, phases, totals, tables: tables?, iterations, busy, busy_by_gpu, run, usual_lag, heavy })
    }

    /// Calls and the work that they launched are both there, so fixes can be priced.
    pub fn is_replayable(&self) -> bool {
        self.graph.is_main.contains(&true) && !self.trace.captured.serialised_kernels
    }

    /// The board has a DLA, and the trace shows none of its work.
    pub fn may_hide_dla(&self) -> bool {
        self.totals.dla_tasks == 0 && self.trace.platform.gpus.values().any(Gpu::may_have_dla)
    }

    /// When the run would end with a fix made.
    pub fn end_with(&self, fix: &Fix) -> Option<Nanos> {
        replay::replay(&self.graph, fix, self.usual_lag, false).end
    }

    pub fn schedule_with(&self, fix: &Fix) -> Schedule {
        replay::replay(&self.graph, fix, self.usual_lag, true)
    }

    /// When the run did end, by the measure that the replay uses.
    pub fn recorded_end(&self) -> Option<Nanos> {
        replay::last_end(&self.graph, |op| self.graph.links.finish[op])
    }

    /// The share of the steady state in which a GPU or DLA was working.
    pub fn busy_share(&self) -> f64 {
        ratio(self.busy.within(self.phases.window), self.phases.window.len())
    }

    /// The steady pauses of the threads that the GPU depends on.
    pub fn feeding_pauses(&self) -> impl Iterator<Item = (ThreadId, &Pause)> + Clone {
        let (graph, threads) = (&self.graph, &self.graph.chains.steps.thread);
        let mut feeds = graph.is_main.clone();
        for waker in graph
            .pauses
            .list
            .iter()
            .filter(|pause| graph.chains.previous(pause.step as usize).is_some())
            .filter_map(|pause| pause.block?.waker)
        {
            feeds[threads[waker as usize].index()] = true;
        }
        let pauses = graph.pauses.list.iter().map(|pause| (threads[pause.step as usize], pause));
        pauses.filter(move |(thread, pause)| {
            let began_in_window = pause.span.start >= self.phases.window.start || pause.blocked(Reason::Lock).is_some();
            feeds[thread.index()] && self.phases.is_steady(pause.step as usize) && began_in_window
        })
    }

    /// The part of a call's time over its usual cost that another thread's heavy call explains.
    pub fn blocked_time(&self, step: usize) -> Nanos {
        let (graph, steps) = (&self.graph, &self.graph.chains.steps);
        if graph.own[step] <= 2 * graph.pace.launch || steps.kind[step].is_heavy() {
            return 0;
        }
        let held = self
            .heavy
            .get(&self.trace.process_of(steps.thread[step]))
            .map_or(0, |heavy| heavy.within(graph.own_span(step)));
        // A queue at the lock outlasts the call that caused it.
        let excess = graph.excess(step);
        if 4 * held >= excess && excess > graph.usual(step) { excess } else { 0 }
    }
}

fn heavy_covers(graph: &Graph) -> rustc_hash::FxHashMap<Process, Cover> {
    let mut spans: rustc_hash::FxHashMap<Process, Vec<Span>> = Default::default();
    for step in graph.chains.steps.iter().filter(|step| step.kind.is_heavy()) {
        spans.entry(graph.trace.process_of(step.thread)).or_default().push(step.span);
    }
    spans.into_iter().map(|(process, spans)| (process, spans.into_iter().collect())).collect()
}
