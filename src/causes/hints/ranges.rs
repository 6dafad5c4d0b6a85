//! A summary in which a repeated range lasts far longer than the CUDA calls and the GPU's work together.

use super::{FoundHint, Hint};
use crate::base::{Duration, ratio, words};
use crate::causes::Tip;
use crate::inputs::summary::MIN_CALLS;
use crate::inputs::{Analysis, TableEntry};
use crate::trace::SummaryKind;

/// The range must take this many times as long as those.
const FAR_LONGER: i64 = 2;

/// Less its longest instance, which may be start-up.
fn steady(range: &TableEntry) -> Duration {
    range.total - range.max.unwrap_or_default()
}

pub fn outside_cuda(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    let summary = run.summary.as_ref().filter(|_| run.trace.table_totals.of(SummaryKind::Operator).is_none())?;
    let gpu = summary.gpu?;
    let calls = summary.host.map(|_| summary.steady_host())?;
    let is_long = |range: &&TableEntry| range.count >= MIN_CALLS && steady(range) >= FAR_LONGER * gpu.max(calls);
    let long: Vec<&TableEntry> = run.tables.ranges.iter().filter(is_long).take(2).collect();
    let outer = long.first()?;
    let name = trace.short(long.last()?.name);
    let mut hint =
        Hint::in_summary(summary, format!("Most of \"{name}\" is spent outside CUDA"), steady(outer) - calls)?;
    hint.wording.say(format!(
        "All CUDA calls take {} and the GPU's work {}, which is {} of the {} in \"{}\".",
        words::time(calls),
        words::time(gpu),
        words::percent(ratio(gpu, outer.total)),
        words::time(outer.total),
        trace.short(outer.name)
    ));
    hint.doubt("So the GPU waits for host code or for input, unless that range runs on several threads at once.");
    for range in long {
        hint.wording.fact(trace.short(range.name), "", range.sum());
    }
    hint.advising([Tip::new(
        "Move that work to {workers} or to the GPU, or do it while the GPU runs the request before.",
    )])
}
