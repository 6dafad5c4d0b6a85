//! Another process takes the GPU.

use crate::base::{
    CountAndTime, Duration, Id, Span, SpanSet, fraction, median, micros, millis, quantile, ratio, span_sets, spread,
    words,
};
use crate::causes::{
    Cause, CauseFlags, Confidence, Detector, Evidence, ManualPage, Mark, Tip, Wording, capital, in_phase,
    is_worth_a_replay, streams,
};
use crate::locate::Blame;
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{Edit, Fix, LagCut};
use crate::trace::{GpuId, OpId, OpKind, Process, Stream, Trace};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

pub const CAUSE: Cause = Cause {
    code: "gpu-shared",
    flags: CauseFlags::SLOWS_ALL_WORK.union(CauseFlags::OUTSIDE),
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<GpuShared>)],
    page: ManualPage {
        title: "Another process takes the GPU",
        what: "Processes share a GPU in time slices of a millisecond or two. During another's slice, your kernels start \
               late or are frozen half-way, and look slow though they are not.",
        recognised: "Kernels that were ready start far too late with nothing of their process running, or two traced \
                     processes overlap on one GPU, or kernels are stretched by one slice at the beat of the slices. The \
                     replay trims those delays, and cuts stretched kernels to the usual time of their name and size. A \
                     neighbour that stretches every kernel alike is underpriced. Processes whose short kernels overlap \
                     run under MPS, and do not count.",
        cure: "Stop the other process or give it another GPU. If both are yours, run them as threads of one process, \
               or under MPS (on a Jetson, from JetPack 6.1). Either way, a GPU fault in one then stops both.",
        language: "sh",
        before: "./detector & ./tracker &",
        after: "nvidia-cuda-mps-control -d\n./detector & ./tracker &",
    },
};

/// The lengths that a time slice may have: about one to a few milliseconds, on a Jetson and on a server alike. The
/// bounds are a guess. Twice the upper one blames a neighbour in a trace with no other sign of one.
const SLICE: std::ops::RangeInclusive<Duration> = micros(700)..=millis(6);
/// A kernel is late if its lag, from being ready to starting, is over this many times the trace's short lag. A guess.
const LATE_IN_SHORT_LAGS: i64 = 5;
/// Processes run side by side, as under MPS, if over this share of the short kernels overlap another's. A guess.
const SIDE_BY_SIDE: f64 = 0.1;
/// Fewer late or stretched kernels than this are strays, and no sign of a neighbour. A guess.
const MIN_LATE: usize = 5;
/// Fewer stretched kernels than this may be evenly spaced by chance. A guess.
const MIN_ON_BEAT: usize = 20;
/// The quantile of a kernel's times that is taken as its usual time, since some launches run undisturbed even beside a
/// busy neighbour. With the minimum, one quick launch would make all others look stretched. A guess.
const UNDISTURBED: f64 = 0.15;
/// Processes get equal slices, so the time between two freezes is about this many times the length of one. A guess.
const FAIR: std::ops::RangeInclusive<f64> = 0.3..=2.0;
/// How many calls before a launch are searched for one that told its stream to wait. A limit on cost.
const LOOK_BACK: usize = 8;
/// The longest period, in operations, that is tried as the program's own pattern, apart from a whole iteration. A
/// guess. Twice as much finds false patterns.
const LONGEST_PATTERN: usize = 64;
/// The program's own pattern of long kernels is exact, but for one stray kernel in this many. A guess.
const ONE_MISS_IN: usize = 100;

struct GpuShared {
    /// Kernels that were ready and started late.
    late: Vec<OpId>,
    /// The late kernels that waited with nothing of their own process running. Empty if they are too few to count.
    unexplained: Vec<OpId>,
    /// Kernels that took a time slice more than usual, in the order that they ran, each with its usual time.
    stretched: Vec<(OpId, Duration)>,
    /// How many processes in the trace use one GPU at the same time.
    rivals: usize,
}

/// When each process worked on each GPU. Empty if there is only one of each.
type Tenants = FxHashMap<(GpuId, Process), SpanSet>;

impl Evidence for GpuShared {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let PhaseView { trace, graph, timeline, .. } = *phase;
        if !timeline.is_replayable() {
            return None;
        }
        let min_lag = LATE_IN_SHORT_LAGS * graph.latency.short_lag;
        let launched = phase.calls().flat_map(|call| graph.host.ops_of(call)).copied();
        let mut late: Vec<_> = launched.filter(|op| graph.lag(*op) > min_lag && starts_by_itself(phase, *op)).collect();
        late.sort_unstable();
        let tenants = tenants(phase);
        if tenants.len() > 1 && run_side_by_side(phase) {
            return None;
        }
        let stretched = stretched(phase);
        let is_unexplained = |op: &OpId| {
            let stream = trace.op_stream(*op);
            let delay = delay(phase, *op);
            let busy = tenants.get(&(stream.gpu, stream.process)).unwrap_or(&timeline.busy.any);
            2 * (busy.within(delay) + phase.gaps.overhead.within(delay)) < delay.len()
        };
        let mut unexplained: Vec<OpId> = late.iter().copied().filter(is_unexplained).collect();
        // Unseen DLA tasks also make kernels start late, but only a neighbour freezes them half-way.
        let may_be_dla = timeline.may_hide_dla() && stretched.len() < MIN_LATE;
        if unexplained.len() < MIN_LATE || !is_worth_a_replay(phase, delayed(phase, &unexplained).time) || may_be_dla {
            unexplained.clear();
        }
        let rivals = count_rivals(phase, &tenants);
        let is_shared = !unexplained.is_empty() || rivals > 0 || keeps_a_beat(phase, &stretched);
        if is_shared { Some(Self { late, unexplained, stretched, rivals }) } else { None }
    }

    fn fix(&self, _: &PhaseView) -> Option<Fix> {
        Some(Fix::new([Edit::Lags(LagCut::Excess, self.late.clone()), Edit::Work(self.stretched.clone())]))
    }

    fn confidence(&self, _: &PhaseView) -> Confidence {
        if self.rivals > 0 {
            return Confidence::High;
        }
        if self.unexplained.is_empty() { Confidence::Low } else { Confidence::Medium }
    }

    /// The cause is in another program.
    fn blame(&self, _: &PhaseView) -> Blame {
        Blame::default()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let trace = phase.trace;
        let Self { stretched, unexplained, .. } = self;
        let frozen: CountAndTime = stretched.iter().map(|(op, usual)| trace.ops.span[*op].len() - *usual).collect();
        if let Some(&(op, usual)) = stretched.get(stretched.len() / 2) {
            let kernels = words::count(frozen.count, "kernel");
            let longer = words::time(frozen.mean());
            wording.say(format!("{kernels} took about {longer} longer than others of the same name and size."));
            let label = format!("a kernel of {} is stretched", words::time(usual));
            wording.show(Mark::of_op(trace.ops.get(op), &label), None);
        }
        if let Some(&op) = unexplained.get(unexplained.len() / 2) {
            let kernels = words::count(unexplained.len(), "kernel");
            let lag = words::time(median(unexplained.iter().map(|op| phase.graph.lag(*op))));
            let started_late = format!("{kernels} were ready and started about {lag} late");
            wording.say(format!("{started_late}, with nothing of their process running."));
            wording.fact("ready, but started late", streams(trace, unexplained), delayed(phase, unexplained));
            wording.show(Mark::on_stream(trace.ops.stream[op], delay(phase, op), "ready, but not started"), None);
        }
        if frozen.count > 0 {
            let on = streams(trace, stretched.iter().map(|(op, _)| op));
            wording.fact("time over the usual, in stretched kernels", on, frozen);
        }
        if self.rivals == 0 {
            wording.say("The other process is not in the trace; it is inferred from these delays.");
        } else {
            wording.title = Some("Your processes take turns on one GPU".into());
            let processes = capital(&words::count(self.rivals, "process"));
            wording.say(format!("{processes} in the trace use the same GPU at the same time, and take it in slices."));
        }
    }

    fn advice(&self, phase: &PhaseView) -> Vec<Tip> {
        let (hint, or_mps) = match &phase.trace.platform {
            platform if platform.is_jetson() => ("the desktop counts too", ""),
            platform if platform.is_rocm => ("rocm-smi --showpids lists it", ""),
            _ => ("nvidia-smi lists it", ", or under MPS"),
        };
        vec![Tip::new(
            "stop sharing the GPU",
            format!(
                "Find the other user of the GPU ({hint}), and ask its owner to stop it or move it. If both are yours, run \
             them as threads of one process{or_mps}; a GPU fault in one then stops both. The saving assumes a GPU to \
             yourself."
            ),
        )]
    }
}

/// The span from an operation's being ready to its start.
fn delay(phase: &PhaseView, op: OpId) -> Span {
    let start = phase.trace.ops.span[op].start;
    Span::new(start - phase.graph.lag(op), start)
}

/// How many operations were delayed, and the time for which at least one of them was.
fn delayed(phase: &PhaseView, ops: &[OpId]) -> CountAndTime {
    CountAndTime { count: ops.len(), time: ops.iter().map(|op| delay(phase, *op)).collect::<SpanSet>().total() }
}

/// Whether nothing that the dependency graph lacks, such as a semaphore, a host function or a first load, can have held
/// the operation back.
fn starts_by_itself(phase: &PhaseView, op: OpId) -> bool {
    let PhaseView { trace: Trace { ops, .. }, graph, .. } = *phase;
    let Some(call) = graph.host.launcher[op] else { return false };
    let is_since_last_launch = |call: &_| graph.host.first_op(*call).is_none_or(|id| ops.stream[id] != ops.stream[op]);
    let mut earlier = graph.host.earlier(call).take(LOOK_BACK).take_while(is_since_last_launch);
    matches!(ops.kind[op], OpKind::Kernel | OpKind::Graph | OpKind::Memset)
        && !earlier.any(|call| graph.holds_stream(call))
}

fn tenants(phase: &PhaseView) -> Tenants {
    let trace = phase.trace;
    let tenant = |stream: &Stream| (stream.gpu, stream.process);
    if trace.streams.iter().map(tenant).collect::<BTreeSet<_>>().len() <= 1 {
        return Tenants::default();
    }
    let on_gpus = phase.ops_touching().iter().map(|op| trace.ops.get(op)).filter(|op| op.kind != OpKind::Dla);
    span_sets(on_gpus.map(|op| (tenant(&trace.streams[op.stream]), op.span)))
}

/// Whether the processes share the GPU under MPS. A kernel shorter than a slice was never frozen, so short kernels of
/// two processes overlap only if they really run at once.
fn run_side_by_side(phase: &PhaseView) -> bool {
    let ops = &phase.trace.ops;
    let mut last = FxHashMap::<GpuId, OpId>::default();
    let mut overlaps = 0;
    let is_short = |op: &OpId| ops.kind[*op].computes() && ops.span[*op].len() < *SLICE.start();
    let mut short = 0;
    for op in phase.ops_by_start().filter(is_short) {
        let stream = phase.trace.op_stream(op);
        short += 1;
        if let Some(other) = last.insert(stream.gpu, op)
            && phase.trace.op_stream(other).process != stream.process
            && 4 * ops.span[other].overlap(ops.span[op]) > ops.span[op].len().min(ops.span[other].len())
        {
            overlaps += 1;
        }
    }
    fraction(overlaps, short) > SIDE_BY_SIDE
}

/// How many processes were active on a GPU while another did a notable amount of work on it.
fn count_rivals(phase: &PhaseView, tenants: &Tenants) -> usize {
    let mut rivals = BTreeSet::new();
    for (&(gpu, process), busy) in tenants {
        let active = busy.extent().unwrap_or_default().clip(phase.extent());
        let mut others = tenants.iter().filter(|(other, _)| other.0 == gpu && other.1 != process);
        if others.any(|(_, other_busy)| is_worth_a_replay(phase, other_busy.within(active))) {
            rivals.insert(process);
        }
    }
    rivals.len()
}

/// The kernels that took at least a slice longer than others of their name and size, each with its usual time.
fn stretched(phase: &PhaseView) -> Vec<(OpId, Duration)> {
    let ops = &phase.trace.ops;
    let work = &phase.graph.capacity.work;
    let migrating = phase.spans_of(|kind| kind == OpKind::Migration);
    // A kernel that waits for pages or for other ranks is long for that reason.
    let is_kernel = |op: &OpId| {
        let is_collective = || phase.graph.collectives.member(*op).is_some();
        ops.kind[*op].computes() && !is_collective() && !migrating.within(ops.span[*op]).is_positive()
    };
    let key = |op: OpId| (ops.name[op], ops.shape[op], phase.trace.op_stream(op).process);
    let long: Vec<OpId> = phase.ops().filter(|op| work[*op] > *SLICE.start() && is_kernel(op)).collect();
    if long.is_empty() {
        return Vec::new();
    }
    let mut times: FxHashMap<_, Vec<Duration>> = long.iter().map(|op| (key(*op), Vec::new())).collect();
    for op in phase.ops().filter(is_kernel) {
        if let Some(times) = times.get_mut(&key(op)) {
            times.push(work[op]);
        }
    }
    let usual: FxHashMap<_, _> = times.into_iter().map(|(key, times)| (key, quantile(times, UNDISTURBED))).collect();
    let mut stretched: Vec<(OpId, Duration)> = long.into_iter().map(|op| (op, usual[&key(op)])).collect();
    // A long kernel varies by a slice on its own.
    stretched.retain(|&(op, usual)| work[op] - usual > (*SLICE.start()).max(usual / 4));
    stretched.sort_by_key(|(op, _)| ops.span[*op].start);
    stretched
}

/// Whether kernels are stretched by one slice, one slice apart. With a deep queue no kernel starts late, so this is the
/// only sign of a neighbour.
fn keeps_a_beat(phase: &PhaseView, stretched: &[(OpId, Duration)]) -> bool {
    let spans = &phase.trace.ops.span;
    let frozen: Vec<Duration> = stretched.iter().map(|(op, usual)| spans[*op].len() - *usual).collect();
    let periods = stretched.windows(2).map(|pair| spans[pair[1].0].start - spans[pair[0].0].start);
    let apart = periods.zip(&frozen).map(|(period, frozen)| period - *frozen);
    let apart: Vec<Duration> = apart.filter(|time| time.is_positive()).collect();
    let usual = |times: &[Duration]| median(times.iter().copied());
    let is_one_slice_to_a_part_in = |times: &[Duration], parts: i64| {
        SLICE.contains(&usual(times)) && parts * spread(times.iter().copied()) <= usual(times)
    };
    stretched.len() >= MIN_ON_BEAT
        && is_one_slice_to_a_part_in(&frozen, 8)
        && is_one_slice_to_a_part_in(&apart, 3)
        && FAIR.contains(&ratio(usual(&apart), usual(&frozen)))
        && !follows_the_launches(phase, stretched)
}

/// Whether the long kernels come back at the same places in their stream, as when one kernel serves layers of two
/// sizes. A neighbour's slices drift against the launches.
fn follows_the_launches(phase: &PhaseView, stretched: &[(OpId, Duration)]) -> bool {
    let ops = &phase.trace.ops;
    let stream = ops.stream[stretched[stretched.len() / 2].0];
    let on_stream = stretched.iter().filter(|(op, _)| ops.stream[*op] == stream);
    let places: FxHashSet<usize> = on_stream.map(|(op, _)| op.index()).collect();
    let last = places.iter().copied().max().unwrap_or(0);
    let iteration = phase.iterations.map(|passes| (ops.len() as f64 / passes.list.len() as f64).round() as usize);
    (2..=LONGEST_PATTERN).chain(iteration).any(|period| {
        let testable = || places.iter().filter(|place| **place + period <= last);
        let misses = testable().filter(|place| !places.contains(&(**place + period))).count();
        2 * testable().count() > places.len() && ONE_MISS_IN * misses <= places.len()
    })
}
