//! How late each rank is. Between two moments at which all ranks are level, a late one needs more time of its own.
//!
//! The length of a wait would not do: a rank that waited for a late one in their group is then late for the others.

mod excess;
mod rounds;
mod table;

pub use excess::{Excess, LateReason};
pub use table::{RankCollectives, collective_table};

use super::Iterations;
use crate::base::{Column, CountAndTime, Duration, Id, Span, filled, median, ratio};
use crate::timeline::{DependencyGraph, GpuUsage, RankId};
use rayon::prelude::*;
use std::collections::BTreeSet;

/// A rank shares the blame for a round if it is this share as late as the latest.
const TO_BLAME: f64 = 0.3;
/// It is the slow rank if it is to blame for rounds that hold this share of the lost time.
const NEARLY_ALWAYS: f64 = 0.7;
/// Lateness for the first collective counts only if it comes again in this many steps.
const MIN_REPEATS: usize = 2;

pub struct Round {
    /// On each rank.
    pub spans: Column<RankId, Span>,
    /// The time that each rank spent outside collectives, less that of the typical rank.
    pub late: Column<RankId, Duration>,
    /// For each rank, the one of its group with the median time, or the quicker of the middle two.
    pub typical: Column<RankId, RankId>,
    /// The place of its iteration in their list. With no iterations, its own place.
    pub step: usize,
}

pub struct Lateness {
    /// In order.
    pub rounds: Vec<Round>,
    /// The ranks that are late time and again, the latest first.
    pub slow: Vec<RankId>,
    /// How late a rank was for the first collective, if no later steps bear that out. Profilers that start at
    /// different moments look the same.
    pub unproven: Duration,
}

impl Round {
    fn new(loads: &[GpuUsage], groups: &[Vec<RankId>], spans: Column<RankId, Span>, step: usize) -> Self {
        let own: Column<RankId, Duration> =
            spans.iter().zip(loads).map(|(span, load)| span.len() - load.in_collectives(*span)).collect();
        let mut typical: Column<RankId, RankId> = own.keys().collect();
        for group in groups {
            let middle = median(group.iter().map(|rank| (-own[*rank], *rank))).1;
            for rank in group {
                typical[*rank] = middle;
            }
        }
        let late = own.keys().map(|rank| (own[rank] - own[typical[rank]]).or_zero()).collect();
        Self { late, spans, typical, step }
    }

    /// The time that it takes longer than on the typical rank.
    pub fn lost(&self) -> Duration {
        self.late.iter().copied().max().unwrap_or_default()
    }

    pub fn latest(&self) -> RankId {
        self.late.keys().max_by_key(|rank| self.late[*rank]).unwrap_or_default()
    }

    /// Those that share the blame.
    fn blamed(&self) -> impl Iterator<Item = RankId> {
        let least = self.lost().scaled(TO_BLAME);
        self.late.keys().filter(move |rank| self.late[*rank] > least)
    }
}

impl Lateness {
    /// `None` unless several ranks meet in `window`.
    pub fn new(
        graph: &DependencyGraph,
        loads: &[GpuUsage],
        groups: &[Vec<RankId>],
        iterations: Option<&Iterations>,
        window: Span,
    ) -> Option<Self> {
        let loads = &loads[..graph.collectives.ranks.len()];
        let cuts = rounds::cuts(graph, loads, iterations, window)?;
        let round = |(place, pair): (usize, &[rounds::Cut])| {
            let spans: Column<RankId, Span> =
                pair[0].iter().zip(&pair[1]).map(|(from, to)| Span::new(*from, *to)).collect();
            let step = iterations.map_or(place, |found| found.number_at(spans.raw[0].middle()));
            Round::new(loads, groups, spans, step)
        };
        let mut rounds: Vec<Round> = cuts.par_windows(2).enumerate().map(round).collect();
        let first = &rounds[0];
        let later = &rounds[1..];
        let slow = slow_ranks(later, loads.len());
        let as_late = later.iter().filter(|round| 2 * round.lost() >= first.lost());
        let comes_again = as_late.map(|round| round.step).collect::<BTreeSet<usize>>().len() >= MIN_REPEATS;
        let unproven = if comes_again { Duration::ZERO } else { first.lost() };
        if !comes_again || iterations.is_none() || !slow.contains(&first.latest()) {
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

fn slow_ranks(rounds: &[Round], ranks: usize) -> Vec<RankId> {
    let mut blame: Column<RankId, (Duration, Duration)> = filled(ranks, Default::default());
    for round in rounds {
        let lost = round.lost();
        for rank in round.blamed() {
            blame[rank] = (blame[rank].0 + lost, blame[rank].1 + round.late[rank]);
        }
    }
    let lost: Duration = rounds.iter().map(Round::lost).sum();
    let is_slow =
        |(blamed, late): (Duration, Duration)| ratio(blamed, lost) >= NEARLY_ALWAYS && ratio(late, lost) > TO_BLAME;
    let mut slow: Vec<RankId> = blame.keys().filter(|rank| is_slow(blame[*rank])).collect();
    slow.sort_by_key(|rank| (-blame[*rank].1, rank.index()));
    slow
}
