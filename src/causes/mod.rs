//! One file for each cause: its evidence, its change to the replay, its advice and its manual page.

mod allocation_churn;
mod app_lock;
mod default_stream;
mod dla_serialized;
mod driver_lock;
mod evidence;
mod first_use;
mod gpu_shared;
mod host_bound;
mod input_wait;
mod launch_bound;
mod launch_contention;
mod low_clocks;
mod over_sync;
mod pageable_copy;
mod python_gil;
mod startup_jit;

use crate::analysis::{Analysis, Fix};
use crate::trace::{Nanos, Span, StreamId, ThreadId};
use serde::{Deserialize, Serialize};

/// Of two general causes that save the same, the earlier here is the better name.
pub const CAUSES: [&Cause; 16] = [
    &startup_jit::CAUSE,
    &first_use::CAUSE,
    &driver_lock::CAUSE,
    &launch_contention::CAUSE,
    &app_lock::CAUSE,
    &python_gil::CAUSE,
    &dla_serialized::CAUSE,
    &default_stream::CAUSE,
    &over_sync::CAUSE,
    &pageable_copy::CAUSE,
    &allocation_churn::CAUSE,
    &launch_bound::CAUSE,
    &host_bound::CAUSE,
    &input_wait::CAUSE,
    &gpu_shared::CAUSE,
    &low_clocks::CAUSE,
];

pub use python_gil::CHECK as GIL_CHECK;

pub fn by_code(code: &str) -> Option<&'static Cause> {
    CAUSES.into_iter().find(|cause| cause.code == code)
}

pub struct Cause {
    pub code: &'static str,
    pub phase: Phase,
    /// Nearly any stall shows up as this, so it counts only for what is left after the specific causes.
    pub general: bool,
    pub page: Page,
    /// The evidence for the cause in one run, if there is any.
    pub find: fn(&Analysis) -> Option<Candidate>,
}

/// The text that `explain` prints and `docs/causes.md` holds.
#[derive(Serialize)]
pub struct Page {
    pub title: &'static str,
    pub what: &'static str,
    pub recognised: &'static str,
    pub cure: &'static str,
    /// The language of `before` and `after`.
    pub language: &'static str,
    pub before: &'static str,
    pub after: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Steady,
    Startup,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// The input hints at it.
    Low,
    /// Inferred from timing.
    Medium,
    /// The trace records it.
    #[default]
    High,
}

#[derive(Clone, Default)]
pub enum Price {
    /// What the replay gains with this fix.
    Replay(Fix),
    Known(Nanos),
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Place {
    Thread(ThreadId),
    Stream(StreamId),
    Board,
}

/// A stretch on one lane of the timeline, and a few words for it.
#[derive(Clone, Debug)]
pub struct Mark {
    pub place: Place,
    pub span: Span,
    pub label: String,
}

/// One typical instance of a cause.
#[derive(Clone, Debug)]
pub struct Example {
    pub stall: Mark,
    pub blocker: Option<Mark>,
}

impl Example {
    /// The stall, then its blocker.
    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        [&self.stall].into_iter().chain(&self.blocker)
    }
}

/// One row of a finding's evidence table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fact {
    pub what: String,
    /// The threads or streams.
    pub who: String,
    pub count: usize,
    pub time_s: f64,
}

/// A cause with evidence, before it is priced and ranked.
#[derive(Clone, Default)]
pub struct Candidate {
    /// In place of the page's.
    pub title: Option<String>,
    pub confidence: Confidence,
    pub evidence: Vec<String>,
    pub facts: Vec<Fact>,
    pub advice: Vec<String>,
    pub price: Price,
    pub example: Option<Example>,
    /// It is reported however little it saves.
    pub always: bool,
    /// A general cause that saves at least this share of what the best one does is named ahead of it.
    pub preferred_from: Option<f64>,
    /// A cause that may hide behind this one, and the check that would tell.
    pub suspect: Option<(&'static str, String)>,
}
