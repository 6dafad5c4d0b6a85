//! Lengths of time that a program logged with no start: sets aside those that are no lengths, and lays the rest out.

use super::time_words::{is_average, is_countdown, is_extreme, may_be_a_clock};
use crate::base::{CountAndTime, Duration, Instant, Span, days, words};
use crate::catalog::is_whole;
use crate::trace::{Builder, Captured, SummaryKind, SummaryRow};
use std::collections::BTreeMap;

/// So many values in one direction are no accident: with even steps, and with any.
const MIN_EVEN: usize = 5;
const MIN_UNEVEN: usize = 8;
/// An even step is within this share of the middle one.
const EVEN: f64 = 0.3;
/// A clock's reading is many times its step.
const READING_IN_STEPS: i64 = 100;
/// Rounded parts may add up to a little more than their whole.
const ROUNDING: f64 = 1.02;

#[derive(Clone)]
pub struct Timed {
    pub label: String,
    pub length: Duration,
}

/// The figures of one line.
pub type LineFigures = Vec<Timed>;

pub fn middle(mut lengths: Vec<Duration>) -> Duration {
    lengths.sort_unstable();
    let at = |place: usize| lengths.get(place).copied().unwrap_or_default();
    (at(lengths.len() / 2) + at(lengths.len().saturating_sub(1) / 2)) / 2
}

fn by_label(rows: &[LineFigures]) -> BTreeMap<String, Vec<Duration>> {
    let mut labels: BTreeMap<String, Vec<Duration>> = BTreeMap::new();
    for timed in rows.iter().flatten() {
        labels.entry(timed.label.clone()).or_default().push(timed.length);
    }
    labels
}

/// Keeps the figures of some lengths that get no place on the timeline.
pub fn summarize(label: &str, lengths: Vec<Duration>, trace: &mut Builder) {
    let kind = SummaryKind::Range;
    let name = trace.name(label);
    let count = lengths.len();
    let total = lengths.iter().copied().sum();
    let max = lengths.iter().copied().max();
    trace.summary.push(SummaryRow { kind, name, count, total, median: Some(middle(lengths)), max });
}

/// The rows in series, which begin at the first and at each of `starts`.
pub fn split<T>(mut rows: Vec<T>, starts: &[usize]) -> Vec<Vec<T>> {
    let mut series: Vec<Vec<T>> = starts.iter().rev().map(|start| rows.split_off(*start)).collect();
    series.push(rows);
    series.reverse();
    series
}

/// All series together are the run. `chosen` is the label that the user named, which is taken as it stands.
pub fn add(mut series: Vec<Vec<LineFigures>>, lane: &str, chosen: Option<&str>, trace: &mut Builder) {
    series.retain(|rows| !rows.is_empty());
    if series.is_empty() {
        return;
    }
    let are_lists = series.len() > 1 && series.iter().all(|rows| by_label(rows).values().all(|all| all.len() == 1));
    if are_lists {
        describe_series(&series, "each time was taken as its mean", trace);
        series = vec![mean_of_lists(&series)];
    }
    // A running total starts again with each series.
    for rows in &mut series {
        keep_lengths(rows, chosen, trace);
    }
    trace.remarks.dedup();
    trace.warnings.dedup();
    describe_series(&series, "all were analyzed as one run", trace);
    for row in series.iter_mut().flatten() {
        // Where a clock is set, the step across that is no length.
        let all = row.len();
        row.retain(|timed| timed.length <= days(1));
        trace.count_damage("rows with impossible times", all - row.len());
    }
    let mut end = lay_out(&series[0], Instant::ZERO, lane, trace);
    if series.len() > 1 {
        trace.first_series = Some(end.since_zero());
    }
    for rows in &series[1..] {
        end = lay_out(rows, end, lane, trace);
    }
}

/// One list of stages for several. As iterations, a slow first list would pass for a warm-up.
fn mean_of_lists(lists: &[Vec<LineFigures>]) -> Vec<LineFigures> {
    let mut rows = lists.concat();
    let mut unseen = by_label(&rows);
    for row in &mut rows {
        row.retain_mut(|timed| {
            let Some(lengths) = unseen.remove(&timed.label) else { return false };
            timed.length = lengths.into_iter().collect::<CountAndTime>().mean();
            true
        });
    }
    rows
}

/// Gives the median of each of several series. `treatment` says what was done with them.
pub fn describe_series(series: &[Vec<LineFigures>], treatment: &str, trace: &mut Builder) {
    let [first, _, ..] = series else { return };
    let main = by_label(first).into_iter().max_by_key(|(_, lengths)| lengths.iter().copied().sum::<Duration>());
    let Some((main, _)) = main else { return };
    let of_main = series.iter().filter_map(|rows| by_label(rows).remove(&main));
    let medians: Vec<String> = of_main.map(|lengths| words::time(middle(lengths))).collect();
    trace.warnings.push(format!(
        "A repeated header or block starts a new series. The text holds {}, with medians of {}, and {treatment}. If \
         they are different runs, save each to a file for `trace-lens compare`.",
        series.len(),
        words::list(&medians, 6)
    ));
}

fn steps(values: &[Duration]) -> Vec<Duration> {
    values.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn are_even(steps: &[Duration]) -> bool {
    let usual = middle(steps.to_vec());
    5 * steps.iter().filter(|step| (**step - usual).abs() <= usual.abs().scaled(EVEN)).count() >= 4 * steps.len()
}

fn counts_down(values: &[Duration]) -> bool {
    let steps = steps(values);
    values.len() >= MIN_EVEN && steps.iter().all(|step| *step < Duration::ZERO) && are_even(&steps)
}

/// The values are a clock's readings, or a running total.
fn counts_up(label: &str, values: &[Duration]) -> bool {
    let steps = steps(values);
    if steps.len() < 2 || !steps.iter().all(|step| step.is_positive()) {
        return false;
    }
    let step = middle(steps.clone());
    let is_sum = are_even(&steps) && values[0] <= step.scaled(1.0 + EVEN);
    let is_reading = values[0] > READING_IN_STEPS * step;
    values[0] > days(1)
        || is_sum && (may_be_a_clock(label) || values.len() >= MIN_EVEN)
        || values.len() >= MIN_UNEVEN && (may_be_a_clock(label) || is_reading)
}

/// Takes out countdowns, running totals and statistics. Where a running total is all there is, its steps stay.
fn keep_lengths(rows: &mut [LineFigures], chosen: Option<&str>, trace: &mut Builder) {
    let labels = by_label(rows);
    let is_derived = |label: &str, values: &[Duration]| {
        is_countdown(label) || is_extreme(label) || is_average(label) || counts_up(label, values) || counts_down(values)
    };
    let most_plain =
        labels.iter().filter(|(label, values)| !is_derived(label, values)).map(|(_, values)| values.len()).max();
    let mut dropped = Vec::new();
    for (label, values) in &labels {
        let has_rival = most_plain.is_some_and(|count| 2 * count > values.len());
        if is_countdown(label) || chosen != Some(label) && has_rival && counts_down(values) && !is_average(label) {
            let label = shown(label, trace);
            trace.remarks.push(format!("{label} counts down, so it was left out."));
        } else if chosen == Some(label) || !is_derived(label, values) {
            continue;
        } else if counts_up(label, values) && has_rival {
            let label = shown(label, trace);
            trace.remarks.push(format!("{label} is a running total, so it was left out."));
        } else if counts_up(label, values) {
            take_steps(rows, label, values, trace);
            continue;
        } else if has_rival || is_extreme(label) && labels.keys().any(|other| is_average(other)) {
            summarize(label, values.clone(), trace);
        } else {
            continue;
        }
        dropped.push(label);
    }
    for row in rows {
        row.retain(|timed| !dropped.contains(&&timed.label));
    }
}

/// A warning's text is not anonymized, so it quotes only a label that is made of common words.
fn shown(label: &str, trace: &Builder) -> String {
    let is_common = label
        .split([' ', '_'])
        .all(|word| is_countdown(word) || may_be_a_clock(word) || is_whole(word) || word.eq_ignore_ascii_case("epoch"));
    if is_common { format!("\"{}\"", trace.names.clean(label)) } else { "One field".to_owned() }
}

fn take_steps(rows: &mut [LineFigures], label: &str, values: &[Duration], trace: &mut Builder) {
    // A first value far above the steps is of more than one iteration.
    let from_zero = values[0] <= 2 * middle(steps(values));
    let mut before = if from_zero { Some(Duration::ZERO) } else { None };
    for row in rows {
        row.retain_mut(|timed| {
            if timed.label != label {
                return true;
            }
            let Some(before) = before.replace(timed.length) else { return false };
            timed.length -= before;
            timed.length.is_positive()
        });
    }
    let label = shown(label, trace);
    trace.warnings.push(format!(
        "{label} only grows, so it was read as a running total, and its steps as the iterations. If each figure is \
         one iteration's own time, name it with --field."
    ));
}

/// Each length follows the last, but for the parts of a whole, which lie inside it. Returns where the last ends.
fn lay_out(rows: &[LineFigures], start: Instant, lane: &str, trace: &mut Builder) -> Instant {
    let thread = trace.labelled_thread(lane);
    let mut now = start;
    let mut lay = |whole: &Timed, parts: &[&Timed]| {
        let span = Span::lasting(now, whole.length);
        trace.add_own_range(span, thread, &whole.label);
        for part in parts {
            let start = now.min(span.end - part.length);
            trace.add_own_range(Span::lasting(start, part.length), thread, &part.label);
            now = start + part.length;
        }
        now = span.end;
    };
    let mut waiting: Vec<&Timed> = Vec::new();
    for row in rows {
        let Some(whole) = row.iter().rev().max_by_key(|timed| timed.length).filter(|timed| is_whole(&timed.label))
        else {
            waiting.extend(row);
            continue;
        };
        let mut parts: Vec<&Timed> = row.iter().filter(|timed| !std::ptr::eq(*timed, whole)).collect();
        // A whole may have a line of its own, under those of its parts. A bare "time" may be just another stage.
        if parts.is_empty() && !["time", "latency"].contains(&whole.label.to_lowercase().as_str()) {
            let mut room = whole.length.scaled(ROUNDING);
            let fitting = waiting.iter().rev().take_while(|timed| {
                room -= timed.length;
                room >= Duration::ZERO && timed.length <= whole.length && timed.label != whole.label
            });
            parts = waiting.split_off(waiting.len() - fitting.count());
        }
        for timed in waiting.drain(..) {
            lay(timed, &[]);
        }
        lay(whole, &parts);
    }
    for timed in waiting {
        lay(timed, &[]);
    }
    trace.captured |= Captured::LENGTHS_ONLY;
    now
}
