//! Causes in how work is launched and waited for.

pub mod blocking_launch;
pub mod default_stream;
pub mod launch_bound;
pub mod over_sync;
