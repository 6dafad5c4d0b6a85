//! What the user's own labels say about each other.

mod interference;

use super::{Analysis, TableEntry};
use crate::base::{Duration, SpanSet, ratio, words};
use crate::catalog::is_whole;
use crate::causes::suspect_gil;
use crate::diagnosis::json::{Note, NoteKind, Report, StageJson};
use crate::phases::IterationOrigin;
use crate::trace::{Captured, Name, Trace};
use interference::{Interference, interference};
use rustc_hash::FxHashSet;

const MAX_PAIRS: usize = 3;
const MAX_STAGES: usize = 6;
/// How many labels are tried as the iterations' companion, and the share of their time that it must run in.
const MAX_LABELS: usize = 12;
const BESIDE: f64 = 0.3;
const QUARTERS: usize = 4;
/// Times have risen if they end at this many times what they began with.
const RISEN: f64 = 1.5;

pub fn notes(run: &Analysis) -> Vec<Note> {
    let trace = run.trace;
    let pairs = interference(trace);
    let mut notes: Vec<Note> = pairs.iter().take(MAX_PAIRS).map(|pair| slowed(trace, pair)).collect();
    // With calls or a benchmark's times, the causes say the rest.
    if !trace.calls.is_empty() || !trace.inferences.is_empty() {
        return notes;
    }
    let longest = run.tables.ranges.first().map(|entry| entry.name);
    if pairs.iter().all(|pair| Some(pair.slowed) != longest)
        && let Some(IterationOrigin::Timestamps(main)) = run.iterations.as_ref().map(|found| found.origin)
    {
        notes.extend(companion(run, main));
    }
    if !notes.is_empty() {
        notes.push(suspect_gil().into());
    }
    notes.extend(other_fields(run));
    notes
}

/// The labels that have a place on the timeline, the most time first.
fn timed<'r>(run: &'r Analysis) -> impl Iterator<Item = &'r TableEntry> {
    let names: FxHashSet<Name> = run.trace.ranges.name.iter().copied().collect();
    run.tables.ranges.iter().filter(move |entry| names.contains(&entry.name))
}

fn typical(run: &Analysis, entry: &TableEntry) -> (Name, Duration) {
    (entry.name, if run.iterations.is_some() { entry.median.unwrap_or_default() } else { entry.total })
}

/// The labels that hold others.
fn wholes(trace: &Trace) -> FxHashSet<Name> {
    let parts = trace.ranges.iter().filter(|range| !range.span.is_empty());
    parts.filter_map(|range| Some(trace.ranges.name[range.parent?])).collect()
}

/// The longest of those, with its typical time.
fn whole(run: &Analysis) -> Option<(Name, Duration)> {
    let wholes = wholes(run.trace);
    timed(run).find(|entry| wholes.contains(&entry.name)).map(|entry| typical(run, entry))
}

/// Those that are no whole of others, each with its typical time, the longest first.
fn stages(run: &Analysis) -> Vec<(Name, Duration)> {
    let wholes = wholes(run.trace);
    let is_stage = |entry: &&TableEntry| !wholes.contains(&entry.name) && (run.iterations.is_none() || entry.count > 1);
    let mut stages: Vec<(Name, Duration)> = timed(run).filter(is_stage).map(|entry| typical(run, entry)).collect();
    stages.sort_by_key(|(_, time)| -*time);
    // A total may stand above its parts, or be of several passes.
    if stages.len() > 2 && is_whole(run.trace.recorded(stages[0].0)) {
        stages.remove(0);
    }
    // Another timer may give the whole again.
    if let (Some((_, whole)), true) = (whole(run), stages.len() > 2) {
        stages.retain(|(_, time)| *time < whole);
    }
    stages
}

/// Those that come about once in each of `iterations`. None where the user has chosen one.
pub fn stages_of_each(run: &Analysis, iterations: usize) -> Vec<StageJson> {
    let trace = run.trace;
    if !trace.has(Captured::LENGTHS_ONLY) || !trace.calls.is_empty() || trace.iteration_label.is_some() {
        return Vec::new();
    }
    let in_each = run.tables.ranges.iter().filter(|entry| entry.count.abs_diff(iterations) <= 1 + iterations / 10);
    let in_each: FxHashSet<Name> = in_each.map(|entry| entry.name).collect();
    let stages = stages(run).into_iter().filter(|(name, _)| in_each.contains(name));
    stages.map(|(name, time)| StageJson { label: trace.short(name), median_s: time.seconds() }).collect()
}

/// A whole, and what its stages leave of it, if that is more than any of them takes.
fn untimed(run: &Analysis) -> Option<(Name, Duration)> {
    let (name, whole) = whole(run)?;
    let ranges = &run.trace.ranges;
    let parts = ranges.iter().filter(|range| range.parent.is_some_and(|parent| ranges.name[parent] == name));
    let parts: FxHashSet<Name> = parts.map(|range| range.name).collect();
    let times: Vec<Duration> =
        stages(run).into_iter().filter(|(name, _)| parts.contains(name)).map(|(_, time)| time).collect();
    let rest = whole - times.iter().copied().sum();
    if rest > *times.first()? { Some((name, rest)) } else { None }
}

/// The least time of the first quarter of the iterations and of the last, if each quarter is slower than the one before.
fn rise(report: &Report) -> Option<(f64, f64)> {
    let times = report.iterations.as_ref()?.times_s.get(1..).filter(|times| times.len() >= QUARTERS)?;
    let quarter = |number: usize| &times[number * times.len() / QUARTERS..(number + 1) * times.len() / QUARTERS];
    let least: Vec<f64> =
        (0..QUARTERS).map(|number| quarter(number).iter().copied().fold(f64::MAX, f64::min)).collect();
    let first = least[0];
    let last = least[QUARTERS - 1];
    if least.is_sorted_by(|a, b| a < b) && last >= RISEN * first { Some((first, last)) } else { None }
}

/// For a run of which only the program's own times are known.
pub fn headline(run: &Analysis, report: &Report) -> String {
    if let Some((name, rest)) =
        untimed(run).filter(|_| run.iterations.is_none() && run.trace.has(Captured::LENGTHS_ONLY))
    {
        return format!(
            "{} of \"{}\" lies outside the stages that were timed",
            words::time(rest),
            run.trace.short(name)
        );
    }
    let each = if run.iterations.is_some() { " each time" } else { "" };
    if let Some((first, last)) = rise(report) {
        return format!(
            "The times rise from {} to {} or more; timestamps cannot show why",
            words::time_s(first),
            words::time_s(last)
        );
    }
    let what = match (&stages(run)[..], &report.iterations) {
        ([(name, time), _, ..], _) if run.trace.has(Captured::LENGTHS_ONLY) => {
            format!("\"{}\" takes the longest, {}{each}", run.trace.short(*name), words::time(*time))
        }
        (_, Some(iterations)) => format!("An iteration takes {}", words::time_s(iterations.median_s)),
        ([(name, time), ..], None) => format!("\"{}\" takes {}", run.trace.short(*name), words::time(*time)),
        ([], None) => return "Timestamps show how long things took, not why".to_owned(),
    };
    format!("{what}; timestamps cannot show why")
}

pub fn rising(run: &Analysis, report: &Report) -> Option<String> {
    let sentence = "If these are runs of growing size, they are no iterations. If they do the same work, something piles \
                    up or the GPU gets hot: record a late stretch.";
    let is_a_log = run.trace.has(Captured::OWN_TIMES) && run.trace.calls.is_empty() && run.benchmark.is_none();
    if is_a_log && rise(report).is_some() { Some(sentence.to_owned()) } else { None }
}

/// How a log's time is shared between its stages.
pub fn sentences(run: &Analysis, report: &Report) -> Vec<String> {
    if !run.trace.has(Captured::LENGTHS_ONLY)
        || !run.trace.calls.is_empty()
        || run.summary.is_some()
        || run.benchmark.is_some()
    {
        return Vec::new();
    }
    let in_words = |(name, time): &(Name, Duration)| format!("\"{}\" {}", run.trace.short(*name), words::time(*time));
    let stages: Vec<String> = stages(run).iter().map(in_words).collect();
    if stages.len() < 2 && untimed(run).is_none() {
        return Vec::new();
    }
    let mut lines = vec![
        format!(
            "The stages {}take: {}.",
            if run.iterations.is_some() { "typically " } else { "" },
            words::list(&stages, MAX_STAGES)
        ),
        "The GPU works on after a launch returns, so unless each stage ends with a sync, its time is charged to the \
         next stage that waits."
            .to_owned(),
    ];
    if let Some(each) = report.iterations.as_ref().filter(|each| each.other_stages_s() > 0.0) {
        lines[0] += &format!(
            " One after another, that is {}.",
            words::time_s(each.stages.iter().map(|stage| stage.median_s).sum())
        );
    }
    if let Some((name, rest)) = untimed(run) {
        lines.insert(1, format!("That leaves {} of \"{}\" in no stage.", words::time(rest), run.trace.short(name)));
    }
    if run.iterations.is_none() {
        lines.push("Nothing repeats, so these times may hold start-up. Time several passes.".to_owned());
    }
    lines
}

/// Which label is the iteration, where others could have been.
fn other_fields(run: &Analysis) -> Option<Note> {
    let IterationOrigin::Timestamps(main) = run.iterations.as_ref()?.origin else { return None };
    let others = timed(run).filter(|entry| entry.name != main && entry.count > 1);
    let others: Vec<String> = others.map(|entry| format!("\"{}\"", run.trace.short(entry.name))).collect();
    if others.is_empty() || run.trace.iteration_label.is_some() {
        return None;
    }
    let main = run.trace.short(main);
    let others = words::list(&others, MAX_STAGES);
    Some(Note::new(
        NoteKind::Reading,
        format!("\"{main}\" was taken as the iteration. --field chooses another: {others}."),
    ))
}

fn slowed(trace: &Trace, pair: &Interference) -> Note {
    let slowed = trace.short(pair.slowed);
    let beside = trace.short(pair.beside);
    let together = words::time(pair.together);
    let alone = words::time(pair.alone);
    Note::new(
        NoteKind::Observation,
        format!("\"{slowed}\" is slower while \"{beside}\" runs: {together} against {alone} without it."),
    )
}

/// A label on another thread that runs during much of `main`, which never runs without it.
fn companion(run: &Analysis, main: Name) -> Option<Note> {
    let trace = run.trace;
    let ranges = |name: Name| trace.ranges.iter().filter(move |range| range.name == name);
    let cover = |name: Name| ranges(name).map(|range| range.span).collect::<SpanSet>();
    let thread = |name: Name| ranges(name).next().map(|range| range.thread);
    let ours = cover(main);
    for other in run.tables.ranges.iter().take(MAX_LABELS).map(|entry| entry.name) {
        let share = ratio(ours.shared_with(&cover(other)), ours.total());
        if thread(other) != thread(main) && share >= BESIDE {
            let main = trace.short(main);
            let other = trace.short(other);
            let share = words::percent(share);
            let text = format!(
                "\"{other}\" runs during {share} of \"{main}\". Whether that makes it slower needs a run of \
                 \"{main}\" alone, to compare."
            );
            return Some(Note::new(NoteKind::Observation, text));
        }
    }
    None
}
