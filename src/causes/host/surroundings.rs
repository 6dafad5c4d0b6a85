//! What the calls around some gaps say of them: a gap that ends in an upload made a batch.

use crate::base::{median, words};
use crate::causes::{Instance, Instances, LARGE_BYTES, Wording};
use crate::phases::PhaseView;
use crate::timeline::HostCallId;
use crate::trace::{OpId, OpKind};
use std::collections::BTreeSet;

/// Enough of the long gaps to judge by, and the most steps around each that are searched.
const SAMPLE: usize = 100;
const NEARBY: usize = 2000;
/// An upload this large is input, not a flag or an index.
const MIN_INPUT_BYTES: u64 = 1 << 10;
/// Gaps in no more than one iteration in this many are occasional.
const OCCASIONAL: usize = 2;

pub struct Surroundings {
    /// The usual size of the uploads between a gap and the next kernel, if most gaps have them.
    pub uploaded_after: Option<u64>,
    /// The same for the downloads since the kernel before.
    pub downloaded_before: Option<u64>,
    /// How many iterations have a long gap and how many there are, if it is only some.
    pub occasional: Option<(usize, usize)>,
}

impl Surroundings {
    /// Of the gaps that are about as long as `typical`, or longer.
    pub fn of(phase: &PhaseView, gaps: &Instances, typical: Instance) -> Self {
        let host = &phase.graph.host;
        let long = Vec::from_iter(gaps.list.iter().filter(|gap| 2 * gap.time >= typical.time).map(|gap| gap.call));
        let sample = || long.iter().copied().step_by(long.len() / SAMPLE + 1);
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
            let hit: BTreeSet<usize> = long.iter().map(|call| iterations.number_at(host.gap(*call).end)).collect();
            if OCCASIONAL * hit.len() <= phase.steady_iterations().count() {
                occasional = Some((hit.len(), iterations.list.len()));
            }
        }
        Self { uploaded_after, downloaded_before, occasional }
    }

    /// The gaps make the input of every iteration.
    pub fn prepare_input(&self) -> bool {
        self.uploaded_after.is_some() && self.occasional.is_none()
    }

    pub fn describe(&self, wording: &mut Wording) {
        let mut clauses = Vec::new();
        if let Some((some, all)) = self.occasional {
            clauses.push(format!("come in {} of {}", words::number(some), words::count(all, "iteration")));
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

/// The bytes that some steps copy one way, up to the first kernel.
fn moved(phase: &PhaseView, calls: impl Iterator<Item = HostCallId>, kind: OpKind) -> u64 {
    let kinds = &phase.trace.ops.kind;
    let ops = calls.take(NEARBY).filter_map(|call| phase.graph.host.first_op(call));
    phase.trace.bytes_of(ops.take_while(|op| !kinds[*op].computes()).filter(|op: &OpId| kinds[*op] == kind))
}
