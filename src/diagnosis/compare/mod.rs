//! What changed between two runs, and why. Comparing needs only reports, so saved ones serve like fresh ones.
//!
//! Traces are compared phase by phase. Any other input, and a report of a release that had no phases, is one loop.

mod counts;
mod flaws;
mod gpu_work;
mod kernel_changes;
mod likeness;
mod matching;
mod measure;
mod noise;
mod parts;
mod phase_change;
mod phase_changes;
mod sentences;
mod workload;

pub use likeness::Pairing;
pub use phase_change::PhaseChange;

use super::json::{Report, SCHEMA};
use crate::causes::{CauseFlags, Code};
use counts::Count;
use gpu_work::EstimateOutcome;
use kernel_changes::KernelChange;
use likeness::{Runs, start_up};
use measure::Measure;
use noise::{MIN_NOISE, Unevenness};
use parts::CauseChange;
use phase_changes::PhaseChanges;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Faster,
    Slower,
    Noise,
    /// An input holds no times, or times that cannot be trusted.
    #[default]
    Unknown,
}

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    pub schema: u32,
    pub outcome: Outcome,
    pub headline: String,
    pub summary: Vec<String>,
    /// The part of the summary that goes under the picture's title.
    #[serde(skip)]
    pub gist: String,
    pub cured: Vec<Code>,
    pub new: Vec<Code>,
    /// The change in the whole run, less ordinary start-up. Negative when AFTER is faster.
    pub change_s: f64,
    /// `change_s` as a share of BEFORE's time, less ordinary start-up.
    pub change_share: f64,
    /// The part of the change that lies in the loops and in one-off GPU work.
    pub steady_change_s: f64,
    /// The rest of the change: in compiling, long one-time calls and the program's own code outside the loops.
    pub startup_change_s: f64,
    /// The runs have the same loops. If not, the loops that differ are compared as they were recorded.
    pub runs_match: bool,
    /// Each phase's change. Those that are counted add up to `change_s`. Empty if the runs were compared as one loop.
    pub phases: Vec<PhaseChange>,
    /// The time of one iteration of the main loop.
    pub per_iteration: Option<PerIteration>,
    /// What each iteration does differently.
    pub counts: Vec<Count>,
    /// The steady change that the iterations' spread could explain.
    pub noise_s: f64,
    /// The parts of the change, which add up to `change_s`.
    pub parts: Vec<Share>,
    /// What BEFORE's report predicted for the cured stalls.
    pub predicted_saving_s: Option<f64>,
    /// The low end of the predicted saving, where BEFORE's report gave a range.
    pub predicted_saving_low_s: Option<f64>,
    /// The estimate and the real saving for each cured cause in the GPU's own work.
    pub estimates: Vec<EstimateOutcome>,
    pub warnings: Vec<String>,
    pub before: Report,
    pub after: Report,
}

#[derive(Debug, Serialize)]
pub struct PerIteration {
    pub before_s: f64,
    pub after_s: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ShareKind {
    Cured,
    New,
    Kernel,
    Other,
}

#[derive(Debug, Serialize)]
pub struct Share {
    pub kind: ShareKind,
    pub what: String,
    pub change_s: f64,
}

pub fn compare(before: Report, after: Report, pairing: Pairing) -> Comparison {
    let mut comparison = Comparison { warnings: flaws::warnings(&before, &after), ..Comparison::default() };
    if let Some(flaw) = flaws::ruling_out_comparison(&before, &after) {
        comparison.headline = format!("The runs cannot be compared: {flaw}");
        comparison.gist = "Its times are not those of the whole work, so any change would be false.".to_owned();
        comparison.summary.push(comparison.gist.clone());
    } else {
        let mut phases = PhaseChanges::new([&before, &after], pairing);
        let runs = Runs::new(&before, &after, pairing, &phases);
        let measure = Measure::of(runs, &phases).unwrap_or_default();
        let causes = parts::cause_changes(runs, &measure, &phases);
        let kernels = kernel_changes::largest(runs, &causes, measure.before_s);
        comparison.counts = counts::changes(runs);
        let has_reason = causes.iter().any(|cause| cause.is_steady)
            || comparison.counts.iter().any(Count::is_large_change)
            || kernels.iter().any(|kernel| kernel.speed_up().is_some());
        phases.judge_work(has_reason);
        if phases.list.is_empty() {
            comparison.add_change_of_one_loop(runs, &measure, &causes, has_reason);
        } else {
            comparison.add_change_of_phases(&phases);
        }
        let main = phases.main(&before).map(|main| Measure::of_phase(main, phases.work().count() == 1));
        let main = main.as_ref().unwrap_or(&measure);
        let per_iteration = |count| PerIteration { before_s: main.before_s / count, after_s: main.after_s / count };
        comparison.per_iteration = runs.passes.map(per_iteration);
        comparison.runs_match = runs.have_same_loops;
        comparison.add_causes(runs, &measure, &causes, &kernels);
        comparison.add_warnings(runs, &measure, &causes);
        comparison.put_in_words(runs, main, &phases, &kernels);
        comparison.phases = phases.list;
    }
    Comparison { schema: SCHEMA, before, after, ..comparison }
}

impl Comparison {
    /// The phases that are worth a line: those whose change counts, or that take some of either run.
    pub fn shown_phases(&self) -> Vec<&PhaseChange> {
        let least = MIN_NOISE * self.before.run.length_s.max(self.after.run.length_s);
        let shown: Vec<_> = self.phases.iter().filter(|change| change.counted || change.longer_s() >= least).collect();
        if shown.len() > 1 { shown } else { Vec::new() }
    }

    fn add_change_of_phases(&mut self, phases: &PhaseChanges) {
        let work = || phases.work().filter(|change| change.counted);
        let (one_off_s, one_off_noise_s) = phases.one_off_change();
        self.noise_s = noise::of_sum(work().map(|change| change.noise_s));
        let whole_s = phases.list.iter().filter(|change| change.is_of_program()).map(PhaseChange::before_s).sum();
        self.set_change(work().fold(0.0, |sum, change| sum + change.change_s), one_off_s, whole_s);
        // Phases that each moved beyond their noise may still cancel out.
        let has_moved = one_off_s != 0.0 || work().any(PhaseChange::is_beyond_noise);
        self.set_outcome(has_moved && self.change_s.abs() > self.noise_s.hypot(one_off_noise_s));
    }

    /// With no phases, only the start-up causes that came or went show a change outside the loop.
    fn add_change_of_one_loop(&mut self, runs: Runs, measure: &Measure, causes: &[CauseChange], has_reason: bool) {
        // `sum` would give -0.0 for no causes, and the JSON would show that.
        let one_off_s = causes.iter().filter(|cause| !cause.is_steady).fold(0.0, |sum, cause| sum + cause.change_s);
        let whole_s = measure.before_s + if one_off_s == 0.0 { 0.0 } else { start_up(runs.before) };
        self.set_change(measure.after_s - measure.before_s, one_off_s, whole_s);
        let unevenness = [runs.before, runs.after].map(|report| match &report.iterations {
            Some(stats) => Unevenness::new(stats.spread_s, stats.median_s, stats.count),
            None => Unevenness::default(),
        });
        self.noise_s = noise::of_loop(measure.before_s, unevenness, has_reason);
        if measure.is_timed() || one_off_s != 0.0 {
            self.set_outcome(one_off_s != 0.0 || self.steady_change_s.abs() > self.noise_s);
        }
    }

    /// `whole_s` is BEFORE's time, less ordinary start-up.
    fn set_change(&mut self, steady_s: f64, one_off_s: f64, whole_s: f64) {
        self.steady_change_s = steady_s;
        self.startup_change_s = one_off_s;
        self.change_s = steady_s + one_off_s;
        self.change_share = if whole_s > 0.0 { self.change_s / whole_s } else { 0.0 };
    }

    fn set_outcome(&mut self, is_beyond_noise: bool) {
        self.outcome = match is_beyond_noise {
            false => Outcome::Noise,
            true if self.change_s < 0.0 => Outcome::Faster,
            true => Outcome::Slower,
        };
    }

    /// Fills in the causes that are cured or new, their parts of the change, and what BEFORE's report predicted.
    fn add_causes(&mut self, runs: Runs, measure: &Measure, causes: &[CauseChange], kernels: &[KernelChange]) {
        for cause in causes {
            // A cause may show both in start-up and in a loop. The larger change speaks for it.
            if !self.cured.contains(&cause.code) && !self.new.contains(&cause.code) {
                let codes = if cause.is_cured { &mut self.cured } else { &mut self.new };
                codes.push(cause.code);
            }
        }
        self.parts = parts::split_change(measure, causes, kernels, self.startup_change_s, self.change_s);
        self.estimates = gpu_work::estimated(runs.before, causes, self.steady_change_s);
        self.predicted_saving_s = parts::predicted(runs.before, causes, |finding| finding.saving_s);
        let low = parts::predicted(runs.before, causes, |finding| finding.range.saving_low_s.or(finding.saving_s));
        let low = low.unwrap_or(0.0);
        self.predicted_saving_low_s = self.predicted_saving_s.is_some_and(|saving| low < saving).then_some(low);
    }

    fn add_warnings(&mut self, runs: Runs, measure: &Measure, causes: &[CauseChange]) {
        self.warnings.extend(runs.warnings(causes.iter().any(|cause| cause.code.has(CauseFlags::GPU_WORK))));
        if measure.is_of_gpu_work {
            let warning = "An input has no timeline and no iterations, so only summed GPU time is compared.";
            self.warnings.push(warning.to_owned());
        }
    }
}
