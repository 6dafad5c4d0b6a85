//! Causes in the copies between the host and the GPU.

pub mod copy_bound;
pub mod page_faults;
pub mod pageable_copy;
pub mod round_trip;
pub mod serial_copy;
pub mod small_copies;
