//! The causes that a summary's table of calls shows by itself.

use super::{FoundHint, Hint, WORTH_A_HINT, of_host};
use crate::base::{CountAndTime, Duration, micros, words};
use crate::catalog::CallKind;
use crate::causes::{Code, REUSE_TIPS, Tip, caveat, slow_call_tips};
use crate::inputs::Analysis;
use crate::inputs::summary::{BlockedLaunch, CallRow, MIN_CALLS, Summary};
use crate::trace::Trace;

/// A look-up takes a microsecond or two.
const SLOW_QUERY: Duration = micros(50);
/// The runtime asks for about a hundred attributes of each GPU as it starts.
const MAX_QUERIES_AT_START: usize = 2000;
/// A loop polls if it makes this many queries, and this many for each launch.
const MIN_POLLS: usize = 1000;
const POLLS_PER_LAUNCH: usize = 10;
/// The GPU idles about this long between the end of a sync and the start of the next kernel.
const RESTART: Duration = micros(10);
/// A program may well allocate fewer buffers than this once each.
pub const SURELY_A_LOOP: usize = 100;
/// Such calls hold the driver's lock, and so may cost more than their own share.
const MIN_HEAVY_SHARE: f64 = 0.04;
/// Memory comes and goes if there is a free for this many allocations.
const MAX_ALLOCATIONS_PER_FREE: usize = 4;

fn names(trace: &Trace, calls: &[CallRow]) -> String {
    words::list(&Vec::from_iter(calls.iter().map(|call| trace.shown(call.entry.name).to_owned())), 4)
}

fn total(calls: &[CallRow]) -> CountAndTime {
    calls.iter().map(CallRow::recurring).sum()
}

fn tabulate(trace: &Trace, calls: &[CallRow], hint: &mut Hint) {
    for call in calls {
        hint.wording.fact(trace.shown(call.entry.name), "", call.recurring());
    }
}

pub fn slow_call(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    let summary = run.summary.as_ref()?;
    let is_slow = |call: &&CallRow| {
        let is_at_start =
            trace.recorded(call.entry.name).starts_with("cuDevice") && call.entry.count < MAX_QUERIES_AT_START;
        let recurs = call.entry.count >= MIN_CALLS && !is_at_start;
        recurs && call.typical() >= SLOW_QUERY && summary.share(call.recurring().time) >= WORTH_A_HINT
    };
    let calls: Vec<CallRow> =
        summary.of_kind(|kind| matches!(kind, CallKind::Trivial | CallKind::Other)).filter(is_slow).copied().collect();
    let first = calls.first()?;
    let all = total(&calls);
    let title = format!("The program repeats a slow call, {}", trace.shown(first.entry.name));
    let mut hint = Hint::in_summary(summary, title, all.time)?;
    hint.wording.say(format!(
        "{} of {} take {}. That is about {} each, for a call that launches nothing.",
        words::count(all.count, "call"),
        names(trace, &calls),
        of_host(run, summary, all.time),
        words::time(all.mean())
    ));
    if first.kind == CallKind::Other {
        hint.doubt("It may also be waiting for the GPU, which a summary cannot show.");
    }
    tabulate(trace, &calls, &mut hint);
    hint.advising(slow_call_tips(&names(trace, &calls)))
}

pub fn polling(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    let summary = run.summary.as_ref()?;
    let calls: Vec<CallRow> = summary.of_kind(CallKind::is_query).copied().collect();
    let polls = total(&calls);
    let launches = summary.launches().count;
    if polls.count < MIN_POLLS.max(launches.saturating_mul(POLLS_PER_LAUNCH)) {
        return None;
    }
    let mut hint =
        Hint::in_summary(summary, format!("The host polls for the GPU with {}", names(trace, &calls)), polls.time)?;
    let each = polls.count.checked_div(launches).map(|each| format!(", {} for each launch,", words::number(each)));
    hint.wording.say(format!(
        "{}{} take {}.",
        words::count(polls.count, "query"),
        each.unwrap_or_default(),
        of_host(run, summary, polls.time)
    ));
    hint.doubt("That is waiting: it keeps a core busy, but it ends only when the GPU's work does.");
    tabulate(trace, &calls, &mut hint);
    hint.advising([Tip::new(
        "Look at the GPU's work first. To free the core, wait with cudaEventSynchronize on an event made with \
         cudaEventBlockingSync, and only where the result is needed.",
    )])
}

pub fn sync_after_each(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    let summary = run.summary.as_ref()?;
    let calls: Vec<CallRow> = summary.of_kind(CallKind::waits_for_gpu).copied().collect();
    let syncs = total(&calls);
    let launches = summary.launches().count;
    if launches < MIN_POLLS || 2 * syncs.count < launches {
        return None;
    }
    let idle = (syncs.count.min(launches) as i64 * RESTART).min(syncs.time);
    let mut hint = Hint::in_summary(summary, "The host waits for the GPU after nearly every launch", idle)?;
    hint.wording.say(format!(
        "There are {} for {}, at {} each. After each one the GPU is empty until the next launch.",
        format_args!("{} of {}", words::count(syncs.count, "call"), names(trace, &calls)),
        words::count(launches, "launch"),
        words::time(syncs.mean())
    ));
    hint.doubt("A summary cannot show how long it stays so.");
    tabulate(trace, &calls, &mut hint);
    hint.advising([Tip::new(
        "Launch the kernels back to back on one stream, and wait only where the host reads a result or refills a \
         buffer.",
    )])
}

/// The calls that allocate, free, create or destroy again and again, where some of them free or destroy.
fn churning(summary: &Summary) -> Option<Vec<CallRow>> {
    let holds_driver_lock =
        |kind: CallKind| kind.holds_driver_lock() && !matches!(kind, CallKind::Load | CallKind::Unload);
    let calls: Vec<CallRow> =
        summary.of_kind(holds_driver_lock).filter(|call| call.entry.count >= MIN_CALLS).copied().collect();
    let makes = |call: &&CallRow| matches!(call.kind, CallKind::Allocate | CallKind::Create);
    let made: usize = calls.iter().filter(makes).map(|call| call.entry.count).sum();
    let undone = total(&calls).count.saturating_sub(made);
    if made <= MAX_ALLOCATIONS_PER_FREE * undone || made >= 10 * SURELY_A_LOOP { Some(calls) } else { None }
}

/// A free also waits for whatever GPU work nothing else has waited for, which is no cost of its own.
fn own_cost(summary: &Summary, calls: &[CallRow]) -> (Duration, Duration) {
    let frees: Duration =
        calls.iter().filter(|call| call.kind == CallKind::Free).map(|call| call.recurring().time).sum();
    let waited = summary.unawaited().min(frees);
    (total(calls).time - waited, waited)
}

pub fn churn(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    let summary = run.summary.as_ref().filter(|summary| summary.stall.is_none())?;
    let calls = churning(summary)?;
    let (cost, waited) = own_cost(summary, &calls);
    let title = if calls.first()?.kind.manages_memory() {
        "The program allocates memory again and again"
    } else {
        "The program creates and destroys CUDA objects again and again"
    };
    let mut hint = Hint::from_share(MIN_HEAVY_SHARE, summary, title, cost)?;
    let counted =
        |call: &CallRow| format!("{} ({})", trace.shown(call.entry.name), words::count(call.entry.count, "call"));
    hint.wording.say(format!(
        "{} take {}.",
        words::list(&Vec::from_iter(calls.iter().map(counted)), 6),
        of_host(run, summary, total(&calls).time)
    ));
    if waited > cost.scaled(WORTH_A_HINT) {
        hint.wording.say(format!("Up to {} of that is the frees waiting for the GPU's work.", words::time(waited)));
    }
    if calls.iter().all(|call| call.entry.count < SURELY_A_LOOP) {
        hint.doubt("A summary has no order, so these few calls may all be start-up and exit.");
    } else if summary.gpu.is_none() && calls[0].kind == CallKind::Free {
        hint.doubt("A free also waits for the GPU, and only the table of GPU work can say how much of this is that.");
    }
    tabulate(trace, &calls, &mut hint);
    hint.suspect(
        Code::DriverLock,
        "With several threads, these calls may block the others' launches. A full trace shows whether they do.",
    );
    hint.advising(
        [Tip::new("Create streams, contexts and buffers once, and reuse them.").with(caveat::REUSE)]
            .into_iter()
            .chain(REUSE_TIPS),
    )
}

pub fn driver_lock(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    let summary = run.summary.as_ref()?;
    let BlockedLaunch { blocker, launch } = summary.stall?;
    let calls = churning(summary).unwrap_or(vec![blocker]);
    let blocking = trace.shown(blocker.entry.name);
    let launching = trace.shown(launch.entry.name);
    let lost = (launch.entry.total - launch.entry.count as i64 * launch.typical()).or_zero();
    let mut hint = Hint::from_share(
        MIN_HEAVY_SHARE,
        summary,
        format!("Launches seem to wait for {blocking}"),
        total(&calls).time + lost,
    )?;
    hint.wording.say(format!(
        "The longest {launching} took {}, against a usual {}, and the longest {blocking} took {}. So the launch probably \
         waited for the driver's lock, which that call held on another thread (inferred).",
        words::time(launch.entry.max?),
        words::time(launch.typical()),
        words::time(blocker.entry.max?)
    ));
    hint.wording.say(format!("{} take {}.", names(trace, &calls), of_host(run, summary, total(&calls).time)));
    hint.wording.say("With only one thread the match is chance, and those calls cost only their own time.");
    tabulate(trace, &calls, &mut hint);
    hint.wording.fact(launching, "", launch.entry.sum());
    let general =
        Tip::new("Create a stream and buffers for each thread before it starts, and reuse them.").with(caveat::REUSE);
    hint.advising([general].into_iter().chain(REUSE_TIPS))
}
