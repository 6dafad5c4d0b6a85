//! The stretches of threads in which a cause's time lies.

use crate::base::{Duration, Span, ratio};
use crate::catalog::WaitKind;
use crate::phases::PhaseView;
use crate::timeline::HostCallId;
use crate::trace::{OpId, StackId, ThreadId, Trace, Wait, WaitId};

/// A stretch of one thread's time that a cause is blamed on.
#[derive(Clone, Copy)]
pub struct BlamedSpan {
    pub thread: ThreadId,
    pub span: Span,
    /// The time that the span costs the run, which need not be its length.
    pub time: Duration,
    /// The stack, if one was recorded for exactly this span.
    pub stack: Option<StackId>,
}

impl BlamedSpan {
    pub fn stretch(thread: ThreadId, span: Span) -> Self {
        Self { thread, span, time: span.len(), stack: None }
    }

    pub fn call(phase: &PhaseView, call_id: HostCallId, time: Duration) -> Self {
        let call = phase.graph.call(call_id);
        Self { thread: phase.graph.host.caller(call_id), span: call.span, time, stack: call.stack }
    }

    /// The call that launched an operation, if it was recorded.
    pub fn launch_of(phase: &PhaseView, op: OpId, time: Duration) -> Option<Self> {
        Some(Self::call(phase, phase.graph.host.launcher[op]?, time))
    }

    /// Like `launch_of`, but with the framework's code before the call, since few Python samples fall in the call
    /// alone.
    pub fn dispatch_of(phase: &PhaseView, op: OpId, time: Duration) -> Option<Self> {
        let launch = Self::launch_of(phase, op, time)?;
        if phase.trace.python_samples.is_empty() {
            return Some(launch);
        }
        let gap = phase.graph.host.gap(phase.graph.host.launcher[op]?);
        let start = gap.end - gap.len().min(phase.graph.latency.short_gap);
        Some(Self { span: Span::new(start, launch.span.end), ..launch })
    }

    pub fn gap_before(phase: &PhaseView, call: HostCallId, time: Duration) -> Self {
        let host = &phase.graph.host;
        let span = phase.gaps.before(call).map_or(host.gap(call), |gap| gap.span);
        Self { time, ..Self::stretch(host.caller(call), span) }
    }

    /// The part of this blamed span that lies in `span`, with its share of the time.
    fn part(self, span: Span) -> Self {
        let span = span.clip(self.span);
        Self { span, time: self.time.scaled(ratio(span.len(), self.span.len())), ..self }
    }

    /// The thread's recorded OS waits that begin in this span.
    fn waits(self, trace: &Trace) -> impl Iterator<Item = Wait> {
        let starts = |wait: WaitId| trace.waits.span[wait].start;
        let Span { start, end } = self.span;
        let inside = trace.waits_of(self.thread).narrowed(|wait| starts(wait) < start, |wait| starts(wait) >= end);
        inside.map(|wait| trace.waits.get(wait)).filter(|wait| wait.kind != WaitKind::Wake)
    }

    /// Spreads this span's time over the OS waits in it that `is_meant` accepts. If there are none, the wait was
    /// inferred, and the span stays whole.
    pub fn in_waits(self, trace: &Trace, is_meant: impl Fn(WaitKind) -> bool) -> Vec<Self> {
        let mut waits: Vec<Wait> = self.waits(trace).filter(|wait| is_meant(wait.kind)).collect();
        // The scheduler sees the sleep of an OS call again, with no stack. Waits come in the order of their starts.
        let mut call_ends = self.span.start;
        waits.retain(|wait| {
            if wait.kind != WaitKind::OffCpu {
                call_ends = call_ends.max(wait.span.end);
            }
            wait.kind != WaitKind::OffCpu || wait.span.start >= call_ends
        });
        self.spread_over(waits.into_iter().map(|wait| Self { stack: wait.stack, ..self.part(wait.span) }).collect())
    }

    /// Spreads this span's time over the stretches between its OS waits.
    pub fn between_waits(self, trace: &Trace) -> Vec<Self> {
        let mut parts = Vec::new();
        let mut from = self.span.start;
        for wait in self.waits(trace) {
            parts.push(self.part(Span::new(from, wait.span.start)));
            from = from.max(wait.span.end);
        }
        parts.push(self.part(Span::new(from, self.span.end)));
        self.spread_over(parts)
    }

    fn spread_over(self, mut parts: Vec<Self>) -> Vec<Self> {
        parts.retain(|part| !part.span.is_empty());
        let length: Duration = parts.iter().map(|part| part.span.len()).sum();
        for part in &mut parts {
            part.time = self.time.scaled(ratio(part.span.len(), length));
        }
        if parts.is_empty() { vec![self] } else { parts }
    }
}

#[derive(Clone, Default)]
pub struct BlamedSpans {
    pub list: Vec<BlamedSpan>,
    /// Only the samples in which a thread had the interpreter lock count.
    pub of_gil_holders: bool,
}

/// Joins adjoining spans that have no stack and cost their own length, since a burst of launches has millions.
impl FromIterator<BlamedSpan> for BlamedSpans {
    fn from_iter<I: IntoIterator<Item = BlamedSpan>>(spans: I) -> Self {
        let mut list: Vec<BlamedSpan> = Vec::new();
        for blamed in spans.into_iter().filter(|blamed| blamed.time.is_positive()) {
            let is_plain = |blamed: &BlamedSpan| blamed.stack.is_none() && blamed.time == blamed.span.len();
            let adjoins = |last: &BlamedSpan| last.thread == blamed.thread && last.span.end == blamed.span.start;
            match list.last_mut().filter(|last| adjoins(last) && is_plain(last) && is_plain(&blamed)) {
                Some(last) => *last = BlamedSpan::stretch(blamed.thread, last.span.hull(blamed.span)),
                None => list.push(blamed),
            }
        }
        Self { list, of_gil_holders: false }
    }
}

impl BlamedSpans {
    pub fn time(&self) -> Duration {
        self.list.iter().map(|blamed| blamed.time).sum()
    }

    /// The parts of the blamed spans that lie in `span`, on `thread` or, with `None`, on any thread.
    pub fn within(&self, thread: Option<ThreadId>, span: Span) -> Self {
        let on_thread = self.list.iter().filter(|blamed| thread.is_none_or(|thread| blamed.thread == thread));
        let parts = on_thread.filter(|blamed| blamed.span.touches(span)).map(|blamed| blamed.part(span));
        Self { of_gil_holders: self.of_gil_holders, ..parts.collect() }
    }
}

/// Where in the program's threads a cause lies.
#[derive(Clone, Default)]
pub struct Blame {
    pub spans: BlamedSpans,
    /// For a lock: where its holders were meanwhile.
    pub holders: BlamedSpans,
    /// For a late rank: the matching spans of a rank that is on time. Only the excess of `spans` over these is at
    /// fault.
    pub usual: BlamedSpans,
    /// How many ranks the spans lie on, if not on all.
    pub ranks: Option<usize>,
}

impl Blame {
    /// Adds what another phase blames the same cause on.
    pub fn add(&mut self, other: Self) {
        self.spans.list.extend(other.spans.list);
        self.holders.list.extend(other.holders.list);
        self.usual.list.extend(other.usual.list);
    }
}

impl FromIterator<BlamedSpan> for Blame {
    fn from_iter<I: IntoIterator<Item = BlamedSpan>>(spans: I) -> Self {
        Self { spans: spans.into_iter().collect(), ..Self::default() }
    }
}
