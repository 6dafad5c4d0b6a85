//! Tells apart loops that follow each other at one pace, by what their passes hold.

use super::period::Period;
use super::ranges::unnumbered;
use super::tokens::{Token, Vocabulary};
use crate::base::Span;
use crate::catalog::CallKind;
use crate::trace::{Name, ThreadId, Trace};

/// Passes are alike only if they share more than this share of their kernels. A guess.
pub const MIN_LIKENESS: f64 = 0.5;
/// Another loop has begun when this many passes in a row are alike, and unlike those before. A guess.
const MIN_STREAK: usize = 8;
/// A range stands for a part of the program, and not of one pass, if it is this many times as long as a pass. A guess.
const RANGE_IN_PASSES: i64 = 4;

/// What a pass holds.
#[derive(Clone, Copy, Default)]
pub struct Content {
    pub kernels: Vocabulary,
    frees: Option<CallKind>,
    /// The innermost range that the program put around many passes.
    range: Option<Name>,
}

impl Content {
    pub fn of_kernels(kernels: Vocabulary) -> Self {
        Self { kernels, ..Self::default() }
    }

    pub fn of(trace: &Trace, thread: Option<ThreadId>, pass: &[Token]) -> Self {
        let span = Span::new(pass[0].span.start, pass[pass.len() - 1].span.end);
        let range = thread.filter(|_| !trace.ranges.is_empty()).and_then(|thread| {
            trace
                .ranges_around(thread, Span::at(span.start))
                .find(|range| range.span.len() > RANGE_IN_PASSES * span.len())
        });
        let frees = pass.iter().find_map(|token| token.frees);
        Self { kernels: Vocabulary::of(pass), frees, range: range.map(|range| range.name) }
    }

    pub fn is_like(&self, other: &Self, trace: &Trace) -> bool {
        let label = |content: &Self| content.range.map(|name| unnumbered(trace.recorded(name)));
        self.frees == other.frees
            && (self.range == other.range || label(self) == label(other))
            && self.kernels.likeness(&other.kernels) > MIN_LIKENESS
    }
}

/// Sorts the passes of `period` into loops, and returns the numbers of each loop's passes. A pass that is unlike its
/// neighbours stays with them. So do passes for which `is_notable` refuses the span of their streak.
pub fn sort_passes(
    trace: &Trace,
    thread: Option<ThreadId>,
    tokens: &[Token],
    period: &Period,
    is_notable: impl Fn(Span) -> bool,
) -> Vec<Vec<usize>> {
    // Each streak, with the content of its pass that has the fewest extras.
    let mut streaks: Vec<(Content, std::ops::Range<usize>)> = Vec::new();
    for number in 0..period.count() {
        let content = Content::of(trace, thread, &tokens[period.pass(number)]);
        match streaks.last_mut() {
            Some((plainest, passes)) if plainest.is_like(&content, trace) => {
                passes.end += 1;
                if content.kernels.len() < plainest.kernels.len() {
                    *plainest = content;
                }
            }
            Some(last) if last.1.len() < MIN_STREAK => *last = (content, number..number + 1),
            _ => streaks.push((content, number..number + 1)),
        }
    }
    let start_of = |number: usize| tokens[period.pass(number).start].span.start;
    streaks.retain(|(_, passes)| {
        passes.len() >= MIN_STREAK && is_notable(Span::new(start_of(passes.start), start_of(passes.end - 1)))
    });
    let mut loops: Vec<(Content, Vec<usize>)> = Vec::new();
    let mut next = 0;
    for (at, (content, passes)) in streaks.iter().enumerate() {
        let end = if at + 1 == streaks.len() { period.count() } else { passes.end };
        match loops.iter_mut().find(|(known, _)| known.is_like(content, trace)) {
            Some((_, numbers)) => numbers.extend(next..end),
            None => loops.push((*content, (next..end).collect())),
        }
        next = end;
    }
    if loops.is_empty() { vec![(0..period.count()).collect()] } else { loops.into_iter().map(|(_, all)| all).collect() }
}
