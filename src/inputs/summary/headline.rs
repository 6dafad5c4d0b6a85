//! What to say of a profiler's summary: what leads in it, what it adds up to, and which tables it lacks.

use super::Summary;
use super::sentences::how_long;
use crate::base::{Duration, ratio, words};
use crate::catalog::{Family, LONGEST_SHOWN_NAME};
use crate::causes::Recurrence;
use crate::inputs::{Analysis, TableEntry, WorkKind};
use crate::plan::Finding;
use crate::trace::{SummaryKind, Trace};

/// A hint leads the report from this share of the time after start-up.
const WORTH_A_HEADLINE: f64 = 0.25;
pub const MOST: f64 = 0.5;

pub fn is_pytorchs(trace: &Trace) -> bool {
    trace.table_totals.of(SummaryKind::Operator).is_some()
}

/// PyTorch's table sums all that the host does while it is profiled. Its older profiler, which lists no call or kernel,
/// counts the GPU's idle time as work. A collective may only be waiting.
pub fn load_of_summary(run: &Analysis, summary: &Summary) -> Option<f64> {
    let is_recent = !summary.calls.is_empty() || !run.tables.ops.is_empty();
    let collectives = run.kinds.time(|kind| kind.class.family == Family::Collective);
    if is_pytorchs(run.trace) && is_recent { Some(summary.share(summary.gpu? - collectives)) } else { None }
}

/// The GPU's work is a good part of all the time that the tables show.
pub fn is_of_the_gpu(summary: &Summary) -> bool {
    summary.gpu.is_some_and(|gpu| summary.share(gpu) >= WORTH_A_HEADLINE)
}

/// The finding that leads where none is sure enough for a verdict.
pub fn lead_of_summary(summary: &Summary, found: &[Finding]) -> Option<usize> {
    let leads = |one: &Finding| match one.phase() {
        Recurrence::Steady => summary.share(one.weight) >= WORTH_A_HEADLINE,
        Recurrence::Startup => one.weight > summary.steady(),
    };
    (0..found.len()).filter(|at| leads(&found[*at])).max_by_key(|at| found[*at].weight)
}

/// Where no finding leads.
pub fn headline_of_summary(run: &Analysis, summary: &Summary) -> String {
    let of_gpu = || gpu_headline(run).filter(|_| is_of_the_gpu(summary) || summary.host.is_none());
    let headline = of_gpu()
        .or_else(|| operator_headline(run, summary))
        .or_else(|| host_headline(run, summary))
        .or_else(|| gpu_headline(run));
    headline
        .or_else(|| other_headline(run))
        .unwrap_or("The costliest rows are cut off, and the rest cannot say what is slow".into())
}

/// A kernel's name as people say it, and any other as it stands.
pub fn name_of(trace: &Trace, entry: &TableEntry) -> String {
    if entry.kind.is_some() { trace.short(entry.name) } else { words::cut(trace.shown(entry.name), LONGEST_SHOWN_NAME) }
}

/// The GPU's work by name, with what one of its rows is and what they all add up to.
pub fn gpu_rows<'r>(run: &'r Analysis) -> Option<(&'r [TableEntry], &'static str, Duration)> {
    let tables = &run.tables;
    let table_totals = &run.trace.table_totals;
    let kernels = tables.ops.iter().filter(|entry| entry.kind == Some(WorkKind::Kernel));
    let of_kernels: Duration = kernels.map(|entry| entry.total).sum();
    // A graph's kernels, and those of an extension, have no operator.
    if 2 * tables.operator_work.iter().map(|entry| entry.total).sum::<Duration>() > of_kernels {
        let noun = if is_pytorchs(run.trace) { "operator" } else { "layer" };
        return Some((&tables.operator_work, noun, table_totals.time_of(SummaryKind::OperatorWork)?));
    }
    if of_kernels.is_positive() { Some((&tables.ops, "kernel", run.summary.as_ref()?.gpu?)) } else { None }
}

pub fn gpu_headline(run: &Analysis) -> Option<String> {
    let (rows, noun, whole) = gpu_rows(run)?;
    let top = rows.iter().find(|entry| entry.kind.is_none_or(|kind| kind == WorkKind::Kernel))?;
    let name = name_of(run.trace, top);
    let share = ratio(top.total, whole);
    let listed: Duration = rows.iter().map(|entry| entry.total).sum();
    Some(if share >= MOST {
        format!("One {noun}, {name}, takes {} of the GPU's time", words::percent(share))
    } else if noun == "layer" && ratio(listed, whole) < MOST {
        format!(
            "The pasted layers are only {} of the time, and the rest may hold a slower one",
            words::percent(ratio(listed, whole))
        )
    } else {
        format!("No {noun} takes half of the GPU's time: {name} has the most, {}", words::percent(share))
    })
}

/// For operators whose table gives no total for the GPU.
fn operator_headline(run: &Analysis, summary: &Summary) -> Option<String> {
    if run.trace.table_totals.is_cut(SummaryKind::OperatorWork) {
        return None;
    }
    let top = run
        .tables
        .operator_work
        .first()
        .filter(|top| summary.gpu.is_none() && top.total >= summary.steady_host() / 2)?;
    Some(format!("Of these rows, {} takes the most GPU time, {}", name_of(run.trace, top), how_long(top)))
}

fn host_headline(run: &Analysis, summary: &Summary) -> Option<String> {
    let host = summary.host.map(|_| summary.steady_host())?;
    let call = summary.calls.iter().max_by_key(|call| call.recurring().time);
    let calling = call.map(|call| call.recurring().time);
    let whole = if is_pytorchs(run.trace) { "the host's time" } else { "the time in CUDA calls" };
    if let Some(operator) = run.tables.host_operators.first().filter(|entry| Some(entry.total) > calling) {
        return Some(format!(
            "{} takes {} of {whole}",
            name_of(run.trace, operator),
            words::percent(ratio(operator.total, host))
        ));
    }
    let call = call?;
    let share = words::percent(ratio(calling?, host));
    let name = run.trace.shown(call.entry.name);
    Some(match call.kind {
        kind if kind.is_sync() && summary.gpu.is_none() => {
            format!("The host mostly waits for the GPU: {name} takes {share} of {whole}")
        }
        kind if kind.is_copy() => format!("{name} takes {share} of {whole}, for copies or for the kernels before them"),
        _ => format!("{name} takes {share} of {whole}"),
    })
}

/// With neither calls nor kernels.
fn other_headline(run: &Analysis) -> Option<String> {
    let trace = run.trace;
    let tables = &run.tables;
    let top = |rows: &[TableEntry], kind| rows.first().copied().filter(|_| trace.table_totals.time_of(kind).is_some());
    if let Some(copy) = top(&tables.ops, SummaryKind::Copy) {
        return Some(format!(
            "{} takes {}, but no kernel was pasted to set against it",
            trace.short(copy.name),
            words::time(copy.total)
        ));
    }
    if let Some(range) = top(&tables.ranges, SummaryKind::Range) {
        return Some(format!("\"{}\" takes the most time, {}", name_of(trace, &range), how_long(&range)));
    }
    let call = top(&tables.os_calls, SummaryKind::Os)?;
    Some(format!(
        "Threads spend most of their OS time in {}, which does not show what the GPU did",
        trace.shown(call.name)
    ))
}
