//! nvprof databases, schema 8 to 22. They hold one process each, and no OS calls.

mod call_names;

use super::cupti::{self, SHAPE_COLUMNS, Strings, table, timed};
use super::database::{Database, Row, quote};
use super::options::Options;
use crate::trace::*;
use anyhow::Result;
use rustc_hash::FxHashMap;

const EVENT_TABLES: [&str; 7] = ["RUNTIME", "DRIVER", "CONCURRENT_KERNEL", "KERNEL", "MEMCPY", "MEMCPY2", "MEMSET"];
const COMMON: [&str; 6] = ["start", "end", "deviceId", "contextId", "streamId", "correlationId"];
const PAGEABLE: i64 = 1;
const DRIVER_COMPILER: i64 = 1;
const RANGE_STARTS: i64 = 2;
const RANGE_ENDS: i64 = 4;
const THREAD_OBJECT: i64 = 2;

pub fn recognises(db: &Database) -> bool {
    db.has("StringTable") && db.tables().keys().any(|name| name.starts_with("CUPTI_ACTIVITY_KIND_"))
}

pub fn read(mut db: Database, options: &Options) -> Result<Trace> {
    if let Some(range) = options.range {
        db.window = Some(range.shifted(first_time(&db)));
    }
    cupti::check_size(&db, EVENT_TABLES.into_iter().map(table), options)?;
    let strings = Strings::read(&db, "StringTable", "_id_");
    let mut reader = Reader { db: &db, strings, trace: Trace::new(Source::Nvprof), process: Process::default() };
    reader.strings.hide_users(&mut reader.trace.names);
    reader.calls();
    reader.platform();
    reader.device_work();
    reader.streams();
    reader.ranges();
    reader.overheads();
    let mut trace = reader.trace;
    super::warn_of_damage(&db, &mut trace);
    trace.clock.epoch = Some(0);
    if let (Some(window), Some(range)) = (db.window, options.range) {
        trace.shift(range.start.saturating_sub(window.start));
    }
    trace.drop_impossible(DAY);
    trace.settle();
    Ok(trace)
}

fn first_time(db: &Database) -> Nanos {
    let first = |kind| {
        let sql = format!("SELECT min(start) FROM {} NOT INDEXED WHERE start > 0", quote(&table(kind)));
        db.has(&table(kind)).then(|| db.with(|db| db.query_row(&sql, [], |row| row.get::<_, Nanos>(0))).ok())?
    };
    EVENT_TABLES.into_iter().filter_map(first).min().unwrap_or(0)
}

struct Reader<'a> {
    db: &'a Database,
    strings: Strings,
    trace: Trace,
    process: Process,
}

/// The thread in an `objectId`, which packs the process and thread ids.
fn packed_thread(trace: &mut Trace, process: Process, object: &[u8]) -> Option<ThreadId> {
    let tid = u32::from_le_bytes(object.get(4..8)?.try_into().ok()?);
    Some(trace.thread_id(process.pid, tid.into()))
}

impl Reader<'_> {
    fn calls(&mut self) {
        let Self { db, trace, process, .. } = self;
        for (kind, list) in [("RUNTIME", call_names::RUNTIME), ("DRIVER", call_names::DRIVER)] {
            let (known, mut names) = (call_names::by_number(list), FxHashMap::default());
            db.scan(&table(kind), &["start", "end", "processId", "threadId", "cbid", "correlationId"], |row| {
                let Some(span) = timed(trace, row) else { return };
                if trace.calls.is_empty() {
                    process.pid = row.id(2);
                }
                let known = known.get(row.id(4) as usize).filter(|name| **name != "-");
                trace.count_damage("calls with an unknown number", usize::from(known.is_none()));
                let name = *names.entry(row.id(4)).or_insert_with(|| match known {
                    Some(name) => trace.names.intern(name),
                    None => trace.names.intern(&format!("[{} call {}]", kind.to_lowercase(), row.id(4))),
                });
                let thread = trace.thread_id(process.pid, row.id(3).into());
                trace.calls.push(Call { span, thread, name, correlation: row.id(5) });
            });
        }
    }

    fn platform(&mut self) {
        let Self { db, strings, trace, .. } = self;
        let platform = &mut trace.platform;
        db.scan("Version", &["version"], |row| platform.profiler = Some(format!("nvprof (schema {})", row.int(0))));
        db.scan(&table("NAME"), &["name"], |row| {
            let program = strings.text(row.int(0)).split(' ').next().and_then(|path| path.rsplit('/').next());
            platform.software.extend(program.and_then(Software::named_in));
        });
        #[rustfmt::skip]
        let columns = ["id", "name", "computeCapabilityMajor", "computeCapabilityMinor", "numMultiprocessors",
            "maxWarpsPerMultiprocessor", "maxBlocksPerMultiprocessor", "maxRegistersPerMultiprocessor",
            "maxSharedMemoryPerMultiprocessor", "uuid"];
        db.scan(&table("DEVICE"), &columns, |row| {
            let name = words::cut(&printable(strings.text(row.int(1))), 60);
            platform
                .gpus
                .insert(row.id(0), Gpu { name, identity: format!("{:x?}", row.bytes(9)), ..cupti::gpu_figures(row) });
        });
    }

    fn device_work(&mut self) {
        let Self { db, strings, trace, process } = self;
        let add = |trace: &mut Trace, row: Row, kind: OpKind, name: Option<Name>, shape: Shape| {
            let Some(span) = timed(trace, row) else { return };
            let name = name.unwrap_or_else(|| trace.names.intern(kind.label()));
            let stream = trace.add_stream(Stream {
                process: *process,
                device: row.id(2),
                context: row.id(3),
                number: row.id(4),
            });
            let shape = trace.add_shape(shape);
            trace.ops.push(Op { span, stream, kind, name, shape, correlation: row.id(5) });
        };
        let columns = |more: &[&'static str]| [&COMMON[..], more].concat();
        for kind in ["CONCURRENT_KERNEL", "KERNEL"] {
            db.scan(&table(kind), &columns(&[&["name"][..], &SHAPE_COLUMNS].concat()), |row| {
                trace.captured.serialised_kernels |= kind == "KERNEL";
                let name = strings.name(trace, row.get(6));
                add(trace, row, OpKind::Kernel, Some(name), cupti::kernel_shape(row, 7));
            });
        }
        let sized = |row: Row| Shape { bytes: row.int(6).max(0) as u64, ..Shape::default() };
        for kind in ["MEMCPY", "MEMCPY2"] {
            db.scan(&table(kind), &columns(&["bytes", "copyKind", "srcKind", "dstKind"]), |row| {
                let shape = Shape { pageable: row.int(8) == PAGEABLE || row.int(9) == PAGEABLE, ..sized(row) };
                add(trace, row, OpKind::from_copy_kind(row.int(7)), None, shape);
            });
        }
        db.scan(&table("MEMSET"), &columns(&["bytes"]), |row| add(trace, row, OpKind::Memset, None, sized(row)));
    }

    fn streams(&mut self) {
        let Self { db, trace, process, .. } = self;
        db.scan(&table("STREAM"), &["streamId", "flag"], |row| {
            trace.stream_modes.extend(StreamMode::from_flag(row.int(1)).map(|mode| ((*process, row.id(0)), mode)));
        });
        let mut devices = FxHashMap::default();
        db.scan(&table("CONTEXT"), &["contextId", "deviceId", "nullStreamId"], |row| {
            devices.insert(row.id(0), row.id(1));
            trace.stream_modes.insert((*process, row.id(2)), StreamMode::Null);
        });
        for (kind, event) in [("SYNCHRONIZATION", "cudaEventId"), ("CUDA_EVENT", "eventId")] {
            db.scan(&table(kind), &["contextId", "streamId", "correlationId", event], |row| {
                let device = devices.get(&row.id(0)).copied().unwrap_or(0);
                let stream = Stream { process: *process, device, context: row.id(0), number: row.id(1) };
                let target = cupti::target(trace, stream, row.id(3));
                trace.targets.insert((*process, row.id(2)), target);
            });
        }
    }

    fn ranges(&mut self) {
        let Self { db, strings, trace, process } = self;
        let (mut opened, mut closed) = (Vec::new(), FxHashMap::default());
        db.scan(&table("MARKER"), &["id", "flags", "timestamp", "name", "objectId", "domain"], |row| {
            if row.int(1) & RANGE_STARTS != 0 {
                trace.platform.software.extend(Software::named_in(strings.text(row.int(5))));
                let thread = packed_thread(trace, *process, row.bytes(4));
                opened.extend(thread.map(|thread| (row.int(0), row.int(2), thread, strings.name(trace, row.get(3)))));
            } else if row.int(1) & RANGE_ENDS != 0 {
                closed.insert(row.int(0), row.int(2));
            }
        });
        for (id, start, thread, name) in opened {
            match closed.get(&id) {
                Some(end) => trace.ranges.push(Range { span: Span::new(start, *end), thread, name, own: false }),
                None => trace.count_damage("NVTX ranges that never end", 1),
            }
        }
    }

    fn overheads(&mut self) {
        let Self { db, trace, process, .. } = self;
        db.scan(&table("OVERHEAD"), &["start", "end", "overheadKind", "objectKind", "objectId"], |row| {
            let kind = if row.int(2) == DRIVER_COMPILER { OverheadKind::Compiler } else { OverheadKind::Profiler };
            let thread = (row.int(3) == THREAD_OBJECT).then(|| packed_thread(trace, *process, row.bytes(4))).flatten();
            trace.overheads.extend(row.span().map(|span| Overhead { span, thread, kind }));
        });
    }
}
