//! Phrases that several causes use.

use crate::base::{CountAndTime, words};
use crate::phases::PhaseView;
use crate::trace::{OpId, ThreadId, Trace};
use std::collections::BTreeSet;

/// More threads or streams than this are counted, not listed.
const MAX_LISTED: usize = 3;

fn numbered(noun: &str, mut labels: Vec<String>) -> String {
    labels.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    labels.dedup();
    match labels.len() {
        1 => format!("{noun} {}", labels[0]),
        2..=MAX_LISTED => format!("{noun}s {}", words::list(&labels, MAX_LISTED)),
        many => words::count(many, noun),
    }
}

/// "the main thread", "thread 12" or "threads main, 13 and 14".
pub fn threads(trace: &Trace, threads: impl IntoIterator<Item = ThreadId>) -> String {
    let threads: BTreeSet<ThreadId> = threads.into_iter().collect();
    if let (Some(only), 1) = (threads.first(), threads.len()) {
        return trace.thread_in_words(*only);
    }
    numbered("thread", threads.into_iter().map(|thread| trace.thread_label(thread)).collect())
}

/// The streams that some operations ran on.
pub fn streams<'o>(trace: &Trace, ops: impl IntoIterator<Item = &'o OpId>) -> String {
    let numbers: BTreeSet<u32> = ops.into_iter().map(|op| trace.op_stream(*op).number).collect();
    numbered("stream", numbers.iter().map(u32::to_string).collect())
}

/// "0.61 s in 199 waits".
pub fn amount(sum: CountAndTime, noun: &str) -> String {
    format!("{} in {}", words::time(sum.time), words::count(sum.count, noun))
}

/// "1,610 read-backs (161 in each iteration)".
pub fn how_often(phase: &PhaseView, count: usize, noun: &str) -> String {
    let total = words::count(count, noun);
    match phase.per_iteration(count) {
        Some(each) if each >= 1.5 => format!("{total} ({} in each iteration)", words::number(each.round() as usize)),
        _ => total,
    }
}

pub fn capital(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}
