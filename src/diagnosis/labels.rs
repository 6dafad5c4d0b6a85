//! What the user's own labels say about each other.

use super::report::{Note, NoteKind};
use crate::analysis::figures::{Interference, interference};
use crate::analysis::{Analysis, Origin};
use crate::causes::suspect_gil;
use crate::trace::{Cover, Name, Trace, ratio, words};

const MOST_PAIRS: usize = 3;
/// How many labels are tried as the iterations' companion, and the share of their time that it must run in.
const MOST_LABELS: usize = 12;
const BESIDE: f64 = 0.3;

pub fn notes(run: &Analysis) -> Vec<Note> {
    let trace = run.trace;
    let pairs = interference(trace);
    let mut notes: Vec<Note> = pairs.iter().take(MOST_PAIRS).map(|pair| slowed(trace, pair)).collect();
    // With calls or a benchmark's times, the causes say the rest.
    if !trace.calls.is_empty() || !trace.inferences.is_empty() {
        return notes;
    }
    let longest = run.tables.ranges.first().map(|entry| entry.name);
    if pairs.iter().all(|pair| Some(pair.slowed) != longest)
        && let Some(Origin::Timestamps(main)) = run.iterations.as_ref().map(|found| found.origin)
    {
        notes.extend(companion(run, main));
    }
    if !notes.is_empty() {
        notes.push(suspect_gil().into());
    }
    notes
}

fn slowed(trace: &Trace, pair: &Interference) -> Note {
    let (slowed, beside) = (trace.short(pair.slowed), trace.short(pair.beside));
    let (together, alone) = (words::time(pair.together), words::time(pair.alone));
    Note::new(
        NoteKind::Observation,
        format!("\"{slowed}\" is slower while \"{beside}\" runs: {together} against {alone} without it."),
    )
}

/// A label on another thread that runs during much of `main`, which never runs without it.
fn companion(run: &Analysis, main: Name) -> Option<Note> {
    let trace = run.trace;
    let ranges = |name: Name| trace.ranges.iter().filter(move |range| range.name == name);
    let cover = |name: Name| ranges(name).map(|range| range.span).collect::<Cover>();
    let thread = |name: Name| ranges(name).next().map(|range| range.thread);
    let ours = cover(main);
    for other in run.tables.ranges.iter().take(MOST_LABELS).map(|entry| entry.name) {
        let share = ratio(ours.shared_with(&cover(other)), ours.total());
        if thread(other) != thread(main) && share >= BESIDE {
            let (main, other, share) = (trace.short(main), trace.short(other), words::percent(share));
            let text = format!(
                "\"{other}\" runs during {share} of \"{main}\". Whether that makes it slower needs a run of \
                 \"{main}\" alone, to compare."
            );
            return Some(Note::new(NoteKind::Observation, text));
        }
    }
    None
}
