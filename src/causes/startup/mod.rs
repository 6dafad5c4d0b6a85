//! Causes in work that should happen only once: setting up, compiling and autotuning.

mod compiling;
mod first_compiles;
pub mod first_use;
pub mod recompile;
pub mod startup_jit;
