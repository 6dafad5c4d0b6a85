//! Gives unit tests the trace of a constructed run, by way of the nsys export that it would leave.

#[path = "../../tests/built/mod.rs"]
mod run;

pub use run::{BEFORE_CALL, LAG, LAUNCH, MS, Mode, Run, START, SYNC, US};

use crate::base::Instant;
use crate::read::read_database;
use crate::trace::Trace;

impl Run {
    pub fn trace(&self) -> Trace {
        let folder = tempfile::tempdir().unwrap();
        let export = folder.path().join("run.sqlite");
        self.write_nsys(&export);
        read_database(&export).unwrap()
    }
}

/// The trace of the run that `program` makes.
pub fn trace_of(program: impl FnOnce(&mut Run) -> &mut Run) -> Trace {
    program(&mut Run::new()).trace()
}

/// When the last kernel of the run that `program` makes is over.
pub fn end_of(program: impl FnOnce(&mut Run) -> &mut Run) -> Instant {
    Instant::from_nanos(program(&mut Run::new()).end())
}
