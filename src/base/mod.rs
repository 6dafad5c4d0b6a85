//! What every other folder builds on: time, ids, columns, statistics, number formatting, and leaving no mess behind.

pub mod cleanup;
pub mod columns;
mod count_and_time;
mod group_by;
mod grouping;
mod id_ranges;
mod ids;
mod lists;
pub mod memory;
mod policy;
mod span;
mod stats;
mod time;
pub mod words;

pub use count_and_time::CountAndTime;
pub use group_by::{TimeStats, sum_by, time_stats_by};
pub use grouping::{grouped, span_sets};
pub use id_ranges::IdRanges;
pub(crate) use ids::id;
pub use ids::{Column, Id, Ids, Registry, filled};
pub use lists::{Lists, partition_near};
pub use policy::{
    BUSY_ENOUGH, DOUBTFUL_REPLAY, ESTIMATE_WORTH_SHOWING, KERNELS_WORTH_A_REPLAY, MIN_REPEATS, NEARLY_ALL_START_UP,
    NOTICEABLE_START_UP, ORDINARY_START_UP, STRONG_HINT, SURELY_A_LOOP, UNRELIABLE_REPLAY, VERY_MANY_CALLS,
    WORTH_A_HINT, WORTH_A_REPLAY, WORTH_FIXING, WORTH_SHOWING,
};
pub use span::{Span, SpanSet};
pub use stats::{Counts, Tally, fraction, interpolated_median, mean, median, quantile, spread};
pub use time::{Duration, Instant, days, micros, millis, nanos, ratio, read_clock, secs};
