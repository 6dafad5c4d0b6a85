//! Builds small traces whose answers are known, for unit tests. Threads run one statement after another, on GPUs
//! that keep CUDA's rules for streams and events and have room for all their kernels.

use crate::base::{Duration, Instant, Span, micros};
use crate::catalog::{Gpu, WaitKind};
use crate::trace::{
    Builder, Call, Captured, OpKind, Process, Shape, Stream, StreamId, StreamMode, Target, ThreadId, Trace, Wait,
};
use std::collections::BTreeMap;

/// What every call costs by itself.
pub const CALL: Duration = micros(6);
/// From when an operation is launched and free to start, to its start.
pub const LAG: Duration = micros(2);
pub const NULL_STREAM: u32 = 7;
const PROCESS: Process = Process { pid: 500, file: 0 };

struct StreamQueue {
    id: StreamId,
    gpu: u32,
    mode: StreamMode,
    /// When its work so far, and all that it was told to wait for, is over.
    free: Instant,
}

pub struct Program {
    pub trace: Builder,
    thread: ThreadId,
    clocks: BTreeMap<ThreadId, Instant>,
    queues: BTreeMap<u32, StreamQueue>,
    events: BTreeMap<u32, Instant>,
    /// The GPU that was last launched on.
    gpu: u32,
}

impl Program {
    /// Thread 1, with the default stream and the non-blocking streams 20 and 21 on GPU 0.
    pub fn new() -> Self {
        let mut trace = Builder::default();
        trace.captured = Captured::OS_CALLS;
        let thread = trace.thread(PROCESS, 1);
        let mut run =
            Self { trace, thread, clocks: BTreeMap::new(), queues: BTreeMap::new(), events: BTreeMap::new(), gpu: 0 };
        run.stream(NULL_STREAM, 0, StreamMode::Null);
        run.stream(20, 0, StreamMode::NonBlocking).stream(21, 0, StreamMode::NonBlocking);
        run
    }

    pub fn stream(&mut self, number: u32, gpu: u32, mode: StreamMode) -> &mut Self {
        let described = self.trace.platform.describe_gpu(Gpu { number: gpu, sms: 100, ..Gpu::default() });
        let id = self.trace.streams.intern(Stream { process: PROCESS, gpu: described, context: gpu, number });
        self.trace.stream_modes.insert((PROCESS, number), mode);
        self.queues.insert(number, StreamQueue { id, gpu, mode, free: Instant::ZERO });
        self
    }

    pub fn on(&mut self, tid: u64) -> &mut Self {
        self.thread = self.trace.thread(PROCESS, tid);
        self
    }

    pub fn now(&self) -> Instant {
        self.clocks.get(&self.thread).copied().unwrap_or_default()
    }

    /// When the last operation is over.
    pub fn end(&self) -> Instant {
        self.trace.ops.span.iter().map(|span| span.end).max().unwrap()
    }

    pub fn finish(self) -> Trace {
        self.trace.finish()
    }

    pub fn repeat(&mut self, times: usize, mut body: impl FnMut(&mut Self) -> &mut Self) -> &mut Self {
        for _ in 0..times {
            body(self);
        }
        self
    }

    pub fn compute(&mut self, length: Duration) -> &mut Self {
        self.clocks.insert(self.thread, self.now() + length);
        self
    }

    pub fn call(&mut self, name: &str, length: Duration) -> &mut Self {
        let span = Span::lasting(self.now(), length);
        let name = self.trace.name(name);
        let correlation = self.trace.calls.len() as u32 + 1;
        self.trace.calls.push(Call { span, thread: self.thread, name, correlation, stack: None });
        self.compute(length)
    }

    /// Waits in an OS call until `time`, if that is still to come.
    pub fn wait(&mut self, call: &str, time: Instant) -> &mut Self {
        let span = Span::new(self.now(), time);
        let name = self.trace.name(call);
        let kind = WaitKind::of_call(call).unwrap();
        if !span.is_empty() {
            self.trace.waits.push(Wait { span, thread: self.thread, name, kind, stack: None });
        }
        self.compute(span.len())
    }

    pub fn range(&mut self, label: &str, body: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.now();
        let name = self.trace.name(label);
        let end = body(self).now();
        self.trace.add_range(Span::new(start, end), self.thread, name);
        self
    }

    /// A kernel of one warp.
    pub fn launch(&mut self, stream: u32, name: &str, length: Duration) -> &mut Self {
        self.launch_blocks(stream, name, length, 1)
    }

    pub fn launch_blocks(&mut self, stream: u32, name: &str, length: Duration, blocks: u64) -> &mut Self {
        self.call("cudaLaunchKernel", CALL).enqueue(stream, OpKind::Kernel, Some(name), length, blocks)
    }

    /// A graph that the profiler saw as a whole.
    pub fn graph(&mut self, stream: u32, length: Duration) -> &mut Self {
        self.call("cudaGraphLaunch", CALL).enqueue(stream, OpKind::Graph, None, length, 0)
    }

    /// A graph that the profiler saw node by node.
    pub fn graph_nodes(&mut self, stream: u32, nodes: usize, length: Duration) -> &mut Self {
        self.call("cudaGraphLaunch", CALL)
            .repeat(nodes, |run| run.enqueue(stream, OpKind::Kernel, Some("node"), length, 1))
    }

    /// A download that returns when it is done.
    pub fn read_back(&mut self, stream: u32, length: Duration) -> &mut Self {
        self.call("cudaMemcpy", CALL).enqueue(stream, OpKind::Download, None, length, 0);
        let end = self.queues[&stream].free + CALL;
        self.trace.calls.span.last_mut().unwrap().end = end;
        self.compute(end - self.now())
    }

    fn enqueue(&mut self, stream: u32, kind: OpKind, name: Option<&str>, length: Duration, blocks: u64) -> &mut Self {
        let own = &self.queues[&stream];
        let excludes = |other: &&StreamQueue| {
            let modes = [own.mode, other.mode];
            other.gpu == own.gpu && modes.contains(&StreamMode::Null) && modes.contains(&StreamMode::Blocking)
        };
        let free = self.queues.values().filter(excludes).map(|other| other.free).fold(own.free, Instant::max);
        let span = Span::lasting(free.max(self.now()) + LAG, length);
        let id = own.id;
        self.gpu = own.gpu;
        self.queues.get_mut(&stream).unwrap().free = span.end;
        let name = name.map(|name| self.trace.name(name));
        let correlation = self.trace.calls.len() as u32;
        self.trace.add_op(
            span,
            id,
            (kind, name, Shape { blocks, threads_per_block: 32, ..Shape::default() }),
            correlation,
        );
        self
    }

    /// A call that returns once `time` has come, and names a stream or an event.
    fn call_until(&mut self, name: &str, time: Instant, stream: Option<u32>, event: Option<u32>) -> &mut Self {
        self.call(name, (time - self.now()).or_zero() + CALL);
        let target = Target { stream: stream.map(|stream| self.queues[&stream].id), event };
        let correlation = self.trace.calls.len() as u32;
        self.trace.targets.insert((PROCESS, correlation), target);
        self
    }

    pub fn sync(&mut self, stream: u32) -> &mut Self {
        self.call_until("cudaStreamSynchronize", self.queues[&stream].free, Some(stream), None)
    }

    pub fn sync_device(&mut self) -> &mut Self {
        let free = self.queues.values().filter(|queue| queue.gpu == self.gpu).map(|queue| queue.free).max().unwrap();
        self.call_until("cudaDeviceSynchronize", free, None, None)
    }

    pub fn record(&mut self, event: u32, stream: u32) -> &mut Self {
        self.events.insert(event, self.queues[&stream].free);
        self.call_until("cudaEventRecord", Instant::ZERO, Some(stream), Some(event))
    }

    pub fn sync_event(&mut self, event: u32) -> &mut Self {
        self.call_until("cudaEventSynchronize", self.events[&event], None, Some(event))
    }

    pub fn wait_for_event(&mut self, stream: u32, event: u32) -> &mut Self {
        let queue = self.queues.get_mut(&stream).unwrap();
        queue.free = queue.free.max(self.events[&event]);
        self.call_until("cudaStreamWaitEvent", Instant::ZERO, Some(stream), Some(event))
    }
}

/// The trace of a run that `program` makes.
pub fn trace_of(program: impl FnOnce(&mut Program) -> &mut Program) -> Trace {
    let mut run = Program::new();
    program(&mut run);
    run.finish()
}

/// When the last operation of such a run is over.
pub fn end_of(program: impl FnOnce(&mut Program) -> &mut Program) -> Instant {
    program(&mut Program::new()).end()
}
