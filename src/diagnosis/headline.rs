//! The diagnosis in one line.

use super::benchmark;
use super::json::{FindingJson, Report, Verdict};
use super::verdict::BUSY_ENOUGH;
use crate::base::words;
use crate::catalog::CallKind;
use crate::causes::{CauseFlags, Recurrence};
use crate::inputs::summary::Summary;
use crate::inputs::summary::headline::{gpu_headline, headline_of_summary};
use crate::inputs::timeline::Idle;
use crate::inputs::{Analysis, board, log};
use crate::plan::{FixPlan, Unfinished};
use crate::trace::{Captured, Recorder};

const NO_GPU_WORK: &str = "The trace holds no GPU work";

pub fn of_finding(run: &Analysis, finding: &FindingJson) -> String {
    if finding.phase == Recurrence::Startup || finding.code.has(CauseFlags::BREAKS_RESULTS) {
        return finding.title.clone();
    }
    let doubt = if finding.saving_without_tracing_s.is_some() && !run.is_nearly_all_start_up() {
        ", at least under the profiler"
    } else {
        ""
    };
    after_start_up(run, format!("{}{doubt}", finding.title))
}

pub fn of_gpu_work(run: &Analysis, verdict: Verdict, finding: &FindingJson) -> String {
    let subject = if verdict == Verdict::GpuBound { "The GPU is the limit" } else { "On the GPU" };
    after_start_up(run, format!("{subject}: {}", words::uncapitalised(&finding.title)))
}

/// A run that is nearly all start-up says so first.
fn after_start_up(run: &Analysis, of_the_loop: String) -> String {
    if !run.is_nearly_all_start_up() && !run.summary.as_ref().is_some_and(Summary::is_nearly_all_start_up) {
        return of_the_loop;
    }
    format!("Nearly all start-up; then {}", words::uncapitalised(&of_the_loop))
}

pub fn headline_when_busy(run: &Analysis, load: f64) -> String {
    if run.trace.ops.is_empty() {
        if let Some(typical) = run.benchmark {
            return benchmark::when_busy(run, typical);
        }
        if let Some(work) = run.summary.as_ref().and_then(|_| gpu_headline(run)) {
            return format!("The GPU is the limit. {work}");
        }
    }
    let busiest = run.loads.iter().rev().max_by_key(|one| one.worked(run.phases.window));
    if let Some(busiest) = busiest.filter(|_| run.busy_share() < BUSY_ENOUGH) {
        let name = busiest.name(&run.graph);
        let load = words::percent(load);
        return after_start_up(run, format!("The limit is {name}: it works {load} of the time, and the others less"));
    }
    let load = if run.loads.is_empty() { load } else { run.busy_share() };
    let limit = if run.totals.dla_tasks.time > run.totals.busy {
        "The DLA is the limit: it or the GPU works"
    } else if run.is_limited_by_copies() {
        "Copies are the limit: the GPU copies or computes"
    } else if run.loads.len() > 1 {
        "The GPUs are the limit: they work"
    } else {
        "The GPU is the limit: it works"
    };
    after_start_up(run, format!("{limit} {} of the time", words::percent(load)))
}

/// `report` has its figures.
pub fn headline_when_unsure(
    run: &Analysis,
    plan: &FixPlan,
    report: &Report,
    measured: Option<f64>,
    idle: Option<&Idle>,
) -> String {
    let trace = run.trace;
    let launches = run.tables.calls.iter().any(|entry| CallKind::of(trace.recorded(entry.name)).launches_kernels());
    let load = words::percent(measured.unwrap_or(0.0));
    let no_calls = trace.calls.is_empty();
    if trace.has(Captured::SERIALISED_KERNELS) {
        "This profile holds kernel metrics, not a timeline".into()
    } else if plan.unfinished.iter().any(|replay| *replay != Unfinished::Combination) {
        format!("The GPU works only {load} of the time, and the replay that would say why could not finish")
    } else if !run.has_loop() {
        "Nearly all of this run is start-up, and no loop follows it".into()
    } else if let Some(idle) = idle {
        after_start_up(run, idle.headline.clone())
    } else if run.is_replayable() {
        "The trace holds too little GPU work to judge".into()
    } else if trace.ops.is_empty() && !trace.complaints.is_empty() {
        if trace.platform.recorder == Some(Recorder::PyTorch) {
            NO_GPU_WORK
        } else {
            "The profiler failed to record the GPU's work"
        }
        .into()
    } else if !trace.ops.is_empty() {
        "The GPU has idle time, but no CUDA calls were recorded to say why".into()
    } else if let Some(totals) =
        run.summary.as_ref().filter(|_| run.benchmark.is_none_or(|typical| typical.load.is_none()))
    {
        headline_of_summary(run, totals)
    } else if launches {
        "Launches were recorded but their kernels were not: the GPU was unseen, not idle".into()
    } else if let Some(typical) = run.benchmark {
        benchmark::when_unsure(typical)
    } else if no_calls && trace.has(Captured::OWN_TIMES) {
        log::headline(run, report)
    } else if let Some(sampled) = &run.sampled {
        match sampled.load {
            _ if sampled.is_brief => "Python ran too briefly for its samples to say anything".into(),
            Some(_) if plan.found.is_empty() => {
                format!("The GPU's load is {load}, and samples of Python cannot say why")
            }
            Some(_) => format!("The GPU's load is {load}, and samples of Python only hint at why"),
            None => "Samples show where Python spends its time, but no input has the GPU's load beside them".into(),
        }
    } else if no_calls && !trace.board.samples.is_empty() {
        board::headline(measured)
    } else if !trace.has_events() {
        "The trace is empty: the profiler saw no CUDA work, or was stopped before it saved any".into()
    } else {
        NO_GPU_WORK.into()
    }
}
