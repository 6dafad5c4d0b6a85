//! Chooses between causes that explain the same time, ranks them, gives the verdict, and compares two runs.

pub mod compare;
mod figures;
mod notes;
mod ranking;
pub mod report;
mod rhythm;
mod verdict;

pub use report::Report;

use crate::analysis::{Analysis, Fix};
use crate::causes::{Example, Phase};
use crate::trace::Nanos;

pub struct Diagnosis {
    pub report: Report,
    /// One for each of the report's findings.
    pub examples: Vec<Option<Example>>,
    /// The finding that the picture is to show.
    pub lead: Option<usize>,
    /// What curing that finding does to the run.
    pub cure: Option<Cure>,
}

pub enum Cure {
    Replay(Fix),
    /// The finding's example, and so all after it, is shorter by this much.
    Shorten(Nanos),
}

/// `command` is what the user typed, cleaned of anything private.
pub fn diagnose(run: &Analysis, command: String) -> Diagnosis {
    let figures = || (rhythm::rhythm(run), figures::account(run), figures::kernels(run));
    let (ranking, (rhythm, account, kernels)) = rayon::join(|| ranking::rank(run), figures);
    let (iterations, rare_stall) = rhythm.unzip();
    let mut report = Report {
        schema: report::SCHEMA,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        totals: figures::totals(run),
        run: figures::extent(run),
        findings: ranking.found.iter().map(ranking::Ranked::finding).collect(),
        notes: notes::notes(run, &ranking, rare_stall.flatten()),
        self_check: ranking.self_check.clone(),
        spans: figures::spans(run),
        calls: figures::calls(run),
        board: figures::board(run.trace),
        platform: figures::platform(run.trace),
        account,
        iterations,
        kernels,
        command,
        ..Report::default()
    };
    let lead = verdict::lead(run, &ranking);
    verdict::judge(run, &ranking, lead, &mut report);
    // A hint from an input that cannot prove it is still the thing to look at.
    let surest = (0..ranking.found.len()).rev().max_by_key(|index| ranking.found[*index].candidate.confidence);
    let lead = lead.or(surest.filter(|_| !run.is_replayable()));
    let cure = lead.map(|index| &ranking.found[index]).and_then(|ranked| match (ranked.fix(), ranked.saving?) {
        (Some(fix), _) => Some(Cure::Replay(fix.clone())),
        (None, saving) => (ranked.cause.phase == Phase::Startup).then_some(Cure::Shorten(saving)),
    });
    Diagnosis {
        examples: ranking.found.into_iter().map(|ranked| ranked.candidate.example).collect(),
        report,
        lead,
        cure,
    }
}
