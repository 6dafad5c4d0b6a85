//! The model that every reader fills: events in columns, typed ids, interned names and stacks, one clock,
//! and a record of what was captured.

mod aliases;
mod benchmark;
mod board;
mod builder;
mod captured;
mod events;
mod job;
mod names;
mod platform;
mod secrets;
mod stacks;
mod summary;
mod tables;
mod thread_names;
mod totals;

pub use aliases::Aliases;
pub use benchmark::{Engine, Inference, InferenceTimes};
pub use board::{BoardLog, BoardSample, KernelCheck};
pub use builder::Builder;
pub use captured::Captured;
pub use events::{
    Call, CallId, Calls, FailedCall, Op, OpId, OpKind, Ops, Overhead, OverheadKind, Process, Product, Range, RangeId,
    Sample, SampleId, Scope, Shape, ShapeId, StackSamples, Stream, StreamId, StreamMode, Target, Thread, ThreadId,
    ThreadState, Wait, WaitId, Waits,
};
pub use job::{Host, Message, Pattern, checksum};
pub use names::{Name, Names};
pub use platform::{GpuId, Platform, Recorder, cuda_version, version};
pub use secrets::user_in;
pub use stacks::{Frame, FrameId, FrameKind, StackId, Stacks};
pub use summary::{SummaryKind, SummaryRow, TableTotal};
pub use tables::{TableEntry, Tables, WorkKind, by_name, sort_by_cost};
pub use thread_names::{CUDA_THREAD, MAIN_THREAD, NSYS_SAMPLER};
pub use totals::Totals;

use crate::base::{Column, Duration, Id, Ids, Registry, Span, words};
use crate::catalog::{CallKind, Gpu, Jetson, LONGEST_SHOWN_NAME};
use events::{FailedCalls, Products, Ranges, Scopes};
use job::Job;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use summary::TableTotals;
use thread_names::ThreadName;

/// What the clocks outside a trace read at its time zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// Since 1970, in UTC.
    pub epoch: Option<Duration>,
    /// Since 1970, as the machine's local time.
    pub local: Option<Duration>,
    /// `CLOCK_MONOTONIC`.
    pub monotonic: Option<Duration>,
}

/// One run, as a [`Builder`] finishes it: the rows of each table are sorted by thread or stream, then by start.
#[derive(Debug, Default)]
pub struct Trace {
    pub names: Names,
    pub stacks: Stacks,
    pub threads: Registry<ThreadId, Thread>,
    pub thread_names: FxHashMap<ThreadId, ThreadName>,
    /// Each sampled thread's `pthread_t`, until its part is joined: nvprof knows a thread only by that.
    pub thread_handles: FxHashMap<ThreadId, u64>,
    pub streams: Registry<StreamId, Stream>,
    pub shapes: Registry<ShapeId, Shape>,
    /// By the process and number of the stream.
    pub stream_modes: FxHashMap<(Process, u32), StreamMode>,
    pub job: Job,
    pub calls: Calls,
    /// Steps that the profiler logged as no call: stream queries, and its own start.
    pub unlisted: Calls,
    pub failed_calls: FailedCalls,
    pub ops: Ops,
    pub waits: Waits,
    pub ranges: Ranges,
    /// Of native code, while it ran.
    pub samples: StackSamples,
    /// Of Python's threads, whether they ran or not.
    pub python_samples: StackSamples,
    pub scopes: Scopes,
    pub products: Products,
    /// By start.
    pub overheads: Vec<Overhead>,
    /// By the process and correlation id of the call.
    pub targets: FxHashMap<(Process, u32), Target>,
    /// The kernels that the user launches to mark iterations.
    pub markers: Vec<Name>,
    /// The label that the user chose as the iteration.
    pub iteration_label: Option<Name>,
    /// Where a log holds several series, which lie end to end: how long the first lasts.
    pub first_series: Option<Duration>,
    /// In a retimed trace, whose times no longer show it: the thread that each one takes turns with, or itself.
    pub leaders: Option<Column<ThreadId, ThreadId>>,
    pub board: BoardLog,
    pub summary: Vec<SummaryRow>,
    pub table_totals: TableTotals,
    pub inferences: Vec<Inference>,
    /// From a benchmark's log, which has no record of each inference.
    pub benchmark: Option<InferenceTimes>,
    pub engine: Option<Engine>,
    pub kernel_check: Option<KernelCheck>,
    pub platform: Platform,
    pub clock: Clock,
    pub captured: Captured,
    /// That of a recorded program that failed, as a shell gives it.
    pub exit_status: Option<u8>,
    /// Rows that were bad or lost, counted under what was wrong with them.
    pub damage: BTreeMap<&'static str, usize>,
    /// The profiler's own account of what went wrong, the gravest first. Sound captures have some too.
    pub complaints: Vec<String>,
    /// What the user must know about how the input was read.
    pub warnings: Vec<String>,
    /// How inputs were put on one clock, and other facts of the reading.
    pub remarks: Vec<String>,
}

impl Trace {
    pub fn has(&self, captured: Captured) -> bool {
        self.captured.contains(captured)
    }

    pub fn op_shape(&self, op: OpId) -> Shape {
        self.shapes[self.ops.shape[op]]
    }

    /// What some copies moved in all.
    pub fn bytes_of(&self, ops: impl IntoIterator<Item = OpId>) -> u64 {
        ops.into_iter().fold(0, |all, op| all.saturating_add(self.op_shape(op).bytes))
    }

    pub fn op_stream(&self, op: OpId) -> Stream {
        self.streams[self.ops.stream[op]]
    }

    /// The operations that count in the totals.
    pub fn counted_ops(&self) -> impl Iterator<Item = Op> {
        let are_counters = self.has(Captured::MIGRATION_COUNTERS);
        self.ops.iter().filter(move |op| !are_counters || op.kind != OpKind::Migration)
    }

    pub fn ops_on(&self, stream: StreamId) -> Ids<OpId> {
        Ids::holding(&self.ops.stream, stream)
    }

    /// The operation before `op` on its stream.
    pub fn op_before(&self, op: OpId) -> Option<OpId> {
        let before = op.preceding()?;
        if self.ops.stream[before] == self.ops.stream[op] { Some(before) } else { None }
    }

    pub fn calls_of(&self, thread: ThreadId) -> Ids<CallId> {
        Ids::holding(&self.calls.thread, thread)
    }

    pub fn waits_of(&self, thread: ThreadId) -> Ids<WaitId> {
        Ids::holding(&self.waits.thread, thread)
    }

    pub fn ranges_of(&self, thread: ThreadId) -> Ids<RangeId> {
        Ids::holding(&self.ranges.thread, thread)
    }

    /// The ranges of a thread that touch `span`, the innermost first.
    pub fn ranges_around(&self, thread: ThreadId, span: Span) -> impl Iterator<Item = Range> {
        let own = self.ranges_of(thread);
        let mut next = own.partition_point(|range| self.ranges.span[range].start <= span.end).preceding();
        std::iter::from_fn(move || {
            while let Some(id) = next
                && own.contains(id)
            {
                let range = self.ranges.get(id);
                if range.span.end >= span.start {
                    next = id.preceding();
                    return Some(range);
                }
                // Every range between this one and its parent ends sooner still.
                next = range.parent;
            }
            None
        })
    }

    pub fn stream_mode(&self, stream: StreamId) -> Option<StreamMode> {
        let stream = self.streams[stream];
        self.stream_modes.get(&(stream.process, stream.number)).copied()
    }

    /// The GPU of the first stream that did any work, or else the first that is known.
    pub fn main_gpu(&self) -> Option<&Gpu> {
        match self.ops.stream.first() {
            Some(stream) => Some(&self.platform.gpus[self.streams[*stream].gpu]),
            None => self.platform.gpus.iter().min_by_key(|gpu| gpu.number),
        }
    }

    /// That of the main GPU, or of the board whose log came with the run.
    pub fn capability(&self) -> Option<(u32, u32)> {
        let of_gpu = self.main_gpu().map(|gpu| gpu.capability).filter(|(major, _)| *major > 0);
        of_gpu.or(self.platform.logged_jetson.map(Jetson::capability))
    }

    pub fn summary_of(&self, kind: SummaryKind) -> impl Iterator<Item = &SummaryRow> + Clone {
        self.summary.iter().filter(move |row| row.kind == kind)
    }

    pub fn process_of(&self, thread: ThreadId) -> Process {
        self.threads[thread].process
    }

    /// A name as it was recorded, for rules to read. Never show it: `--anonymize` does not reach it.
    pub fn recorded(&self, name: Name) -> &str {
        self.names.recorded(name)
    }

    /// A name as it may be shown.
    pub fn shown(&self, name: Name) -> &str {
        self.names.shown(name)
    }

    /// A kernel's or function's name as people say it.
    pub fn short(&self, name: Name) -> String {
        words::cut_middle(&self.names.short(name), LONGEST_SHOWN_NAME)
    }

    /// The kind of call that each name stands for.
    pub fn call_kinds(&self) -> Column<Name, CallKind> {
        self.names.iter().map(|(_, text)| CallKind::of(text)).collect()
    }

    /// There is a call, an operation or a range.
    pub fn has_events(&self) -> bool {
        !(self.calls.is_empty() && self.ops.is_empty() && self.ranges.is_empty())
    }

    /// There are events or samples to lay along a clock.
    pub fn has_timeline(&self) -> bool {
        self.has_events() || !self.python_samples.is_empty() || !self.board.samples.is_empty()
    }

    /// The board's samples belong on the timeline: they are on its clock, or are all that it has.
    pub fn shows_board(&self) -> bool {
        self.board.tied || !self.has_events()
    }

    /// From the first call, operation or range to the last. With none, from the first scope or Python sample.
    pub fn extent(&self) -> Option<Span> {
        let events = self.calls.span.iter().chain(&self.ops.span).chain(&self.ranges.span).copied().reduce(Span::hull);
        events.or_else(|| self.scopes.span.iter().chain(&self.python_samples.span).copied().reduce(Span::hull))
    }
}
