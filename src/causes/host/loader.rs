//! Host time that lies in a PyTorch DataLoader, whether the thread computes or waits there.

use crate::base::{Duration, SpanSet, Tally};
use crate::catalog::{LoaderWork, is_inline_loader};
use crate::causes::{FixCost, Tip, caveat};
use crate::inputs::Samples;
use crate::locate::{BlamedSpans, stack_times};
use crate::phases::PhaseView;
use crate::trace::{Frame, Name, StackId, Trace};

pub const LOADER_TITLE: &str = "The GPU waits for your DataLoader";

/// What a DataLoader does in some spans, if it has most of their time.
pub fn loader_work(phase: &PhaseView, spans: &BlamedSpans) -> Option<LoaderWork> {
    let trace = phase.trace;
    let in_range = |range: Name| Some(LoaderWork::Fetching).filter(|_| is_inline_loader(trace.recorded(range)));
    let mut times = Tally::default();
    for time in stack_times(phase.graph, spans) {
        if let Some(work) = time.stack.and_then(|stack| in_stack(trace, stack)).or(time.range.and_then(in_range)) {
            times.add(work, time.time);
        }
    }
    let in_loader: Duration = times.total().time;
    if 2 * in_loader > spans.time() { times.ranked().first().map(|(work, _)| *work) } else { None }
}

/// What a DataLoader does in some stretches of the thread that feeds the GPU, if it has most of their samples.
pub fn sampled_loader_work(samples: &Samples, stretches: &SpanSet) -> Option<LoaderWork> {
    let all = &samples.trace.python_samples;
    let inside = stretches.spans().iter().flat_map(|span| all.within(samples.feeder, *span));
    let mut works: Vec<_> = inside.map(|sample| in_stack(samples.trace, all.stack[sample])).collect();
    works.sort_unstable();
    works.chunk_by(PartialEq::eq).find(|alike| 2 * alike.len() > works.len())?[0]
}

fn in_stack(trace: &Trace, stack: StackId) -> Option<LoaderWork> {
    let work = |frame: Frame| LoaderWork::in_function(trace.recorded(frame.file?), trace.recorded(frame.function?));
    trace.stacks.frames(stack).find_map(work)
}

pub fn loader_sentence(work: LoaderWork) -> &'static str {
    match work {
        LoaderWork::Fetching => {
            "Most of that is in a DataLoader with no workers, which makes each batch on this thread."
        }
        LoaderWork::AwaitingWorkers => "Most of that is in a DataLoader, which waits for a batch from its workers.",
        LoaderWork::Restarting => "Most of that is in a DataLoader, which starts and stops its workers in each epoch.",
    }
}

pub fn loader_tip(work: LoaderWork) -> Tip {
    match work {
        LoaderWork::Fetching => Tip::new(
            "set num_workers",
            "Give the DataLoader workers (num_workers of about the number of cores), with pin_memory=True, and \
             persistent_workers=True unless you change the dataset between epochs. The dataset must not use {CUDA}.",
        )
        .with(caveat::LOADER_WORKERS)
        .costing(FixCost::LOADER_WORKERS),
        LoaderWork::AwaitingWorkers => Tip::new(
            "raise num_workers",
            "Raise the DataLoader's num_workers if cores are free; otherwise make each sample cheaper, or decode and \
             augment on the GPU.",
        )
        .with(caveat::LOADER_WORKERS)
        .costing(FixCost::LOADER_WORKERS),
        LoaderWork::Restarting => Tip::new(
            "set persistent_workers",
            "Give the DataLoader persistent_workers=True. Its workers then do not see changes that you make to the \
             dataset between epochs.",
        ),
    }
}
