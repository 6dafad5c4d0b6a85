//! Iterations from a range that repeats.

use super::{Iteration, MIN_GUESSED, MIN_MARKED};
use crate::base::{Column, Counts, Instant, Span, Tally, fraction};
use crate::catalog::PROFILER_STEP;
use crate::timeline::DependencyGraph;
use crate::trace::{Name, Process, Range, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

/// Fewer names that differ only in a number are not a counter.
const MIN_NUMBERED: usize = 5;
/// An NVTX range stands for an iteration if its instances hold this share of the launches.
const RANGE_COVERS: f64 = 0.5;
/// Two ranges hold as many launches if the lesser holds this share of the greater's.
const AS_MANY: f64 = 0.9;

/// A label without the number that a program gives each instance: "frame" for "frame 12".
pub fn unnumbered(label: &str) -> &str {
    let stem = label.trim_end_matches(|c: char| c.is_ascii_digit());
    if stem.len() < label.len() && stem.ends_with([' ', '#']) { stem.trim_end_matches([' ', '#']) } else { label }
}

/// Each rank marks the same iterations again.
fn ranks_in(graph: &DependencyGraph) -> usize {
    let processes: FxHashSet<Process> = graph.collectives.ranks.iter().map(|rank| rank.process).collect();
    processes.len().max(graph.trace.job.ranks.len()).max(1)
}

/// For each name, the first range name that differs from it only in its number, if many do.
pub struct Families(Column<Name, Name>);

impl Families {
    pub fn new(graph: &DependencyGraph) -> Self {
        let trace = graph.trace;
        let ranks = ranks_in(graph);
        let mut families: Column<Name, Name> = trace.names.iter().map(|(name, _)| name).collect();
        let mut members: FxHashMap<&str, Vec<Name>> = FxHashMap::default();
        for (name, text) in trace.names.iter().filter(|(_, text)| unnumbered(text) != *text) {
            members.entry(unnumbered(text)).or_default().push(name);
        }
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

    /// The repeated range that holds most of the launches; among equals, the one that holds the most time.
    /// `own` chooses between the user's timestamps and NVTX.
    pub fn best(&self, graph: &DependencyGraph, own: bool) -> Option<Name> {
        let host = &graph.host;
        let is_marked = |call: &Name| {
            graph.trace.ranges.name.iter().filter(|name| *name == call).count() >= MIN_MARKED * ranks_in(graph)
        };
        if let Some(call) = graph.trace.names.find(PROFILER_STEP).filter(is_marked)
            && !own
        {
            return Some(call);
        }
        let mut launched = FxHashMap::<Name, usize>::default();
        let mut times = Tally::default();
        for range in outermost(graph.trace, |range| range.user_timed == own) {
            let family = self.0[range.name];
            *launched.entry(family).or_default() += host.launched_by(&host.during(range.thread, range.span));
            times.add(family, range.span.len());
        }
        let fewest = if own { MIN_MARKED } else { MIN_GUESSED * ranks_in(graph) };
        let repeated: Vec<Name> =
            times.ranked().into_iter().filter(|(_, sum)| sum.count >= fewest).map(|(name, _)| name).collect();
        let most = repeated.iter().map(|name| launched[name]).max()?;
        let launches = host.launched_by(&host.calls.ids());
        if !own && launches > 0 && fraction(most, launches) < RANGE_COVERS {
            return None;
        }
        repeated.into_iter().find(|name| launched[name] >= (most as f64 * AS_MANY) as usize)
    }

    pub fn instances(&self, trace: &Trace, family: Name, own: bool) -> Vec<Iteration> {
        let ranges = outermost(trace, |range| self.0[range.name] == family && range.user_timed == own);
        ranges.map(|range| Iteration { span: range.span, thread: Some(range.thread) }).collect()
    }
}

/// A range may hold only the enqueueing. An iteration lasts until the next one starts, and until its work is over.
/// `list` is by thread, then by start.
pub fn end_to_end(graph: &DependencyGraph, mut list: Vec<Iteration>) -> Vec<Iteration> {
    let host = &graph.host;
    for own in list.chunk_by_mut(|a, b| a.thread == b.thread) {
        let mut free = Instant::MIN;
        for at in 0..own.len() {
            let Iteration { span, thread } = own[at];
            let calls = thread.into_iter().flat_map(|thread| host.during(thread, span));
            let work_ends = calls.flat_map(|call| host.ops_of(call)).map(|op| graph.trace.ops.span[*op].end);
            let next_start = own.get(at + 1).map_or(span.end, |next| next.span.start);
            let start = span.start.max(free);
            free = work_ends.fold(next_start.max(start), Instant::max);
            own[at].span = Span::new(start, free);
        }
    }
    list
}

/// The chosen ranges, less those that nest inside another of their name.
fn outermost(trace: &Trace, is_chosen: impl Fn(&Range) -> bool) -> impl Iterator<Item = Range> {
    let mut last_of_name: FxHashMap<Name, Range> = FxHashMap::default();
    trace.ranges.iter().filter(is_chosen).filter(move |range| {
        let is_nested = last_of_name.get(&range.name).is_some_and(|outer| {
            outer.thread == range.thread && range.span.end <= outer.span.end && range.span.start < outer.span.end
        });
        if !is_nested {
            last_of_name.insert(range.name, *range);
        }
        !is_nested
    })
}
