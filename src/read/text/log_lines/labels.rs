//! The words of a log line that name what was timed.

use crate::base::Duration;
use crate::read::text::cells::is_letter;
use crate::read::text::parse_unit;
use crate::read::text::time_words::names_a_time;

/// Words that stand between a label and its length, and are no part of the label.
const VERBS: [&str; 11] =
    ["took", "takes", "taken", "cost", "costs", "in", "elapsed", "finished", "done", "completed", "is"];
/// The same where the length comes first.
const LINKS: [&str; 7] = ["for", "to", "in", "on", "per", "spent", "the"];
const LEVELS: [&str; 5] = ["INFO", "DEBUG", "WARN", "WARNING", "I"];
/// In the name of a function that prints, such as `print_timings:`.
const LOGGERS: [&str; 3] = ["print", "timings", "log"];
/// With a number after them they count the lines.
const COUNTERS: [&str; 5] = ["epoch", "step", "iter", "iteration", "batch"];
const MAX_WORDS: usize = 5;

pub struct Label {
    pub text: String,
    /// The wording leaves no doubt that something was timed.
    pub is_sure: bool,
}

fn is(list: &[&str], word: &str) -> bool {
    list.contains(&trimmed(word).to_lowercase().as_str())
}

fn trimmed(word: &str) -> &str {
    word.trim_matches(|c: char| !c.is_alphanumeric())
}

fn is_name(word: &str) -> bool {
    let is_path = word.contains('/')
        && (word.matches('/').count() > 1 || word.contains(|c: char| c == '.' || c.is_ascii_digit()));
    trimmed(word).starts_with(char::is_alphabetic)
        && !is_path
        && !word.contains(['\\', '@'])
        && !LEVELS.contains(&trimmed(word))
}

/// What follows the logger's prefix and the clause before. In `[decode] 4 ms`, the brackets hold the label.
fn last_clause(before: &str) -> &str {
    let before = before.trim_end_matches([' ', ':', '=', '~', '≈']);
    if let Some((_, inside)) = before.strip_suffix(']').and_then(|open| open.rsplit_once('[')) {
        return inside;
    }
    let mut depth = 0;
    for (at, c) in before.char_indices().rev() {
        depth += i32::from(c == ')') - i32::from(c == '(');
        if "]|;".contains(c) || c == ',' && depth <= 0 {
            return &before[at + 1..];
        }
    }
    before
}

/// The word ends what came before the label: another field's value, a counter, or a logger's dash or name.
fn ends_a_field(word: &str, previous: &str) -> bool {
    let value = word.rsplit('=').next().unwrap_or(word).trim_start_matches(['#', '(', '-']);
    let is_counter = value.chars().all(|c| c.is_ascii_digit()) && !word.contains('=');
    let is_number = value.starts_with(|c: char| c.is_ascii_digit());
    let is_logger =
        word.ends_with(':') && word.contains('_') && word.split(['_', ':']).any(|part| LOGGERS.contains(&part));
    word == "-" || is_logger || is_number && (!is_counter || previous.ends_with([':', '=']) || is(&COUNTERS, previous))
}

pub fn before(text: &str) -> Option<Label> {
    let all: Vec<&str> = last_clause(text).split_whitespace().collect();
    let is_arrow = |at: usize| ["->", "→"].contains(&all[at]) && at > 0 && at + 1 < all.len();
    let all: Vec<&str> = (0..all.len()).map(|at| if is_arrow(at) { "to" } else { all[at] }).collect();
    let says_what = |words: &[&str]| words.iter().any(|word| is_name(word) && !is(&VERBS, word) && !is(&["at"], word));
    let follows_field = |at: &usize| ends_a_field(all[at - 1], at.checked_sub(2).map_or("", |before| all[before]));
    let start = (1..all.len()).rev().filter(follows_field).find(|at| says_what(&all[*at..])).unwrap_or(0);
    let mut words: Vec<&str> = all[start..].iter().filter(|word| is_name(word)).map(|word| trimmed(word)).collect();
    let is_sure = words.iter().any(|word| is(&["took", "elapsed"], word))
        || names_a_time(&words[words.len().saturating_sub(2)..].join(" "));
    while words.len() > 1 && words.last().is_some_and(|word| is(&VERBS, word)) {
        words.pop();
    }
    // With parentheses it would be shown as a function's signature.
    let text = words[words.len().saturating_sub(MAX_WORDS)..].join(" ").replace('(', " ").replace(')', "");
    if text.is_empty() { None } else { Some(Label { text, is_sure }) }
}

/// The few words that follow a length.
pub fn after(text: &str) -> Option<String> {
    let words = text.split_whitespace().skip_while(|word| trimmed(word).is_empty() || is(&LINKS, word));
    let words = words.take_while(|word| is_name(word));
    let words: Vec<&str> = words.map(trimmed).collect();
    if (1..=MAX_WORDS).contains(&words.len()) { Some(words.join(" ")) } else { None }
}

/// `time` and a millisecond for `time (ms)`, `time [ms]` or `time_ms`.
pub fn less_unit(title: &str) -> (&str, Option<Duration>) {
    let open = title.trim_end_matches([')', ']']);
    let stem = open.trim_end_matches(is_letter);
    match stem.strip_suffix(['(', '[', '_']) {
        Some(before) => (before, parse_unit(&open[stem.len()..])),
        None => (stem, parse_unit(&open[stem.len()..]).filter(|_| stem.ends_with(" in ") || stem.ends_with("time "))),
    }
}
