//! Chooses the stretch and the lanes that show one example, and finds that stretch again in the prediction.

use super::Scene;
use super::lanes::{Lane, Track};
use crate::base::{Ids, Span, micros};
use crate::causes::{Example, Gauge, MarkLane, Recurrence};
use crate::trace::{OpId, ThreadId};

/// The most lanes in a close-up. More would not be legible at forum size.
const MAX_LANES: usize = 6;
/// The close-up is this many times as long as the stall that it shows.
const LENGTH_IN_STALLS: f64 = 4.0;

impl Scene<'_> {
    /// The stretch around an example, or a few iterations from the middle of the run.
    pub fn close_up(&self, example: Option<&Example>) -> Span {
        let whole = self.run.extent;
        if let Some(context) = example.and_then(|example| example.context) {
            return context;
        }
        let middle = || self.phase.iterations.map(|iterations| iterations.list[iterations.list.len() / 2].span);
        let stall = example.map(|example| example.stall.span);
        let Some(mut core) = stall.or_else(|| middle().filter(|span| !span.is_empty())) else {
            return if self.phase.time().is_positive() { self.phase.extent() } else { whole };
        };
        if let Some(blocker) = example.and_then(|example| example.blocker.as_ref()) {
            // What follows from a stall, such as the way back of a copy, belongs in the picture however late it comes.
            if blocker.span.start >= core.end {
                let both = core.hull(blocker.span);
                return both.widened(both.len() / 2).clip(whole.hull(both));
            }
            // A blocker far longer than the stall is shown only in part.
            let near = Span::new(core.start - 2 * core.len(), core.end + core.len());
            if blocker.span.touches(near) {
                core = core.hull(blocker.span.clip(near));
            }
        }
        let margin = core.len().max(micros(10)).scaled((LENGTH_IN_STALLS - 1.0) / 2.0);
        core.widened(margin).clip(whole.hull(core))
    }

    pub fn lanes_for(&self, window: Span, example: Option<&Example>) -> Vec<Lane> {
        let host = &self.phase.graph.host;
        let ranks = match example {
            Some(example) => example.ranks.clone(),
            None => self.phase.graph.collectives.ranks.keys().take(2).collect(),
        };
        if ranks.len() > 1 {
            return ranks.into_iter().flat_map(|rank| self.rank_lanes(rank, window)).collect();
        }
        let mut wanted = Vec::new();
        for mark in example.into_iter().flat_map(Example::marks) {
            wanted.push(self.track_of(mark));
            // A thread comes with its stream, and a stream with its thread.
            match mark.place {
                MarkLane::Thread(thread) => {
                    let calls = Ids::between(host.during(thread, mark.span).start(), host.chain_of(thread).end());
                    let op = calls.take(1000).find_map(|call| host.first_op(call));
                    wanted.extend(op.map(|op| Track::Stream(self.run.trace.ops.stream[op])));
                }
                MarkLane::Stream(stream) => wanted.push(Track::Stream(stream)),
                MarkLane::Copies(_) | MarkLane::Board(_) => {}
            }
        }
        let mut tracks = self.tracks_in(window);
        tracks.retain(|(track, _)| !matches!(track, Track::Board(Gauge::GpuClock | Gauge::Heat)));
        let calls_cuda = |thread: &ThreadId| !host.chain_of(*thread).is_empty();
        let is_aside = |thread: &ThreadId| calls_cuda(thread) && !wanted.contains(&Track::Thread(*thread));
        if tracks.len() > MAX_LANES {
            tracks.retain(|(track, _)| !matches!(track, Track::Ranges(thread) if is_aside(thread)));
            tracks.retain(|(track, _)| *track != Track::Board(Gauge::CpuLoad));
        }
        if tracks.len() > MAX_LANES {
            tracks.retain(|(track, _)| !matches!(track, Track::Ranges(thread) if calls_cuda(thread)));
        }
        self.lanes(tracks, &wanted, MAX_LANES)
    }

    /// `lanes`, with the streams that only the prediction reaches added to the lane of several streams. A prediction
    /// gets further in the same time.
    pub fn with_later_streams(&self, lanes: &[Lane], predicted: Span) -> Vec<Lane> {
        if self.phase.lateness.is_some() {
            return lanes.to_vec();
        }
        let streams = self.run.trace.streams.ids().filter(|stream| !self.ops_in(*stream, predicted, true).is_empty());
        let later = streams.map(Track::Stream).filter(|track| !lanes.iter().any(|lane| lane.tracks.contains(track)));
        let is_group = |lane: &&mut Lane| matches!(lane.tracks[..], [Track::Stream(_), _, ..]);
        let mut widened = lanes.to_vec();
        if let Some(group) = widened.iter_mut().find(is_group) {
            group.tracks.extend(later);
            group.label = self.label(&group.tracks);
        }
        widened
    }

    /// Where a recorded stretch lands in the prediction, by the work of the thread that stalled.
    pub fn predicted_stretch(&self, window: Span, example: &Example) -> Option<Span> {
        let trace = self.run.trace;
        let host = &self.phase.graph.host;
        let reaches_stall = |op: &OpId| trace.ops.span[*op].end >= example.stall.span.start;
        let thread = match example.stall.place {
            MarkLane::Thread(thread) => thread,
            MarkLane::Stream(id) | MarkLane::Copies(id) => host.thread_of(trace.ops_on(id).find(reaches_stall)?)?,
            MarkLane::Board(_) => return None,
        };
        // Host calls can run far ahead of the GPU, so the stretch is followed by its GPU work where it has any.
        let ops = host.chain_of(thread).filter_map(|call| host.first_op(call));
        let ops = ops.skip_while(|op| trace.ops.span[*op].start < window.start);
        let ops = ops.take_while(|op| trace.ops.span[*op].start < window.end);
        let mut inside = ops.filter(|op| trace.ops.span[*op].end <= window.end);
        match (inside.next(), inside.last()) {
            (Some(first), Some(last)) if self.diagnosis.report.leader()?.phase == Recurrence::Steady => {
                let lead = (trace.ops.span[first].start - window.start).min(window.len() / 50);
                let has_start_up = window.start < self.phase.extent().start;
                let start = if has_start_up {
                    self.predicted_time(thread, window.start)
                } else {
                    self.op_span(first, true).start - lead
                };
                Some(Span::new(start, self.op_span(last, true).end))
            }
            _ => Some(self.predicted_span(thread, window)),
        }
    }
}
