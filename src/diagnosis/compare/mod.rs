//! What changed between two runs, and why. It works on reports, so saved ones compare like fresh ones.

mod counts;
mod flaws;
mod gpu_work;
mod likeness;
mod measure;
mod parts;
mod sentences;

pub use likeness::Pairing;

use super::json::{Report, SCHEMA, UsableCounts};
use crate::causes::{CauseFlags, Code, Recurrence};
use counts::Count;
use gpu_work::EstimateOutcome;
use likeness::{Runs, has_all_ranks, start_up};
use measure::Measure;
use parts::{CauseChange, kernel_changes};
use serde::Serialize;

/// No two runs repeat more exactly than this.
const MIN_NOISE: f64 = 0.01;
/// Nor less exactly than this, where a cause made the iterations uneven.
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
    /// Over BEFORE's number of iterations.
    pub steady_change_s: f64,
    /// Of the start-up causes that are cured or new.
    pub startup_change_s: f64,
    pub per_iteration: Option<PerIteration>,
    /// What each iteration does differently.
    pub counts: Vec<Count>,
    /// The steady change that the iterations' spread could explain.
    pub noise_s: f64,
    /// They add up to `change_s`.
    pub parts: Vec<Share>,
    /// What BEFORE's report predicted for the cured stalls.
    pub predicted_saving_s: Option<f64>,
    /// The low end of that, where it gave a range.
    pub predicted_saving_low_s: Option<f64>,
    /// The same for each cured cause in the GPU's own work.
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
    if let Some(flaw) = flaws::ruling_out_comparison(&before, &after) {
        return not_compared(before, after, flaw);
    }
    let runs = Runs { before: &before, after: &after, pairing, usable_counts: UsableCounts::of(&before, &after) };
    let scale = runs.work_ratio();
    let measure = Measure::of(runs, scale);
    let is_timed = measure.is_some();
    let (old, new) = measure.as_ref().map_or((0.0, 0.0), |one| (one.old, one.new));
    let steady_change_s = new - old;
    let mut moves = parts::moves(runs, scale);
    if sight(&before) != sight(&after) {
        // A cause that one recording cannot show has not come or gone, unless the time moved with it.
        let moved_with = |one: &CauseChange| {
            steady_change_s * one.change_s > 0.0 && steady_change_s.abs() > one.change_s.abs() / 2.0
        };
        moves.retain(|one| is_timed && (one.phase == Recurrence::Startup || moved_with(one)));
    }
    moves.extend(gpu_work::moves(runs, scale));
    parts::credit(&mut moves, steady_change_s);
    let change_of =
        |keep: fn(&CauseChange) -> bool| moves.iter().filter(|one| keep(one)).fold(0.0, |all, one| all + one.change_s);
    let startup_change_s = change_of(|one| one.phase == Recurrence::Startup);
    let change_s = steady_change_s + startup_change_s;
    let counts = counts::changes(runs, scale);
    let has_reason =
        moves.iter().any(|one| one.phase == Recurrence::Steady) || counts.iter().any(Count::is_halved_or_doubled);
    let noise_s = old * noise(runs, has_reason);
    let outcome = if !is_timed && startup_change_s == 0.0 {
        Outcome::Unknown
    } else if steady_change_s.abs() <= noise_s && startup_change_s == 0.0 {
        Outcome::Noise
    } else if change_s < 0.0 {
        Outcome::Faster
    } else {
        Outcome::Slower
    };
    let base = old + if startup_change_s == 0.0 { 0.0 } else { start_up(&before) };
    let mut warnings = flaws::warnings(&before, &after);
    warnings.extend(runs.warnings(moves.iter().any(|one| one.code.has(CauseFlags::GPU_WORK))));
    if measure.as_ref().is_some_and(|measure| measure.is_of_gpu_work) {
        warnings.push("An input has no timeline and no iterations, so only summed GPU time is compared.".to_owned());
    }
    let predicted_saving_s = parts::predicted(&before, &moves, |finding| finding.saving_s);
    let low_end =
        parts::predicted(&before, &moves, |finding| finding.range.saving_low_s.or(finding.saving_s)).unwrap_or(0.0);
    let mut comparison = Comparison {
        schema: SCHEMA,
        headline: String::new(),
        summary: Vec::new(),
        gist: String::new(),
        cured: moves.iter().filter(|one| one.is_cured).map(|one| one.code).collect(),
        new: moves.iter().filter(|one| !one.is_cured).map(|one| one.code).collect(),
        change_share: if base > 0.0 { change_s / base } else { 0.0 },
        per_iteration: runs.passes(scale).map(|count| PerIteration { before_s: old / count, after_s: new / count }),
        counts,
        predicted_saving_s,
        predicted_saving_low_s: predicted_saving_s.is_some_and(|saving| low_end < saving).then_some(low_end),
        estimates: gpu_work::estimated(&before, &moves, steady_change_s),
        parts: shares(runs, scale, &moves, measure.as_ref(), change_s),
        warnings,
        outcome,
        change_s,
        steady_change_s,
        startup_change_s,
        noise_s,
        before,
        after,
    };
    comparison.put_in_words(measure.as_ref(), scale);
    comparison
}

fn not_compared(before: Report, after: Report, flaw: String) -> Comparison {
    let advice = "Its times are not those of the whole work, so any change would be false.";
    Comparison {
        schema: SCHEMA,
        headline: format!("The runs cannot be compared: {flaw}"),
        summary: vec![advice.to_owned()],
        gist: advice.to_owned(),
        warnings: flaws::warnings(&before, &after),
        before,
        after,
        ..Comparison::default()
    }
}

/// Which causes a recording can show: those of the replay, those of OS calls, those of a board's clocks, and those that
/// take all ranks.
fn sight(report: &Report) -> [bool; 4] {
    let has_clocks = report.board.as_ref().is_some_and(|board| board.gpu_mhz_max.is_some());
    [report.self_check.is_some(), report.platform.os_calls, has_clocks, has_all_ranks(report)]
}

/// The share by which the loop's time may differ with nothing changed. With `has_reason`, the loop does other things.
fn noise(runs: Runs, has_reason: bool) -> f64 {
    let [before, after] = [runs.before, runs.after].map(|report| match &report.iterations {
        Some(found) if found.median_s > 0.0 => found.spread_s / found.median_s,
        _ => 0.0,
    });
    // The spread of iterations that a cause made uneven says nothing of how well the run repeats.
    let noise = if has_reason { before.min(after).min(MAX_NOISE_BESIDE_A_CAUSE) } else { before.max(after) };
    noise.max(MIN_NOISE)
}

/// Parts that add up to `change_s`.
fn shares(runs: Runs, scale: f64, moves: &[CauseChange], measure: Option<&Measure>, change_s: f64) -> Vec<Share> {
    let mut shares = Vec::new();
    for one in moves.iter().filter(|one| one.change_s != 0.0) {
        let (kind, word) = if one.is_cured { (ShareKind::Cured, "cured") } else { (ShareKind::New, "new") };
        shares.push(Share { kind, what: format!("{} ({word})", one.code), change_s: one.change_s });
    }
    shares.extend(kernel_changes(runs, scale, moves));
    if shares.is_empty() {
        shares.extend(measure.iter().flat_map(|measure| measure.shares()));
    }
    let rest = change_s - shares.iter().map(|share| share.change_s).sum::<f64>();
    if rest.abs() >= 1e-9 {
        let what = if shares.is_empty() {
            "not tied to a cause or a kernel"
        } else {
            "other work, and overlap between the parts"
        };
        shares.push(Share { kind: ShareKind::Other, what: what.into(), change_s: rest });
    }
    shares
}
