//! Iterations from a range that repeats.

use super::{Iteration, MIN_GUESSED, MIN_MARKED};
use crate::base::{Column, Counts, Instant, Span, Tally, fraction, grouped};
use crate::catalog::PROFILER_STEP;
use crate::timeline::DependencyGraph;
use crate::trace::{Name, Process, Range, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

/// Fewest names that differ only in a trailing number for that number to count as a counter. A guess.
const MIN_NUMBERED: usize = 5;
/// An NVTX range stands for an iteration only if its instances hold this share of the launches. A guess.
const MIN_LAUNCH_SHARE: f64 = 0.5;
/// A range that holds this share of the best range's launches ties with it, and the longer one wins. A guess.
const TIE_SHARE: f64 = 0.9;

/// A label without the number that a program gives each instance: "frame" for "frame 12".
pub fn unnumbered(label: &str) -> &str {
    let stem = label.trim_end_matches(|c: char| c.is_ascii_digit());
    if stem.len() < label.len() && stem.ends_with([' ', '#']) { stem.trim_end_matches([' ', '#']) } else { label }
}

/// How many ranks the trace has, at least 1. Each rank marks the same iterations again.
fn ranks_in(graph: &DependencyGraph) -> usize {
    let processes: FxHashSet<Process> = graph.collectives.ranks.iter().map(|rank| rank.process).collect();
    processes.len().max(graph.trace.job.ranks.len()).max(1)
}

/// Maps the names of numbered ranges, such as "frame 12", to the first name of their series, and others to themselves.
pub struct Families(Column<Name, Name>);

impl Families {
    pub fn new(graph: &DependencyGraph) -> Self {
        let trace = graph.trace;
        let ranks = ranks_in(graph);
        let mut families: Column<Name, Name> = trace.names.iter().map(|(name, _)| name).collect();
        let numbered = trace.names.iter().filter(|(_, text)| unnumbered(text) != *text);
        let mut members = grouped(numbered.map(|(name, text)| (unnumbered(text), name)));
        members.retain(|_, names| names.len() >= MIN_NUMBERED);
        if members.is_empty() {
            return Self(families);
        }
        let uses: Counts<Name> = trace.ranges.name.iter().copied().collect();
        for names in members.values() {
            // Numbered layers come back, and numbered iterations come once for each thread at most.
            if names.iter().all(|name| uses.of(name) <= trace.threads.len().min(ranks * (names.len() / 2))) {
                let head = names.iter().copied().find(|name| uses.of(name) > 0).unwrap_or(names[0]);
                for name in names {
                    families[*name] = head;
                }
            }
        }
        Self(families)
    }

    /// The repeated range that holds most of the launches; among equals, the one that holds the most time. `user_timed`
    /// chooses between the user's timestamps and NVTX.
    pub fn best(&self, graph: &DependencyGraph, user_timed: bool) -> Option<Name> {
        let DependencyGraph { trace, host, .. } = graph;
        let step = trace.names.find(PROFILER_STEP);
        let uses = |step: Name| trace.ranges.name.iter().filter(|name| **name == step).count();
        if !user_timed && step.is_some_and(|step| uses(step) >= MIN_MARKED * ranks_in(graph)) {
            return step;
        }
        let mut launched = FxHashMap::<Name, usize>::default();
        let mut times = Tally::default();
        for range in outermost(trace, |range| range.user_timed == user_timed) {
            let family = self.0[range.name];
            *launched.entry(family).or_default() += host.launched_by(&host.during(range.thread, range.span));
            times.add(family, range.span.len());
        }
        let min_count = if user_timed { MIN_MARKED } else { MIN_GUESSED * ranks_in(graph) };
        let mut repeated = times.ranked().into_iter().filter(|(_, sum)| sum.count >= min_count).map(|(name, _)| name);
        let max_launched = repeated.clone().map(|name| launched[&name]).max()?;
        let launches = host.launched_by(&host.calls.ids());
        if !user_timed && launches > 0 && fraction(max_launched, launches) < MIN_LAUNCH_SHARE {
            return None;
        }
        repeated.find(|name| launched[name] >= (max_launched as f64 * TIE_SHARE) as usize)
    }

    pub fn instances(&self, trace: &Trace, family: Name, user_timed: bool) -> Vec<Iteration> {
        let ranges = outermost(trace, |range| self.0[range.name] == family && range.user_timed == user_timed);
        ranges.map(|range| Iteration { span: range.span, thread: Some(range.thread) }).collect()
    }
}

/// Extends each iteration until the next one starts and its own GPU work is over, since a range may hold only the
/// enqueueing. `list` is sorted by thread, then by start.
pub fn end_to_end(graph: &DependencyGraph, mut list: Vec<Iteration>) -> Vec<Iteration> {
    let host = &graph.host;
    for of_thread in list.chunk_by_mut(|a, b| a.thread == b.thread) {
        let mut free = Instant::MIN;
        for at in 0..of_thread.len() {
            let Iteration { span, thread } = of_thread[at];
            let calls = thread.into_iter().flat_map(|thread| host.during(thread, span));
            let work_ends = calls.flat_map(|call| host.ops_of(call)).map(|op| graph.trace.ops.span[*op].end);
            let next_start = of_thread.get(at + 1).map_or(span.end, |next| next.span.start);
            let start = span.start.max(free);
            free = work_ends.fold(next_start.max(start), Instant::max);
            of_thread[at].span = Span::new(start, free);
        }
    }
    list
}

/// The chosen ranges, less those that nest inside another of their name.
fn outermost(trace: &Trace, is_chosen: impl Fn(&Range) -> bool) -> impl Iterator<Item = Range> {
    let mut last_of_name: FxHashMap<Name, Range> = FxHashMap::default();
    trace.ranges.iter().filter(is_chosen).filter(move |range| {
        let outer = last_of_name.get(&range.name).filter(|outer| outer.thread == range.thread).map(|outer| outer.span);
        let is_nested = outer.is_some_and(|outer| range.span.end <= outer.end && range.span.start < outer.end);
        if !is_nested {
            last_of_name.insert(range.name, *range);
        }
        !is_nested
    })
}
