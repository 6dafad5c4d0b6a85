//! What several causes share in gathering and wording their evidence.

mod board;
mod bursts;
mod churn;
mod compiling;
mod copies;
mod holders;
mod instances;
pub mod late_ranks;
mod phrases;
mod quicker;
mod recurring;
mod sampled;
mod surroundings;

pub use board::longest_stretch;
pub use bursts::{Bursts, GRAPH_TIPS, is_dispatch};
pub use churn::{Churn, REUSE_TIPS};
pub use compiling::{compiles, maxwell_is_normal};
pub use copies::{LARGE_BYTES, Rates, is_scalar_read_back, is_staged, steady_transfers};
pub use holders::gil_holders;
pub use instances::{Instance, Instances};
pub use phrases::{amount, capital, how_often, streams, threads};
pub use quicker::{Group, Quicker, example, saved_by};
pub use recurring::recurring;
pub use sampled::{Doing, from_samples};
pub use surroundings::Surroundings;

use crate::analysis::Analysis;
use crate::trace::Duration;

/// A cause whose events add up to less than this share of the steady state cannot be worth reporting.
const WORTH_A_REPLAY: f64 = 0.02;

pub fn is_worth_a_replay(run: &Analysis, time: Duration) -> bool {
    time > run.phases.window.len().scaled(WORTH_A_REPLAY)
}
