//! The verdict, the headline, the summary and what to record next.

use super::headline::{headline_if_busy, headline_if_unsure, headline_of_gpu_work, headline_of_stall};
use super::measures::Measures;
use super::notes::{all_notes, how_to_place};
use super::worded::WordedFinding;
use super::{Note, NoteKind, gpu_limit};
use crate::base::{BUSY_ENOUGH, Duration, ratio, words};
use crate::causes::{CauseFlags, Code};
use crate::inputs::{Diagnosed, Idle, Inputs, NextRecording, Run};
use crate::locate::{Locator, can_place};
use crate::phases::IterationStats;
use crate::plan::{Finding, FixPlan, Saving, SelfCheck, Unfinished, order};
use crate::timeline::Fix;
use crate::trace::{Captured, Pattern, WorkKind};
use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Stalled,
    GpuBound,
    #[default]
    Inconclusive,
}

/// The loop as it would be with every fix made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AllFixes {
    pub steady_s: f64,
    /// What would hold the run back then.
    pub limit: String,
}

/// What curing the finding that leads does to the run.
pub struct Cure {
    /// What the report says that the fix saves, or saves at least.
    pub saving: Duration,
    pub fix: Fix,
}

/// All that a diagnosis concludes. It holds nothing of its trace.
pub struct Conclusion {
    pub verdict: Verdict,
    pub headline: String,
    pub summary: Vec<String>,
    /// The stalls, and then the causes in the GPU's own work.
    pub findings: Vec<WordedFinding>,
    /// The place in `findings` of the one that the headline is about.
    pub lead: Option<usize>,
    pub cure: Option<Cure>,
    pub all_fixes: Option<AllFixes>,
    pub self_check: Option<SelfCheck>,
    pub notes: Vec<Note>,
    pub record_next: Option<NextRecording>,
}

/// Takes all the processes of a trace for one job.
pub fn conclude(inputs: &Inputs) -> Result<(Conclusion, Measures)> {
    let run = inputs.run;
    let (plan, measures) = rayon::join(|| FixPlan::new(inputs), || Measures::new(run));
    let measures = measures?;
    let findings = word_findings(run, &plan)?;
    let load = inputs.gpu_load();
    let verdict = match plan.lead {
        Some(_) => Verdict::Stalled,
        None if load.is_some_and(|load| load >= BUSY_ENOUGH) => Verdict::GpuBound,
        None => Verdict::Inconclusive,
    };
    let diagnosed = diagnosed(inputs, &plan, verdict);
    // Idle time that no cause explains is a larger question than the GPU's own work.
    let gpu_leads =
        plan.lead.is_none() && diagnosed.idle.is_none() && order::gpu_finding_leads(inputs, &plan.gpu_findings);
    let lead = if gpu_leads {
        Some(plan.stalls.len())
    } else {
        plan.lead.or_else(|| order::leading_hint(inputs, &plan.stalls))
    };
    let is_answer = |hint: usize| inputs.each().any(|input| input.is_answered_by_hint(plan.stalls[hint].weight));
    let headline = match (verdict, lead) {
        (Verdict::Stalled, Some(lead)) => headline_of_stall(inputs, &findings[lead]),
        (_, Some(lead)) if gpu_leads => headline_of_gpu_work(inputs, verdict, &findings[lead]),
        (Verdict::GpuBound, _) => headline_if_busy(inputs, load.unwrap_or_default()),
        (_, Some(hint)) if is_answer(hint) => findings[hint].title.clone(),
        _ => headline_if_unsure(inputs, &diagnosed),
    };

    let all_fixes = all_fixes(run, &plan, &measures);
    let mut summary = input_sentences(inputs, &diagnosed, &measures);
    // A summary's own sentences list its kernels already.
    if gpu_leads || verdict == Verdict::GpuBound && (inputs.summary().is_none() || !run.trace.ops.is_empty()) {
        summary.extend(gpu_limit::by_family(&measures.families));
        summary.extend(gpu_limit::by_kernel(run, &measures.work).filter(|_| !gpu_leads));
    }
    if let Some(AllFixes { steady_s, limit }) = &all_fixes
        && plan.stalls.iter().filter_map(Finding::replayed_fix).count() > 1
        && run.main_loop().is_some_and(|phase| phase.is_real_loop())
    {
        let steady = words::time_s(*steady_s);
        summary.push(format!(
            "Savings do not add. With all fixes the loop would take about {steady}, limited by {limit}."
        ));
    }

    let mut notes = all_notes(inputs, &plan, &measures);
    let mut record_next = fuller_recording(inputs, &plan, verdict, &notes);
    let has_nvidias_tools = !run.trace.platform.is_rocm;
    if let Some(benchmark) = inputs.benchmark().filter(|_| verdict == Verdict::GpuBound && run.trace.ops.is_empty()) {
        let sentence;
        (sentence, record_next) = gpu_limit::next_step_for_engine(benchmark);
        summary.extend(sentence.map(str::to_owned));
    } else if verdict == Verdict::GpuBound
        && !gpu_leads
        && let Some((sentence, command)) = gpu_limit::next_step(run, &measures)
    {
        summary.push(sentence.to_owned());
        match command.filter(|_| has_nvidias_tools) {
            Some(next) if record_next.is_some() => summary.push(format!("For that, run: {}", next.command())),
            command => record_next = command.or(record_next),
        }
    } else if verdict == Verdict::Inconclusive
        && lead.is_none()
        && has_nvidias_tools
        && let Some((sentence, command)) =
            inputs.summary().and_then(|tables| gpu_limit::next_step_for_one_kernel(run, tables))
    {
        summary.push(sentence.to_owned());
        record_next = command;
    }
    notes.extend(
        record_next.as_ref().and_then(|next| next.without_nsys(run)).map(|text| Note::new(NoteKind::Observation, text)),
    );

    let self_check = plan.self_check;
    let leader = lead.and_then(|lead| plan.stalls.into_iter().chain(plan.gpu_findings).nth(lead));
    if let Some(lead) = lead
        && leader.as_ref().is_some_and(|leader| leader.detection.has_a_line)
    {
        notes.extend(how_to_place(run.trace, &findings[lead]));
    }
    let cure = leader.and_then(|Finding { price, detection, .. }| {
        Some(Cure { saving: price.known().or(price.estimate.map(|estimate| estimate.alone.low))?, fix: detection.fix? })
    });
    Ok((
        Conclusion { verdict, headline, summary, findings, lead, cure, all_fixes, self_check, notes, record_next },
        measures,
    ))
}

fn word_findings(run: &Run, plan: &FixPlan) -> Result<Vec<WordedFinding>> {
    let locator =
        run.main_loop().filter(|_| can_place(run.trace)).map(|phase| Locator::new(phase.timeline, &run.tables));
    let all: Vec<&Finding> = plan.stalls.iter().chain(&plan.gpu_findings).collect();
    let word = |at: usize| {
        WordedFinding::new(run.trace, all[at], at.checked_sub(1).map(|above| all[above].code), locator.as_ref())
    };
    (0..all.len()).into_par_iter().map(word).collect()
}

fn diagnosed(inputs: &Inputs, plan: &FixPlan, verdict: Verdict) -> Diagnosed {
    Diagnosed {
        idle: inputs.timeline().filter(|_| verdict == Verdict::Inconclusive).and_then(|input| Idle::of(&input.phase)),
        has_findings: !plan.stalls.is_empty(),
        replay_failed: plan.unfinished.iter().any(|replay| *replay != Unfinished::Combination),
        explains_copy_time: plan.has(Code::CopyBound),
        explains_copy_calls: plan.has(Code::SmallCopies),
        explains_slow_launches: plan.has(Code::LaunchBound) || plan.has(Code::DriverLock),
        explains_allocations: plan.has(Code::AllocationChurn) || plan.has(Code::DriverLock),
    }
}

/// What each input says of itself. The iterations come after the timeline's sentences, and before all others.
fn input_sentences(inputs: &Inputs, diagnosed: &Diagnosed, measures: &Measures) -> Vec<String> {
    let mut sentences: Vec<Vec<String>> = inputs.each().map(|input| input.sentences(diagnosed)).collect();
    sentences.insert(
        usize::from(inputs.timeline().is_some()),
        measures.iterations.iter().map(IterationStats::in_words).collect(),
    );
    sentences.concat()
}

/// The recording to make where this one gives no verdict, or only part of one.
fn fuller_recording(inputs: &Inputs, plan: &FixPlan, verdict: Verdict, notes: &[Note]) -> Option<NextRecording> {
    let trace = inputs.run.trace;
    let has_suspect = plan.stalls.iter().any(|stall| stall.detection.suspect.is_some());
    let is_partial = inputs.run.replayable_loop().is_none() || has_suspect && !trace.has(Captured::OS_CALLS);
    // nsys is of no use on an AMD GPU, nor is any recording before the failed calls are mended.
    if verdict != Verdict::Inconclusive && !is_partial || trace.platform.is_rocm || plan.has(Code::CudaError) {
        return None;
    }
    Some(NextRecording::of_everything(inputs, notes.iter().any(|note| note.cause == Some(Code::PythonGil))))
}

fn all_fixes(run: &Run, plan: &FixPlan, measures: &Measures) -> Option<AllFixes> {
    if plan.stalls.iter().any(|stall| stall.price.saving == Saving::Withheld) {
        return None;
    }
    let phase = run.main_loop()?;
    let steady = (phase.time() - plan.together?).or_zero();
    let transfers = phase.mean_time(|gpu| &gpu.transferring);
    let computing = phase.worked() - transfers;
    let transfers = if plan.has(Code::ExposedCommunication) { Duration::ZERO } else { transfers };
    let is_gpu_bound = ratio(computing + transfers, steady) >= BUSY_ENOUGH;
    let speeds_up_copies = plan.stalls.iter().any(|stall| stall.code.has(CauseFlags::SLOWS_COPIES));
    let mut work = measures.work.iter().map(|row| (row.entry.kind, run.trace.short(row.entry.name)));
    let limit = match work.find(|(_, name)| Pattern::of_kernel(name).is_none()) {
        _ if is_gpu_bound && transfers > computing => "the transfers between ranks".to_owned(),
        Some((Some(WorkKind::Copy), _)) if is_gpu_bound && speeds_up_copies => {
            "the GPU's kernels and any copies that are left".to_owned()
        }
        Some((_, name)) if is_gpu_bound => format!("the GPU's own work, mostly {name}"),
        _ => "the launches, waits and host time that are left".to_owned(),
    };
    Some(AllFixes { steady_s: steady.seconds(), limit })
}
