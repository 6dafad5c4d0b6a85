//! What every other folder builds on: time, ids, columns, statistics, number formatting, and leaving no mess behind.

pub mod cleanup;
pub mod columns;
mod count_and_time;
mod ids;
mod lists;
pub mod memory;
mod span;
mod stats;
mod time;
pub mod words;

pub use count_and_time::CountAndTime;
pub(crate) use ids::id;
pub use ids::{Column, Id, Ids, Registry, filled};
pub use lists::{Lists, partition_near};
pub use span::{Span, SpanSet};
pub use stats::{Counts, Tally, fraction, mean, median, quantile, spread};
pub use time::{Duration, Instant, days, micros, millis, nanos, ratio, read_clock, secs};
