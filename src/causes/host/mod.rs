//! Causes in which the GPU waits while the launching thread does something else.

pub mod allocation_churn;
pub mod host_bound;
pub mod input_wait;
mod loader;
mod once;
pub mod slow_call;
mod surroundings;
