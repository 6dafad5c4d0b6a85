//! A benchmark's typical inference, from its record of each or from its log.

use crate::base::{Duration, Span, SpanSet, median, ratio};
use crate::trace::{Inference, InferenceTimes, Trace};

pub fn typical_inference(trace: &Trace) -> Option<InferenceTimes> {
    let all = &trace.inferences;
    let Some(whole) = all.iter().map(Inference::span).reduce(Span::hull) else { return trace.benchmark };
    let typical = |part: fn(&Inference) -> Span| Some(median(all.iter().map(|one| part(one).len())));
    let computes = || all.iter().map(|one| one.compute.len());
    let computing: SpanSet = all.iter().map(|one| one.compute).collect();
    Some(InferenceTimes {
        enqueue: typical(|one| one.enqueue).filter(|enqueue| *enqueue > Duration::ZERO),
        upload: typical(|one| one.upload),
        compute: typical(|one| one.compute),
        download: typical(|one| one.download),
        latency: None,
        end_to_end: None,
        period: Some(whole.len().per(all.len())),
        load: Some(ratio(computing.total(), whole.len())),
        compute_range: computes().min().zip(computes().max()),
    })
}
