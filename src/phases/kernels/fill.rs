//! How much of the GPU a kernel's grid reaches, and so how much faster it could be with a full one.

use super::KernelGroup;
use crate::catalog::Gpu;
use crate::timeline::{WARP, or_typical, resident_blocks};
use crate::trace::Shape;

/// With independent instructions, this many warps keep an SM's arithmetic units busy.
const WARPS_FOR_ARITHMETIC: f64 = 8.0;
/// With wide loads, this many draw all that one SM can from memory, which is the second figure, in bytes a second.
const WARPS_FOR_MEMORY: f64 = 48.0;
const SM_BANDWIDTH: f64 = 60e9;
/// How many times the memory's rate all SMs could draw, where the trace does not give that rate.
const USUAL_HEADROOM: f64 = 4.0;
/// A full grid seldom gets all that the units could give.
const EFFICIENCY: f64 = 0.8;
/// Starting a block costs an SM about the same whatever its size. From this size on, that is no limit.
const AMPLE_BLOCK: f64 = 256.0;
/// What is assumed of a GPU that the trace does not describe, for the least gain.
const MIN_SMS: u32 = 2;

#[derive(Clone, Copy)]
pub struct Fill {
    /// The share of the SMs that get a block.
    pub sms: f64,
    /// The warps that each of those holds at a time.
    pub warps: f64,
    /// The share of a warp's 32 lanes that have a thread.
    pub lanes: f64,
}

impl Fill {
    fn new(shape: Shape, gpu: &Gpu) -> Self {
        let warps = shape.threads_per_block.div_ceil(WARP);
        let blocks_per_sm = shape.blocks as f64 / f64::from(gpu.sms);
        Self {
            sms: blocks_per_sm.min(1.0),
            warps: blocks_per_sm.clamp(1.0, resident_blocks(shape, gpu).into()) * f64::from(warps),
            lanes: f64::from(shape.threads_per_block) / (f64::from(warps) * f64::from(WARP)),
        }
    }

    /// `None` where the trace lacks the grid.
    pub fn of(kind: &KernelGroup, gpu: &Gpu) -> Option<Self> {
        let is_known = kind.shape.blocks > 0 && kind.shape.threads_per_block > 0;
        if is_known { Some(Self::new(kind.shape, &or_typical(gpu))) } else { None }
    }

    /// How many times faster the kernel would be on a full grid: at least, if arithmetic or memory were then the
    /// limit, and at most, if it only waits for latencies.
    pub fn speedups(kind: &KernelGroup, gpu: &Gpu) -> Option<[f64; 2]> {
        let shape = kind.shape;
        let typical = or_typical(gpu);
        let fill = Self::of(kind, gpu)?;
        let least_gpu = Gpu { sms: if gpu.sms == 0 { MIN_SMS } else { gpu.sms }, ..typical.clone() };
        let own = Self::new(shape, &least_gpu);
        let is_narrow = shape.threads_per_block < WARP;
        // More blocks give an SM no more warps than fit, and a library's matrix kernels are made to need few.
        let full = if kind.class.family.is_tuned() {
            own.warps
        } else if is_narrow {
            typical.warps_per_sm.into()
        } else {
            Self::new(Shape { blocks: u64::MAX, ..shape }, &typical).warps
        };
        let share = |enough: f64| own.sms * (own.warps / enough.min(full)).min(1.0);
        let headroom = match gpu.bandwidth {
            0 => USUAL_HEADROOM,
            bandwidth => (f64::from(gpu.sms) * SM_BANDWIDTH / bandwidth as f64).max(1.0),
        };
        let lanes = if is_narrow { own.lanes } else { 1.0 };
        let used = lanes * share(WARPS_FOR_ARITHMETIC).max((headroom * share(WARPS_FOR_MEMORY)).min(1.0));
        let mut most = (full / fill.warps).max(1.0) / (fill.sms * lanes);
        if is_narrow {
            most = most.max(AMPLE_BLOCK / f64::from(shape.threads_per_block));
        }
        Some([(EFFICIENCY / used).max(1.0), most])
    }
}
