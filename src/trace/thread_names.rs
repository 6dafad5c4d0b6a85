//! What threads are called: by the names that they were given, or else by what they run.

use super::{Builder, Name, StackId, Thread, ThreadId, Trace};
use crate::base::{Counts, words};
use crate::catalog::{Owner, shorten};
use rustc_hash::FxHashMap;

pub const MAIN_THREAD: &str = "main";
/// The thread that the driver starts with a process's first context.
pub const CUDA_THREAD: &str = "cuda-EvtHandlr";
/// The thread in which nsys samples Python. nsys starts it only for a version of Python that it supports.
pub const NSYS_SAMPLER: &str = "NSys PySampling";
/// Display limit: the most characters of a thread's label that a sentence has room for.
const LONGEST_LABEL: usize = 30;
/// Limit on cost: the samples of a thread that are searched for its entry point. One is not enough, since most native
/// samples have no callers.
const MAX_STACKS_TRIED: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct ThreadName {
    pub name: Name,
    /// Another active thread of the same rank has this name too.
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

    /// A thread's label for the user, followed by its rank if the trace has several.
    pub fn thread_label(&self, thread: ThreadId) -> String {
        match self.job.rank_among_others(self.process_of(thread)) {
            Some(rank) => format!("{} of rank {rank}", self.thread_label_in_process(thread)),
            None => self.thread_label_in_process(thread),
        }
    }

    /// A thread's label without its rank: the user's word for it, or else its name, or else its number.
    pub fn thread_label_in_process(&self, thread: ThreadId) -> String {
        let Thread { label, tid, .. } = self.threads[thread];
        let shown = |name| words::cut(&shorten(self.shown(name)), LONGEST_LABEL);
        match (label, self.thread_names.get(&thread)) {
            (Some(label), _) => words::cut(self.shown(label), LONGEST_LABEL),
            (None, Some(named)) if named.is_shared => format!("{} {tid}", shown(named.name)),
            (None, Some(named)) => shown(named.name),
            (None, None) => tid.to_string(),
        }
    }

    /// A thread as a sentence names it: "the main thread", "thread decoder" or "thread 4312".
    pub fn thread_in_words(&self, thread: ThreadId) -> String {
        let label = self.thread_label(thread);
        if self.thread_label_in_process(thread) == MAIN_THREAD {
            label.replacen(MAIN_THREAD, "the main thread", 1)
        } else {
            format!("thread {label}")
        }
    }
}

/// Drops inherited and generic thread names, and names the threads that then have none after their entry points.
pub(super) fn settle(trace: &mut Trace) {
    let given = std::mem::take(&mut trace.thread_names);
    // A thread inherits its name from the one that started it.
    let mains = given.iter().filter(|(thread, _)| trace.is_main_thread(**thread));
    let inherited: Vec<Name> = mains.map(|(_, named)| named.name).collect();
    let main = trace.names.intern(MAIN_THREAD);
    let entries = entry_points(trace);
    let mut names = Vec::new();
    for thread in trace.threads.ids() {
        let is_chosen = |name: &Name| !inherited.contains(name) && !is_generic(trace.recorded(*name));
        let chosen = given.get(&thread).map(|named| named.name).filter(is_chosen);
        let name = if trace.is_main_thread(thread) { Some(main) } else { chosen.or(entries.get(&thread).copied()) };
        names.extend(name.map(|name| (thread, name)));
    }
    // A name counts as shared only within a rank, since labels include the rank.
    let rank_of = |trace: &Trace, thread: ThreadId| trace.job.rank_among_others(trace.process_of(thread));
    let active = names.iter().filter(|(thread, _)| is_active(trace, *thread));
    let uses: Counts<(Name, Option<u32>)> = active.map(|(thread, name)| (*name, rank_of(trace, *thread))).collect();
    for (thread, name) in names {
        let others = uses.of(&(name, rank_of(trace, thread))) - usize::from(is_active(trace, thread));
        trace.thread_names.insert(thread, ThreadName { name, is_shared: others > 0 });
    }
}

/// Whether a name is what Python or a profiler calls a thread that the program did not name.
fn is_generic(name: &str) -> bool {
    ["python", "Thread-", "Dummy-", "program", "pt_main_thread"].iter().any(|start| name.starts_with(start))
}

/// Whether a thread has calls, ranges or Python samples. Reports mention no other thread.
fn is_active(trace: &Trace, thread: ThreadId) -> bool {
    let has_calls = !trace.calls_of(thread).is_empty();
    has_calls || !trace.ranges_of(thread).is_empty() || !trace.python_samples.of(thread).is_empty()
}

/// Each thread's entry point: the outermost function of the user's code in its sampled stacks.
fn entry_points(trace: &Trace) -> FxHashMap<ThreadId, Name> {
    let outermost = |stack: StackId| {
        // A native stack may be cut short, and then its outermost frame is no entry.
        let is_whole = trace.stacks.frames(stack).last()?.owner == Owner::Runtime;
        let entry = trace.stacks.frames(stack).filter(|frame| frame.owner == Owner::Program).last()?;
        entry.function.filter(|name| is_whole && !trace.recorded(*name).contains("lambda"))
    };
    let mut entries = FxHashMap::default();
    for samples in [&trace.samples, &trace.python_samples] {
        for thread in trace.threads.ids() {
            let stacks = samples.of(thread).of(&samples.stack);
            let entry = stacks[stacks.len() / 2..].iter().take(MAX_STACKS_TRIED).find_map(|stack| outermost(*stack));
            entries.extend(entry.map(|name| (thread, name)));
        }
    }
    entries
}
