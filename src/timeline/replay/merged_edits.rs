//! The edits of several fixes, merged and laid out for the replay to look up.

use super::{CallCut, Edit, Fix, HostSpeedup, KernelSpeedup, LagCut, TargetStream};
use crate::base::{Column, Duration, Id};
use crate::timeline::links::{LaneId, Links, Wiring};
use crate::timeline::{Delay, DependencyGraph, HostCallId};
use crate::trace::{OpId, StreamMode};
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Default)]
pub struct MergedEdits {
    /// The cuts of each call. Empty if no edit cuts a call.
    calls: Column<HostCallId, CallCut>,
    /// The cut of each operation's lag. Empty if no edit cuts a lag.
    lags: Column<OpId, Option<LagCut>>,
    limits: FxHashMap<Delay, Duration>,
    pub(super) work: Vec<(OpId, Duration)>,
    pub(super) speedups: Vec<KernelSpeedup>,
    pub(super) speedup: Option<HostSpeedup>,
    /// The links that replace the recorded ones, if an edit changes what waits for what.
    pub(super) links: Option<Arc<Links>>,
}

impl MergedEdits {
    pub fn new(graph: &DependencyGraph, fixes: &[&Fix]) -> Self {
        let mut merged = Self::default();
        for edit in fixes.iter().flat_map(|fix| &fix.edits) {
            match edit {
                Edit::Calls(cut, calls) => {
                    merged.calls.resize(graph.host.calls.len(), CallCut::empty());
                    for call in calls {
                        merged.calls[*call] |= *cut;
                    }
                }
                Edit::Lags(cut, ops) => {
                    merged.lags.resize(graph.trace.ops.len(), None);
                    for op in ops {
                        merged.lags[*op] = Some(*cut).max(merged.lags[*op]);
                    }
                }
                Edit::Work(caps) => merged.work.extend(caps),
                Edit::Limit(caps) => {
                    for &(delay, cap) in caps {
                        merged.limits.insert(delay, merged.limited(delay, cap));
                    }
                }
                Edit::SpeedUpKernels(speedup) => merged.speedups.push(speedup.clone()),
                Edit::SpeedUpHost(speedup) => merged.speedup = Some(*speedup),
                Edit::Move(_) | Edit::UnblockStreams | Edit::RemoveStartUp(_) => {}
            }
        }
        let rewiring: Vec<&Fix> = fixes.iter().copied().filter(|fix| fix.rewires()).collect();
        merged.links = match rewiring[..] {
            [] => None,
            [only] => Some(only.links.get_or_init(|| rewire(graph, &rewiring)).clone()),
            _ => Some(rewire(graph, &rewiring)),
        };
        merged
    }

    pub fn cuts(&self, call: HostCallId) -> CallCut {
        self.calls.get(call).copied().unwrap_or_default()
    }

    pub(super) fn lag_cut(&self, op: OpId) -> Option<LagCut> {
        *self.lags.get(op)?
    }

    #[inline]
    pub(super) fn limited(&self, delay: Delay, time: Duration) -> Duration {
        self.limits.get(&delay).map_or(time, |cap| time.min(*cap))
    }

    /// Whether operations may run on other streams than they did, and so in another order.
    pub fn is_rewired(&self) -> bool {
        self.links.is_some()
    }
}

fn rewire(graph: &DependencyGraph, fixes: &[&Fix]) -> Arc<Links> {
    let mut wiring = Wiring::as_recorded(graph.trace, &graph.modes);
    let mut lanes = graph.trace.streams.len();
    for edit in fixes.iter().flat_map(|fix| &fix.edits) {
        match edit {
            Edit::Move(moves) => {
                let first_new = lanes;
                for &(op, destination) in moves {
                    wiring.lane_of[op] = match destination {
                        TargetStream::Stream(stream) => stream.into(),
                        TargetStream::NewStream(number) => LaneId::from(first_new + number),
                    };
                    lanes = lanes.max(wiring.lane_of[op].index() + 1);
                }
            }
            Edit::UnblockStreams => {
                for mode in wiring.modes.iter_mut().filter(|mode| **mode == StreamMode::Blocking) {
                    *mode = StreamMode::NonBlocking;
                }
            }
            _ => {}
        }
    }
    Arc::new(Links::new(graph.trace, &graph.host, graph.latency, wiring))
}
