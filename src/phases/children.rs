//! The phases inside a loop: chores that come in a few of its iterations, and the loops inside each iteration.

use super::iterations::InnerLoop;
use super::phase::{Phase, Purpose};
use crate::base::{Span, SpanSet, WORTH_SHOWING, fraction, median, ratio};
use crate::timeline::Timeline;

/// An iteration may hold a chore if it takes over this many times the median. A guess.
const LONG_ITERATION: i64 = 3;
/// What comes in more than this share of the iterations is no chore. A guess.
const MAX_CHORE_SHARE: f64 = 0.2;

/// The chores come first. Each inner loop lies inside the one before it, and fills over half of it.
pub(super) fn of_loop(timeline: &Timeline, phase: &Phase, inner: Vec<InnerLoop>) -> Vec<Phase> {
    let mut around: SpanSet = phase.spans.iter().copied().collect();
    let mut children = Vec::from_iter(chores(timeline, phase, &around));
    for InnerLoop { count, kernel, spans } in inner {
        let inside: SpanSet = spans.into_iter().flat_map(|span| around.parts_of(span)).collect();
        if 2 * inside.total() > around.total() {
            around = inside;
            children.push(Phase::new(Purpose::InnerLoop(count, kernel), around.spans().to_vec()));
        }
    }
    children
}

/// The host gaps of a few long iterations that each outlast a whole usual one.
fn chores(timeline: &Timeline, phase: &Phase, spans: &SpanSet) -> Option<Phase> {
    let host = &timeline.graph.host;
    let iterations = phase.iterations.as_ref()?;
    let usual = median(iterations.lengths());
    let long = || iterations.list.iter().skip(1).filter(|iteration| iteration.span.len() > LONG_ITERATION * usual);
    if phase.recompiles.is_some() || fraction(long().count(), iterations.list.len()) > MAX_CHORE_SHARE {
        return None;
    }
    let calls = long().filter_map(|iteration| Some(host.during(iteration.thread?, iteration.span))).flatten();
    let gaps = calls.map(|call| host.gap(call)).filter(|gap: &Span| gap.len() > usual);
    let chores: SpanSet = gaps.flat_map(|gap| spans.parts_of(gap)).collect();
    if ratio(chores.total(), spans.total()) >= WORTH_SHOWING {
        Some(Phase::new(Purpose::Chore, chores.spans().to_vec()))
    } else {
        None
    }
}
