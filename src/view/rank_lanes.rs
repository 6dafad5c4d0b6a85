//! The lanes that show a few ranks side by side: each one's host, its GPU, and its collectives if they run apart.

use super::Scene;
use super::heat_map::short_name;
use super::lanes::{Lane, Track};
use crate::base::Span;
use crate::timeline::RankId;
use crate::trace::{StreamId, ThreadId};
use std::collections::BTreeSet;

impl Scene<'_> {
    pub fn rank_lanes(&self, rank: RankId, window: Span) -> Vec<Lane> {
        let trace = self.run.trace;
        let graph = self.phase.graph;
        let ops = self.phase.timeline.usage_of(rank).ops_in(graph, window.widened(window.len()));
        let leaders: BTreeSet<ThreadId> = ops.iter().filter_map(|op| graph.host.thread_of(*op)).collect();
        let threads = trace.threads.ids().filter(|thread| leaders.contains(&graph.host.leader(*thread)));

        let streams: BTreeSet<StreamId> = ops.iter().map(|op| trace.ops.stream[*op]).collect();
        let is_for_collectives = |stream: &StreamId| {
            let kernels = ops.iter().filter(|op| trace.ops.stream[**op] == *stream && trace.ops.kind[**op].computes());
            let collectives = kernels.clone().filter(|op| graph.collectives.member(**op).is_some()).count();
            collectives > 0 && collectives == kernels.count()
        };
        let (apart, computing): (Vec<StreamId>, Vec<StreamId>) = streams.into_iter().partition(is_for_collectives);
        let lanes: [(&str, Vec<Track>); 3] = [
            ("CPU", threads.map(Track::Thread).collect()),
            ("GPU", computing.into_iter().map(Track::Stream).collect()),
            ("NCCL", apart.into_iter().map(Track::Stream).collect()),
        ];
        let name = short_name(&self.phase, rank);
        let filled = lanes.into_iter().filter(|(_, tracks)| !tracks.is_empty());
        filled.map(|(what, tracks)| Lane { label: format!("{name} {what}"), tracks }).collect()
    }
}
