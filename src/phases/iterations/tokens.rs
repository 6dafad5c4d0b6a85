//! A thread's launches and syncs as a sequence of tokens, in which loops are sought.

use crate::base::{Id, Span, SpanSet};
use crate::catalog::{CallKind, is_optimizer_step};
use crate::timeline::{DependencyGraph, HostCallId};
use crate::trace::{Name, OpId, OpKind, ThreadId, Trace};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// A `Vocabulary` has this many words of 64 bits: several times the different kernels of a large model's step.
const VOCABULARY_WORDS: usize = 8;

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
    pub op: Option<OpId>,
    /// From the start of the call to the end of its work.
    pub span: Span,
    /// How memory was freed since the token before, if it was.
    pub frees: Option<CallKind>,
    /// Tokens were left out just before this one.
    pub follows_a_break: bool,
}

impl Word {
    pub fn computes(self) -> bool {
        matches!(self, Self::Launch(kind, _) if kind.computes() || kind == OpKind::Dla)
    }

    pub fn meets_host(self) -> bool {
        matches!(self, Self::Sync | Self::Launch(OpKind::Upload | OpKind::Download, _))
    }

    pub fn updates_weights(self, trace: &Trace) -> bool {
        matches!(self, Self::Launch(_, name) if is_optimizer_step(trace.recorded(name)))
    }
}

impl Token {
    pub fn of_op(trace: &Trace, op_id: OpId) -> Self {
        let op = trace.ops.get(op_id);
        Self {
            word: Word::Launch(op.kind, op.name),
            op: Some(op_id),
            span: op.span,
            frees: None,
            follows_a_break: false,
        }
    }
}

/// The tokens of a thread's calls that begin in `within`, less the calls in `left_out`.
pub fn tokens_of(
    graph: &DependencyGraph,
    thread: ThreadId,
    within: &SpanSet,
    left_out: &FxHashSet<HostCallId>,
) -> Vec<Token> {
    let calls_in = |span: &Span| {
        let calls = graph.host.of_thread(thread);
        calls.narrowed(|id| graph.span(id).start < span.start, |id| graph.span(id).start >= span.end)
    };
    let mut tokens: Vec<Token> = Vec::with_capacity(within.spans().iter().map(|span| calls_in(span).len()).sum());
    for calls in within.spans().iter().map(calls_in) {
        let first = tokens.len();
        let mut frees = None;
        for call_id in calls.filter(|call_id| !left_out.contains(call_id)) {
            let call = graph.span(call_id);
            let kind = graph.kind(call_id);
            if let Some(op) = graph.host.first_op(call_id) {
                let token = Token::of_op(graph.trace, op);
                tokens.push(Token { span: Span::new(call.start, token.span.end), frees: frees.take(), ..token });
            } else if matches!(kind, CallKind::Free | CallKind::FreeAsync) {
                frees = Some(kind);
            } else if kind.is_sync() {
                match tokens[first..].last_mut() {
                    // A sync that comes much later, as an autotuner's first does, belongs to the next iteration.
                    Some(last)
                        if last.word == Word::Sync && call.start - last.span.end > graph.latency.dispatch_gap => {}
                    Some(last) if last.word == Word::Sync => last.span.end = call.end,
                    Some(_) => {
                        let frees = frees.take();
                        tokens.push(Token { word: Word::Sync, op: None, span: call, frees, follows_a_break: false });
                    }
                    None => {}
                }
            }
        }
        if let Some(opening) = tokens.get_mut(first) {
            opening.follows_a_break = true;
        }
    }
    tokens
}

/// Copies some ranges of `tokens`, which come in order, into a sequence of their own.
pub fn select(tokens: &[Token], ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<Token> {
    let mut selected = Vec::new();
    let mut last_end = None;
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        let opening = selected.len();
        selected.extend_from_slice(&tokens[range.clone()]);
        selected[opening].follows_a_break |= last_end != Some(range.start);
        last_end = Some(range.end);
    }
    selected
}

/// The set of kernels that some tokens launch. Each name sets one bit, and a few names may share one.
#[derive(Clone, Copy, Default)]
pub struct Vocabulary([u64; VOCABULARY_WORDS]);

impl Vocabulary {
    pub fn of(tokens: &[Token]) -> Self {
        let mut vocabulary = Self::default();
        for token in tokens {
            if let Word::Launch(_, name) = token.word
                && token.word.computes()
            {
                vocabulary.add(name);
            }
        }
        vocabulary
    }

    fn place_of(name: Name) -> (usize, u64) {
        (name.index() / 64 % VOCABULARY_WORDS, 1 << (name.index() % 64))
    }

    pub fn add(&mut self, name: Name) {
        let (word, bit) = Self::place_of(name);
        self.0[word] |= bit;
    }

    pub fn len(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0 == [0; VOCABULARY_WORDS]
    }

    pub fn has(&self, name: Name) -> bool {
        let (word, bit) = Self::place_of(name);
        self.0[word] & bit != 0
    }

    fn count(&self, other: &Self, combine: fn(u64, u64) -> u64) -> u32 {
        self.0.iter().zip(other.0).map(|(own, others)| combine(*own, others).count_ones()).sum()
    }

    /// The share of all the kernels of both sets that each of them has. Two empty sets are alike.
    pub fn likeness(&self, other: &Self) -> f64 {
        match self.count(other, |a, b| a | b) {
            0 => 1.0,
            all => f64::from(self.count(other, |a, b| a & b)) / f64::from(all),
        }
    }

    /// Whether `other` has most of this set's kernels.
    pub fn lies_mostly_in(&self, other: &Self) -> bool {
        self.count(other, |a, b| a & b) > self.count(other, |a, b| a & !b)
    }
}
