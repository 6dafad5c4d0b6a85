//! How fast this machine is, read off its own trace, and the thresholds that follow from that.

use super::chains::Chains;
use super::stats::{median, quantile};
use crate::trace::*;

/// What a traced launch costs on a current server. The limits below were found there, and grow with a slower launch.
const SERVER_LAUNCH: Nanos = 7 * MICRO;
/// A Jetson Nano's launches are about eight times slower.
const SLOWEST_HOST: f64 = 12.0;
const SHORT_GAP: Nanos = 60 * MICRO;
/// An interpreter spends this much between two operators without doing anything that deserves a name.
const SHORT_GAP_IN_PYTHON: Nanos = 250 * MICRO;
const SHORT_LAG: Nanos = 40 * MICRO;
/// Enough launches for a steady quantile.
const SAMPLE: usize = 20_000;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// A launch that nothing gets in the way of.
    pub launch: Nanos,
    /// The longest gap between two calls that is still part of making them.
    pub short_gap: Nanos,
    /// The longest delay before an operation starts that is still part of starting it.
    pub short_lag: Nanos,
    slowness: f64,
}

impl Pace {
    pub fn new(trace: &Trace, chains: &Chains) -> Self {
        let steps = &chains.steps;
        let contends = |step: &usize| steps.kind[*step] == CallKind::Launch || steps.kind[*step].is_heavy();
        let mut calls = chains.by_start.iter().map(|step| *step as usize).filter(contends).peekable();
        let (mut all, mut alone, mut busy_until) = (Vec::new(), Vec::new(), Nanos::MIN);
        while let Some(step) = calls.next().filter(|_| all.len() < SAMPLE) {
            let span = steps.span[step];
            if steps.kind[step] == CallKind::Launch {
                all.push(span.len());
                if busy_until <= span.start && calls.peek().is_none_or(|next| steps.span[*next].start >= span.end) {
                    alone.push(span.len());
                }
            }
            busy_until = busy_until.max(span.end);
        }
        // A full queue can make most launches slow, but not the quickest few.
        let ceiling = 2 * quantile(all.iter().copied(), 0.02);
        let launch = match all.len() {
            0 => SERVER_LAUNCH,
            _ if alone.len() >= 16 => median(alone).min(ceiling),
            _ => median(all).min(ceiling),
        };
        let launch = launch.clamp(MICRO, scaled(SERVER_LAUNCH, SLOWEST_HOST));
        let slowness = ratio(launch, SERVER_LAUNCH).max(1.0);
        let short_gap = if trace.platform.may_be_python() { SHORT_GAP_IN_PYTHON } else { SHORT_GAP };
        Self { launch, short_gap: scaled(short_gap, slowness), short_lag: scaled(SHORT_LAG, slowness), slowness }
    }

    /// What a time that holds on a server comes to here.
    pub fn here(&self, on_a_server: Nanos) -> Nanos {
        scaled(on_a_server, self.slowness)
    }
}
