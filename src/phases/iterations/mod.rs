//! Finds a run's iterations: from a marker kernel, the user's timestamps, NVTX ranges, or repeating launches.

mod landmarks;
mod layers;
mod markers;
mod ranges;
mod sequence;
mod sharing;
#[cfg(test)]
mod tests;

pub use layers::may_be_layers;
pub use ranges::unnumbered;

use crate::base::{Duration, Instant, Span};
use crate::catalog::PROFILER_STEP;
use crate::timeline::DependencyGraph;
use crate::trace::{Name, ThreadId};
use ranges::Families;

/// Fewest iterations that count as a loop when the program marks them itself. A guess.
const MIN_MARKED: usize = 2;
/// Fewest repeats that count as a loop when it is inferred from launches or from the choice of an NVTX range. A guess.
const MIN_GUESSED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IterationOrigin {
    Timestamps(Name),
    Marker(Name),
    Nvtx(Name),
    /// A sequence of launches that repeats.
    Sequence,
    /// A benchmark's record of each inference.
    Inferences,
}

/// One pass of the program's loop, however many threads or ranks share it.
#[derive(Clone, Copy, Debug)]
pub struct Iteration {
    pub span: Span,
    pub thread: Option<ThreadId>,
}

impl Iteration {
    pub fn lies_mostly_in(&self, span: Span) -> bool {
        2 * self.span.overlap(span) >= self.span.len()
    }
}

pub struct Iterations {
    pub origin: IterationOrigin,
    /// Sorted by start. There are at least two.
    pub list: Vec<Iteration>,
}

impl Iterations {
    pub fn find(graph: &DependencyGraph) -> Option<Self> {
        let trace = graph.trace;
        let by_marker = |marker: &Name| Self::of(IterationOrigin::Marker(*marker), markers::between_markers(graph));
        let inferences =
            trace.inferences.iter().map(|run| Iteration { span: run.upload.hull(run.download), thread: None });
        let by_inferences = || Self::of(IterationOrigin::Inferences, inferences.collect());
        if let Some(iterations) = trace.markers.first().and_then(by_marker).or_else(by_inferences) {
            return Some(iterations);
        }
        let families = Families::new(graph);
        let chosen = trace.iteration_label.and_then(|label| trace.ranges.iter().find(|range| range.name == label));
        let best = |user_timed: bool| match chosen {
            Some(range) => Some(range.name).filter(|_| range.user_timed == user_timed),
            None => families.best(graph, user_timed),
        };
        if let Some(name) = best(true) {
            return Self::of(IterationOrigin::Timestamps(name), families.instances(trace, name, true));
        }
        let (origin, list) = match best(false) {
            Some(name) => {
                (IterationOrigin::Nvtx(name), ranges::end_to_end(graph, families.instances(trace, name, false)))
            }
            // What repeats inside one training step of a job is its layers, or the syncs between its collectives.
            None if graph.collectives.ranks.len() > 1 && trace.names.find(PROFILER_STEP).is_some() => return None,
            None => {
                let repeats = sequence::repeats(graph);
                let passes = layers::passes_around(graph, &repeats);
                (IterationOrigin::Sequence, passes.map_or(repeats, |passes| ranges::end_to_end(graph, passes)))
            }
        };
        Self::of(origin, sharing::each_once(graph, list))
    }

    fn of(origin: IterationOrigin, mut list: Vec<Iteration>) -> Option<Self> {
        list.sort_by_key(|iteration| iteration.span);
        let min_count = if origin == IterationOrigin::Sequence { MIN_GUESSED } else { MIN_MARKED };
        if list.len() >= min_count { Some(Self { origin, list }) } else { None }
    }

    /// The index of the last iteration that had begun by `time`, or 0 if none had.
    pub fn number_at(&self, time: Instant) -> usize {
        self.list.partition_point(|iteration| iteration.span.start <= time).saturating_sub(1)
    }

    pub fn lengths(&self) -> impl Iterator<Item = Duration> + Clone {
        self.list.iter().map(|iteration| iteration.span.len())
    }
}
