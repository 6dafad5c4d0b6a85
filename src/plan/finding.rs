//! A cause that is to be reported, with its price and its place among the others.

use super::{Price, Role, Saving};
use crate::base::Duration;
use crate::causes::{Code, Confidence, Detection, Explain, Recurrence};
use crate::timeline::Fix;

pub struct Finding<'a> {
    pub code: Code,
    pub detection: Detection<'a>,
    pub price: Price,
    /// What findings are sorted by: the saving, or with none, the time that the cause takes.
    pub weight: Duration,
    pub role: Role<Code>,
    /// What the fix saves by itself. A symptom's own saving is less.
    pub alone: Duration,
    /// The causes that are only this one's symptoms.
    pub symptoms: Vec<Code>,
    /// For a late rank: the cause that makes it late.
    pub inner: Option<(Code, Explain<'a>)>,
}

impl<'a> Finding<'a> {
    /// A finding that is not priced yet.
    pub fn new(code: Code, detection: Detection<'a>) -> Self {
        Self {
            code,
            weight: detection.cost,
            detection,
            price: Price::default(),
            role: Role::Primary,
            alone: Duration::ZERO,
            symptoms: Vec::new(),
            inner: None,
        }
    }

    pub fn recurrence(&self) -> Recurrence {
        if self.fix().and_then(Fix::start_up_stretches).is_some() { Recurrence::Startup } else { Recurrence::Steady }
    }

    pub fn fix(&self) -> Option<&Fix> {
        self.detection.fix.as_ref()
    }

    /// The fix, if it is one that the replay makes.
    pub fn replayed_fix(&self) -> Option<&Fix> {
        self.fix().filter(|_| self.recurrence() == Recurrence::Steady)
    }

    pub fn is_only_a_hint(&self) -> bool {
        self.detection.confidence == Confidence::Low
    }

    /// A length as a share of the phase that the cause was found in.
    pub fn share(&self, time: Duration) -> f64 {
        self.detection.phase.map_or(0.0, |phase| phase.share(time))
    }

    pub fn withhold_saving(&mut self) {
        self.price.saving = Saving::Withheld;
        self.price.after_others = None;
        self.detection.confidence = Confidence::Low;
    }

    pub fn lower_confidence(&mut self) {
        let confidence = &mut self.detection.confidence;
        *confidence = if *confidence == Confidence::High { Confidence::Medium } else { Confidence::Low };
    }
}
