//! Puts the inputs of one run on one clock, and says how. Inputs of another run get a warning.

use super::options::{Options, OwnClock};
use crate::trace::*;
use std::collections::BTreeMap;

/// Files of one run may start this far apart and still not overlap, as when ranks run one after another.
const SAME_RUN_SLACK: Nanos = 10 * SECOND;
/// A range that the user closes after a sync ends this soon after it.
const CLOSE_AFTER_SYNC: Nanos = 500 * MICRO;

pub fn join(mut traces: Vec<Trace>, options: &Options) -> Trace {
    traces.sort_by_key(|trace| (trace.platform.sources.first().copied(), trace.clock.epoch));
    let mut traces = traces.into_iter();
    let mut whole = traces.next().unwrap_or_default();
    for mut part in traces {
        let what = part.platform.sources.first().map_or("input", |source| source.label());
        if part.platform.sources.contains(&Source::Reproducer) {
            keep_what_the_profiler_lacks(&mut whole, &mut part);
        }
        if let Some(extent) = part.board.extent().or(part.extent()) {
            match place(&whole, &part, extent, options) {
                Some((offset, how)) => {
                    part.shift(offset);
                    part.board.tied = !part.board.samples.is_empty();
                    adopt_threads(&mut whole, &mut part);
                    whole.remarks.push(format!("One input ({what}) was put on the trace's clock {how}."));
                }
                None => set_aside(&mut part, what),
            }
        }
        whole.merge(part);
        whole.settle();
    }
    whole
}

/// What to add to the part's times, and how that was found.
fn place(whole: &Trace, part: &Trace, extent: Span, options: &Options) -> Option<(Nanos, String)> {
    let run = whole.extent()?;
    let is_profile = !part.calls.is_empty() || !part.ops.is_empty();
    let slack = if is_profile {
        SAME_RUN_SLACK
    } else if part.board.samples.is_empty() {
        0
    } else {
        SECOND
    };
    let fits = |offset: &Nanos| extent.shifted(*offset).touches(Span::new(run.start.min(0) - slack, run.end + slack));
    let by = |ours: Option<Nanos>, theirs: Option<Nanos>, how: &str| {
        theirs?.checked_sub(ours?).filter(fits).map(|offset| (offset, how.to_owned()))
    };
    let (ours, theirs) = (whole.clock, part.clock);
    let wall = if part.board.samples.is_empty() {
        "by the wall clock, to within about 0.1 ms on one machine"
    } else {
        "by the wall clock, to within a second"
    };
    if theirs.epoch.is_some() || theirs.local.is_some() {
        // nvprof does not record its time zone; this machine's is the best guess.
        let zone = Nanos::from(chrono::Local::now().offset().local_minus_utc()) * SECOND;
        let local = ours.local.or(ours.epoch.map(|epoch| epoch.saturating_add(zone)));
        return by(ours.epoch, theirs.epoch, wall)
            .or_else(|| by(local, theirs.local, wall))
            .or_else(|| by(ours.epoch, theirs.local, wall));
    }
    match options.clock {
        _ if is_profile || !part.board.samples.is_empty() => None,
        Some(OwnClock::Trace) => by(Some(0), theirs.monotonic, "as given, by --clock trace"),
        _ if part.captured.lengths_only => end_on_last_sync(whole, extent),
        _ if ours.monotonic.is_some() => {
            by(ours.monotonic, theirs.monotonic, "by CLOCK_MONOTONIC, to within about 0.1 ms")
                .or_else(|| fit_to_syncs(whole, part))
        }
        _ => fit_to_syncs(whole, part),
    }
}

fn sync_ends(trace: &Trace) -> Vec<Nanos> {
    let kinds = trace.call_kinds();
    let waits = |kind: CallKind| kind.is_sync() || kind == CallKind::Copy;
    let mut ends: Vec<Nanos> =
        trace.calls.iter().filter(|call| waits(kinds[call.name.index()])).map(|call| call.span.end).collect();
    ends.sort_unstable();
    ends
}

/// Lengths alone can only be laid back from the end of the run, if they are about as long as it.
fn end_on_last_sync(whole: &Trace, extent: Span) -> Option<(Nanos, String)> {
    let (last, run) = (*sync_ends(whole).last()?, whole.extent()?);
    let how = "by inference: the lengths were laid end to end, back from the last sync, which is exact only if they ran back to back";
    (scaled(run.len(), 0.5)..=scaled(last, 1.1)).contains(&extent.len()).then(|| (last - extent.end, how.to_owned()))
}

/// Finds the one offset at which the ranges of some label end just after the trace's syncs.
fn fit_to_syncs(whole: &Trace, part: &Trace) -> Option<(Nanos, String)> {
    let syncs = sync_ends(whole);
    let mut labels: BTreeMap<Name, Vec<Nanos>> = BTreeMap::new();
    part.ranges.iter().for_each(|range| labels.entry(range.name).or_default().push(range.span.end));
    let fits = labels.values().filter(|ends| ends.len() >= 5).take(16).flat_map(|ends| {
        let probes: Vec<Nanos> =
            ends.iter().copied().step_by(ends.len() / 32 + 1).chain(ends.last().copied()).collect();
        let syncs = &syncs;
        syncs.iter().take(2000).map(move |sync| {
            let miss = |end: &Nanos| {
                let (end, at) =
                    (end + sync - probes[0], syncs.partition_point(|other| *other < end + sync - probes[0]));
                syncs[at.saturating_sub(1)..syncs.len().min(at + 1)]
                    .iter()
                    .map(|other| (other - end).abs())
                    .min()
                    .unwrap_or(DAY)
            };
            (probes.iter().map(miss).sum::<Nanos>() / probes.len() as Nanos, sync - probes[0])
        })
    });
    let (miss, offset) = fits.min()?;
    // Syncs so dense that any offset fits prove nothing.
    let spacing = (syncs.last()? - syncs.first()?) / syncs.len() as Nanos;
    let how = format!(
        "by inference: their ends were matched to the trace's syncs, which they miss by {} on average",
        words::time(miss)
    );
    (miss <= CLOSE_AFTER_SYNC.min(spacing / 20)).then_some((offset, how))
}

/// Moves the user's ranges onto the traced threads that have their numbers.
fn adopt_threads(whole: &mut Trace, part: &mut Trace) {
    let traced: BTreeMap<u64, ThreadId> = whole
        .threads
        .iter()
        .zip(0..)
        .filter(|(thread, _)| thread.process.pid != 0)
        .map(|(thread, id)| (thread.tid, ThreadId(id)))
        .collect();
    let twin = |range: Range| {
        traced.get(&part.threads[range.thread.index()].tid).filter(|_| range.own && part.calls.is_empty())
    };
    for range in part.ranges.iter() {
        if let Some(&thread) = twin(range) {
            let name = whole.names.intern(part.text(range.name));
            whole.ranges.push(Range { thread, name, ..range });
        }
    }
    let strangers: Vec<u32> =
        (0..part.ranges.len()).filter(|&row| twin(part.ranges.get(row)).is_none()).map(|row| row as u32).collect();
    part.ranges.select(&strangers);
}

/// Keeps the figures of a part that has no place on the clock, and none of its events.
fn set_aside(part: &mut Trace, what: &str) {
    let dated = part.clock.epoch.is_some() || part.clock.local.is_some();
    let why = match dated {
        true => "its times lie outside the trace's, so it seems to come from another run",
        false if part.ranges.is_empty() => "it carries no clock",
        false => {
            "it fits the trace nowhere, so it comes from another run or an unknown clock (--clock and --unit name them)"
        }
    };
    part.warnings.push(format!("One input ({what}) was not joined to the timeline: {why}."));
    let mut labels: BTreeMap<Name, Vec<Nanos>> = BTreeMap::new();
    part.ranges
        .iter()
        .filter(|range| range.own)
        .for_each(|range| labels.entry(range.name).or_default().push(range.span.len()));
    for (name, mut lengths) in labels {
        lengths.sort_unstable();
        let (count, total) = (lengths.len(), lengths.iter().sum());
        let median = Some((lengths[count / 2] + lengths[(count - 1) / 2]) / 2);
        part.summary.push(SummaryRow {
            kind: SummaryKind::Range,
            name,
            count,
            total,
            median,
            max: lengths.last().copied(),
        });
    }
    let inferences = std::mem::take(&mut part.inferences);
    part.keep_spans(|_| false);
    part.inferences = inferences;
    part.captured = Captured::default();
}

/// Where a profiler saw the reproducer's process too, its rows count, and the reproducer's check them.
fn keep_what_the_profiler_lacks(whole: &mut Trace, own: &mut Trace) {
    let Some(pid) = own.threads.first().map(|thread| thread.process.pid) else { return };
    let Some(offset) = own.clock.epoch.zip(whole.clock.epoch).map(|(own, whole)| own.saturating_sub(whole)) else {
        return;
    };
    let window = own.extent().unwrap_or_default().shifted(offset);
    if !whole.threads.iter().any(|thread| thread.process.pid == pid)
        || !whole.extent().is_some_and(|run| run.touches(window))
    {
        return;
    }
    let names: Vec<&str> = own.names.iter().map(|(_, text)| text).collect();
    let kernels = |trace: &Trace, window: Span| {
        let shared = trace
            .ops
            .iter()
            .filter(|op| op.kind == OpKind::Kernel && op.span.touches(window) && names.contains(&trace.text(op.name)));
        shared.fold((0, 0), |(count, total), op| (count + 1, total + op.span.len()))
    };
    let (ours, theirs) = (kernels(own, own.extent().unwrap_or_default()), kernels(whole, window));
    whole.remarks.push(format!(
        "Kernel time by the reproducer's own timestamps: {} in {}. By the profiler: {} in {}.",
        words::time(ours.1),
        words::count(ours.0, "kernel"),
        words::time(theirs.1),
        words::count(theirs.0, "kernel")
    ));
    // The reproducer's calibration and timing probes are no part of its workload.
    whole.keep_spans(|span| span.touches(window));
    (own.calls, own.ops, own.waits) = Default::default();
    own.platform.gpus.clear();
    own.overheads.iter_mut().for_each(|overhead| overhead.thread = None);
}
