//! A GPU's properties, and what tells it from other GPUs.

use crate::catalog::{Gpu, GpuIdentity};
use crate::read::database::record;
use crate::trace::checksum;

/// The prefix of a scrubbed UUID. With eight hexadecimal digits after it, it is as long as the UUID that nvprof stores.
const STAND_IN: &str = "scrubbed";

record! {
    /// A GPU's properties. Of two column names, the first is today's nsys's, and the second that of nvprof or nsys
    /// 2020.
    pub GpuRow {
        number: "id" | "deviceId",
        name: "name",
        uuid: "uuid",
        major: "computeMajor" | "computeCapabilityMajor",
        minor: "computeMinor" | "computeCapabilityMinor",
        sms: "smCount" | "numMultiprocessors",
        warps: "maxWarpsPerSm" | "maxWarpsPerMultiprocessor",
        blocks: "maxBlocksPerSm" | "maxBlocksPerMultiprocessor",
        registers: "maxRegistersPerSm" | "maxRegistersPerMultiprocessor",
        shared_bytes: "maxShmemPerSm" | "maxSharedMemoryPerMultiprocessor",
        bandwidth: "memoryBandwidth",
    }
}

impl GpuRow<'_> {
    pub fn gpu(self, name: &str) -> Gpu {
        Gpu {
            number: self.number.id(),
            identity: identity(self.uuid.bytes()),
            capability: (self.major.id(), self.minor.id()),
            sms: self.sms.id(),
            warps_per_sm: self.warps.id(),
            blocks_per_sm: self.blocks.id(),
            registers_per_sm: self.registers.id(),
            shared_bytes_per_sm: self.shared_bytes.id(),
            bandwidth: self.bandwidth.int().max(0) as u64,
            ..Gpu::named(name)
        }
    }
}

/// `None` for a UUID that is missing or blanked.
fn identity(uuid: &[u8]) -> Option<GpuIdentity> {
    if uuid.iter().all(|byte| b"0-\0".contains(byte)) {
        return None;
    }
    if let Some(digits) = uuid.strip_prefix(STAND_IN.as_bytes()) {
        return u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().map(GpuIdentity);
    }
    Some(GpuIdentity(checksum(uuid)))
}

/// What a scrubbed copy holds in place of a UUID. It reads as the same GPU as the original does.
pub fn gpu_stand_in(uuid: &[u8]) -> Option<String> {
    identity(uuid).map(|GpuIdentity(checksum)| format!("{STAND_IN}{checksum:08x}"))
}
