//! Causes in the GPU's own work: kernels that could be faster. Their savings are estimates.

pub mod layout_conversion;
pub mod no_tensor_cores;
mod savings;
pub mod small_grid;
pub mod unfused_kernels;
