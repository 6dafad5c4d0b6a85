//! The model that every reader fills: events in columns, typed ids, interned names, one clock,
//! and a record of what was not captured.

mod anonymize;
mod call_kind;
pub mod columns;
mod events;
mod figures;
mod merge;
mod names;
mod platform;
mod secrets;
mod settle;
mod time;
pub mod words;

pub use call_kind::{CallKind, plain_call_name};
pub use columns::{Lists, NONE, partition_near, row, rows_of};
pub use events::*;
pub use figures::*;
pub use names::{Name, Names, printable, shorten};
pub use platform::*;
pub use time::*;

use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Deref;

/// A list that holds each value once.
#[derive(Debug, Default)]
pub struct Registry<T> {
    values: Vec<T>,
    ids: FxHashMap<T, u32>,
}

impl<T: Copy + Eq + Hash> Registry<T> {
    fn intern(&mut self, value: T) -> u32 {
        *self.ids.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

impl<T> Deref for Registry<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

/// What the clocks outside a trace read at its time zero, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// Since 1970, in UTC.
    pub epoch: Option<Nanos>,
    /// Since 1970, as the machine's local time.
    pub local: Option<Nanos>,
    /// `CLOCK_MONOTONIC`.
    pub monotonic: Option<Nanos>,
}

/// What the recording was set to capture. A kind of event that is absent here is unknown, not zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Captured {
    pub os_calls: bool,
    pub scheduler: bool,
    /// The file ends early, so rows of any kind may be missing.
    pub cut_off: bool,
    /// The profiler ran kernels one at a time.
    pub serialised_kernels: bool,
    /// The user's timestamps give lengths only, and were laid end to end.
    pub lengths_only: bool,
}

/// One run. Once [`Trace::settle`] has run, the rows of each table are sorted by thread or stream, then by start.
#[derive(Debug, Default)]
pub struct Trace {
    pub names: Names,
    pub threads: Registry<Thread>,
    pub streams: Registry<Stream>,
    shapes: Registry<Shape>,
    pub stream_modes: FxHashMap<(Process, u32), StreamMode>,
    pub calls: Calls,
    /// Stream queries that the profiler left out of its calls, and logged only as synchronization.
    pub polls: Calls,
    pub ops: Ops,
    pub waits: Waits,
    pub ranges: Ranges,
    pub samples: Samples,
    pub overheads: Vec<Overhead>,
    /// By the process and correlation id of the call.
    pub targets: FxHashMap<(Process, u32), Target>,
    /// The kernels that the user launches to mark iterations.
    pub markers: Vec<Name>,
    pub board: Board,
    pub summary: Vec<SummaryRow>,
    pub inferences: Vec<Inference>,
    pub platform: Platform,
    pub clock: Clock,
    pub captured: Captured,
    /// Rows and lines that were bad or lost, counted under what was wrong with them.
    pub damage: BTreeMap<&'static str, usize>,
    /// What the user must know about how the input was read.
    pub warnings: Vec<String>,
    /// How inputs were put on one clock, and other facts of the reading.
    pub remarks: Vec<String>,
}

impl Trace {
    pub fn new(source: Source) -> Self {
        let mut trace = Self::default();
        trace.platform.sources.insert(source);
        trace
    }

    pub fn thread_id(&mut self, pid: u32, tid: u64) -> ThreadId {
        self.add_thread(Thread { process: Process { pid, file: 0 }, tid, label: None })
    }

    /// The thread that a text input calls `label`, which may be its number.
    pub fn labelled_thread(&mut self, label: &str) -> ThreadId {
        match label.parse() {
            Ok(tid) => self.thread_id(0, tid),
            Err(_) => {
                let label = Some(self.names.intern(label));
                self.add_thread(Thread { label, ..Thread::default() })
            }
        }
    }

    /// Lays one of the user's lengths, which has no start, after the last.
    pub fn add_length(&mut self, thread: &str, label: &str, length: Nanos) {
        let start = self.ranges.span.last().map_or(0, |last| last.end);
        let (thread, name) = (self.labelled_thread(thread), self.names.intern(label));
        self.ranges.push(Range { span: Span::new(start, start.saturating_add(length)), thread, name, own: true });
        self.captured.lengths_only = true;
    }

    pub fn add_thread(&mut self, thread: Thread) -> ThreadId {
        ThreadId(self.threads.intern(thread))
    }

    pub fn add_stream(&mut self, stream: Stream) -> StreamId {
        StreamId(self.streams.intern(stream))
    }

    pub fn add_shape(&mut self, shape: Shape) -> ShapeId {
        ShapeId(self.shapes.intern(shape) + 1)
    }

    pub fn shape(&self, id: ShapeId) -> Shape {
        id.index().checked_sub(1).map(|index| self.shapes[index]).unwrap_or_default()
    }

    pub fn op_shape(&self, op: usize) -> Shape {
        self.shape(self.ops.shape[op])
    }

    pub fn op_stream(&self, op: usize) -> Stream {
        self.streams[self.ops.stream[op].index()]
    }

    pub fn stream_mode(&self, stream: StreamId) -> Option<StreamMode> {
        let stream = self.streams[stream.index()];
        self.stream_modes.get(&(stream.process, stream.number)).copied()
    }

    pub fn process_of(&self, thread: ThreadId) -> Process {
        self.threads[thread.index()].process
    }

    pub fn text(&self, name: Name) -> &str {
        self.names.text(name)
    }

    /// A kernel's or function's name as people say it.
    pub fn short(&self, name: Name) -> String {
        words::cut(&shorten(self.text(name)), 60)
    }

    /// A thread's number, or the user's word for it.
    pub fn thread_label(&self, thread: ThreadId) -> String {
        let thread = self.threads[thread.index()];
        thread.label.map_or_else(|| thread.tid.to_string(), |label| words::cut(self.text(label), 30))
    }

    /// The kind of call that each name stands for, by the name's index.
    pub fn call_kinds(&self) -> Vec<CallKind> {
        self.names.iter().map(|(_, text)| CallKind::of(text)).collect()
    }

    pub fn count_damage(&mut self, what: &'static str, rows: usize) {
        if rows > 0 {
            *self.damage.entry(what).or_default() += rows;
        }
    }

    /// There is a call, an operation or a range.
    pub fn has_events(&self) -> bool {
        !(self.calls.is_empty() && self.ops.is_empty() && self.ranges.is_empty())
    }

    /// There are events or board samples to lay along a clock.
    pub fn has_timeline(&self) -> bool {
        self.has_events() || !self.board.samples.is_empty()
    }

    /// The board's samples belong on the timeline: they are on its clock, or are all that it has.
    pub fn shows_board(&self) -> bool {
        self.board.tied || !self.has_events()
    }

    /// From the first call, operation or range to the last.
    pub fn extent(&self) -> Option<Span> {
        self.calls.span.iter().chain(&self.ops.span).chain(&self.ranges.span).copied().reduce(Span::hull)
    }
}
