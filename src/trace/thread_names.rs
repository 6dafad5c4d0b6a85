//! What threads are called: by the names that they were given, or else by what they run.

use super::{Builder, Name, StackId, ThreadId, Trace};
use crate::base::words;
use crate::catalog::{Owner, shorten};
use rustc_hash::FxHashMap;

pub const MAIN_THREAD: &str = "main";
/// The thread that the driver starts with a process's first context.
pub const CUDA_THREAD: &str = "cuda-EvtHandlr";
/// The thread in which nsys samples Python. It is there only for a version of Python that this nsys supports.
pub const NSYS_SAMPLER: &str = "NSys PySampling";
/// The most characters of a label that a sentence has room for.
const LONGEST_LABEL: usize = 30;
/// Most native samples have no callers.
const STACKS_TRIED: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct ThreadName {
    pub name: Name,
    /// Another thread has the same one.
    pub(super) is_shared: bool,
}

impl Builder {
    pub fn name_thread(&mut self, thread: ThreadId, text: &str) {
        let name = self.name(text);
        self.thread_names.insert(thread, ThreadName { name, is_shared: false });
    }
}

impl Trace {
    pub fn is_main_thread(&self, thread: ThreadId) -> bool {
        let thread = self.threads[thread];
        thread.process.pid != 0 && thread.tid == u64::from(thread.process.pid)
    }

    /// A thread's name, or the user's word for it, or its number.
    pub fn thread_label(&self, thread: ThreadId) -> String {
        match self.job.rank_among_others(self.process_of(thread)) {
            Some(rank) => format!("{} of rank {rank}", self.thread_label_in_process(thread)),
            None => self.thread_label_in_process(thread),
        }
    }

    /// The same, where its rank is said beside it.
    pub fn thread_label_in_process(&self, thread: ThreadId) -> String {
        let own = self.threads[thread];
        let shown = |name| words::cut(&shorten(self.shown(name)), LONGEST_LABEL);
        match (own.label, self.thread_names.get(&thread)) {
            (Some(label), _) => words::cut(self.shown(label), LONGEST_LABEL),
            (None, Some(named)) if named.is_shared => format!("{} {}", shown(named.name), own.tid),
            (None, Some(named)) => shown(named.name),
            (None, None) => own.tid.to_string(),
        }
    }

    /// "the main thread", "thread decoder" or "thread 4312".
    pub fn thread_in_words(&self, thread: ThreadId) -> String {
        let label = self.thread_label(thread);
        if self.thread_label_in_process(thread) == MAIN_THREAD {
            label.replacen(MAIN_THREAD, "the main thread", 1)
        } else {
            format!("thread {label}")
        }
    }
}

/// Drops the names that say nothing, and finds some for the threads that then have none.
pub(super) fn settle(trace: &mut Trace) {
    let given = std::mem::take(&mut trace.thread_names);
    // A thread inherits its name from the one that started it.
    let mains = given.iter().filter(|(thread, _)| trace.is_main_thread(**thread));
    let inherited: Vec<Name> = mains.map(|(_, named)| named.name).collect();
    let main = trace.names.intern(MAIN_THREAD);
    let entries = entry_points(trace);
    let mut names = Vec::new();
    for thread in trace.threads.ids() {
        let is_own = |name: &Name| !inherited.contains(name) && !is_generic(trace.recorded(*name));
        let own = given.get(&thread).map(|named| named.name).filter(is_own);
        let name = if trace.is_main_thread(thread) { Some(main) } else { own.or(entries.get(&thread).copied()) };
        names.extend(name.map(|name| (thread, name)));
    }
    // Threads of different ranks are told apart by those.
    let rank_of = |trace: &Trace, thread: ThreadId| trace.job.rank_among_others(trace.process_of(thread));
    let mut uses: FxHashMap<(Name, Option<u32>), usize> = FxHashMap::default();
    for (thread, name) in names.iter().filter(|(thread, _)| is_at_work(trace, *thread)) {
        *uses.entry((*name, rank_of(trace, *thread))).or_default() += 1;
    }
    for (thread, name) in names {
        let others =
            uses.get(&(name, rank_of(trace, thread))).map_or(0, |count| count - usize::from(is_at_work(trace, thread)));
        trace.thread_names.insert(thread, ThreadName { name, is_shared: others > 0 });
    }
}

/// What Python and the profilers call a thread that the program did not name.
fn is_generic(name: &str) -> bool {
    ["python", "Thread-", "Dummy-", "program", "pt_main_thread"].iter().any(|start| name.starts_with(start))
}

/// Only such a thread is ever mentioned.
fn is_at_work(trace: &Trace, thread: ThreadId) -> bool {
    let has_calls = !trace.calls_of(thread).is_empty();
    has_calls || !trace.ranges_of(thread).is_empty() || !trace.python_samples.of(thread).is_empty()
}

/// The outermost function of the program's own in each thread's stacks.
fn entry_points(trace: &Trace) -> FxHashMap<ThreadId, Name> {
    let outermost = |stack: StackId| {
        // A native stack may be cut short, and then its outermost frame is no entry.
        let is_whole = trace.stacks.frames(stack).last()?.owner == Owner::Runtime;
        let own = trace.stacks.frames(stack).filter(|frame| frame.owner == Owner::Program).last()?;
        own.function.filter(|name| is_whole && !trace.recorded(*name).contains("lambda"))
    };
    let mut entries = FxHashMap::default();
    for samples in [&trace.samples, &trace.python_samples] {
        for thread in trace.threads.ids() {
            let stacks = samples.of(thread).of(&samples.stack);
            let entry = stacks[stacks.len() / 2..].iter().take(STACKS_TRIED).find_map(|stack| outermost(*stack));
            entries.extend(entry.map(|name| (thread, name)));
        }
    }
    entries
}
