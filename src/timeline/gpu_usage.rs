//! How each GPU spent its time. Waiting for another rank does not count as work.

use super::{DependencyGraph, Member, RankId};
use crate::base::{Duration, Span, SpanSet};
use crate::trace::{Captured, GpuId, OpId, OpKind, Process, StreamId};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A GPU that belongs to no rank is left out if it works less than this share of what the busiest does. A guess.
const MIN_WORK_SHARE: f64 = 0.05;

/// The work of one rank, or all work on one GPU by processes that take part in no collective.
pub struct GpuUsage {
    pub rank: Option<RankId>,
    pub gpu: GpuId,
    /// Sorted by start.
    pub ops: Vec<OpId>,
    /// When any operation ran. `working`, `transferring`, `unsettled` and `waiting` split this time. Where they would
    /// overlap, the first of them in that order gets it.
    pub occupied: SpanSet,
    /// When kernels or copies ran that are not collectives.
    pub working: SpanSet,
    /// When a collective moved data.
    pub transferring: SpanSet,
    /// When a collective ran that some ranks are missing from, so that waiting cannot be told from transfer.
    pub unsettled: SpanSet,
    /// When a collective waited for another rank to join.
    pub waiting: SpanSet,
}

impl GpuUsage {
    /// The usage of each GPU, with the ranks first and in rank order. Empty for one GPU with no collectives.
    pub fn of_each(graph: &DependencyGraph) -> Vec<Self> {
        let trace = graph.trace;
        let ranks = &graph.collectives.ranks;
        if ranks.is_empty() && trace.streams.raw.windows(2).all(|pair| pair[0].gpu == pair[1].gpu) {
            return Vec::new();
        }
        let rank_of: FxHashMap<(Process, GpuId), RankId> =
            ranks.iter_enumerated().map(|(id, rank)| ((rank.process, rank.gpu), id)).collect();
        let owner = |stream: StreamId| {
            let stream = trace.streams[stream];
            let rank = rank_of.get(&(stream.process, stream.gpu)).copied();
            (rank.is_none(), rank, trace.platform.gpus[stream.gpu].number, stream.gpu)
        };
        let are_counters = trace.has(Captured::MIGRATION_COUNTERS);
        let mut owned: BTreeMap<_, Vec<OpId>> = BTreeMap::new();
        for stream in trace.streams.ids().filter(|stream| !trace.ops_on(*stream).is_empty()) {
            let ops = trace.ops_on(stream).filter(|op| !are_counters || trace.ops.kind[*op] != OpKind::Migration);
            owned.entry(owner(stream)).or_default().extend(ops);
        }
        let mut gpus: Vec<Self> =
            owned.into_par_iter().map(|((_, rank, _, gpu), ops)| Self::new(graph, rank, gpu, ops)).collect();
        let min_work = gpus.iter().map(|gpu| gpu.working.total()).max().unwrap_or_default().scaled(MIN_WORK_SHARE);
        gpus.retain(|gpu| gpu.rank.is_some() || gpu.working.total() >= min_work);
        gpus
    }

    fn new(graph: &DependencyGraph, rank: Option<RankId>, gpu: GpuId, mut ops: Vec<OpId>) -> Self {
        let spans = &graph.trace.ops.span;
        let collectives = &graph.collectives;
        ops.sort_by_key(|op| spans[*op].start);
        let members: Vec<&Member> = ops.iter().filter_map(|op| collectives.member(*op)).collect();
        let is_whole = |member: &Member| collectives.list[member.collective].is_whole;
        let transfers =
            |whole| members.iter().filter(move |part| is_whole(part) == whole).map(|member| member.transfer);
        let local_ops = ops.iter().filter(|op| collectives.member(**op).is_none());
        let working: SpanSet = local_ops.map(|op| spans[*op]).collect();
        let transferring = working.uncovered(transfers(true));
        let busy: SpanSet = working.spans().iter().copied().chain(transfers(true)).collect();
        let unsettled = busy.uncovered(transfers(false));
        let not_waiting: SpanSet = busy.spans().iter().copied().chain(transfers(false)).collect();
        let waiting = not_waiting.uncovered(members.iter().map(|member| member.waiting));
        let occupied = ops.iter().map(|op| spans[*op]).collect();
        Self { rank, gpu, ops, occupied, working, transferring, unsettled, waiting }
    }

    /// How much of `span` went to kernels, copies and transfers.
    pub fn worked(&self, span: Span) -> Duration {
        self.working.within(span) + self.transferring.within(span)
    }

    /// How much of `span` went to nothing but collectives.
    pub fn in_collectives(&self, span: Span) -> Duration {
        self.occupied.within(span) - self.working.within(span)
    }

    /// The operations that start in `span`, or after it.
    pub fn ops_from(&self, graph: &DependencyGraph, span: Span) -> &[OpId] {
        &self.ops[self.ops.partition_point(|op| graph.trace.ops.span[*op].start < span.start)..]
    }

    pub fn ops_in(&self, graph: &DependencyGraph, span: Span) -> &[OpId] {
        let from = self.ops_from(graph, span);
        &from[..from.partition_point(|op| graph.trace.ops.span[*op].start < span.end)]
    }

    pub fn name(&self, graph: &DependencyGraph) -> String {
        if let Some(rank) = self.rank {
            return graph.collectives.ranks[rank].name.clone();
        }
        let rank = graph.trace.job.rank_among_others(graph.trace.op_stream(self.ops[0]).process);
        let number = graph.trace.platform.gpus[self.gpu].number;
        rank.map_or(format!("GPU {number}"), |rank| format!("rank {rank}"))
    }
}
