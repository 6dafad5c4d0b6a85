//! Tells start-up, which is paid once, from the steady state, which is paid on every iteration.

use super::chains::Step;
use super::graph::Graph;
use super::stats::Tally;
use crate::trace::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// Before the first kernel, any call this long is setting something up.
const SLOW_BEFORE_WORK: Nanos = MILLI;
const SLOW_FIRST_LAUNCH: Nanos = 2 * MILLI;
/// A call this long that waits for nothing and has few equals is one-time work, wherever it comes.
const SLOW_ONE_OFF: Nanos = 100 * MILLI;
const FEW_EQUALS: usize = 3;
/// Host time this long that ends in a load is the library being opened.
const GAP_INTO_LOAD: Nanos = 10 * MILLI;
/// Start-up goes on while first-use events fill this much of the time.
const WARM_UP_FILL: f64 = 0.4;
/// Set-up and clean-up lie within this share of the GPU's work from either end.
const EDGE_SHARE: f64 = 0.05;
/// An idle stretch there is no part of the loop if it is this many times longer than any in the loop.
const ONE_OFF_IDLE: Nanos = 3;

/// More one-off stretches than this, with the loop going on after each, are part of it.
const FEW_STALLS: usize = 100;

/// One-time work in a call, with the host time that led into it.
#[derive(Clone, Copy, Debug)]
pub struct FirstUse {
    pub step: usize,
    pub span: Span,
}

pub struct Phases {
    /// The steady state.
    pub window: Span,
    /// By start.
    pub first_uses: Vec<FirstUse>,
    /// For each process, from its first kernel to the last first-use event of its warm-up.
    pub warm_ups: Vec<Span>,
    /// By step: it is part of the steady state, and no one-time work.
    steady: Vec<bool>,
}

impl Phases {
    pub fn new(graph: &Graph, busy: &Cover) -> Self {
        let (trace, steps) = (graph.trace, &graph.chains.steps);
        let (first_kernels, new_kernels) = first_launches(graph);
        let first_uses = first_uses(graph, &first_kernels, &new_kernels);
        let warm_up = |(process, first): (&Process, &Nanos)| {
            let own = first_uses.iter().filter(|event| trace.process_of(steps.thread[event.step]) == *process);
            (*process, Span::new(*first, warm_up_end(*first, own.map(|event| event.span))))
        };
        let warm_ups: FxHashMap<Process, Span> = first_kernels.iter().map(warm_up).collect();
        let last = busy.spans().last().map_or(0, |span| span.end);
        let start =
            warm_ups.values().map(|span| span.end).min().or(busy.spans().first().map(|span| span.start)).unwrap_or(0);
        let window = without_set_up(graph, busy, Span::new(start.min(last), last));

        let mut steady = vec![false; steps.len()];
        for thread in graph.chains.threads() {
            let from = warm_ups.get(&trace.process_of(thread)).map_or(window.start, |span| span.end.max(window.start));
            let inside = graph.chains.during(thread, Span::new(from, window.end));
            inside.filter(|step| steps.span[*step].start >= from).for_each(|step| steady[step] = true);
        }
        first_uses.iter().for_each(|event| steady[event.step] = false);
        Self { window, first_uses, warm_ups: warm_ups.into_values().collect(), steady }
    }

    pub fn is_steady(&self, step: usize) -> bool {
        self.steady[step]
    }

    pub fn steady_steps(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.steady.len()).filter(|step| self.steady[*step])
    }
}

/// When each process first launched a kernel, and the steps that launched a kernel for the first time.
fn first_launches(graph: &Graph) -> (FxHashMap<Process, Nanos>, FxHashSet<usize>) {
    let (trace, chains) = (graph.trace, &graph.chains);
    let mut firsts: FxHashMap<(Process, Name), (Nanos, usize)> = FxHashMap::default();
    let computes = trace.ops.kind.iter().any(|kind| kind.computes());
    for (index, op) in trace.ops.iter().enumerate().filter(|(_, op)| !computes || op.kind.computes()) {
        if let Some(step) = row(chains.launcher[index]) {
            let launch = (chains.steps.span[step].start, step);
            firsts
                .entry((trace.streams[op.stream.index()].process, op.name))
                .and_modify(|first| *first = launch.min(*first))
                .or_insert(launch);
        }
    }
    let mut processes: FxHashMap<Process, Nanos> = FxHashMap::default();
    for ((process, _), (time, _)) in &firsts {
        processes.entry(*process).and_modify(|first| *first = (*time).min(*first)).or_insert(*time);
    }
    (processes, firsts.into_values().map(|(_, step)| step).collect())
}

fn first_uses(
    graph: &Graph,
    first_kernels: &FxHashMap<Process, Nanos>,
    new_kernels: &FxHashSet<usize>,
) -> Vec<FirstUse> {
    let (trace, steps) = (graph.trace, &graph.chains.steps);
    let candidates: Vec<usize> = (0..steps.len())
        .filter(|step| {
            graph.own[*step] > SLOW_BEFORE_WORK || matches!(steps.kind[*step], CallKind::Load | CallKind::Unload)
        })
        .collect();
    let last_new = new_kernels.iter().map(|step| steps.span[*step].end).max().unwrap_or(Nanos::MAX);
    // Loading what was just unloaded, with no new kernel to show for it, is churn.
    let churns_from = candidates
        .iter()
        .filter(|step| steps.kind[**step] == CallKind::Unload)
        .map(|step| steps.span[*step].start)
        .filter(|time| *time > last_new)
        .min();
    let long: Vec<usize> = candidates.iter().copied().filter(|step| graph.own[*step] > SLOW_ONE_OFF / 4).collect();
    let equals: Tally<(Process, Name)> =
        long.iter().map(|step| ((trace.process_of(steps.thread[*step]), steps.name[*step]), 0)).collect();
    let heavy: Cover = long.iter().filter(|step| steps.kind[**step].is_heavy()).map(|step| steps.span[*step]).collect();

    let is_first_use = |&step: &usize| {
        let Step { span, thread, name, kind, .. } = steps.get(step);
        let (process, own) = (trace.process_of(thread), graph.own[step]);
        let is_victim = !kind.is_heavy() && 2 * heavy.within(span) > own;
        match first_kernels.get(&process) {
            _ if kind == CallKind::Load => churns_from.is_none_or(|from| span.start < from),
            // With no GPU rows, a wait for the GPU cannot be told from a slow call.
            None => {
                !kind.is_sync()
                    && !matches!(kind, CallKind::Copy | CallKind::Unload | CallKind::Destroy)
                    && own > SLOW_ONE_OFF
            }
            Some(first) if span.start < *first => {
                kind != CallKind::Unload
                    && graph.excess(step).max(Nanos::from(graph.chains.first_op(step).is_none()) * own)
                        > SLOW_BEFORE_WORK
            }
            Some(_) if is_victim || kind.is_sync() || matches!(kind, CallKind::Unload | CallKind::Destroy) => false,
            Some(_) if new_kernels.contains(&step) => own > SLOW_FIRST_LAUNCH,
            Some(_) => own > SLOW_ONE_OFF && equals.get(&(process, name)).count <= FEW_EQUALS && span.start < last_new,
        }
    };
    let with_lead = |step: usize| {
        let span = graph.own_span(step);
        let lead = graph.pause(step).filter(|pause| {
            steps.kind[step] == CallKind::Load && pause.cpu() > GAP_INTO_LOAD && graph.chains.previous(step).is_some()
        });
        FirstUse { step, span: lead.map_or(span, |pause| pause.span.hull(span)) }
    };
    let mut events: Vec<FirstUse> = candidates.into_iter().filter(is_first_use).map(with_lead).collect();
    events.sort_by_key(|event| event.span);
    events
}

fn warm_up_end(first_kernel: Nanos, events: impl Iterator<Item = Span>) -> Nanos {
    let (mut end, mut filled) = (first_kernel, 0);
    for span in events {
        filled += span.overlap(Span::new(end, Nanos::MAX));
        if span.end > end && ratio(filled, span.end - end) >= WARM_UP_FILL {
            (end, filled) = (span.end, 0);
        }
    }
    end
}

/// Moves the window's ends past one-off idle stretches, such as allocating after a warm-up or checking results.
fn without_set_up(graph: &Graph, busy: &Cover, window: Span) -> Span {
    let edge = scaled(busy.within(window), EDGE_SHARE);
    let (mut head, mut tail, mut longest, mut worked, mut last) = (Vec::new(), Vec::new(), 0, 0, window.start);
    let total = busy.within(window);
    for hole in busy.holes(window) {
        worked += hole.start - std::mem::replace(&mut last, hole.end);
        match hole.len() {
            length if length <= graph.pace.short_gap => {}
            _ if worked <= edge => head.push(hole),
            _ if worked >= total - edge => tail.push(hole),
            length => longest = longest.max(length),
        }
    }
    let is_one_off = |hole: &&Span| hole.len() > ONE_OFF_IDLE * longest;
    let end = tail
        .iter()
        .filter(is_one_off)
        .take(FEW_STALLS)
        .find(|hole| !loop_goes_on(graph, **hole))
        .map_or(window.end, |hole| hole.start);
    let resumes = |hole: &Span| {
        let order = &graph.chains.ops_by_start;
        let op = *order.get(order.partition_point(|op| graph.trace.ops.span[*op as usize].start < hole.end))?;
        row(graph.chains.launcher[op as usize])
            .map(|step| graph.chains.steps.span[step].start.clamp(hole.start, hole.end))
    };
    // Many long stretches are a phase of the program, not its set-up.
    let one_offs: Vec<&Span> = head.iter().filter(is_one_off).collect();
    let is_loop = one_offs.len() > 8 && one_offs.len() > head.len() / 2;
    Span::new(one_offs.last().filter(|_| !is_loop).and_then(|hole| resumes(hole)).unwrap_or(window.start), end)
}

/// The kernels just after an idle stretch were also running just before it, so it is a stall and not the loop's end.
fn loop_goes_on(graph: &Graph, hole: Span) -> bool {
    const NEARBY: usize = 2000;
    let (ops, order) = (&graph.trace.ops, &graph.chains.ops_by_start);
    let (before, after) = order.split_at(order.partition_point(|op| ops.span[*op as usize].start < hole.end));
    let kernel = |op: &u32| Some(ops.get(*op as usize)).filter(|op| op.kind.computes());
    let known: Tally<Name> = before.iter().rev().take(NEARBY).filter_map(kernel).map(|op| (op.name, 0)).collect();
    let next: Vec<Op> = after.iter().take(NEARBY).filter_map(kernel).collect();
    2 * next.iter().filter(|op| known.get(&op.name).count >= FEW_EQUALS).count() > next.len()
}
