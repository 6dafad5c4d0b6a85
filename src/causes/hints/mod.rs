//! What an input with no timeline of calls shows of a cause: a profiler's summary, a benchmark's times or a log.
//! None of them can be replayed, so a hint is ranked by the time that its cause takes, and has no saving.

mod benchmark;
mod calls;
mod collectives;
mod copies;
mod launches;
mod loading;
mod ranges;

pub use benchmark::{copy_bound_inference, dla_fallback, slow_enqueue};
pub use calls::{churn, driver_lock, polling, slow_call, sync_after_each};
pub use collectives::collectives;
pub use copies::{copies_in_log, copy_bound, migrations, pageable_copies, small_copies};
pub use launches::short_kernels;
pub use loading::{inline_loader, wait_for_batches};
pub use ranges::outside_cuda;

use super::{Code, Confidence, Evidence, Price, Suspect, Tip, Wording};
use crate::base::{Duration, ratio, words};
use crate::inputs::Analysis;
use crate::inputs::summary::Summary;
use crate::locate::BlamedSpans;
use crate::trace::SummaryKind;

/// A cause under the first share of a summary's time is no finding, and from the second it is more than a hint.
const WORTH_A_HINT: f64 = 0.1;
const PLAIN_FROM: f64 = 0.25;

type FoundHint = Option<Box<dyn Evidence>>;

struct Hint {
    cost: Duration,
    confidence: Confidence,
    wording: Wording,
    tips: Vec<Tip>,
    suspect: Option<Suspect>,
}

impl Hint {
    fn new(title: impl Into<String>, cost: Duration, confidence: Confidence) -> Self {
        let wording = Wording { title: Some(title.into().into()), ..Wording::default() };
        Self { cost, confidence, wording, tips: Vec::new(), suspect: None }
    }

    /// For a cost that is part of a summary's time, if it is enough of that.
    fn in_summary(summary: &Summary, title: impl Into<String>, cost: Duration) -> Option<Self> {
        Self::from_share(WORTH_A_HINT, summary, title, cost)
    }

    fn from_share(least: f64, summary: &Summary, title: impl Into<String>, cost: Duration) -> Option<Self> {
        let share = summary.share(cost);
        let confidence = if share >= PLAIN_FROM { Confidence::Medium } else { Confidence::Low };
        if share >= least { Some(Self::new(title, cost, confidence)) } else { None }
    }

    fn doubt(&mut self, sentence: impl Into<String>) {
        self.confidence = Confidence::Low;
        self.wording.say(sentence);
    }

    fn suspect(&mut self, code: Code, check: &str) {
        self.suspect = Some(Suspect { code, check: check.to_owned() });
    }

    fn advising(self, tips: impl IntoIterator<Item = Tip>) -> FoundHint {
        Some(Box::new(Self { tips: tips.into_iter().collect(), ..self }))
    }
}

impl Evidence for Hint {
    fn price(&self, _: &Analysis) -> Price {
        Price::Takes(self.cost)
    }

    fn confidence(&self, _: &Analysis) -> Confidence {
        self.confidence
    }

    fn suspect(&self, _: &Analysis) -> Option<Suspect> {
        self.suspect.clone()
    }

    fn blamed(&self, _: &Analysis) -> BlamedSpans {
        BlamedSpans::default()
    }

    fn wording(&self, _: &Analysis) -> Wording {
        self.wording.clone()
    }

    fn tips(&self, _: &Analysis) -> Vec<Tip> {
        self.tips.clone()
    }
}

/// "3.00 s, 60% of the time in CUDA calls".
fn of_host(run: &Analysis, summary: &Summary, time: Duration) -> String {
    let Some(host) = summary.host else { return words::time(time) };
    let whole = if run.trace.table_totals.of(SummaryKind::Operator).is_some() {
        "the host's time"
    } else {
        "the time in CUDA calls"
    };
    if ratio(summary.start_up(), host) >= WORTH_A_HINT {
        return format!(
            "{}, {} of {whole} after start-up",
            words::time(time),
            words::percent(ratio(time, summary.steady_host()))
        );
    }
    format!("{}, {} of {whole}", words::time(time), words::percent(ratio(time, host)))
}
