//! Finds collectives whose kernels' names are in no list, by how they behave: on every GPU they end together,
//! however far apart they began. Taken for work, their waiting would make the wrong rank look like the limit.

use crate::base::{Duration, Span};
use crate::trace::{GpuId, Name, OpKind, Process, StreamId, Trace};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// A kernel counts as a collective only if this many launches show waiting. Fewer could end together by chance.
/// A guess.
const MIN_LAUNCHES: usize = 5;
/// The most by which the ranks' counts of a kernel's launches may differ, since a capture can miss some at its start or
/// its end. A guess.
const MAX_MISSED_LAUNCHES: usize = 8;
/// A launch shows waiting only if its starts on the ranks lie this many times further apart than its ends. A guess.
const STARTS_TO_ENDS: i64 = 10;
/// A launch shows waiting only if its starts lie apart by more than this share of its longest kernel. A guess.
const WAITING_SHARE: f64 = 0.5;

type ProcessOnGpu = (Process, GpuId);

/// Adds the kernels that behave like collectives to `trace.job.collectives`. The operations must be sorted.
pub fn infer(trace: &mut Trace) {
    let rank_of = |stream: StreamId| (trace.streams[stream].process, trace.streams[stream].gpu);
    let ranks: FxHashSet<ProcessOnGpu> = trace.streams.ids().map(rank_of).collect();
    if ranks.len() < 2 {
        return;
    }
    let known = trace.collective_patterns();
    let mut kernels: BTreeMap<Name, FxHashMap<ProcessOnGpu, Vec<Span>>> = BTreeMap::new();
    for op in trace.ops.iter().filter(|op| op.kind == OpKind::Kernel && known[op.name].is_none()) {
        kernels.entry(op.name).or_default().entry(rank_of(op.stream)).or_default().push(op.span);
    }
    kernels.retain(|_, by_rank| end_together(by_rank.values_mut().collect()));
    if !kernels.is_empty() {
        trace.job.collectives.extend(kernels.into_keys());
        let remark = "A kernel that ends on all ranks together, however late one begins it, counts as a collective \
                      (inferred).";
        trace.remarks.push(remark.to_owned());
    }
}

/// Whether a kernel behaves like a collective. `by_rank` holds each rank's launches of it, which are matched from the
/// first on, or else from the last back.
fn end_together(mut by_rank: Vec<&mut Vec<Span>>) -> bool {
    let counts = || by_rank.iter().map(|spans| spans.len());
    let fewest = counts().min().unwrap_or(0);
    let most = counts().max().unwrap_or(0);
    if by_rank.len() < 2 || fewest < MIN_LAUNCHES || most - fewest > MAX_MISSED_LAUNCHES {
        return false;
    }
    for spans in &mut by_rank {
        spans.sort_unstable();
    }
    let firsts: Vec<&[Span]> = by_rank.iter().map(|spans| &spans[..fewest]).collect();
    let lasts: Vec<&[Span]> = by_rank.iter().map(|spans| &spans[spans.len() - fewest..]).collect();
    mostly_wait(&firsts) || most > fewest && mostly_wait(&lasts)
}

/// Whether the launches that show waiting are enough, and hold over half of the kernel's time. Every rank must have the
/// same number of launches, in order.
fn mostly_wait(by_rank: &[&[Span]]) -> bool {
    let mut all_time = Duration::ZERO;
    let mut time_together = Duration::ZERO;
    let mut together = 0;
    for launch in 0..by_rank[0].len() {
        let spans = || by_rank.iter().map(|spans| spans[launch]);
        let starts = spans().map(|span| Span::at(span.start)).reduce(Span::hull).unwrap_or_default().len();
        let ends = spans().map(|span| Span::at(span.end)).reduce(Span::hull).unwrap_or_default().len();
        let longest = spans().map(Span::len).max().unwrap_or_default();
        all_time += longest;
        if starts > STARTS_TO_ENDS * ends && starts > longest.scaled(WAITING_SHARE) {
            time_together += longest;
            together += 1;
        }
    }
    together >= MIN_LAUNCHES && 2 * time_together > all_time
}
