//! Writes a constructed run as nsys or nvprof would.

use super::{EPOCH, Event, Run, Stream};
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};
use std::collections::BTreeSet;
use std::path::Path;

const GPU_COLUMNS: &str = "computeCapabilityMajor,computeCapabilityMinor,numMultiprocessors";
const SHAPE: &str = "gridX,gridY,gridZ,blockX,blockY,blockZ";

struct File {
    db: Connection,
    strings: Vec<String>,
}

macro_rules! row {
    ($($cell:expr),*) => { vec![$(Value::from($cell)),*] };
}

impl File {
    fn new(path: &Path) -> Self {
        _ = std::fs::remove_file(path);
        let db = Connection::open(path).unwrap();
        db.execute_batch("PRAGMA synchronous = OFF; BEGIN").unwrap();
        Self { db, strings: Vec::new() }
    }

    fn string(&mut self, text: &str) -> i64 {
        let known = self.strings.iter().position(|other| other == text);
        known.unwrap_or_else(|| {
            self.strings.push(text.into());
            self.strings.len() - 1
        }) as i64
            + 1
    }

    /// A table name that starts with `_` is one of CUPTI's.
    fn add(&self, table: &str, columns: &str, row: Vec<Value>) {
        let table = if table.starts_with('_') { format!("CUPTI_ACTIVITY_KIND{table}") } else { table.into() };
        let run = |sql: String, row| self.db.prepare(&sql).unwrap().execute(params_from_iter(row)).unwrap();
        run(format!("CREATE TABLE IF NOT EXISTS {table} ({columns})"), Vec::new());
        run(format!("INSERT INTO {table} VALUES ({})", vec!["?"; row.len()].join(",")), row);
    }

    fn finish(self, table: &str, columns: &str) {
        self.strings.iter().zip(1..).for_each(|(text, id)| self.add(table, columns, row![id, text.clone()]));
        self.db.execute_batch("COMMIT").unwrap();
    }
}

impl Run {
    /// Each stream that ran a kernel or a graph, with its mode.
    fn stream_flags(&self) -> BTreeSet<(i64, i64)> {
        let work = self.kernels.iter().chain(&self.graphs);
        work.map(|work| (work.lane, self.stream_of(work).mode as i64)).collect()
    }

    fn stream_of(&self, event: &Event) -> Stream {
        self.streams.get(&event.lane).copied().unwrap_or_default()
    }

    pub fn write_nsys(&self, path: &Path) {
        let mut file = File::new(path);
        let pid = self.pid << 24;
        for (table, events) in [("_RUNTIME", &self.calls), ("OSRT_API", &self.waits), ("NVTX_EVENTS", &self.ranges)] {
            let name = if table == "NVTX_EVENTS" { "textId" } else { "nameId" };
            for event in events {
                let row = row![event.start, event.end, pid | event.lane, file.string(&event.name), event.id];
                file.add(table, &format!("start,end,globalTid,{name},correlationId"), row);
            }
        }
        let on_stream = |file: &File, table, more: &str, event: &Event, cells: Vec<Value>| {
            let gpu = self.stream_of(event).gpu;
            let common = row![event.start, event.end, pid, gpu, gpu + 1, event.lane, event.id];
            let columns = format!("start,end,globalPid,deviceId,contextId,streamId,correlationId,{more}");
            file.add(table, &columns, [common, cells].concat());
        };
        for kernel in &self.kernels {
            let cells = row![file.string(&kernel.name), self.grid.0, 1, 1, self.grid.1, 1, 1];
            on_stream(&file, "_KERNEL", &format!("demangledName,{SHAPE}"), kernel, cells);
        }
        for copy in &self.transfers {
            let host = i64::from(!copy.pageable);
            let cells = if copy.is_download { row![copy.bytes, 2, 2, host] } else { row![copy.bytes, 1, host, 2] };
            on_stream(&file, "_MEMCPY", "bytes,copyKind,srcKind,dstKind", &copy.event, cells);
        }
        self.syncs.iter().for_each(|sync| on_stream(&file, "_SYNCHRONIZATION", "eventId", sync, row![0]));
        for (call, event) in &self.event_calls {
            let table = if call.name == "cudaEventRecord" { "_CUDA_EVENT" } else { "_SYNCHRONIZATION" };
            on_stream(&file, table, "eventId", call, row![*event]);
        }
        self.graphs.iter().for_each(|graph| on_stream(&file, "_GRAPH_TRACE", "graphId", graph, row![1]));
        for (stream, flag) in self.stream_flags() {
            file.add("TARGET_INFO_CUDA_STREAM", "processId,streamId,flag", row![self.pid, stream, flag]);
        }
        // A profiler's own thread always polls, which shows that OS calls were recorded.
        let poll = row![0, 10, pid | 9, file.string("poll"), 0];
        file.add("OSRT_API", "start,end,globalTid,nameId,correlationId", poll);
        for gpu in 0..=self.streams.values().map(|stream| stream.gpu).max().unwrap_or(0) {
            let row = row![gpu, "Constructed GPU".to_owned(), self.capability.0, self.capability.1, 80];
            file.add("TARGET_INFO_GPU", "id,name,computeMajor,computeMinor,smCount", row);
        }
        file.add("TARGET_INFO_SESSION_START_TIME", "utcEpochNs,systemClockNs", row![EPOCH, 5_000_000_000_000i64]);
        file.finish("StringIds", "id,value");
    }

    /// Writes one GPU, and leaves out graphs, downloads and CUDA events.
    pub fn write_nvprof(&self, path: &Path) {
        let mut file = File::new(path);
        let times = |event: &Event| row![EPOCH + event.start, EPOCH + event.end];
        let object = |event: &Event| [self.pid as u32, event.lane as u32, 0].map(u32::to_le_bytes).concat();
        for call in &self.calls {
            // From cupti_runtime_cbid.h.
            let numbers = [
                ("cudaMalloc", 20),
                ("cudaFree", 22),
                ("cudaMemcpyAsync", 41),
                ("cudaStreamSynchronize", 131),
                ("cudaStreamCreateWithFlags", 198),
                ("cudaLaunchKernel", 211),
            ];
            let number = numbers.iter().find(|(name, _)| *name == call.name).unwrap().1;
            let cells = row![self.pid, call.lane as i32, number, call.id];
            file.add("_RUNTIME", "start,end,processId,threadId,cbid,correlationId", [times(call), cells].concat());
        }
        for kernel in &self.kernels {
            let cells =
                row![0, 1, kernel.lane, kernel.id, file.string(&kernel.name), self.grid.0, 1, 1, self.grid.1, 1, 1];
            let columns = format!("start,end,deviceId,contextId,streamId,correlationId,name,{SHAPE}");
            file.add("_CONCURRENT_KERNEL", &columns, [times(kernel), cells].concat());
        }
        for upload in self.transfers.iter().filter(|copy| !copy.is_download) {
            let cells =
                row![0, 1, upload.event.lane, upload.event.id, upload.bytes, 1, 2 - i64::from(upload.pageable), 3];
            let columns = "start,end,deviceId,contextId,streamId,correlationId,bytes,copyKind,srcKind,dstKind";
            file.add("_MEMCPY", columns, [times(&upload.event), cells].concat());
        }
        for (range, id) in self.ranges.iter().zip(1..) {
            for (flag, time) in [(2, range.start), (4, range.end)] {
                let row = row![id, flag, EPOCH + time, file.string(&range.name), object(range)];
                file.add("_MARKER", "id,flags,timestamp,name,objectId", row);
            }
        }
        for overhead in &self.overheads {
            let row = [times(overhead), row![overhead.id, 2, object(overhead)]].concat();
            file.add("_OVERHEAD", "start,end,overheadKind,objectKind,objectId", row);
        }
        for (stream, flag) in self.stream_flags() {
            file.add("_STREAM", "streamId,flag", row![stream, flag]);
        }
        let gpu = row![0, file.string("Constructed GPU"), self.capability.0, self.capability.1, 80];
        file.add("_DEVICE", &format!("id,name,{GPU_COLUMNS}"), gpu);
        file.add("Version", "version", row![11]);
        file.finish("StringTable", "_id_,value");
    }
}
