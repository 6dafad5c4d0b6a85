//! Prices the causes that have evidence, and chooses between those that explain the same time.

use super::report::{Finding, SelfCheck};
use crate::analysis::{Analysis, Fix, LagCut};
use crate::causes::{CAUSES, Candidate, Cause, Confidence, Phase, Price};
use crate::trace::*;
use rayon::prelude::*;

/// A saving under this share of its phase is not reported.
const WORTH_SHOWING: f64 = 0.03;
/// Nor is a start-up cost that nobody would notice.
const NOTICEABLE_START_UP: Nanos = 50 * MILLI;
/// A saving of this share of its phase is worth making.
pub const WORTH_FIXING: f64 = 0.1;
/// A general cause is a symptom if less than this share of its saving survives the other fixes.
const SURVIVES: f64 = 0.3;
/// Two general causes are two cures for the same idle time if the lesser saves this share of the greater.
const ALTERNATIVE: f64 = 0.5;
/// With this share of the steady state unexplained, confidence drops; with the second, savings are withheld.
const DOUBTFUL: f64 = 0.05;
const UNRELIABLE: f64 = 0.5;

pub struct Ranked {
    pub cause: &'static Cause,
    pub candidate: Candidate,
    pub saving: Option<Nanos>,
    after_others: Option<Nanos>,
    symptoms: Vec<&'static str>,
    /// What it is sorted by: its saving, unless it is preferred to a cause that saves more.
    weight: Nanos,
}

#[derive(Default)]
pub struct Ranking {
    /// The steady phase first; within a phase, the most important first.
    pub found: Vec<Ranked>,
    /// What all the steady fixes save together.
    pub together: Option<Nanos>,
    pub self_check: Option<SelfCheck>,
}

impl Ranked {
    pub fn fix(&self) -> Option<&Fix> {
        match &self.candidate.price {
            Price::Replay(fix) => Some(fix),
            _ => None,
        }
    }

    /// The most that it is worth, alone or after the other fixes.
    pub fn worth(&self) -> Nanos {
        self.saving.max(self.after_others).unwrap_or(0)
    }

    pub fn finding(&self) -> Finding {
        let candidate = &self.candidate;
        Finding {
            code: self.cause.code.to_owned(),
            phase: self.cause.phase,
            saving_s: self.saving.map(seconds),
            title: candidate.title.clone().unwrap_or_else(|| self.cause.page.title.to_owned()),
            confidence: candidate.confidence,
            saving_after_others_s: self.after_others.map(seconds),
            evidence: candidate.evidence.clone(),
            facts: candidate.facts.clone(),
            advice: candidate.advice.clone(),
            symptoms: self.symptoms.iter().map(|code| code.to_string()).collect(),
            example_s: candidate
                .example
                .as_ref()
                .map(|example| [example.stall.span.start, example.stall.span.end].map(seconds)),
        }
    }
}

/// Prices fixes against the unchanged replay.
struct Pricer<'a> {
    run: &'a Analysis<'a>,
    unchanged: Nanos,
}

impl Pricer<'_> {
    fn saving<'r>(&self, causes: impl IntoIterator<Item = &'r Ranked>) -> Nanos {
        match causes.into_iter().collect::<Vec<_>>().as_slice() {
            [] => 0,
            [only] if !only.cause.general => only.weight,
            several => self.of(&Fix::all(several.iter().filter_map(|ranked| ranked.fix()))),
        }
    }

    fn of(&self, fix: &Fix) -> Nanos {
        self.run.end_with(fix).map_or(0, |end| (self.unchanged - end).clamp(0, self.run.run.len()))
    }

    fn share(&self, time: Nanos) -> f64 {
        ratio(time, self.run.phases.window.len())
    }
}

pub fn rank(run: &Analysis) -> Ranking {
    let look = |cause: &&'static Cause| {
        let candidate = (cause.find)(run)?;
        let (saving, end) = match &candidate.price {
            Price::Replay(_) if !run.is_replayable() => return None,
            Price::Replay(fix) => (None, run.end_with(fix)),
            Price::Known(saving) => (Some(*saving), None),
            Price::Unknown => (None, None),
        };
        Some((
            Ranked { cause, candidate, saving, after_others: None, symptoms: Vec::new(), weight: saving.unwrap_or(0) },
            end,
        ))
    };
    let check = || {
        run.is_replayable().then(|| rayon::join(|| run.end_with(&Fix::default()), || run.end_with(&lags_capped(run))))
    };
    let (found, ends): (Vec<_>, _) =
        rayon::join(|| CAUSES.par_iter().with_max_len(1).filter_map(look).collect(), check);

    let mut ranking = Ranking::default();
    let mut replayed = Vec::new();
    for (ranked, end) in found {
        if ranked.fix().is_some() {
            replayed.push((ranked, end));
        } else if is_worth_showing(run, &ranked) {
            ranking.found.push(ranked);
        }
    }
    if let (Some((Some(unchanged), Some(capped))), Some(recorded)) = (ends, run.recorded_end()) {
        let pricer = Pricer { run, unchanged };
        let priced = replayed.into_iter().map(|(ranked, end)| {
            let saving = end.map_or(0, |end| (unchanged - end).clamp(0, run.run.len()));
            Ranked { saving: Some(saving), weight: saving, ..ranked }
        });
        let (mut kept, together) = choose(&pricer, priced.collect());
        ranking.together = (!kept.is_empty()).then_some(together);
        ranking.self_check = Some(self_check(&pricer, recorded, capped, &mut kept));
        ranking.found.extend(kept);
    }
    ranking.found.sort_by_key(|ranked| (ranked.cause.phase, -ranked.weight));
    ranking
}

fn is_worth_showing(run: &Analysis, ranked: &Ranked) -> bool {
    match (ranked.saving, ranked.cause.phase) {
        (None, _) => true,
        (Some(saving), Phase::Startup) => {
            saving >= NOTICEABLE_START_UP
                && (ratio(saving, run.run.len().max(run.totals.busy)) >= WORTH_SHOWING || saving >= SECOND)
        }
        (Some(saving), Phase::Steady) => ratio(saving, run.phases.window.len()) >= WORTH_SHOWING,
    }
}

/// The causes to report, and what they save together.
fn choose(pricer: &Pricer, priced: Vec<Ranked>) -> (Vec<Ranked>, Nanos) {
    let shows = |ranked: &Ranked| pricer.share(ranked.weight) >= WORTH_SHOWING || ranked.candidate.always;
    let (general, specific): (Vec<Ranked>, Vec<Ranked>) = priced.into_iter().partition(|ranked| ranked.cause.general);
    let (mut kept, mut hidden): (Vec<Ranked>, Vec<Ranked>) = specific.into_iter().partition(shows);
    kept.sort_by_key(|ranked| -ranked.weight);
    let mut together = pricer.saving(&kept);
    together = add_masked(pricer, &mut hidden, &mut kept, together);

    let (mut general, faint): (Vec<Ranked>, Vec<Ranked>) = general.into_iter().partition(shows);
    let best = general.iter().map(|ranked| ranked.weight).max().unwrap_or(0);
    let is_preferred =
        |ranked: &Ranked| ranked.candidate.preferred_from.is_some_and(|share| ranked.weight >= scaled(best, share));
    general.sort_by_key(|ranked| (!is_preferred(ranked), -ranked.weight));
    let (specifics, after_specifics) = (kept.len(), together);
    // What each is worth once the specific causes are gone. They are independent, so they run side by side.
    let left = |ranked: &Ranked| {
        if specifics == 0 { ranked.weight } else { pricer.saving(kept.iter().chain([ranked])) - after_specifics }
    };
    let left: Vec<Nanos> = general.par_iter().with_max_len(1).map(left).collect();
    for (mut ranked, left) in general.into_iter().zip(left) {
        let alone = ranked.weight;
        let with_it =
            if kept.len() == specifics { after_specifics + left } else { pricer.saving(kept.iter().chain([&ranked])) };
        let rival = kept.get(specifics).map(|first| first.saving.unwrap_or(0));
        let is_alternative =
            left >= scaled(alone, SURVIVES) && rival.is_some_and(|rival| alone >= scaled(rival, ALTERNATIVE));
        let remainder = (with_it - together).max(0);
        if remainder < scaled(alone, SURVIVES) && !is_alternative {
            let owner = if left < scaled(alone, SURVIVES) { 0 } else { specifics };
            kept.get_mut(owner).into_iter().for_each(|cause| cause.symptoms.push(ranked.cause.code));
            ranked.candidate.evidence.push(format!("Most of this is a symptom of the cause above: the saving is what is left after that fix, and would be {} alone.", words::time(alone)));
            (ranked.saving, ranked.weight) = (Some(remainder), remainder);
        } else if remainder < scaled(alone, SURVIVES) {
            ranked.candidate.evidence.push(
                "This is the same idle time as the cause above, seen from the other side: either fix recovers it."
                    .into(),
            );
        }
        // Each is named after the general causes that were chosen before it.
        ranked.weight =
            kept.last().filter(|_| kept.len() > specifics).map_or(ranked.weight, |last| ranked.weight.min(last.weight));
        if shows(&ranked) {
            together = together.max(with_it);
            kept.push(ranked);
        }
    }
    // While the GPU's own work would be the limit, nothing can be hiding.
    let window = pricer.run.phases.window;
    if !faint.is_empty() && ratio(pricer.run.busy.within(window), window.len() - together) < 1.0 - WORTH_FIXING {
        hidden.extend(faint);
        together = add_masked(pricer, &mut hidden, &mut kept, together);
    }
    (kept, together)
}

/// Keeps the causes that save little alone, because another holds the run back just as much, but much after it.
fn add_masked(pricer: &Pricer, hidden: &mut Vec<Ranked>, kept: &mut Vec<Ranked>, together: Nanos) -> Nanos {
    if hidden.is_empty() || hidden.len() + kept.len() < 2 {
        return together;
    }
    let with_all = pricer.saving(kept.iter().chain(&*hidden));
    if pricer.share(with_all - together) < WORTH_FIXING {
        return together;
    }
    let without =
        |skipped: usize| with_all - pricer.saving(kept.iter().chain(&hidden[..skipped]).chain(&hidden[skipped + 1..]));
    let gains: Vec<Nanos> = (0..hidden.len()).into_par_iter().map(without).collect();
    for (mut ranked, gain) in std::mem::take(hidden).into_iter().zip(gains) {
        if pricer.share(gain) < WORTH_FIXING {
            hidden.push(ranked);
            continue;
        }
        ranked.candidate.evidence.push(format!(
            "Alone this fix gains little, because another cause hides it. After the other fixes it saves {}.",
            words::time(gain)
        ));
        kept.push(Ranked { after_others: Some(gain), ..ranked });
    }
    pricer.saving(kept.iter())
}

/// The unchanged replay keeps every recorded delay, and so can hardly be wrong. With them capped, it must explain the run.
fn lags_capped(run: &Analysis) -> Fix {
    let (graph, mut fix) = (&run.graph, Fix::default());
    let is_queued = |op: &usize| {
        row(graph.chains.launcher[*op]).is_some_and(|step| run.phases.is_steady(step) && !graph.blocks_on_itself(step))
    };
    (0..graph.lag.len())
        .filter(|op| graph.lag[*op] > run.usual_lag)
        .filter(is_queued)
        .for_each(|op| fix.cut_lag(graph, op, LagCut::Excess));
    fix
}

fn self_check(pricer: &Pricer, recorded: Nanos, capped: Nanos, kept: &mut [Ranked]) -> SelfCheck {
    let start = pricer.run.phases.window.start;
    let trims_lags = |ranked: &&Ranked| ranked.fix().is_some_and(Fix::trims_lags);
    let explained: Nanos = kept.iter().filter(trims_lags).filter_map(|ranked| ranked.saving).sum();
    let error = pricer.share((pricer.unchanged - capped - explained).max(0) + (recorded - pricer.unchanged).abs());
    for ranked in kept.iter_mut().filter(|_| error > DOUBTFUL) {
        let confidence = &mut ranked.candidate.confidence;
        *confidence =
            if *confidence == Confidence::High && error <= UNRELIABLE { Confidence::Medium } else { Confidence::Low };
        if error > UNRELIABLE {
            (ranked.saving, ranked.after_others) = (None, None);
        }
    }
    SelfCheck { recorded_s: seconds(recorded - start), replayed_s: seconds(capped - start), error }
}

impl SelfCheck {
    pub fn is_doubtful(&self) -> bool {
        self.error > DOUBTFUL
    }
}
