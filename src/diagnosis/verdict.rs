//! The verdict, and what to record next.

use super::benchmark;
use super::headline::{headline_when_busy, headline_when_unsure, of_finding, of_gpu_work};
use super::json::{AllFixes, Note, NoteKind, Report, Verdict};
use crate::base::{Duration, ratio};
use crate::causes::{CauseFlags, Code, Confidence, ORDINARY_START_UP, Recurrence};
use crate::inputs::summary::headline::{is_of_the_gpu, lead_of_summary, load_of_summary};
use crate::inputs::timeline::{Idle, busy, summary_sentences};
use crate::inputs::{Analysis, WorkKind, board, next_recording};
use crate::plan::estimates::estimated_whole;
use crate::plan::{Finding, FixPlan, Saving, WORTH_FIXING};
use crate::trace::{Captured, Pattern};

/// A GPU that works this share of the time is the limit.
pub const BUSY_ENOUGH: f64 = 0.8;

/// The finding that leads the report, if one is worth a fix.
pub fn lead(run: &Analysis, found: &[Finding]) -> Option<usize> {
    if let Some(broken) = found.iter().position(|one| one.code.has(CauseFlags::BREAKS_RESULTS)) {
        return Some(broken);
    }
    let of_phase = |phase: Recurrence| found.iter().filter(move |one| one.phase() == phase);
    let first_of = |phase: Recurrence| found.iter().position(|one| one.phase() == phase);
    let is_worth_fixing = |one: &Finding| match one.saving {
        // A GPU that is busy even under the profiler is the limit, unless a finding would hold without that.
        Saving::Known(_) if one.without_tracing.is_some() && run.busy_share() >= BUSY_ENOUGH => false,
        Saving::Known(_) => run.share_of_loop(one.worth()) >= WORTH_FIXING,
        Saving::Unknown | Saving::Withheld => one.confidence > Confidence::Low,
    };
    let start_up: Duration =
        of_phase(Recurrence::Startup).filter(|one| one.confidence > Confidence::Low).map(Finding::worth).sum();
    let mut leaders = Vec::new();
    let whole = run
        .run
        .len()
        .max(run.totals.busy)
        .max(run.summary.as_ref().and_then(|summary| summary.host).unwrap_or_default());
    if start_up > ORDINARY_START_UP && start_up >= whole.scaled(WORTH_FIXING) {
        leaders.extend(first_of(Recurrence::Startup));
    }
    if run.has_loop() && of_phase(Recurrence::Steady).any(is_worth_fixing) {
        // Without a replay, the one that takes the most time may be no more than a hint.
        let is_sure =
            |one: &Finding| one.phase() == Recurrence::Steady && (run.is_replayable() || is_worth_fixing(one));
        leaders.extend(found.iter().position(is_sure));
    }
    let cost = |one: &Finding| if run.is_replayable() { one.worth() } else { one.weight };
    let lead = leaders.into_iter().max_by_key(|index| cost(&found[*index]))?;
    // Start-up does not lead a summary in which a hint at the loop takes several times as long.
    let is_dwarfed =
        run.summary.is_some() && of_phase(Recurrence::Steady).any(|one| one.weight > 2 * found[lead].weight);
    if is_dwarfed && found[lead].phase() == Recurrence::Startup { None } else { Some(lead) }
}

/// A hint from an input that cannot prove it, which is still the thing to look at.
fn leading_hint(run: &Analysis, found: &[Finding]) -> Option<usize> {
    match &run.summary {
        _ if run.is_replayable() => None,
        Some(totals) if run.trace.engine.is_none() => lead_of_summary(totals, found),
        _ => (0..found.len()).rev().max_by_key(|index| found[*index].confidence),
    }
}

/// Fills in the verdict, the headline, the summary and what to record next. `of_gpu` is the first of `gpu_findings`.
pub fn judge(run: &Analysis, plan: &FixPlan, of_gpu: Option<&Finding>, report: &mut Report) {
    let mut idle = None;
    (report.verdict, report.headline) = match (report.lead, load(run, report)) {
        (Some(index), _) => (Verdict::Stalled, of_finding(run, &report.findings[index])),
        (None, Some(load)) if load >= BUSY_ENOUGH => (Verdict::GpuBound, headline_when_busy(run, load)),
        (None, load) => {
            idle = Idle::of(run);
            (Verdict::Inconclusive, headline_when_unsure(run, plan, report, load, idle.as_ref()))
        }
    };
    // Idle time that no cause explains is still the larger question.
    if report.verdict != Verdict::Stalled && idle.is_none() && of_gpu.is_some_and(|found| can_lead(run, found)) {
        report.gpu_lead = Some(0);
        report.headline = of_gpu_work(run, report.verdict, &report.gpu_findings[0]);
    }
    if report.lead_place().is_none() {
        report.lead = leading_hint(run, &plan.found);
        if let Some(hint) = report.lead.filter(|hint| is_the_answer(run, &plan.found[*hint]))
            && report.verdict == Verdict::Inconclusive
        {
            report.headline = report.findings[hint].title.clone();
        }
    }
    if plan.found.iter().all(|found| found.saving != Saving::Withheld) {
        report.all_fixes = plan.together.map(|saved| all_fixes(run, report, saved));
    }
    let steady_fixes = plan.found.iter().filter(|found| found.fix.is_some()).count();
    report.summary = summary_sentences(run, report, idle, steady_fixes);
    let has_suspect = plan.found.iter().any(|found| found.evidence.suspect(run).is_some());
    let is_partial = !run.is_replayable() || has_suspect && !run.trace.has(Captured::OS_CALLS);
    let needs_more = report.verdict == Verdict::Inconclusive || is_partial;
    // nsys is of no use on an AMD GPU.
    if needs_more && !run.trace.platform.is_rocm && !report.has(Code::CudaError) {
        report.record_next = Some(next_recording::command(run, report));
    }
    let is_of_an_engine = run.benchmark.is_some() || run.trace.engine.is_some();
    if is_of_an_engine && run.trace.ops.is_empty() && report.verdict == Verdict::GpuBound {
        benchmark::add_next_step(run, report);
    } else if report.verdict == Verdict::GpuBound {
        busy::add_next_step(run, report);
    } else if report.lead_place().is_none() {
        busy::add_step_for_one_kernel(run, report);
    }
    let without_nsys = next_recording::without_nsys(run, report);
    report.notes.extend(without_nsys.map(|text| Note::new(NoteKind::Observation, text)));
}

/// The hint says more than the input's plain figures do.
fn is_the_answer(run: &Analysis, hint: &Finding) -> bool {
    let trace = run.trace;
    let is_most_of_a_log = trace.has(Captured::LENGTHS_ONLY) && 2 * hint.weight >= run.run.len();
    run.summary.is_some()
        || trace.engine.is_some()
        || trace.platform.has_jetson_log && !trace.has_events()
        || is_most_of_a_log
}

fn can_lead(run: &Analysis, found: &Finding) -> bool {
    let worth = found.estimated.as_ref().map(|estimated| estimated.alone.worth()).unwrap_or_default();
    let is_of_the_gpu = run.summary.as_ref().is_none_or(is_of_the_gpu);
    is_of_the_gpu && found.confidence > Confidence::Low && ratio(worth, estimated_whole(run)) > WORTH_FIXING
}

/// The share of the time that the busiest GPU works, by the best measure that the input has.
fn load(run: &Analysis, report: &Report) -> Option<f64> {
    let trace = run.trace;
    if !trace.ops.is_empty() {
        let busiest = run.loads.iter().map(|load| run.share_of_loop(load.worked(run.phases.window))).reduce(f64::max);
        let load = busiest.or(report.run.busy_share);
        if trace.ops.len() > 1 && !trace.has(Captured::SERIALISED_KERNELS) { load } else { None }
    } else if let Some(typical) = run.benchmark {
        benchmark::load(typical)
    } else if let Some(load) = run.summary.as_ref().and_then(|totals| load_of_summary(run, totals)) {
        Some(load)
    } else if let Some(sampled) = &run.sampled {
        sampled.load
    } else if trace.calls.is_empty() {
        board::load(trace)
    } else {
        None
    }
}

fn all_fixes(run: &Analysis, report: &Report, saved: Duration) -> AllFixes {
    let steady = (run.phases.window.len() - saved).or_zero();
    let transfers = run.mean_load(|load| load.transferring.within(run.phases.window));
    let own = run.worked(run.phases.window) - transfers;
    let are_hidden = report.findings.iter().any(|finding| finding.code == Code::ExposedCommunication);
    let transfers = if are_hidden { Duration::ZERO } else { transfers };
    let is_gpu_bound = ratio(own + transfers, steady) >= BUSY_ENOUGH;
    let speeds_up_copies = report.findings.iter().any(|finding| finding.code.has(CauseFlags::SLOWS_COPIES));
    let limit = match report.kernels.iter().find(|row| Pattern::of_kernel(&row.name).is_none()) {
        _ if is_gpu_bound && transfers > own => "the transfers between ranks".to_owned(),
        Some(row) if is_gpu_bound && row.kind == Some(WorkKind::Copy) && speeds_up_copies => {
            "the GPU's kernels and any copies that are left".to_owned()
        }
        Some(row) if is_gpu_bound => format!("the GPU's own work, mostly {}", row.name),
        _ => "the launches, waits and host time that are left".to_owned(),
    };
    AllFixes { steady_s: steady.seconds(), limit }
}
