//! How many events this process has memory for.

use super::options::MOST_EVENTS;
use rustix::process::{Resource, getrlimit};

/// The peak of an analysis, with its reports.
pub const BYTES_PER_EVENT: u64 = 100;

fn number_after(path: &str, key: &str) -> Option<u64> {
    std::fs::read_to_string(path).ok()?.split_once(key)?.1.split_whitespace().next()?.parse().ok()
}

/// Running out of memory would kill the process without a word, so the limit is lower where memory is short.
pub fn most_events() -> u64 {
    let bytes = [
        number_after("/proc/meminfo", "MemTotal:").map(|kibibytes| kibibytes << 10),
        number_after("/sys/fs/cgroup/memory.max", ""),
        getrlimit(Resource::As).current,
        getrlimit(Resource::Data).current,
    ];
    bytes.into_iter().flatten().map(|bytes| bytes / BYTES_PER_EVENT).fold(MOST_EVENTS, u64::min)
}
