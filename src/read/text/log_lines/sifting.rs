//! Which of a text's timings to believe.

use super::timings::{LoggedTiming, UNLABELLED};
use super::{LineTimings, MIN_REPEATS, all, repeats};
use crate::base::secs;
use crate::read::text::time_words::is_setting;
use crate::trace::Builder;
use rustc_hash::{FxHashMap, FxHashSet};

/// The shell's `time` prints these, which are no stages.
const CPU_TIMES: [&str; 2] = ["user", "sys"];

/// `is_alone` says that no other format found anything in the text.
pub fn sift(found: &mut Vec<LineTimings>, is_alone: bool, trace: &mut Builder) {
    drop_echoes(found);
    drop_columns(found, trace);
    keep_believable(found, is_alone);
}

/// A label that follows many others, as "CUDA" does in `Network CPU 4 ms CUDA 3 ms`, is a column and no loop.
fn drop_columns(found: &mut [LineTimings], trace: &mut Builder) {
    let mut follows: FxHashMap<&str, FxHashSet<&str>> = FxHashMap::default();
    for pair in found.iter().flat_map(|(_, timings)| timings.windows(2)) {
        follows.entry(&pair[1].label).or_default().insert(&pair[0].label);
    }
    follows.retain(|_, before| before.len() >= MIN_REPEATS);
    let columns: FxHashSet<String> = follows.into_keys().map(String::from).collect();
    if !columns.is_empty() {
        trace.remarks.push("Where each stage has several columns of times, only the first was read.".into());
    }
    for (_, timings) in found {
        timings.retain(|timing| !columns.contains(&timing.label));
    }
}

/// A length with no label may be given again with one.
fn drop_echoes(found: &mut [LineTimings]) {
    let is_bare = |timing: &LoggedTiming| timing.label == UNLABELLED && !timing.is_sure;
    let labelled: FxHashSet<&str> =
        all(found).filter(|timing| !is_bare(timing)).map(|timing| &*timing.number).collect();
    if all(found).filter(|timing| is_bare(timing)).all(|timing| labelled.contains(&*timing.number)) {
        for (_, timings) in found {
            timings.retain(|timing| !is_bare(timing));
        }
    }
}

/// A text with no loop may list the totals of its stages.
fn keep_believable(found: &mut Vec<LineTimings>, is_alone: bool) {
    let repeats = repeats(found);
    let is_listed = |timing: &LoggedTiming| {
        timing.stands_alone && !is_setting(&timing.label) && !CPU_TIMES.contains(&&*timing.label)
    };
    let lists_stages = is_alone
        && repeats.values().all(|count| *count < MIN_REPEATS)
        && all(found).filter(|timing| is_listed(timing)).count() > 1;
    for (_, timings) in found.iter_mut() {
        let is_beside_sure =
            timings.iter().any(|timing| timing.is_sure && timing.unit.is_none_or(|unit| unit == secs(1)));
        timings.retain(|timing| {
            timing.is_sure
                || repeats[&timing.label] >= MIN_REPEATS && (timing.unit.is_some() || is_beside_sure)
                || lists_stages && is_listed(timing) && (timing.unit.is_some() || is_beside_sure)
        });
    }
    found.retain(|(_, timings)| !timings.is_empty());
}
