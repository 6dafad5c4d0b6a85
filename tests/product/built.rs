//! Constructed runs, whose answers are known because the test wrote them. None of this was recorded.

use std::collections::BTreeMap;

pub const US: i64 = 1_000;
pub const MS: i64 = 1_000_000;
pub const LAUNCH: i64 = 6 * US;
/// From the end of a launch, or of the operation before, to an operation's start.
const LAG: i64 = 2 * US;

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

/// Threads that run one statement after another, on a GPU with room for all their kernels.
#[derive(Clone, Default)]
pub struct Run {
    pub calls: Vec<Event>,
    pub kernels: Vec<Event>,
    pub transfers: Vec<Transfer>,
    /// The lane is the stream, and the id that of the call.
    pub syncs: Vec<Event>,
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
    free: BTreeMap<i64, i64>,
}

impl Run {
    pub fn new() -> Self {
        Self { capability: (8, 0), grid: (2, 128), pid: 500, thread: 501, ..Self::default() }
    }

    pub fn on(&mut self, thread: i64) -> &mut Self {
        self.thread = thread;
        self
    }

    pub fn now(&self) -> i64 {
        self.clocks.get(&self.thread).copied().unwrap_or(MS)
    }

    /// When the last kernel is over, in seconds.
    pub fn end_s(&self) -> f64 {
        self.kernels.iter().map(|kernel| kernel.end).max().unwrap() as f64 / 1e9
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
        let call = self.compute(US).spend(name, length);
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
        let start = self.now().max(self.free.get(&stream).copied().unwrap_or(0)) + LAG;
        self.free.insert(stream, start + length);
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
        let end = self.launch(stream, name, length).free[&stream] + US;
        self.calls.last_mut().unwrap().end = end;
        self.compute(end - self.now())
    }

    /// Has the last kernel run until `end`.
    pub fn prolong(&mut self, end: i64) {
        let kernel = self.kernels.last_mut().unwrap();
        kernel.end = end;
        self.free.insert(kernel.lane, end);
    }

    /// Has a stream wait for all that another has been given.
    pub fn wait_for(&mut self, stream: i64, other: i64) -> &mut Self {
        let free = self.free[&other].max(self.free.get(&stream).copied().unwrap_or(0));
        self.free.insert(stream, free);
        self.call("cudaEventRecord", US).call("cudaStreamWaitEvent", US)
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

    pub fn sync(&mut self, stream: i64) -> &mut Self {
        self.call("cudaStreamSynchronize", (self.free[&stream] - self.now()).max(0) + 3 * US);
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
        self.kernels.iter_mut().chain(&mut self.syncs).chain(transfers).for_each(device);
    }
}
