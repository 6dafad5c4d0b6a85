//! What changed between two runs, and why. Comparing needs only reports, so saved ones serve like fresh ones.

mod counts;
mod flaws;
mod gpu_work;
mod likeness;
mod measure;
mod parts;
mod sentences;

pub use likeness::Pairing;

use super::json::{Report, SCHEMA};
use crate::causes::{CauseFlags, Code};
use counts::Count;
use gpu_work::EstimateOutcome;
use likeness::{Runs, start_up};
use measure::Measure;
use parts::CauseChange;
use serde::Serialize;

/// A change under this share of the time is always noise: no two runs repeat more exactly. A guess.
const MIN_NOISE: f64 = 0.01;
/// Noise is at most this share of the time where a cause may have made the iterations uneven. A guess.
const MAX_NOISE_BESIDE_A_CAUSE: f64 = 0.1;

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
    /// Negative when AFTER is faster.
    pub change_s: f64,
    /// `change_s` as a share of BEFORE's time.
    pub change_share: f64,
    /// The change of the loop, over BEFORE's number of iterations.
    pub steady_change_s: f64,
    /// The change that comes from the start-up causes that are cured or new.
    pub startup_change_s: f64,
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
        let runs = Runs::new(&before, &after, pairing);
        let measure = Measure::of(runs).unwrap_or_default();
        let causes = parts::cause_changes(runs, &measure);
        comparison.add_change(runs, &measure, &causes);
        comparison.add_outcome(runs, &measure, &causes);
        comparison.add_causes(runs, &measure, &causes);
        comparison.add_warnings(runs, &measure, &causes);
        comparison.put_in_words(runs, &measure);
    }
    Comparison { schema: SCHEMA, before, after, ..comparison }
}

impl Comparison {
    /// Fills in how much the time and the counts of an iteration changed.
    fn add_change(&mut self, runs: Runs, measure: &Measure, causes: &[CauseChange]) {
        let Measure { before_s, after_s, .. } = *measure;
        let of_start_up = causes.iter().filter(|cause| !cause.is_steady);
        // `sum` would give -0.0 for no causes, and the JSON would show that.
        self.startup_change_s = of_start_up.fold(0.0, |total, cause| total + cause.change_s);
        self.steady_change_s = after_s - before_s;
        self.change_s = self.steady_change_s + self.startup_change_s;
        let whole = before_s + if self.startup_change_s == 0.0 { 0.0 } else { start_up(runs.before) };
        self.change_share = if whole > 0.0 { self.change_s / whole } else { 0.0 };
        let per_iteration = |count: f64| PerIteration { before_s: before_s / count, after_s: after_s / count };
        self.per_iteration = runs.passes().map(per_iteration);
        self.counts = counts::changes(runs);
    }

    /// Judges the change that `add_change` found against the noise.
    fn add_outcome(&mut self, runs: Runs, measure: &Measure, causes: &[CauseChange]) {
        let has_reason = causes.iter().any(|cause| cause.is_steady) || self.counts.iter().any(Count::is_large_change);
        self.noise_s = measure.before_s * noise(runs, has_reason);
        self.outcome = if !measure.is_timed() && self.startup_change_s == 0.0 {
            Outcome::Unknown
        } else if self.steady_change_s.abs() <= self.noise_s && self.startup_change_s == 0.0 {
            Outcome::Noise
        } else if self.change_s < 0.0 {
            Outcome::Faster
        } else {
            Outcome::Slower
        };
    }

    /// Fills in the causes that are cured or new, their parts of the change, and what BEFORE's report predicted.
    fn add_causes(&mut self, runs: Runs, measure: &Measure, causes: &[CauseChange]) {
        self.cured = causes.iter().filter(|cause| cause.is_cured).map(|cause| cause.code).collect();
        self.new = causes.iter().filter(|cause| !cause.is_cured).map(|cause| cause.code).collect();
        self.parts = parts::split_change(runs, measure, causes, self.change_s);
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

/// The share by which the loop's time may differ with nothing changed. `has_reason` says that a cause in the loop is
/// cured or new, or that a count was halved or doubled.
fn noise(runs: Runs, has_reason: bool) -> f64 {
    let [before, after] = [runs.before, runs.after].map(|report| match &report.iterations {
        Some(iterations) if iterations.median_s > 0.0 => iterations.spread_s / iterations.median_s,
        _ => 0.0,
    });
    // The spread of iterations that a cause made uneven says nothing of how well the run repeats.
    let noise = if has_reason { before.min(after).min(MAX_NOISE_BESIDE_A_CAUSE) } else { before.max(after) };
    noise.max(MIN_NOISE)
}
