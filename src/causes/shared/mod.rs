//! What several causes share in gathering and wording their evidence.

mod board;
mod bursts;
mod churn;
mod instances;
mod phrases;
mod recurring;
mod sampled;
mod summary_rows;
mod transfers;

pub use board::longest_stretch;
pub use bursts::{Bursts, GRAPH_TIPS, is_dispatch};
pub use churn::{Churn, REUSE_TIPS};
pub use instances::{Instance, Instances};
pub use phrases::{amount, capital, how_often, streams, threads};
pub use recurring::recurring;
pub use sampled::{sampled_hint, sampled_waits};
pub use summary_rows::{
    MIN_HEAVY_SHARE, call_names, churning, is_download, is_pageable, is_tiny, is_upload, loader_in_table, of_host,
    recurring_total, show_inference_part, sum_of, tabulate_calls, tabulate_rows, transfers,
};
pub use transfers::{LARGE_BYTES, Rates, is_scalar_read_back, is_staged, steady_transfers};

use crate::base::{Duration, WORTH_A_REPLAY};
use crate::phases::PhaseView;

/// Events that add up to `time` are enough of their phase for a fix of them to be worth reporting.
pub fn is_worth_a_replay(phase: &PhaseView, time: Duration) -> bool {
    time > phase.time().scaled(WORTH_A_REPLAY)
}
