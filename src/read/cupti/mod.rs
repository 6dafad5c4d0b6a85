//! What nsys exports and nvprof databases share, since both store CUPTI's records.

mod device;
mod gpus;
mod strings;

pub use device::{PREFETCHED_BY_USER, StreamRow, Streams, read_ops, read_targets, stream_mode};
pub use gpus::{GpuRow, gpu_stand_in};
pub use strings::{MAX_USERS, StringRow, Strings, demangle};

use super::database::Cell;
use crate::base::Span;
use crate::trace::Builder;

/// The name of the table that holds one kind of record.
macro_rules! table {
    ($kind:literal) => {
        concat!("CUPTI_ACTIVITY_KIND_", $kind)
    };
}

pub(crate) use table;

/// A row's span. A row without times is counted as damage.
pub fn timed(trace: &mut Builder, start: Cell, end: Cell) -> Option<Span> {
    let span = start.until(end);
    if span.is_none() {
        trace.count_damage("rows with no times", 1);
    }
    span
}
