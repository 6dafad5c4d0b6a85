//! What late ranks did that the typical rank did not.

use super::Round;
use crate::base::{Duration, Span, Tally, ratio};
use crate::phases::PhaseView;
use crate::timeline::{Activity, Charge, Delay, Edit, Fix, RankId};
use crate::trace::{Name, OpId, ShapeId};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// A GPU counts as slower if kernels with this share of the typical rank's work each show at least half of the overall
/// slowdown. A guess.
const MIN_SLOWER_SHARE: f64 = 0.7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LateReason {
    Host,
    Input,
    /// The same kernels, with the same grids, take longer throughout.
    SlowerGpu,
    MoreWork,
    Copies,
    /// Work that was ready starts late, and the trace does not show why.
    Unexplained,
}

impl LateReason {
    fn of(activity: Activity) -> Self {
        match activity {
            Activity::Input => Self::Input,
            Activity::Unexplained | Activity::Unseen | Activity::OtherGpu => Self::Unexplained,
            _ => Self::Host,
        }
    }

    pub fn is_on_the_gpu(self) -> bool {
        matches!(self, Self::SlowerGpu | Self::MoreWork | Self::Copies)
    }
}

/// What one rank did in one round.
struct RankRound {
    ops: Vec<OpId>,
    charges: Vec<Charge>,
    work: Tally<Name>,
    /// The GPU's idle time, by what filled it and by the name of the operation that ended it.
    idle: Tally<(LateReason, Name)>,
    /// The idle time before work whose launch was not recorded.
    uncharged: Duration,
}

impl RankRound {
    fn new(phase: &PhaseView, rank: RankId, span: Span) -> Self {
        let PhaseView { trace, timeline, graph, .. } = *phase;
        let gpu = timeline.usage_of(rank);
        let mut ops = gpu.ops_in(graph, span).to_vec();
        ops.retain(|op| graph.collectives.member(*op).is_none());
        let mut charges = Vec::new();
        let note = |charge: Charge| charges.extend(Some(charge).filter(|charge| charge.time.is_positive()));
        timeline.idling(gpu, span).charge(span, note);
        let work = ops.iter().map(|op| (trace.ops.name[*op], graph.capacity.work[*op])).collect();
        let idle = charges.iter().map(|charge| (idle_key(phase, charge), charge.time)).collect();
        let uncharged = span.len() - gpu.occupied.within(span) - charges.iter().map(|charge| charge.time).sum();
        Self { ops, charges, work, idle, uncharged }
    }
}

fn idle_key(phase: &PhaseView, charge: &Charge) -> (LateReason, Name) {
    (LateReason::of(charge.activity), phase.trace.ops.name[charge.next])
}

/// What late ranks spent more time on in some rounds than the typical rank did in the same rounds.
#[derive(Default)]
pub struct Excess {
    /// A late rank's charges under each `idle_key` that it has more of, each with the share of it that is excess.
    pub charges: Vec<(Charge, f64)>,
    /// The typical rank's charges under the same keys as `charges`.
    pub usual_charges: Vec<Charge>,
    /// Operations of a name that takes the late rank longer, each with the work that is too much.
    pub ops: Vec<(OpId, Duration)>,
    /// All the work of the late ranks, by kernel and grid.
    pub work: Tally<(Name, ShapeId)>,
    /// All the work of the typical rank, counted once for each late rank that is compared with it.
    pub usual_work: Tally<(Name, ShapeId)>,
    /// For each reason, the late ranks' time less the typical rank's, which may be negative.
    net: Tally<LateReason>,
}

impl Excess {
    /// Compares the ranks that `is_late` picks in each round with their typical rank.
    pub fn new(phase: &PhaseView, rounds: &[Round], is_late: impl Fn(&Round, RankId) -> bool + Sync) -> Self {
        let of_round = |round: &Round| {
            let mut excess = Self::default();
            let mut usual = FxHashMap::default();
            for rank in round.late.keys().filter(|rank| is_late(round, *rank)) {
                let of_rank = |rank: RankId| RankRound::new(phase, rank, round.spans[rank]);
                let usual = usual.entry(round.typical[rank]).or_insert_with_key(|typical| of_rank(*typical));
                excess.add(phase, &of_rank(rank), usual);
            }
            excess
        };
        rounds.par_iter().map(of_round).reduce(Self::default, Self::joined)
    }

    fn add(&mut self, phase: &PhaseView, late: &RankRound, usual: &RankRound) {
        let ops = &phase.trace.ops;
        let work = &phase.graph.capacity.work;
        let idle = |rank_round: &RankRound, charge: &Charge| rank_round.idle.get(idle_key(phase, charge)).time;
        let is_over = |charge: &&Charge| idle(late, charge) > idle(usual, charge);
        let with_share = |charge: &Charge| (*charge, 1.0 - ratio(idle(usual, charge), idle(late, charge)));
        self.charges.extend(late.charges.iter().filter(is_over).map(with_share));
        self.usual_charges.extend(usual.charges.iter().filter(is_over));
        for &op in &late.ops {
            let left = ratio(usual.work.get(ops.name[op]).time, late.work.get(ops.name[op]).time);
            if left < 1.0 {
                self.ops.push((op, work[op].scaled(1.0 - left)));
            }
        }
        for (rank_round, tally, sign) in [(late, &mut self.work, 1), (usual, &mut self.usual_work, -1)] {
            for &op in &rank_round.ops {
                tally.add((ops.name[op], ops.shape[op]), work[op]);
                let reason = if ops.kind[op].is_copy() { LateReason::Copies } else { LateReason::MoreWork };
                self.net.add(reason, sign * work[op]);
            }
            self.net.add(LateReason::Unexplained, sign * rank_round.uncharged);
            for ((reason, _), sum) in rank_round.idle.iter() {
                self.net.add(reason, sign * sum.time);
            }
        }
    }

    fn joined(mut self, other: Self) -> Self {
        self.charges.extend(other.charges);
        self.usual_charges.extend(other.usual_charges);
        self.ops.extend(other.ops);
        self.work.add_all(&other.work);
        self.usual_work.add_all(&other.usual_work);
        self.net.add_all(&other.net);
        self
    }

    /// Why the ranks are late, the largest reason first, each with its share of the blame.
    pub fn reasons(&self) -> Vec<(LateReason, f64)> {
        let mut parts = self.net.clone();
        if let Some(slowdown) = self.slowdown() {
            let slower =
                self.work.total().time.scaled(1.0 - 1.0 / slowdown).min(parts.get(LateReason::MoreWork).time.or_zero());
            parts.add(LateReason::SlowerGpu, slower);
            parts.add(LateReason::MoreWork, -slower);
        }
        let mut ranked = parts.ranked();
        ranked.retain(|(_, sum)| sum.time.is_positive());
        let total: Duration = ranked.iter().map(|(_, sum)| sum.time).sum();
        ranked.into_iter().map(|(reason, sum)| (reason, ratio(sum.time, total))).collect()
    }

    /// How many times as long the same kernels with the same grids take, if nearly all of them take longer.
    pub fn slowdown(&self) -> Option<f64> {
        let shared = self.work.iter().filter(|(kernel, _)| self.usual_work.get(*kernel).count > 0);
        let pairs: Vec<(Duration, Duration)> =
            shared.map(|(kernel, sum)| (sum.time, sum.count as i64 * self.usual_work.get(kernel).mean())).collect();
        let slowdown = ratio(pairs.iter().map(|pair| pair.0).sum(), pairs.iter().map(|pair| pair.1).sum());
        let slower = pairs.iter().filter(|(late, usual)| ratio(*late, *usual) >= f64::midpoint(1.0, slowdown));
        let share = ratio(slower.map(|(_, usual)| *usual).sum(), self.usual_work.total().time);
        if slowdown > 1.0 && share >= MIN_SLOWER_SHARE { Some(slowdown) } else { None }
    }

    /// The fix after which the late ranks take no longer over anything than the typical rank does.
    pub fn fix(&self, phase: &PhaseView) -> Fix {
        let cuts: Tally<Delay> =
            self.charges.iter().map(|(charge, share)| (charge.delay, charge.time.scaled(*share))).collect();
        let delays = cuts.iter().map(|(delay, cut)| (delay, phase.graph.length_of(delay) - cut.time));
        let work = self.ops.iter().map(|(op, cut)| (*op, phase.graph.capacity.work[*op] - *cut));
        Fix::new([Edit::Limit(delays.collect()), Edit::Work(work.collect())])
    }
}
