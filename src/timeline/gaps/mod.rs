//! The fourth stage: what each thread did between its calls, and who let it go on.
//!
//! No profiler records who holds a lock. The evidence is timing: pauses that keep ending just after
//! something on another thread, more often than chance allows.

mod callbacks;
mod gap;
mod releases;
mod split;
mod turns;
mod wakers;

pub use gap::{Block, Pause, Reason};

use super::{Graph, StepId};
use crate::base::{Column, Cover, filled, id};
use crate::trace::OverheadKind;

id! { PauseId }

pub struct Pauses {
    /// By step. A gap is a pause if it is long, holds a wait, or comes before its thread's first step.
    pub list: Column<PauseId, Pause>,
    of_step: Column<StepId, Option<PauseId>>,
    /// The profiler's own time, on whichever thread.
    pub overhead: Cover,
}

impl Pauses {
    pub fn new(graph: &Graph) -> Self {
        let mut list = split::split_gaps(graph);
        let releases = releases::by_process(graph, &list);
        wakers::find_wakers(graph, &releases, &mut list);
        turns::find_turns(graph, &releases, &mut list);
        callbacks::find_callback_waits(graph, &mut list);

        let list: Column<PauseId, Pause> = list.into();
        let mut of_step: Column<StepId, Option<PauseId>> = filled(graph.chains.steps.len(), None);
        for (id, pause) in list.iter_enumerated() {
            of_step[pause.step] = Some(id);
        }
        let overheads = graph.trace.overheads.iter().filter(|row| row.kind == OverheadKind::Profiler);
        Self { list, of_step, overhead: overheads.map(|row| row.span).collect() }
    }

    pub fn before(&self, step: StepId) -> Option<&Pause> {
        self.of_step[step].map(|id| &self.list[id])
    }
}
