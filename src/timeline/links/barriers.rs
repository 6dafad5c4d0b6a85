//! The order that the legacy default stream forces on other streams.

use crate::base::{Column, SpanSet};
use crate::timeline::ThreadCalls;
use crate::trace::{Captured, OpId, OpKind, StreamId, StreamMode, Trace};
use rustc_hash::FxHashMap;

/// The number that CUPTI gives the first context's default stream.
const USUAL_NULL_STREAM: u32 = 7;

pub struct Modes {
    pub of_stream: Column<StreamId, StreamMode>,
    /// Some stream's mode is not in the trace, and was inferred from how the stream behaved.
    pub inferred: bool,
}

impl Modes {
    /// A stream with no flag counts as blocking if it never ran beside the default stream.
    pub fn new(trace: &Trace) -> Self {
        let goes_by_number = !trace.has(Captured::OWN_STREAM_NUMBERS)
            && !trace.stream_modes.values().any(|mode| *mode == StreamMode::Null);
        let given = |stream: StreamId| match trace.stream_mode(stream) {
            None if goes_by_number && trace.streams[stream].number == USUAL_NULL_STREAM => Some(StreamMode::Null),
            None if trace.has(Captured::NON_BLOCKING_STREAMS) => Some(StreamMode::NonBlocking),
            mode => mode,
        };
        let spans = |stream: StreamId| trace.ops_on(stream).of(&trace.ops.span);
        // Migrations are listed under a stream, but are on none.
        let is_real = |stream: StreamId| trace.ops_on(stream).any(|op| trace.ops.kind[op] != OpKind::Migration);
        let inferred = !trace.has(Captured::NON_BLOCKING_STREAMS)
            && trace.streams.ids().any(|stream| trace.stream_mode(stream).is_none() && is_real(stream));
        let null_streams = trace.streams.ids().filter(|stream| inferred && given(*stream) == Some(StreamMode::Null));
        let on_null: SpanSet = null_streams.flat_map(spans).copied().collect();
        let mode = |stream: StreamId| match given(stream) {
            Some(mode) => mode,
            None if !spans(stream).is_empty() && !is_real(stream) => StreamMode::NonBlocking,
            None if spans(stream).iter().any(|span| on_null.within(*span).is_positive()) => StreamMode::NonBlocking,
            None => StreamMode::Blocking,
        };
        Self { of_stream: trace.streams.ids().map(mode).collect(), inferred }
    }
}

#[derive(Default)]
struct Context {
    last_on_null: Option<OpId>,
    /// The last operation of each blocking stream since `last_on_null`.
    since: FxHashMap<StreamId, OpId>,
}

/// Each operation that the default stream held back, with the one on another stream that it had to wait for.
pub fn held_back(trace: &Trace, host: &ThreadCalls, modes: &Column<StreamId, StreamMode>) -> Vec<(OpId, OpId)> {
    let mut pairs = Vec::new();
    if !modes.contains(&StreamMode::Null) || !modes.contains(&StreamMode::Blocking) {
        return pairs;
    }
    // Default-stream and blocking-stream work exclude each other, so the order in which they ran was forced.
    let mut contexts: FxHashMap<_, Context> = FxHashMap::default();
    for &op in &host.ops_by_start {
        let id = trace.ops.stream[op];
        let stream = trace.op_stream(op);
        let context = contexts.entry((stream.process, stream.gpu, stream.context)).or_default();
        let mut wait_for = |other: OpId| {
            if trace.ops.span[other].end <= trace.ops.span[op].start {
                pairs.push((op, other));
            }
        };
        match modes[id] {
            StreamMode::NonBlocking => {}
            StreamMode::Blocking => {
                let is_first_since = context.since.insert(id, op).is_none();
                if is_first_since && let Some(on_null) = context.last_on_null {
                    wait_for(on_null);
                }
            }
            StreamMode::Null => {
                for other in std::mem::take(&mut context.since).into_values() {
                    wait_for(other);
                }
                context.last_on_null = Some(op);
            }
        }
    }
    pairs
}
