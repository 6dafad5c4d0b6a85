//! The edits of some fixes, made together and laid out for the replay to look up.

use super::{Destination, Edit, Fix, Haste, LagCut, Speedup, StepCut};
use crate::base::{Column, Duration, Id};
use crate::timeline::links::{LaneId, Links, Wiring};
use crate::timeline::{Delay, Graph, StepId};
use crate::trace::{OpId, StreamMode};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub struct Plan {
    /// These two are empty while no edit touches them.
    steps: Column<StepId, StepCut>,
    lags: Column<OpId, Option<LagCut>>,
    limits: FxHashMap<Delay, Duration>,
    pub(super) work: Vec<(OpId, Duration)>,
    pub(super) speedups: Vec<Speedup>,
    pub(super) haste: Option<Haste>,
    /// In place of the recorded links.
    pub(super) links: Option<Arc<Links>>,
}

impl Plan {
    pub fn new(graph: &Graph, fixes: &[&Fix]) -> Self {
        let mut steps = Column::new();
        let mut lags = Column::new();
        let mut work = Vec::new();
        let mut speedups = Vec::new();
        let mut haste = None;
        let mut limits = FxHashMap::default();
        for edit in fixes.iter().flat_map(|fix| &fix.edits) {
            match edit {
                Edit::Steps(cut, cut_steps) => {
                    steps.resize(graph.chains.steps.len(), StepCut::empty());
                    for step in cut_steps {
                        steps[*step] |= *cut;
                    }
                }
                Edit::Lags(cut, ops) => {
                    lags.resize(graph.trace.ops.len(), None);
                    for op in ops {
                        lags[*op] = Some(*cut).max(lags[*op]);
                    }
                }
                Edit::Work(less) => work.extend(less),
                Edit::Limit(some) => limits.extend(some.iter().copied()),
                Edit::Quicken(speedup) => speedups.push(speedup.clone()),
                Edit::Hasten(quicker) => haste = Some(*quicker),
                Edit::Move(_) | Edit::UnblockStreams => {}
            }
        }
        let rewiring: Vec<&Fix> = fixes.iter().copied().filter(|fix| fix.rewires()).collect();
        let links = match rewiring[..] {
            [] => None,
            [only] => Some(only.links.get_or_init(|| rewire(graph, &rewiring)).clone()),
            _ => Some(rewire(graph, &rewiring)),
        };
        Self { steps, lags, limits, work, speedups, haste, links }
    }

    pub fn cuts(&self, step: StepId) -> StepCut {
        self.steps.get(step).copied().unwrap_or_default()
    }

    pub(super) fn lag_cut(&self, op: OpId) -> Option<LagCut> {
        *self.lags.get(op)?
    }

    #[inline]
    pub(super) fn limited(&self, delay: Delay, time: Duration) -> Duration {
        self.limits.get(&delay).map_or(time, |most| time.min(*most))
    }

    /// Operations may run on other streams than they did, and so in another order.
    pub fn is_rewired(&self) -> bool {
        self.links.is_some()
    }
}

fn rewire(graph: &Graph, fixes: &[&Fix]) -> Arc<Links> {
    let mut wiring = Wiring::as_recorded(graph.trace, &graph.modes);
    let mut lanes = graph.trace.streams.len();
    for edit in fixes.iter().flat_map(|fix| &fix.edits) {
        match edit {
            Edit::Move(moves) => {
                let first_new = lanes;
                for &(op, destination) in moves {
                    wiring.lane_of[op] = match destination {
                        Destination::Stream(stream) => stream.into(),
                        Destination::NewStream(number) => LaneId::from(first_new + number),
                    };
                    lanes = lanes.max(wiring.lane_of[op].index() + 1);
                }
            }
            Edit::UnblockStreams => {
                for mode in wiring.modes.iter_mut().filter(|mode| **mode == StreamMode::Blocking) {
                    *mode = StreamMode::NonBlocking;
                }
            }
            Edit::Steps(..) | Edit::Lags(..) | Edit::Work(_) | Edit::Limit(_) | Edit::Quicken(_) | Edit::Hasten(_) => {}
        }
    }
    Arc::new(Links::new(graph.trace, &graph.chains, graph.pace, wiring))
}
