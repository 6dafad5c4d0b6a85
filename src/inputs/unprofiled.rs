//! The run as it would be with no profiler. Tracing makes each call, and the framework's code around it, slower.

use super::totals::Totals;
use super::{Analysis, Tables};
use crate::base::{Column, CountAndTime, Duration, Instant, Span, ratio};
use crate::catalog::CallKind;
use crate::timeline::{CallCut, Edit, Fix, HostSpeedup, MergedEdits, Schedule, TargetStream};
use crate::trace::{FrameKind, OpId, Scope, StreamId, ThreadId, Trace};
use anyhow::Result;
use rustc_hash::FxHashSet;

/// Tracing makes calls at most four times as slow, and other host code twice.
const MIN_CALLS: f64 = 0.25;
const MIN_HOST: f64 = 0.5;
/// A framework makes many calls that a trace does not list. Python loops that their launches limit were measured to
/// take up to 2.6 times as long under a profiler, and Python's other host code up to 1.4 times.
const PYTHON_CALLS_AT_WORST: f64 = 1.0 / 3.0;
const PYTHON_HOST_AT_WORST: f64 = 0.7;
/// Tracing can add this many times the length of a traced launch to each launch, in the call and around it.
const MAX_COST_IN_LAUNCHES: i64 = 2;
/// Timing an operator can cost as much as a launch, and timing a Python function this share of that.
const FUNCTION_COST_IN_LAUNCHES: f64 = 0.2;
/// Two runs differ by this share with nothing changed.
const NOISE: f64 = 0.01;
/// A given time past this multiple of the recorded one is of some other iteration, or of another run.
const LONGEST_GIVEN: f64 = 1.1;
const BISECTIONS: usize = 8;

/// What became of the iteration time that the user gave.
pub struct Unprofiled {
    pub given: Duration,
    /// The mean iteration as recorded, and in the run that stands in for it. `None` with no iterations to replay.
    pub means: Option<(Duration, Duration)>,
    /// These stay as they were recorded.
    pub(super) recorded: Option<(Totals, Tables)>,
}

impl Unprofiled {
    /// The same for a part of the run, which keeps no recorded figures.
    pub fn outcome(&self) -> Self {
        Self { given: self.given, means: self.means, recorded: None }
    }

    /// The given time is of the recorded iteration, or at least no longer, so the profiler's cost is accounted for.
    pub fn was_used(&self) -> bool {
        self.means.is_some_and(|(recorded, _)| ratio(self.given, recorded) < LONGEST_GIVEN)
    }
}

/// The run with the cost of tracing each launch taken off.
pub(super) fn without_tracing_launches(run: &Analysis) -> Fix {
    Fix::new([faster_host(run, left_of_calls(run), 1.0), cap_graph_launches(run)])
}

/// The run with as much taken off as a profiler has been measured to add. It gives the low end of a saving.
pub fn without_tracing_at_worst(run: &Analysis) -> Fix {
    let from = run.phases.window.start;
    let calls = left_of_calls(run);
    let speedup = if run.trace.platform.may_be_python() {
        let calls = calls.min(PYTHON_CALLS_AT_WORST);
        HostSpeedup { from, calls, short_heavy_calls: calls, host: PYTHON_HOST_AT_WORST }
    } else {
        HostSpeedup { from, calls, short_heavy_calls: 1.0, host: 1.0 }
    };
    Fix::new([Edit::SpeedUpHost(speedup), cap_graph_launches(run)])
}

/// The share of the time in calls, and between them, that is left without the cost of tracing each launch.
fn left_of_calls(run: &Analysis) -> f64 {
    let graph = &run.graph;
    let mut launching = Duration::ZERO;
    let mut issuing = Duration::ZERO;
    for call in run.phases.steady_calls() {
        if graph.host.first_op(call).is_some() {
            launching += graph.span(call).len().min(graph.latency.launch);
        }
        let parts = [graph.self_time(call), graph.host.gap(call).len()];
        issuing += parts.into_iter().filter(|time| *time <= graph.latency.dispatch_gap).sum();
    }
    let traced = ratio(MAX_COST_IN_LAUNCHES * launching + cost_of_scopes(run), issuing);
    (1.0 - traced).max(MIN_CALLS)
}

/// Tracing a graph's launch costs more the more nodes it has, and can be nearly all of the call.
fn cap_graph_launches(run: &Analysis) -> Edit {
    let graphs = run.phases.steady_calls().filter(|call| run.graph.kind(*call) == CallKind::GraphLaunch);
    Edit::Calls(CallCut::CAP_AT_LAUNCH_COST, graphs.collect())
}

/// The most that timing each operator and Python function has cost, where the profiler did.
fn cost_of_scopes(run: &Analysis) -> Duration {
    let trace = run.trace;
    let launch = run.graph.latency.launch;
    let cost = |scope: Scope| match trace.stacks.innermost(scope.stack).kind {
        FrameKind::Operator => launch,
        _ => launch.scaled(FUNCTION_COST_IN_LAUNCHES),
    };
    let is_issuing = |scope: &Scope| {
        let next = run.graph.host.during(scope.thread, Span::new(scope.span.start, Instant::MAX)).next();
        next.is_some_and(|call| {
            run.phases.is_steady(call) && run.graph.host.gap(call).len() <= run.graph.latency.dispatch_gap
        })
    };
    trace.scopes.iter().filter(is_issuing).map(cost).sum()
}

fn faster_host(run: &Analysis, calls: f64, host: f64) -> Edit {
    Edit::SpeedUpHost(HostSpeedup { from: run.phases.window.start, calls, short_heavy_calls: 1.0, host })
}

/// A helper, such as a thread that saves a checkpoint, keeps its own time. The recorded order of a stream that it
/// shares with the loop would make the quicker loop wait for it.
fn helpers_aside(run: &Analysis) -> Fix {
    let graph = &run.graph;
    let ops = &run.trace.ops;
    let is_main = |op: &OpId| graph.host.thread_of(*op).is_none_or(|thread| graph.timing.is_main[thread]);
    let (main, helping): (Vec<OpId>, Vec<OpId>) = ops.ids().partition(is_main);
    let shared: FxHashSet<StreamId> = main.into_iter().map(|op| ops.stream[op]).collect();
    let aside = helping
        .into_iter()
        .filter(|op| shared.contains(&ops.stream[*op]) && run.phases.window.contains(ops.span[*op].start));
    let moves: Vec<(OpId, TargetStream)> = aside.map(|op| (op, TargetStream::NewStream(0))).collect();
    if moves.is_empty() { Fix::default() } else { Fix::new([Edit::Move(moves)]) }
}

/// Moves the events to where they would be if an iteration took `given`.
pub fn retime(trace: Trace, given: Duration) -> Result<(Trace, Unprofiled)> {
    let run = Analysis::new(&trace)?;
    let mut outcome = Unprofiled { given, means: None, recorded: None };
    let recorded = run.steady_iterations().map(|iteration| iteration.span.len()).collect::<CountAndTime>().mean();
    if !run.is_replayable() || !recorded.is_positive() {
        return Ok((trace, outcome));
    }
    outcome.means = Some((recorded, recorded));
    let aside = helpers_aside(&run);
    let Some((fix, share)) = fit(&run, &aside, ratio(given, recorded)) else { return Ok((trace, outcome)) };
    let Ok(schedule) = run.schedule_with(&MergedEdits::new(&run.graph, &[&aside, &fix])) else {
        return Ok((trace, outcome));
    };
    let clocks = Clocks::new(&run, &schedule);
    let ops = op_spans(&run, &schedule);
    let from = run.phases.window.start;
    outcome.means = Some((recorded, recorded.scaled(share)));
    let leaders = Some(trace.threads.ids().map(|thread| run.graph.host.leader(thread)).collect());
    outcome.recorded = Some((run.totals, run.tables));
    Ok((Trace { leaders, ..trace.retimed(|thread, time| clocks.moved(thread, time), ops, from) }, outcome))
}

/// The least haste that brings the loop to `wanted` of its length, and the share that it does bring it to. Calls are
/// hastened first, and other host code only for what they cannot explain.
fn fit(run: &Analysis, aside: &Fix, wanted: f64) -> Option<(Fix, f64)> {
    if wanted >= 1.0 {
        return None;
    }
    let unchanged = run.end_with(&[]).ok()?;
    let share = |fix: &Fix| run.end_with(&[aside, fix]).map_or(1.0, |end| 1.0 - run.share_of_loop(unchanged - end));
    // From 0, as recorded, through 1, with the quickest calls, to 2.
    let fix_at = |speedup: f64| {
        let towards = |least: f64, part: f64| 1.0 - (1.0 - least) * part.clamp(0.0, 1.0);
        Fix::new([faster_host(run, towards(MIN_CALLS, speedup), towards(MIN_HOST, speedup - 1.0))])
    };
    // Once the GPU is the limit more haste gains nothing, and would only hide how close the host is to being it.
    let goal = wanted.max(share(&fix_at(2.0)) + NOISE);
    let mut too_slow = 0.0;
    let mut enough = 2.0;
    for _ in 0..BISECTIONS {
        let middle = f64::midpoint(too_slow, enough);
        if share(&fix_at(middle)) <= goal {
            enough = middle;
        } else {
            too_slow = middle;
        }
    }
    let fix = fix_at(enough);
    let reached = share(&fix);
    Some((fix, reached))
}

/// An operation with no launch, such as a migration, moves with the one before it.
fn op_spans(run: &Analysis, schedule: &Schedule) -> Column<OpId, Span> {
    let host = &run.graph.host;
    let mut spans = run.trace.ops.span.clone();
    let mut shift = Duration::ZERO;
    for &op in &host.ops_by_start {
        if host.launcher[op].is_some() {
            shift = schedule.op(op).start - spans[op].start;
            spans[op] = schedule.op(op);
        } else {
            spans[op] = spans[op].shifted(shift);
        }
    }
    spans
}

/// Where each thread's moments move to.
struct Clocks {
    /// By chain: the recorded and the new time of each step's start and end.
    knots: Column<ThreadId, Vec<(Instant, Instant)>>,
    /// The chain that each thread follows. One that launches nothing follows the busiest.
    chain: Column<ThreadId, ThreadId>,
}

impl Clocks {
    fn new(run: &Analysis, schedule: &Schedule) -> Self {
        let graph = &run.graph;
        let threads = run.trace.threads.ids();
        let busiest = graph.busiest_thread().unwrap_or_default();
        let knots_of = |thread: ThreadId| {
            let spans = graph.host.of_thread(thread).map(|call| (graph.span(call), schedule.call(call)));
            spans.flat_map(|(was, is)| [(was.start, is.start), (was.end, is.end)]).collect()
        };
        let leaders = threads.clone().map(|thread| graph.host.leader(thread));
        Self {
            knots: threads.map(knots_of).collect(),
            chain: leaders.map(|leader| if graph.launches(leader) { leader } else { busiest }).collect(),
        }
    }

    fn moved(&self, thread: Option<ThreadId>, time: Instant) -> Instant {
        let knots = &self.knots[self.chain[thread.unwrap_or_default()]];
        let (before, after) = knots.split_at(knots.partition_point(|(was, _)| *was <= time));
        match (before.last(), after.first()) {
            (Some(&(was, is)), Some(&(next_was, next_is))) => {
                is + (next_is - is).scaled(ratio(time - was, next_was - was))
            }
            (Some(&(was, is)), None) | (None, Some(&(was, is))) => is + (time - was),
            (None, None) => time,
        }
    }
}
