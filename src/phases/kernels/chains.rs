//! Runs of kernels that follow each other on a stream, each passing over about as much memory as the last.

use super::{KernelGroup, KernelGroups};
use crate::base::{Column, Duration, ratio};
use crate::catalog::{Family, KernelFlags};
use crate::phases::PhaseView;
use crate::timeline::GroupId;
use crate::trace::OpId;

/// A kernel that lasts this many times the least one is bound by its work, and not by its launch.
const LARGE: i64 = 3;
/// Over one tensor, a pass with several operands takes up to this many times as long as another.
const ALIKE: f64 = 5.0;
/// No compiler fuses more into one kernel.
const LONGEST: usize = 64;
/// A kernel of the program's own looks like one pass if it could have moved this many bytes for each thread,
const BYTES_OF_A_PASS: std::ops::RangeInclusive<f64> = 4.0..=128.0;
/// and needs no more registers than this, and no shared memory.
const MAX_REGISTERS: u32 = 32;

/// Which kernels make up chains.
#[derive(Clone, Copy, PartialEq)]
pub enum Members {
    /// Those that a library is known to apply element by element, and its plain reductions and concatenations.
    Known,
    /// The program's own, by their grids and times.
    Inferred,
}

pub struct KernelChain {
    /// Its large kernels. Small ones may lie between them.
    pub ops: Vec<OpId>,
    pub time: Duration,
    /// The longest of its operations, of which one may take several launches.
    pub longest: Duration,
}

impl KernelGroup {
    /// A library's kernel for one operator on each element. PyTorch's casts and copies are such kernels too.
    pub fn is_one_operator(&self) -> bool {
        let is_cast = self.class.family == Family::Conversion && self.class.has(KernelFlags::GENERIC);
        (self.class.family == Family::Elementwise || is_cast) && !self.class.has(KernelFlags::FUSED)
    }
}

impl Members {
    fn takes(self, phase: &PhaseView, kind: &KernelGroup) -> bool {
        if self == Self::Known {
            return kind.is_one_operator()
                || kind.class.has(KernelFlags::JOINABLE) && !kind.class.has(KernelFlags::FUSED);
        }
        let shape = kind.shape;
        let bandwidth = kind.gpu.map_or(0, |gpu| phase.trace.platform.gpus[gpu].bandwidth);
        let threads = shape.blocks as f64 * f64::from(shape.threads_per_block);
        kind.class.family == Family::Other
            && shape.registers <= MAX_REGISTERS
            && shape.shared_bytes == 0
            && BYTES_OF_A_PASS.contains(&(kind.sum.mean().seconds() * bandwidth as f64 / threads))
    }

    fn joins(self, last: &KernelGroup, next: &KernelGroup) -> bool {
        let is_same_grid = last.shape.blocks == next.shape.blocks && next.shape.blocks > 0;
        is_same_grid || self == Self::Known && (1.0 / ALIKE..=ALIKE).contains(&ratio(last.sum.mean(), next.sum.mean()))
    }

    /// One operator on many tensors is no chain, and the program's own kernels must be more to suggest one.
    fn fewest_names(self) -> usize {
        if self == Self::Known { 2 } else { 3 }
    }
}

impl KernelGroups {
    /// The group's kernels are bound by their work, and not by their launch.
    pub fn is_large(&self, group: &KernelGroup) -> bool {
        group.sum.mean() >= LARGE * self.least_kernel
    }
}

pub fn chains(phase: &PhaseView, sort: Members) -> Vec<KernelChain> {
    let kernels = phase.kernels;
    let mut found = Vec::new();
    let is_member: Column<GroupId, bool> = kernels.list.iter().map(|group| sort.takes(phase, group)).collect();
    if !is_member.contains(&true) {
        return found;
    }
    let streams = &phase.trace.ops.stream;
    let mut open: Vec<(OpId, GroupId)> = Vec::new();
    for (op, id) in kernels.of_op.iter() {
        let group = &kernels.list[id];
        if is_member[id] && !kernels.is_large(group) {
            continue;
        }
        let breaks = |(last_op, last): &(OpId, GroupId)| {
            streams[*last_op] != streams[op] || !sort.joins(&kernels.list[*last], group)
        };
        if !is_member[id] || open.last().is_some_and(breaks) {
            cut_up(phase, sort, &open, &mut found);
            open.clear();
        }
        if is_member[id] {
            open.push((op, id));
        }
    }
    cut_up(phase, sort, &open, &mut found);
    found
}

/// A run that repeats itself is one chain for each tensor or iteration.
fn cut_up(phase: &PhaseView, sort: Members, mut rest: &[(OpId, GroupId)], found: &mut Vec<KernelChain>) {
    while rest.len() > 1 {
        let ahead = &rest[..rest.len().min(2 * LONGEST)];
        let repeats = |period: &usize| ahead.iter().zip(&ahead[*period..]).all(|(a, b)| a.1 == b.1);
        let period = (1..=ahead.len() / 2).find(repeats).unwrap_or(ahead.len().min(LONGEST));
        let taken = ahead.len() - ahead.len() % period;
        found.extend(ahead[..taken].chunks(period).filter_map(|members| chain(phase, sort, members)));
        rest = &rest[taken..];
    }
}

fn chain(phase: &PhaseView, sort: Members, members: &[(OpId, GroupId)]) -> Option<KernelChain> {
    let ops = &phase.trace.ops;
    let kind = |member: &(OpId, GroupId)| &phase.kernels.list[member.1];
    let passes = members.iter().map(kind).filter(|kind| !kind.class.has(KernelFlags::JOINABLE));
    let mut names: Vec<_> = passes.map(|kind| kind.name).collect();
    names.sort_unstable();
    names.dedup();
    if names.len() < sort.fewest_names() {
        return None;
    }
    let time_of = |some: &[(OpId, GroupId)]| some.iter().map(|(op, _)| ops.span[*op].len()).sum::<Duration>();
    let operations = members.chunk_by(|a, b| kind(a).name == kind(b).name && kind(a).class.has(KernelFlags::BATCHED));
    let longest = operations.map(time_of).max()?;
    Some(KernelChain { ops: members.iter().map(|(op, _)| *op).collect(), time: time_of(members), longest })
}
