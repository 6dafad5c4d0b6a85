//! What an iteration does more or less often than it did.

use super::likeness::Runs;
use crate::base::words;
use crate::diagnosis::json::Report;
use serde::Serialize;

/// A count has changed only if it moved by this share of the larger of its two values. A guess.
const MIN_SHARE: f64 = 0.1;
/// A count of calls, copies or streams has changed only if it moved by this much. A guess.
const MIN_CHANGE: f64 = 0.5;
/// The bytes that an iteration copies have changed only if they moved by this many. A guess.
const MIN_BYTES: f64 = 65_536.0;
const BYTES: &str = "bytes copied";

#[derive(Debug, Serialize)]
pub struct Count {
    pub what: &'static str,
    pub before: f64,
    pub after: f64,
}

impl Count {
    /// How far the count moved, as a share of the larger of its two values.
    pub fn share_moved(&self) -> f64 {
        (self.after - self.before).abs() / self.before.max(self.after)
    }

    /// Whether the count was at least halved or doubled.
    pub fn is_large_change(&self) -> bool {
        self.share_moved() >= 0.5
    }

    /// "syncs from 512 to 1".
    pub fn in_words(&self) -> String {
        let amount = |value: f64| match self.what {
            BYTES => words::bytes(value.round() as u64),
            _ if value > 0.0 && value < 0.005 => "under 0.01".to_owned(),
            _ if value > 0.0 && value < 0.095 => format!("{value:.2}"),
            _ if value < 9.95 => format!("{value:.1}").trim_end_matches(".0").to_owned(),
            _ => words::number(value.round() as usize),
        };
        format!("{} from {} to {}", self.what, amount(self.before), amount(self.after))
    }
}

/// The counts that changed. AFTER's counts are for the work of one of BEFORE's iterations.
pub fn changes(runs: Runs) -> Vec<Count> {
    let both = runs.before.each_iteration().zip(runs.after.each_iteration());
    let Some((old, new)) = both.filter(|_| runs.have_as_many_ranks() && runs.have_same_main_loop) else {
        return Vec::new();
    };
    let passes = |report: &Report| report.iterations.as_ref().map_or(1, |stats| stats.steady_count.max(1)) as f64;
    let in_each = runs.scale * passes(runs.after) / passes(runs.before);
    let count = |what, before, after: f64| Count { what, before, after: after * in_each };
    let mut counts = vec![
        count("CUDA calls", old.calls, new.calls),
        count("launches", old.launches, new.launches),
        count("syncs", old.syncs, new.syncs),
        count("copies", old.copies, new.copies),
        count(BYTES, old.copied_bytes, new.copied_bytes),
        Count { what: "streams", before: old.streams, after: new.streams },
    ];
    let least = |count: &Count| if count.what == BYTES { MIN_BYTES } else { MIN_CHANGE };
    counts.retain(|count| (count.after - count.before).abs() >= least(count) && count.share_moved() >= MIN_SHARE);
    counts
}
