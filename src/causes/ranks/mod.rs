//! Causes between the ranks of a distributed job.

pub mod exposed_communication;
mod late_ranks;
pub mod slow_rank;
