//! Judges each process of a trace by itself, where nothing ties them together.
//!
//! The replay ends with the last work of any process, and the GPU's load is that of the busiest. So a process that
//! keeps its GPU busy hides every stall of the others.

use super::json::{FindingJson, OwnLoop, Report, Verdict};
use super::{Diagnosis, diagnose_as_one};
use crate::base::{Tally, words};
use crate::causes::{CauseFlags, Example, Recurrence};
use crate::inputs::Analysis;
use crate::plan::WORTH_FIXING;
use crate::trace::Process;
use anyhow::Result;
use rayon::prelude::*;

/// Each costs an analysis, so only those that launch the most work are judged.
const MAX_JOBS: usize = 16;
/// The summary names this many.
const MAX_NAMED: usize = 4;
/// A stall is hidden if the whole trace's report gives it less than this share of its saving. A guess.
const HIDDEN_BELOW: f64 = 0.5;

struct JudgedProcess {
    process: Process,
    diagnosis: Diagnosis,
}

/// Where the whole trace's diagnosis hides a process's stall, gives it the stalls of each process in place of its own.
pub fn judge_each(run: &Analysis, whole: &mut Diagnosis) -> Result<()> {
    let processes = unrelated_processes(run);
    let judge = |process: &Process| {
        let trace = run.trace.without_other_jobs(*process);
        let mut own_run = Analysis::new(&trace)?;
        own_run.unprofiled = run.unprofiled.as_ref().map(|unprofiled| unprofiled.outcome());
        Ok(JudgedProcess { process: *process, diagnosis: diagnose_as_one(&own_run)? })
    };
    let mut jobs = processes.par_iter().map(judge).collect::<Result<Vec<JudgedProcess>>>()?;
    // A brief helper is no job.
    jobs.retain(|job| job.diagnosis.report.run.steady_s >= WORTH_FIXING * whole.report.run.steady_s);
    if jobs.iter().any(|job| job.stalls().any(|(stall, _)| is_hidden(stall, &whole.report))) {
        take_stalls_of(jobs, whole);
    } else if jobs.len() > 1
        && whole.report.verdict == Verdict::Inconclusive
        && jobs.iter().all(|job| job.diagnosis.report.verdict == Verdict::GpuBound)
    {
        // They ran one after another, and the time between them looked idle.
        whole.report.verdict = Verdict::GpuBound;
        whole.report.headline = "The GPU is the limit of each process".to_owned();
        whole.report.summary = summary(&jobs);
        whole.report.record_next = jobs[0].diagnosis.report.record_next.clone();
    }
    Ok(())
}

/// Empty for one process, and for the ranks of a job, which do wait for each other.
fn unrelated_processes(run: &Analysis) -> Vec<Process> {
    let trace = run.trace;
    if run.graph.is_one_job() || trace.processes_with_work().len() < 2 {
        return Vec::new();
    }
    let mut launched = Tally::default();
    for stream in trace.streams.ids() {
        let spans = trace.ops_on(stream).of(&trace.ops.span);
        if !spans.is_empty() {
            launched.add_sum(trace.streams[stream].process, spans.iter().map(|span| span.len()).collect());
        }
    }
    let mut processes = launched.ranked();
    processes.sort_by_key(|(_, work)| std::cmp::Reverse(work.count));
    processes.into_iter().take(MAX_JOBS).map(|(process, _)| process).collect()
}

/// A steady finding that is priced, and lies in the program.
fn is_own_stall(finding: &FindingJson) -> bool {
    finding.phase == Recurrence::Steady && finding.saving_s.is_some() && !finding.code.has(CauseFlags::OUTSIDE)
}

fn saving(finding: &FindingJson) -> f64 {
    finding.saving_after_others_s.or(finding.saving_s).unwrap_or_default()
}

fn is_hidden(stall: &FindingJson, whole: &Report) -> bool {
    let is_shown =
        |finding: &FindingJson| finding.code == stall.code && saving(finding) >= HIDDEN_BELOW * saving(stall);
    whole.verdict != Verdict::Stalled || !whole.findings.iter().any(is_shown)
}

impl JudgedProcess {
    /// Those that are worth fixing, in the job's own order.
    fn stalls(&self) -> impl Iterator<Item = (&FindingJson, &Option<Example>)> {
        let Diagnosis { report, examples, .. } = &self.diagnosis;
        let is_stall = |finding: &FindingJson| {
            report.verdict == Verdict::Stalled && is_own_stall(finding) && !report.is_minor(finding)
        };
        report.findings.iter().zip(examples).filter(move |(finding, _)| is_stall(finding))
    }

    fn largest_saving(&self) -> f64 {
        self.stalls().map(|(stall, _)| saving(stall)).fold(0.0, f64::max)
    }

    /// A stall of this job's, as the whole trace's report lists it.
    fn listed(&self, stall: &FindingJson) -> FindingJson {
        let report = &self.diagnosis.report;
        let steady_count = report.iterations.as_ref().map_or(0, |iterations| iterations.steady_count);
        FindingJson {
            title: format!("In process {}, {}", self.process.pid, words::uncapitalised(&stall.title)),
            process: Some(OwnLoop { pid: self.process.pid, steady_s: report.run.steady_s, steady_count }),
            ..stall.clone()
        }
    }

    fn in_words(&self) -> String {
        let report = &self.diagnosis.report;
        let busy = words::percent(report.run.busy_share.unwrap_or_default());
        let verdict = match (self.stalls().next(), report.verdict) {
            (Some((stall, _)), _) => format!("is stalled by {}", stall.code),
            (None, Verdict::GpuBound) => "is limited by the GPU".to_owned(),
            (None, _) => "has no stall of its own".to_owned(),
        };
        let length = words::time_s(report.run.steady_s);
        format!("Process {} {verdict}: it keeps the GPU working for {busy} of its {length} loop.", self.process.pid)
    }
}

fn take_stalls_of(mut jobs: Vec<JudgedProcess>, whole: &mut Diagnosis) {
    jobs.sort_by(|a, b| b.largest_saving().total_cmp(&a.largest_saving()));
    let report = &mut whole.report;
    let gpu_examples = whole.examples.split_off(report.findings.len());
    let old_lead = report.lead.map(|lead| report.findings[lead].clone()).filter(|lead| !is_own_stall(lead));
    let old = report.findings.drain(..).zip(whole.examples.drain(..)).filter(|(finding, _)| !is_own_stall(finding));
    let (of_all_jobs, start_up): (Vec<_>, Vec<_>) = old.partition(|(finding, _)| finding.phase == Recurrence::Steady);

    // What the whole trace led with goes on leading if it is no process's own stall, and matters more.
    let old_lead = old_lead.filter(|lead| lead.saving_s.is_none_or(|saving| saving >= jobs[0].largest_saving()));
    let stalls = jobs.iter().flat_map(|job| job.stalls().map(|(stall, example)| (job.listed(stall), example.clone())));
    let mut all = Vec::from_iter(stalls);
    let place = if old_lead.is_some() { 0 } else { all.len() };
    all.splice(place..place, of_all_jobs);
    (report.findings, whole.examples) = all.into_iter().chain(start_up).unzip();
    whole.examples.extend(gpu_examples);

    if let Some(lead) = old_lead {
        report.lead = report.findings.iter().position(|finding| finding.code == lead.code);
    } else {
        report.lead = Some(0);
        report.headline = report.findings[0].title.clone();
        report.record_next = jobs[0].diagnosis.report.record_next.clone();
        whole.cure = None;
    }
    report.verdict = Verdict::Stalled;
    report.gpu_lead = None;
    report.all_fixes = None;
    for finding in &mut report.gpu_findings {
        finding.saving_after_others_s = None;
        if let Some(work) = &mut finding.gpu_work {
            work.after_stall = None;
        }
    }
    report.summary = summary(&jobs);
}

fn summary(jobs: &[JudgedProcess]) -> Vec<String> {
    let opening = "No collective or rank ties the trace's processes together, so each was judged by itself.".to_owned();
    [opening].into_iter().chain(jobs.iter().take(MAX_NAMED).map(JudgedProcess::in_words)).collect()
}
