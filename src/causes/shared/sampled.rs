//! What samples of Python can show with no profiler: the GPU idles while its thread computes or waits.

use crate::base::{CountAndTime, SpanSet, ratio, words};
use crate::catalog::WaitKind;
use crate::causes::{Confidence, Gauge, Hint, Mark, capital};
use crate::inputs::Samples;
use crate::locate::BlamedSpan;

/// From this GPU load on, the thread may well be waiting for the GPU, inside a call that looks like computing. A guess.
const BUSY_GPU: f64 = 0.6;
/// An activity that takes less than this share of the thread's time is no finding. A guess.
const MIN_SHARE: f64 = 0.2;

/// The stretches in which the thread that feeds the GPU is in a wait that `is_meant` accepts.
pub fn sampled_waits(samples: &Samples, is_meant: fn(WaitKind) -> bool) -> SpanSet {
    let waits = samples.trace.waits_of(samples.feeder).map(|wait| samples.trace.waits.get(wait));
    waits.filter(|wait| is_meant(wait.kind)).map(|wait| wait.span.clip(samples.judged)).collect()
}

/// A hint that the GPU idles because its thread `does` something in `stretches`, if those are long enough to say so.
pub fn sampled_hint(samples: &Samples, stretches: &SpanSet, does: &str, remark: Option<&str>) -> Option<Hint> {
    let Samples { trace, feeder, judged, .. } = *samples;
    let load = samples.load.filter(|load| *load < BUSY_GPU)?;
    let cost = stretches.total();
    let share = ratio(cost, judged.len());
    // The GPU's own share of the time may be spent waiting for it.
    if share < MIN_SHARE.max(load) || samples.is_brief {
        return None;
    }
    let blame = stretches.spans().iter().map(|span| BlamedSpan::stretch(feeder, *span)).collect();
    let mut hint = Hint { cost, confidence: Confidence::Medium, blame, ..Hint::default() };
    let who = trace.thread_in_words(feeder);
    let [load, share] = [load, share].map(words::percent);
    hint.wording.say(format!("The GPU's load is {load}, and {who} {does} for {share} of the time."));
    hint.wording.evidence.extend(remark.map(str::to_owned));
    if !samples.is_sure {
        hint.doubt(format!(
            "{} is taken to feed the GPU, but other threads work too, and the samples do not show which does.",
            capital(&who)
        ));
    }
    let count = stretches.spans().iter().map(|span| trace.python_samples.within(feeder, *span).len()).sum();
    hint.wording.fact(format!("samples in which it {does}"), who, CountAndTime { count, time: cost });
    hint.wording.show(Mark::on_board(Gauge::GpuLoad, judged, "the stretch that was judged"), None);
    Some(hint)
}
