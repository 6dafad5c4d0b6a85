//! What changed between two runs, and why. It works on reports, so saved ones compare like fresh ones.

mod likeness;
mod parts;

use super::report::{Report, SCHEMA};
use crate::causes::Phase;
use crate::trace::words;
use likeness::{loop_time, start_up, warnings, work_ratio};
use parts::{Move, kernel_changes, moves};
use serde::Serialize;

/// No two runs repeat more exactly than this.
const LEAST_NOISE: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Faster,
    Slower,
    Noise,
    /// An input holds no times.
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub schema: u32,
    pub outcome: Outcome,
    pub headline: String,
    pub summary: Vec<String>,
    pub cured: Vec<String>,
    pub new: Vec<String>,
    /// Negative when AFTER is faster.
    pub change_s: f64,
    /// `change_s` as a share of BEFORE's time.
    pub change_share: f64,
    /// Over BEFORE's number of iterations.
    pub steady_change_s: f64,
    /// Of the start-up causes that are cured or new.
    pub startup_change_s: f64,
    pub per_iteration: Option<PerIteration>,
    /// The steady change that the iterations' spread could explain.
    pub noise_s: f64,
    /// They add up to `change_s`.
    pub parts: Vec<Share>,
    /// What BEFORE's report predicted for the cured causes.
    pub predicted_saving_s: Option<f64>,
    pub warnings: Vec<String>,
    pub before: Report,
    pub after: Report,
}

#[derive(Debug, Serialize)]
pub struct PerIteration {
    pub before_s: f64,
    pub after_s: f64,
}

#[derive(Debug, Serialize)]
pub struct Share {
    /// `cured`, `new`, `kernel` or `other`.
    pub kind: &'static str,
    pub what: String,
    pub change_s: f64,
}

pub fn compare(before: Report, after: Report) -> Comparison {
    let scale = work_ratio(&before, &after);
    let is_timed = loop_time(&before) > 0.0 && loop_time(&after) > 0.0;
    let (old, new_time) = if is_timed { (loop_time(&before), loop_time(&after) * scale) } else { (0.0, 0.0) };
    let steady_change_s = new_time - old;
    let mut moves = moves(&before, &after, scale);
    // A cause that one recording cannot show has not come or gone, unless the time moved with it.
    let sight = |report: &Report| (report.self_check.is_some(), report.platform.os_calls, report.board.is_some());
    moves.retain(|one| {
        let shows_in_time =
            is_timed && steady_change_s * one.change_s > 0.0 && steady_change_s.abs() > one.change_s.abs() / 2.0;
        sight(&before) == sight(&after) || if one.finding.phase == Phase::Steady { shows_in_time } else { is_timed }
    });
    let codes = |kind: &str| {
        moves.iter().filter(|one| one.kind == kind).map(|one| one.finding.code.clone()).collect::<Vec<_>>()
    };
    let of_phase = |phase: Phase| moves.iter().filter(move |one| one.finding.phase == phase);
    let startup_change_s = of_phase(Phase::Startup).fold(0.0, |all, one| all + one.change_s);
    let change_s = steady_change_s + startup_change_s;

    let mut parts: Vec<Share> = moves
        .iter()
        .filter(|one| one.change_s != 0.0)
        .map(|one| Share {
            kind: one.kind,
            what: format!("{} ({})", one.finding.code, one.kind),
            change_s: one.change_s,
        })
        .collect();
    // A neighbour's time slices and a slow copy show as longer GPU work, which those causes already count.
    let is_counted = |name: &str| {
        moves.iter().any(|one| {
            one.finding.code == "gpu-shared"
                || name.starts_with("[DLA") && one.finding.phase == Phase::Steady
                || one.finding.code == "pageable-copy" && name.starts_with("[copy")
        })
    };
    parts.extend(kernel_changes(&before, &after, scale).into_iter().filter(|part| !is_counted(&part.what)).take(5));
    let rest = change_s - parts.iter().map(|part| part.change_s).sum::<f64>();
    let what =
        if parts.is_empty() { "not tied to a cause or a kernel" } else { "other work, and overlap between the parts" };
    parts.extend((rest.abs() >= 1e-9).then(|| Share { kind: "other", what: what.into(), change_s: rest }));

    let noise = |report: &Report| {
        report
            .iterations
            .as_ref()
            .filter(|found| found.median_s > 0.0)
            .map_or(0.0, |found| found.spread_s / found.median_s)
    };
    // The spread of iterations that a cause made uneven says nothing of how well the run repeats.
    let noise_s = old
        * if of_phase(Phase::Steady).next().is_some() {
            noise(&before).min(noise(&after)).min(0.1)
        } else {
            noise(&before).max(noise(&after))
        }
        .max(LEAST_NOISE);
    let outcome = match change_s {
        _ if !is_timed && startup_change_s == 0.0 => Outcome::Unknown,
        _ if steady_change_s.abs() <= noise_s && startup_change_s == 0.0 => Outcome::Noise,
        ..0.0 => Outcome::Faster,
        _ => Outcome::Slower,
    };
    let cured: Vec<&Move> = moves.iter().filter(|one| one.kind == "cured").collect();
    let predicted_saving_s =
        (!cured.is_empty()).then(|| -cured.iter().map(|one| one.change_s).sum::<f64>()).filter(|saving| *saving > 0.0);
    let count = before.iterations.as_ref().map(|found| found.steady_count as f64).filter(|count| *count > 0.0);
    let base = old + if startup_change_s == 0.0 { 0.0 } else { start_up(&before) };
    let mut comparison = Comparison {
        schema: SCHEMA,
        headline: String::new(),
        summary: Vec::new(),
        cured: codes("cured"),
        new: codes("new"),
        change_share: if base > 0.0 { change_s / base } else { 0.0 },
        per_iteration: count.map(|count| PerIteration { before_s: old / count, after_s: new_time / count }),
        warnings: warnings(&before, &after),
        outcome,
        change_s,
        steady_change_s,
        startup_change_s,
        noise_s,
        parts,
        predicted_saving_s,
        before,
        after,
    };
    comparison.describe(old, scale);
    comparison
}

impl Comparison {
    fn describe(&mut self, old: f64, scale: f64) {
        let causes = [(&self.cured, "cured"), (&self.new, "new")].into_iter().filter(|(codes, _)| !codes.is_empty());
        let causes: Vec<String> = causes.map(|(codes, word)| format!("{} {word}", words::list(codes, 2))).collect();
        let change = format!("{} ({})", words::time_s(self.change_s.abs()), words::percent(self.change_share.abs()));
        self.headline = match self.outcome {
            Outcome::Noise => "No change beyond noise".to_owned(),
            Outcome::Unknown => "These inputs hold no loop times to compare".to_owned(),
            Outcome::Faster => format!("Faster by {change}"),
            Outcome::Slower => format!("Slower by {change}"),
        } + &if causes.is_empty() { String::new() } else { format!(": {}", causes.join(", ")) };

        let each = self.per_iteration.as_ref().map_or(String::new(), |each| {
            format!(", or {} to {} for each iteration", words::time_s(each.before_s), words::time_s(each.after_s))
        });
        let noise = if self.steady_change_s.abs() <= self.noise_s {
            format!(" That is within noise ({}).", words::time_s(self.noise_s))
        } else {
            String::new()
        };
        self.summary.extend((old > 0.0).then(|| {
            format!(
                "The loop went from {} to {}{each}.{noise}",
                words::time_s(old),
                words::time_s(old + self.steady_change_s)
            )
        }));
        let loads = [&self.before, &self.after].map(|report| report.board.as_ref()?.gpu_load_mean.map(words::percent));
        if let [Some(was), Some(is)] = loads {
            self.summary.push(format!("The GPU's mean load went from {was} to {is}."));
        }
        if (scale - 1.0).abs() > LEAST_NOISE {
            self.summary.push(format!(
                "The runs differ in length, so AFTER's loop is scaled by {scale:.2} to BEFORE's number of iterations."
            ));
        }
        let (was, is) = (start_up(&self.before), start_up(&self.after));
        if was.max(is) > 0.0 {
            let counted = if self.startup_change_s == 0.0 {
                "which is not counted: it varies from run to run"
            } else {
                "of which the causes that came or went are counted"
            };
            self.summary.push(format!(
                "Start-up went from {} to {}, {counted}.",
                words::time_s(was),
                words::time_s(is)
            ));
        }
        if let Some(predicted) = self.predicted_saving_s {
            self.summary.push(format!(
                "BEFORE's report predicted a saving of {}; {} came.",
                words::time_s(predicted),
                words::time_s(-self.change_s)
            ));
        }
    }
}
