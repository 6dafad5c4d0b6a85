//! The time that each call and operation took by itself, once its waits are taken off.

use crate::base::{Column, Duration, Span, SpanSet, filled, micros, nanos, quantile};
use crate::timeline::{Collectives, HostCallId, Links, ThreadCalls};
use crate::trace::{Name, OpId, ThreadId, Trace};

/// A thread with no more than this share of the busiest thread's GPU time is not a main thread. A guess.
const HOUSEKEEPING_SHARE: f64 = 0.05;
/// Only the first this many calls of each name are examined, to limit the cost.
const CALLS_SAMPLED: usize = 4096;
/// About this many lags are examined, evenly spread over the run, to limit the cost.
const LAGS_SAMPLED: usize = 10_000;
/// The quantile of a call's self times that counts as its usual cost, with nothing holding it up. A guess.
const UNHINDERED_QUANTILE: f64 = 0.25;
/// Lower limit on `usual_lag`. Replays of undisturbed recordings with lags capped at this were measured to stay within
/// 0.5%.
const MIN_LAG: Duration = micros(3);

pub struct Timing {
    pub self_time: Column<HostCallId, Duration>,
    /// The time from when each operation could start to when it did.
    pub lag: Column<OpId, Duration>,
    /// For each call name, the self time of a call that nothing holds up.
    pub usual: Column<Name, Duration>,
    /// A lag that nine in ten of the short ones stay under.
    pub usual_lag: Duration,
    /// The GPU time that each thread launched.
    pub gpu_time: Column<ThreadId, Duration>,
    /// Whether each thread launches a real share of the work, so that the run is not over before the thread is.
    pub is_main: Column<ThreadId, bool>,
}

impl Timing {
    /// Lags above `max_lag` are left out of `usual_lag`.
    pub fn new(trace: &Trace, host: &ThreadCalls, links: &Links, collectives: &Collectives, max_lag: Duration) -> Self {
        let self_time = host.calls.ids().par_map(|call| links.self_span(host, call).len());
        let ready = |op: OpId| links.issued(trace, host, op).max(links.unblocked(trace, op));
        let lag_of = |op: OpId| ready(op).map_or(Duration::ZERO, |ready| (trace.ops.span[op].start - ready).or_zero());
        let lag = trace.ops.ids().par_map(lag_of);
        let short_lags = lag.iter().copied().step_by(lag.len() / LAGS_SAMPLED + 1).filter(|lag| *lag <= max_lag);
        let usual_lag = quantile(short_lags, 0.9).max(MIN_LAG);
        let gpu_time = gpu_times(trace, host, collectives);
        let is_main = main_threads(trace, host, &gpu_time);
        Self { usual: usual_times(trace, host, &self_time), self_time, lag, usual_lag, gpu_time, is_main }
    }
}

/// The threads that launch a real share of the work, and those that launch kernels for long while those others do not.
fn main_threads(trace: &Trace, host: &ThreadCalls, gpu_time: &Column<ThreadId, Duration>) -> Column<ThreadId, bool> {
    let housekeeping = gpu_time.iter().copied().max().unwrap_or_default().scaled(HOUSEKEEPING_SHARE);
    let launching = |thread: ThreadId| {
        let is_kernel = |call: &HostCallId| host.first_op(*call).is_some_and(|op| trace.ops.kind[op].computes());
        let mut launches = host.of_thread(thread).filter(is_kernel).map(|call| host.calls.span[call]);
        Some(launches.next()?.hull(launches.next_back()?))
    };
    let busy: SpanSet =
        gpu_time.keys().filter(|thread| gpu_time[*thread] > housekeeping).filter_map(launching).collect();
    let takes_over =
        |span: Span| 2 * busy.within(span) < span.len() && span.len() > busy.total().scaled(HOUSEKEEPING_SHARE);
    gpu_time.keys().map(|thread| gpu_time[thread] > housekeeping || launching(thread).is_some_and(takes_over)).collect()
}

fn usual_times(trace: &Trace, host: &ThreadCalls, self_time: &Column<HostCallId, Duration>) -> Column<Name, Duration> {
    let mut samples: Column<Name, Vec<Duration>> = filled(trace.names.len(), Vec::new());
    for (&name, &time) in host.calls.name.iter().zip(self_time) {
        if samples[name].len() < CALLS_SAMPLED {
            samples[name].push(time);
        }
    }
    samples.into_iter().map(|sample| quantile(sample, UNHINDERED_QUANTILE)).collect()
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
