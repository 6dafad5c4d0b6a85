//! A run's plain figures, which no cause changes: sums, tables, and where the time went.

#[cfg(test)]
mod built;
mod calls;
mod collectives;
mod gaps;
mod gpu_usage;
mod graph;
mod idling;
mod links;
pub mod replay;

pub use built::{CALL, LAG, Run, trace_of};
pub use calls::{CLOCK_SLACK, Step, StepId};
pub use collectives::{Collectives, Meeting, MeetingId, Member, RankId};
pub use gaps::{Block, Pause, Pauses, Reason};
pub use gpu_usage::Load;
pub use graph::{Delay, Graph, SAME_WORK, WARP, or_typical, resident_blocks};
pub use idling::{Charge, Idling};
pub use links::EdgeKind;
