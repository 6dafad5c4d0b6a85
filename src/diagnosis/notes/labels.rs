//! What the user's own labels say about each other.

use super::{Note, NoteKind, of_kind};
use crate::base::{SpanSet, ratio, words};
use crate::causes::suspect_gil;
use crate::inputs::{Inputs, Interference, Log, interference};
use crate::trace::{Name, Trace};

/// At most this many pairs of labels, of which one slows the other, get a note.
const MAX_PAIRS: usize = 3;
/// A note lists at most this many other labels that could be the iteration.
const MAX_LISTED: usize = 6;
/// This many of the longest labels are tried as a companion: work on another thread that runs beside the iterations.
const MAX_LABELS: usize = 12;
/// A label is a companion if it runs during at least this share of the iterations' time. A guess.
const COMPANION_SHARE: f64 = 0.3;

pub fn notes(inputs: &Inputs) -> Vec<Note> {
    let trace = inputs.run.trace;
    let pairs = interference(trace);
    let mut notes: Vec<Note> = pairs.iter().take(MAX_PAIRS).map(|pair| slowed(trace, pair)).collect();
    // With calls or a benchmark's times, the causes say the rest.
    let Some(log) = inputs.log().filter(|_| trace.inferences.is_empty()) else { return notes };
    let longest = log.tables.ranges.first().map(|entry| entry.name);
    if pairs.iter().all(|pair| Some(pair.slowed) != longest) {
        notes.extend(of_kind(NoteKind::Observation, companion(log)));
    }
    if !notes.is_empty() {
        notes.push(suspect_gil().into());
    }
    notes.extend(of_kind(NoteKind::Reading, other_fields(log)));
    notes
}

/// Which label is the iteration, where others could have been.
fn other_fields(log: &Log) -> Option<String> {
    let main = log.iteration_label()?;
    let others = log.timed().filter(|entry| entry.name != main && entry.count > 1);
    let others: Vec<String> = others.map(|entry| format!("\"{}\"", log.trace.short(entry.name))).collect();
    if others.is_empty() || log.trace.iteration_label.is_some() {
        return None;
    }
    let others = words::list(&others, MAX_LISTED);
    Some(format!("\"{}\" was taken as the iteration. --field chooses another: {others}.", log.trace.short(main)))
}

fn slowed(trace: &Trace, pair: &Interference) -> Note {
    let [slowed, beside] = [pair.slowed, pair.beside].map(|name| trace.short(name));
    let [together, alone] = [pair.together, pair.alone].map(words::time);
    let text = format!("\"{slowed}\" is slower while \"{beside}\" runs: {together} against {alone} without it.");
    Note::new(NoteKind::Observation, text)
}

/// Names a label on another thread that runs during much of the iterations, and so may slow them.
fn companion(log: &Log) -> Option<String> {
    let trace = log.trace;
    let main = log.iteration_label()?;
    let ranges = |name: Name| trace.ranges.iter().filter(move |range| range.name == name);
    let spans = |name: Name| ranges(name).map(|range| range.span).collect::<SpanSet>();
    let thread = |name: Name| ranges(name).next().map(|range| range.thread);
    let iterations = spans(main);
    for other in log.tables.ranges.iter().take(MAX_LABELS).map(|entry| entry.name) {
        let share = ratio(iterations.shared_with(&spans(other)), iterations.total());
        if thread(other) != thread(main) && share >= COMPANION_SHARE {
            let [main, other] = [main, other].map(|name| trace.short(name));
            let share = words::percent(share);
            return Some(format!(
                "\"{other}\" runs during {share} of \"{main}\". Whether that makes it slower needs a run of \
                 \"{main}\" alone, to compare."
            ));
        }
    }
    None
}
