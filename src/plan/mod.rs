//! Detects every cause, prices its fix with the replay, and checks how far the replay can be trusted.

pub mod estimates;
mod finding;
mod profiler_bias;
mod ranking;

pub use finding::{Finding, Saving};
pub use ranking::{Role, WORTH_FIXING};

use crate::base::{Duration, Instant, millis, ratio, secs};
use crate::causes::{CauseFlags, Code, KernelFixes, Price, Recurrence};
use crate::diagnosis::json::SelfCheck;
use crate::inputs::Analysis;
use crate::timeline::{Edit, Fix, LagCut, Stuck};
use crate::trace::OpId;
use ranking::{Contender, LoopTimes, WORTH_SHOWING};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

/// Nobody would notice a shorter start-up cost, and everybody a longer one than the second, however long the run.
const NOTICEABLE_START_UP: Duration = millis(50);
const GLARING_START_UP: Duration = secs(1);
/// With this share of the steady state unexplained, confidence drops; with the second, savings are withheld.
pub const DOUBTFUL: f64 = 0.05;
const UNRELIABLE: f64 = 0.5;

#[derive(Default)]
pub struct FixPlan {
    /// The steady phase first; within a phase, the most important first.
    pub found: Vec<Finding>,
    /// What all the steady fixes save together.
    pub together: Option<Duration>,
    pub self_check: Option<SelfCheck>,
    pub unfinished: Vec<Unfinished>,
    /// The causes in the GPU's own work, which are priced once it is known which stall leads.
    pub to_estimate: Vec<(Finding, Box<KernelFixes>)>,
    /// When the replay ends with no fix, if it can be trusted.
    pub unchanged: Option<Instant>,
}

/// A replay that could not run to its end.
#[derive(Clone, Copy, PartialEq)]
pub enum Unfinished {
    /// With no fix made.
    Recording,
    Fix(Code),
    /// With several fixes that each finish alone.
    Combination,
}

/// The recording's own end, and the replay's with nothing changed and with long delays capped.
#[derive(Clone, Copy)]
struct Baseline {
    recorded: Instant,
    unchanged: Instant,
    capped: Instant,
}

/// A cause that was detected. If its fix was replayed, `end` is when the run then ended.
struct Detected {
    found: Finding,
    end: Option<Result<Instant, Stuck>>,
    kernel_fixes: Option<Box<KernelFixes>>,
}

struct Replayed {
    found: Finding,
    end: Result<Instant, Stuck>,
}

pub fn price(run: &Analysis) -> FixPlan {
    let look_for_all =
        || -> Vec<Detected> { Code::ALL.par_iter().with_max_len(1).filter_map(|code| look_for(run, *code)).collect() };
    let (all, baseline) = rayon::join(look_for_all, || if run.is_replayable() { Some(baseline(run)) } else { None });
    let mut plan = FixPlan::default();
    let mut replayed = Vec::new();
    for Detected { found, end, kernel_fixes } in all {
        if let Some(kernel_fixes) = kernel_fixes {
            plan.to_estimate.push((found, kernel_fixes));
        } else if let Some(end) = end {
            replayed.push(Replayed { found, end });
        } else if is_worth_showing(run, &found) {
            plan.found.push(found);
        }
    }
    match baseline {
        Some(Ok(baseline)) => plan.rank(run, baseline, replayed),
        Some(Err(Stuck)) => {
            plan.unfinished.push(Unfinished::Recording);
            plan.found.extend(replayed.into_iter().map(|one| one.found.withheld()));
        }
        None => {}
    }
    plan.found.sort_by_key(|found| (found.phase(), !found.code.has(CauseFlags::BREAKS_RESULTS), -found.weight));
    plan
}

fn look_for(run: &Analysis, code: Code) -> Option<Detected> {
    let evidence = (code.cause().detect)(run)?;
    let price = evidence.price(run);
    let mut one = Detected { found: Finding::new(run, code, evidence), end: None, kernel_fixes: None };
    match price {
        Price::Replay(_) if !run.is_replayable() => return None,
        Price::Replay(fix) => {
            one.end = Some(run.end_with(&[&fix]));
            one.found.fix = Some(fix);
        }
        Price::Known(saving) => {
            let saving = time_to_save_from(run, one.found.phase()).map_or(saving, |time| saving.min(time));
            one.found.saving = Saving::Known(saving);
            one.found.weight = saving;
        }
        Price::Takes(time) => one.found.weight = time,
        Price::Estimate(kernel_fixes) => one.kernel_fixes = Some(kernel_fixes),
        Price::Unknown => {}
    }
    Some(one)
}

/// `None` for a summary, which has no length.
fn time_to_save_from(run: &Analysis, phase: Recurrence) -> Option<Duration> {
    match phase {
        _ if !run.trace.has_events() => None,
        Recurrence::Steady => Some(run.phases.window.len()),
        Recurrence::Startup => Some(run.run.len()),
    }
}

/// For a cause that needs no replay.
fn is_worth_showing(run: &Analysis, found: &Finding) -> bool {
    let Saving::Known(saving) = found.saving else { return true };
    match found.phase() {
        Recurrence::Steady => run.share_of_loop(saving) >= WORTH_SHOWING,
        Recurrence::Startup => {
            let share = ratio(saving, run.run.len().max(run.totals.busy));
            saving >= GLARING_START_UP || saving >= NOTICEABLE_START_UP && share >= WORTH_SHOWING
        }
    }
}

/// The unchanged replay keeps every recorded delay, and so can hardly be wrong. With them capped, it must explain the run.
fn baseline(run: &Analysis) -> Result<Baseline, Stuck> {
    let graph = &run.graph;
    let is_queued = |op: OpId| {
        graph.host.launcher[op].is_some_and(|call| run.phases.is_steady(call) && !graph.links.blocks_on_itself(call))
    };
    let capped = || {
        let delayed = run.trace.ops.ids().filter(|op| graph.lag(*op) > graph.timing.usual_lag && is_queued(*op));
        run.end_with(&[&Fix::new([Edit::Lags(LagCut::Excess, delayed.collect())])])
    };
    let (unchanged, capped) = rayon::join(|| run.end_with(&[]), capped);
    Ok(Baseline { recorded: run.recorded_end().ok_or(Stuck)?, unchanged: unchanged?, capped: capped? })
}

/// The savings of the sets of fixes that have been replayed. The ranking asks for many of them twice.
#[derive(Default)]
struct SavingsCache(Mutex<FxHashMap<Vec<usize>, Duration>>);

impl SavingsCache {
    fn saving_of(&self, set: &[usize], replay: impl Fn(&[usize]) -> Duration) -> Duration {
        let savings = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut set = set.to_vec();
        set.sort_unstable();
        if let Some(known) = savings().get(&set) {
            return *known;
        }
        let saving = replay(&set);
        savings().insert(set, saving);
        saving
    }
}

impl FixPlan {
    fn rank(&mut self, run: &Analysis, baseline: Baseline, replayed: Vec<Replayed>) {
        // The replay ends with the last GPU work, which may come after the loop; what is saved there is not the loop's.
        let saving_at = |end: Instant| (baseline.unchanged - end).clamp(Duration::ZERO, run.phases.window.len());
        let mut finished = Vec::new();
        let mut contenders = Vec::new();
        for Replayed { found, end } in replayed {
            let Ok(end) = end else {
                self.unfinished.push(Unfinished::Fix(found.code));
                self.found.push(found.withheld());
                continue;
            };
            contenders.push(Contender {
                alone: saving_at(end),
                general: found.code.has(CauseFlags::GENERAL),
                rank_rule: found.evidence.rank_rule(),
            });
            finished.push(found);
        }
        let is_any_stuck = AtomicBool::new(false);
        let replay = |set: &[usize]| {
            let fixes: Vec<&Fix> = set.iter().filter_map(|one| finished[*one].fix.as_ref()).collect();
            run.end_with(&fixes).map(saving_at).unwrap_or_else(|Stuck| {
                is_any_stuck.store(true, Ordering::Relaxed);
                // The best of them alone is all that is known.
                set.iter().map(|one| contenders[*one].alone).max().unwrap_or_default()
            })
        };
        let known = SavingsCache::default();
        let saving = |set: &[usize]| known.saving_of(set, replay);
        let steady = LoopTimes { length: run.phases.window.len(), busy: run.worked(run.phases.window) };
        let ranking = ranking::rank(&contenders, steady, &saving);
        if is_any_stuck.into_inner() {
            self.unfinished.push(Unfinished::Combination);
        } else if !ranking.placings.is_empty() {
            self.together = Some(ranking.together);
        }

        let mut placed = Finding::place_all(finished, &contenders, &ranking);
        let check = self_check(run, baseline, &placed);
        self.unchanged = Some(baseline.unchanged).filter(|_| check.error <= UNRELIABLE);
        if check.error > UNRELIABLE {
            placed = placed.into_iter().map(Finding::withheld).collect();
        } else if check.error > DOUBTFUL || !run.has_loop() {
            for found in &mut placed {
                found.lower_confidence();
            }
        }
        profiler_bias::weigh_tracing(run, baseline.unchanged, &mut placed);
        profiler_bias::demote_uncertain(run, &mut placed);
        self.found.extend(placed);
        self.self_check = Some(check);
    }
}

fn self_check(run: &Analysis, Baseline { recorded, unchanged, capped }: Baseline, placed: &[Finding]) -> SelfCheck {
    let trimming = placed.iter().filter(|found| found.fix.as_ref().is_some_and(Fix::trims_lags));
    let explained: Duration = trimming.filter_map(|found| found.saving.known()).sum();
    let error = run.share_of_loop((unchanged - capped - explained).or_zero() + (recorded - unchanged).abs());
    let start = run.phases.window.start;
    SelfCheck { recorded_s: (recorded - start).seconds(), replayed_s: (capped - start).seconds(), error }
}
