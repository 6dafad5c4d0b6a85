//! Cuts a run into rounds (see `Round`), at the moments when no rank is ahead of another.

use crate::base::{Column, Instant, Span, filled};
use crate::phases::Iterations;
use crate::timeline::{DependencyGraph, GpuUsage, Member, RankId, Timeline};

/// A rank stands still in a collective if it works for at most the transfer's length divided by this. A guess.
const STILL_DIVISOR: i64 = 10;

/// The boundary between two rounds, as one moment on each rank.
pub type Cut = Column<RankId, Instant>;

/// Returns at least two cuts, in order. The first is the start of `window`, where one rank may be ahead of another.
pub fn cuts(timeline: &Timeline, iterations: Option<&Iterations>, window: Span) -> Option<Vec<Cut>> {
    let graph = &timeline.graph;
    let collectives = &graph.collectives;
    let ranks = collectives.ranks.len();
    let all = collectives.members.owners().map(|collective| collectives.members.get(collective));
    let shared: Vec<&[Member]> = all.filter(|members| members.len() > 1 && window.contains(end_of(members))).collect();
    let first = end_of(shared.first()?);
    let last = end_of(shared.last()?);
    let at = |time: Instant| -> Cut { filled(ranks, time) };

    let stops_all = |members: &&&[Member]| {
        // An all-to-all may be known only as sends and receives that all end together.
        let end_together = members[members.len() - 1].transfer.end - end_of(members) <= graph.latency.short_lag;
        let binds_all = collectives.list[members[0].collective].pattern.binds_all() || end_together && ranks > 2;
        let all_stop = || members.iter().all(|member| stops(graph, timeline.usage_of(member.rank), member));
        members.len() == ranks && binds_all && all_stop()
    };
    let barriers: Vec<&&[Member]> = shared.iter().filter(stops_all).collect();
    let mut ends: Vec<Instant> = iterations.iter().flat_map(|steps| &steps.list).map(|step| step.span.end).collect();
    ends.retain(|end| first <= *end && *end <= window.end);
    ends.sort_unstable();

    let mut cuts = vec![at(window.start)];
    if barriers.len() > 1 && 2 * barriers.len() > ends.len() {
        for members in barriers {
            let mut cut = at(first);
            for member in *members {
                cut[member.rank] = member.transfer.end;
            }
            cuts.push(cut);
        }
    } else if ends.len() > 1 {
        cuts.extend(ends.into_iter().map(at));
    } else {
        cuts.extend([first, last].map(at));
    }
    cuts.dedup();
    if cuts.len() > 1 { Some(cuts) } else { None }
}

fn end_of(members: &[Member]) -> Instant {
    members[0].transfer.end
}

/// Whether a rank's work goes on only after this collective: none starts during it, and no other collective is queued.
fn stops(graph: &DependencyGraph, gpu: &GpuUsage, member: &Member) -> bool {
    let span = member.span();
    let next = gpu.ops_from(graph, span).iter().copied().find(|op| *op != member.op);
    let runs_ahead = next.is_some_and(|next| match graph.collectives.member(next) {
        Some(_) => graph.issued(next).is_none_or(|issued| issued < span.end),
        None => graph.trace.ops.span[next].start < span.end - graph.latency.short_lag,
    });
    !runs_ahead && STILL_DIVISOR * gpu.working.within(member.transfer) <= member.transfer.len()
}
