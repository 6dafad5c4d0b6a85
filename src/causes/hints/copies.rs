//! What a summary shows of copies: that they are tiny, pageable, migrations, or simply most of the GPU's work.

use super::{FoundHint, Hint, PLAIN_FROM, of_host};
use crate::base::{CountAndTime, Duration, micros, ratio, words};
use crate::catalog::{CallKind, LoggedStage};
use crate::causes::{Code, Confidence, Tip, copy_bound_tips, page_faults, pageable_copy, small_copy_tips};
use crate::inputs::Analysis;
use crate::inputs::summary::CallRow;
use crate::trace::{Captured, SummaryKind, SummaryRow, Trace};

/// A copy of this length on the GPU, or a call of the second, moves next to nothing.
const TINY_COPY: Duration = micros(10);
const BRIEF_CALL: Duration = micros(40);
/// They could be gathered if there are this many, and this many for each kernel.
const MIN_SMALL: usize = 1000;
const COPIES_PER_KERNEL: usize = 4;
/// Copies dwarf the kernels from this many times their time.
const DWARF: f64 = 1.5;

fn sum_of<'r>(rows: impl Iterator<Item = &'r SummaryRow>) -> CountAndTime {
    rows.map(|row| CountAndTime { count: row.count, time: row.total }).sum()
}

fn is_upload(trace: &Trace, row: &SummaryRow) -> bool {
    ["HtoD", "HtoA", "Host-to-"].iter().any(|way| trace.recorded(row.name).contains(way))
}

fn is_download(trace: &Trace, row: &SummaryRow) -> bool {
    ["DtoH", "AtoH", "-to-Host"].iter().any(|way| trace.recorded(row.name).contains(way))
}

fn transfers(trace: &Trace) -> impl Iterator<Item = &SummaryRow> + Clone {
    trace.summary_of(SummaryKind::Copy).filter(|row| is_upload(trace, row) || is_download(trace, row))
}

fn is_tiny(row: &SummaryRow) -> bool {
    row.count >= MIN_SMALL && row.median.unwrap_or(row.total.per(row.count)) <= TINY_COPY
}

/// Only PyTorch's names say so.
fn is_pageable(trace: &Trace, row: &SummaryRow) -> bool {
    trace.recorded(row.name).contains("Pageable") && row.total.per(row.count) > TINY_COPY
}

fn tabulate<'r>(trace: &Trace, rows: impl Iterator<Item = &'r SummaryRow>, hint: &mut Hint) {
    for row in rows {
        hint.wording.fact(trace.shown(row.name), "", CountAndTime { count: row.count, time: row.total });
    }
}

pub fn small_copies(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    let summary = run.summary.as_ref()?;
    let rows = trace.summary_of(SummaryKind::Copy).filter(|row| is_tiny(row));
    let is_brief = |call: &&CallRow| call.entry.count >= MIN_SMALL && call.typical() <= BRIEF_CALL;
    let on_gpu = sum_of(rows.clone());
    let calls = summary.of_kind(CallKind::is_copy);
    let has_rows = trace.summary_of(SummaryKind::Copy).next().is_some();
    // The time of other calls may be that of large copies, or of the kernels that they wait for.
    let is_of_those = |call: &&CallRow| is_brief(call) || has_rows && call.entry.count >= on_gpu.count / 2;
    let in_calls: CountAndTime = calls.filter(is_of_those).map(|call| call.recurring()).sum();
    let own = if has_rows {
        (in_calls.time - summary.gpu.unwrap_or_default()).or_zero() + on_gpu.time
    } else {
        in_calls.time
    };
    let count = if has_rows { on_gpu.count } else { in_calls.count };
    let kernels = run.totals.kernels.count.max(summary.launches().count);
    if count < MIN_SMALL.max(kernels.saturating_mul(COPIES_PER_KERNEL)) {
        return None;
    }
    let mut hint =
        Hint::in_summary(summary, format!("{} tiny copies, where a few would do", words::number(count)), own)?;
    let beside = if kernels > 0 { format!(", against {}", words::count(kernels, "kernel")) } else { String::new() };
    if has_rows {
        hint.wording.say(format!(
            "{} take {} each on the GPU{beside}. That is nearly all the fixed cost of a copy, so each moves little (inferred).",
            words::count(count, "copy"),
            words::time(on_gpu.mean())
        ));
    } else {
        hint.wording.say(format!(
            "{} take {} each{beside}, so each moves little (inferred).",
            words::count(count, "copy call"),
            words::time(in_calls.mean())
        ));
    }
    if in_calls.count > 0 {
        hint.wording.say(format!("The calls take {}.", of_host(run, summary, in_calls.time)));
        hint.wording.fact("copy calls", "", in_calls);
    }
    tabulate(trace, rows.clone(), &mut hint);
    match rows.max_by_key(|row| row.count) {
        Some(row) if is_upload(trace, row) || is_download(trace, row) => hint.advising(small_copy_tips(is_upload(trace, row))),
        _ => hint.advising([Tip::new(
            "Copy whole arrays, not elements or rows: gather the pieces with one kernel or in one buffer, or use cudaMemcpy2D.",
        )]),
    }
}

pub fn pageable_copies(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    let summary = run.summary.as_ref()?;
    let rows = transfers(trace).filter(|row| is_pageable(trace, row));
    let moved = sum_of(rows.clone());
    let mut hint = Hint::in_summary(summary, "Your copies go through pageable memory", moved.time)?;
    hint.wording.say(format!(
        "{} take {}, {} of the GPU's time. From pinned memory they would be faster, and need not block the host.",
        words::count(moved.count, "pageable copy"),
        words::time(moved.time),
        words::percent(ratio(moved.time, summary.gpu?))
    ));
    tabulate(trace, rows.clone(), &mut hint);
    hint.advising(pageable_copy::tips(2 * sum_of(rows.filter(|row| is_download(trace, row))).time > moved.time))
}

pub fn copy_bound(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    let summary = run.summary.as_ref()?;
    let moved = sum_of(transfers(trace));
    let gpu = summary.gpu?;
    let is_explained = |row: &&SummaryRow| is_pageable(trace, row) || is_tiny(row) && small_copies(run).is_some();
    // Rows that were left out may all be kernels.
    let others = gpu - moved.time;
    if ratio(moved.time, others.max(micros(1))) < DWARF
        || 2 * sum_of(transfers(trace).filter(is_explained)).time > moved.time
    {
        return None;
    }
    // Asynchronous copies can hide behind the kernels, unless one way alone takes longer than those.
    let uploads = sum_of(transfers(trace).filter(|row| is_upload(trace, row))).time;
    let blocking: Duration = summary.of_kind(|kind| kind == CallKind::Copy).map(|call| call.entry.total).sum();
    let may_be_hidden = uploads.max(moved.time - uploads) <= others && 2 * blocking < moved.time;
    if may_be_hidden && summary.host.is_some_and(|host| host < moved.time) {
        return None;
    }
    let title = format!("Copies take {} of the GPU's time", words::percent(ratio(moved.time, gpu)));
    let mut hint = Hint::in_summary(summary, title, moved.time)?;
    hint.wording.say(format!(
        "{} between the host and the GPU take {}, and everything else on the GPU {}. Faster kernels would change little.",
        words::count(moved.count, "copy"),
        words::time(moved.time),
        words::time(others)
    ));
    if may_be_hidden {
        hint.doubt("That holds only if they do not overlap the kernels, which a summary cannot show.");
    }
    tabulate(trace, transfers(trace), &mut hint);
    if !transfers(trace).any(|row| trace.recorded(row.name).contains("Pinned")) {
        hint.suspect(
            Code::PageableCopy,
            "A summary does not say whether the host's buffers are pinned. A full trace does.",
        );
    }
    hint.advising(copy_bound_tips())
}

/// The upload alone must be longer: with no sync before it, a download also waits for the kernels.
pub fn copies_in_log(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    if !trace.has(Captured::LENGTHS_ONLY) || !trace.calls.is_empty() || run.summary.is_some() {
        return None;
    }
    let stages = || trace.ranges.iter().map(|range| (LoggedStage::of(trace.recorded(range.name)), range.span.len()));
    let sum = |stage| stages().filter(|(own, _)| *own == Some(stage)).map(|(_, time)| time).collect::<CountAndTime>();
    let [upload, kernels, download] = [LoggedStage::Upload, LoggedStage::Kernel, LoggedStage::Download].map(sum);
    let moved = upload.time + download.time;
    if kernels.count == 0 || ratio(upload.time, kernels.time) < DWARF || ratio(moved, run.run.len()) < PLAIN_FROM {
        return None;
    }
    let mut hint = Hint::new("By your timers, the copies take longer than the kernel", moved, Confidence::Low);
    hint.wording.say(format!(
        "The copies take {}, and the kernel {} (inferred from their labels). That holds only if the kernel's timer ends \
         with a sync, and the first copy's leaves out CUDA's start-up.",
        words::time(moved),
        words::time(kernels.time)
    ));
    hint.wording.fact("copies", "", [upload, download].into_iter().sum());
    hint.wording.fact("kernels", "", kernels);
    hint.advising(copy_bound_tips())
}

pub fn migrations(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    let summary = run.summary.as_ref()?;
    // nvprof's rows of faults and of transfers are of the same stretches.
    let longest = trace.summary_of(SummaryKind::Migration).max_by_key(|row| row.total)?;
    let is_prefetched = summary.calls.iter().any(|call| trace.recorded(call.entry.name).contains("Prefetch"));
    if is_prefetched || longest.count < super::calls::SURELY_A_LOOP {
        return None;
    }
    let mut hint = Hint::in_summary(summary, "Managed memory migrates piece by piece", longest.total)?;
    let beside =
        summary.kernels.map(|kernels| format!(", against {} of kernels, which include it", words::time(kernels)));
    hint.wording.say(format!(
        "{} comes {} and takes {}{}. No call prefetches it, so it moves on demand (inferred).",
        trace.shown(longest.name),
        words::count(longest.count, "time"),
        words::time(longest.total),
        beside.unwrap_or_default()
    ));
    if summary.calls.is_empty() || summary.kernels.is_none_or(|kernels| ratio(longest.total, kernels) < PLAIN_FROM) {
        hint.confidence = Confidence::Low;
    }
    tabulate(trace, trace.summary_of(SummaryKind::Migration), &mut hint);
    hint.advising(page_faults::tips())
}
