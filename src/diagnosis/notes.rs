//! What is worth knowing and is no ranked cause: damage, distortion, suspects, and checks that could not run.

use super::ranking::Ranking;
use super::report::Note;
use crate::analysis::Analysis;
use crate::analysis::interference::interference;
use crate::analysis::iterations::Origin;
use crate::analysis::stats::{Tally, median};
use crate::causes::GIL_CHECK;
use crate::trace::*;

/// The profiler distorts a run when its recorded overhead takes this share of the steady state.
const HEAVY_OVERHEAD: f64 = 0.05;
/// Holes in streams are worth a note when they fill this share of the steady state.
const HOLES: f64 = 0.1;

pub fn notes(run: &Analysis, ranking: &Ranking, rare_stall: Option<Note>) -> Vec<Note> {
    let trace = run.trace;
    let of_kind = |kind: &'static str, texts: Vec<String>| texts.into_iter().map(move |text| Note::new(kind, text));
    let damage: Vec<String> = trace
        .damage
        .iter()
        .filter(|(what, _)| !what.starts_with("lines"))
        .map(|(what, rows)| format!("{what}: {}", words::number(*rows)))
        .collect();
    let mut warnings = trace.warnings.clone();
    warnings.extend((!damage.is_empty()).then(|| format!("The input has {}.", damage.join("; "))));
    warnings.extend(ranking.self_check.as_ref().filter(|check| check.is_doubtful()).map(|check| {
        format!("The replay cannot explain {} of the loop: something that the trace does not show delays the GPU. Savings are less certain.", words::percent(check.error))
    }));
    let mut by_worth: Vec<_> = ranking.found.iter().collect();
    by_worth.sort_by_key(|ranked| -ranked.worth());
    let suspects = by_worth
        .into_iter()
        .filter_map(|ranked| ranked.candidate.suspect.as_ref())
        .map(|(code, check)| format!("Suspect {code}: {check}"));
    (of_kind(Note::WARNING, warnings))
        .chain(of_kind(Note::SUSPECT, suspects.chain(unseen_dla(run)).collect()))
        .chain(labels(run))
        .chain(of_kind(Note::DISTORTION, distortion(run)))
        .chain(rare_stall)
        .chain(early_pause(run))
        .chain(of_kind(Note::NOT_CHECKED, not_checked(run)))
        .chain(of_kind(Note::READING, trace.remarks.clone()))
        .collect()
}

fn distortion(run: &Analysis) -> Vec<String> {
    let (trace, chains) = (run.trace, &run.graph.chains);
    let by_node: Tally<()> = (0..chains.steps.len())
        .filter(|step| chains.steps.kind[*step] == CallKind::GraphLaunch && chains.ops_of(*step).len() > 1)
        .map(|step| ((), run.graph.own[step]))
        .collect();
    let overhead = ratio(run.graph.pauses.overhead.within(run.phases.window), run.phases.window.len());
    let notes = [
        (by_node.len() > 0).then(|| {
            format!(
                "The profiler traced CUDA graphs node by node, which slows them: their launches took {}. Record with --cuda-graph-trace=graph for true times.",
                words::time(by_node.total().time)
            )
        }),
        (overhead > HEAVY_OVERHEAD && !trace.ops.is_empty()).then(|| format!("The profiler's own overhead fills {} of the loop, so the program is faster without it.", words::percent(overhead))),
        trace.captured.serialised_kernels.then(|| "The profiler ran kernels one at a time, as it does to collect metrics. The timeline is not the program's own.".to_owned()),
    ];
    notes.into_iter().flatten().collect()
}

/// What the user's own labels say about each other.
fn labels(run: &Analysis) -> Vec<Note> {
    let trace = run.trace;
    let pairs = interference(trace);
    let observe = |pair: &crate::analysis::interference::Interference| {
        let (slowed, beside) = (trace.short(pair.slowed), trace.short(pair.beside));
        Note::new(
            Note::OBSERVATION,
            format!(
                "\"{slowed}\" is slower while \"{beside}\" runs: {} against {} without it.",
                words::time(pair.together),
                words::time(pair.alone)
            ),
        )
    };
    let mut notes: Vec<Note> = pairs.iter().take(3).map(observe).collect();
    if !trace.calls.is_empty() || !trace.inferences.is_empty() {
        return notes;
    }
    if let (true, Some(Origin::Timestamps(main))) = (
        pairs.iter().all(|pair| Some(pair.slowed) != run.tables.ranges.first().map(|entry| entry.name)),
        run.iterations.as_ref().map(|found| found.origin),
    ) {
        let cover = |name: Name| {
            trace.ranges.iter().filter(|range| range.name == name).map(|range| range.span).collect::<Cover>()
        };
        let thread = |name: Name| trace.ranges.iter().find(|range| range.name == name).map(|range| range.thread);
        let (ours, others) =
            (cover(main), run.tables.ranges.iter().take(12).filter(|entry| thread(entry.name) != thread(main)));
        let beside = others
            .map(|entry| (ratio(ours.shared_with(&cover(entry.name)), ours.total()), entry.name))
            .find(|(share, _)| *share >= 0.3);
        notes.extend(beside.map(|(share, other)| {
            let (main, other) = (trace.short(main), trace.short(other));
            Note::new(Note::OBSERVATION, format!("\"{other}\" runs during {} of \"{main}\". Whether that makes it slower needs a run of \"{main}\" alone, to compare.", words::percent(share)))
        }));
    }
    notes.extend((!notes.is_empty()).then(|| Note::new(Note::SUSPECT, format!("Suspect python-gil: {GIL_CHECK}"))));
    notes
}

/// On a board with a DLA, a marked stretch with nothing on the GPU, or a hole in a stream, may be a DLA task.
fn unseen_dla(run: &Analysis) -> Option<String> {
    if !run.may_hide_dla() {
        return None;
    }
    let marked =
        run.iterations.iter().filter(|found| matches!(found.origin, Origin::Marker(_))).flat_map(|found| &found.list);
    let empty: Vec<Nanos> =
        marked.filter(|one| 5 * run.busy.within(one.span) < one.span.len()).map(|one| one.span.len()).collect();
    let holes: Vec<Nanos> = run.graph.lag.iter().copied().filter(|lag| *lag > MILLI).collect();
    let seen = if !empty.is_empty() {
        format!(
            "{} between markers, of about {}, have next to nothing on the GPU",
            words::count(empty.len(), "stretch"),
            words::time(median(empty))
        )
    } else if holes.len() >= 3 && ratio(holes.iter().sum(), run.phases.window.len()) > HOLES {
        format!(
            "{}, of about {}, lie in a stream before work that was ready",
            words::count(holes.len(), "hole"),
            words::time(median(holes))
        )
    } else {
        return None;
    };
    Some(format!("Suspect dla-serialized: {seen}. They may be DLA tasks, which this recording cannot see."))
}

/// A long pause before the loop that no one-time call explains.
fn early_pause(run: &Analysis) -> Option<Note> {
    let first = run.busy.spans().first()?.start;
    let pause = run.busy.holes(Span::new(first, run.phases.window.start)).max_by_key(|hole| hole.len())?;
    let explained: Nanos = run.phases.first_uses.iter().map(|event| event.span.overlap(pause)).sum();
    (pause.len() > SECOND.max(run.run.len() / 10) && 2 * explained < pause.len()).then(|| {
        let (length, start) = (words::time(pause.len()), words::time(pause.start));
        Note::new(
            Note::OBSERVATION,
            format!("The GPU idled once for {length}, at {start}. That was so early that it counts as start-up."),
        )
    })
}

fn not_checked(run: &Analysis) -> Vec<String> {
    let (trace, graph) = (run.trace, &run.graph);
    let is_nvprof = trace.platform.sources.contains(&Source::Nvprof);
    if !run.is_replayable() {
        return vec!["Locks, syncs, launches, streams and host time were not checked: that needs CUDA calls and their GPU work on one timeline.".into()];
    }
    let checks = [
        (
            !trace.captured.os_calls,
            format!(
                "{} not checked, and app-lock only by timing: {}.",
                if trace.captured.scheduler { "python-gil was" } else { "python-gil and input-wait were" },
                if is_nvprof { "nvprof records no OS calls" } else { "no OS calls were recorded (--trace=osrt)" }
            ),
        ),
        (
            graph.barriers.inferred,
            "default-stream was checked only by timing: some streams' flags were not recorded.".into(),
        ),
        (graph.capacity.assumed, "The GPU's size was not recorded, so how far kernels can overlap is assumed.".into()),
        (
            trace.ranges.is_empty() && trace.samples.is_empty(),
            "Host time has no names: there are no NVTX ranges and no CPU samples.".into(),
        ),
        (
            run.may_hide_dla(),
            format!(
                "dla-serialized was not checked: {} If you use the DLA, record with `nsys profile --trace=cuda,nvtx,osrt,cudla`.",
                if is_nvprof {
                    "nvprof cannot see the DLA, so its work looks like idle time."
                } else {
                    "no DLA submission was recorded, and the DLA cannot be seen otherwise."
                }
            ),
        ),
        (
            trace.platform.is_jetson() && trace.board.samples.is_empty(),
            "low-clocks was not checked: give a tegrastats log of the same run beside the trace.".into(),
        ),
    ];
    checks.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text).collect()
}
