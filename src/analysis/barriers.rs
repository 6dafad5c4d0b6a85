//! The order that the legacy default stream forces on other streams.

use super::chains::Chains;
use crate::trace::*;
use rustc_hash::FxHashMap;

/// The number that CUPTI gives the first context's default stream.
const USUAL_NULL_STREAM: u32 = 7;

#[derive(Default)]
pub struct Barriers {
    /// By stream.
    pub modes: Vec<StreamMode>,
    /// Some stream's mode is not in the trace, and was told from how it behaved.
    pub inferred: bool,
    /// An operation, and one on another stream that it had to wait for.
    pub edges: Vec<(u32, u32)>,
}

fn context(stream: Stream) -> (Process, u32, u32) {
    (stream.process, stream.device, stream.context)
}

impl Barriers {
    pub fn new(trace: &Trace, chains: &Chains) -> Self {
        let mut barriers = Self::default();
        barriers.find_modes(trace);
        if !barriers.modes.contains(&StreamMode::Null) || !barriers.modes.contains(&StreamMode::Blocking) {
            return barriers;
        }
        // These operations exclude each other, so the order in which they ran is the order that was forced.
        let ops = &trace.ops;
        let mut contexts: FxHashMap<_, (u32, FxHashMap<StreamId, u32>)> = FxHashMap::default();
        for &op in &chains.ops_by_start {
            let (stream, start) = (ops.stream[op as usize], ops.span[op as usize].start);
            let (last_null, since) =
                contexts.entry(context(trace.streams[stream.index()])).or_insert((NONE, FxHashMap::default()));
            let is_over = |other: &u32| row(*other).is_some_and(|other| ops.span[other].end <= start);
            match barriers.modes[stream.index()] {
                StreamMode::NonBlocking => {}
                StreamMode::Blocking if since.insert(stream, op).is_some() => {}
                StreamMode::Blocking => barriers.edges.extend(Some(*last_null).filter(is_over).map(|null| (op, null))),
                StreamMode::Null => {
                    barriers.edges.extend(std::mem::take(since).into_values().filter(is_over).map(|other| (op, other)));
                    *last_null = op;
                }
            }
        }
        barriers
    }

    /// A stream with no flag counts as blocking if it never ran beside the default stream.
    fn find_modes(&mut self, trace: &Trace) {
        let streams = || (0..trace.streams.len() as u32).map(StreamId);
        let spans = |stream: StreamId| trace.ops.span[rows_of(&trace.ops.stream, stream)].iter().copied();
        let no_null = !trace.stream_modes.values().any(|mode| *mode == StreamMode::Null);
        let given = |stream: StreamId| {
            let usual = no_null
                && trace.streams[stream.index()].number == USUAL_NULL_STREAM
                && trace.platform.sources.first() != Some(&Source::Reproducer);
            trace.stream_mode(stream).or(usual.then_some(StreamMode::Null))
        };
        self.inferred = streams().any(|stream| trace.stream_mode(stream).is_none() && spans(stream).next().is_some());
        let on_null: Cover = streams()
            .filter(|stream| self.inferred && given(*stream) == Some(StreamMode::Null))
            .flat_map(spans)
            .collect();
        let guess = |stream| {
            if spans(stream).all(|span| on_null.within(span) == 0) {
                StreamMode::Blocking
            } else {
                StreamMode::NonBlocking
            }
        };
        self.modes = streams().map(|stream| given(stream).unwrap_or_else(|| guess(stream))).collect();
    }
}
