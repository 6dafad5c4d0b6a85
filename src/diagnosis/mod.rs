//! Chooses between causes that explain the same time, ranks them, gives the verdict, and compares two runs.

pub mod benchmark;
pub mod compare;
mod exit;
mod headline;
pub mod json;
mod notes;
mod processes;
mod rocm;
mod verdict;

use crate::base::{Duration, Span, SpanSet};
use crate::causes::{Example, Recurrence};
use crate::inputs::Analysis;
use crate::locate::{OperatorTables, SourceLocations};
use crate::phases::iteration_stats::iteration_stats;
use crate::plan::estimates::estimate;
use crate::plan::{Finding, price};
use crate::timeline::Fix;
use crate::trace::Captured;
use anyhow::Result;
use json::{Report, SCHEMA, figures, ranks};
use processes::judge_each;

pub struct Diagnosis {
    pub report: Report,
    /// One for each of the report's findings, then for each of its `gpu_findings`.
    pub examples: Vec<Option<Example>>,
    /// What curing the report's lead does to the run.
    pub cure: Option<Cure>,
    /// The note that sets a program's own kernel times beside the profiler's, if the run has both.
    pub kernel_check: Option<String>,
}

pub struct Cure {
    /// What the report says that it saves, or saves at least.
    pub saving: Duration,
    pub means: Means,
}

pub enum Means {
    Replay(Fix),
    /// The saving is taken from these stretches, evenly.
    Shorten(SpanSet),
}

/// The report's `command` and `anonymized` are left for the caller, who knows them.
pub fn diagnose(run: &Analysis) -> Result<Diagnosis> {
    let mut diagnosis = diagnose_as_one(run)?;
    judge_each(run, &mut diagnosis)?;
    exit::tell_of_failure(run.trace, &mut diagnosis.report);
    if run.trace.platform.is_rocm {
        rocm::reword(run.trace, &mut diagnosis.report);
    }
    Ok(diagnosis)
}

/// Takes all the trace's processes for one job.
fn diagnose_as_one(run: &Analysis) -> Result<Diagnosis> {
    let launchers = OperatorTables::new(run)?;
    let figures = || (iteration_stats(run), figures::account_rows(run), figures::kernels(run, &launchers));
    let (mut plan, (iteration_stats, account, kernels)) = rayon::join(|| price(run), figures);
    let (iterations, rare_stall) = iteration_stats.unzip();
    let lead = verdict::lead(run, &plan.found);
    let stall = lead.map(|lead| &plan.found[lead]).filter(|found| found.phase() == Recurrence::Steady);
    let of_gpu = estimate(run, std::mem::take(&mut plan.to_estimate), plan.unchanged, stall);
    let all: Vec<&Finding> = plan.found.iter().chain(&of_gpu).collect();
    let mut findings = Vec::new();
    let mut examples = Vec::new();
    let mut above = None;
    for (found, locations) in all.iter().zip(SourceLocations::of_all(run, &all)?) {
        let (finding, example) = found.in_words(run, above, &locations);
        findings.push(finding);
        examples.push(example);
        above = Some(found.code);
    }
    let mut report = Report {
        schema: SCHEMA,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        totals: figures::totals(run),
        run: figures::extent(run),
        notes: notes::notes(run, &plan, rare_stall.flatten()),
        self_check: plan.self_check.clone(),
        ranks: ranks::table(run)?,
        spans: figures::spans(run),
        calls: figures::rows(run.trace, &run.tables.calls),
        operators: figures::rows(run.trace, &launchers.operators),
        host_operators: figures::rows(run.trace, &run.tables.host_operators),
        os_calls: figures::rows(run.trace, &run.tables.os_calls),
        benchmark: run.benchmark.map(benchmark::figures),
        modules: figures::rows(run.trace, &launchers.modules),
        sampled: SourceLocations::of_sampled_thread(run)?.places(run.trace),
        board: figures::board(run),
        platform: figures::platform(run.trace),
        input_anonymized: run.trace.has(Captured::NUMBERED_NAMES),
        exit_status: run.trace.exit_status,
        cut_off: run.trace.has(Captured::CUT_OFF),
        unprofiled: figures::unprofiled(run),
        families: figures::family_rows(run)?,
        gpu_findings: findings.split_off(plan.found.len()),
        findings,
        lead,
        account,
        iterations,
        kernels,
        ..Report::default()
    };
    verdict::judge(run, &plan, of_gpu.first(), &mut report);
    if report.lead.is_none_or(|lead| plan.found[lead].evidence.has_a_line()) {
        report.notes.extend(notes::how_to_place(run, &report));
    }
    let cure = report.lead_place().and_then(|place| cure(run, plan.found.into_iter().chain(of_gpu).nth(place)?));
    Ok(Diagnosis { report, examples, cure, kernel_check: run.trace.kernel_check.map(notes::kernel_check) })
}

fn cure(run: &Analysis, found: Finding) -> Option<Cure> {
    let least = found.estimated.as_ref().map(|estimated| estimated.alone.low);
    let saving = found.saving.known().or(least)?;
    let phase = found.phase();
    let means = match found.fix {
        Some(fix) => Means::Replay(fix),
        None if phase == Recurrence::Startup => {
            let blamed = found.evidence.blamed(run).list.into_iter().map(|blame| blame.span).collect();
            let start_up = [Span::new(run.run.start, run.phases.window.start)].into_iter().collect();
            let places: [SpanSet; 3] = [blamed, start_up, [run.run].into_iter().collect()];
            Means::Shorten(places.into_iter().find(|stretches| stretches.total() >= saving)?)
        }
        None => return None,
    };
    Some(Cure { saving, means })
}
