//! Iterations from a sequence of launches that repeats.

use super::{Iteration, MIN_GUESSED, landmarks};
use crate::base::{Instant, Span};
use crate::phases::searches::searches;
use crate::timeline::{DependencyGraph, HostCallId};
use crate::trace::{Name, Op, OpId, OpKind, StreamId, ThreadId, Trace};
use rustc_hash::FxHashSet;

/// The period is sought in a probe of at most this many tokens, to limit the cost. The probe lies after the sequence's
/// first third and before its last twentieth.
const MAX_PROBE_TOKENS: usize = 100_000;
/// A period of names and streams is used if the probe holds it this many times. Otherwise only names count. A guess.
const MIN_PERIODS_ON_STREAMS: usize = 8;

/// What is compared to tell whether two tokens repeat each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Word {
    Sync,
    Launch(OpKind, Name),
}

/// One launch of a sequence, or one or more syncs.
#[derive(Clone, Copy)]
pub struct Token {
    pub word: Word,
    stream: Option<StreamId>,
    span: Span,
}

pub struct Period {
    /// The index of the last token of each iteration.
    pub ends: Vec<usize>,
    /// How many tokens a typical iteration has.
    pub period: usize,
}

pub fn repeats(graph: &DependencyGraph) -> Vec<Iteration> {
    if graph.host.calls.is_empty() {
        let tokens: Vec<Token> = graph.host.ops_by_start.iter().map(|op| launch(graph.trace.ops.get(*op))).collect();
        return cut_into_periods(graph.trace, &tokens, None);
    }
    let main_threads = graph.trace.threads.ids().filter(|thread| graph.timing.is_main[*thread]);
    let autotuning = autotuner_calls(graph);
    let of_thread = |thread| cut_into_periods(graph.trace, &tokens_of(graph, thread, &autotuning), Some(thread));
    main_threads.flat_map(of_thread).collect()
}

/// The calls of an autotuner, whose trials repeat too but are not passes of the program's loop.
fn autotuner_calls(graph: &DependencyGraph) -> FxHashSet<HostCallId> {
    let ops = &graph.trace.ops;
    let mut calls = FxHashSet::default();
    for search in searches(graph, |_, _| true).into_iter().filter(|search| search.moves_on) {
        let names: FxHashSet<Name> = search.tried.iter().map(|(name, _)| *name).collect();
        let is_trial = |op: OpId| ops.kind[op] == OpKind::Memset || names.contains(&ops.name[op]);
        calls.extend(search.calls.filter(|call| graph.host.first_op(*call).is_none_or(is_trial)));
    }
    calls
}

fn launch(op: Op) -> Token {
    Token { word: Word::Launch(op.kind, op.name), stream: Some(op.stream), span: op.span }
}

fn tokens_of(graph: &DependencyGraph, thread: ThreadId, autotuning: &FxHashSet<HostCallId>) -> Vec<Token> {
    let calls = graph.host.of_thread(thread);
    let mut tokens: Vec<Token> = Vec::with_capacity(calls.len());
    for call_id in calls.filter(|call_id| !autotuning.contains(call_id)) {
        let call = graph.span(call_id);
        if let Some(op) = graph.host.first_op(call_id) {
            let token = launch(graph.trace.ops.get(op));
            tokens.push(Token { span: Span::new(call.start, token.span.end), ..token });
        } else if graph.kind(call_id).is_sync() {
            match tokens.last_mut() {
                // A sync that comes much later, as an autotuner's first does, belongs to the next iteration.
                Some(last) if last.word == Word::Sync && call.start - last.span.end > graph.latency.dispatch_gap => {}
                Some(last) if last.word == Word::Sync => last.span.end = call.end,
                Some(_) => tokens.push(Token { word: Word::Sync, stream: None, span: call }),
                None => {}
            }
        }
    }
    tokens
}

fn cut_into_periods(trace: &Trace, tokens: &[Token], thread: Option<ThreadId>) -> Vec<Iteration> {
    if tokens.len() < 2 * MIN_GUESSED {
        return Vec::new();
    }
    let from = tokens.len() / 3;
    let probe = from..(tokens.len() - tokens.len() / 20).min(from + MAX_PROBE_TOKENS);
    let exact = exact_repeats(tokens, probe);
    let levels = landmarks::levels(trace, tokens);
    let level = landmarks::pass_of_the_loop(&levels, exact.as_ref().map(|period| period.ends.len()));
    let chosen = level.map(|level| level.period(tokens.len())).or(exact);
    let Some(Period { ends, period }) = chosen else { return Vec::new() };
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
fn exact_repeats(tokens: &[Token], probe: std::ops::Range<usize>) -> Option<Period> {
    let from = probe.start;
    let on_streams: Vec<_> = tokens[probe].iter().map(|token| (token.word, token.stream)).collect();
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
    Some(Period { ends, period })
}
