//! Another process takes the GPU.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Example, Page, Phase, Price};
use crate::analysis::stats::{Sum, median, quantile, spread};
use crate::analysis::{Analysis, Fix, LagCut};
use crate::trace::*;
use rustc_hash::{FxHashMap, FxHashSet};

pub const CAUSE: Cause = Cause {
    code: "gpu-shared",
    phase: Phase::Steady,
    general: false,
    find,
    page: Page {
        title: "Another process takes the GPU",
        what: "Processes share a GPU in time slices of a millisecond or two. During another's slice, your kernels start \
               late or are frozen half-way, and look slow though they are not.",
        recognised: "Kernels that were ready start far too late with nothing of their process running, or two traced \
                     processes overlap on one GPU, or kernels are stretched by one slice at the beat of the slices. The \
                     replay trims those delays, and cuts stretched kernels to the usual time of their name and size. A \
                     neighbour that stretches every kernel alike is underpriced.",
        cure: "Stop the other process or give it another GPU. If both are yours, run them as threads of one process, or under MPS.",
        language: "sh",
        before: "./detector & ./tracker &",
        after: "nvidia-cuda-mps-control -d\n./detector & ./tracker &",
    },
};

/// Time slices are from about one to a few milliseconds, on a Jetson and on a server alike.
const SLICE: std::ops::RangeInclusive<Nanos> = 700 * MICRO..=6 * MILLI;
const LATE: Nanos = 300 * MICRO;
const FEWEST_LATE: usize = 5;
const FEWEST_ON_BEAT: usize = 20;
/// Even beside a busy neighbour, this share of short kernels runs undisturbed.
const UNDISTURBED: f64 = 0.15;

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, graph, ops) = (run.trace, &run.graph, &run.trace.ops);
    if !run.is_replayable() {
        return None;
    }
    let mut tenants: FxHashMap<(u32, Process), Vec<Span>> = FxHashMap::default();
    let late: Vec<usize> = (0..ops.len())
        .filter(|op| graph.lag[*op] > LATE.max(5 * graph.pace.short_lag) && starts_by_itself(run, *op))
        .collect();
    let is_alone = trace
        .streams
        .iter()
        .all(|stream| (stream.process, stream.device) == (trace.streams[0].process, trace.streams[0].device));
    for op in (0..ops.len()).filter(|op| !is_alone && ops.kind[*op] != OpKind::Dla) {
        tenants.entry((trace.op_stream(op).device, trace.op_stream(op).process)).or_default().push(ops.span[op]);
    }
    let tenants: FxHashMap<(u32, Process), Cover> =
        tenants.into_iter().map(|(key, spans)| (key, spans.into_iter().collect())).collect();
    let wait = |op: usize| Span::new(ops.span[op].start - graph.lag[op], ops.span[op].start);
    let ours = |op: usize| tenants.get(&(trace.op_stream(op).device, trace.op_stream(op).process)).unwrap_or(&run.busy);
    let unexplained: Vec<usize> = late
        .iter()
        .copied()
        .filter(|op| 2 * (ours(*op).within(wait(*op)) + graph.pauses.overhead.within(wait(*op))) < graph.lag[*op])
        .collect();
    let waited =
        Sum { count: unexplained.len(), time: unexplained.iter().map(|op| wait(*op)).collect::<Cover>().total() };
    let starts_late = waited.count >= FEWEST_LATE && is_worth_a_replay(run, waited.time);

    let extent = |cover: &Cover| {
        cover.spans().first().zip(cover.spans().last()).map(|(first, last)| first.hull(*last)).unwrap_or_default()
    };
    let is_rival = |a: &(u32, Process), b: &(u32, Process)| {
        a.0 == b.0
            && a.1 != b.1
            && is_worth_a_replay(run, tenants[b].within(extent(&tenants[a]).clip(run.phases.window)))
    };
    let rivals: std::collections::BTreeSet<Process> =
        tenants.keys().filter(|a| tenants.keys().any(|b| is_rival(a, b))).map(|key| key.1).collect();
    let stretched = stretched(run);
    // Unseen DLA tasks also make kernels start late, but only a neighbour freezes them half-way.
    let starts_late = starts_late && (!run.may_hide_dla() || stretched.len() >= FEWEST_LATE);
    if !starts_late && rivals.is_empty() && !keeps_a_beat(run, &stretched) {
        return None;
    }

    let mut fix = Fix::default();
    late.iter().for_each(|op| fix.cut_lag(graph, *op, LagCut::Excess));
    fix.work = stretched.iter().map(|(op, usual)| (*op as u32, *usual)).collect();
    let frozen =
        Sum { count: stretched.len(), time: stretched.iter().map(|(op, usual)| ops.span[*op].len() - usual).sum() };
    let mut evidence = vec![match rivals.len() {
        0 => "The other process is not in the trace; it is inferred from these delays.".to_owned(),
        many => format!(
            "{} in the trace use the same GPU at the same time, and take it in slices.",
            capital(&words::count(many, "process"))
        ),
    }];
    let mut facts = Vec::new();
    if starts_late {
        evidence.insert(
            0,
            format!(
                "{} were ready and started about {} late, with nothing of their process running.",
                words::count(waited.count, "kernel"),
                words::time(median(unexplained.iter().map(|op| graph.lag[*op])))
            ),
        );
        facts.push(fact(
            "ready, but started late".into(),
            streams(trace, unexplained.iter().map(|op| ops.stream[*op])),
            waited,
        ));
    }
    if frozen.count > 0 {
        evidence.insert(
            0,
            format!(
                "{} took about {} longer than others of the same name and size.",
                words::count(frozen.count, "kernel"),
                words::time(frozen.time / frozen.count as Nanos)
            ),
        );
        facts.push(fact(
            "time over the usual, in stretched kernels".into(),
            streams(trace, stretched.iter().map(|(op, _)| ops.stream[*op])),
            frozen,
        ));
    }
    let stall =
        match (unexplained.get(unexplained.len() / 2).filter(|_| starts_late), stretched.get(stretched.len() / 2)) {
            (Some(op), _) => Some(on_stream(run, *op, wait(*op), "ready, but not started")),
            (None, stretched) => stretched.map(|(op, usual)| {
                on_stream(run, *op, ops.span[*op], &format!("a kernel of {} is stretched", words::time(*usual)))
            }),
        };
    Some(Candidate {
        title: (!rivals.is_empty()).then(|| "Your processes take turns on one GPU".into()),
        confidence: [(!rivals.is_empty(), Confidence::High), (starts_late, Confidence::Medium)]
            .into_iter()
            .find(|(seen, _)| *seen)
            .map_or(Confidence::Low, |(_, confidence)| confidence),
        advice: vec![format!(
            "Find the other user of the GPU ({}), and stop it or move it. If both are yours, run them as threads of one process, or under MPS. The saving assumes a GPU to yourself.",
            if trace.platform.is_jetson() { "the desktop counts too" } else { "nvidia-smi lists it" }
        )],
        price: Price::Replay(fix),
        example: stall.map(|stall| Example { stall, blocker: None }),
        evidence,
        facts,
        ..Candidate::default()
    })
}

/// Nothing that the graph lacks, such as a semaphore, a host function or a first load, can have held the kernel back.
fn starts_by_itself(run: &Analysis, op: usize) -> bool {
    let chains = &run.graph.chains;
    let Some(step) = row(chains.launcher[op]).filter(|step| run.phases.is_steady(*step)) else { return false };
    let earlier = std::iter::successors(chains.previous(step), |step| chains.previous(*step)).take(8);
    let mut since_last_launch = earlier.take_while(|step| {
        chains.first_op(*step).is_none_or(|other| run.trace.ops.stream[other] != run.trace.ops.stream[op])
    });
    matches!(run.trace.ops.kind[op], OpKind::Kernel | OpKind::Graph | OpKind::Memset)
        && !since_last_launch.any(|step| chains.steps.kind[step] == CallKind::StreamWaitOutside)
}

/// The kernels that took at least a time slice more than usual, in the order that they ran, each with its usual time.
fn stretched(run: &Analysis) -> Vec<(usize, Nanos)> {
    let (ops, work) = (&run.trace.ops, &run.graph.capacity.work);
    let computes = |op: &usize| ops.kind[*op].computes();
    let key = |op: usize| (ops.name[op], ops.shape[op], run.trace.op_stream(op).process);
    let long: Vec<usize> = (0..ops.len()).filter(|op| work[*op] > *SLICE.start()).filter(computes).collect();
    let mut times: FxHashMap<_, Vec<Nanos>> = long.iter().map(|op| (key(*op), Vec::new())).collect();
    (0..ops.len())
        .filter(|op| !long.is_empty() && computes(op))
        .for_each(|op| times.get_mut(&key(op)).into_iter().for_each(|times| times.push(work[op])));
    let usual: FxHashMap<_, Nanos> =
        times.into_iter().map(|(key, times)| (key, quantile(times, UNDISTURBED))).collect();
    let is_stretched = |(op, usual): &(usize, Nanos)| {
        work[*op] - usual > (*SLICE.start()).max(usual / 4) && ops.span[*op].start >= run.phases.window.start
    };
    let mut found: Vec<(usize, Nanos)> =
        long.into_iter().map(|op| (op, usual[&key(op)])).filter(is_stretched).collect();
    found.sort_by_key(|(op, _)| ops.span[*op].start);
    found
}

/// With a deep queue no kernel starts late, but kernels are stretched by one slice, one slice apart.
fn keeps_a_beat(run: &Analysis, stretched: &[(usize, Nanos)]) -> bool {
    let spans = &run.trace.ops.span;
    let excess: Vec<Nanos> = stretched.iter().map(|(op, usual)| spans[*op].len() - usual).collect();
    let apart = stretched
        .windows(2)
        .zip(&excess)
        .map(|(pair, excess)| spans[pair[1].0].start - spans[pair[0].0].start - excess);
    let apart: Vec<Nanos> = apart.filter(|time| *time > 0).collect();
    let is_steady = |times: &[Nanos], within: Nanos| {
        SLICE.contains(&median(times.iter().copied()))
            && within * spread(times.iter().copied()) <= median(times.iter().copied())
    };
    // Slices are equal, so the time between two frozen stretches is about the length of one.
    let is_fair = (0.3..=2.0).contains(&ratio(median(apart.iter().copied()), median(excess.iter().copied())));
    stretched.len() >= FEWEST_ON_BEAT
        && is_steady(&excess, 8)
        && is_steady(&apart, 3)
        && is_fair
        && !follows_the_launches(run, stretched)
}

/// The long kernels come back at the same places in their stream, as when one kernel serves layers of two sizes.
/// A neighbour's slices drift against the launches.
fn follows_the_launches(run: &Analysis, stretched: &[(usize, Nanos)]) -> bool {
    const LONGEST_PATTERN: usize = 64;
    let streams = &run.trace.ops.stream;
    let rows = rows_of(streams, streams[stretched[stretched.len() / 2].0]);
    let long: FxHashSet<usize> = stretched.iter().map(|(op, _)| *op).filter(|op| rows.contains(op)).collect();
    let last = long.iter().copied().max().unwrap_or(0);
    let iteration =
        run.iterations.as_ref().map(|found| (streams.len() as f64 / found.list.len() as f64).round() as usize);
    (2..=LONGEST_PATTERN).chain(iteration).any(|period| {
        let early = || long.iter().filter(|op| **op + period <= last);
        2 * early().count() > long.len()
            && 100 * early().filter(|op| !long.contains(&(**op + period))).count() <= long.len()
    })
}
