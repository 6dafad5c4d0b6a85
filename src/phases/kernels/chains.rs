//! Finds chains that could be fused: kernels in a row on one stream, each passing over about as much memory.

use super::{KernelGroup, KernelGroups, PhaseView};
use crate::base::{Column, Duration, ratio};
use crate::catalog::{Family, KernelFlags};
use crate::timeline::GroupId;
use crate::trace::OpId;
use rustc_hash::FxHashSet;

/// A kernel that lasts this many times `least_kernel` is bound by its work, and not by its launch. A guess.
const LARGE_KERNEL_RATIO: i64 = 3;
/// Library kernels with different grids may pass over one tensor if their times are within this factor, since one may
/// have more operands. A guess.
const MAX_TIME_RATIO: f64 = 5.0;
/// Most kernels that are priced as one fused kernel. It also limits the cost of finding a chain's period. A guess.
const MAX_CHAIN_KERNELS: usize = 64;
/// A program's own kernel looks like one pass over memory if it could have moved this many bytes for each thread. The
/// upper end keeps out compute-heavy kernels. A guess. An axpy kernel was measured at about 7 bytes.
const BYTES_OF_A_PASS: std::ops::RangeInclusive<f64> = 4.0..=128.0;
/// A program's own kernel with more registers than this is too complex to be one pass over memory. A guess.
const MAX_REGISTERS: u32 = 32;

/// Which kernels make up chains.
#[derive(Clone, Copy, PartialEq)]
pub enum Members {
    /// A library's known elementwise kernels, and its plain reductions and concatenations.
    Known,
    /// The program's own kernels whose grids and times suggest one pass over memory.
    Inferred,
}

pub struct KernelChain {
    /// The chain's large kernels. Small ones may lie between them.
    pub ops: Vec<OpId>,
    pub time: Duration,
    /// The time of the chain's longest operator. A batched operator may take several launches.
    pub longest: Duration,
}

impl KernelGroup {
    /// Whether this is a library's kernel for one elementwise operator. PyTorch's casts and copies count too.
    pub fn is_one_operator(&self) -> bool {
        let is_cast = self.class.family == Family::Conversion && self.class.has(KernelFlags::GENERIC);
        (self.class.family == Family::Elementwise || is_cast) && !self.class.has(KernelFlags::FUSED)
    }
}

impl Members {
    fn takes(self, phase: &PhaseView, group: &KernelGroup) -> bool {
        let KernelGroup { class, shape, gpu, sum, .. } = *group;
        if self == Self::Known {
            return group.is_one_operator() || class.has(KernelFlags::JOINABLE) && !class.has(KernelFlags::FUSED);
        }
        let bandwidth = gpu.map_or(0, |gpu| phase.trace.platform.gpus[gpu].bandwidth);
        let threads = shape.blocks as f64 * f64::from(shape.threads_per_block);
        let is_simple = class.family == Family::Other && shape.registers <= MAX_REGISTERS && shape.shared_bytes == 0;
        is_simple && BYTES_OF_A_PASS.contains(&(sum.mean().seconds() * bandwidth as f64 / threads))
    }

    fn joins(self, last: &KernelGroup, next: &KernelGroup) -> bool {
        let is_same_grid = last.shape.blocks == next.shape.blocks && next.shape.blocks > 0;
        let time_ratio = ratio(last.sum.mean(), next.sum.mean());
        is_same_grid || self == Self::Known && (1.0 / MAX_TIME_RATIO..=MAX_TIME_RATIO).contains(&time_ratio)
    }
}

impl KernelGroups {
    /// Whether the group's kernels are bound by their work, and not by their launch.
    pub fn is_large(&self, group: &KernelGroup) -> bool {
        group.sum.mean() >= LARGE_KERNEL_RATIO * self.least_kernel
    }
}

pub fn chains(phase: &PhaseView, membership: Members) -> Vec<KernelChain> {
    let kernels = phase.kernels;
    let mut chains = Vec::new();
    let is_member: Column<GroupId, bool> = kernels.list.iter().map(|group| membership.takes(phase, group)).collect();
    if !is_member.contains(&true) {
        return chains;
    }
    let streams = &phase.trace.ops.stream;
    let mut open: Vec<(OpId, GroupId)> = Vec::new();
    for (op, id) in kernels.of_op.iter() {
        let group = &kernels.list[id];
        if is_member[id] && !kernels.is_large(group) {
            continue;
        }
        let joins = |last: GroupId| membership.joins(&kernels.list[last], group);
        let breaks = |&(last_op, last): &(OpId, GroupId)| streams[last_op] != streams[op] || !joins(last);
        if !is_member[id] || open.last().is_some_and(breaks) {
            cut_up(phase, membership, &open, &mut chains);
            open.clear();
        }
        if is_member[id] {
            open.push((op, id));
        }
    }
    cut_up(phase, membership, &open, &mut chains);
    chains
}

/// Cuts a run of kernels into chains. A run that repeats itself gives one chain for each tensor or iteration.
fn cut_up(phase: &PhaseView, membership: Members, mut rest: &[(OpId, GroupId)], chains: &mut Vec<KernelChain>) {
    while rest.len() > 1 {
        let ahead = &rest[..rest.len().min(2 * MAX_CHAIN_KERNELS)];
        let repeats = |period: &usize| ahead.iter().zip(&ahead[*period..]).all(|(a, b)| a.1 == b.1);
        let period = (1..=ahead.len() / 2).find(repeats).unwrap_or(ahead.len().min(MAX_CHAIN_KERNELS));
        let taken = ahead.len() - ahead.len() % period;
        chains.extend(ahead[..taken].chunks(period).filter_map(|members| chain(phase, membership, members)));
        rest = &rest[taken..];
    }
}

fn chain(phase: &PhaseView, membership: Members, members: &[(OpId, GroupId)]) -> Option<KernelChain> {
    let group = |member: &(OpId, GroupId)| &phase.kernels.list[member.1];
    let passes = members.iter().map(group).filter(|group| !group.class.has(KernelFlags::JOINABLE));
    let names: FxHashSet<_> = passes.map(|group| group.name).collect();
    // One operator on many tensors is no chain, and it takes more of the program's own kernels to suggest one. A guess.
    let min_names = if membership == Members::Known { 2 } else { 3 };
    if names.len() < min_names {
        return None;
    }
    let time_of = |run: &[(OpId, GroupId)]| run.iter().map(|(op, _)| phase.trace.ops.span[*op].len()).sum::<Duration>();
    let operators = members.chunk_by(|a, b| group(a).name == group(b).name && group(a).class.has(KernelFlags::BATCHED));
    let longest = operators.map(time_of).max()?;
    Some(KernelChain { ops: members.iter().map(|(op, _)| *op).collect(), time: time_of(members), longest })
}
