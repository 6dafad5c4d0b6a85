//! A benchmark's typical inference, from its record of each or from its log.

use crate::base::stats::median;
use crate::base::{Cover, Duration, Span, ratio};
use crate::trace::{Benchmark, Inference, Trace};

pub fn typical_inference(trace: &Trace) -> Option<Benchmark> {
    let all = &trace.inferences;
    let Some(whole) = all.iter().map(Inference::span).reduce(Span::hull) else { return trace.benchmark };
    let typical = |part: fn(&Inference) -> Span| Some(median(all.iter().map(|one| part(one).len())));
    let computes = || all.iter().map(|one| one.compute.len());
    let computing: Cover = all.iter().map(|one| one.compute).collect();
    Some(Benchmark {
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
