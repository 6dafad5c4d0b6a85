//! Nsight Systems SQLite exports, from 2020 on. Tables and columns that a version lacks read as empty.

mod device;
mod dla;
mod host;
mod meta;

use super::cupti::{self, Strings};
use super::database::Database;
use super::options::Options;
use crate::trace::*;
use anyhow::Result;

pub fn recognises(db: &Database) -> bool {
    db.has("StringIds")
        || db.has_column("CUPTI_ACTIVITY_KIND_KERNEL", "globalPid")
        || db.has_column("CUPTI_ACTIVITY_KIND_RUNTIME", "globalTid")
}

pub fn read(mut db: Database, options: &Options) -> Result<Trace> {
    db.window = options.range;
    let cuda = ["RUNTIME", "KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE"].map(cupti::table);
    cupti::check_size(&db, cuda.into_iter().chain(["OSRT_API", "NVTX_EVENTS"].map(String::from)), options)?;

    let mut reader =
        Reader { strings: Strings::read(&db, "StringIds", "id"), trace: Trace::new(Source::Nsys), db: &db };
    reader.secrets();
    reader.platform();
    let longest = reader.clock();
    reader.calls();
    reader.device_work();
    reader.ranges();
    reader.os_calls();
    reader.scheduler();
    reader.samples();
    reader.overheads();
    let mut trace = reader.trace;
    super::warn_of_damage(&db, &mut trace);
    trace.drop_impossible(longest);
    trace.settle();
    dla::infer_tasks(&mut trace);
    Ok(trace)
}

struct Reader<'a> {
    db: &'a Database,
    strings: Strings,
    trace: Trace,
}

/// A global id holds the process in bits 24 to 47 and the thread below.
pub fn process(global: i64) -> Process {
    Process { pid: (global >> 24) as u32 & 0xff_ffff, file: 0 }
}

fn thread(trace: &mut Trace, global: i64) -> ThreadId {
    trace.thread_id(process(global).pid, global as u64 & 0xff_ffff)
}
