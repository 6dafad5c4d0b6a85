//! Lengths of time in a program's own output, such as `Inference #1 took 9.58s`.

use super::Lines;
use super::cells::{Decimal, Parsed, length, unit};
use crate::read::Options;
use crate::read::format::{Format, Reader, Standing};
use crate::trace::{Builder, Duration, days, secs};
use anyhow::Result;
use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::tag;
use nom::character::complete::{alpha1, char, one_of, space0, space1, u16};
use nom::combinator::verify;
use nom::multi::separated_list1;
use nom::sequence::{delimited, separated_pair};
use std::collections::BTreeMap;

pub const FORMAT: Format =
    Format { label: "log lines", standing: Standing::OwnTimes, reader: Reader::Lines { only_alone: false, read } };

/// Words that stand between a label and its length, and are no part of the label.
const VERBS: [&str; 11] =
    ["took", "takes", "taken", "cost", "costs", "in", "elapsed", "finished", "done", "completed", "is"];
/// Words that make a label one of a length.
const NOUNS: [&str; 3] = ["time", "latency", "duration"];
const MOST_LABEL_WORDS: usize = 4;
/// "name: 5 ms" might be a setting, unless it comes this often.
const FEWEST_REPEATS: usize = 3;

fn read(lines: &mut Lines, options: &Options, trace: &mut Builder) -> Result<bool> {
    let mut repeats: BTreeMap<String, usize> = BTreeMap::new();
    lines.offer(|line| {
        for timing in timings(line, options.unit) {
            *repeats.entry(timing.label).or_default() += 1;
        }
        false
    });
    lines.offer(|line| {
        let before = trace.ranges.len();
        for timing in timings(line, options.unit) {
            if timing.sure || repeats[&timing.label] >= FEWEST_REPEATS {
                trace.add_length("log", &timing.label, timing.length);
            }
        }
        trace.ranges.len() > before
    });
    Ok(!trace.ranges.is_empty())
}

struct Timing {
    label: String,
    length: Duration,
    /// The wording leaves no doubt that something was timed.
    sure: bool,
}

/// `bare_unit` is for a time that names none.
fn timings(line: &str, bare_unit: Option<Duration>) -> Vec<Timing> {
    let (mut found, mut label_from, mut previous) = (Vec::new(), 0, ' ');
    for (at, c) in line.char_indices().take(2000) {
        if at >= label_from && c.is_ascii_digit() && " \t:=(".contains(previous) {
            let (before, from) = (&line[label_from..at], &line[at..]);
            if let Ok((rest, labelled)) = labels_after(from) {
                found.extend(labelled.into_iter().map(|(length, label)| Timing {
                    label: label.to_owned(),
                    length,
                    sure: true,
                }));
                label_from = line.len() - rest.len();
            } else if let Some((before, rest, length)) =
                long_length(from).ok().map(|(rest, length)| (before, rest, length)).or_else(|| unit_first(before, from))
            {
                found.extend(timing(before, length));
                label_from = line.len() - rest.len();
            } else if let Some(length) = bare_unit.and_then(|unit| Decimal::parse(from, '.')?.time(unit)) {
                found.extend(timing(before, length).filter(|timing| timing.sure));
            }
        }
        previous = c;
    }
    found
}

/// A length that may have minutes before it, as in `1m30.5s`.
fn long_length(input: &str) -> Parsed<'_, Duration> {
    let with_minutes = (u16, alt((tag("min"), tag("m"))), space0, length)
        .map(|(minutes, .., rest)| i64::from(minutes) * secs(60) + rest);
    alt((with_minutes, length)).parse(input)
}

/// `1.2ms preprocess, 7.1ms inference` or `21ms/step`.
fn labels_after(input: &str) -> Parsed<'_, Vec<(Duration, &str)>> {
    let several =
        verify(separated_list1(tag(", "), separated_pair(length, space1, alpha1)), |list: &[_]| list.len() > 1);
    alt((several, separated_pair(length, char('/'), alpha1).map(|pair| vec![pair]))).parse(input)
}

/// `time (ms): 12.5`, where the unit comes before the number.
fn unit_first<'a>(before: &'a str, from: &'a str) -> Option<(&'a str, &'a str, Duration)> {
    let open = before.rfind('(')?;
    let (between, unit) =
        delimited(char('('), unit, (char(')'), space0, one_of(":="), space0)).parse(&before[open..]).ok()?;
    if !between.is_empty() {
        return None;
    }
    let (number, rest) = from.split_at(from.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(from.len()));
    Some((&before[..open], rest, Decimal::parse(number, '.')?.time(unit)?))
}

fn timing(before: &str, length: Duration) -> Option<Timing> {
    let is = |list: &[&str], word: &str| list.contains(&word.to_lowercase().as_str());
    // A logger's prefix ends with a bracket, and a path or an address is no label.
    let words =
        before.rsplit([']', '|', ',', ';']).next()?.split_whitespace().filter(|word| !word.contains(['/', '\\', '@']));
    // In "frame 3: decode 4 ms", the label is what follows the colon.
    let words: Vec<&str> = words.collect();
    let counter = words.iter().rposition(|word| {
        word.strip_suffix(':').is_some_and(|number| number.trim_start_matches('#').parse::<u64>().is_ok())
    });
    let named = counter.map(|at| &words[at + 1..]).filter(|after| after.iter().any(|word| !is(&VERBS, word)));
    let words = named.unwrap_or(&words).iter().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    let mut words: Vec<&str> = words.filter(|word| word.starts_with(char::is_alphabetic)).collect();
    let sure =
        words.iter().any(|word| is(&["took", "elapsed"], word)) || words.last().is_some_and(|word| is(&NOUNS, word));
    while words.len() > 1 && words.last().is_some_and(|word| is(&VERBS, word)) {
        words.pop();
    }
    words.retain(|word| !["INFO", "DEBUG", "WARN", "WARNING"].contains(word));
    let label = words[words.len().saturating_sub(MOST_LABEL_WORDS)..].join(" ");
    if label.is_empty() || length > days(1) {
        return None;
    }
    Some(Timing { label, length, sure })
}
