//! A diagnosed run, and where each of its events lies as recorded and as predicted.

use crate::analysis::{Analysis, Fix, Schedule};
use crate::causes::Example;
use crate::diagnosis::{Cure, Diagnosis};
use crate::trace::*;

enum Prediction<'a> {
    Replayed(&'a Fix, Schedule),
    /// This stretch is cut out of the recording.
    Cut(Span),
}

/// A diagnosed run, ready to be drawn.
pub struct Scene<'a> {
    pub run: &'a Analysis<'a>,
    pub diagnosis: &'a Diagnosis,
    prediction: Option<Prediction<'a>>,
    /// By range: the latest end of its thread's ranges so far, which unlike their own ends is sorted.
    reach: Vec<Nanos>,
}

pub fn rows_touching(
    rows: std::ops::Range<usize>,
    window: Span,
    span: impl Fn(usize) -> Span,
) -> std::ops::Range<usize> {
    let first_where = |is_past: &dyn Fn(Span) -> bool| {
        let (mut low, mut high) = (rows.start, rows.end);
        while low < high {
            let middle = low + (high - low) / 2;
            if is_past(span(middle)) { high = middle } else { low = middle + 1 }
        }
        low
    };
    first_where(&|span| span.end >= window.start)..first_where(&|span| span.start > window.end)
}

impl<'a> Scene<'a> {
    pub fn new(run: &'a Analysis<'a>, diagnosis: &'a Diagnosis) -> Self {
        let example = diagnosis.lead.and_then(|lead| diagnosis.examples[lead].as_ref());
        let prediction = match (&diagnosis.cure, example) {
            (Some(Cure::Replay(fix)), _) => Some(run.schedule_with(fix))
                .filter(|times| times.end.is_some())
                .map(|times| Prediction::Replayed(fix, times)),
            (Some(Cure::Shorten(by)), Some(Example { stall, .. })) => {
                Some(Prediction::Cut(Span::new(stall.span.start, stall.span.end.min(stall.span.start + by))))
            }
            _ => None,
        };
        Self { prediction, ..Self::as_recorded(run, diagnosis) }
    }

    /// A scene with no prediction, which saves a replay.
    pub fn as_recorded(run: &'a Analysis<'a>, diagnosis: &'a Diagnosis) -> Self {
        let ranges = &run.trace.ranges;
        let mut reach: Vec<Nanos> = ranges.span.iter().map(|span| span.end).collect();
        (1..reach.len())
            .filter(|row| ranges.thread[*row] == ranges.thread[row - 1])
            .for_each(|row| reach[row] = reach[row].max(reach[row - 1]));
        Self { run, diagnosis, prediction: None, reach }
    }

    pub fn has_prediction(&self) -> bool {
        self.prediction.is_some()
    }

    /// The fix that a predicted view was replayed with.
    pub fn fix(&self, predicted: bool) -> Option<&Fix> {
        match self.prediction(predicted) {
            Some(Prediction::Replayed(fix, _)) => Some(fix),
            _ => None,
        }
    }

    fn prediction(&self, predicted: bool) -> Option<&Prediction<'a>> {
        self.prediction.as_ref().filter(|_| predicted)
    }

    fn after_cut(&self, span: Span, predicted: bool) -> Span {
        let Some(Prediction::Cut(cut)) = self.prediction(predicted) else { return span };
        let moved = |time: Nanos| time - cut.overlap(Span::new(cut.start, time));
        Span::new(moved(span.start), moved(span.end))
    }

    pub fn step_span(&self, step: usize, predicted: bool) -> Span {
        match self.prediction(predicted) {
            Some(Prediction::Replayed(_, times)) => Span::new(times.step_start[step], times.step_end[step]),
            _ => self.after_cut(self.run.graph.chains.steps.span[step], predicted),
        }
    }

    pub fn op_span(&self, op: usize, predicted: bool) -> Span {
        match self.prediction(predicted) {
            Some(Prediction::Replayed(_, times)) => Span::new(times.op_start[op], times.op_end[op]),
            _ => self.after_cut(self.run.trace.ops.span[op], predicted),
        }
    }

    /// Where a moment on a thread lands in the prediction: it keeps its place between the calls around it.
    pub fn predicted_time(&self, thread: ThreadId, time: Nanos) -> Nanos {
        let chains = &self.run.graph.chains;
        let (own, next) = (chains.of_thread(thread), chains.during(thread, Span::new(time, time)).start);
        if own.is_empty() || !matches!(self.prediction, Some(Prediction::Replayed(..))) {
            return self.after_cut(Span::new(time, time), true).start;
        }
        let step = next.min(own.end - 1);
        let (was, is) = (chains.steps.span[step], self.step_span(step, true));
        let (was, is) = match chains.previous(step) {
            _ if time > was.end => return is.end + time - was.end,
            _ if time >= was.start => (was, is),
            Some(previous) => (chains.gap(step), Span::new(self.step_span(previous, true).end, is.start)),
            None => return is.start + time - was.start,
        };
        is.start + scaled(is.len(), ratio(time - was.start, was.len()))
    }

    pub fn ops_in(&self, stream: StreamId, window: Span, predicted: bool) -> std::ops::Range<usize> {
        let rows = rows_of(&self.run.trace.ops.stream, stream);
        match self.prediction(predicted) {
            // A fix may move a stream's work to others, and so out of order.
            Some(Prediction::Replayed(fix, _)) if fix.links.is_some() => rows,
            Some(_) => rows_touching(rows, window, |op| self.op_span(op, true)),
            None => rows_touching(rows, window, |op| {
                Span::new(self.run.trace.ops.span[op].start, self.run.graph.links.finish[op])
            }),
        }
    }

    pub fn ranges_in(&self, thread: ThreadId, window: Span) -> std::ops::Range<usize> {
        let ranges = &self.run.trace.ranges;
        rows_touching(rows_of(&ranges.thread, thread), window, |row| Span::new(ranges.span[row].start, self.reach[row]))
    }
}
