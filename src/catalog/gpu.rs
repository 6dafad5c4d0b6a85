//! A GPU's name and size.

use super::Jetson;
use crate::base::words::{self, printable};

/// Display limit: a GPU's name is cut to this many characters.
const LONGEST_GPU_NAME: usize = 60;

/// A checksum of a GPU's UUID: enough to tell GPUs apart across files, too little to give the UUID back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GpuIdentity(pub u32);

/// A GPU's properties. Zero stands for a figure that the input lacks.
#[derive(Clone, Debug, Default)]
pub struct Gpu {
    pub name: String,
    /// The GPU's number on its machine, or the next free number where the files of several machines are joined.
    pub number: u32,
    pub identity: Option<GpuIdentity>,
    /// The compute capability, as (major, minor).
    pub capability: (u32, u32),
    pub sms: u32,
    pub warps_per_sm: u32,
    pub blocks_per_sm: u32,
    pub registers_per_sm: u32,
    pub shared_bytes_per_sm: u32,
    /// The peak memory bandwidth, in bytes a second.
    pub bandwidth: u64,
}

impl Gpu {
    /// A GPU of which only the name is known so far.
    pub fn named(name: &str) -> Self {
        Self { name: words::cut(&printable(name), LONGEST_GPU_NAME), ..Self::default() }
    }

    /// Whether the GPU is a Xavier's or an Orin's. Xaviers and most Orins have a DLA (Deep Learning Accelerator).
    pub fn may_have_dla(&self) -> bool {
        matches!(self.capability, (7, 2) | (8, 7))
    }

    pub fn is_jetson(&self) -> bool {
        Jetson::with_capability(self.capability).is_some()
    }

    /// Whether two records describe one GPU: by its UUID's checksum, or by number and model if neither has one.
    pub fn is_same(&self, other: &Gpu) -> bool {
        let same_model = self.name == other.name || self.name.is_empty() || other.name.is_empty();
        self.identity == other.identity && (self.identity.is_some() || self.number == other.number && same_model)
    }
}
