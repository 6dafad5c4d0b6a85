//! A comparison in words.

use super::counts::Count;
use super::gpu_work::EstimateOutcome;
use super::likeness::start_up;
use super::measure::Measure;
use super::{Comparison, MIN_NOISE, Outcome, ShareKind};
use crate::base::words::{self, time_s};
use crate::causes::Code;
use crate::diagnosis::json::between;

impl Comparison {
    /// `scale` is how many times more work BEFORE did.
    pub(super) fn put_in_words(&mut self, measure: Option<&Measure>, scale: f64) {
        let old = measure.map_or(0.0, |measure| measure.old);
        self.headline = self.headline();
        let the_loop = measure.map(|measure| self.the_loop(measure));
        let loads = self.loads();
        let start_up = self.start_up(old);
        let main = if self.startup_change_s.abs() > self.steady_change_s.abs() {
            start_up.as_ref()
        } else {
            the_loop.as_ref().or(loads.as_ref())
        };
        self.gist = main.or(start_up.as_ref()).cloned().unwrap_or_default();
        if let Some(the_loop) = the_loop {
            let mut line = format!("{the_loop}.");
            if self.steady_change_s.abs() <= self.noise_s {
                line += &format!(" That is within noise ({}).", time_s(self.noise_s));
            }
            self.summary.push(line);
        }
        self.summary.extend(measure.and_then(|measure| measure.remark.clone()));
        let counts: Vec<String> = self.counts.iter().map(Count::in_words).collect();
        if !counts.is_empty() {
            self.summary.push(format!("Each iteration changed: {}.", words::list(&counts, counts.len())));
        }
        self.summary.extend(loads.map(|loads| format!("{loads}.")));
        if (scale - 1.0).abs() > MIN_NOISE {
            self.summary.push(format!(
                "The runs differ in length, so AFTER's loop is scaled by {scale:.2} to BEFORE's number of iterations."
            ));
        }
        self.summary.extend(start_up.map(|start_up| format!("{start_up}.")));
        if let Some(predicted) = self.predicted_saving_s {
            self.summary.push(format!(
                "BEFORE's report predicted a saving of {}; {} came.",
                self.predicted_saving_low_s.map_or(time_s(predicted), |low| between(low, predicted)),
                time_s(-self.change_s - self.estimates.iter().map(|one| one.came_s).sum::<f64>())
            ));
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
        let kernels_gained =
            self.parts.iter().any(|part| matches!(part.kind, ShareKind::Kernel) && part.change_s < 0.0);
        if self.outcome == Outcome::Faster && self.cured.is_empty() && kernels_gained {
            let shown = self.new.first().map(|code| format!(", and {code} now shows"));
            return format!("{outcome}: the GPU's work is shorter{}", shown.unwrap_or_default());
        }
        let mut causes = Vec::new();
        for (codes, word) in [(&self.cured, "cured"), (&self.new, "new")] {
            if !codes.is_empty() {
                causes
                    .push(format!("{} {word}", words::list(&codes.iter().map(Code::to_string).collect::<Vec<_>>(), 2)));
            }
        }
        if !causes.is_empty() {
            return format!("{outcome}: {}", causes.join(", "));
        }
        let large = self.counts.iter().rev().filter(|count| count.is_halved_or_doubled());
        match large.max_by(|a, b| a.share_moved().total_cmp(&b.share_moved())) {
            Some(count) if self.outcome != Outcome::Noise => {
                format!("{outcome}, with {} an iteration", count.in_words())
            }
            _ => outcome,
        }
    }

    fn the_loop(&self, measure: &Measure) -> String {
        let mut text = format!("{} went from {} to {}", measure.what, time_s(measure.old), time_s(measure.new));
        if let Some(each) = &self.per_iteration {
            text += &format!(", or {} to {} for each iteration", time_s(each.before_s), time_s(each.after_s));
        }
        text
    }

    fn loads(&self) -> Option<String> {
        let [was, is] =
            [&self.before, &self.after].map(|report| report.board.as_ref()?.gpu_load_mean.map(words::percent));
        Some(format!("The GPU's mean load went from {} to {}", was?, is?))
    }

    fn start_up(&self, old: f64) -> Option<String> {
        let was = start_up(&self.before);
        let is = start_up(&self.after);
        if was.max(is) <= MIN_NOISE * old {
            return None;
        }
        let counted = if self.startup_change_s == 0.0 {
            "which is not counted: it varies from run to run"
        } else {
            "of which the causes that came or went are counted"
        };
        Some(format!("Start-up went from {} to {}, {counted}", time_s(was), time_s(is)))
    }
}
