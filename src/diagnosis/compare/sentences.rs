//! A comparison in words.

use super::counts::Count;
use super::gpu_work::EstimateOutcome;
use super::likeness::{Runs, start_up};
use super::measure::Measure;
use super::{Comparison, MIN_NOISE, Outcome, Share, ShareKind};
use crate::base::words::{self, time_s};
use crate::causes::Code;
use crate::diagnosis::json::{Report, between};

impl Comparison {
    pub(super) fn put_in_words(&mut self, runs: Runs, measure: &Measure) {
        self.headline = self.headline();
        let the_loop = self.loop_in_words(measure);
        let loads = loads_in_words(runs);
        let start_up = self.start_up_in_words(runs, measure);
        let start_up_leads = self.startup_change_s.abs() > self.steady_change_s.abs();
        let main = if start_up_leads { None } else { the_loop.as_ref().or(loads.as_ref()) };
        self.gist = main.or(start_up.as_ref()).cloned().unwrap_or_default();
        let is_noise = self.steady_change_s.abs() <= self.noise_s;
        let noise = if is_noise { format!(" That is within noise ({}).", time_s(self.noise_s)) } else { String::new() };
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

    fn headline(&self) -> String {
        let change = format!("{} ({})", time_s(self.change_s.abs()), words::percent(self.change_share.abs()));
        let outcome = match self.outcome {
            Outcome::Noise => "No change beyond noise".to_owned(),
            Outcome::Unknown => "These inputs hold no loop times to compare".to_owned(),
            Outcome::Faster => format!("Faster by {change}"),
            Outcome::Slower => format!("Slower by {change}"),
        };
        // Less work for the GPU lays the host's limits bare, which is no reason for the gain.
        let is_kernel_gain = |part: &Share| matches!(part.kind, ShareKind::Kernel) && part.change_s < 0.0;
        if self.outcome == Outcome::Faster && self.cured.is_empty() && self.parts.iter().any(is_kernel_gain) {
            let shown = self.new.first().map(|code| format!(", and {code} now shows"));
            return format!("{outcome}: the GPU's work is shorter{}", shown.unwrap_or_default());
        }
        let mut causes = Vec::new();
        for (codes, word) in [(&self.cured, "cured"), (&self.new, "new")] {
            let names: Vec<String> = codes.iter().map(Code::to_string).collect();
            if !names.is_empty() {
                causes.push(format!("{} {word}", words::list(&names, 2)));
            }
        }
        if !causes.is_empty() {
            return format!("{outcome}: {}", causes.join(", "));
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
        if before.max(after) <= MIN_NOISE * measure.before_s {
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

fn loads_in_words(runs: Runs) -> Option<String> {
    let load = |report: &Report| report.board.as_ref()?.gpu_load_mean.map(words::percent);
    Some(format!("The GPU's mean load went from {} to {}", load(runs.before)?, load(runs.after)?))
}
