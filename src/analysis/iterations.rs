//! Finds a run's iterations: from the user's timestamps, a marker kernel, NVTX ranges, or repeating launches.

use super::graph::Graph;
use super::stats::{Tally, median};
use crate::trace::*;
use rustc_hash::FxHashMap;

const FEWEST: usize = 3;
const FEWEST_NUMBERED: usize = 5;
/// A range stands for an iteration if its instances hold this share of the launches.
const RANGE_COVERS: f64 = 0.5;
/// The period of a sequence is sought in this many launches from its middle.
const PROBE: usize = 100_000;
/// Stands for a sync among the operations' names.
const SYNC: Name = Name(u32::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Timestamps(Name),
    Marker(Name),
    Nvtx(Name),
    Sequence,
    Trtexec,
}

#[derive(Clone, Copy, Debug)]
pub struct Iteration {
    pub span: Span,
    pub thread: Option<ThreadId>,
}

pub struct Iterations {
    pub origin: Origin,
    /// By start.
    pub list: Vec<Iteration>,
}

impl Iterations {
    pub fn find(graph: &Graph) -> Option<Self> {
        let trace = graph.trace;
        let found = |origin, mut list: Vec<Iteration>| {
            list.sort_by_key(|iteration| iteration.span);
            (list.len() >= if origin == Origin::Sequence { FEWEST } else { 2 }).then_some(Self { origin, list })
        };
        let families = families(trace);
        let of_range = |name: Name, own: bool| {
            outermost(trace, |range| families[range.name.index()] == name && range.own == own)
                .map(|range| Iteration { span: range.span, thread: Some(range.thread) })
                .collect()
        };
        let inferences = || {
            trace
                .inferences
                .iter()
                .map(|inference| Iteration { span: inference.upload.hull(inference.download), thread: None })
        };
        (trace.markers.first().and_then(|marker| found(Origin::Marker(*marker), between_markers(graph))))
            .or_else(|| found(Origin::Trtexec, inferences().collect()))
            .or_else(|| {
                best_range(graph, &families, true)
                    .and_then(|name| found(Origin::Timestamps(name), of_range(name, true)))
            })
            .or_else(|| {
                best_range(graph, &families, false).and_then(|name| found(Origin::Nvtx(name), of_range(name, false)))
            })
            .or_else(|| found(Origin::Sequence, repeats(graph)))
    }

    pub fn lengths(&self) -> impl Iterator<Item = Nanos> + Clone {
        self.list.iter().map(|iteration| iteration.span.len())
    }
}

/// The chosen ranges, less those that nest inside another of their name.
pub fn outermost(trace: &Trace, chosen: impl Fn(Range) -> bool) -> impl Iterator<Item = Range> {
    let mut open: FxHashMap<Name, (ThreadId, Nanos)> = FxHashMap::default();
    trace.ranges.iter().filter(move |range| {
        let is_nested = || {
            open.get(&range.name).is_some_and(|(thread, end)| {
                *thread == range.thread && range.span.end <= *end && range.span.start < *end
            })
        };
        let keep = chosen(*range) && !is_nested();
        if keep {
            open.insert(range.name, (range.thread, range.span.end));
        }
        keep
    })
}

/// A label without the number that a program gives each instance: "frame" for "frame 12".
pub fn unnumbered(label: &str) -> &str {
    let stem = label.trim_end_matches(|c: char| c.is_ascii_digit());
    if stem.len() < label.len() && stem.ends_with([' ', '#']) { stem.trim_end_matches([' ', '#']) } else { label }
}

/// By name: the first range name that differs from it only in its number, if many do.
fn families(trace: &Trace) -> Vec<Name> {
    let mut families: Vec<Name> = trace.names.iter().map(|(name, _)| name).collect();
    let mut members: FxHashMap<&str, Vec<Name>> = FxHashMap::default();
    for (name, text) in trace.names.iter().filter(|(_, text)| unnumbered(text) != *text) {
        members.entry(unnumbered(text)).or_default().push(name);
    }
    if members.is_empty() {
        return families;
    }
    let uses: Tally<Name> = trace.ranges.name.iter().map(|name| (*name, 0)).collect();
    // Numbered layers come back, and numbered iterations do not.
    let is_counter = |names: &&Vec<Name>| {
        names.len() >= FEWEST_NUMBERED
            && names.iter().all(|name| uses.get(name).count <= trace.threads.len().min(names.len() / 2))
    };
    members
        .values()
        .filter(is_counter)
        .for_each(|names| names.iter().for_each(|name| families[name.index()] = names[0]));
    families
}

/// The repeated range that holds most of the launches; among equals, the one that holds the most time.
fn best_range(graph: &Graph, families: &[Name], own: bool) -> Option<Name> {
    let (trace, chains) = (graph.trace, &graph.chains);
    let (mut launched, mut times) = (Tally::default(), Tally::default());
    for range in outermost(trace, |range| range.own == own) {
        let name = families[range.name.index()];
        launched.add(name, chains.launched_by(chains.during(range.thread, range.span)) as Nanos);
        times.add(name, range.span.len());
    }
    let repeated = || {
        times.ranked().into_iter().filter(|(_, sum)| sum.count >= if own { 2 } else { FEWEST }).map(|(name, _)| name)
    };
    let most = repeated().map(|name| launched.get(&name).time).max()?;
    let launches = chains.launched_by(0..chains.steps.len()) as Nanos;
    let holds_enough = own || ratio(most, launches) >= RANGE_COVERS || launches == 0;
    repeated().find(|name| holds_enough && launched.get(name).time >= scaled(most, 0.9))
}

/// A marker is launched once in each iteration, or in pairs around its work.
fn between_markers(graph: &Graph) -> Vec<Iteration> {
    let (trace, chains) = (graph.trace, &graph.chains);
    let mut marks: Vec<(Option<ThreadId>, Nanos, usize)> = (0..trace.ops.len())
        .filter(|op| trace.markers.contains(&trace.ops.name[*op]))
        .map(|op| (chains.thread_of(op), trace.ops.span[op].start, op))
        .collect();
    marks.sort_unstable();
    let mut list = Vec::new();
    for own in marks.chunk_by(|a, b| a.0 == b.0) {
        let kernels_between = |pair: &[(Option<ThreadId>, Nanos, usize)]| {
            let steps = chains.launcher[pair[0].2] as usize + 1..chains.launcher[pair[1].2] as usize;
            steps.filter(|step| chains.first_op(*step).is_some_and(|op| !trace.ops.kind[op].is_copy())).count()
        };
        let sum = |parity: usize| own.windows(2).skip(parity).step_by(2).map(kernels_between).sum::<usize>();
        let in_pairs = own.len() % 2 == 0 && 2 * sum(1) <= sum(0);
        let pairs = own.windows(2).step_by(if in_pairs { 2 } else { 1 });
        list.extend(pairs.map(|pair| Iteration { span: Span::new(pair[0].1, pair[1].1), thread: pair[0].0 }));
    }
    list
}

/// One launch or sync of a sequence.
#[derive(Clone, Copy)]
struct Token {
    name: Name,
    lane: StreamId,
    span: Span,
}

fn repeats(graph: &Graph) -> Vec<Iteration> {
    let (trace, chains) = (graph.trace, &graph.chains);
    let of_op = |op: usize| Token { name: trace.ops.name[op], lane: trace.ops.stream[op], span: trace.ops.span[op] };
    if chains.steps.is_empty() {
        return cut_into_periods(&chains.ops_by_start.iter().map(|op| of_op(*op as usize)).collect::<Vec<_>>(), None);
    }
    let mut list = Vec::new();
    for thread in chains.threads().filter(|thread| graph.is_main[thread.index()]) {
        let mut tokens: Vec<Token> = Vec::with_capacity(chains.of_thread(thread).len());
        for step in chains.of_thread(thread) {
            let span = chains.steps.span[step];
            match (chains.first_op(step), tokens.last_mut()) {
                (Some(op), _) => {
                    tokens.push(Token { span: Span::new(span.start, trace.ops.span[op].end), ..of_op(op) })
                }
                (None, Some(last)) if chains.steps.kind[step].is_sync() && last.name == SYNC => {
                    last.span.end = span.end
                }
                (None, Some(_)) if chains.steps.kind[step].is_sync() => {
                    tokens.push(Token { name: SYNC, lane: StreamId::default(), span })
                }
                _ => {}
            }
        }
        list.extend(cut_into_periods(&tokens, Some(thread)));
    }
    list
}

/// The shortest period of a sequence that holds at least three whole ones.
fn exact_period<T: PartialEq>(items: &[T]) -> Option<usize> {
    let mut border = vec![0; items.len()];
    for at in 1..items.len() {
        let mut length = border[at - 1];
        while length > 0 && items[at] != items[length] {
            length = border[length - 1];
        }
        border[at] = length + usize::from(items[at] == items[length]);
    }
    Some(items.len() - border.last()?).filter(|period| 2 * period <= items.len())
}

/// The indices of the last token of each iteration, and how many tokens one has.
fn boundaries(tokens: &[Token]) -> Option<(Vec<usize>, usize)> {
    let from = tokens.len() / 3;
    let probe = &tokens[from..(tokens.len() - tokens.len() / 20).min(from + PROBE)];
    let on_lanes: Vec<(Name, StreamId)> = probe.iter().map(|token| (token.name, token.lane)).collect();
    let names: Vec<Name> = probe.iter().map(|token| token.name).collect();
    // A program that makes a stream for each request repeats in its names alone.
    if let Some(period) =
        exact_period(&on_lanes).filter(|period| 8 * period <= probe.len()).or_else(|| exact_period(&names))
    {
        let same = |at: usize| tokens[at].name == tokens[at + period].name;
        let first = (0..from).rev().take_while(|at| same(*at)).last().unwrap_or(from);
        let last = (from..tokens.len() - period).take_while(|at| same(*at)).last().unwrap_or(from) + period;
        // An iteration ends with its sync, if it has one.
        let end = (last + 1 - period..=last).rfind(|at| tokens[*at].name == SYNC).unwrap_or(last);
        if 2 * (last - first) >= tokens.len() {
            return Some((
                ((first + period - 1)..=end).rev().step_by(period).collect::<Vec<_>>().into_iter().rev().collect(),
                period,
            ));
        }
    }
    // Otherwise the rarest name that comes at a steady distance marks the end of each iteration.
    let counts: Tally<Name> = names.iter().map(|name| (*name, 0)).collect();
    let mut rare: Vec<(usize, bool, usize, Name)> = Vec::new();
    let mut seen = rustc_hash::FxHashSet::default();
    rare.extend(
        names
            .iter()
            .enumerate()
            .filter(|(_, name)| seen.insert(**name))
            .map(|(at, name)| (counts.get(name).count, *name != SYNC, at, *name)),
    );
    rare.sort_unstable();
    rare.into_iter().filter(|rare| rare.0 >= FEWEST).take(8).find_map(|(.., name)| {
        let places: Vec<usize> = (0..tokens.len()).filter(|at| tokens[*at].name == name).collect();
        let period = median(places.windows(2).map(|pair| (pair[1] - pair[0]) as Nanos)) as usize;
        let steady = places.windows(2).filter(|pair| (pair[1] - pair[0]).abs_diff(period) <= period / 5).count();
        (period > 1 && 10 * steady * period >= 6 * (tokens.len() - period)).then_some((places, period))
    })
}

fn cut_into_periods(tokens: &[Token], thread: Option<ThreadId>) -> Vec<Iteration> {
    let Some((ends, period)) = (tokens.len() >= 2 * FEWEST).then(|| boundaries(tokens)).flatten() else {
        return Vec::new();
    };
    let mut from = (ends[0] + 1).saturating_sub(period);
    let mut start = tokens[from].span.start;
    let next = |last: usize| {
        let end = tokens[std::mem::replace(&mut from, last + 1)..=last]
            .iter()
            .map(|token| token.span.end)
            .fold(start, Nanos::max);
        Iteration { span: Span::new(std::mem::replace(&mut start, end), end), thread }
    };
    ends.into_iter().map(next).collect()
}
