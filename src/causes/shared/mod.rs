//! What several causes share in gathering and wording their evidence.

mod board;
mod bursts;
mod churn;
mod holders;
mod instances;
mod phrases;
mod recurring;
mod sampled;
mod transfers;

pub use board::longest_stretch;
pub use bursts::{Bursts, GRAPH_TIPS, is_dispatch};
pub use churn::{Churn, REUSE_TIPS};
pub use holders::gil_holders;
pub use instances::{Instance, Instances};
pub use phrases::{amount, capital, how_often, streams, threads};
pub use recurring::recurring;
pub use sampled::{Doing, from_samples};
pub use transfers::{LARGE_BYTES, Rates, is_scalar_read_back, is_staged, steady_transfers};

use crate::base::Duration;
use crate::inputs::Analysis;

/// A cause whose events add up to less than this share of the steady state cannot be worth reporting.
const WORTH_A_REPLAY: f64 = 0.02;

pub fn is_worth_a_replay(run: &Analysis, time: Duration) -> bool {
    time > run.phases.window.len().scaled(WORTH_A_REPLAY)
}
