//! Kernels that a fix would make faster, and by how much. The causes of a busy GPU all come down to this.

use crate::base::{Column, CountAndTime, Duration, Id, Ids, Span, Tally, filled, ratio, words};
use crate::causes::{Estimate, Example, KernelFixes, Mark, Price, Wording};
use crate::inputs::Analysis;
use crate::locate::{BlamedSpan, BlamedSpans};
use crate::phases::KernelGroup;
use crate::timeline::{CallCut, Edit, Fix, GroupId, HostCallId, KernelSpeedup, LagCut};
use crate::trace::{Name, OpId};
use std::sync::Arc;

/// Kernels that would gain less than this share of the GPU's time are not worth a replay.
const WORTH_A_REPLAY: f64 = 0.04;
/// About this many launches are looked up to place a finding.
const MAX_SITES: usize = 50_000;
/// Scatters the launches that are looked up, so that they do not keep step with a loop.
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
/// An example is shown among this many kernels on each side, as far as they lie within this many times its length.
const NEIGHBOURS: usize = 8;
const FARTHEST_NEIGHBOUR: i64 = 20;
const NEARLY_ALL: f64 = 0.9;
const MAX_FACTS: usize = 6;

/// Operations that a fix speeds up alike.
#[derive(Clone, Copy)]
pub struct GroupSaving {
    pub time: Duration,
    /// The share of that time which is saved.
    pub saved: Estimate<f64>,
}

impl GroupSaving {
    /// They gain in the likely case, and not only if all goes well.
    fn is_at_fault(&self) -> bool {
        self.saved.likely > 0.0
    }
}

pub struct KernelSavings {
    group_of: Arc<Column<OpId, Option<GroupId>>>,
    groups: Column<GroupId, GroupSaving>,
    /// Kernels that would not be launched any more.
    unlaunched: Vec<OpId>,
    /// The calls that would go with them.
    unmade: Vec<HostCallId>,
    /// Those at fault, the most time first.
    pub kernels: Vec<(Name, CountAndTime)>,
}

/// The share of a kernel's time that is saved if its work goes this many times faster. Starting it takes as long as ever.
pub fn saved_by(run: &Analysis, kind: &KernelGroup, speedup: f64) -> f64 {
    let working = 1.0 - ratio(run.kinds.least_kernel, kind.sum.mean());
    working.max(0.0) * (1.0 - 1.0 / speedup)
}

impl KernelSavings {
    /// `saved` is the share that a kind saves, if it gains at all.
    pub fn by_kind(run: &Analysis, saved: impl Fn(GroupId, &KernelGroup) -> Option<Estimate<f64>>) -> Self {
        let mut groups = Column::new();
        let mut kernels = Tally::default();
        for (id, kind) in run.kinds.list.iter_enumerated() {
            let group = GroupSaving { time: kind.sum.time, saved: saved(id, kind).unwrap_or_default() };
            if group.is_at_fault() {
                kernels.add_sum(kind.name, kind.sum);
            }
            groups.push(group);
        }
        Self {
            group_of: run.kinds.of_op.clone(),
            groups,
            unlaunched: Vec::new(),
            unmade: Vec::new(),
            kernels: kernels.ranked(),
        }
    }

    /// Each of `fused` becomes one kernel.
    pub fn by_fusing<'o>(run: &Analysis, fused: impl Iterator<Item = (&'o [OpId], GroupSaving)>) -> Self {
        let ops = &run.trace.ops;
        let mut group_of: Column<OpId, Option<GroupId>> = filled(ops.len(), None);
        let mut groups = Column::new();
        let mut unlaunched = Vec::new();
        let mut kernels = Tally::default();
        let mut unmade = Vec::new();
        for (members, group) in fused {
            let id = groups.push_and_get_key(group);
            for &op in members {
                group_of[op] = Some(id);
                kernels.add(ops.name[op], ops.span[op].len());
            }
            unlaunched.extend(&members[1..]);
            unmade.extend(calls_after_first(run, members).into_iter().flatten());
        }
        Self { group_of: Arc::new(group_of), groups, unlaunched, unmade, kernels: kernels.ranked() }
    }

    pub fn if_worth_a_replay(self, run: &Analysis) -> Option<Self> {
        if ratio(self.gains().likely, run.kinds.total()) >= WORTH_A_REPLAY { Some(self) } else { None }
    }

    /// In GPU time.
    pub fn gains(&self) -> Estimate<Duration> {
        Estimate::each(|end| self.groups.iter().map(|group| group.time.scaled(group.saved.at(end))).sum())
    }

    /// Of the kernels at fault.
    pub fn total(&self) -> CountAndTime {
        self.kernels.iter().map(|(_, sum)| *sum).sum()
    }

    /// "296 ms (72% of the GPU's time)".
    pub fn amount(&self, run: &Analysis) -> String {
        let time = self.total().time;
        format!("{} ({} of the GPU's time)", words::time(time), words::percent(ratio(time, run.kinds.total())))
    }

    /// Without `has_ceiling`, the high estimate is no more than a guess.
    pub fn price(&self, run: &Analysis, has_ceiling: bool) -> Price {
        let host = &run.graph.host;
        let latency = run.graph.latency;
        let dispatched: Vec<HostCallId> =
            self.unmade.iter().copied().filter(|call| host.gap(*call).len() <= latency.dispatch_gap).collect();
        let crowded_out = crowded_out(run);
        let fix = |end| {
            let left = self.groups.iter().map(|group| 1.0 - group.saved.at(end)).collect();
            let mut edits = vec![Edit::SpeedUpKernels(KernelSpeedup { group_of: self.group_of.clone(), left })];
            if !crowded_out.is_empty() {
                edits.push(Edit::Lags(LagCut::Excess, crowded_out.clone()));
            }
            if !self.unlaunched.is_empty() {
                edits.push(Edit::Lags(LagCut::All, self.unlaunched.clone()));
                edits.push(Edit::Calls(CallCut::SELF_TIME | CallCut::WAITS, self.unmade.clone()));
                edits.push(Edit::Calls(CallCut::CPU, dispatched.clone()));
            }
            Fix::new(edits)
        };
        let fixes = Estimate::each(fix);
        let gains = self.gains();
        let kernels = self.kernels.clone();
        Price::Estimate(Box::new(KernelFixes { fixes, gains, has_ceiling, kernels }))
    }

    fn ops<'a>(&'a self, run: &'a Analysis) -> impl Iterator<Item = OpId> + 'a {
        run.trace.ops.ids().filter(|op| self.group_of[*op].is_some_and(|group| self.groups[group].is_at_fault()))
    }

    /// The calls that launched the kernels.
    pub fn blamed(&self, run: &Analysis) -> BlamedSpans {
        let one_in = self.total().count.div_ceil(MAX_SITES).max(1) as u64;
        let chosen =
            self.ops(run).filter(|op| ((op.index() as u64).wrapping_mul(SCATTER) >> 32).is_multiple_of(one_in));
        chosen.filter_map(|op| BlamedSpan::dispatch_of(run, op, one_in as i64 * run.trace.ops.span[op].len())).collect()
    }

    /// Adds a row for each of the costliest kernels.
    pub fn tabulate(&self, run: &Analysis, wording: &mut Wording) {
        for (name, sum) in self.kernels.iter().take(MAX_FACTS) {
            wording.fact(run.trace.short(*name), "", *sum);
        }
    }

    /// The costliest kind at fault that passes, of a `KernelSavings` that goes by kind.
    pub fn costliest(&self, run: &Analysis, is_wanted: impl Fn(&KernelGroup) -> bool) -> Option<GroupId> {
        let at_fault =
            self.groups.keys().filter(|id| self.groups[*id].is_at_fault() && is_wanted(&run.kinds.list[*id]));
        at_fault.max_by_key(|id| self.groups[*id].time)
    }
}

/// Kernels that were ready, and started late while another stream's kernel filled the GPU. They wait less if that is faster.
fn crowded_out(run: &Analysis) -> Vec<OpId> {
    let graph = &run.graph;
    let ops = &run.trace.ops;
    let is_crowded_out = |op: &OpId| {
        let lag = graph.lag(*op);
        let start = ops.span[*op].start;
        lag > graph.latency.short_lag
            && !graph.has_room[graph.capacity.engine[*op]]
            && run.kinds.of(*op).is_some_and(|kind| kind.is_kernel)
            && ratio(run.busy.within(Span::new(start - lag, start)), lag) >= NEARLY_ALL
    };
    ops.ids().filter(is_crowded_out).collect()
}

/// The calls from one launch of some kernels to the last, if one thread or team made them.
fn calls_after_first(run: &Analysis, ops: &[OpId]) -> Option<Ids<HostCallId>> {
    let graph = &run.graph;
    let first = graph.host.launcher[*ops.first()?]?;
    let last = graph.host.launcher[*ops.last()?]?;
    Some(Ids::between(first.following(), last.following()))
        .filter(|_| first < last && graph.thread(first) == graph.thread(last))
}

/// A launch of one kind from the middle of the run, among its neighbours.
pub fn example(run: &Analysis, kind: GroupId, label: &str) -> Option<Example> {
    let ops = &run.trace.ops;
    let op = ops.ids().filter(|op| run.kinds.of_op[*op] == Some(kind)).nth(run.kinds.list[kind].sum.count / 2)?;
    let span = ops.span[op];
    let reach = span.widened(FARTHEST_NEIGHBOUR * span.len());
    let is_before = |other: OpId| other.index() + NEIGHBOURS < op.index();
    let is_after = |other: OpId| other.index() > op.index() + NEIGHBOURS;
    let near = run.trace.ops_on(ops.stream[op]).narrowed(is_before, is_after);
    let around = near.map(|other| ops.span[other]).filter(|other| other.clip(reach) == *other).fold(span, Span::hull);
    let context = Some(around.widened(around.len() / 100)).filter(|_| around.len() > 4 * span.len());
    Some(Example { stall: Mark::of_op(ops.get(op), label), blocker: None, context, ranks: Vec::new() })
}
