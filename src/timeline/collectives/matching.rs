//! Finds the kernels that are one collective.
//!
//! Counting them off would go wrong where profilers start at different moments. But no rank can finish before the
//! last has begun, so the kernels of one collective share a moment, and they end at about the same time.

use super::RankId;
use crate::base::{Duration, Instant, Span, grouped, median, micros};
use crate::trace::{Message, OpId, Pattern};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// How far the ranks' clocks may still disagree after they are aligned. A guess.
const SKEW: Duration = micros(20);
/// The kernels of one collective may end this far apart, or a transfer time apart if that is more. A guess.
pub const END_TOLERANCE: Duration = micros(25);
/// A send and a receive pair up only if their ends differ by at most the longer one's length divided by this. A guess.
const RECEIVE_TAIL_DIVISOR: i64 = 4;
/// With doubtful clocks, a send and its receive may miss each other by the longer one's length divided by this. A
/// guess.
const CLOCK_DOUBT_DIVISOR: i64 = 10;
/// How many of the latest groups a kernel is tried in, to limit the cost.
const LOOK_BACK: usize = 8;

/// A collective kernel on one rank.
#[derive(Clone, Copy)]
pub struct RankKernel {
    pub op: OpId,
    pub rank: RankId,
    pub span: Span,
    /// The pattern that the kernel's name gives, which is the same on every rank.
    pub kernel: Pattern,
    pub message: Message,
}

/// The kernels that have been matched into one collective so far.
struct KernelMatch {
    parts: Vec<RankKernel>,
    first_end: Instant,
    last_end: Instant,
    shortest: Duration,
}

/// Puts every kernel in exactly one group, which is a collective. The groups are sorted by their earliest end.
pub fn match_up(parts: Vec<RankKernel>, ranks: usize) -> Vec<Vec<RankKernel>> {
    let named = parts.iter().filter(|part| part.message.communicator.is_some());
    let are_named = named.map(|part| part.rank).collect::<FxHashSet<RankId>>().len() == ranks;
    let mut by_pattern: BTreeMap<(Pattern, Option<u64>), Vec<RankKernel>> = BTreeMap::new();
    for part in parts {
        // Any two ranks of a communicator may send to each other.
        let binds = are_named && part.message.pattern != Some(Pattern::SendReceive);
        by_pattern.entry((part.kernel, part.message.communicator.filter(|_| binds))).or_default().push(part);
    }
    // Clocks are aligned on the ends of collectives, so they may be off by a transfer time.
    let binding = by_pattern.iter().filter(|((kernel, _), _)| kernel.binds_all());
    let doubt = binding.map(|(_, parts)| usual_transfer(parts)).max().unwrap_or_default();
    let mut matched = Vec::new();
    for ((kernel, communicator), parts) in by_pattern {
        // With no communicator to go by, a short collective of some ranks may lie inside a long one of others.
        let is_known = communicator.is_some() || ranks == 2;
        let close = END_TOLERANCE.max(usual_transfer(&parts));
        let mut groups = group(parts, |group, part| {
            // A kernel that began only as the others ended may be waiting for another partner.
            let shared = if kernel.binds_all() { part.span.len() } else { group.first_end - part.span.start };
            let is_close = part.span.end - group.last_end <= close.max(group.shortest.min(shared));
            part.span.start <= group.first_end + SKEW && (is_known || is_close)
        });
        if !kernel.binds_all() {
            let lone: Vec<RankKernel> = groups.extract_if(.., |parts| parts.len() == 1).flatten().collect();
            groups.extend(pair_up(lone, doubt));
        }
        matched.extend(groups);
    }
    matched.sort_by_key(|parts| parts[0].span.end);
    matched
}

/// Pairs sends with receives. The two do not end together, but close compared with the wait of the one that came first.
fn pair_up(lone: Vec<RankKernel>, doubt: Duration) -> Vec<Vec<RankKernel>> {
    group(lone, |group, part| {
        let longer = group.shortest.max(part.span.len());
        let meets = part.span.start <= group.first_end + SKEW.max(doubt.min(longer / CLOCK_DOUBT_DIVISOR));
        group.parts.len() == 1 && meets && part.span.end - group.last_end <= longer / RECEIVE_TAIL_DIVISOR
    })
}

/// The median kernel length on the rank that waits least.
pub fn usual_transfer(parts: &[RankKernel]) -> Duration {
    let lengths = grouped(parts.iter().map(|part| (part.rank, part.span.len())));
    lengths.into_values().map(median).min().unwrap_or_default()
}

/// Puts each kernel in the latest group that it `fits`, keeping each rank's order.
fn group(mut parts: Vec<RankKernel>, fits: impl Fn(&KernelMatch, &RankKernel) -> bool) -> Vec<Vec<RankKernel>> {
    parts.sort_by_key(|part| (part.span.end, part.rank));
    let mut groups: Vec<KernelMatch> = Vec::new();
    let mut first_free: FxHashMap<RankId, usize> = FxHashMap::default();
    for part in parts {
        let free = first_free.entry(part.rank).or_default();
        let takes = |at: &usize| fits(&groups[*at], &part);
        let at = (*free..groups.len()).rev().take(LOOK_BACK).find(takes).unwrap_or(groups.len());
        let end = part.span.end;
        let length = part.span.len();
        match groups.get_mut(at) {
            Some(group) => {
                group.parts.push(part);
                group.last_end = end;
                group.shortest = group.shortest.min(length);
            }
            None => groups.push(KernelMatch { parts: vec![part], first_end: end, last_end: end, shortest: length }),
        }
        *free = at + 1;
    }
    groups.into_iter().map(|group| group.parts).collect()
}
