//! What to record where the input cannot answer, with the tools that the machine is likely to have.

use super::Analysis;
use crate::catalog::Jetson;
use crate::causes::Code;
use crate::diagnosis::json::Report;
use crate::trace::{Captured, SummaryKind, Trace};

/// On a Jetson it needs root, whose path lacks CUDA's own.
pub fn nvprof(trace: &Trace) -> &'static str {
    if trace.platform.is_jetson() { "sudo /usr/local/cuda/bin/nvprof" } else { "nvprof" }
}

/// The profiler command that records everything that the diagnosis uses.
pub fn command(run: &Analysis, report: &Report) -> String {
    let trace = run.trace;
    let platform = &run.trace.platform;
    let sudo = if platform.is_jetson() { "sudo " } else { "" };
    let is_old = platform.jetson().is_some_and(Jetson::ends_at_cuda_10);
    if run.sampled.is_some() {
        let profiler = if is_old { "" } else { " --profiler nsys" };
        return format!("{sudo}trace-lens record{profiler} -- python3 your-program.py");
    }
    if trace.table_totals.of(SummaryKind::Operator).is_some() {
        return "prof.export_chrome_trace(\"trace.json\")".to_owned();
    }
    let mut traced = vec!["cuda", "nvtx", "osrt"];
    // An nsys refuses a value that it does not know, and those of nvprof's day know neither of these.
    let is_recent = !is_old && !trace.has(Captured::BY_NVPROF);
    if is_recent && (platform.may_be_python() || report.notes.iter().any(|note| note.cause == Some(Code::PythonGil))) {
        traced.push("python-gil");
    }
    if platform.may_have_dla() {
        traced.push("cudla");
    }
    // Each rank needs a file of its own.
    let name = if run.graph.collectives.ranks.is_empty() { "run" } else { "run.%h.%p" };
    let graphs =
        if run.summary.as_ref().is_some_and(|summary| summary.hides_graphs) { " --cuda-graph-trace=node" } else { "" };
    format!("{sudo}nsys profile --trace={}{graphs} --export=sqlite -o {name} ./your-program", traced.join(","))
}

/// A Nano, a TX1 or a TX2 may have only nvprof. It is of no more use to someone who gave its whole recording.
pub fn without_nsys(run: &Analysis, report: &Report) -> Option<String> {
    let trace = run.trace;
    let platform = &run.trace.platform;
    let may_be_old = platform.is_jetson() && platform.jetson().is_none_or(Jetson::ends_at_cuda_10);
    let has_nsys = platform.profiler.as_ref().is_some_and(|profiler| profiler.starts_with("nsys"));
    let asks_for_nsys = report.record_next.as_ref().is_some_and(|command| command.contains("nsys profile"));
    if !asks_for_nsys || has_nsys || run.is_replayable() || !may_be_old && !trace.has(Captured::BY_NVPROF) {
        return None;
    }
    Some(format!("Where nsys is not installed, record with `{} -o run.nvvp ./your-program`.", nvprof(trace)))
}
