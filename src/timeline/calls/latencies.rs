//! How fast this machine is, read off its own trace, and the thresholds that follow from that.

use super::ThreadCalls;
use crate::base::{Duration, Instant, median, micros, quantile, ratio};
use crate::catalog::CallKind;
use crate::trace::Trace;

/// What a traced launch costs on a current server. The limits below were found there, and grow with a slower launch.
const SERVER_LAUNCH: Duration = micros(7);
const FASTEST_LAUNCH: Duration = micros(1);
/// A Jetson Nano's launches are about eight times slower.
const SLOWEST_HOST: f64 = 12.0;
const SHORT_GAP: Duration = micros(60);
/// An interpreter spends this much between two operators without doing anything that deserves a name.
const SHORT_GAP_IN_PYTHON: Duration = micros(250);
/// Entering an optimizer, waking the backward thread or running an eager JAX operator takes up to this long.
const DISPATCH_IN_PYTHON: Duration = micros(1000);
const SHORT_LAG: Duration = micros(40);
/// Enough launches for a steady quantile.
const SAMPLE: usize = 20_000;
/// With fewer launches made alone than this, all are used.
const MIN_ALONE: usize = 16;
/// A full queue can make most launches slow, but not this share of them.
const QUICKEST: f64 = 0.02;

#[derive(Clone, Copy, Debug)]
pub struct HostLatencies {
    /// A launch that nothing gets in the way of.
    pub launch: Duration,
    /// The longest gap between two calls that is still part of making them.
    pub short_gap: Duration,
    /// The longest that a framework takes to get from one operator to the next.
    pub dispatch_gap: Duration,
    /// The longest delay before an operation starts that is still part of starting it.
    pub short_lag: Duration,
    slowness: f64,
}

impl HostLatencies {
    pub fn new(trace: &Trace, host: &ThreadCalls) -> Self {
        let launch = usual_launch(trace, host).clamp(FASTEST_LAUNCH, SERVER_LAUNCH.scaled(SLOWEST_HOST));
        let slowness = ratio(launch, SERVER_LAUNCH).max(1.0);
        let gaps =
            if trace.platform.may_be_python() { [SHORT_GAP_IN_PYTHON, DISPATCH_IN_PYTHON] } else { [SHORT_GAP; 2] };
        let [short_gap, dispatch_gap] = gaps.map(|gap| gap.scaled(slowness));
        Self { launch, short_gap, dispatch_gap, short_lag: SHORT_LAG.scaled(slowness), slowness }
    }

    /// What a time that holds on a server comes to here.
    pub fn here(&self, on_a_server: Duration) -> Duration {
        on_a_server.scaled(self.slowness)
    }
}

/// The median of the launches that no other launch or heavy call overlaps.
fn usual_launch(trace: &Trace, host: &ThreadCalls) -> Duration {
    let calls = host.by_start.iter().map(|call_id| {
        let mut call = host.calls.get(*call_id);
        // A launch that waits for its kernel would otherwise have returned about when that began.
        if host.blocking.contains(&trace.process_of(call.thread))
            && let Some(op) = host.first_op(*call_id)
        {
            call.span.end = trace.ops.span[op].start.clamp(call.span.start, call.span.end);
        }
        call
    });
    let mut calls = calls.filter(|call| call.kind == CallKind::Launch || call.kind.holds_driver_lock()).peekable();
    let mut all = Vec::new();
    let mut alone = Vec::new();
    let mut busy_until = Instant::MIN;
    while let Some(call) = calls.next()
        && all.len() < SAMPLE
    {
        if call.kind == CallKind::Launch {
            all.push(call.span.len());
            if busy_until <= call.span.start && calls.peek().is_none_or(|next| next.span.start >= call.span.end) {
                alone.push(call.span.len());
            }
        }
        busy_until = busy_until.max(call.span.end);
    }
    if all.is_empty() {
        return SERVER_LAUNCH;
    }
    let ceiling = 2 * quantile(all.iter().copied(), QUICKEST);
    median(if alone.len() >= MIN_ALONE { alone } else { all }).min(ceiling)
}
