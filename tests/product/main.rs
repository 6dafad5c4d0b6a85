//! Tests of the `trace-lens` command, run as a user runs it.

mod advice;
mod boards;
mod broken;
#[path = "../built/mod.rs"]
mod built;
mod built_job;
mod busy;
mod causes;
mod claims;
mod compare;
mod fuzz;
mod inputs;
mod late_ranks;
mod layers;
mod logs;
mod lost_data;
mod memory;
mod model;
mod outputs;
mod page;
mod places;
mod privacy;
mod programs;
mod properties;
mod pytorch;
mod rank_files;
mod record;
mod record_safety;
mod recordings;
mod samples;
mod snapshots;
mod summaries;
mod support;
mod texts;
mod timestamps;
mod trtexec;
