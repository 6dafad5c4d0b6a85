//! How far the replay can be trusted.
//!
//! The unchanged replay keeps every recorded delay, and so can hardly be wrong. With the long delays capped, it has to
//! explain the run from calls and dependencies alone.

use super::Finding;
use super::pricing::Baseline;
use crate::base::{Duration, Instant};
use crate::phases::PhaseView;
use crate::timeline::{Edit, Fix, LagCut, Stuck};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SelfCheck {
    pub recorded_s: f64,
    pub replayed_s: f64,
    /// The share of the recorded time that neither the replay nor a finding explains.
    pub error: f64,
}

pub struct ReplayCheck<'a> {
    pub baseline: Baseline<'a>,
    /// When the recording ends.
    recorded: Instant,
    /// When the replay ends if each operation's lag, its delay from being ready to starting, is capped at the usual
    /// lag.
    capped: Instant,
}

impl<'a> ReplayCheck<'a> {
    pub fn new(phase: PhaseView<'a>) -> Result<Self, Stuck> {
        let graph = phase.graph;
        let capped = || {
            let async_calls = phase.calls().filter(|call| !graph.links.blocks_on_itself(*call));
            let queued = async_calls.flat_map(|call| graph.host.ops_of(call));
            let delayed = queued.copied().filter(|op| graph.lag(*op) > graph.timing.usual_lag);
            let fix = Fix::new([Edit::Lags(LagCut::Excess, delayed.collect())]);
            phase.timeline.work_with(&[&fix], &[])?[0].map(|work| work.end).ok_or(Stuck)
        };
        let (baseline, capped) = rayon::join(|| Baseline::as_recorded(phase), capped);
        let main_work = phase.trace.ops.ids().filter(|op| graph.is_main_work(*op));
        let recorded = main_work.map(|op| graph.links.finish_of(op)).max().ok_or(Stuck)?;
        Ok(Self { baseline: baseline?, recorded, capped: capped? })
    }

    /// Measures how much of the run the replay leaves unexplained. A finding whose fix trims long lags explains as much
    /// of them as it saves.
    pub fn against(&self, findings: &[Finding]) -> SelfCheck {
        let Baseline { phase, end, .. } = self.baseline;
        let trimming = findings.iter().filter(|finding| finding.fix().is_some_and(Fix::trims_lags));
        let explained: Duration = trimming.filter_map(|finding| finding.price.known()).sum();
        let error = phase.share((end - self.capped - explained).or_zero() + (self.recorded - end).abs());
        let start = phase.extent().start;
        SelfCheck { recorded_s: (self.recorded - start).seconds(), replayed_s: (self.capped - start).seconds(), error }
    }
}
