//! Joins the loops of several threads that are one phase of the program.

use super::{Iteration, Loop, sharing};
use crate::base::{Duration, SpanSet, ratio};
use crate::timeline::DependencyGraph;
use crate::trace::OpKind;

/// A loop runs beside another if over this share of its time lies in the other's. A guess.
const BESIDE_SHARE: f64 = 0.5;

/// Loops are one phase if they run at the same time, or do the same work one after the other. A loop of copies alone
/// counts only beside a loop of kernels, or in a run with no kernels: by itself it loads or saves a model.
pub fn merge(graph: &DependencyGraph, mut loops: Vec<Loop>) -> Vec<Loop> {
    let has_kernels = graph.trace.ops.kind.iter().any(|kind| kind.computes() || *kind == OpKind::Dla);
    let only_copies = |found: &Loop| has_kernels && found.content.kernels.is_empty();
    loops.sort_by_cached_key(|found| (only_copies(found), -found.iterations.lengths().sum::<Duration>()));
    // Each merged loop, with the time in which the longest of its members runs.
    let mut merged: Vec<(Loop, SpanSet)> = Vec::new();
    for found in loops {
        let spans = found.spans();
        let thread = found.iterations.list[0].thread;
        let belongs_to = |(other, others_spans): &&mut (Loop, SpanSet)| {
            let is_beside = ratio(spans.shared_with(others_spans), spans.total()) > BESIDE_SHARE;
            let is_same =
                other.iterations.list[0].thread != thread && found.content.is_like(&other.content, graph.trace);
            is_beside || is_same
        };
        match merged.iter_mut().find(belongs_to) {
            Some((other, _)) => other.absorb(found),
            None if only_copies(&found) => {}
            None => merged.push((found, spans)),
        }
    }
    let count_once = |(mut found, _): (Loop, SpanSet)| {
        let all = found.iterations.list.len();
        let list: Vec<Iteration> = sharing::each_once(graph, found.iterations.list);
        for inner in &mut found.inner {
            inner.count = inner.count * list.len() / all;
        }
        found.iterations.list = list;
        found
    };
    merged.into_iter().map(count_once).collect()
}

impl Loop {
    fn absorb(&mut self, other: Self) {
        self.iterations.list.extend(other.iterations.list);
        // Only inner loops that every thread has are known for the whole phase.
        self.inner.truncate(other.inner.len());
        for (own, others) in self.inner.iter_mut().zip(other.inner) {
            own.count += others.count;
            own.spans.extend(others.spans);
        }
    }
}
