//! The table of ranks by collectives.

use crate::base::{Duration, Registry, id, nanos, sum_by};
use crate::phases::PhaseView;
use crate::timeline::RankId;
use crate::trace::Pattern;
use anyhow::Result;

id! { CollectiveKindId }

/// Collectives that are alike: their pattern, and the size of their communicator where that is known.
type CollectiveKind = (Pattern, Option<usize>);

/// What one rank spent on one kind of collective in a phase.
pub struct RankCollectives {
    pub rank: RankId,
    pub sort: CollectiveKind,
    pub count: usize,
    /// How many of these collectives the rank was the last to join.
    pub last: usize,
    pub waiting: Duration,
    /// The time spent transferring, which includes any waiting for ranks that were not recorded.
    pub transfer: Duration,
}

/// The rows go by rank, and then by the order in which the kinds of collective first come.
pub fn collective_table(phase: &PhaseView) -> Result<Vec<RankCollectives>> {
    let collectives = &phase.graph.collectives;
    let mut kinds: Registry<CollectiveKindId, CollectiveKind> = Registry::default();
    let rows = collectives.all_members().filter(|member| phase.contains(member.transfer.end)).map(|member| {
        let collective = collectives.list[member.collective];
        let came_last = member.waiting.is_empty() && collectives.members.get(member.collective).len() > 1;
        let [waiting, transfer] = [member.waiting, member.transfer].map(|span| span.len().nanos() as f64);
        let kind = kinds.intern((collective.pattern, collective.ranks));
        ((member.rank, kind), [1.0, f64::from(came_last), waiting, transfer])
    });
    let mut sums = sum_by(rows)?;
    sums.sort_by_key(|(key, _)| *key);
    let rows = sums.into_iter().map(|((rank, kind), [count, last, waiting, transfer])| {
        let [waiting, transfer] = [waiting, transfer].map(|time| nanos(time as i64));
        RankCollectives { rank, sort: kinds[kind], count: count as usize, last: last as usize, waiting, transfer }
    });
    Ok(rows.collect())
}
