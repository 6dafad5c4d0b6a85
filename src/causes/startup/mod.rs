//! Causes in work that should happen only once: setting up, compiling and autotuning.

mod compiling;
pub mod first_use;
pub mod recompile;
pub mod startup_jit;
