//! What every cause provides.

use super::{Code, Tip, Wording};
use crate::base::{CountAndTime, Duration, secs};
use crate::inputs::Analysis;
use crate::locate::BlamedSpans;
use crate::timeline::Fix;
use crate::trace::Name;
use serde::{Deserialize, Serialize};

pub struct Cause {
    pub code: &'static str,
    pub phase: Recurrence,
    pub flags: CauseFlags,
    /// Write `detect::<TheEvidence>`.
    pub detect: fn(&Analysis) -> Option<Box<dyn Evidence>>,
    pub page: ManualPage,
}

bitflags::bitflags! {
    /// What the ranking and `compare` must know of a cause. Most causes have none of these.
    #[derive(Clone, Copy)]
    pub struct CauseFlags: u16 {
        /// Nearly any stall shows up as this, so it counts only for what is left after the specific causes.
        const GENERAL = 1 << 0;
        /// Every program pays up to `ORDINARY_START_UP` of it, and that varies from run to run.
        const ORDINARY = 1 << 1;
        /// Its time shows as longer copies, or as more or longer work of any kind.
        const SLOWS_COPIES = 1 << 2;
        const SLOWS_ALL_WORK = 1 << 3;
        /// It grows with the cost of a call, and so a profiler can cause it.
        const TRACING_ADDS = 1 << 4;
        /// Its cure copies fewer bytes, which shows whether it was made.
        const NEEDLESS_BYTES = 1 << 5;
        /// It lies outside the program, which has no line to change.
        const OUTSIDE = 1 << 6;
        /// It lies in the GPU's own work, and its saving is an estimate. It is listed apart, and changes no verdict.
        const GPU_WORK = 1 << 7;
        /// Its saving is that of all of it gone, which a cure may not reach.
        const CEILING = 1 << 8;
        /// The program's results are wrong, so it leads the report, whatever the others save.
        const BREAKS_RESULTS = 1 << 9;
    }
}

/// Every CUDA program takes some tenths of a second to start.
pub const ORDINARY_START_UP: Duration = secs(1);

pub trait Detect: Sized {
    fn detect(run: &Analysis) -> Option<Self>;
}

pub fn detect<E: Detect + Evidence + 'static>(run: &Analysis) -> Option<Box<dyn Evidence>> {
    Some(Box::new(E::detect(run)?))
}

/// What a run shows of one cause, as data. It is put into words only once it has been ranked and is to be reported.
pub trait Evidence: Send + Sync {
    fn price(&self, run: &Analysis) -> Price;

    fn confidence(&self, run: &Analysis) -> Confidence;

    fn rank_rule(&self) -> RankRule {
        RankRule::BySaving
    }

    /// Causes that are named ahead of this one if they are worth fixing, because they are surer.
    fn comes_after(&self) -> &'static [Code] {
        &[]
    }

    /// For an enclosing cause: this one is not what lies inside it, though its fix would save the same time.
    fn rules_out(&self, _inner: Code) -> bool {
        false
    }

    /// A cause that may hide behind this one.
    fn suspect(&self, _run: &Analysis) -> Option<Suspect> {
        None
    }

    /// The stretches of the program's threads in which the cause lies.
    fn blamed(&self, run: &Analysis) -> BlamedSpans;

    /// Where a rank that is on time spends like time. Only what `sites` have over these is at fault.
    fn usual_blamed(&self, _run: &Analysis) -> BlamedSpans {
        BlamedSpans::default()
    }

    /// How many ranks' time the sites add up.
    fn ranks(&self, run: &Analysis) -> usize {
        run.graph.collectives.ranks.len()
    }

    /// The cause lies in the program's code, so a recording with stacks would place it.
    fn has_a_line(&self) -> bool {
        true
    }

    /// For a lock: where its holders were meanwhile.
    fn holders(&self, _run: &Analysis) -> BlamedSpans {
        BlamedSpans::default()
    }

    fn wording(&self, run: &Analysis) -> Wording;

    /// All the advice that this evidence supports. `advise` keeps what suits the platform.
    fn tips(&self, run: &Analysis) -> Vec<Tip>;
}

/// The text that `explain` prints and `docs/causes.md` holds.
#[derive(Serialize)]
pub struct ManualPage {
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
pub enum Recurrence {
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

impl Confidence {
    /// High if the trace records the cause, and medium if it is inferred.
    pub fn recorded_if(is_recorded: bool) -> Self {
        if is_recorded { Self::High } else { Self::Medium }
    }
}

pub enum Price {
    /// What the replay gains with this fix.
    Replay(Fix),
    Known(Duration),
    Unknown,
    /// The saving is not known either, but the cause takes this long, which ranks it.
    Takes(Duration),
    Estimate(Box<KernelFixes>),
}

/// A fix that makes kernels faster, by an amount that no trace can show.
pub struct KernelFixes {
    pub fixes: Estimate<Fix>,
    /// In GPU time, which the run gains only as far as the GPU is its limit.
    pub gains: Estimate<Duration>,
    /// Without one, the high estimate is no more than a guess.
    pub has_ceiling: bool,
    /// Those at fault, the most time first.
    pub kernels: Vec<(Name, CountAndTime)>,
}

/// Something at each end of a range of savings, and in the likely case.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate<T> {
    pub low: T,
    pub likely: T,
    pub high: T,
}

#[derive(Clone, Copy)]
pub enum RangeEnd {
    Low,
    Likely,
    High,
}

impl<T> Estimate<T> {
    pub const fn new(low: T, likely: T, high: T) -> Self {
        Self { low, likely, high }
    }

    pub fn each(value: impl Fn(RangeEnd) -> T) -> Self {
        Self::new(value(RangeEnd::Low), value(RangeEnd::Likely), value(RangeEnd::High))
    }
}

impl<T: Copy> Estimate<T> {
    pub fn at(self, end: RangeEnd) -> T {
        match end {
            RangeEnd::Low => self.low,
            RangeEnd::Likely => self.likely,
            RangeEnd::High => self.high,
        }
    }

    pub fn map<U>(self, change: impl Fn(T) -> U) -> Estimate<U> {
        Estimate::each(|end| change(self.at(end)))
    }
}

/// What earns a cause its place in the ranking.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RankRule {
    BySaving,
    /// It is reported however little it saves.
    Always,
    /// It is named ahead of the best general cause if it saves at least this share of what that does.
    PreferredFrom(f64),
    /// Any cause that its fix mostly removes is its inner cause, and not a finding beside it.
    Enclosing,
}

/// A cause that the input cannot prove or rule out.
#[derive(Clone)]
pub struct Suspect {
    pub code: Code,
    /// What would tell, in words.
    pub check: String,
}
