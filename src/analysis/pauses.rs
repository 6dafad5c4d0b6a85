//! The gaps between a thread's calls, split into OS waits, profiler overhead and computation.

use super::chains::Chains;
use super::pace::Pace;
use crate::trace::*;
use rustc_hash::FxHashMap;

/// What it means that a thread was blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It waited for its turn.
    Lock,
    /// It waited for another launching thread's result, which no fix removes.
    HandOff,
    /// It waited for something from outside, which comes no sooner in a replay.
    Input,
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub reason: Reason,
    /// From the first wait's start to the wake-up.
    pub span: Span,
    pub waited: Nanos,
    /// The OS call, or `None` where the wait is inferred from when the gap ended.
    pub call: Option<Name>,
    pub kind: WaitKind,
    /// The step of another thread that it woke after.
    pub waker: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pause {
    /// The step that ends it.
    pub step: u32,
    pub span: Span,
    pub overhead: Nanos,
    pub gil: Nanos,
    /// Sleeps and reads that take as long whenever they start.
    pub sleep: Nanos,
    /// The call behind `gil` or `sleep`.
    pub call: Option<Name>,
    pub block: Option<Block>,
}

impl Pause {
    /// The time that nothing explains: the thread computed, or was elsewhere.
    pub fn cpu(&self) -> Nanos {
        (self.span.len() - self.overhead - self.gil - self.sleep - self.block.map_or(0, |block| block.waited)).max(0)
    }

    pub fn blocked(&self, reason: Reason) -> Option<Block> {
        self.block.filter(|block| block.reason == reason)
    }
}

pub struct Pauses {
    /// By step.
    pub list: Vec<Pause>,
    index: Vec<u32>,
    /// The profiler's own time, on whichever thread.
    pub overhead: Cover,
}

impl Pauses {
    /// The reasons of the blocks are provisional until `wakers::explain` has looked at who ended them.
    pub fn new(trace: &Trace, chains: &Chains, pace: Pace) -> Self {
        let profiler = || trace.overheads.iter().filter(|row| row.kind == OverheadKind::Profiler);
        let mut by_thread: FxHashMap<Option<ThreadId>, Vec<Span>> = FxHashMap::default();
        profiler().for_each(|row| by_thread.entry(row.thread).or_default().push(row.span));
        let by_thread: FxHashMap<_, Cover> =
            by_thread.into_iter().map(|(thread, spans)| (thread, spans.into_iter().collect())).collect();
        let mut pauses = Self {
            list: Vec::new(),
            index: vec![NONE; chains.steps.len()],
            overhead: profiler().map(|row| row.span).collect(),
        };
        let mut inside = Vec::new();
        for thread in chains.threads() {
            let overheads: Vec<&Cover> = [Some(thread), None].iter().filter_map(|key| by_thread.get(key)).collect();
            let mut waits = rows_of(&trace.waits.thread, thread)
                .map(|row| trace.waits.get(row))
                .filter(|wait| wait.kind != WaitKind::Wake)
                .peekable();
            for step in chains.of_thread(thread) {
                let mut span = chains.gap(step);
                let is_first = chains.previous(step).is_none();
                inside.clear();
                while let Some(wait) = waits.next_if(|wait| wait.span.start < span.end) {
                    // A wait that starts inside a CUDA call is the driver's.
                    inside.extend((is_first || wait.span.start >= span.start).then_some(wait));
                }
                if is_first {
                    keep_last_wait(&mut inside, pace);
                    span.start = inside.first().map_or(span.end, |wait| wait.span.start);
                }
                if is_first || !inside.is_empty() || span.len() > pace.short_gap {
                    let mut pause = split(span, &inside, pace);
                    pause.overhead = overheads.iter().map(|cover| cover.within(span)).sum::<Nanos>().min(pause.cpu());
                    pauses.index[step] = pauses.list.len() as u32;
                    pauses.list.push(Pause { step: step as u32, ..pause });
                }
            }
        }
        pauses
    }

    pub fn before(&self, step: usize) -> Option<&Pause> {
        row(self.index[step]).map(|index| &self.list[index])
    }
}

/// Of what came before a thread's first call, only the wait that held that call back matters.
fn keep_last_wait(waits: &mut Vec<Wait>, pace: Pace) {
    let is_named = |wait: &Wait| wait.kind != WaitKind::OffCpu;
    // The runtime takes a few brief locks as it gets a thread ready, just after the real wait.
    let set_up = Span::new(waits.last().map_or(0, |wait| wait.span.end) - pace.here(MILLI), Nanos::MAX);
    let real = waits.iter().rposition(|wait| is_named(wait) && wait.span.len() > pace.short_lag);
    let last = real.filter(|at| waits[*at].span.touches(set_up)).or_else(|| waits.iter().rposition(is_named));
    let from = last.map_or(waits.len(), |last| {
        let other = waits[..last].iter().rposition(|wait| is_named(wait) && wait.kind != waits[last].kind);
        other.map_or(0, |at| at + 1)
    });
    waits.drain(..from);
}

fn split(span: Span, waits: &[Wait], pace: Pace) -> Pause {
    let mut pause = Pause { span, ..Pause::default() };
    let named: Nanos =
        waits.iter().filter(|wait| wait.kind != WaitKind::OffCpu).map(|wait| wait.span.overlap(span)).sum();
    let unnamed: Nanos =
        waits.iter().filter(|wait| wait.kind == WaitKind::OffCpu).map(|wait| wait.span.overlap(span)).sum();
    // The scheduler sees the same waits again, without their names.
    let by_scheduler = unnamed > 2 * named;
    let (mut free_from, mut longest) = (span.start, 0);
    for wait in waits.iter().filter(|wait| (wait.kind == WaitKind::OffCpu) == by_scheduler) {
        let part = wait.span.clip(Span::new(free_from, span.end));
        if part.len() == 0 {
            continue;
        }
        free_from = part.end;
        match (wait.kind, &mut pause.block) {
            (WaitKind::Gil, _) => (pause.gil, pause.call) = (pause.gil + part.len(), pause.call.or(Some(wait.name))),
            (WaitKind::Sleep, _) => (pause.sleep, pause.call) = (pause.sleep + part.len(), Some(wait.name)),
            // A read that returns at once is computation.
            (WaitKind::Input, _) if part.len() < pace.short_lag => {}
            (kind, Some(block)) => {
                // A thread that wakes only to wait again was waiting all along.
                let between = part.start - block.span.end;
                block.waited +=
                    part.len() + if between < pace.short_lag && pause.gil + pause.sleep == 0 { between } else { 0 };
                block.span.end = part.end;
                if part.len() > longest {
                    (longest, block.kind, block.call) = (part.len(), kind, Some(wait.name));
                }
            }
            (kind, none) => {
                longest = part.len();
                *none = Some(Block {
                    reason: Reason::Input,
                    span: part,
                    waited: part.len(),
                    call: Some(wait.name),
                    kind,
                    waker: None,
                });
            }
        }
    }
    pause
}
