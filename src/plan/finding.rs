//! A cause that is to be reported, and its one step from data to words.

use super::Role;
use super::estimates::{Bounds, KernelEstimate};
use super::ranking::{Contender, Ranking};
use crate::base::{CountAndTime, Duration, words};
use crate::causes::{Code, Confidence, Evidence, Example, Recurrence, advise};
use crate::diagnosis::json::{FindingJson, GpuWorkJson, PlaceJson, SavingRangeJson};
use crate::inputs::Analysis;
use crate::locate::SourceLocations;
use crate::timeline::Fix;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub enum Saving {
    Known(Duration),
    /// This input cannot price the fix.
    Unknown,
    /// It should have, but the replay did not finish or cannot be trusted.
    Withheld,
}

impl Saving {
    pub fn known(self) -> Option<Duration> {
        match self {
            Self::Known(saving) => Some(saving),
            Self::Unknown | Self::Withheld => None,
        }
    }
}

pub struct Finding {
    pub code: Code,
    pub evidence: Arc<dyn Evidence>,
    pub confidence: Confidence,
    pub fix: Option<Fix>,
    pub saving: Saving,
    /// What it is sorted by.
    pub weight: Duration,
    /// The least that it is worth with no profiler, where tracing may be a notable part of `worth`.
    pub at_worst: Option<Duration>,
    /// What it would save without the cost of tracing each launch, if that is so little that tracing may be the cause.
    pub without_tracing: Option<Duration>,
    /// For a cause in the GPU's own work.
    pub estimated: Option<KernelEstimate>,
    role: Role<Code>,
    /// What its fix saves by itself, though a symptom's `saving` is less.
    alone: Duration,
    after_others: Option<Duration>,
    symptoms: Vec<Code>,
    /// What makes a late rank late.
    inner: Option<(Code, Arc<dyn Evidence>)>,
}

impl Finding {
    /// Not yet priced.
    pub fn new(run: &Analysis, code: Code, evidence: Box<dyn Evidence>) -> Self {
        Self {
            code,
            confidence: evidence.confidence(run),
            evidence: evidence.into(),
            fix: None,
            saving: Saving::Unknown,
            weight: Duration::ZERO,
            at_worst: None,
            without_tracing: None,
            estimated: None,
            role: Role::Primary,
            alone: Duration::ZERO,
            after_others: None,
            symptoms: Vec::new(),
            inner: None,
        }
    }

    /// Those that the ranking placed, in its order. `all` and `contenders` are the same causes.
    pub fn place_all(all: Vec<Finding>, contenders: &[Contender], ranking: &Ranking) -> Vec<Finding> {
        let codes: Vec<Code> = all.iter().map(|found| found.code).collect();
        let inner = ranking.inner.filter(|(outer, inner)| !all[*outer].evidence.rules_out(codes[*inner]));
        let inner = inner.map(|(outer, inner)| (outer, (codes[inner], all[inner].evidence.clone())));
        let mut all: Vec<Option<Finding>> = all.into_iter().map(Some).collect();
        let mut placed = Vec::new();
        for placing in &ranking.placings {
            let Some(found) = all[placing.contender].take() else { continue };
            let symptoms = ranking.symptoms.iter().filter(|(_, owner)| *owner == placing.contender);
            placed.push(Finding {
                saving: Saving::Known(placing.saving),
                weight: placing.weight,
                role: placing.role.map(|other| codes[other]),
                alone: contenders[placing.contender].alone,
                after_others: placing.after_others,
                symptoms: symptoms.map(|(symptom, _)| codes[*symptom]).collect(),
                inner: inner.clone().filter(|(outer, _)| *outer == placing.contender).map(|(_, inner)| inner),
                ..found
            });
        }
        placed
    }

    pub fn withheld(self) -> Self {
        Self { saving: Saving::Withheld, after_others: None, confidence: Confidence::Low, ..self }
    }

    pub fn lower_confidence(&mut self) {
        self.confidence = if self.confidence == Confidence::High { Confidence::Medium } else { Confidence::Low };
    }

    /// It is a cause in its own right, or would be if `other` were not listed.
    pub fn stands_without(&self, other: Code) -> bool {
        self.role == Role::Primary || self.role == Role::AlternativeTo(other)
    }

    /// The findings whose fixes are made first, for it to be worth what it is. `place` is its own in `all`.
    pub fn priced_after<'f>(&self, place: usize, all: &'f [Finding]) -> impl Iterator<Item = &'f Finding> {
        let others = match self.role {
            Role::Primary | Role::AlternativeTo(_) => 0,
            Role::SymptomOf(_) => place,
            Role::MaskedBy(_) => all.len(),
        };
        let code = self.code;
        all[..others].iter().filter(move |other| other.code != code)
    }

    pub fn phase(&self) -> Recurrence {
        self.code.cause().phase
    }

    /// The most that it is worth, alone or after the other fixes.
    pub fn worth(&self) -> Duration {
        self.saving.known().max(self.after_others).unwrap_or_default()
    }

    /// `above` is the cause that the report lists just before this one.
    pub fn in_words(
        &self,
        run: &Analysis,
        above: Option<Code>,
        locations: &SourceLocations,
    ) -> (FindingJson, Option<Example>) {
        let mut wording = self.evidence.wording(run);
        let mut advice = advise(self.evidence.tips(run), run.trace);
        if let Some((code, inner)) = &self.inner {
            let title = inner.wording(run).title.unwrap_or(code.cause().page.title.into());
            let sentence = format!("On the late rank, that is {code}: {}.", words::uncapitalised(&title));
            wording.evidence.insert(wording.evidence.len().min(2), sentence);
            advice.extend(advise(inner.tips(run), run.trace));
        }
        wording.evidence.extend(self.role_in_words(above));
        if let Some(doubt) = self.doubt_in_words() {
            wording.evidence.insert(wording.evidence.len().min(1), doubt);
        }
        let each =
            self.saving.known().filter(|_| self.phase() == Recurrence::Steady).and_then(|all| per_iteration(run, all));
        if let Some(example) = &mut wording.example {
            locations.label(run, example);
        }
        let stall = wording.example.as_ref().map(|example| example.stall.span);
        let after_stall = self.estimated.as_ref().and_then(|estimated| estimated.after_stall);
        let after_others =
            self.after_others.or(after_stall.filter(|after| after.high.is_some()).map(|after| after.likely));
        let mut places = locations.places(run.trace);
        if let Some(estimated) = &self.estimated {
            PlaceJson::add_kernels(run.trace, &estimated.kernels, &mut places);
            wording.evidence.extend(locations.modules(run.trace));
        }
        let finding = FindingJson {
            code: self.code,
            phase: self.phase(),
            saving_s: self.saving.known().map(Duration::seconds),
            saving_per_iteration_s: each.map(Duration::seconds),
            saving_without_tracing_s: self.without_tracing.map(Duration::seconds),
            title: wording.title.unwrap_or(self.code.cause().page.title.into()).into_owned(),
            confidence: self.confidence,
            saving_after_others_s: after_others.map(Duration::seconds),
            saving_withheld: self.saving == Saving::Withheld,
            role: if self.saving == Saving::Withheld { None } else { Some(self.role) },
            range: self.range(),
            gpu_work: self.estimated.as_ref().map(gpu_work),
            saving_after_others_low_s: self.after_others.and(self.at_worst).map(Duration::seconds),
            process: None,
            places,
            stacks: locations.stacks(run.trace),
            evidence: wording.evidence,
            facts: wording.facts,
            advice,
            symptoms: self.symptoms.clone(),
            example_s: stall.map(|span| [span.start.seconds(), span.end.seconds()]),
        };
        (finding, wording.example)
    }

    fn range(&self) -> SavingRangeJson {
        match (&self.estimated, self.at_worst, self.saving.known()) {
            (Some(estimated), ..) => range_of(estimated.alone),
            (None, Some(low), Some(saving)) if self.after_others.is_none() => {
                range_of(Bounds { low, likely: saving, high: Some(saving) })
            }
            _ => SavingRangeJson::default(),
        }
    }

    fn doubt_in_words(&self) -> Option<String> {
        let low = self.at_worst?;
        let low = if low.is_positive() { format!("as little as {}", words::time(low)) } else { "nothing".to_owned() };
        let doubt = if self.without_tracing.is_some() {
            format!("The profiler slows every call and may be the cause: without it this could save {low}.")
        } else {
            format!("The profiler slows the host, so without it this could save {low}.")
        };
        Some(format!("{doubt} To check, time one iteration with no profiler, and add --unprofiled TIME."))
    }

    fn role_in_words(&self, above: Option<Code>) -> Option<String> {
        let name = |other: Code| if Some(other) == above { "the cause above" } else { other.as_str() };
        // A role rests on the same replays as the saving.
        self.saving.known()?;
        Some(match self.role {
            Role::Primary => return None,
            Role::SymptomOf(owner) => format!(
                "Most of this is a symptom of {}: the saving is what is left after that fix, and would be {} alone.",
                name(owner),
                words::time(self.alone)
            ),
            Role::AlternativeTo(other) => {
                format!(
                    "This is the same idle time as {}, seen from the other side: either fix recovers it.",
                    name(other)
                )
            }
            Role::MaskedBy(_) => format!(
                "Alone this fix gains little, because another cause hides it. After the other fixes it saves {}{}.",
                if self.at_worst.is_some() { "up to " } else { "" },
                words::time(self.after_others?)
            ),
        })
    }
}

/// `None` with no iterations.
fn per_iteration(run: &Analysis, mut saving: Duration) -> Option<Duration> {
    let iterations: CountAndTime = run.steady_iterations().map(|iteration| iteration.span.len()).collect();
    // The loop may hold more than its iterations, and then they have only their share of the saving.
    if saving > iterations.time {
        saving = iterations.time.scaled(run.share_of_loop(saving));
    }
    if iterations.count > 0 { Some(saving.per(iterations.count)) } else { None }
}

fn range_of(bounds: Bounds) -> SavingRangeJson {
    let low = Some(bounds.low.seconds());
    match bounds.high {
        Some(high) => {
            SavingRangeJson { saving_low_s: low, saving_high_s: Some(high.seconds()), saving_at_least_s: None }
        }
        None => SavingRangeJson { saving_at_least_s: low.filter(|low| *low > 0.0), ..SavingRangeJson::default() },
    }
}

fn gpu_work(estimated: &KernelEstimate) -> GpuWorkJson {
    GpuWorkJson {
        gpu_time_s: estimated.kernels.iter().map(|(_, sum)| sum.time.seconds()).sum(),
        after_stall: estimated.after_stall.map(range_of),
    }
}
