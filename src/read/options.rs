//! What the user may tell the readers, and the limits past which they refuse.

use super::Limit;
use crate::base::{Duration, Instant, Span, days};

/// The end of a `--range` that was given no end.
pub const OPEN_END: Instant = Instant::from_nanos(days(3650).nanos());

/// The default limit on the events of all inputs. At the measured 160 bytes each, this many need 16 GB of memory.
pub const MAX_EVENTS: u64 = 100_000_000;
/// The limit on an unpacked file, in bytes. A database of `MAX_EVENTS` events takes about 5 GiB.
pub const MAX_UNPACKED_BYTES: u64 = 32 << 30;
/// The limit on a text that is read into memory whole, in bytes.
pub const LARGEST_TEXT: u64 = 1 << 30;
/// The limit on one line of a text, in bytes.
pub const LONGEST_LINE: usize = 1 << 20;

/// The clock that the user's own timestamps were read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OwnClock {
    /// Time since 1970, in UTC
    Epoch,
    /// CLOCK_MONOTONIC
    Monotonic,
    /// Time since the start of the capture
    Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The stretch to keep, on the trace's clock.
    pub range: Option<Span>,
    pub limit: Limit,
    /// The length of one unit of the timestamps that name none.
    pub unit: Option<Duration>,
    pub clock: Option<OwnClock>,
    pub decimal: Option<DecimalMark>,
    /// The label or column that is the iteration.
    pub field: Option<String>,
    /// The time between tegrastats lines that carry no time.
    pub interval: Option<Duration>,
    /// Print the lines that were not understood on standard error.
    pub show_skipped: bool,
}
