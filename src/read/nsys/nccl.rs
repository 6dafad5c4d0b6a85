//! NCCL's own NVTX ranges, which say what the next collective kernel of their thread carries.

use crate::base::Instant;
use crate::catalog::CallKind;
use crate::trace::{Builder, Message, Pattern, Process, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

/// A kernel with at least this many sends, and as many receives as sends, counts as an all-to-all. A guess.
const MIN_ALL_TO_ALL_PEERS: usize = 2;

/// The payload of an NCCL range, which an export has only with `--include-json true`. No other field is read, or kept
/// by `scrub`.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct NcclPayload {
    #[serde(rename = "NCCL communicator ID", skip_serializing_if = "Option::is_none")]
    pub(super) communicator: Option<u64>,
    #[serde(rename = "Message size [bytes]", skip_serializing_if = "Option::is_none")]
    pub(super) bytes: Option<u64>,
    #[serde(rename = "No. of ranks", skip_serializing_if = "Option::is_none")]
    pub(super) ranks: Option<u32>,
    #[serde(rename = "Rank", skip_serializing_if = "Option::is_none")]
    pub(super) rank: Option<u32>,
}

impl NcclPayload {
    pub fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok().filter(|payload: &Self| payload.bytes.is_some() || payload.ranks.is_some())
    }
}

#[derive(Clone, Copy)]
pub struct NcclCall {
    thread: ThreadId,
    start: Instant,
    pattern: Pattern,
    receives: bool,
    payload: NcclPayload,
}

impl NcclCall {
    /// The pattern of a range such as `ncclAllReduce`.
    pub fn pattern_of(range: &str) -> Option<Pattern> {
        let operation = range.strip_prefix("nccl").filter(|rest| rest.chars().all(|c| c.is_ascii_alphabetic()))?;
        Pattern::named(operation)
    }

    pub fn of_range(range: &str, thread: ThreadId, start: Instant, json: &[u8]) -> Option<Self> {
        let pattern = Self::pattern_of(range)?;
        let payload = NcclPayload::parse(json).unwrap_or_default();
        Some(Self { thread, start, pattern, receives: range == "ncclRecv", payload })
    }
}

/// Gives each launch of a collective kernel the NCCL calls that its thread has made since its previous such launch.
pub fn attach(trace: &mut Builder, mut calls: Vec<NcclCall>) {
    if calls.is_empty() {
        return;
    }
    calls.sort_by_key(|call| (call.thread, call.start));
    let mut rest = calls.as_slice();
    for (thread, start, correlation) in launches(trace) {
        let (before, after) = rest.split_at(rest.partition_point(|call| (call.thread, call.start) <= (thread, start)));
        rest = after;
        if let Some(message) = message_of(&before[before.partition_point(|call| call.thread < thread)..]) {
            let process = trace.process_of(thread);
            trace.job.messages.insert((process, correlation), message);
        }
    }
}

/// The launches of collective kernels, sorted by thread and start. A process that drives several GPUs is left out: it
/// makes the NCCL calls for all of them before it launches any, so calls cannot be matched to launches.
fn launches(trace: &Builder) -> Vec<(ThreadId, Instant, u32)> {
    let patterns = trace.collective_patterns();
    let kinds = trace.call_kinds();
    let mut correlations = FxHashSet::default();
    let mut gpus = FxHashMap::<Process, FxHashSet<_>>::default();
    for op in trace.ops.iter().filter(|op| patterns[op.name].is_some()) {
        let stream = trace.streams[op.stream];
        correlations.insert((stream.process, op.correlation));
        gpus.entry(stream.process).or_default().insert(stream.gpu);
    }
    let mut launches = Vec::new();
    for call in trace.calls.iter().filter(|call| kinds[call.name] == CallKind::Launch) {
        let process = trace.process_of(call.thread);
        if correlations.contains(&(process, call.correlation)) && gpus[&process].len() == 1 {
            launches.push((call.thread, call.span.start, call.correlation));
        }
    }
    launches.sort_unstable();
    launches
}

/// `None` for a group of calls that mixes patterns or communicators.
fn message_of(calls: &[NcclCall]) -> Option<Message> {
    let NcclCall { mut pattern, payload: NcclPayload { communicator, .. }, .. } = *calls.first()?;
    if calls.iter().any(|call| call.pattern != pattern || call.payload.communicator != communicator) {
        return None;
    }
    let (received, sent): (Vec<&NcclCall>, Vec<&NcclCall>) = calls.iter().partition(|call| call.receives);
    if received.len() >= MIN_ALL_TO_ALL_PEERS && received.len() == sent.len() {
        pattern = Pattern::AllToAll;
    }
    let bytes =
        |calls: &[&NcclCall]| calls.iter().fold(0u64, |sum, call| sum.saturating_add(call.payload.bytes.unwrap_or(0)));
    Some(Message { pattern: Some(pattern), communicator, ranks: 0, bytes: bytes(&sent).max(bytes(&received)) })
}
