//! An iteration that several threads or ranks share counts once.

use super::Iteration;
use crate::base::{Span, grouped};
use crate::timeline::{DependencyGraph, SAME_WORK};
use crate::trace::ThreadId;
use std::collections::BTreeSet;

/// Two threads make equally many passes if their counts differ by at most one, or by one part in this many. A guess.
const COUNT_TOLERANCE_DIVISOR: usize = 30;

/// Drops the passes of threads that work on the busiest thread's iterations: other ranks, and other stages of a
/// pipeline. Threads that run the same kernels by themselves serve requests of their own, which add up.
pub fn each_once(graph: &DependencyGraph, mut list: Vec<Iteration>) -> Vec<Iteration> {
    let host = &graph.host;
    let mut threads: BTreeSet<ThreadId> = list.iter().filter_map(|iteration| iteration.thread).collect();
    let busiest = threads.iter().rev().copied().max_by_key(|thread| graph.timing.gpu_time[host.leader(*thread)]);
    let (Some(busiest), 2..) = (busiest, threads.len()) else { return list };
    let of_thread = grouped(list.iter().filter_map(|iteration| Some((iteration.thread?, *iteration))));
    let count = of_thread[&busiest].len();
    let leader = host.leader(busiest);
    let work = graph.work_of(leader);
    let keeps_pace = |thread| of_thread[&thread].len().abs_diff(count) <= (count / COUNT_TOLERANCE_DIVISOR).max(1);
    let typical = |thread: ThreadId| of_thread[&thread][of_thread[&thread].len() / 2].kernels(graph);
    let pass = typical(busiest);
    // What a thread does outside this loop does not make its passes differ.
    let has_same_passes = |thread| !pass.is_empty() && pass.likeness(&typical(thread)) >= SAME_WORK;
    let does_other_work = |thread| {
        let other = host.leader(thread);
        other == leader || work.likeness(&graph.work_of(other)) < SAME_WORK && !has_same_passes(thread)
    };
    let extent_of = |thread| of_thread[&thread].iter().map(|pass| pass.span).reduce(Span::hull).unwrap_or_default();
    let extent = extent_of(busiest);
    let runs_beside = |thread| extent_of(thread).touches(extent);
    let is_a_stage =
        |thread| keeps_pace(thread) && runs_beside(thread) && graph.launches(leader) && does_other_work(thread);
    threads.retain(|thread| *thread == busiest || !graph.is_one_job() && !is_a_stage(*thread));
    list.retain(|iteration| iteration.thread.is_none_or(|thread| threads.contains(&thread)));
    list
}
