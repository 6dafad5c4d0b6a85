//! nvprof databases, schema 8 to 22. They hold one process each, and no OS calls.

mod call_names;

use super::cupti::{self, GpuRow, PREFETCHED_BY_USER, StreamRow, Streams, Strings, table, timed};
use super::database::{Cell, Database, record};
use super::format::{ClockPriority, DatabaseReader, Format, Reader};
use crate::base::{Duration, Instant, Span, days};
use crate::trace::{
    Builder, Call, Captured, OpKind, Overhead, OverheadKind, Process, Recorder, Shape, Stream, StreamMode, ThreadId,
};
use rustc_hash::FxHashMap;

pub const FORMAT: Format = Format {
    label: "nvprof database",
    standing: ClockPriority::Profile,
    reader: Reader::Database(DatabaseReader {
        recognises,
        event_tables: &[
            table!("RUNTIME"),
            table!("DRIVER"),
            table!("CONCURRENT_KERNEL"),
            SERIALISED_KERNELS,
            table!("MEMCPY"),
            table!("MEMCPY2"),
            table!("MEMSET"),
            MANAGED_MEMORY,
        ],
        // nvprof's times count from 1970.
        epoch: |_| Some(Duration::ZERO),
        starts_at_first_event: true,
        read,
    }),
};

/// Kernels go here when the profiler runs them one at a time.
const SERIALISED_KERNELS: &str = table!("KERNEL");
const MANAGED_MEMORY: &str = table!("UNIFIED_MEMORY_COUNTER");
// The values of `counterKind` in `MANAGED_MEMORY` that are transfers.
const TO_DEVICE: i64 = 1;
const TO_HOST: i64 = 2;
const TO_PEER: i64 = 8;
const OP_TABLES: [(&str, OpKind); 5] = [
    (table!("CONCURRENT_KERNEL"), OpKind::Kernel),
    (SERIALISED_KERNELS, OpKind::Kernel),
    (table!("MEMCPY"), OpKind::DeviceCopy),
    (table!("MEMCPY2"), OpKind::DeviceCopy),
    (table!("MEMSET"), OpKind::Memset),
];
/// nvprof's memory kind for pageable memory.
const PAGEABLE: i64 = 1;
/// The `overheadKind` of the driver's JIT compiler.
const DRIVER_COMPILER: i64 = 1;
/// The flag of a marker that starts an NVTX range.
const RANGE_STARTS: i64 = 2;
/// The flag of a marker that ends an NVTX range.
const RANGE_ENDS: i64 = 4;
/// The `objectKind` of a thread.
const THREAD_OBJECT: i64 = 2;

record! {
    CallRow {
        start: "start",
        end: "end",
        pid: "processId",
        tid: "threadId",
        number: "cbid",
        correlation: "correlationId",
        status: "returnValue",
    }
}

record! {
    /// The schema's version, or the program's name.
    FactRow {
        value: "version" | "name",
    }
}

record! {
    ContextRow {
        context: "contextId",
        device: "deviceId",
        null_stream: "nullStreamId",
    }
}

record! {
    CounterRow {
        start: "start",
        end: "end",
        kind: "counterKind",
        bytes: "value",
        source: "srcId",
        destination: "dstId",
        cause: "flags",
    }
}

record! {
    MarkerRow {
        id: "id",
        flags: "flags",
        time: "timestamp",
        name: "name",
        object: "objectId",
        domain: "domain",
    }
}

record! {
    OverheadRow {
        start: "start",
        end: "end",
        kind: "overheadKind",
        object_kind: "objectKind",
        object: "objectId",
    }
}

pub fn recognises(db: &Database) -> bool {
    db.has("StringTable") && db.tables().keys().any(|name| name.starts_with(table!("")))
}

fn read(db: &Database, trace: &mut Builder) {
    let strings = Strings::read(db, "StringTable");
    strings.hide_users(&mut trace.names);
    trace.clock.epoch = Some(Duration::ZERO);
    trace.captured |= Captured::TRACED_CALLS;
    let mut profile = Nvprof { db, strings, trace, process: Process::default() };
    profile.calls();
    profile.platform();
    profile.device_work();
    profile.migrations();
    profile.ranges();
    profile.overheads();
    trace.drop_impossible(days(1));
}

struct Nvprof<'a> {
    db: &'a Database,
    strings: Strings,
    trace: &'a mut Builder,
    process: Process,
}

/// The thread in an `objectId`, which packs the process and thread ids.
fn packed_thread(trace: &mut Builder, process: Process, object: Cell) -> Option<ThreadId> {
    let tid = u32::from_le_bytes(object.bytes().get(4..8)?.try_into().ok()?);
    Some(trace.thread(process, tid.into()))
}

impl Nvprof<'_> {
    fn calls(&mut self) {
        let Self { db, trace, process, .. } = self;
        let interfaces =
            [("runtime", table!("RUNTIME"), call_names::RUNTIME), ("driver", table!("DRIVER"), call_names::DRIVER)];
        for (interface, table, list) in interfaces {
            let known = call_names::by_number(list);
            let mut names = FxHashMap::default();
            db.scan::<CallRow>(table, |row| {
                let Some(span) = timed(trace, row.start, row.end) else { return };
                if trace.calls.is_empty() {
                    process.pid = row.pid.id();
                }
                let number = row.number.id();
                let known = known.get(number as usize).copied().flatten();
                trace.count_damage("calls with an unknown number", usize::from(known.is_none()));
                let name = *names.entry(number).or_insert_with(|| match known {
                    Some(name) => trace.name(name),
                    None => trace.name(&format!("[{interface} call {number}]")),
                });
                let thread = trace.thread(*process, row.tid.id().into());
                let call = Call { span, thread, name, correlation: row.correlation.id(), stack: None };
                trace.add_call(call, row.status.id());
            });
        }
    }

    fn platform(&mut self) {
        let Self { db, strings, trace, .. } = self;
        trace.platform.recorder = Some(Recorder::Nvprof);
        trace.captured |= Captured::BY_NVPROF;
        db.scan::<FactRow>("Version", |row| {
            trace.platform.profiler = Some(format!("nvprof (schema {})", row.value.int()))
        });
        db.scan::<FactRow>(table!("NAME"), |row| {
            let path = strings.text(row.value.int()).split(' ').next().unwrap_or_default();
            trace.note_software(path.rsplit('/').next().unwrap_or_default());
        });
        db.scan::<GpuRow>(table!("DEVICE"), |row| {
            trace.platform.describe_gpu(row.gpu(strings.text(row.name.int())));
        });
    }

    fn device_work(&mut self) {
        let process = self.process;
        let Self { db, strings, trace, .. } = self;
        db.scan::<StreamRow>(table!("STREAM"), |row| {
            if let Some(mode) = cupti::stream_mode(row.flag.int()) {
                trace.stream_modes.insert((process, row.number.id()), mode);
            }
        });
        let mut contexts = FxHashMap::default();
        db.scan::<ContextRow>(table!("CONTEXT"), |row| {
            contexts.insert(row.context.id(), row.device.id());
            trace.stream_modes.insert((process, row.null_stream.id()), StreamMode::Null);
        });
        let mut streams = Streams { process_of: Box::new(move |_| process), gpus: FxHashMap::default(), contexts };
        for table in OP_TABLES {
            cupti::read_ops(db, table, PAGEABLE, strings, &mut streams, trace);
        }
        trace.captured.set(Captured::SERIALISED_KERNELS, db.count(SERIALISED_KERNELS) > 0);
        cupti::read_targets(db, &mut streams, trace);
    }

    fn migrations(&mut self) {
        let Self { db, trace, process, .. } = self;
        db.scan::<CounterRow>(MANAGED_MEMORY, |row| {
            let device = match row.kind.int() {
                TO_DEVICE | TO_PEER => row.destination,
                TO_HOST => row.source,
                _ => return,
            };
            let (Some(span), false) = (row.start.until(row.end), row.cause.int() == PREFETCHED_BY_USER) else { return };
            let gpu = trace.platform.gpu_numbered(device.id());
            let stream = trace.streams.intern(Stream { process: *process, gpu, ..Stream::default() });
            let shape = Shape { bytes: row.bytes.int().max(0) as u64, ..Shape::default() };
            trace.add_op(span, stream, (OpKind::Migration, None, shape), 0);
            trace.captured |= Captured::MIGRATION_COUNTERS;
        });
    }

    fn ranges(&mut self) {
        let Self { db, strings, trace, process } = self;
        let mut opened = Vec::new();
        let mut closed = FxHashMap::default();
        db.scan::<MarkerRow>(table!("MARKER"), |row| {
            let time = Instant::from_nanos(row.time.int());
            if row.flags.int() & RANGE_STARTS != 0 {
                trace.note_software(strings.text(row.domain.int()));
                if let Some(thread) = packed_thread(trace, *process, row.object) {
                    opened.push((row.id.int(), time, thread, strings.name(trace, row.name.get())));
                }
            } else if row.flags.int() & RANGE_ENDS != 0 {
                closed.insert(row.id.int(), time);
            }
        });
        for (id, start, thread, name) in opened {
            match closed.get(&id) {
                Some(end) => trace.add_range(Span::new(start, *end), thread, name),
                None => trace.count_damage("NVTX ranges that never end", 1),
            }
        }
    }

    fn overheads(&mut self) {
        let Self { db, trace, process, .. } = self;
        db.scan::<OverheadRow>(table!("OVERHEAD"), |row| {
            let kind = if row.kind.int() == DRIVER_COMPILER { OverheadKind::Compiler } else { OverheadKind::Profiler };
            let is_on_thread = row.object_kind.int() == THREAD_OBJECT;
            let thread = if is_on_thread { packed_thread(trace, *process, row.object) } else { None };
            if let Some(span) = row.start.until(row.end) {
                trace.overheads.push(Overhead { span, thread, kind });
            }
        });
    }
}
