//! GPU work and streams in an nsys export.

use super::{Reader, process};
use crate::read::cupti::{self, SHAPE_COLUMNS, table, timed};
use crate::read::database::Row;
use crate::trace::*;

/// Every table of GPU rows starts with these.
const COMMON: [&str; 7] = ["start", "end", "globalPid", "deviceId", "contextId", "streamId", "correlationId"];
const PAGEABLE: Option<i64> = Some(0);

impl Reader<'_> {
    pub(super) fn device_work(&mut self) {
        let Self { db, strings, trace } = self;
        let stream = |row: Row| Stream {
            process: process(row.int(2)),
            device: row.id(3),
            context: row.id(4),
            number: row.id(5),
        };
        let add = |trace: &mut Trace, row: Row, kind: OpKind, name: Option<Name>, shape: Shape| {
            let Some(span) = timed(trace, row) else { return };
            let name = name.unwrap_or_else(|| trace.names.intern(kind.label()));
            let (stream, shape) = (trace.add_stream(stream(row)), trace.add_shape(shape));
            trace.ops.push(Op { span, stream, kind, name, shape, correlation: row.id(6) });
        };
        let columns = |more: &[&'static str]| [&COMMON[..], more].concat();

        let kernels = table("KERNEL");
        let name = ["demangledName", "shortName", "mangledName"].into_iter().find(|name| db.has_column(&kernels, name));
        db.scan(&kernels, &columns(&[&[name.unwrap_or("name")][..], &SHAPE_COLUMNS].concat()), |row| {
            let name = strings.name(trace, row.get(7));
            add(trace, row, OpKind::Kernel, Some(name), cupti::kernel_shape(row, 8));
        });
        db.scan(&table("MEMCPY"), &columns(&["bytes", "copyKind", "srcKind", "dstKind"]), |row| {
            let shape = Shape {
                bytes: row.int(7).max(0) as u64,
                pageable: row.get(9) == PAGEABLE || row.get(10) == PAGEABLE,
                ..Shape::default()
            };
            add(trace, row, OpKind::from_copy_kind(row.int(8)), None, shape);
        });
        db.scan(&table("MEMSET"), &columns(&["bytes"]), |row| {
            add(trace, row, OpKind::Memset, None, Shape { bytes: row.int(7).max(0) as u64, ..Shape::default() });
        });
        db.scan(&table("GRAPH_TRACE"), &COMMON, |row| add(trace, row, OpKind::Graph, None, Shape::default()));

        let mut waits = Vec::new();
        for kind in ["SYNCHRONIZATION", "CUDA_EVENT"] {
            db.scan(&table(kind), &columns(&["eventId"]), |row| {
                let target = cupti::target(trace, stream(row), row.id(7));
                trace.targets.insert((process(row.int(2)), row.id(6)), target);
                let is_query = target.stream.is_some() && target.event.is_none();
                waits.extend(row.span().filter(|_| is_query).map(|span| (process(row.int(2)), row.id(6), span)));
            });
        }
        add_polls(trace, waits);
        self.stream_modes();
    }

    fn stream_modes(&mut self) {
        let modes = &mut self.trace.stream_modes;
        let key = |row: Row| (Process { pid: row.id(0), file: 0 }, row.id(1));
        self.db.scan("TARGET_INFO_CUDA_STREAM", &["processId", "streamId", "flag"], |row| {
            modes.extend(StreamMode::from_flag(row.int(2)).map(|mode| (key(row), mode)));
        });
        for (table, column) in
            [("TARGET_INFO_CUDA_NULL_STREAM", "streamId"), ("TARGET_INFO_CUDA_CONTEXT_INFO", "nullStreamId")]
        {
            self.db.scan(table, &["processId", column], |row| _ = modes.insert(key(row), StreamMode::Null));
        }
    }
}

/// nsys leaves `cudaStreamQuery` out of its calls, but keeps its synchronization rows. Ids are handed out in
/// order, so a row with no call of its own goes to the thread that last launched on its stream.
fn add_polls(trace: &mut Trace, mut waits: Vec<(Process, u32, Span)>) {
    let kinds = trace.call_kinds();
    if waits.len() <= trace.calls.name.iter().filter(|name| kinds[name.index()] == CallKind::StreamSync).count() + 1 {
        return;
    }
    let called: rustc_hash::FxHashMap<(Process, u32), ThreadId> =
        trace.calls.iter().map(|call| ((trace.process_of(call.thread), call.correlation), call.thread)).collect();
    let mut launches: Vec<(StreamId, u32)> =
        trace.ops.stream.iter().copied().zip(trace.ops.correlation.iter().copied()).collect();
    launches.sort_unstable();
    waits.retain(|(process, id, _)| !called.contains_key(&(*process, *id)));
    let name = trace.names.intern("cudaStreamQuery");
    for (process, correlation, span) in waits {
        let stream = trace.targets[&(process, correlation)].stream;
        let launch =
            launches[..launches.partition_point(|launch| (Some(launch.0), launch.1) < (stream, correlation))].last();
        if let Some(&thread) =
            launch.filter(|launch| Some(launch.0) == stream).and_then(|launch| called.get(&(process, launch.1)))
        {
            trace.polls.push(Call { span, thread, name, correlation });
        }
    }
}
