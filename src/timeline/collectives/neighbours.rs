//! Finds what a kernel waited for when it exchanges with several neighbours at once, as a stencil's halo exchange does.
//!
//! Such a kernel ends a transfer time after its last neighbour has begun. That neighbour may go on waiting for one of
//! its own, so the two do not end together, and matching cannot pair them.

use super::matching::{END_TOLERANCE, RankKernel, usual_transfer};
use crate::trace::Pattern;

/// A neighbour's start explains an end that follows within this many usual transfer times. A guess.
const MAX_TRANSFERS_TO_END: i64 = 2;
/// A neighbour is sought only for a group that lasts this many usual transfer times after its last start. A guess.
const MIN_TRANSFERS_WAITED: i64 = 4;

/// For each group, the kernel outside it whose start let it end, if there is one.
pub fn awaited(groups: &[Vec<RankKernel>]) -> Vec<Option<RankKernel>> {
    let is_exchange = |part: &RankKernel| part.kernel == Pattern::SendReceive;
    let mut exchanges: Vec<RankKernel> = groups.iter().flatten().copied().filter(is_exchange).collect();
    exchanges.sort_unstable_by_key(|part| (part.span.start, part.rank));
    let usual = END_TOLERANCE.max(usual_transfer(&exchanges));
    let of_group = |parts: &Vec<RankKernel>| {
        let last_start = parts.iter().map(|part| part.span.start).max()?;
        let end = parts[0].span.end;
        if !is_exchange(&parts[0]) || end - last_start < MIN_TRANSFERS_WAITED * usual {
            return None;
        }
        let before = &exchanges[..exchanges.partition_point(|other| other.span.start < end)];
        let mut recent = before.iter().rev().take_while(|other| end - other.span.start <= MAX_TRANSFERS_TO_END * usual);
        recent.find(|other| other.span.end > end && parts.iter().all(|part| part.rank != other.rank)).copied()
    };
    groups.iter().map(of_group).collect()
}
