//! Tests of the `trace-lens` command, run as a user runs it.

mod broken;
mod built;
mod built_job;
mod busy;
mod causes;
mod compare;
mod fuzz;
mod inputs;
mod late_ranks;
mod model;
mod outputs;
mod places;
mod privacy;
mod programs;
mod properties;
mod pytorch;
mod rank_files;
mod record;
mod recordings;
mod samples;
mod snapshots;
mod support;
mod texts;
mod timestamps;
mod written;
mod written_json;
