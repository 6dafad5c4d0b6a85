//! The kinds of event that a trace holds.

use super::columns::{columns, id};
use super::{Name, Span};

id! {
    /// An entry of `Trace::threads`.
    ThreadId
}
id! {
    /// An entry of `Trace::streams`.
    StreamId
}
id! {
    /// An entry of `Trace::shapes`. The default is the shape that is not known.
    ShapeId
}

/// A process. Two files may use one pid for different processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process {
    pub pid: u32,
    pub file: u32,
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
    pub device: u32,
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

impl StreamMode {
    /// From CUPTI's stream flag, which both profilers store.
    pub fn from_flag(flag: i64) -> Option<Self> {
        [Self::Blocking, Self::NonBlocking, Self::Null].get(usize::try_from(flag - 1).ok()?).copied()
    }
}

/// What a GPU operation asks of the device.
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
    Memset,
    /// A CUDA graph, replayed as a whole.
    Graph,
    Dla,
}

impl OpKind {
    /// From CUPTI's copy kind, which both profilers store.
    pub fn from_copy_kind(kind: i64) -> Self {
        match kind {
            1 | 3 | 11 => Self::Upload,
            2 | 4 | 12 => Self::Download,
            _ => Self::DeviceCopy,
        }
    }

    /// A kernel, or a graph of them replayed whole.
    pub fn computes(self) -> bool {
        matches!(self, Self::Kernel | Self::Graph)
    }

    pub fn is_copy(self) -> bool {
        matches!(self, Self::Upload | Self::Download | Self::DeviceCopy)
    }

    /// The name of operations that have none of their own.
    pub fn label(self) -> &'static str {
        match self {
            Self::Kernel => "[kernel]",
            Self::Upload => "[copy to device]",
            Self::Download => "[copy to host]",
            Self::DeviceCopy => "[copy on device]",
            Self::Memset => "[memset]",
            Self::Graph => "[graph replay]",
            Self::Dla => "[DLA task]",
        }
    }
}

/// What a thread was doing in the operating system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WaitKind {
    /// A mutex or a reader-writer lock.
    Lock,
    /// A semaphore, condition variable, futex or barrier: what it means depends on who ends it.
    Signal,
    Join,
    Sleep,
    Input,
    /// Python's interpreter lock.
    Gil,
    /// Blocked in the scheduler, in no known call.
    #[default]
    OffCpu,
    /// No wait: a call that may end another thread's.
    Wake,
}

impl WaitKind {
    /// The kind of a C library call, or `None` for calls that neither wait nor wake.
    pub fn of_call(name: &str) -> Option<Self> {
        let name = name.trim_start_matches('_').trim_end_matches("64");
        let any = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        Some(match name {
            _ if name.contains("try") || name.contains("unlock") => return None,
            _ if any(&["pthread_cond_signal", "pthread_cond_broadcast", "sem_post", "write", "send", "mq_send"]) => {
                Self::Wake
            }
            _ if any(&["pthread_mutex", "pthread_rwlock", "pthread_spin", "mtx_", "mutex_", "flock", "lockf"]) => {
                Self::Lock
            }
            _ if any(&["pthread_cond", "pthread_barrier", "sem_", "semop", "semtimedop", "futex", "cnd_"]) => {
                Self::Signal
            }
            _ if name.contains("join") => Self::Join,
            _ if name.contains("sleep") || name == "pause" => Self::Sleep,
            _ if any(&["read", "pread", "fread", "fgets", "getc", "getline", "getdelim", "recv", "accept", "mq_"])
                || any(&["poll", "ppoll", "epoll", "select", "pselect", "msgrcv", "wait", "sigwait", "ioctl"]) =>
            {
                Self::Input
            }
            _ => return None,
        })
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

columns! {
    /// A CUDA runtime or driver call.
    Calls of Call {
        thread: ThreadId,
        name: Name,
        /// Ties the call to its GPU work within its process; 0 for none.
        correlation: u32,
    }
}

columns! {
    /// Work on a GPU or DLA.
    Ops of Op {
        stream: StreamId,
        kind: OpKind,
        name: Name,
        shape: ShapeId,
        correlation: u32,
    }
}

columns! {
    /// A wait of the program's own, or a call that ends one.
    Waits of Wait {
        thread: ThreadId,
        name: Name,
        kind: WaitKind,
    }
}

columns! {
    /// An NVTX range, or a stretch of the user's own timestamps.
    Ranges of Range {
        thread: ThreadId,
        name: Name,
        /// From the user's own timestamps.
        own: bool,
    }
}

columns! {
    /// A CPU sample, with the innermost function that has a name.
    Samples of Sample {
        thread: ThreadId,
        name: Name,
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Overhead {
    pub span: Span,
    /// `None` when it is recorded for a whole process.
    pub thread: Option<ThreadId>,
    pub kind: OverheadKind,
}

/// The stream and event that a sync, event record or event wait names.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target {
    pub stream: Option<StreamId>,
    pub event: Option<u32>,
}
