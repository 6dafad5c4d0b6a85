//! The kinds of event that a trace holds, and the threads and streams that they lie on.

use super::{GpuId, Name, StackId};
use crate::base::columns::columns;
use crate::base::{Id, Ids, Instant, Span, id};
use crate::catalog::{Status, WaitKind};

id! { ThreadId }
id! { StreamId }
id! { ShapeId }

/// A process. Two files may use one pid for different processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process {
    pub pid: u32,
    /// The number of the input file that the process comes from.
    pub file: u32,
}

impl Process {
    /// A process of the file that is being read.
    pub fn new(pid: u32) -> Self {
        Self { pid, file: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub process: Process,
    pub tid: u64,
    /// What the user's own timestamps call a thread that has no number.
    pub label: Option<Name>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stream {
    pub process: Process,
    /// The GPU itself, whatever ordinal the process knows it by.
    pub gpu: GpuId,
    pub context: u32,
    pub number: u32,
}

/// How a stream relates to the legacy default stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamMode {
    Blocking,
    NonBlocking,
    Null,
}

/// A kernel's launch configuration, or the size of a copy or memset. Zero stands for a figure that is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub blocks: u64,
    pub threads_per_block: u32,
    pub registers: u32,
    pub shared_bytes: u32,
    /// The size of a copy or memset.
    pub bytes: u64,
    /// The host side of a copy is pageable memory.
    pub pageable: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OpKind {
    #[default]
    Kernel,
    Upload,
    Download,
    DeviceCopy,
    /// Pages of managed memory that the driver moves on a fault, outside any stream.
    Migration,
    Memset,
    /// A CUDA graph, replayed as a whole.
    Graph,
    Dla,
}

impl OpKind {
    /// Whether the operation is a kernel, or a graph that was recorded whole.
    pub fn computes(self) -> bool {
        matches!(self, Self::Kernel | Self::Graph)
    }

    pub fn is_copy(self) -> bool {
        matches!(self, Self::Upload | Self::Download | Self::DeviceCopy | Self::Migration)
    }

    /// Whether the operation is a copy between the host and the device.
    pub fn is_transfer(self) -> bool {
        matches!(self, Self::Upload | Self::Download)
    }

    /// The name of operations that have none of their own.
    pub fn label(self) -> &'static str {
        match self {
            Self::Kernel => "[kernel]",
            Self::Upload => "[copy to device]",
            Self::Download => "[copy to host]",
            Self::DeviceCopy => "[copy on device]",
            Self::Migration => "[page migration]",
            Self::Memset => "[memset]",
            Self::Graph => "[graph replay]",
            Self::Dla => "[DLA task]",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OverheadKind {
    #[default]
    Profiler,
    /// The driver's compiler ran for this long.
    Compiler,
    /// The driver loaded its compiler; how long it ran is not recorded.
    CompilerLoaded,
    /// A launch found the command buffer full.
    QueueFull,
}

/// What a thread was doing when it was sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ThreadState {
    #[default]
    Running,
    /// The thread held Python's interpreter lock, or was running in a recording that does not show the lock.
    Holding,
    /// The thread waited for Python's interpreter lock.
    Contending,
    Waiting,
}

impl ThreadState {
    pub fn is_running(self) -> bool {
        matches!(self, Self::Running | Self::Holding)
    }
}

columns! {
    /// A CUDA runtime or driver call.
    Calls of Call by CallId {
        thread: ThreadId,
        name: Name,
        /// Ties the call to its GPU work within its process; 0 for none.
        correlation: u32,
        stack: Option<StackId>,
    }
}

columns! {
    /// A CUDA call that did not return success. Each also has a row in `Calls`.
    FailedCalls of FailedCall by FailedCallId {
        thread: ThreadId,
        name: Name,
        status: Status,
    }
}

columns! {
    /// Work on a GPU or DLA.
    Ops of Op by OpId {
        stream: StreamId,
        kind: OpKind,
        name: Name,
        shape: ShapeId,
        correlation: u32,
    }
}

columns! {
    /// A thread's wait outside CUDA, such as for a lock or for input, or a call that may end such a wait.
    Waits of Wait by WaitId {
        thread: ThreadId,
        name: Name,
        kind: WaitKind,
        stack: Option<StackId>,
    }
}

columns! {
    /// An NVTX range, or a stretch of the user's own timestamps.
    Ranges of Range by RangeId {
        thread: ThreadId,
        name: Name,
        /// The range comes from the user's own timestamps, not from NVTX.
        user_timed: bool,
        /// The innermost range on the same thread that encloses this one. The builder fills it in.
        parent: Option<RangeId>,
    }
}

columns! {
    /// A thread's stack at one moment.
    StackSamples of Sample by SampleId {
        thread: ThreadId,
        stack: StackId,
        state: ThreadState,
    }
}

impl StackSamples {
    pub fn of(&self, thread: ThreadId) -> Ids<SampleId> {
        Ids::holding(&self.thread, thread)
    }

    /// The samples of a thread that were taken in `span`.
    pub fn within(&self, thread: ThreadId, span: Span) -> Ids<SampleId> {
        self.of(thread).narrowed(|id| self.span[id].start < span.start, |id| self.span[id].start >= span.end)
    }
}

columns! {
    /// One call of a function, module or operator, from a profiler that times each call. A thread's scopes nest.
    Scopes of Scope by ScopeId {
        thread: ThreadId,
        stack: StackId,
        /// The innermost scope on the same thread that encloses this one. The builder fills it in.
        parent: Option<ScopeId>,
    }
}

impl Scopes {
    /// The stack that a thread had at a moment.
    pub fn stack_at(&self, thread: ThreadId, time: Instant) -> Option<StackId> {
        let on_thread = Ids::holding(&self.thread, thread);
        let last = on_thread.partition_point(|scope| self.span[scope].start <= time).preceding();
        let mut outwards =
            std::iter::successors(last.filter(|scope| on_thread.contains(*scope)), |scope| self.parent[*scope]);
        outwards.find(|scope| self.span[*scope].end > time).map(|scope| self.stack[scope])
    }
}

columns! {
    /// One call of a matrix-product or convolution operator whose tensor shapes were recorded. Such calls never nest.
    Products of Product by ProductId {
        thread: ThreadId,
        flops: f64,
    }
}

impl Products {
    /// The product or convolution that a thread was in at a moment.
    pub fn at(&self, thread: ThreadId, time: Instant) -> Option<ProductId> {
        let on_thread = Ids::holding(&self.thread, thread);
        let last = on_thread.partition_point(|product| self.span[product].start <= time).preceding()?;
        if on_thread.contains(last) && self.span[last].contains(time) { Some(last) } else { None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Overhead {
    pub span: Span,
    /// The thread that was held up, or `None` if the overhead is recorded for a whole process.
    pub thread: Option<ThreadId>,
    pub kind: OverheadKind,
}

/// The stream and event that a sync, event record or event wait names.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target {
    pub stream: Option<StreamId>,
    pub event: Option<u32>,
}
