//! What every output needs to read off a report: the order of its findings, and their worth and places in words.

use super::{FindingJson, GpuWorkJson, Report, SavingRangeJson, StepJson};
use crate::base::words::{self, time_s};
use crate::causes::{CauseFlags, Code, Recurrence};
use crate::diagnosis::Verdict;
use crate::locate::place::places_in_words;
use crate::phases::{IterationCounts, PhaseKind};
use crate::plan::order;

impl Report {
    /// `findings`, then `gpu_findings`. A finding's place is its index in this order.
    pub fn all_findings(&self) -> impl Iterator<Item = &FindingJson> + Clone {
        self.findings.iter().chain(&self.gpu_findings)
    }

    /// The place of the finding that the headline is about.
    pub fn lead_place(&self) -> Option<usize> {
        self.lead.or(self.gpu_lead.map(|lead| self.findings.len() + lead))
    }

    pub fn leader(&self) -> Option<&FindingJson> {
        self.all_findings().nth(self.lead_place()?)
    }

    pub fn has(&self, code: Code) -> bool {
        self.all_findings().any(|finding| finding.code == code)
    }

    /// The summed time of all the listed GPU work.
    pub fn work_s(&self) -> f64 {
        self.kernels.iter().map(|row| row.figures.total_s).sum()
    }

    pub fn each_iteration(&self) -> Option<IterationCounts> {
        self.iterations.as_ref()?.each
    }

    /// The findings in the order to show them, each with its place in `all_findings`.
    pub fn in_order(&self) -> Vec<(usize, &FindingJson)> {
        let is_major = |stall: &FindingJson| self.verdict == Verdict::Stalled && !self.is_minor(stall);
        let is_major: Vec<bool> = self.findings.iter().map(is_major).collect();
        let places = order::shown_order(&is_major, self.gpu_findings.len(), self.lead_place());
        places.into_iter().filter_map(|place| Some((place, self.all_findings().nth(place)?))).collect()
    }

    /// A finding's title, led by "Next:" if it is the thing to fix after the leading stall.
    pub fn title(&self, finding: &FindingJson) -> String {
        let is_next = self.lead.is_some() && self.gpu_findings.first().is_some_and(|first| first.code == finding.code);
        if is_next { format!("Next: {}", words::uncapitalised(&finding.title)) } else { finding.title.clone() }
    }

    /// The time of the loops, or of the process's loop, that a steady finding is weighed against.
    pub fn loop_s(&self, finding: &FindingJson) -> f64 {
        let loops = self.phases.iter().filter(|phase| phase.kind == PhaseKind::Loop && phase.parent.is_none());
        let in_loops: f64 = loops.map(|phase| phase.time_s).sum();
        let is_in_a_loop = finding
            .phases
            .first()
            .and_then(|at| self.phases.get(*at))
            .is_some_and(|phase| phase.kind == PhaseKind::Loop);
        let of_the_run = if is_in_a_loop { in_loops.min(self.run.steady_s) } else { self.run.steady_s };
        finding.process.map_or(of_the_run, |process| process.steady_s)
    }

    /// The step of the plan that makes a finding's fix, and its number from 1.
    pub fn step_of(&self, finding: &FindingJson) -> Option<(usize, &StepJson)> {
        let place = self.all_findings().position(|other| std::ptr::eq(other, finding))?;
        (1..).zip(&self.plan).find(|(_, step)| step.finding == place)
    }

    /// "saves 163 ms to 333 ms of 433 ms (estimate)".
    fn estimated_worth(&self, alone: SavingRangeJson, work: GpuWorkJson) -> String {
        let gpu_s = self.work_s().max(self.totals.busy_s);
        let (range, of) = match (work.after_stall, self.lead.and_then(|lead| self.findings.get(lead))) {
            (Some(after), Some(stall)) => (after, format!("once {} is cured", stall.code)),
            _ if self.run.busy_share.is_none() => (alone, format!("of the GPU's {}", time_s(gpu_s))),
            _ => (alone, format!("of {}", time_s(self.run.steady_s))),
        };
        range.in_words().map_or("saving unknown".to_owned(), |amount| format!("saves {amount} {of} (estimate)"))
    }

    /// "saves about 0.6 s of 1.3 s, 3 ms an iteration".
    pub fn worth(&self, finding: &FindingJson) -> String {
        if let Some(work) = finding.gpu_work {
            return self.estimated_worth(finding.range, work);
        }
        if finding.code.has(CauseFlags::BREAKS_RESULTS) {
            return "mend this before any tuning".to_owned();
        }
        let whole = if finding.phase == Recurrence::Startup { self.run.length_s } else { self.loop_s(finding) };
        let of = if whole > 0.0 { format!(" of {}", time_s(whole)) } else { String::new() };
        let is_ceiling = finding.code.has(CauseFlags::CEILING);
        let about = if is_ceiling { "at most" } else { "about" };
        match (finding.saving_after_others_s, finding.saving_after_others_low_s) {
            (Some(later), Some(low)) => return format!("saves {} after the other fixes", between(low, later)),
            (Some(later), None) => return format!("saves {about} {} after the other fixes", time_s(later)),
            (None, _) => {}
        }
        let Some(saving) = finding.saving_s else {
            return if finding.saving_withheld { "saving withheld" } else { "saving unknown" }.to_owned();
        };
        let amount = match finding.range.saving_low_s {
            Some(low) => between(low, saving),
            None if finding.phase == Recurrence::Startup => return format!("costs {}{of}, once", time_s(saving)),
            None if time_s(saving) == time_s(whole) && !is_ceiling => "nearly all".to_owned(),
            None => format!("{about} {}", time_s(saving)),
        };
        let each =
            match (finding.saving_per_iteration_s.filter(|_| finding.phases.len() < 2), finding.range.saving_low_s) {
                (Some(each), Some(low)) if saving > 0.0 => {
                    format!(", {} an iteration", between(each * low / saving, each))
                }
                (Some(each), None) => format!(", {} an iteration", time_s(each)),
                _ => String::new(),
            };
        format!("saves {amount}{of}{each}")
    }

    /// "app.py:27 in preprocess (NumPy) 14 ms, app.py:24 in preprocess (OpenCV) 9 ms an iteration."
    pub fn whereabouts(&self, finding: &FindingJson) -> Option<String> {
        let FindingJson { places, process, phase, code, .. } = finding;
        if !self.sampled.is_empty() {
            return places_in_words(places, |time| words::percent(time / self.run.steady_s), " of the time");
        }
        let of_the_run = self.iterations.as_ref().map_or(0, |iterations| iterations.steady_count);
        let of_its_loop = match finding.phases[..] {
            [] => of_the_run,
            [only] => match self.phases.get(only).and_then(|phase| phase.iterations) {
                count if count == self.iterations.as_ref().map(|iterations| iterations.count) => of_the_run,
                count => count.unwrap_or(0),
            },
            _ => 0,
        };
        let count = process.map_or(of_its_loop, |process| process.steady_count);
        if count > 0 && *phase == Recurrence::Steady && !code.has(CauseFlags::BREAKS_RESULTS) {
            return places_in_words(places, |time| time_s(time / count as f64), " an iteration");
        }
        places_in_words(places, time_s, "")
    }

    /// Whether the finding saves too little to need more than its title.
    pub fn is_minor(&self, finding: &FindingJson) -> bool {
        finding.saving_after_others_s.is_none()
            && finding.saving_s.is_some_and(|saving| order::is_minor(finding.code, saving, self.loop_s(finding)))
    }
}

/// "163 ms to 333 ms".
pub fn between(low_s: f64, high_s: f64) -> String {
    let low = time_s(low_s);
    let high = time_s(high_s);
    if low == high {
        return format!("about {low}");
    }
    if low_s > 0.0 { format!("{low} to {high}") } else { format!("0 to {high}") }
}

impl SavingRangeJson {
    /// "163 ms to 333 ms", or "at least 100 ms".
    pub fn in_words(self) -> Option<String> {
        match (self.saving_low_s, self.saving_high_s) {
            (Some(low), Some(high)) => Some(between(low, high)),
            _ => Some(format!("at least {}", time_s(self.saving_at_least_s?))),
        }
    }
}
