//! Splits each gap by the waits recorded in it. A blocked thread is taken to wait for input until its waker is found.

use super::{BlockedWait, HostGap, WaitReason};
use crate::base::{Column, Duration, Ids, Span, millis, span_sets};
use crate::catalog::WaitKind;
use crate::timeline::{DependencyGraph, HostCallId, HostLatencies};
use crate::trace::{OverheadKind, ThreadId, Trace, Wait};

/// How long the CUDA runtime takes to get a thread ready for its first call, on a server. A guess.
const THREAD_SET_UP: Duration = millis(1);
/// How many of each thread's latest waits are searched at a hand-over, to limit the cost.
const WAITS_AT_HAND_OVER: usize = 32;

/// Returns the host gaps, sorted by call.
pub fn split_gaps(graph: &DependencyGraph) -> Vec<HostGap> {
    let DependencyGraph { trace, host, .. } = graph;
    // The key `None` holds the overhead that was recorded for a whole process.
    let overheads = trace.overheads.iter().filter(|row| row.kind == OverheadKind::Profiler);
    let overheads = span_sets(overheads.map(|row| (row.thread, row.span)));
    let mut gaps = Vec::new();
    let mut inside = Vec::new();
    let mut to_come: Column<ThreadId, _> = trace.threads.ids().map(|id| trace.waits_of(id).peekable()).collect();
    for call in host.calls.ids() {
        let mut gap = host.gap(call);
        let thread = host.caller(call);
        let before = host.previous(call).map(|previous| host.caller(previous));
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
                keep_last_wait(&mut inside, graph.latency);
                gap.start = inside.first().map_or(gap.end, |wait| wait.span.start);
            }
            Some(other) if other != thread => inside = waits_of_both(trace, [other, thread], gap),
            Some(_) => {}
        }
        if is_first || !inside.is_empty() || gap.len() > graph.latency.short_gap {
            let mut host_gap = split(call, gap, &inside, graph.latency);
            let overhead_sets = [Some(thread), None].into_iter().filter_map(|key| overheads.get(&key));
            host_gap.overhead = overhead_sets.map(|spans| spans.within(gap)).sum::<Duration>().min(host_gap.cpu());
            gaps.push(host_gap);
        }
    }
    gaps
}

/// The waits in a gap in which one thread of a team hands over to another. The team waits only while both threads do,
/// and not just for each other.
fn waits_of_both(trace: &Trace, threads: [ThreadId; 2], gap: Span) -> Vec<Wait> {
    let [outgoing, incoming] = threads.map(|thread| {
        let waits = trace.waits_of(thread);
        let begun = Ids::between(waits.start(), waits.partition_point(|wait| trace.waits.span[wait].start < gap.end));
        let recent = begun.rev().take(WAITS_AT_HAND_OVER).map(|wait| trace.waits.get(wait));
        recent.filter(|wait| wait.kind != WaitKind::Wake && wait.span.overlap(gap).is_positive()).collect::<Vec<Wait>>()
    });
    let mut both = Vec::new();
    for (waits, others) in [(&outgoing, &incoming), (&incoming, &outgoing)] {
        for wait in waits.iter().filter(|wait| matches!(wait.kind, WaitKind::Input | WaitKind::Sleep | WaitKind::Gil)) {
            let parts = others.iter().map(|other| wait.span.clip(other.span).clip(gap));
            both.extend(parts.filter(|span| !span.is_empty()).map(|span| Wait { span, ..*wait }));
        }
    }
    both.sort_by_key(|wait| wait.span);
    both
}

/// Whether a wait is a known call, and not just time that the scheduler saw the thread off the CPU.
fn is_named(wait: &Wait) -> bool {
    wait.kind != WaitKind::OffCpu
}

/// Drops the waits that came before the one that held back a thread's first call.
fn keep_last_wait(waits: &mut Vec<Wait>, latency: HostLatencies) {
    let Some(last) = waits.iter().rposition(is_named) else { return waits.clear() };
    // The runtime takes a few brief locks as it gets a thread ready, just after the real wait.
    let set_up_from = waits[waits.len() - 1].span.end - latency.here(THREAD_SET_UP);
    let last_long = waits.iter().rposition(|wait| is_named(wait) && wait.span.len() > latency.short_lag);
    let last = last_long.filter(|long| waits[*long].span.end >= set_up_from).unwrap_or(last);
    if let Some(other) = waits[..last].iter().rposition(|wait| is_named(wait) && wait.kind != waits[last].kind) {
        waits.drain(..=other);
    }
}

fn split(call: HostCallId, gap: Span, waits: &[Wait], latency: HostLatencies) -> HostGap {
    let mut host_gap = HostGap { call, span: gap, ..HostGap::default() };
    let waits_if_named = |named: bool| waits.iter().filter(move |wait| is_named(wait) == named);
    let time = |named: bool| waits_if_named(named).map(|wait| wait.span.overlap(gap)).sum::<Duration>();
    // The scheduler sees the same waits again, without their names. Its view counts only where it sees far more.
    let mut by_name = time(false) <= 2 * time(true);
    // A thread that waits leaves the CPU once, while a preempted thread comes and goes.
    if !by_name && waits.iter().all(|wait| 2 * wait.span.overlap(gap) < gap.len()) {
        host_gap.preempted = time(false) - time(true);
        by_name = true;
    }
    let mut free_from = gap.start;
    let mut longest = Duration::ZERO;
    for wait in waits_if_named(by_name) {
        let part = wait.span.clip(Span::new(free_from, gap.end));
        if part.is_empty() {
            continue;
        }
        free_from = part.end;
        match wait.kind {
            WaitKind::Gil => {
                host_gap.gil += part.len();
                host_gap.os_call = host_gap.os_call.or(Some(wait.name));
            }
            WaitKind::Sleep => {
                host_gap.sleep += part.len();
                host_gap.os_call = Some(wait.name);
            }
            WaitKind::Driver => host_gap.driver += part.len(),
            // A read that returns at once is computation.
            WaitKind::Input if part.len() < latency.short_lag => {}
            kind => {
                let has_only_blocked = !(host_gap.gil + host_gap.sleep).is_positive();
                let empty = BlockedWait::new(WaitReason::Input, kind, Span::at(part.start), Duration::ZERO);
                let block = host_gap.block.get_or_insert(empty);
                // A thread that wakes only to wait again was waiting all along.
                let awake = part.start - block.span.end;
                if awake < latency.short_lag && has_only_blocked {
                    block.waited += awake;
                }
                block.waited += part.len();
                block.span.end = part.end;
                if part.len() > longest {
                    longest = part.len();
                    block.kind = kind;
                    block.os_call = Some(wait.name);
                }
            }
        }
    }
    host_gap
}
