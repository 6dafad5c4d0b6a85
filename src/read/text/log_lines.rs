//! Lengths of time in a program's own output, such as `Inference #1 took 9.58s`.

use super::Lines;
use super::cells::{Decimal, length, unit};
use crate::trace::*;
use nom::Parser;
use nom::character::complete::{char, one_of, space0};
use nom::sequence::delimited;
use std::collections::BTreeMap;

/// Words that stand between a label and its length, and are no part of the label.
const VERBS: [&str; 11] =
    ["took", "takes", "taken", "cost", "costs", "in", "elapsed", "finished", "done", "completed", "is"];
/// Words that make a label one of a length.
const NOUNS: [&str; 3] = ["time", "latency", "duration"];
const MOST_LABEL_WORDS: usize = 4;

pub fn read(lines: &mut Lines) -> Option<Trace> {
    let mut repeats: BTreeMap<String, usize> = BTreeMap::new();
    lines.offer(|line| {
        timings(line).into_iter().for_each(|timing| *repeats.entry(timing.label).or_default() += 1);
        false
    });
    let mut trace = Trace::new(Source::Log);
    trace.captured.lengths_only = true;
    let (thread, mut now) = (trace.labelled_thread("log"), 0);
    lines.offer(|line| {
        let before = trace.ranges.len();
        // "name: 5 ms" might be a setting, unless it keeps coming back.
        for timing in timings(line).into_iter().filter(|timing| timing.sure || repeats[&timing.label] >= 3) {
            let name = trace.names.intern(&timing.label);
            trace.ranges.push(Range {
                span: Span::new(now, now.saturating_add(timing.length)),
                thread,
                name,
                own: true,
            });
            now = now.saturating_add(timing.length);
        }
        trace.ranges.len() > before
    });
    (!trace.ranges.is_empty()).then_some(trace)
}

struct Timing {
    label: String,
    length: Nanos,
    /// The wording leaves no doubt that something was timed.
    sure: bool,
}

fn timings(line: &str) -> Vec<Timing> {
    let (mut found, mut label_from, mut previous) = (Vec::new(), 0, ' ');
    for (at, c) in line.char_indices().take(2000) {
        if at >= label_from && c.is_ascii_digit() && " \t:=(".contains(previous) {
            let before = &line[label_from..at];
            if let Some((before, rest, length)) = length(&line[at..])
                .ok()
                .map(|(rest, length)| (before, rest, length))
                .or_else(|| unit_first(before, &line[at..]))
            {
                found.extend(timing(before, length));
                label_from = line.len() - rest.len();
            }
        }
        previous = c;
    }
    found
}

/// `time (ms): 12.5`, where the unit comes before the number.
fn unit_first<'a>(before: &'a str, from: &'a str) -> Option<(&'a str, &'a str, Nanos)> {
    let open = before.rfind('(')?;
    let (between, unit) =
        delimited(char('('), unit, (char(')'), space0, one_of(":="), space0)).parse(&before[open..]).ok()?;
    let (number, rest) = from.split_at(from.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(from.len()));
    Some((&before[..open], rest, Decimal::parse(number, '.')?.times(unit).filter(|_| between.is_empty())?))
}

fn timing(before: &str, length: Nanos) -> Option<Timing> {
    let is = |list: &[&str], word: &str| list.contains(&word.to_lowercase().as_str());
    // A logger's prefix ends with a bracket, and a path or an address is no label.
    let words =
        before.rsplit([']', '|', ',', ';']).next()?.split_whitespace().filter(|word| !word.contains(['/', '\\', '@']));
    let words = words.map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    let mut words: Vec<&str> = words.filter(|word| word.starts_with(char::is_alphabetic)).collect();
    let sure =
        words.iter().any(|word| is(&["took", "elapsed"], word)) || words.last().is_some_and(|word| is(&NOUNS, word));
    let linked = sure || before.trim_end().ends_with([':', '=']) || words.last().is_some_and(|word| is(&VERBS, word));
    while words.len() > 1 && words.last().is_some_and(|word| is(&VERBS, word)) {
        words.pop();
    }
    words.retain(|word| !["INFO", "DEBUG", "WARN", "WARNING"].contains(word));
    let label = words[words.len().saturating_sub(MOST_LABEL_WORDS)..].join(" ");
    (linked && !label.is_empty() && length <= DAY).then_some(Timing { label, length, sure })
}
