//! Constructed runs, whose answers are known because the test wrote them. None of this was recorded.
//!
//! A run is written to a file as a profiler would write it. The engine's unit tests and the tests of the command both
//! read such files.
#![allow(dead_code, reason = "the unit tests and the tests of the command each use a part")]

mod databases;
mod kineto;

use std::collections::BTreeMap;

/// The wall clock at a constructed run's time zero, in nanoseconds.
pub const EPOCH: i64 = 1_780_000_000_000_000_000;
pub const US: i64 = 1_000;
pub const MS: i64 = 1_000_000;
/// When each thread starts.
pub const START: i64 = MS;
/// The host code before every CUDA call.
pub const BEFORE_CALL: i64 = US;
pub const LAUNCH: i64 = 6 * US;
/// What a sync takes on an idle GPU. One that waits returns this and `BEFORE_CALL` after the work is over.
pub const SYNC: i64 = 3 * US;
/// From the end of a launch, or of the operation before, to an operation's start.
pub const LAG: i64 = 2 * US;

/// CUPTI writes all ones for "no stream".
const NO_STREAM: i64 = u32::MAX as i64;

#[derive(Clone)]
pub struct Event {
    /// A thread's id, or a stream's number.
    pub lane: i64,
    pub name: String,
    pub start: i64,
    pub end: i64,
    pub id: i64,
}

#[derive(Clone)]
pub struct Transfer {
    pub event: Event,
    pub bytes: i64,
    pub pageable: bool,
    pub is_download: bool,
}

/// A stream's mode, numbered as `CUpti_ActivityStreamFlag` is.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    Blocking = 1,
    #[default]
    NonBlocking = 2,
    Null = 3,
}

#[derive(Clone, Copy, Default)]
struct Stream {
    gpu: i64,
    mode: Mode,
    /// When the stream's work so far, and all that it was told to wait for, is over.
    free: i64,
}

/// Threads that run one statement after another, on GPUs that keep CUDA's rules for streams and events and have room
/// for all their kernels. A stream is non-blocking and on GPU 0 unless `stream` says otherwise.
#[derive(Clone, Default)]
pub struct Run {
    pub calls: Vec<Event>,
    pub kernels: Vec<Event>,
    pub graphs: Vec<Event>,
    pub transfers: Vec<Transfer>,
    /// The lane is the stream, and the id that of the call.
    pub syncs: Vec<Event>,
    /// Calls that name a CUDA event, each with that event's number. The lane is the stream, or `NO_STREAM`.
    event_calls: Vec<(Event, i64)>,
    pub waits: Vec<Event>,
    pub ranges: Vec<Event>,
    /// The id is CUPTI's overhead kind.
    pub overheads: Vec<Event>,
    pub capability: (i64, i64),
    /// Every kernel's blocks, and the threads of each. The GPU has 80 SMs.
    pub grid: (i64, i64),
    pub pid: i64,
    thread: i64,
    clocks: BTreeMap<i64, i64>,
    streams: BTreeMap<i64, Stream>,
    /// When each CUDA event completes.
    events: BTreeMap<i64, i64>,
}

impl Run {
    pub fn new() -> Self {
        Self { capability: (8, 0), grid: (2, 128), pid: 500, thread: 501, ..Self::default() }
    }

    pub fn stream(&mut self, stream: i64, gpu: i64, mode: Mode) -> &mut Self {
        self.streams.insert(stream, Stream { gpu, mode, free: 0 });
        self
    }

    pub fn repeat(&mut self, times: usize, mut body: impl FnMut(&mut Self) -> &mut Self) -> &mut Self {
        for _ in 0..times {
            body(self);
        }
        self
    }

    pub fn on(&mut self, thread: i64) -> &mut Self {
        self.thread = thread;
        self
    }

    pub fn now(&self) -> i64 {
        self.clocks.get(&self.thread).copied().unwrap_or(START)
    }

    /// When the last kernel or graph is over.
    pub fn end(&self) -> i64 {
        self.kernels.iter().chain(&self.graphs).map(|work| work.end).max().unwrap()
    }

    pub fn end_s(&self) -> f64 {
        self.end() as f64 / 1e9
    }

    fn free(&mut self, stream: i64) -> &mut i64 {
        &mut self.streams.entry(stream).or_default().free
    }

    fn spend(&mut self, name: &str, length: i64) -> Event {
        let start = self.now();
        self.clocks.insert(self.thread, start + length);
        Event { lane: self.thread, name: name.into(), start, end: start + length, id: self.calls.len() as i64 + 1 }
    }

    pub fn compute(&mut self, length: i64) -> &mut Self {
        self.spend("", length);
        self
    }

    pub fn call(&mut self, name: &str, length: i64) -> &mut Self {
        let call = self.compute(BEFORE_CALL).spend(name, length);
        self.calls.push(call);
        self
    }

    /// Waits in an OS call until `time`, if that is still to come.
    pub fn wait(&mut self, name: &str, time: i64) -> &mut Self {
        if time > self.now() {
            let wait = self.spend(name, time - self.now());
            self.waits.push(wait);
        }
        self
    }

    pub fn range(&mut self, name: &str, body: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let opened = self.spend(name, 100);
        let end = body(self).now();
        self.ranges.push(Event { end, ..opened });
        self
    }

    fn enqueue(&mut self, stream: i64, name: &str, length: i64) -> Event {
        let target = *self.streams.entry(stream).or_default();
        let mut ready = self.now().max(target.free);
        for other in self.streams.values() {
            let modes = [target.mode, other.mode];
            if other.gpu == target.gpu && modes.contains(&Mode::Null) && modes.contains(&Mode::Blocking) {
                ready = ready.max(other.free);
            }
        }
        let start = ready + LAG;
        *self.free(stream) = start + length;
        Event { lane: stream, name: name.into(), start, end: start + length, id: self.calls.len() as i64 }
    }

    pub fn launch(&mut self, stream: i64, name: &str, length: i64) -> &mut Self {
        self.slow_launch(stream, name, length, LAUNCH)
    }

    pub fn slow_launch(&mut self, stream: i64, name: &str, length: i64, in_call: i64) -> &mut Self {
        let kernel = self.call("cudaLaunchKernel", in_call).enqueue(stream, name, length);
        self.kernels.push(kernel);
        self
    }

    /// A graph that the profiler saw as a whole.
    pub fn graph(&mut self, stream: i64, length: i64) -> &mut Self {
        let graph = self.call("cudaGraphLaunch", LAUNCH).enqueue(stream, "", length);
        self.graphs.push(graph);
        self
    }

    /// A graph that the profiler saw node by node.
    pub fn graph_nodes(&mut self, stream: i64, nodes: usize, length: i64) -> &mut Self {
        self.call("cudaGraphLaunch", LAUNCH);
        for _ in 0..nodes {
            let node = self.enqueue(stream, "node", length);
            self.kernels.push(node);
        }
        self
    }

    /// A pageable upload keeps its call until it is over.
    pub fn upload(&mut self, stream: i64, bytes: i64, length: i64, pageable: bool) -> &mut Self {
        let event = self.call("cudaMemcpyAsync", LAUNCH).enqueue(stream, "", length);
        if pageable {
            self.calls.last_mut().unwrap().end = self.spend("", event.end + US - self.now()).end;
        }
        self.transfers.push(Transfer { event, bytes, pageable, is_download: false });
        self
    }

    pub fn download(&mut self, stream: i64, bytes: i64, length: i64, pageable: bool) -> &mut Self {
        self.upload(stream, bytes, length, pageable).transfers.last_mut().unwrap().is_download = true;
        self
    }

    /// A launch that returns when its kernel is over.
    pub fn blocking_launch(&mut self, stream: i64, name: &str, length: i64) -> &mut Self {
        let end = *self.launch(stream, name, length).free(stream) + US;
        self.calls.last_mut().unwrap().end = end;
        self.compute(end - self.now())
    }

    /// Has the last kernel run until `end`.
    pub fn prolong(&mut self, end: i64) {
        let kernel = self.kernels.last_mut().unwrap();
        kernel.end = end;
        self.streams.entry(kernel.lane).or_default().free = end;
    }

    /// Has a stream wait for all that another has been given, by an event that the profiler does not name.
    pub fn wait_for(&mut self, stream: i64, other: i64) -> &mut Self {
        *self.free(stream) = self.streams[&other].free.max(*self.free(stream));
        self.call("cudaEventRecord", US).call("cudaStreamWaitEvent", US)
    }

    /// Notes which stream and CUDA event the last call named.
    fn naming(&mut self, stream: i64, event: i64) -> &mut Self {
        self.event_calls.push((Event { lane: stream, ..self.calls.last().unwrap().clone() }, event));
        self
    }

    pub fn record(&mut self, event: i64, stream: i64) -> &mut Self {
        let free = *self.free(stream);
        self.events.insert(event, free);
        self.call("cudaEventRecord", US).naming(stream, event)
    }

    pub fn wait_for_event(&mut self, stream: i64, event: i64) -> &mut Self {
        *self.free(stream) = self.events[&event].max(*self.free(stream));
        self.call("cudaStreamWaitEvent", US).naming(stream, event)
    }

    /// Has a stream wait for something that leaves no row.
    pub fn hold(&mut self, stream: i64, call: &str, length: i64) -> &mut Self {
        self.call(call, LAUNCH).enqueue(stream, "", length);
        self
    }

    /// Goes on with another thread, which sleeps until now.
    pub fn hand_to(&mut self, thread: i64) -> &mut Self {
        self.clocks.insert(thread, self.now() + 100 * US);
        self.on(thread)
    }

    /// A DLA task as cuDLA shows it: a range, two calls, and a hole in the stream.
    pub fn dla(&mut self, stream: i64, length: i64) -> &mut Self {
        self.range("cudlaSubmitTask", |run| run.call("cuStreamWriteValue32", US).call("cuStreamWaitValue32", US));
        self.enqueue(stream, "", length - 2 * LAG);
        self
    }

    /// A call that returns once `time` has come.
    fn call_until(&mut self, name: &str, time: i64) -> &mut Self {
        self.call(name, (time - self.now()).max(0) + SYNC)
    }

    pub fn sync_event(&mut self, event: i64) -> &mut Self {
        self.call_until("cudaEventSynchronize", self.events[&event]).naming(NO_STREAM, event)
    }

    /// Waits for the GPU of the last kernel.
    pub fn sync_device(&mut self) -> &mut Self {
        let gpu = self.streams[&self.kernels.last().unwrap().lane].gpu;
        let free = self.streams.values().filter(|stream| stream.gpu == gpu).map(|stream| stream.free).max();
        self.call_until("cudaDeviceSynchronize", free.unwrap())
    }

    pub fn sync(&mut self, stream: i64) -> &mut Self {
        let free = *self.free(stream);
        self.call_until("cudaStreamSynchronize", free);
        self.syncs.push(Event { lane: stream, ..self.calls.last().unwrap().clone() });
        self
    }

    /// Marks the start of the last call as CUPTI overhead: 1 is nvprof's compiler, and larger kinds its own cost.
    pub fn overhead(&mut self, kind: i64, length: i64) -> &mut Self {
        let call = self.calls.last().unwrap().clone();
        self.overheads.push(Event { id: kind, end: call.start + length, ..call });
        self
    }

    /// Applies `host` to the events of threads, and `device` to those of streams.
    pub fn map(&mut self, host: impl Fn(&mut Event), device: impl Fn(&mut Event)) {
        [&mut self.calls, &mut self.waits, &mut self.ranges, &mut self.overheads].into_iter().flatten().for_each(host);
        let transfers = self.transfers.iter_mut().map(|transfer| &mut transfer.event);
        let event_calls = self.event_calls.iter_mut().map(|(call, _)| call);
        let listed = [&mut self.kernels, &mut self.graphs, &mut self.syncs].into_iter().flatten();
        listed.chain(transfers).chain(event_calls).for_each(device);
    }
}
