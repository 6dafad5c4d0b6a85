//! Time in which a stream was held by something that has no row. No fix may claim it.

use super::Graph;
use crate::base::Duration;
use crate::catalog::CallKind;
use crate::timeline::StepId;

/// A wait that outlasts the known work by this many short lags needs a reason, and by the second has one in any case.
const LATE_IN_SHORT_LAGS: i64 = 5;
const FAR_TOO_LATE_IN_SHORT_LAGS: i64 = 50;
/// How many steps back the reason is sought.
const LOOK_BACK: usize = 256;

impl Graph<'_> {
    /// A launch whose kernel or graph is not in the trace.
    pub fn is_lost(&self, step: StepId) -> bool {
        self.kind(step).launches_kernels() && self.chains.first_op(step).is_none()
    }

    /// The step gave its stream something to wait for that the trace does not show. A copy with no row need not be
    /// lost: one of no bytes, or between two host buffers, has none.
    pub fn holds_stream(&self, step: StepId) -> bool {
        let is_unseen_copy = self.kind(step) == CallKind::CopyAsync && self.chains.first_op(step).is_none();
        self.kind(step).holds_stream() || self.is_lost(step) || is_unseen_copy
    }

    /// The last such step before `step`, since its thread last waited for the GPU.
    pub fn holder_before(&self, step: StepId) -> Option<StepId> {
        let mut since_sync = self.chains.earlier(step).take(LOOK_BACK).take_while(|other| !self.syncs(*other));
        since_sync.find(|other| self.holds_stream(*other))
    }

    /// A sync or blocking copy that went on waiting after all the work that the trace shows.
    pub fn waits_for_unseen(&self, step: StepId) -> bool {
        let lag = self.chains.first_op(step).map_or(Duration::ZERO, |op| self.lag(op));
        let late = self.own(step) + lag;
        if late <= LATE_IN_SHORT_LAGS * self.pace.short_lag || !self.syncs(step) || self.kind(step).is_heavy() {
            return false;
        }
        // A polling loop is late by its own sleeps.
        let is_plain_sync = || CallKind::of(self.trace.recorded(self.chains.steps.name[step])).is_sync();
        self.holder_before(step).is_some() || late > FAR_TOO_LATE_IN_SHORT_LAGS * self.pace.short_lag && is_plain_sync()
    }
}
