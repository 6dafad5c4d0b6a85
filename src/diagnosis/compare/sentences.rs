//! A comparison in words.

use super::counts::Count;
use super::gpu_work::EstimateOutcome;
use super::kernel_changes::KernelChange;
use super::likeness::{Runs, start_up};
use super::measure::Measure;
use super::noise::MIN_NOISE;
use super::phase_change::PhaseChange;
use super::phase_changes::PhaseChanges;
use super::{Comparison, Outcome};
use crate::base::words::{self, time_s};
use crate::causes::Code;
use crate::diagnosis::json::{Report, between};

/// Runs that do not match are not called faster or slower for less than this share. A guess.
const CLEAR_CHANGE: f64 = 0.05;
/// The headline gives one kernel as the reason if it explains this share of the change. A guess.
const LEADING_KERNEL: f64 = 0.67;

impl Comparison {
    /// `measure` is that of the main loop.
    pub(super) fn put_in_words(
        &mut self,
        runs: Runs,
        measure: &Measure,
        phases: &PhaseChanges,
        kernels: &[KernelChange],
    ) {
        self.headline = self.headline(runs, phases, kernels);
        let the_loop = self.loop_in_words(measure);
        let loads = loads_in_words(runs);
        let start_up = if phases.list.is_empty() { self.start_up_in_words(runs, measure) } else { None };
        let main = phases.main(runs.before);
        let other_lead = leading(phases).filter(|lead| main.is_some_and(|main| !std::ptr::eq(main, *lead)));
        let other_lead = other_lead.map(|lead| Measure::of_phase(lead, false).in_words());
        let start_up_leads = self.startup_change_s.abs() > self.steady_change_s.abs();
        let gists =
            [other_lead.as_ref(), start_up.as_ref().filter(|_| start_up_leads), the_loop.as_ref(), loads.as_ref()];
        self.gist = gists.into_iter().flatten().next().or(start_up.as_ref()).cloned().unwrap_or_default();
        if !self.runs_match {
            self.summary.push("The runs do not have the same loops, so those that differ are not scaled.".to_owned());
        }
        self.summary.extend(other_lead.map(|lead| format!("{lead}.")));
        let noise_s = main.map_or(self.noise_s, |main| main.noise_s);
        let is_noise = (measure.after_s - measure.before_s).abs() <= noise_s;
        let noise = if is_noise { format!(" That is within noise ({}).", time_s(noise_s)) } else { String::new() };
        self.summary.extend(the_loop.map(|the_loop| format!("{the_loop}.{noise}")));
        self.summary.extend(measure.remark.clone());
        let counts: Vec<String> = self.counts.iter().map(Count::in_words).collect();
        if !counts.is_empty() {
            self.summary.push(format!("Each iteration changed: {}.", words::list(&counts, counts.len())));
        }
        self.summary.extend(loads.map(|loads| format!("{loads}.")));
        let scale = runs.scale;
        if (scale - 1.0).abs() > MIN_NOISE {
            self.summary.push(format!(
                "The runs differ in length, so AFTER's loop is scaled by {scale:.2} to BEFORE's number of iterations."
            ));
        }
        self.summary.extend(start_up.map(|start_up| format!("{start_up}.")));
        self.summary.extend(self.whole_runs_in_words(runs, phases));
        if self.are_too_unlike(runs) {
            return;
        }
        if let Some(predicted) = self.predicted_saving_s {
            let predicted = self.predicted_saving_low_s.map_or(time_s(predicted), |low| between(low, predicted));
            let came = time_s(-self.change_s - self.estimates.iter().map(|estimate| estimate.came_s).sum::<f64>());
            self.summary.push(format!("BEFORE's report predicted a saving of {predicted}; {came} came."));
        }
        for EstimateOutcome { code, range, came_s } in &self.estimates {
            let line = |range| format!("For {code}, BEFORE's report estimated {range}; {} came.", time_s(*came_s));
            self.summary.extend(range.in_words().map(line));
        }
    }

    /// The wall times, where they differ from what is counted.
    fn whole_runs_in_words(&self, runs: Runs, phases: &PhaseChanges) -> Option<String> {
        let least = MIN_NOISE * runs.before.run.length_s;
        let left_out = || phases.list.iter().filter(|change| !change.counted && change.longer_s() > least);
        let mut sentences = Vec::new();
        if !self.are_too_unlike(runs) && (!self.runs_match || left_out().next().is_some()) {
            sentences.push(format!("In all, {}.", wall_times(runs)));
        }
        if left_out().any(|change| !change.is_of_program()) {
            sentences.push("Ordinary start-up is not counted: it varies from run to run.".to_owned());
        }
        if left_out().any(PhaseChange::is_of_program) {
            sentences.push("Each phase is judged against its own noise, and counts only beyond it.".to_owned());
        }
        if sentences.is_empty() { None } else { Some(sentences.join(" ")) }
    }

    /// Whether the runs do not match, and either change little or seem to be of different programs.
    fn are_too_unlike(&self, runs: Runs) -> bool {
        let is_unclear = self.outcome == Outcome::Noise || self.change_share.abs() < CLEAR_CHANGE;
        !self.runs_match && self.outcome != Outcome::Unknown && (is_unclear || runs.share_little())
    }

    fn headline(&self, runs: Runs, phases: &PhaseChanges, kernels: &[KernelChange]) -> String {
        if self.are_too_unlike(runs) {
            return format!("The runs do not match: {}", wall_times(runs));
        }
        let doubt = if self.runs_match { "" } else { ", though the loops differ" };
        let change = format!("{} ({}){doubt}", time_s(self.change_s.abs()), words::percent(self.change_share.abs()));
        let outcome = match self.outcome {
            Outcome::Noise => "No change beyond noise".to_owned(),
            Outcome::Unknown => "These inputs hold no loop times to compare".to_owned(),
            Outcome::Faster => format!("Faster by {change}"),
            Outcome::Slower => format!("Slower by {change}"),
        };
        let has_moved = matches!(self.outcome, Outcome::Faster | Outcome::Slower);
        let leads = |kernel: &&KernelChange| has_moved && kernel.change_s / self.change_s >= LEADING_KERNEL;
        let speed_up = kernels.first().filter(leads).and_then(KernelChange::speed_up);
        // Less work for the GPU lays the host's limits bare, which is no reason for the gain.
        let gains_in_kernels =
            self.steady_change_s < self.startup_change_s && kernels.iter().any(|kernel| kernel.change_s < 0.0);
        if self.outcome == Outcome::Faster && self.cured.is_empty() && gains_in_kernels {
            let shown = self.new.first().map(|code| format!(", and {code} now shows")).unwrap_or_default();
            return match speed_up {
                Some(factor) => format!("{outcome}: a kernel is {factor:.1} times as fast{shown}"),
                None => format!("{outcome}: the GPU's work is shorter{shown}"),
            };
        }
        let mut causes = Vec::new();
        for (codes, word) in [(&self.cured, "cured"), (&self.new, "new")] {
            let names: Vec<String> = codes.iter().map(Code::to_string).collect();
            if !names.is_empty() {
                causes.push(format!("{} {word}", words::list(&names, 2)));
            }
        }
        if self.outcome == Outcome::Slower {
            causes.reverse();
        }
        if !causes.is_empty() {
            return format!("{outcome}: {}", causes.join(", "));
        }
        if let Some(factor) = speed_up.filter(|factor| *factor < 1.0) {
            return format!("{outcome}: a kernel takes {:.1} times as long", 1.0 / factor);
        }
        let has_others = phases.list.iter().filter(|change| change.is_of_program()).count() > 1;
        let lead = leading(phases).filter(|lead| has_moved && has_others && lead.change_s * self.change_s > 0.0);
        if let Some(lead) = lead {
            let share = if lead.change_s == self.change_s { "" } else { "most of all " };
            return format!("{outcome}, {share}in \"{}\"", lead.label);
        }
        let large = self.counts.iter().rev().filter(|count| count.is_large_change() && self.outcome != Outcome::Noise);
        match large.max_by(|a, b| a.share_moved().total_cmp(&b.share_moved())) {
            Some(count) => format!("{outcome}, with {} an iteration", count.in_words()),
            None => outcome,
        }
    }

    fn loop_in_words(&self, measure: &Measure) -> Option<String> {
        let mut text = measure.in_words();
        if let Some(each) = &self.per_iteration {
            text += &format!(", or {} to {} for each iteration", time_s(each.before_s), time_s(each.after_s));
        }
        if measure.is_timed() { Some(text) } else { None }
    }

    fn start_up_in_words(&self, runs: Runs, measure: &Measure) -> Option<String> {
        let [before, after] = [runs.before, runs.after].map(start_up);
        // A report with no phases began at the first CUDA call, and one with phases begins at the launch.
        let begin_apart = runs.before.phases.is_empty() != runs.after.phases.is_empty() && self.startup_change_s == 0.0;
        if begin_apart || before.max(after) <= MIN_NOISE * measure.before_s {
            return None;
        }
        let counted = if self.startup_change_s == 0.0 {
            "which is not counted: it varies from run to run"
        } else {
            "of which the causes that came or went are counted"
        };
        Some(format!("Start-up went from {} to {}, {counted}", time_s(before), time_s(after)))
    }
}

/// The phase whose change counts most.
fn leading(phases: &PhaseChanges) -> Option<&PhaseChange> {
    let moved = phases.list.iter().filter(|change| change.counted && change.is_beyond_noise());
    moved.max_by(|a, b| a.change_s.abs().total_cmp(&b.change_s.abs()))
}

fn wall_times(runs: Runs) -> String {
    // A summary has no length, and only its GPU's time.
    let is_timed = runs.before.run.length_s.min(runs.after.run.length_s) > 0.0;
    let time = |report: &Report| time_s(if is_timed { report.run.length_s } else { report.totals.busy_s });
    let verb = if is_timed { "took" } else { "kept the GPU busy for" };
    format!("BEFORE {verb} {} and AFTER {}", time(runs.before), time(runs.after))
}

fn loads_in_words(runs: Runs) -> Option<String> {
    let load = |report: &Report| report.board.as_ref()?.gpu_load_mean.map(words::percent);
    Some(format!("The GPU's mean load went from {} to {}", load(runs.before)?, load(runs.after)?))
}
