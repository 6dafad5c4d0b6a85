//! What several causes share in gathering and wording their evidence.

mod board;
mod bursts;
mod churn;
mod compiling;
mod instances;
mod phrases;

pub use board::longest_stretch;
pub use bursts::{Bursts, GRAPH_TIPS};
pub use churn::{Churn, REUSE_TIPS};
pub use compiling::{compiles, maxwell_is_normal};
pub use instances::{Instance, Instances};
pub use phrases::{amount, capital, streams, threads};

use crate::analysis::Analysis;
use crate::trace::Duration;

/// A cause whose events add up to less than this share of the steady state cannot be worth reporting.
const WORTH_A_REPLAY: f64 = 0.02;

pub fn is_worth_a_replay(run: &Analysis, time: Duration) -> bool {
    time > run.phases.window.len().scaled(WORTH_A_REPLAY)
}
