//! What every output needs to read off a report: the order of its findings, and their worth and places in words.

use super::{Amount, FindingJson, GpuWorkJson, Report, SavingRangeJson, StepJson};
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

    /// The findings in the order to show them, each with its place in `all_findings`: the plan, then the rest. A
    /// leader that is no step comes first.
    pub fn in_order(&self) -> Vec<(usize, &FindingJson)> {
        let is_major = |stall: &FindingJson| self.verdict == Verdict::Stalled && !self.is_minor(stall);
        let is_major: Vec<bool> = self.findings.iter().map(is_major).collect();
        let places = order::shown_order(&is_major, self.gpu_findings.len(), self.lead_place());
        let mut shown: Vec<_> = places.into_iter().filter_map(|at| Some((at, self.all_findings().nth(at)?))).collect();
        let number = |place: usize| self.plan.iter().position(|step| step.finding == place).unwrap_or(usize::MAX);
        let is_unplanned_lead = |place: usize| Some(place) == self.lead_place() && number(place) == usize::MAX;
        shown.sort_by_key(|(place, _)| (!is_unplanned_lead(*place), number(*place)));
        shown
    }

    /// A finding's title, led by "Next:" if it is the thing to fix after the leading stall.
    pub fn title(&self, finding: &FindingJson) -> String {
        let is_next = self.lead.is_some() && self.gpu_findings.first().is_some_and(|first| first.code == finding.code);
        let is_next = is_next && self.step_of(finding).is_none_or(|(number, _)| number > 1);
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
    fn estimated_worth(&self, finding: &FindingJson, work: GpuWorkJson) -> String {
        let (range, of) = match (work.after_stall, self.lead.and_then(|lead| self.findings.get(lead))) {
            (Some(after), Some(stall)) => (after, format!(" once {} is cured", stall.code)),
            _ => (finding.range, self.out_of(finding)),
        };
        range.in_words().map_or("saving unknown".to_owned(), |amount| format!("saves {amount}{of} (estimate)"))
    }

    /// How long the run takes with the steps up to the one at `index`.
    pub fn length_after(&self, index: usize) -> Amount {
        let step = &self.plan[index];
        let Some(likely) = step.after_s else { return Amount::Unknown };
        let low = step.after_low_s.unwrap_or(likely);
        let high = step.after_high_s.unwrap_or(likely);
        let so_far = || self.plan[..=index].iter();
        let has_no_floor = so_far().any(|step| matches!(step.saving(), Amount::AtLeast(_)));
        match (has_no_floor, so_far().any(StepJson::is_ceiling)) {
            (false, false) => Amount::between(low, high),
            (true, false) => Amount::UpTo(high),
            (false, true) => Amount::AtLeast(low),
            (true, true) => Amount::Unknown,
        }
    }

    /// What the steps that have a price save together.
    pub fn plans_saving(&self) -> Amount {
        let mut low = 0.0;
        let mut high = 0.0;
        for step in &self.plan {
            let (least, most) = match step.saving() {
                Amount::Unknown => (0.0, 0.0),
                Amount::About(saving) => (saving, saving),
                Amount::Between(least, most) => (least, most),
                Amount::UpTo(most) => (0.0, most),
                Amount::AtLeast(least) => (least, f64::INFINITY),
            };
            low += least;
            high += most;
        }
        if high.is_finite() { Amount::between(low, high) } else { Amount::AtLeast(low) }
    }

    /// Whether a step's saving rests on fixes before it. A fix of start-up changes no other's saving.
    fn builds_on_others(&self, number: usize, finding: &FindingJson) -> bool {
        let is_steady = |finding: &FindingJson| finding.phase == Recurrence::Steady;
        let before = self.plan[..number - 1].iter().filter(|step| step.saving_s.is_some());
        is_steady(finding) && before.filter_map(|step| self.all_findings().nth(step.finding)).any(is_steady)
    }

    /// "3 ms an iteration": `saving`, shared out as the finding's own saving is.
    fn for_an_iteration(&self, finding: &FindingJson, saving: Amount) -> Option<String> {
        let each = saving.scaled(finding.saving_per_iteration_s? / finding.saving_s.filter(|alone| *alone > 0.0)?);
        match finding.phases[..] {
            [first, _, ..] => Some(format!("{each} an iteration of \"{}\"", self.phases.get(first)?.label)),
            _ => Some(format!("{each} an iteration")),
        }
    }

    /// What a finding's step saves in each iteration. `None` if that is known only for the fix made alone.
    pub fn worth_of_an_iteration(&self, finding: &FindingJson) -> Option<String> {
        let (number, step) = self.step_of(finding).filter(|(_, step)| step.saving_s.is_some())?;
        if self.builds_on_others(number, finding) || finding.gpu_work.is_some() {
            return None;
        }
        self.for_an_iteration(finding, step.saving())
    }

    /// " of 1.3 s": the time that a finding's saving comes out of. Empty if the input does not give it.
    fn out_of(&self, finding: &FindingJson) -> String {
        if finding.gpu_work.is_some() && self.run.busy_share.is_none() {
            return format!(" of the GPU's {}", time_s(self.work_s().max(self.totals.busy_s)));
        }
        let whole = if finding.phase == Recurrence::Startup { self.run.length_s } else { self.loop_s(finding) };
        if whole > 0.0 { format!(" of {}", time_s(whole)) } else { String::new() }
    }

    /// "saves about 0.6 s of 1.3 s, 3 ms an iteration". For a step of the plan this is the plan's figure.
    pub fn worth(&self, finding: &FindingJson) -> String {
        let Some((number, step)) = self.step_of(finding).filter(|(_, step)| step.saving_s.is_some()) else {
            return self.worth_alone(finding);
        };
        let of = match number - 1 {
            _ if !self.builds_on_others(number, finding) => self.out_of(finding),
            1 => " after fix 1".to_owned(),
            _ => " after the fixes before it".to_owned(),
        };
        let remark = match self.worth_of_an_iteration(finding) {
            _ if finding.gpu_work.is_some() => " (estimate)".to_owned(),
            _ if finding.phase == Recurrence::Startup => ", once".to_owned(),
            each => each.map(|each| format!(", {each}")).unwrap_or_default(),
        };
        format!("saves {}{of}{remark}", step.saving().in_words())
    }

    /// What a finding that is no step of the plan is worth, in the run as recorded.
    fn worth_alone(&self, finding: &FindingJson) -> String {
        if let Some(work) = finding.gpu_work {
            return self.estimated_worth(finding, work);
        }
        if finding.code.has(CauseFlags::BREAKS_RESULTS) {
            return "mend this before any tuning".to_owned();
        }
        let of = self.out_of(finding);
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
        let is_once = finding.phase == Recurrence::Startup;
        let amount = match finding.range.saving_low_s {
            // The trace cannot tell how much of the user's own code is needed.
            _ if is_once && finding.code.has(CauseFlags::GENERAL) => {
                return format!("saves {}{of}, once", Amount::UpTo(saving));
            }
            Some(low) => Amount::between(low, saving),
            None if is_once => return format!("costs {}{of}, once", time_s(saving)),
            None if is_ceiling => Amount::UpTo(saving),
            None => Amount::About(saving),
        };
        // The plan's fixes may cure this cause too, so its saving does not add to theirs.
        let alone = if self.plan.iter().any(|step| step.saving_s.is_some()) { " by itself" } else { "" };
        let each = self.for_an_iteration(finding, amount).map(|each| format!(", {each}")).unwrap_or_default();
        format!("saves {}{of}{alone}{each}", amount.in_words())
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

impl StepJson {
    /// Whether the step's one figure assumes that all of the cause goes.
    fn is_ceiling(&self) -> bool {
        self.code.has(CauseFlags::CEILING) && self.saving_low_s.is_none()
    }

    pub fn saving(&self) -> Amount {
        match (self.saving_s, self.saving_low_s, self.saving_high_s) {
            (None, ..) => Amount::Unknown,
            (_, Some(low), Some(high)) => Amount::between(low, high),
            (_, Some(low), None) => Amount::AtLeast(low),
            (Some(saving), None, _) if self.is_ceiling() => Amount::UpTo(saving),
            (Some(saving), None, _) => Amount::About(saving),
        }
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
