//! Which of a text's timings to believe.

use super::timings::{LoggedTiming, UNLABELLED};
use super::{LineTimings, MIN_REPEATS, all_timings, label_counts};
use crate::base::secs;
use crate::read::text::time_words::is_setting;
use crate::trace::Builder;
use rustc_hash::{FxHashMap, FxHashSet};

/// Labels that the shell's `time` prints, which are no stages.
const CPU_TIMES: [&str; 2] = ["user", "sys"];

/// Drops the timings that are not believed. `is_alone` says that no other format found anything in the text.
pub fn sift(logged: &mut Vec<LineTimings>, is_alone: bool, trace: &mut Builder) {
    drop_echoes(logged);
    drop_columns(logged, trace);
    keep_believable(logged, is_alone);
}

/// Drops each label that follows many others, as "CUDA" does in `Network CPU 4 ms CUDA 3 ms`: it is a second column of
/// times and no loop.
fn drop_columns(logged: &mut [LineTimings], trace: &mut Builder) {
    let mut follows: FxHashMap<&str, FxHashSet<&str>> = FxHashMap::default();
    for pair in logged.iter().flat_map(|(_, timings)| timings.windows(2)) {
        follows.entry(&pair[1].label).or_default().insert(&pair[0].label);
    }
    follows.retain(|_, before| before.len() >= MIN_REPEATS);
    let columns: FxHashSet<String> = follows.into_keys().map(String::from).collect();
    if !columns.is_empty() {
        trace.remarks.push("Where each stage has several columns of times, only the first was read.".into());
    }
    for (_, timings) in logged {
        timings.retain(|timing| !columns.contains(&timing.label));
    }
}

/// Drops the lengths with no label, if the log gives every one of them again with a label.
fn drop_echoes(logged: &mut [LineTimings]) {
    let is_bare = |timing: &LoggedTiming| timing.label == UNLABELLED && !timing.is_sure;
    let labelled: FxHashSet<&str> =
        all_timings(logged).filter(|timing| !is_bare(timing)).map(|timing| &*timing.number).collect();
    if all_timings(logged).filter(|timing| is_bare(timing)).all(|timing| labelled.contains(&*timing.number)) {
        for (_, timings) in logged {
            timings.retain(|timing| !is_bare(timing));
        }
    }
}

/// Keeps the timings whose wording is sure, or whose label repeats. In a text with no loop, also keeps a list of
/// stages' totals.
fn keep_believable(logged: &mut Vec<LineTimings>, is_alone: bool) {
    let repeats = label_counts(logged);
    let is_listed = |timing: &LoggedTiming| {
        timing.stands_alone && !is_setting(&timing.label) && !CPU_TIMES.contains(&&*timing.label)
    };
    let lists_stages = is_alone
        && repeats.values().all(|count| *count < MIN_REPEATS)
        && all_timings(logged).filter(|timing| is_listed(timing)).count() > 1;
    for (_, timings) in logged.iter_mut() {
        let is_beside_sure =
            timings.iter().any(|timing| timing.is_sure && timing.unit.is_none_or(|unit| unit == secs(1)));
        timings.retain(|timing| {
            let is_stage = repeats[&timing.label] >= MIN_REPEATS || lists_stages && is_listed(timing);
            timing.is_sure || is_stage && (timing.unit.is_some() || is_beside_sure)
        });
    }
    logged.retain(|(_, timings)| !timings.is_empty());
}
