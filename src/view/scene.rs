//! A diagnosed run, and where each of its events lies as recorded and as predicted.

use super::heat_map::HeatMap;
use crate::base::{Column, Id, Ids, Instant, Span, SpanSet, ratio};
use crate::causes::{Code, MarkLane};
use crate::diagnosis::{Cure, Diagnosis};
use crate::inputs::Run;
use crate::phases::PhaseView;
use crate::timeline::{CallCut, HostCallId, Member, MergedEdits, Schedule};
use crate::trace::{OpId, RangeId, StreamId, ThreadId};

enum Prediction {
    /// The leading fix's edits, and the times that the replay gives with them.
    Replayed(Box<MergedEdits>, Schedule),
    /// For a fix of start-up: stretches of the recording, and the share of each that is cut out.
    Cut(SpanSet, f64),
}

/// A diagnosed run, ready to be drawn.
pub struct Scene<'a> {
    pub run: &'a Run<'a>,
    /// The main loop, which also leads to the whole timeline.
    pub phase: PhaseView<'a>,
    pub diagnosis: &'a Diagnosis,
    /// Whether a finding is about copies beside kernels, so that the two get lanes of their own.
    pub shows_copies_apart: bool,
    prediction: Option<Prediction>,
    /// For each range, the end of the outermost range around it. Unlike the ranges' own ends, a thread's are sorted.
    reach: Column<RangeId, Instant>,
}

/// The ids whose spans touch `window`, where both the starts and the ends are in order.
pub fn touching<I: Id>(ids: Ids<I>, window: Span, span: impl Fn(I) -> Span) -> Ids<I> {
    ids.narrowed(|id| span(id).end < window.start, |id| span(id).start > window.end)
}

impl<'a> Scene<'a> {
    /// `None` for a pasted table, which has nothing to lay along a clock.
    pub fn new(run: &'a Run<'a>, diagnosis: &'a Diagnosis) -> Option<Self> {
        let scene = Self::as_recorded(run, diagnosis)?;
        Some(Self { prediction: diagnosis.cure.as_ref().and_then(|cure| scene.predict(cure)), ..scene })
    }

    fn predict(&self, Cure { saving, fix }: &Cure) -> Option<Prediction> {
        let Some(blamed) = fix.start_up_stretches() else {
            let edits = MergedEdits::new(self.phase.graph, &[fix]);
            let times = self.phase.timeline.schedule_with(&edits).ok()?;
            return Some(Prediction::Replayed(Box::new(edits), times));
        };
        // A warm-up also holds host time between the calls that it blames.
        let wider = [self.phase.lead_up(), self.run.extent].map(|span| SpanSet::from_iter([span]));
        let stretches = [blamed.clone()].into_iter().chain(wider).find(|stretches| stretches.total() >= *saving)?;
        let share = ratio(*saving, stretches.total());
        Some(Prediction::Cut(stretches, share))
    }

    /// A scene with no prediction, which saves a replay.
    pub fn as_recorded(run: &'a Run<'a>, diagnosis: &'a Diagnosis) -> Option<Self> {
        let mut reach: Column<RangeId, Instant> = Column::with_capacity(run.trace.ranges.len());
        for range in run.trace.ranges.iter() {
            reach.push(range.parent.map_or(range.span.end, |parent| reach[parent]));
        }
        let mut stalls = diagnosis.examples.iter().flatten().map(|example| example.stall.place);
        let shows_copies_apart = stalls.any(|place| matches!(place, MarkLane::Copies(_)));
        Some(Self { run, phase: run.main_loop()?, diagnosis, shows_copies_apart, prediction: None, reach })
    }

    /// The span of the predicted run, if there is one. Housekeeping threads would go on, but they end with the program.
    pub fn predicted_run(&self) -> Option<Span> {
        let run = self.run.extent;
        let cure = self.diagnosis.cure.as_ref().filter(|_| self.prediction.is_some())?;
        Some(Span::lasting(run.start, (run.len() - cure.saving).or_zero()))
    }

    fn prediction(&self, predicted: bool) -> Option<&Prediction> {
        if predicted { self.prediction.as_ref() } else { None }
    }

    /// Whether the leading finding's fix makes this kernel faster.
    pub fn is_at_fault(&self, op: OpId) -> bool {
        self.diagnosis.cure.as_ref().is_some_and(|cure| cure.fix.speeds_up(op))
    }

    /// What the fix takes from a host call and the gap before it. Nothing, in the recorded view.
    pub fn cuts(&self, call: HostCallId, predicted: bool) -> CallCut {
        match self.prediction(predicted) {
            Some(Prediction::Replayed(edits, _)) => edits.cuts(call),
            _ => CallCut::empty(),
        }
    }

    fn after_cut(&self, span: Span, predicted: bool) -> Span {
        let Some(Prediction::Cut(stretches, share)) = self.prediction(predicted) else { return span };
        let moved = |time: Instant| time - stretches.within(Span::new(self.run.extent.start, time)).scaled(*share);
        Span::new(moved(span.start), moved(span.end))
    }

    pub fn call_span(&self, call: HostCallId, predicted: bool) -> Span {
        match self.prediction(predicted) {
            Some(Prediction::Replayed(_, times)) => times.call(call),
            _ => self.after_cut(self.phase.graph.span(call), predicted),
        }
    }

    pub fn op_span(&self, op: OpId, predicted: bool) -> Span {
        match self.prediction(predicted) {
            Some(Prediction::Replayed(_, times)) => times.op(op),
            _ => self.after_cut(self.run.trace.ops.span[op], predicted),
        }
    }

    /// The parts of a collective's kernel: waiting for the last rank, then the transfer.
    pub fn member_spans(&self, member: &Member, predicted: bool) -> [Span; 2] {
        let whole = self.op_span(member.op, predicted);
        let joined = match self.prediction(predicted) {
            Some(Prediction::Replayed(_, times)) => times.transfer_start(member),
            _ => self.after_cut(member.transfer, predicted).start,
        };
        [Span::new(whole.start, joined), Span::new(joined, whole.end)]
    }

    pub fn heat_map(&self) -> Option<HeatMap> {
        HeatMap::new(&self.phase, self.diagnosis.report.has(Code::SlowRank))
    }

    /// Where a stretch of a thread lands in the prediction.
    pub fn predicted_span(&self, thread: ThreadId, span: Span) -> Span {
        Span::new(self.predicted_time(thread, span.start), self.predicted_time(thread, span.end))
    }

    /// Where a moment of a thread lands in the prediction. The moment keeps its place between the calls around it.
    pub fn predicted_time(&self, thread: ThreadId, time: Instant) -> Instant {
        let host = &self.phase.graph.host;
        let last_call = host.chain_of(thread).next_back();
        let (Some(last), Some(Prediction::Replayed(_, times))) = (last_call, &self.prediction) else {
            return self.after_cut(Span::at(time), true).start;
        };
        let call = host.during(thread, Span::at(time)).start().min(last);
        let was = host.calls.span[call];
        let is = times.call(call);
        let (was, is) = match host.previous(call) {
            _ if time > was.end => return is.end + (time - was.end),
            _ if time >= was.start => (was, is),
            Some(previous) => (host.gap(call), Span::new(times.call(previous).end, is.start)),
            None => return is.start + (time - was.start),
        };
        is.start + is.len().scaled(ratio(time - was.start, was.len()))
    }

    pub fn ops_in(&self, stream: StreamId, window: Span, predicted: bool) -> Ids<OpId> {
        let ops = self.run.trace.ops_on(stream);
        let recorded = |op: OpId| Span::new(self.run.trace.ops.span[op].start, self.phase.graph.links.finish_of(op));
        match self.prediction(predicted) {
            Some(Prediction::Replayed(edits, _)) if edits.is_rewired() => ops,
            Some(_) => touching(ops, window, |op| self.op_span(op, true)),
            None => touching(ops, window, recorded),
        }
    }

    pub fn ranges_in(&self, thread: ThreadId, window: Span) -> Ids<RangeId> {
        let trace = self.run.trace;
        touching(trace.ranges_of(thread), window, |range| Span::new(trace.ranges.span[range].start, self.reach[range]))
    }
}
