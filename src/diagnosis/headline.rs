//! The diagnosis in one line. Where no finding leads, each kind of input words its own.

use super::Verdict;
use super::worded::WordedFinding;
use crate::base::words;
use crate::causes::{CauseFlags, Recurrence};
use crate::inputs::{Diagnosed, Inputs, NO_GPU_WORK, headline_of_loop};
use crate::trace::{Captured, Recorder};

pub fn headline_of_stall(inputs: &Inputs, stall: &WordedFinding) -> String {
    if stall.recurrence == Recurrence::Startup || stall.code.has(CauseFlags::BREAKS_RESULTS) {
        return stall.title.clone();
    }
    let is_start_up = inputs.is_nearly_all_start_up();
    let doubt =
        if stall.price.without_tracing.is_some() && !is_start_up { ", at least under the profiler" } else { "" };
    headline_of_loop(format!("{}{doubt}", stall.title), is_start_up)
}

pub fn headline_of_gpu_work(inputs: &Inputs, verdict: Verdict, finding: &WordedFinding) -> String {
    let subject = if verdict == Verdict::GpuBound { "The GPU is the limit" } else { "On the GPU" };
    headline_of_loop(format!("{subject}: {}", words::uncapitalised(&finding.title)), inputs.is_nearly_all_start_up())
}

pub fn headline_if_busy(inputs: &Inputs, load: f64) -> String {
    let headline = inputs.each().find_map(|input| input.headline_if_busy(load));
    let headline =
        headline.unwrap_or_else(|| format!("The GPU is the limit: it works {} of the time", words::percent(load)));
    headline_of_loop(headline, inputs.is_nearly_all_start_up())
}

pub fn headline_if_unsure(inputs: &Inputs, diagnosed: &Diagnosed) -> String {
    let trace = inputs.run.trace;
    let headline = if trace.has(Captured::SERIALISED_KERNELS) {
        "This profile holds kernel metrics, not a timeline"
    } else if trace.ops.is_empty() && !trace.complaints.is_empty() {
        // PyTorch's profiler also complains when it was only asked for the CPU.
        if trace.platform.recorder == Some(Recorder::PyTorch) {
            NO_GPU_WORK
        } else {
            "The profiler failed to record the GPU's work"
        }
    } else if let Some(headline) = inputs.each().find_map(|input| input.headline_if_unsure(diagnosed)) {
        return headline;
    } else if trace.has_events() {
        NO_GPU_WORK
    } else {
        "The trace is empty: the profiler saw no CUDA work, or was stopped before it saved any"
    };
    headline.to_owned()
}
