//! Causes in which the program's threads hold each other up.

pub mod app_lock;
pub mod driver_lock;
pub mod launch_contention;
pub mod python_gil;
