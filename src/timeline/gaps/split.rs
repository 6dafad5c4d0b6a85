//! Splits each gap by the waits that were recorded in it. Every block is taken to be for input, until its waker is found.

use super::{Block, Pause, Reason};
use crate::base::{Column, Cover, Duration, Ids, Span, millis};
use crate::catalog::WaitKind;
use crate::timeline::calls::Pace;
use crate::timeline::{Graph, StepId};
use crate::trace::{OverheadKind, ThreadId, Trace, Wait};
use rustc_hash::FxHashMap;

/// The runtime takes about this long to get a thread ready for its first call.
const THREAD_SET_UP: Duration = millis(1);
/// How many of each thread's latest waits are searched at a hand-over.
const WAITS_AT_HAND_OVER: usize = 32;

/// By step.
pub fn split_gaps(graph: &Graph) -> Vec<Pause> {
    let trace = graph.trace;
    let chains = &graph.chains;
    let overheads = overheads_by_thread(trace);
    let mut pauses = Vec::new();
    let mut inside = Vec::new();
    let mut to_come: Column<ThreadId, _> =
        trace.threads.ids().map(|thread| trace.waits_of(thread).peekable()).collect();
    for step in chains.steps.ids() {
        let mut gap = chains.gap(step);
        let thread = chains.caller(step);
        let before = chains.previous(step).map(|previous| chains.caller(previous));
        let is_first = before.is_none();
        inside.clear();
        while let Some(wait) = to_come[thread].next_if(|wait| trace.waits.span[*wait].start < gap.end) {
            let wait = trace.waits.get(wait);
            // A wait that starts inside a CUDA call is the driver's.
            let is_inside = if is_first { wait.kind != WaitKind::Driver } else { wait.span.start >= gap.start };
            if wait.kind != WaitKind::Wake && is_inside {
                inside.push(wait);
            }
        }
        match before {
            None => {
                keep_last_wait(&mut inside, graph.pace);
                gap.start = inside.first().map_or(gap.end, |wait| wait.span.start);
            }
            Some(other) if other != thread => inside = waits_of_both(trace, [other, thread], gap),
            Some(_) => {}
        }
        if is_first || !inside.is_empty() || gap.len() > graph.pace.short_gap {
            let mut pause = split(step, gap, &inside, graph.pace);
            let covers = [Some(thread), None].into_iter().filter_map(|key| overheads.get(&key));
            pause.overhead = covers.map(|cover| cover.within(gap)).sum::<Duration>().min(pause.cpu());
            pauses.push(pause);
        }
    }
    pauses
}

/// As one thread of a team hands over to another, the team waits only while both do, and not just for each other.
fn waits_of_both(trace: &Trace, threads: [ThreadId; 2], gap: Span) -> Vec<Wait> {
    let [ours, theirs] = threads.map(|thread| {
        let own = trace.waits_of(thread);
        let begun = Ids::between(own.start(), own.partition_point(|wait| trace.waits.span[wait].start < gap.end));
        let recent = begun.rev().take(WAITS_AT_HAND_OVER).map(|wait| trace.waits.get(wait));
        recent.filter(|wait| wait.kind != WaitKind::Wake && wait.span.overlap(gap).is_positive()).collect::<Vec<Wait>>()
    });
    let mut both = Vec::new();
    for (waits, others) in [(&ours, &theirs), (&theirs, &ours)] {
        for wait in waits.iter().filter(|wait| matches!(wait.kind, WaitKind::Input | WaitKind::Sleep | WaitKind::Gil)) {
            let parts = others.iter().map(|other| wait.span.clip(other.span).clip(gap));
            both.extend(parts.filter(|span| !span.is_empty()).map(|span| Wait { span, ..*wait }));
        }
    }
    both.sort_by_key(|wait| wait.span);
    both
}

/// `None` holds what was recorded for a whole process.
fn overheads_by_thread(trace: &Trace) -> FxHashMap<Option<ThreadId>, Cover> {
    let mut spans: FxHashMap<Option<ThreadId>, Vec<Span>> = FxHashMap::default();
    for row in trace.overheads.iter().filter(|row| row.kind == OverheadKind::Profiler) {
        spans.entry(row.thread).or_default().push(row.span);
    }
    spans.into_iter().map(|(thread, spans)| (thread, spans.into_iter().collect())).collect()
}

fn is_named(wait: &Wait) -> bool {
    wait.kind != WaitKind::OffCpu
}

/// Of what came before a thread's first call, only the wait that held that call back matters.
fn keep_last_wait(waits: &mut Vec<Wait>, pace: Pace) {
    let Some(mut last) = waits.iter().rposition(is_named) else { return waits.clear() };
    // The runtime takes a few brief locks as it gets a thread ready, just after the real wait.
    let set_up_from = waits[waits.len() - 1].span.end - pace.here(THREAD_SET_UP);
    if let Some(real) = waits.iter().rposition(|wait| is_named(wait) && wait.span.len() > pace.short_lag)
        && waits[real].span.end >= set_up_from
    {
        last = real;
    }
    if let Some(other) = waits[..last].iter().rposition(|wait| is_named(wait) && wait.kind != waits[last].kind) {
        waits.drain(..=other);
    }
}

fn split(step: StepId, gap: Span, waits: &[Wait], pace: Pace) -> Pause {
    let mut pause = Pause { step, span: gap, ..Pause::default() };
    let time = |named: bool| {
        waits.iter().filter(|wait| is_named(wait) == named).map(|wait| wait.span.overlap(gap)).sum::<Duration>()
    };
    // The scheduler sees the same waits again, without their names. Its view counts only where it sees far more.
    let mut by_name = time(false) <= 2 * time(true);
    // A thread that waits leaves the CPU once. One that is preempted comes and goes.
    if !by_name && waits.iter().all(|wait| 2 * wait.span.overlap(gap) < gap.len()) {
        pause.preempted = time(false) - time(true);
        by_name = true;
    }
    let mut free_from = gap.start;
    let mut longest = Duration::ZERO;
    for wait in waits.iter().filter(|wait| is_named(wait) == by_name) {
        let part = wait.span.clip(Span::new(free_from, gap.end));
        if part.is_empty() {
            continue;
        }
        free_from = part.end;
        match wait.kind {
            WaitKind::Gil => {
                pause.gil += part.len();
                pause.call = pause.call.or(Some(wait.name));
            }
            WaitKind::Sleep => {
                pause.sleep += part.len();
                pause.call = Some(wait.name);
            }
            WaitKind::Driver => pause.driver += part.len(),
            // A read that returns at once is computation.
            WaitKind::Input if part.len() < pace.short_lag => {}
            kind => {
                let has_only_blocked = !(pause.gil + pause.sleep).is_positive();
                let block = pause.block.get_or_insert(Block {
                    reason: Reason::Input,
                    span: Span::at(part.start),
                    waited: Duration::ZERO,
                    call: None,
                    kind,
                    waker: None,
                });
                // A thread that wakes only to wait again was waiting all along.
                let awake = part.start - block.span.end;
                if awake < pace.short_lag && has_only_blocked {
                    block.waited += awake;
                }
                block.waited += part.len();
                block.span.end = part.end;
                if part.len() > longest {
                    longest = part.len();
                    block.kind = kind;
                    block.call = Some(wait.name);
                }
            }
        }
    }
    pause
}
