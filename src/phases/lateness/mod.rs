//! How late each rank is. A rank is late in a `Round` if it spends more time outside collectives than the typical one.
//!
//! The length of a wait would mislead: a rank that waited for a late one in their group is then late for the others.

mod excess;
mod rounds;
mod table;

pub use excess::{Excess, LateReason};
pub use table::{RankCollectives, collective_table};

use super::Iterations;
use crate::base::{Column, CountAndTime, Duration, Span, SpanSet, Tally, median, ratio};
use crate::timeline::{GpuUsage, RankId, Timeline};
use rayon::prelude::*;
use std::collections::BTreeSet;

/// A rank shares the blame for a round if it is over this share as late as the latest rank. A slow rank's lateness must
/// also exceed this share of all the lost time. A guess.
const BLAME_SHARE: f64 = 0.3;
/// A rank counts as slow only if it is to blame for rounds that hold this share of the lost time. A guess.
const SLOW_RANK_SHARE: f64 = 0.7;
/// Lateness for the first collective counts only if it comes again in this many steps. A guess.
const MIN_REPEATS: usize = 2;

/// A round is the stretch between two moments at which no rank is ahead of another: the ends of two collectives that
/// stop all ranks or, where those are few, of two iterations. A training step may have several rounds.
pub struct Round {
    /// The round's span on each rank.
    pub spans: Column<RankId, Span>,
    /// The time that each rank spent outside collectives, less that of the typical rank.
    pub late: Column<RankId, Duration>,
    /// For each rank, the typical rank of its group: the one with the median time, or the quicker of the middle two.
    pub typical: Column<RankId, RankId>,
    /// The index of the round's iteration. With no iterations, the index of the round.
    pub step: usize,
}

pub struct Lateness {
    /// Sorted by time.
    pub rounds: Vec<Round>,
    /// The ranks that are late time and again, the latest first.
    pub slow: Vec<RankId>,
    /// How late a rank was for the first collective, if no later steps bear that out. Profilers that start at
    /// different moments look the same.
    pub unproven: Duration,
}

impl Round {
    fn new(gpus: &[GpuUsage], groups: &[Vec<RankId>], spans: Column<RankId, Span>, step: usize) -> Self {
        let times: Column<RankId, Duration> =
            spans.iter().zip(gpus).map(|(span, gpu)| span.len() - gpu.in_collectives(*span)).collect();
        let mut typical: Column<RankId, RankId> = times.keys().collect();
        for group in groups {
            let middle = median(group.iter().map(|rank| (-times[*rank], *rank))).1;
            for rank in group {
                typical[*rank] = middle;
            }
        }
        let late = times.keys().map(|rank| (times[rank] - times[typical[rank]]).or_zero()).collect();
        Self { late, spans, typical, step }
    }

    /// How much longer the round takes on the latest rank than on the typical one.
    pub fn lost(&self) -> Duration {
        self.late.iter().copied().max().unwrap_or_default()
    }

    pub fn latest(&self) -> RankId {
        self.late.keys().max_by_key(|rank| self.late[*rank]).unwrap_or_default()
    }
}

impl Lateness {
    /// Returns `None` unless several ranks share a collective in `spans`.
    pub fn new(
        timeline: &Timeline,
        groups: &[Vec<RankId>],
        steps: Option<&Iterations>,
        spans: &SpanSet,
    ) -> Option<Self> {
        let cuts = rounds::cuts(timeline, steps, spans.extent()?)?;
        let round = |(place, pair): (usize, &[rounds::Cut])| {
            let spans: Column<_, _> = pair[0].iter().zip(&pair[1]).map(|(from, to)| Span::new(*from, *to)).collect();
            let step = steps.map_or(place, |steps| steps.number_at(spans.raw[0].middle()));
            Round::new(&timeline.usage, groups, spans, step)
        };
        let mut rounds: Vec<Round> = cuts.par_windows(2).enumerate().map(round).collect();
        // A round that reaches across another phase would charge this one with that phase's lateness.
        rounds.retain(|round| spans.spans().len() == 1 || spans.within(round.spans.raw[0]) == round.spans.raw[0].len());
        let (first, later) = rounds.split_first()?;
        let slow = slow_ranks(later);
        let as_late = later.iter().filter(|round| 2 * round.lost() >= first.lost());
        let comes_again = as_late.map(|round| round.step).collect::<BTreeSet<usize>>().len() >= MIN_REPEATS;
        let unproven = if comes_again { Duration::ZERO } else { first.lost() };
        if !comes_again || steps.is_none() || !slow.contains(&first.latest()) {
            rounds.remove(0);
        }
        Some(Self { rounds, slow, unproven })
    }

    pub fn lost(&self) -> Duration {
        self.rounds.iter().map(Round::lost).sum()
    }

    /// In how many steps a rank is later than the typical one, and by how much in all.
    pub fn of(&self, rank: RankId) -> CountAndTime {
        let steps = self.steps().map(|rounds| rounds.iter().map(|round| round.late[rank]).sum::<Duration>());
        steps.filter(|late| late.is_positive()).collect()
    }

    /// The rounds of each step.
    pub fn steps(&self) -> impl Iterator<Item = &[Round]> + Clone {
        self.rounds.chunk_by(|a, b| a.step == b.step)
    }
}

/// The ranks that are to blame for most of the lost time, the latest first.
fn slow_ranks(rounds: &[Round]) -> Vec<RankId> {
    let mut blamed = Tally::default();
    let mut lateness = Tally::default();
    for round in rounds {
        let lost = round.lost();
        for (rank, &late) in round.late.iter_enumerated().filter(|(_, late)| **late > lost.scaled(BLAME_SHARE)) {
            blamed.add(rank, lost);
            lateness.add(rank, late);
        }
    }
    let lost: Duration = rounds.iter().map(Round::lost).sum();
    let late_enough = lateness.ranked().into_iter().filter(|(_, late)| ratio(late.time, lost) > BLAME_SHARE);
    late_enough.map(|(rank, _)| rank).filter(|rank| ratio(blamed.get(*rank).time, lost) >= SLOW_RANK_SHARE).collect()
}
