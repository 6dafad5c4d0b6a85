//! What an iteration does more or less often than it did.

use super::likeness::Runs;
use crate::diagnosis::report::{EachIteration, Report};
use crate::trace::words;
use serde::Serialize;

/// A count has changed if it moved by this share of the larger, and by this much.
const LEAST_SHARE: f64 = 0.1;
const LEAST_CHANGE: f64 = 0.5;
const BYTES: &str = "bytes copied";

#[derive(Debug, Serialize)]
pub struct Count {
    pub what: &'static str,
    pub before: f64,
    pub after: f64,
}

impl Count {
    /// "syncs from 512 to 1".
    pub fn in_words(&self) -> String {
        let amount = |value: f64| match self.what {
            BYTES => words::bytes(value.round() as u64),
            _ if value < 9.95 => format!("{value:.1}").trim_end_matches(".0").to_owned(),
            _ => words::number(value.round() as usize),
        };
        format!("{} from {} to {}", self.what, amount(self.before), amount(self.after))
    }
}

pub fn changes(runs: Runs) -> Vec<Count> {
    let each = |report: &Report| -> Option<EachIteration> { report.iterations.as_ref()?.each };
    let (Some(old), Some(new)) = (each(runs.before), each(runs.after)) else { return Vec::new() };
    let count = |what, before, after| Count { what, before, after };
    let mut counts = vec![
        count("CUDA calls", old.calls, new.calls),
        count("launches", old.launches, new.launches),
        count("syncs", old.syncs, new.syncs),
        count("copies", old.copies, new.copies),
        count(BYTES, old.copied_bytes, new.copied_bytes),
        count("streams", old.streams, new.streams),
    ];
    counts.retain(|one| (one.after - one.before).abs() >= LEAST_CHANGE.max(LEAST_SHARE * one.before.max(one.after)));
    counts
}
