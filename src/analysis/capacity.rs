//! How much of the GPU each operation needs, and how much work its recorded duration stands for.
//!
//! Capacity is fluid: when the running operations' shares add up to F > 1, all run at 1/F of their speed.

use super::chains::Chains;
use crate::trace::*;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Shares are whole numbers, so that adding and removing them leaves no dust.
pub const WHOLE: u32 = 1 << 15;
/// An SM's arithmetic is saturated by about this many warps, though it can hold more.
const SATURATING_WARPS: f64 = 16.0;
/// A memset of this many bytes for each SM keeps all of them busy.
const MEMSET_BYTES_PER_SM: f64 = 65_536.0;

pub struct Capacity {
    /// The engine that each operation runs on: a GPU's SMs, one direction of its copies, or a DLA.
    pub engine: Vec<u32>,
    pub engines: usize,
    /// Out of `WHOLE`.
    pub share: Vec<u16>,
    /// The time that each operation would take with the engine to itself.
    pub work: Vec<Nanos>,
    /// Some GPU's size is not in the trace, and that of a mid-sized server GPU stands in.
    pub assumed: bool,
}

/// One engine's clock, which runs slower than real time while the engine is oversubscribed.
#[derive(Default)]
pub struct Fluid {
    pub load: u64,
    /// The work that an operation running all along would have got done.
    pub done: f64,
    pub now: Nanos,
}

impl Fluid {
    pub fn slowdown(&self) -> f64 {
        (self.load as f64 / f64::from(WHOLE)).max(1.0)
    }

    pub fn advance(&mut self, to: Nanos) {
        self.done = if self.load == 0 { 0.0 } else { self.done + (to - self.now) as f64 / self.slowdown() };
        self.now = to;
    }
}

fn or_typical(gpu: Option<&Gpu>) -> Gpu {
    let gpu = gpu.cloned().unwrap_or_default();
    let or = |known: u32, typical: u32| if known > 0 { known } else { typical };
    Gpu {
        sms: or(gpu.sms, 108),
        warps_per_sm: or(gpu.warps_per_sm, 64),
        blocks_per_sm: or(gpu.blocks_per_sm, 32),
        registers_per_sm: or(gpu.registers_per_sm, 65_536),
        shared_bytes_per_sm: or(gpu.shared_bytes_per_sm, 164 << 10),
        ..gpu
    }
}

/// The larger of the room that a kernel's blocks take and the arithmetic that its warps can use.
fn kernel_share(shape: Shape, gpu: &Gpu) -> f64 {
    if shape.blocks == 0 || shape.threads_per_block == 0 {
        return 1.0;
    }
    let warps = shape.threads_per_block.div_ceil(32);
    let limits = [
        gpu.warps_per_sm / warps,
        gpu.registers_per_sm / shape.registers.saturating_mul(warps).saturating_mul(32).max(1),
        gpu.shared_bytes_per_sm / shape.shared_bytes.max(1),
    ];
    let resident = limits.into_iter().fold(gpu.blocks_per_sm, u32::min).max(1);
    let blocks_per_sm = shape.blocks as f64 / f64::from(gpu.sms);
    let arithmetic = (blocks_per_sm.max(1.0) * f64::from(warps) / SATURATING_WARPS).min(1.0) * blocks_per_sm.min(1.0);
    (blocks_per_sm / f64::from(resident)).max(arithmetic).min(1.0)
}

impl Capacity {
    /// `runs` is the time that each operation had its stream to itself.
    pub fn new(trace: &Trace, chains: &Chains, run: impl Fn(usize) -> Span) -> Self {
        let ops = &trace.ops;
        let mut engines = FxHashMap::default();
        let (mut engine, mut share) = (Vec::with_capacity(ops.len()), Vec::with_capacity(ops.len()));
        let (mut assumed, mut known) = (false, FxHashMap::default());
        for op in ops.iter() {
            let (id, part) = *known.entry((op.stream, op.kind, op.shape)).or_insert_with(|| {
                let stream = trace.streams[op.stream.index()];
                let listed = trace.platform.gpus.get(&stream.device);
                assumed |= listed.is_none_or(|gpu| gpu.sms == 0);
                let (gpu, shape) = (or_typical(listed), trace.shape(op.shape));
                let (unit, part) = match op.kind {
                    OpKind::Kernel => (OpKind::Kernel, kernel_share(shape, &gpu)),
                    OpKind::Memset => {
                        (OpKind::Kernel, (shape.bytes as f64 / (MEMSET_BYTES_PER_SM * f64::from(gpu.sms))).min(1.0))
                    }
                    OpKind::Graph => (OpKind::Kernel, 1.0),
                    OpKind::Dla => (OpKind::Dla, 0.5),
                    copy => (copy, 1.0),
                };
                // Processes take a GPU in turns, not in shares, so each has an engine of its own.
                let next = engines.len() as u32;
                (
                    *engines.entry((stream.process, stream.device, unit)).or_insert(next),
                    ((part * f64::from(WHOLE)) as u16).max(1),
                )
            });
            engine.push(id);
            share.push(part);
        }
        let mut capacity = Self { engine, engines: engines.len(), share, work: Vec::new(), assumed };
        capacity.guess_graph_shares(trace, chains);
        capacity.work = capacity.measure_work(chains, run);
        capacity
    }

    /// A replayed graph hides its kernels. It fills no more than the recording's own overlap allows, and
    /// probably as much as the kernels that the program launched by themselves.
    fn guess_graph_shares(&mut self, trace: &Trace, chains: &Chains) {
        let ops = &trace.ops;
        let graphs: Vec<usize> =
            chains.ops_by_start.iter().map(|op| *op as usize).filter(|op| ops.kind[*op] == OpKind::Graph).collect();
        if graphs.is_empty() {
            return;
        }
        let covered: Cover = graphs.iter().map(|op| ops.span[*op]).collect();
        let overlap = ratio(graphs.iter().map(|op| ops.span[*op].len()).sum(), covered.total()).max(1.0);
        let typical =
            self.mean_share(trace, (0..ops.len()).filter(|op| ops.kind[*op] == OpKind::Kernel)).unwrap_or(1.0);
        graphs
            .into_iter()
            .for_each(|op| self.share[op] = ((typical.min(1.0 / overlap) * f64::from(WHOLE)) as u16).max(1));
    }

    /// By engine: its lanes cannot oversubscribe it even all at once, so no operation there slows another.
    pub fn has_room(&self, lanes: &Lists) -> Vec<bool> {
        let mut loads = vec![0u64; self.engines];
        let mut largest: Vec<(u32, u16)> = Vec::new();
        for lane in 0..lanes.len() {
            for op in lanes.get(lane).iter().map(|node| *node as usize).filter(|node| *node < self.engine.len()) {
                match largest.iter_mut().find(|(engine, _)| *engine == self.engine[op]) {
                    Some((_, share)) => *share = self.share[op].max(*share),
                    None => largest.push((self.engine[op], self.share[op])),
                }
            }
            largest.drain(..).for_each(|(engine, share)| loads[engine as usize] += u64::from(share));
        }
        loads.into_iter().map(|load| load <= u64::from(WHOLE)).collect()
    }

    /// The share of the GPU that some operations fill while they run, from 0 to 1.
    pub fn mean_share(&self, trace: &Trace, ops: impl Iterator<Item = usize>) -> Option<f64> {
        let weigh = |(filled, time): (f64, f64), op: usize| {
            let length = trace.ops.span[op].len() as f64;
            (filled + length * f64::from(self.share[op]), time + length)
        };
        let (filled, time) = ops.fold((0.0, 0.0), weigh);
        (time > 0.0).then(|| filled / time / f64::from(WHOLE))
    }

    /// Runs the fluid rule over the recording.
    fn measure_work(&self, chains: &Chains, run: impl Fn(usize) -> Span) -> Vec<Nanos> {
        let mut work = vec![0; self.engine.len()];
        let mut engines: Vec<Fluid> = (0..self.engines).map(|_| Fluid::default()).collect();
        let mut running: BinaryHeap<Reverse<(Nanos, u32)>> = BinaryHeap::new();
        let starts = chains.ops_by_start.iter().map(|op| (run(*op as usize), Some(*op as usize)));
        for (span, op) in starts.chain([(Span::new(Nanos::MAX, Nanos::MAX), None)]) {
            while let Some(Reverse((end, over))) =
                running.peek().copied().filter(|Reverse((end, _))| *end <= span.start)
            {
                running.pop();
                let engine: &mut Fluid = &mut engines[self.engine[over as usize] as usize];
                engine.advance(end.max(engine.now));
                engine.load -= u64::from(self.share[over as usize]);
                work[over as usize] = (engine.done as Nanos - work[over as usize]).max(0);
            }
            let Some(op) = op else { break };
            let engine = &mut engines[self.engine[op] as usize];
            engine.advance(if engine.load == 0 { span.start } else { span.start.max(engine.now) });
            engine.load += u64::from(self.share[op]);
            work[op] = engine.done as Nanos;
            running.push(Reverse((span.end, op as u32)));
        }
        work
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_the_larger_of_room_and_arithmetic() {
        let gpu = or_typical(Some(&Gpu { sms: 100, ..Gpu::default() }));
        let share =
            |blocks, threads_per_block| kernel_share(Shape { blocks, threads_per_block, ..Shape::default() }, &gpu);
        assert_eq!(share(100, 256), 0.5);
        assert_eq!(share(50, 1024), 0.5);
        assert_eq!(share(4, 128), 0.01);
        assert_eq!(share(5000, 256), 1.0);
    }
}
