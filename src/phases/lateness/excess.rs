//! What late ranks did that the typical rank did not.

use super::Round;
use crate::base::{Duration, Span, Tally, ratio};
use crate::phases::PhaseView;
use crate::timeline::{Activity, Charge, Delay, Edit, Fix, RankId};
use crate::trace::{Name, OpId, ShapeId};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// A GPU is slower if kernels with this share of its time each take at least half as much longer as all do.
const ACROSS_THE_BOARD: f64 = 0.7;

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
struct Doings {
    ops: Vec<OpId>,
    charges: Vec<Charge>,
    work: Tally<Name>,
    /// By what filled the idle time, and the operation that ended it.
    idle: Tally<(LateReason, Name)>,
    /// The idle time before work whose launch was not recorded.
    uncharged: Duration,
}

impl Doings {
    fn new(phase: &PhaseView, rank: RankId, span: Span) -> Self {
        let ops = &phase.trace.ops;
        let load = phase.timeline.usage_of(rank);
        let mut own = load.ops_in(phase.graph, span).to_vec();
        own.retain(|op| phase.graph.collectives.member(*op).is_none());
        let mut charges = Vec::new();
        phase
            .timeline
            .idling(load, span)
            .charge(span, |charge| charges.extend(Some(charge).filter(|one| one.time.is_positive())));
        Self {
            work: own.iter().map(|op| (ops.name[*op], phase.graph.capacity.work[*op])).collect(),
            idle: charges.iter().map(|charge| (sort_of(phase, charge), charge.time)).collect(),
            uncharged: span.len() - load.occupied.within(span) - charges.iter().map(|charge| charge.time).sum(),
            ops: own,
            charges,
        }
    }
}

fn sort_of(phase: &PhaseView, charge: &Charge) -> (LateReason, Name) {
    (LateReason::of(charge.activity), phase.trace.ops.name[charge.next])
}

/// Of some ranks in some rounds, beside the typical rank in the same rounds.
#[derive(Default)]
pub struct Excess {
    /// Idle time of a sort that the late rank has more of, each with the share of it that is too much.
    pub charges: Vec<(Charge, f64)>,
    /// The typical rank's idle time of those sorts.
    pub usual_charges: Vec<Charge>,
    /// Operations of a name that takes the late rank longer, each with the work that is too much.
    pub ops: Vec<(OpId, Duration)>,
    /// All the work of the late ranks, and of the typical one.
    pub work: Tally<(Name, ShapeId)>,
    pub usual_work: Tally<(Name, ShapeId)>,
    /// By how much each reason's time is over the typical rank's. It may be under.
    net: Tally<LateReason>,
}

impl Excess {
    /// `is_late` picks the ranks of each round.
    pub fn new(phase: &PhaseView, rounds: &[Round], is_late: impl Fn(&Round, RankId) -> bool + Sync) -> Self {
        let of_round = |round: &Round| {
            let mut excess = Self::default();
            let mut usual = FxHashMap::default();
            for rank in round.late.keys().filter(|rank| is_late(round, *rank)) {
                let typical = round.typical[rank];
                let usual = usual.entry(typical).or_insert_with(|| Doings::new(phase, typical, round.spans[typical]));
                excess.add(phase, &Doings::new(phase, rank, round.spans[rank]), usual);
            }
            excess
        };
        rounds.par_iter().map(of_round).reduce(Self::default, Self::joined)
    }

    fn add(&mut self, phase: &PhaseView, late: &Doings, usual: &Doings) {
        let ops = &phase.trace.ops;
        let work = &phase.graph.capacity.work;
        let too_much = |sort| 1.0 - ratio(usual.idle.get(sort).time, late.idle.get(sort).time);
        let is_over =
            |charge: &&Charge| late.idle.get(sort_of(phase, charge)).time > usual.idle.get(sort_of(phase, charge)).time;
        self.charges
            .extend(late.charges.iter().filter(is_over).map(|charge| (*charge, too_much(sort_of(phase, charge)))));
        self.usual_charges.extend(usual.charges.iter().filter(is_over));
        for &op in &late.ops {
            let left = ratio(usual.work.get(ops.name[op]).time, late.work.get(ops.name[op]).time);
            if left < 1.0 {
                self.ops.push((op, work[op].scaled(1.0 - left)));
            }
        }
        for (doings, tally, sign) in [(late, &mut self.work, 1), (usual, &mut self.usual_work, -1)] {
            for &op in &doings.ops {
                tally.add((ops.name[op], ops.shape[op]), work[op]);
                self.net.add(
                    if ops.kind[op].is_copy() { LateReason::Copies } else { LateReason::MoreWork },
                    sign * work[op],
                );
            }
            self.net.add(LateReason::Unexplained, sign * doings.uncharged);
            for ((reason, _), sum) in doings.idle.iter() {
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

    /// Why the ranks are late, the weightiest first, each with its share of the blame.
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
        let all: Duration = ranked.iter().map(|(_, sum)| sum.time).sum();
        ranked.into_iter().map(|(reason, sum)| (reason, ratio(sum.time, all))).collect()
    }

    /// How many times as long the same kernels with the same grids take, if nearly all of them take longer.
    pub fn slowdown(&self) -> Option<f64> {
        let shared = self.work.iter().filter(|(kind, _)| self.usual_work.get(*kind).count > 0);
        let pairs: Vec<(Duration, Duration)> =
            shared.map(|(kind, sum)| (sum.time, sum.count as i64 * self.usual_work.get(kind).mean())).collect();
        let slowdown = ratio(pairs.iter().map(|pair| pair.0).sum(), pairs.iter().map(|pair| pair.1).sum());
        let slower = pairs.iter().filter(|(late, usual)| ratio(*late, *usual) >= f64::midpoint(1.0, slowdown));
        let share = ratio(slower.map(|(_, usual)| *usual).sum(), self.usual_work.total().time);
        if slowdown > 1.0 && share >= ACROSS_THE_BOARD { Some(slowdown) } else { None }
    }

    /// The late ranks take no longer over anything than the typical one does.
    pub fn fix(&self, phase: &PhaseView) -> Fix {
        let graph = phase.graph;
        let cuts: Tally<Delay> =
            self.charges.iter().map(|(charge, share)| (charge.delay, charge.time.scaled(*share))).collect();
        Fix::new([
            Edit::Limit(cuts.iter().map(|(delay, cut)| (delay, graph.length_of(delay) - cut.time)).collect()),
            Edit::Work(self.ops.iter().map(|(op, cut)| (*op, graph.capacity.work[*op] - *cut)).collect()),
        ])
    }
}
