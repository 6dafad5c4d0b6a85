//! The time that each step and operation took by itself, once its waits are taken off.

use crate::base::{Column, Duration, filled, micros, nanos, quantile};
use crate::timeline::calls::{HostLatencies, ThreadCalls};
use crate::timeline::links::Links;
use crate::timeline::{Collectives, HostCallId};
use crate::trace::{Name, OpId, ThreadId, Trace};

/// A thread with less GPU time than this share of the busiest one's only keeps house.
const HOUSEKEEPING_SHARE: f64 = 0.05;
/// Enough calls of one name, and enough lags, for a steady quantile.
const CALLS_SAMPLED: usize = 4096;
const LAGS_SAMPLED: usize = 10_000;
/// This share of the calls of one name is taken to be held up by nothing.
const UNHINDERED: f64 = 0.25;
/// No operation starts sooner after the one before it.
const MIN_LAG: Duration = micros(3);

pub struct Timing {
    pub self_time: Column<HostCallId, Duration>,
    pub lag: Column<OpId, Duration>,
    /// The own time of a call that nothing holds up.
    pub usual: Column<Name, Duration>,
    /// A lag that nine in ten of the short ones stay under.
    pub usual_lag: Duration,
    /// The GPU time that each thread launched.
    pub gpu_time: Column<ThreadId, Duration>,
    /// The thread launches a real share of the work, so the run is not over before it is.
    pub is_main: Column<ThreadId, bool>,
}

impl Timing {
    pub fn new(
        trace: &Trace,
        host: &ThreadCalls,
        links: &Links,
        collectives: &Collectives,
        latency: HostLatencies,
    ) -> Self {
        let own = host.calls.ids().par_map(|call| links.self_span(host, call).len());
        let lag = trace.ops.ids().par_map(|op| match links.issued(trace, host, op).max(links.unblocked(trace, op)) {
            Some(ready) => (trace.ops.span[op].start - ready).or_zero(),
            None => Duration::ZERO,
        });
        let short_lags =
            lag.iter().copied().step_by(lag.len() / LAGS_SAMPLED + 1).filter(|lag| *lag <= latency.short_lag);
        let usual_lag = quantile(short_lags, 0.9).max(MIN_LAG);
        let gpu_time = gpu_times(trace, host, collectives);
        let housekeeping = gpu_time.iter().copied().max().unwrap_or_default().scaled(HOUSEKEEPING_SHARE);
        let is_main = gpu_time.iter().map(|time| *time > housekeeping).collect();
        Self { usual: usual_times(trace, host, &own), self_time: own, lag, usual_lag, gpu_time, is_main }
    }
}

fn usual_times(trace: &Trace, host: &ThreadCalls, own: &Column<HostCallId, Duration>) -> Column<Name, Duration> {
    let mut samples: Column<Name, Vec<Duration>> = filled(trace.names.len(), Vec::new());
    for (&name, &own) in host.calls.name.iter().zip(own) {
        if samples[name].len() < CALLS_SAMPLED {
            samples[name].push(own);
        }
    }
    samples.into_iter().map(|sample| quantile(sample, UNHINDERED)).collect()
}

fn gpu_times(trace: &Trace, host: &ThreadCalls, collectives: &Collectives) -> Column<ThreadId, Duration> {
    let mut times: Column<ThreadId, Duration> = filled(trace.threads.len(), Duration::ZERO);
    for op in trace.ops.ids() {
        if let Some(thread) = host.thread_of(op) {
            // An operation of no length still makes its thread one that launches.
            times[thread] += (trace.ops.span[op].len() - collectives.waited(op)).max(nanos(1));
        }
    }
    times
}
