//! Time that a training loop spends on getting its batches, by its own log or by PyTorch's table.

use super::{FoundHint, Hint, PLAIN_FROM, WORTH_A_HINT, of_host};
use crate::base::{CountAndTime, Span, SpanSet, ratio, words};
use crate::catalog::{Software, is_data_loading, is_inline_loader};
use crate::causes::{Confidence, Mark, Tip, caveat, host_bound, input_wait};
use crate::inputs::Analysis;
use crate::trace::Range;

pub fn wait_for_batches(run: &Analysis) -> FoundHint {
    match in_table(run, false, "The GPU waits for the DataLoader's workers") {
        Some(hint) => hint.advising([Tip::new(input_wait::MORE_WORKERS).with(caveat::LOADER_WORKERS)]),
        None => in_log(run),
    }
}

pub fn inline_loader(run: &Analysis) -> FoundHint {
    in_table(run, true, "The GPU waits while a DataLoader with no workers makes each batch")?
        .advising([Tip::new(host_bound::GIVE_WORKERS).with(caveat::LOADER_WORKERS)])
}

fn in_table(run: &Analysis, is_inline: bool, title: &str) -> Option<Hint> {
    let trace = run.trace;
    let summary = run.summary.as_ref()?;
    let is_loader = |name: &str| name.starts_with("enumerate(DataLoader)") && is_inline_loader(name) == is_inline;
    let loader = run.tables.ranges.iter().find(|entry| is_loader(trace.recorded(entry.name)))?.sum();
    if summary.gpu.is_some_and(|gpu| summary.share(gpu) > 1.0 - WORTH_A_HINT) {
        return None;
    }
    let mut hint = Hint::in_summary(summary, title, loader.time)?;
    hint.wording.say(format!(
        "Getting {} takes {}: {} each.",
        words::count(loader.count, "batch"),
        of_host(run, summary, loader.time),
        words::time(loader.mean())
    ));
    if summary.gpu.is_some_and(|gpu| summary.share(gpu + loader.time / 2) >= 1.0) {
        hint.doubt("The GPU works for most of the time, so much of this may overlap the step before.");
    }
    hint.wording.fact("in the DataLoader", "", loader);
    Some(hint)
}

/// The first batch waits for the workers to start, and is left out.
fn in_log(run: &Analysis) -> FoundHint {
    let trace = run.trace;
    if !trace.calls.is_empty() || !trace.ops.is_empty() {
        return None;
    }
    let label = run.tables.ranges.iter().map(|entry| entry.name).find(|name| is_data_loading(trace.recorded(*name)))?;
    let mut waits: Vec<Range> = trace.ranges.iter().filter(|range| range.name == label).skip(1).collect();
    // A last line that was cut off has lost the rest of its iteration.
    let is_in_whole = waits.first()?.parent.is_some();
    let cut_off = waits.pop_if(|last| is_in_whole && last.parent.is_none());
    let steady = Span::new(waits[0].span.start, cut_off.map_or(run.run.end, |last| last.span.start));
    let logged: SpanSet = trace.ranges.span.iter().map(|span| span.clip(steady)).collect();
    let waited: CountAndTime = waits.iter().map(|range| range.span.len()).collect();
    let share = ratio(waited.time, logged.total());
    if share < WORTH_A_HINT || trace.ranges.name.iter().all(|name| *name == label) {
        return None;
    }
    let confidence = if share >= PLAIN_FROM { Confidence::Medium } else { Confidence::Low };
    let mut hint =
        Hint::new(format!("{} of each iteration goes to loading data", words::percent(share)), waited.time, confidence);
    let name = trace.short(label);
    hint.wording.say(format!(
        "After the first iteration, \"{name}\" takes {} of each {}. The GPU gets no new work meanwhile (inferred from \
         that name).",
        words::time(waited.mean()),
        words::time(logged.total().per(waited.count))
    ));
    hint.wording.say("If that timer also covers the copy to the GPU, part of it may be a wait for the step before.");
    hint.wording.fact(&name, "", waited);
    let typical = waits[waits.len() / 2];
    hint.wording.show(Mark::on_thread(typical.thread, typical.span, &name), None);
    hint.advising([
        Tip::new(
            "Load with more worker processes if cores are free, keep the data on a local SSD, and make each sample \
             cheaper: resize copies of the files once, or decode and augment on the GPU. Those two change the pixels \
             slightly.",
        ),
        Tip::of(Software::PyTorch, "raise the DataLoader's num_workers.").with(caveat::LOADER_WORKERS),
    ])
}
