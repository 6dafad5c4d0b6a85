//! Answers "why is my CUDA program slow?" from a trace of nsys, nvprof or PyTorch's profiler.
//!
//! The interface is the `trace-lens` command and its `report.json`. This library only runs that command.

mod base;
mod catalog;
mod causes;
mod cli;
mod diagnosis;
mod inputs;
mod locate;
mod phases;
mod plan;
mod read;
mod record;
mod report;
mod repro;
mod scrub;
mod timeline;
mod trace;
mod view;

#[doc(hidden)]
pub use base::memory::Allocator;
pub use cli::run;
