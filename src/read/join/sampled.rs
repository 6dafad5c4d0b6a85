//! Samples taken from outside, beside a profile of the same processes.

use crate::trace::{Builder, Captured, Recorder, Sample, Thread, ThreadId, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

/// Maps each sampled thread to its thread in the profile. Drops the outside samples of any process for which the
/// profile has Python samples itself.
pub fn adopt(profile: &Trace, sampled: &mut Builder) -> FxHashMap<ThreadId, Thread> {
    let mut adopted = FxHashMap::default();
    for (id, handle) in &sampled.thread_handles {
        let thread = sampled.threads[*id];
        if let Some(traced) = profile.threads.iter().find(|traced| traced.process.pid == thread.process.pid) {
            let by_handle = Thread { process: traced.process, tid: (*handle as u32).into(), label: None };
            let is_known_by_handle =
                profile.platform.recorder == Some(Recorder::Nvprof) && profile.threads.contains(&by_handle);
            adopted.insert(*id, if is_known_by_handle { by_handle } else { Thread { tid: thread.tid, ..by_handle } });
        }
    }
    // The profile describes the GPU better than NVML's name for it does.
    if !profile.platform.gpus.is_empty() {
        sampled.platform.gpus.clear();
    }
    let sampled_by_profiler: FxHashSet<u32> =
        profile.python_samples.thread.iter().map(|thread| profile.process_of(*thread).pid).collect();
    if !sampled_by_profiler.is_empty() {
        let is_new = |sample: &Sample| !sampled_by_profiler.contains(&sampled.process_of(sample.thread).pid);
        sampled.python_samples = sampled.python_samples.filtered(is_new);
        sampled.captured -= Captured::THREAD_STATES;
    }
    adopted
}
