//! The rows of a summary's tables, for the causes that a summary can hint at.

use crate::base::{CountAndTime, Duration, Span, VERY_MANY_CALLS, WORTH_A_HINT, micros, ratio, words};
use crate::catalog::{CallKind, is_inline_loader};
use crate::causes::{Hint, Mark};
use crate::inputs::{CallRow, MIN_CALLS, Summary};
use crate::trace::{Inference, SummaryKind, SummaryRow, Trace};

/// Calls that hold the driver's lock are worth a hint from this share of a summary's time. It is lower than for other
/// causes, since they may also hold up other threads. A guess; a summary with another cause measured 2.5%.
pub const MIN_CHURN_SHARE: f64 = 0.04;
/// Allocations are churn if there is a free for every this many. Otherwise the buffers are kept. A guess.
const MAX_ALLOCATIONS_PER_FREE: usize = 4;
/// A copy that takes the GPU no longer than this moves next to nothing, so pinning would not help it. A guess.
const TINY_COPY: Duration = micros(10);

/// "3.00 s, 60% of the time in CUDA calls".
pub fn of_host(summary: &Summary, time: Duration) -> String {
    let Some(host) = summary.host else { return words::time(time) };
    let has_start_up = ratio(summary.start_up(), host) >= WORTH_A_HINT;
    let share = ratio(time, if has_start_up { summary.steady_host() } else { host });
    let when = if has_start_up { " after start-up" } else { "" };
    format!("{}, {} of {}{when}", words::time(time), words::percent(share), summary.host_time_in_words())
}

pub fn call_names(trace: &Trace, calls: &[CallRow]) -> String {
    words::list(&Vec::from_iter(calls.iter().map(|call| trace.shown(call.entry.name).to_owned())), 4)
}

pub fn recurring_total(calls: &[CallRow]) -> CountAndTime {
    calls.iter().map(CallRow::recurring).sum()
}

pub fn tabulate_calls(trace: &Trace, calls: &[CallRow], hint: &mut Hint) {
    for call in calls {
        hint.wording.fact(trace.shown(call.entry.name), "", call.recurring());
    }
}

/// The calls that allocate, free, create or destroy again and again, where some of them free or destroy.
pub fn churning(summary: &Summary) -> Option<Vec<CallRow>> {
    let may_churn = |kind: CallKind| kind.holds_driver_lock() && !matches!(kind, CallKind::Load | CallKind::Unload);
    let calls: Vec<CallRow> =
        summary.of_kind(may_churn).filter(|call| call.entry.count >= MIN_CALLS).copied().collect();
    let makes = |call: &&CallRow| matches!(call.kind, CallKind::Allocate | CallKind::Create);
    let made: usize = calls.iter().filter(makes).map(|call| call.entry.count).sum();
    let undone = recurring_total(&calls).count.saturating_sub(made);
    if made <= MAX_ALLOCATIONS_PER_FREE * undone || made >= VERY_MANY_CALLS { Some(calls) } else { None }
}

pub fn sum_of<'r>(rows: impl Iterator<Item = &'r SummaryRow>) -> CountAndTime {
    rows.map(|row| CountAndTime { count: row.count, time: row.total }).sum()
}

pub fn is_upload(trace: &Trace, row: &SummaryRow) -> bool {
    ["HtoD", "HtoA", "Host-to-"].iter().any(|way| trace.recorded(row.name).contains(way))
}

pub fn is_download(trace: &Trace, row: &SummaryRow) -> bool {
    ["DtoH", "AtoH", "-to-Host"].iter().any(|way| trace.recorded(row.name).contains(way))
}

pub fn transfers(trace: &Trace) -> impl Iterator<Item = &SummaryRow> + Clone {
    trace.summary_of(SummaryKind::Copy).filter(|row| is_upload(trace, row) || is_download(trace, row))
}

pub fn is_tiny(row: &SummaryRow) -> bool {
    row.count >= VERY_MANY_CALLS && row.median.unwrap_or(row.total.per(row.count)) <= TINY_COPY
}

/// Whether a row holds pageable copies that are not tiny. Only PyTorch's names say that memory is pageable.
pub fn is_pageable(trace: &Trace, row: &SummaryRow) -> bool {
    trace.recorded(row.name).contains("Pageable") && row.total.per(row.count) > TINY_COPY
}

pub fn tabulate_rows<'r>(trace: &Trace, rows: impl Iterator<Item = &'r SummaryRow>, hint: &mut Hint) {
    for row in rows {
        hint.wording.fact(trace.shown(row.name), "", CountAndTime { count: row.count, time: row.total });
    }
}

/// Adds one part of each inference to the table, and shows that part of an inference from mid-run. Where single
/// inferences were not recorded, the table gets the part's `usual` length.
pub fn show_inference_part(trace: &Trace, part: fn(&Inference) -> Span, label: &str, usual: Duration, hint: &mut Hint) {
    let Some(middle) = trace.inferences.get(trace.inferences.len() / 2) else {
        return hint.wording.fact(format!("the typical {label}"), "", CountAndTime { count: 1, time: usual });
    };
    hint.wording.fact(label, "", trace.inferences.iter().map(|inference| part(inference).len()).collect());
    if let Some(range) = trace.ranges.iter().find(|range| range.span == part(middle)) {
        hint.wording.show(Mark::on_thread(range.thread, range.span, label), None);
    }
}

/// A hint from the DataLoader's row in PyTorch's table. `is_inline` asks for a loader that has no workers.
pub fn loader_in_table(summary: &Summary, is_inline: bool, title: &str) -> Option<Hint> {
    let trace = summary.trace;
    let is_loader = |name: &str| name.starts_with("enumerate(DataLoader)") && is_inline_loader(name) == is_inline;
    let loader = summary.tables.ranges.iter().find(|entry| is_loader(trace.recorded(entry.name)))?.sum();
    if summary.gpu.is_some_and(|gpu| summary.share(gpu) > 1.0 - WORTH_A_HINT) {
        return None;
    }
    let mut hint = Hint::in_summary(summary, title, loader.time)?;
    let batches = words::count(loader.count, "batch");
    let each = words::time(loader.mean());
    hint.wording.say(format!("Getting {batches} takes {}: {each} each.", of_host(summary, loader.time)));
    if summary.gpu.is_some_and(|gpu| summary.share(gpu + loader.time / 2) >= 1.0) {
        hint.doubt("The GPU works for most of the time, so much of this may overlap the step before.");
    }
    hint.wording.fact("in the DataLoader", "", loader);
    Some(hint)
}
