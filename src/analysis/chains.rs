//! Each thread as a chain of steps: its CUDA calls, with nested and trivial calls folded away and polling made one wait.

use crate::trace::columns::columns;
use crate::trace::*;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A look-up that takes longer is hiding other work, and stays a step.
const LONGEST_TRIVIAL: Nanos = 100 * MICRO;
/// Queries further apart than this, with no sleep between them, are checks and not a polling loop.
const LONGEST_POLL_GAP: Nanos = 200 * MICRO;

columns! {
    /// A call that matters to the replay.
    Steps of Step {
        thread: ThreadId,
        name: Name,
        kind: CallKind,
        correlation: u32,
    }
}

pub struct Chains {
    /// By thread, then by start. The steps of one thread do not overlap.
    pub steps: Steps,
    /// Every step, by start.
    pub by_start: Vec<u32>,
    /// Every operation, by start.
    pub ops_by_start: Vec<u32>,
    /// The step that launched each operation, or `NONE` where the call was not recorded.
    pub launcher: Vec<u32>,
    launched: Lists,
    rows: Vec<Range<usize>>,
}

impl Chains {
    pub fn new(trace: &Trace) -> Self {
        let ((steps, launcher), ops_by_start) = rayon::join(|| fold(trace), || by_start(&trace.ops.span));
        let pairs = launcher.iter().zip(0..).filter_map(|(step, op)| Some((row(*step)?, op)));
        let (launched, by_start) = rayon::join(|| Lists::group(steps.len(), pairs), || by_start(&steps.span));
        let rows = (0..trace.threads.len() as u32).map(|thread| rows_of(&steps.thread, ThreadId(thread))).collect();
        Self { steps, by_start, ops_by_start, launcher, launched, rows }
    }

    pub fn threads(&self) -> impl Iterator<Item = ThreadId> + Clone + use<> {
        (0..self.rows.len() as u32).map(ThreadId)
    }

    pub fn of_thread(&self, thread: ThreadId) -> Range<usize> {
        self.rows[thread.index()].clone()
    }

    /// The steps of a thread that touch `span`.
    pub fn during(&self, thread: ThreadId, span: Span) -> Range<usize> {
        let rows = self.of_thread(thread);
        let spans = &self.steps.span[rows.clone()];
        rows.start + spans.partition_point(|step| step.end < span.start)
            ..rows.start + spans.partition_point(|step| step.start <= span.end)
    }

    pub fn ops_of(&self, step: usize) -> &[u32] {
        self.launched.get(step)
    }

    /// How many operations a run of steps launched.
    pub fn launched_by(&self, steps: Range<usize>) -> usize {
        self.launched.items_in(steps)
    }

    /// A thread's first step that launched anything.
    pub fn first_launch(&self, thread: ThreadId) -> Option<usize> {
        self.of_thread(thread).find(|step| self.first_op(*step).is_some())
    }

    pub fn first_op(&self, step: usize) -> Option<usize> {
        self.ops_of(step).first().map(|op| *op as usize)
    }

    pub fn previous(&self, step: usize) -> Option<usize> {
        step.checked_sub(1).filter(|previous| self.steps.thread[*previous] == self.steps.thread[step])
    }

    pub fn next(&self, step: usize) -> Option<usize> {
        Some(step + 1).filter(|next| self.steps.thread.get(*next) == Some(&self.steps.thread[step]))
    }

    /// From the end of the thread's step before to this one's start.
    pub fn gap(&self, step: usize) -> Span {
        let start = self.steps.span[step].start;
        Span::new(self.previous(step).map_or(start, |previous| self.steps.span[previous].end), start)
    }

    /// The thread that launched an operation.
    pub fn thread_of(&self, op: usize) -> Option<ThreadId> {
        row(self.launcher[op]).map(|step| self.steps.thread[step])
    }
}

fn by_start(spans: &[Span]) -> Vec<u32> {
    let mut rows: Vec<u32> = (0..spans.len() as u32).collect();
    // The stable sort merges the runs that are already in order.
    rows.sort_by_key(|row| spans[*row as usize].start);
    rows
}

/// The steps, and the step of each operation.
fn fold(trace: &Trace) -> (Steps, Vec<u32>) {
    let kinds = trace.call_kinds();
    let mut steps = Steps::default();
    let mut owners = Owners::new(trace);
    let (mut calls, mut polls) = (trace.calls.iter().peekable(), trace.polls.iter().peekable());
    let key = |call: &Call| (call.thread, call.span.start);
    while let Some(call) =
        polls.next_if(|poll| calls.peek().is_none_or(|call| key(poll) < key(call))).or_else(|| calls.next())
    {
        let kind = kinds[call.name.index()];
        let last = steps.len().checked_sub(1).filter(|last| steps.thread[*last] == call.thread);
        match last {
            Some(outer) if call.span.start < steps.span[outer].end && call.span.end <= steps.span[outer].end => {
                if matches!(steps.kind[outer], CallKind::Other | CallKind::Trivial) && kind != CallKind::Trivial {
                    (steps.kind[outer], steps.correlation[outer]) = (kind, call.correlation);
                }
            }
            _ if kind == CallKind::Trivial && call.span.len() < LONGEST_TRIVIAL => continue,
            Some(poll)
                if kind.is_query()
                    && steps.name[poll] == call.name
                    && is_polling(trace, call, steps.span[poll].end) =>
            {
                steps.span[poll].end = call.span.end;
                steps.kind[poll] =
                    if kind == CallKind::StreamQuery { CallKind::StreamSync } else { CallKind::EventSync };
                steps.correlation[poll] = call.correlation;
            }
            _ => {
                let start = last.map_or(call.span.start, |last| call.span.start.max(steps.span[last].end));
                let span = Span::new(start, call.span.end.max(start));
                steps.push(Step { span, thread: call.thread, name: call.name, kind, correlation: call.correlation });
            }
        }
        owners.set(call.thread, call.correlation, steps.len() as u32 - 1);
    }
    let launcher = (0..trace.ops.len()).into_par_iter().with_min_len(1 << 14).map(|op| {
        let step = owners.get(trace.op_stream(op).process, trace.ops.correlation[op]);
        // Work cannot end before the call that launched it begins.
        step.filter(|step| steps.span[*step].start <= trace.ops.span[op].end + MILLI).map_or(NONE, |step| step as u32)
    });
    let launcher = launcher.collect();
    (steps, launcher)
}

fn is_polling(trace: &Trace, query: Call, since: Nanos) -> bool {
    let gap = Span::new(since, query.span.start);
    let slept = || {
        let rows = rows_of(&trace.waits.thread, query.thread);
        let first = rows.start + trace.waits.span[rows.clone()].partition_point(|wait| wait.start < gap.start);
        first < rows.end
            && trace.waits.kind[first] == WaitKind::Sleep
            && 2 * trace.waits.span[first].overlap(gap) > gap.len()
    };
    gap.len() <= LONGEST_POLL_GAP || !trace.captured.os_calls && gap.len() <= 10 * LONGEST_POLL_GAP || slept()
}

/// The step of each correlation id. A process hands its ids out in order, so they mostly fit an array.
struct Owners {
    slot_of_thread: Vec<usize>,
    slots: FxHashMap<Process, usize>,
    /// For each process, its first id and the step of each id from there.
    dense: Vec<(u32, Vec<u32>)>,
    sparse: FxHashMap<(usize, u32), u32>,
}

impl Owners {
    fn new(trace: &Trace) -> Self {
        let mut slots = FxHashMap::default();
        let slot = |thread: &Thread| {
            let next = slots.len();
            *slots.entry(thread.process).or_insert(next)
        };
        let slot_of_thread: Vec<usize> = trace.threads.iter().map(slot).collect();
        let mut seen = vec![(u32::MAX, 0, 0usize); slots.len()];
        for (thread, id) in trace.calls.thread.iter().zip(&trace.calls.correlation).filter(|(_, id)| **id != 0) {
            let (least, most, calls) = &mut seen[slot_of_thread[thread.index()]];
            (*least, *most, *calls) = ((*id).min(*least), (*id).max(*most), *calls + 1);
        }
        let dense = seen
            .into_iter()
            .map(|(least, most, calls)| (least, vec![NONE; (most.saturating_sub(least) as usize + 1).min(4 * calls)]));
        Self { slot_of_thread, slots, dense: dense.collect(), sparse: FxHashMap::default() }
    }

    fn set(&mut self, thread: ThreadId, id: u32, step: u32) {
        let slot = self.slot_of_thread[thread.index()];
        let (first, steps) = &mut self.dense[slot];
        match steps.get_mut(id.wrapping_sub(*first) as usize) {
            _ if id == 0 => {}
            Some(owner) => *owner = step,
            None => _ = self.sparse.insert((slot, id), step),
        }
    }

    fn get(&self, process: Process, id: u32) -> Option<usize> {
        let slot = *self.slots.get(&process)?;
        let (first, steps) = &self.dense[slot];
        row(*steps.get(id.wrapping_sub(*first) as usize).or_else(|| self.sparse.get(&(slot, id)))?)
    }
}
