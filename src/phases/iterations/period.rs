//! Cuts a sequence of tokens into the passes of the one loop that fills most of it.

use super::MIN_GUESSED;
use super::content::MIN_LIKENESS;
use super::landmarks::{self, Level};
use super::tokens::{Token, Vocabulary, Word};
use crate::base::{Duration, fraction, median};
use crate::trace::Trace;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// The period is sought in a probe of at most this many tokens, to limit the cost. The probe lies after the sequence's
/// first third and before its last twentieth.
const MAX_PROBE_TOKENS: usize = 100_000;
/// A period of names and streams is used if the probe holds it this many times. Otherwise only names count. A guess.
const MIN_PERIODS_ON_STREAMS: usize = 8;
/// A pass is usual if its tokens are within these factors of the period. Others may hold another loop. A guess.
const USUAL_LENGTH: std::ops::RangeInclusive<f64> = 0.67..=1.2;
/// About this many passes are examined to choose where passes end, to limit the cost.
const PASSES_SAMPLED: usize = 16;

pub struct Period {
    /// The index of the last token of each pass.
    ends: Vec<usize>,
    /// How many tokens a typical pass has.
    length: usize,
    /// The levels that repeat inside a pass, the rarest first.
    pub inner: Vec<Level>,
}

impl Period {
    pub fn find(trace: &Trace, tokens: &[Token]) -> Option<Self> {
        if tokens.len() < 2 * MIN_GUESSED || no_kernel_repeats(tokens) {
            return None;
        }
        let from = tokens.len() / 3;
        let probe = from..(tokens.len() - tokens.len() / 20).min(from + MAX_PROBE_TOKENS);
        let exact = exact_repeats(trace, tokens, probe);
        let levels = landmarks::levels(trace, tokens);
        let level = landmarks::pass_of_the_loop(&levels, exact.as_ref().map(Self::count));
        let period = level.map(|level| Self::at_marks(tokens, level.places())).or(exact)?;
        Some(Self { inner: landmarks::inside_passes(levels, period.count()), ..period })
    }

    fn at_marks(tokens: &[Token], marks: &[usize]) -> Self {
        let length = median(marks.windows(2).map(|pair| pair[1] - pair[0]));
        let past = if tokens[marks[0]].word == Word::Sync { 0 } else { past_the_mark(tokens, marks, length) };
        let limits = marks.iter().skip(1).copied().chain([tokens.len()]);
        let ends = marks.iter().zip(limits).map(|(mark, next)| (mark + past).min(next - 1)).collect();
        Self { ends, length, inner: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    /// The tokens of one pass.
    pub fn pass(&self, number: usize) -> Range<usize> {
        let end = self.ends[number] + 1;
        if number == 0 { end.saturating_sub(self.length)..end } else { self.ends[number - 1] + 1..end }
    }

    fn is_usual(&self, number: usize) -> bool {
        USUAL_LENGTH.contains(&fraction(self.pass(number).len(), self.length))
    }

    /// A pass of the usual length from the middle of the loop.
    pub fn typical_pass(&self) -> Range<usize> {
        let middle = self.count() / 2;
        self.pass((middle..self.count()).chain(0..middle).find(|number| self.is_usual(*number)).unwrap_or(middle))
    }

    /// The stretches of `tokens` that are no usual pass, and so may belong to other loops.
    pub fn strangers(&self, tokens: &[Token]) -> Vec<Range<usize>> {
        let usual = Vocabulary::of(&tokens[self.typical_pass()]);
        let mut strangers = Vec::new();
        strangers.push(0..self.pass(0).start);
        for number in (0..self.count()).filter(|number| !self.is_usual(*number)) {
            let Range { start, end } = self.pass(number);
            // What interrupts the loop comes before the mark of the pass with which it goes on.
            let goes_on = number + 1 < self.count() && self.is_usual(number + 1);
            let ends_with_a_pass = || Vocabulary::of(&tokens[end - self.length..end]).likeness(&usual) > MIN_LIKENESS;
            let holds_a_pass = goes_on && end - start > self.length && ends_with_a_pass();
            strangers.push(start..if holds_a_pass { end - self.length } else { end });
        }
        strangers.push(self.ends[self.count() - 1] + 1..tokens.len());
        strangers
    }
}

/// Whether there are kernels, and each is launched once. Syncs between them may repeat, but make no loop.
fn no_kernel_repeats(tokens: &[Token]) -> bool {
    let mut seen = FxHashSet::default();
    tokens.iter().filter(|token| token.word.computes()).all(|token| seen.insert(token.word)) && !seen.is_empty()
}

/// How many tokens after its mark a pass ends. That shows where the loop begins and stops: as many tokens follow the
/// last mark as in any pass. Where that leaves a choice, a pass ends before the longest pause.
fn past_the_mark(tokens: &[Token], marks: &[usize], length: usize) -> usize {
    let last = marks[marks.len() - 1];
    let whole: Vec<usize> = marks.windows(2).filter(|pair| pair[1] - pair[0] == length).map(|pair| pair[0]).collect();
    let model = &tokens[whole[whole.len() / 2]..][..length];
    let breaks = marks.windows(2).filter(|pair| pair[1] - pair[0] != length);
    let agree = |(own, usual): &(&Token, &Token)| own.word == usual.word;
    let goes_on_for = |mark: usize| tokens[mark..].iter().zip(model).take_while(agree).count() - 1;
    let leads_in_for = |mark: usize| tokens[..mark].iter().rev().zip(model.iter().rev()).take_while(agree).count();
    if last + goes_on_for(last) + 1 == tokens.len() {
        return goes_on_for(last);
    }
    let is_long = |pair: &&[usize]| pair[1] - pair[0] > 2 * length;
    let latest = breaks.clone().filter(is_long).map(|pair| pair[0]).chain([last]).map(goes_on_for).max().unwrap_or(0);
    let lead = breaks.filter(is_long).map(|pair| pair[1]).chain([marks[0]]).map(leads_in_for).max().unwrap_or(0);
    let earliest = Some((length - 1).saturating_sub(lead)).filter(|earliest| *earliest <= latest).unwrap_or(0);
    let pause_after = |past: &usize| -> Duration {
        let sample = whole.iter().step_by(whole.len() / PASSES_SAMPLED + 1);
        median(sample.map(|mark| tokens[mark + past + 1].span.start - tokens[mark + past].span.start))
    };
    (earliest..=latest).max_by_key(pause_after).unwrap_or(latest)
}

/// The shortest period of a sequence that holds at least two whole ones, from the Knuth-Morris-Pratt prefix table.
fn exact_period<T: PartialEq>(items: &[T]) -> Option<usize> {
    let mut border = vec![0; items.len()];
    for at in 1..items.len() {
        let mut length = border[at - 1];
        while length > 0 && items[at] != items[length] {
            length = border[length - 1];
        }
        border[at] = length + usize::from(items[at] == items[length]);
    }
    let period = items.len() - border.last()?;
    if 2 * period <= items.len() { Some(period) } else { None }
}

/// Cuts the sequence into periods if the probe repeats exactly, and so does at least half of the sequence around it.
fn exact_repeats(trace: &Trace, tokens: &[Token], probe: Range<usize>) -> Option<Period> {
    let from = probe.start;
    let stream_of = |token: &Token| token.op.map(|op| trace.ops.stream[op]);
    let on_streams: Vec<_> = tokens[probe].iter().map(|token| (token.word, stream_of(token))).collect();
    let period = match exact_period(&on_streams) {
        Some(period) if MIN_PERIODS_ON_STREAMS * period <= on_streams.len() => period,
        // A program that makes a stream for each request repeats in its names alone.
        _ => exact_period(&on_streams.iter().map(|(word, _)| *word).collect::<Vec<Word>>())?,
    };
    let repeats = |at: &usize| tokens[*at].word == tokens[at + period].word;
    let first = (0..from).rev().take_while(repeats).last().unwrap_or(from);
    let last = (from..tokens.len() - period).take_while(repeats).last().unwrap_or(from) + period;
    if 2 * (last - first) < tokens.len() {
        return None;
    }
    // An iteration ends with its sync, unless the loop itself begins and ends elsewhere.
    let passes_to = |end: usize| (end + 1 - first) / period;
    let sync = (last + 1 - period..=last).rfind(|at| tokens[*at].word == Word::Sync);
    let end = sync.filter(|sync| passes_to(*sync) == passes_to(last)).unwrap_or(last);
    let mut ends: Vec<usize> = (first + period - 1..=end).rev().step_by(period).collect();
    ends.reverse();
    Some(Period { ends, length: period, inner: Vec::new() })
}
