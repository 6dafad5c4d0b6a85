//! What a CUDA call does, told from its name. Runtime and driver calls share the kinds.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CallKind {
    Launch,
    GraphLaunch,
    /// A copy that returns when it is done.
    Copy,
    CopyAsync,
    Memset,
    StreamSync,
    EventSync,
    DeviceSync,
    StreamQuery,
    EventQuery,
    EventRecord,
    StreamWaitEvent,
    /// Makes a stream wait for something outside the GPU: a value, a semaphore or a host function.
    StreamWaitOutside,
    Allocate,
    /// A free that waits for the device.
    Free,
    FreeAsync,
    Create,
    Destroy,
    Load,
    Unload,
    /// Look-ups and settings that cost next to nothing.
    Trivial,
    #[default]
    Other,
}

/// A call's name without the versions and the per-thread-stream suffix that profilers append.
pub fn plain_call_name(mut name: &str) -> &str {
    while let Some((stem, suffix)) = name.rsplit_once('_') {
        let is_version = suffix.strip_prefix('v').is_some_and(|digits| digits.parse::<u32>().is_ok());
        if !is_version && suffix != "ptsz" && suffix != "ptds" {
            break;
        }
        name = stem;
    }
    name
}

impl CallKind {
    pub fn of(name: &str) -> Self {
        let Some(verb) = name.strip_prefix("cuda").or_else(|| name.strip_prefix("cu")) else {
            return Self::Other;
        };
        let any = |prefixes: &[&str]| prefixes.iter().any(|prefix| verb.starts_with(prefix));
        let is_async = verb.contains("Async");
        match verb {
            "StreamSynchronize" => Self::StreamSync,
            "EventSynchronize" => Self::EventSync,
            "DeviceSynchronize" | "CtxSynchronize" | "ThreadSynchronize" => Self::DeviceSync,
            "StreamQuery" => Self::StreamQuery,
            "EventQuery" => Self::EventQuery,
            "StreamWaitEvent" => Self::StreamWaitEvent,
            "GraphLaunch" => Self::GraphLaunch,
            _ if any(&["EventRecord"]) => Self::EventRecord,
            _ if any(&["StreamWaitValue", "StreamBatchMemOp", "WaitExternal", "LaunchHost", "StreamAddCallback"]) => {
                Self::StreamWaitOutside
            }
            _ if any(&["Launch"]) => Self::Launch,
            _ if any(&["Memcpy"]) && is_async => Self::CopyAsync,
            _ if any(&["Memcpy"]) => Self::Copy,
            _ if any(&["Memset"]) => Self::Memset,
            _ if any(&["Malloc", "MemAlloc", "HostAlloc", "MemHostAlloc", "HostRegister", "MemHostRegister"])
                || any(&["MemCreate", "MemMap", "MemSetAccess", "ArrayCreate", "Array3DCreate"]) =>
            {
                Self::Allocate
            }
            _ if any(&["Free", "MemFree"]) && is_async || any(&["MemUnmap", "MemRelease"]) => Self::FreeAsync,
            _ if any(&["Free", "MemFree", "HostUnregister", "MemHostUnregister", "ArrayDestroy"]) => Self::Free,
            _ if any(&["StreamCreate", "CtxCreate", "DevicePrimaryCtxRetain", "GraphInstantiate"]) => Self::Create,
            _ if any(&["StreamDestroy", "CtxDestroy", "DevicePrimaryCtxRe", "DeviceReset", "GraphExecDestroy"]) => {
                Self::Destroy
            }
            _ if any(&["ModuleLoad", "LibraryLoad", "LinkAdd", "LinkComplete"]) => Self::Load,
            _ if any(&["ModuleUnload", "LibraryUnload"]) => Self::Unload,
            _ if verb.contains("Get")
                || any(&["Occupancy", "Peek", "SetDevice", "Setup", "Configure", "StreamIsCapturing", "FuncSet"])
                || any(&["CtxSetCurrent", "CtxPush", "CtxPop", "ThreadExchange", "EventElapsed"]) =>
            {
                Self::Trivial
            }
            _ => Self::Other,
        }
    }

    /// Waits for the GPU and does nothing else.
    pub fn is_sync(self) -> bool {
        matches!(self, Self::StreamSync | Self::EventSync | Self::DeviceSync)
    }

    pub fn is_query(self) -> bool {
        matches!(self, Self::StreamQuery | Self::EventQuery)
    }

    /// Returns only when some GPU work is done, whatever else it does.
    pub fn waits_for_gpu(self) -> bool {
        self.is_sync() || self == Self::Copy
    }

    pub fn manages_memory(self) -> bool {
        matches!(self, Self::Allocate | Self::Free | Self::FreeAsync)
    }

    /// Takes the driver's lock for long enough to hold up other threads.
    pub fn is_heavy(self) -> bool {
        self.manages_memory() || matches!(self, Self::Create | Self::Destroy | Self::Load | Self::Unload)
    }

    /// Hands work to the GPU and returns.
    pub fn is_launch(self) -> bool {
        matches!(self, Self::Launch | Self::GraphLaunch | Self::Memset | Self::CopyAsync)
    }
}
