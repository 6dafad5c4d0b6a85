//! How even the iterations are, and what the slowest had in common.

use super::{Activity, Iteration, IterationOrigin, Iterations, parts_of, unnumbered};
use crate::base::{CountAndTime, Duration, Id, Ids, Tally, fraction, median, quantile, ratio, spread, words};
use crate::diagnosis::json::{EachIterationJson, IterationSource, IterationsJson, Note, NoteKind};
use crate::inputs::Analysis;
use crate::trace::{Name, OpId, Trace};
use rustc_hash::FxHashSet;

/// An iteration stalls if it takes this many times the median, and is this many deviations above it.
const STALL_FACTOR: f64 = 2.0;
const STALL_DEVIATIONS: i64 = 6;
/// Stalls in more than this share of the iterations are their rule, and the findings' business.
const RARE: f64 = 0.2;
/// The slowest iterations are set against typical ones, this many of each, if they take this many times the median.
const COMPARED: usize = 30;
const WORTH_COMPARING: f64 = 1.2;
/// One use of time is what they have in common if it makes up this share of the difference.
const MAIN_USE: f64 = 0.25;
const MAX_PLOTTED: usize = 1000;

/// The iterations' figures, and a note if a few of them stall.
pub fn iteration_stats(run: &Analysis) -> Option<(IterationsJson, Option<Note>)> {
    let iterations = run.iterations.as_ref()?;
    let list = &iterations.list;
    let rest = || iterations.lengths().skip(1);
    let middle = median(rest());
    let deviation = spread(rest());
    let is_steady = |iteration: &Iteration| iteration.lies_mostly_in(run.phases.window);
    let mut by_length: Vec<Iteration> = list[1..].iter().copied().filter(is_steady).collect();
    by_length.sort_by_key(|iteration| -iteration.span.len());
    let longest_sound = middle.scaled(STALL_FACTOR).max(middle + STALL_DEVIATIONS * deviation);
    let stalled = by_length.partition_point(|iteration| iteration.span.len() > longest_sound);

    let mut slowest = None;
    if by_length.first().is_some_and(|worst| worst.span.len() > middle.scaled(WORTH_COMPARING)) {
        let slow = if stalled > 0 { stalled } else { by_length.len().div_ceil(100) };
        let typical = &by_length[by_length.len() / 2..];
        slowest = in_common(run, &by_length[..slow.min(COMPARED)], &typical[..typical.len().min(COMPARED)]);
    }
    let mut note = None;
    if stalled > 0 && fraction(stalled, list.len()) <= RARE {
        let worst = by_length[0].span;
        let mut text = format!(
            "{} of {} stalled: up to {} against a median of {} (number {}, at {}).",
            words::number(stalled),
            words::count(list.len(), "iteration"),
            words::time(worst.len()),
            words::time(middle),
            words::number(list.partition_point(|iteration| iteration.span < worst) + 1),
            words::moment(worst.start),
        );
        if let Some(why) = &slowest {
            text = format!("{text} {why}");
        }
        note = Some(Note::new(NoteKind::RareStall, text));
    }

    let (source, label) = origin_in_words(run.trace, iterations);
    let groups = list.chunks(list.len().div_ceil(MAX_PLOTTED));
    let longest_of_each = groups.filter_map(|group| group.iter().map(|iteration| iteration.span.len()).max());
    let figures = IterationsJson {
        source,
        label,
        count: list.len(),
        counts_passes: true,
        each: each_iteration(run),
        steady_count: if run.trace.ops.is_empty() { list.len() - 1 } else { run.steady_iterations().count() },
        threads: list.iter().map(|iteration| iteration.thread).collect::<FxHashSet<_>>().len(),
        first_s: list[0].span.len().seconds(),
        median_s: middle.seconds(),
        p99_s: quantile(rest(), 0.99).seconds(),
        max_s: rest().max().unwrap_or_default().seconds(),
        spread_s: deviation.seconds(),
        times_s: longest_of_each.map(Duration::seconds).collect(),
        slowest,
        stages: crate::inputs::log::stages_of_each(run, list.len()),
    };
    Some((figures, note))
}

fn each_iteration(run: &Analysis) -> Option<EachIterationJson> {
    let trace = run.trace;
    let graph = &run.graph;
    let window = run.phases.window;
    if !run.is_replayable() {
        return None;
    }
    let mut launches = 0;
    let mut syncs = 0;
    for kind in
        graph.host.calls.iter().filter(|call_id| window.contains(call_id.span.start)).map(|call_id| call_id.kind)
    {
        launches += usize::from(kind.launches_kernels());
        syncs += usize::from(kind.waits_for_gpu());
    }
    let in_loop = |op: &OpId| window.contains(trace.ops.span[*op].start);
    let copies: Vec<OpId> = trace.ops.ids().filter(|op| trace.ops.kind[*op].is_transfer()).filter(in_loop).collect();
    Some(EachIterationJson {
        calls: run.per_iteration(trace.calls.span.iter().filter(|call| window.contains(call.start)).count())?,
        launches: run.per_iteration(launches)?,
        syncs: run.per_iteration(syncs)?,
        copies: run.per_iteration(copies.len())?,
        copied_bytes: run.per_iteration(trace.bytes_of(copies) as usize)?,
        streams: trace.streams.ids().filter(|stream| trace.ops_on(*stream).any(|op| in_loop(&op))).count() as f64,
    })
}

fn origin_in_words(trace: &Trace, iterations: &Iterations) -> (IterationSource, Option<String>) {
    let (source, name) = match iterations.origin {
        IterationOrigin::Timestamps(name) => (IterationSource::Timestamps, name),
        IterationOrigin::Marker(name) => (IterationSource::Marker, name),
        IterationOrigin::Nvtx(name) => (IterationSource::Nvtx, name),
        IterationOrigin::Sequence => return (IterationSource::Sequence, None),
        IterationOrigin::Inferences => return (IterationSource::Trtexec, None),
    };
    let label = trace.short(name);
    // A name that comes less often than the iterations do stands for a numbered family.
    let is_numbered = trace.ranges.name.iter().filter(|other| **other == name).count() < iterations.list.len();
    (source, Some(if is_numbered { unnumbered(&label).to_owned() } else { label }))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Use {
    Call(Name),
    /// In a call, behind another thread's heavy call.
    Blocked(Name),
    Gpu(Name),
    Gap(Activity),
}

/// Where the slow iterations spent the time that the typical ones did not.
fn in_common(run: &Analysis, slow: &[Iteration], typical: &[Iteration]) -> Option<String> {
    let typical_uses = uses(run, typical);
    let excess = |(key, sum): (Use, CountAndTime)| {
        (sum.time.per(slow.len()) - typical_uses.get(key).time.per(typical.len()), key)
    };
    let (extra, key) = uses(run, slow).iter().map(excess).max()?;
    let length = |some: &[Iteration]| some.iter().map(|one| one.span.len()).collect::<CountAndTime>().mean();
    if !extra.is_positive() || extra <= (length(slow) - length(typical)).scaled(MAIN_USE) {
        return None;
    }
    let place = match key {
        Use::Call(name) => format!("in {}", run.trace.shown(name)),
        Use::Blocked(name) => {
            format!("in {}, while another thread allocated, freed, created or loaded", run.trace.shown(name))
        }
        Use::Gpu(name) => format!("on the GPU, in {}", run.trace.short(name)),
        Use::Gap(Activity::Computing) => "in host code".to_owned(),
        Use::Gap(Activity::Profiler) => "in the profiler's own work".to_owned(),
        Use::Gap(activity) => activity.names().1.to_owned(),
    };
    Some(format!("The slowest spent {} more {place}.", words::time(extra)))
}

fn uses(run: &Analysis, iterations: &[Iteration]) -> Tally<Use> {
    let graph = &run.graph;
    let host = &run.graph.host;
    let mut tally = Tally::default();
    for &Iteration { span, thread } in iterations {
        let Some(thread) = thread else { continue };
        // The pause before the step that follows may reach into the iteration.
        let inside = host.during(thread, span);
        for call_id in Ids::between(inside.start(), inside.end().following().min(host.chain_of(thread).end())) {
            let name = host.calls.name[call_id];
            let call = if run.blocked_time(call_id).is_positive() { Use::Blocked(name) } else { Use::Call(name) };
            tally.add(call, graph.self_span(call_id).overlap(span));
            for op in host.ops_of(call_id).iter().map(|op| run.trace.ops.get(*op)) {
                tally.add(Use::Gpu(op.name), op.span.overlap(span));
            }
            let Some(gap) = run.gaps.before(call_id) else { continue };
            let share = ratio(gap.span.overlap(span), gap.span.len());
            for (activity, time) in parts_of(gap) {
                tally.add(Use::Gap(activity), time.scaled(share));
            }
        }
    }
    tally
}
