//! What the calls around some host gaps say about them. For example, a gap that ends in an upload made a batch.

use crate::base::{median, words};
use crate::causes::{Instance, Instances, LARGE_BYTES, Wording};
use crate::phases::PhaseView;
use crate::timeline::HostCallId;
use crate::trace::{OpId, OpKind};
use std::collections::BTreeSet;

/// About how many of the long gaps are sampled.
const GAPS_SAMPLED: usize = 100;
/// The most calls that are searched on each side of a gap.
const MAX_CALLS_SEARCHED: usize = 2000;
/// An upload of at least this size is input, not a flag or an index. A guess.
const MIN_INPUT_BYTES: u64 = 1 << 10;
/// Gaps that come in at most one iteration in this many are called occasional. A guess.
const OCCASIONAL: usize = 2;

pub struct Surroundings {
    /// The usual size of the uploads between a gap and the next kernel, if most gaps have them.
    pub uploaded_after: Option<u64>,
    /// The usual size of the downloads around a gap, if most gaps follow one and the size is large.
    pub downloaded_before: Option<u64>,
    /// How many iterations have a long gap and how many iterations there are, if the gaps are occasional.
    pub occasional: Option<(usize, usize)>,
}

impl Surroundings {
    /// Examines the gaps that are at least half as long as `typical`.
    pub fn of(phase: &PhaseView, gaps: &Instances, typical: Instance) -> Self {
        let host = &phase.graph.host;
        let long = Vec::from_iter(gaps.list.iter().filter(|gap| 2 * gap.time >= typical.time).map(|gap| gap.call));
        let sample = || long.iter().copied().step_by(long.len() / GAPS_SAMPLED + 1);
        let from = |call: HostCallId| std::iter::once(call).chain(host.later(call));
        let uploaded = median(sample().map(|call| moved(phase, from(call), OpKind::Upload)));
        // A checkpoint's gaps lie among its downloads.
        let around = |call: HostCallId| match moved(phase, host.earlier(call), OpKind::Download) {
            0 => 0,
            before => before.saturating_add(moved(phase, from(call), OpKind::Download)),
        };
        let downloaded = median(sample().map(around));
        let uploaded_after = if uploaded >= MIN_INPUT_BYTES { Some(uploaded) } else { None };
        let downloaded_before = if downloaded >= LARGE_BYTES { Some(downloaded) } else { None };
        let mut occasional = None;
        if let Some(iterations) = phase.iterations {
            let numbers: BTreeSet<usize> = long.iter().map(|call| iterations.number_at(host.gap(*call).end)).collect();
            if OCCASIONAL * numbers.len() <= phase.steady_iterations().count() {
                occasional = Some((numbers.len(), iterations.list.len()));
            }
        }
        Self { uploaded_after, downloaded_before, occasional }
    }

    /// Whether the gaps make the input of every iteration.
    pub fn prepare_input(&self) -> bool {
        self.uploaded_after.is_some() && self.occasional.is_none()
    }

    pub fn describe(&self, wording: &mut Wording) {
        let mut clauses = Vec::new();
        if let Some((with_gap, total)) = self.occasional {
            clauses.push(format!("come in {} of {}", words::number(with_gap), words::count(total, "iteration")));
        }
        if let Some(bytes) = self.downloaded_before {
            clauses.push(format!("follow {} of downloads", words::bytes(bytes)));
        }
        if let Some(bytes) = self.uploaded_after {
            clauses.push(format!("end in an upload of {}", words::bytes(bytes)));
        }
        let guess = match (self.occasional, self.downloaded_before, self.uploaded_after) {
            (Some(_), Some(_), _) => ", as saving a checkpoint or results does",
            (None, None, Some(_)) => ", as preparing the input does",
            (None, Some(_), None) => ", as working on the results does",
            _ => "",
        };
        if !clauses.is_empty() {
            wording.say(format!("The long ones {}{guess}.", words::list(&clauses, clauses.len())));
        }
    }
}

/// The bytes that some calls copy one way, up to the first kernel.
fn moved(phase: &PhaseView, calls: impl Iterator<Item = HostCallId>, kind: OpKind) -> u64 {
    let kinds = &phase.trace.ops.kind;
    let ops = calls.take(MAX_CALLS_SEARCHED).filter_map(|call| phase.graph.host.first_op(call));
    phase.trace.bytes_of(ops.take_while(|op| !kinds[*op].computes()).filter(|op: &OpId| kinds[*op] == kind))
}
