//! Iterations from a sequence of launches that repeats.

use super::{FEWEST_GUESSED, Iteration};
use crate::analysis::graph::Graph;
use crate::analysis::stats::{Counts, fraction, median};
use crate::trace::{Instant, Name, Op, Span, StreamId, ThreadId};
use rustc_hash::FxHashSet;

/// The period is sought in at most this many tokens, after the first third and before the last twentieth.
const PROBE: usize = 100_000;
/// A period of names and streams is believed if the probe holds this many. Else the names alone must repeat.
const FEWEST_PERIODS_ON_STREAMS: usize = 8;
/// How many of the rarest names are tried as the mark of an iteration.
const MOST_MARKS: usize = 8;
/// A mark keeps the rhythm if distances within the first share of its usual one make up the second of the sequence.
const NEAR_PERIOD: f64 = 0.2;
const IN_RHYTHM: f64 = 0.6;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Word {
    Sync,
    Launch(Name),
}

/// One launch of a sequence, or one or more syncs.
#[derive(Clone, Copy)]
struct Token {
    word: Word,
    stream: Option<StreamId>,
    span: Span,
}

struct Rhythm {
    /// The place of the last token of each iteration.
    ends: Vec<usize>,
    /// How many tokens one has.
    period: usize,
}

pub fn repeats(graph: &Graph) -> Vec<Iteration> {
    if graph.chains.steps.is_empty() {
        let tokens: Vec<Token> = graph.chains.ops_by_start.iter().map(|op| launch(graph.trace.ops.get(*op))).collect();
        return cut_into_periods(&tokens, None);
    }
    let main_threads = graph.trace.threads.ids().filter(|thread| graph.timing.is_main[*thread]);
    main_threads.flat_map(|thread| cut_into_periods(&tokens_of(graph, thread), Some(thread))).collect()
}

fn launch(op: Op) -> Token {
    Token { word: Word::Launch(op.name), stream: Some(op.stream), span: op.span }
}

fn tokens_of(graph: &Graph, thread: ThreadId) -> Vec<Token> {
    let steps = graph.chains.of_thread(thread);
    let mut tokens: Vec<Token> = Vec::with_capacity(steps.len());
    for step in steps {
        let call = graph.span(step);
        if let Some(op) = graph.chains.first_op(step) {
            let token = launch(graph.trace.ops.get(op));
            tokens.push(Token { span: Span::new(call.start, token.span.end), ..token });
        } else if graph.kind(step).is_sync() {
            match tokens.last_mut() {
                Some(last) if last.word == Word::Sync => last.span.end = call.end,
                Some(_) => tokens.push(Token { word: Word::Sync, stream: None, span: call }),
                None => {}
            }
        }
    }
    tokens
}

fn cut_into_periods(tokens: &[Token], thread: Option<ThreadId>) -> Vec<Iteration> {
    if tokens.len() < 2 * FEWEST_GUESSED {
        return Vec::new();
    }
    let from = tokens.len() / 3;
    let probe = from..(tokens.len() - tokens.len() / 20).min(from + PROBE);
    let Some(Rhythm { ends, period }) = exact_rhythm(tokens, probe.clone()).or_else(|| rhythm_of_a_mark(tokens, probe))
    else {
        return Vec::new();
    };
    let mut first = (ends[0] + 1).saturating_sub(period);
    let mut start = tokens[first].span.start;
    let mut list = Vec::with_capacity(ends.len());
    for last in ends {
        let end = tokens[first..=last].iter().map(|token| token.span.end).fold(start, Instant::max);
        list.push(Iteration { span: Span::new(start, end), thread });
        first = last + 1;
        start = end;
    }
    list
}

/// The shortest period of a sequence that holds at least two whole ones, by Knuth, Morris and Pratt's borders.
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

/// The probe repeats exactly, and so does at least half of the sequence around it.
fn exact_rhythm(tokens: &[Token], probe: std::ops::Range<usize>) -> Option<Rhythm> {
    let from = probe.start;
    let on_streams: Vec<(Word, Option<StreamId>)> =
        tokens[probe].iter().map(|token| (token.word, token.stream)).collect();
    let period = match exact_period(&on_streams) {
        Some(period) if FEWEST_PERIODS_ON_STREAMS * period <= on_streams.len() => period,
        // A program that makes a stream for each request repeats in its names alone.
        _ => exact_period(&on_streams.iter().map(|(word, _)| *word).collect::<Vec<Word>>())?,
    };
    let repeats = |at: &usize| tokens[*at].word == tokens[at + period].word;
    let first = (0..from).rev().take_while(repeats).last().unwrap_or(from);
    let last = (from..tokens.len() - period).take_while(repeats).last().unwrap_or(from) + period;
    if 2 * (last - first) < tokens.len() {
        return None;
    }
    // An iteration ends with its sync, if it has one.
    let end = (last + 1 - period..=last).rfind(|at| tokens[*at].word == Word::Sync).unwrap_or(last);
    let mut ends: Vec<usize> = (first + period - 1..=end).rev().step_by(period).collect();
    ends.reverse();
    Some(Rhythm { ends, period })
}

/// The rarest word that comes at a steady distance marks the end of each iteration. Among equals, a sync goes first.
fn rhythm_of_a_mark(tokens: &[Token], probe: std::ops::Range<usize>) -> Option<Rhythm> {
    let words = || tokens[probe.clone()].iter().map(|token| token.word);
    let counts: Counts<Word> = words().collect();
    let mut seen = FxHashSet::default();
    let mut marks: Vec<Word> = words().filter(|word| counts.of(word) >= FEWEST_GUESSED && seen.insert(*word)).collect();
    marks.sort_by_key(|word| (counts.of(word), *word != Word::Sync));
    for mark in marks.into_iter().take(MOST_MARKS) {
        let ends: Vec<usize> = (0..tokens.len()).filter(|at| tokens[*at].word == mark).collect();
        let distances = || ends.windows(2).map(|pair| pair[1] - pair[0]);
        let period = median(distances());
        let steady = distances().filter(|distance| fraction(distance.abs_diff(period), period) <= NEAR_PERIOD).count();
        if period > 1 && fraction(steady * period, tokens.len() - period) >= IN_RHYTHM {
            return Some(Rhythm { ends, period });
        }
    }
    None
}
