//! Cuts a run into phases: set-up, the loop and exit. A cause looks at one phase at a time, through a `PhaseView`.

mod account;
mod first_use;
mod iteration_stats;
mod iterations;
mod kernels;
mod lateness;
mod loop_bounds;
mod recompiles;
mod searches;
mod start_up;
#[cfg(test)]
mod tests;
mod view;

pub use account::time_account;
pub use first_use::FirstUse;
pub use iteration_stats::{IterationCounts, IterationSource, IterationStats, iteration_stats, plotted_times};
pub use iterations::{IterationOrigin, Iterations, may_be_layers, unnumbered};
pub use kernels::{
    FamilyEntry, Fill, GpuWork, KernelChain, KernelGroup, KernelGroups, Members, chains, families, room_beside_others,
};
pub use lateness::{Excess, LateReason, Lateness, RankCollectives, Round, collective_table};
pub use view::PhaseView;

use crate::base::{Column, IdRanges, Instant, NEARLY_ALL_START_UP, ORDINARY_START_UP, Span, id, ratio};
use crate::timeline::{DependencyGraph, HostCallId, Timeline};
use crate::trace::OpId;
use recompiles::Recompiles;
use start_up::{StartUp, split_run};
use std::collections::BTreeSet;

id! { PhaseId }

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PhaseKind {
    /// The root of the tree. It lists no calls or operations itself, so its detectors read the whole trace.
    #[default]
    Run,
    /// What comes before the loop, and is paid once.
    SetUp,
    /// What is paid in every iteration. In a run that repeats nothing, it is the GPU's work after set-up.
    Loop,
    /// What follows the loop: checking results and cleaning up.
    Exit,
}

#[derive(Default)]
struct Phase {
    kind: PhaseKind,
    parent: Option<PhaseId>,
    /// At least one span, in order. A phase that the run lacks has one of no length.
    spans: Vec<Span>,
    /// The calls that the phase pays for. One-time work and compiling inside a loop are left out.
    calls: IdRanges<HostCallId>,
    /// The operations that run in the phase, in whole or in part.
    ops: IdRanges<OpId>,
    kernels: KernelGroups,
    iterations: Option<Iterations>,
    recompiles: Option<Recompiles>,
    lateness: Option<Lateness>,
}

impl Phase {
    /// A child of the root with all the calls that begin in `spans`.
    fn leaf(graph: &DependencyGraph, kind: PhaseKind, spans: Vec<Span>) -> Self {
        let DependencyGraph { trace, host, links, .. } = graph;
        let mut calls = Vec::new();
        let mut ops = Vec::new();
        for &Span { start, end } in &spans {
            for on_thread in trace.threads.ids().map(|thread| host.of_thread(thread)) {
                calls.push(on_thread.narrowed(|id| graph.span(id).start < start, |id| graph.span(id).start >= end));
            }
            for on_stream in trace.streams.ids().map(|stream| trace.ops_on(stream)) {
                ops.push(on_stream.narrowed(|op| links.finish_of(op) < start, |op| trace.ops.span[op].start > end));
            }
        }
        let calls = calls.into_iter().collect();
        let ops = ops.into_iter().collect();
        let mut phase = Self { kind, parent: Some(PhaseId::default()), spans, calls, ops, ..Self::default() };
        phase.kernels = KernelGroups::of_ops(graph, phase.ops.clone(), |op| phase.contains(op.middle()));
        phase
    }

    fn contains(&self, time: Instant) -> bool {
        self.spans.get(self.spans.partition_point(|span| span.end < time)).is_some_and(|span| span.start <= time)
    }
}

/// A run's phases. The leaves cover the whole run, and do not overlap.
pub struct PhaseTree {
    /// The root comes first.
    phases: Column<PhaseId, Phase>,
    /// The span from the first event of the run to the last.
    pub extent: Span,
    pub start_up: StartUp,
    /// Whether set-up is longer than an ordinary start-up, and many times as long as the loop.
    pub is_nearly_all_start_up: bool,
}

impl PhaseTree {
    pub fn new(timeline: &Timeline, extent: Span) -> Self {
        let graph = &timeline.graph;
        let (start_up, main_loop) = split_run(timeline, extent);
        let span = main_loop.spans[0];
        // A loop may begin at the profiler's own start, which is no event.
        let run = extent.hull(span);
        let set_up = Span::new(run.start, span.start);
        let unprofiled_set_up = set_up.len() - timeline.gaps.overhead.within(set_up);
        let is_nearly_all_start_up = unprofiled_set_up > ORDINARY_START_UP
            && ratio(unprofiled_set_up, unprofiled_set_up + span.len()) >= NEARLY_ALL_START_UP;
        let phases = vec![
            Phase { spans: vec![run], ..Phase::default() },
            Phase::leaf(graph, PhaseKind::SetUp, vec![set_up]),
            main_loop,
            Phase::leaf(graph, PhaseKind::Exit, vec![Span::new(span.end, run.end)]),
        ];
        let tree = Self { phases: phases.into(), extent, start_up, is_nearly_all_start_up };
        assert!(tree.leaves_cover(run), "the leaf phases cover the whole run");
        tree
    }

    fn leaves_cover(&self, run: Span) -> bool {
        let parents: BTreeSet<PhaseId> = self.phases.iter().filter_map(|phase| phase.parent).collect();
        let leaves = self.phases.iter_enumerated().filter(|(id, _)| !parents.contains(id));
        let mut spans: Vec<Span> = leaves.flat_map(|(_, phase)| phase.spans.clone()).collect();
        spans.sort_unstable();
        spans.iter().try_fold(run.start, |end, span| (span.start == end).then_some(span.end)) == Some(run.end)
    }

    /// The phases of one kind, in the order in which they first come.
    pub fn of_kind<'a>(&'a self, timeline: &'a Timeline, kind: PhaseKind) -> impl Iterator<Item = PhaseView<'a>> {
        self.phases.iter().filter(move |phase| phase.kind == kind).map(|phase| PhaseView::new(timeline, self, phase))
    }

    /// The loop that takes the most time. The verdict is about this one.
    pub fn main_loop<'a>(&'a self, timeline: &'a Timeline) -> PhaseView<'a> {
        self.of_kind(timeline, PhaseKind::Loop).max_by_key(PhaseView::time).expect("every run has a loop phase")
    }
}
