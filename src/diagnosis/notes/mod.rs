//! What is worth knowing and is no ranked cause: damage, distortion, suspects, and checks that could not run.

mod board;
mod labels;
mod note;
mod placing;
mod ranks;
mod warnings;

pub use note::{Note, NoteKind};
pub use placing::how_to_place;

use super::measures::Measures;
use crate::base::{CountAndTime, Duration, Span, median, millis, secs, words};
use crate::catalog::CallKind;
use crate::causes::{Code, Suspect, suspect_unfused};
use crate::inputs::{Describe, Inputs};
use crate::phases::{IterationOrigin, PhaseView, may_be_layers};
use crate::plan::{Finding, FixPlan};
use crate::trace::{Captured, KernelCheck, Recorder};

/// The profiler distorts a run when its recorded overhead takes this share of the steady state.
const HEAVY_OVERHEAD: f64 = 0.05;
/// A marked stretch in which the GPU works for less than this share has next to nothing on it.
const NEXT_TO_NOTHING: f64 = 0.2;
/// Holes in streams are worth a note when this many, each this long, fill this share of the steady state.
const MIN_HOLES: usize = 3;
const SHORTEST_HOLE: Duration = millis(1);
const HOLES: f64 = 0.1;
/// An idle stretch before the loop is worth a note if it is longer than this, and than this share of the run.
const LONG_EARLY_PAUSE: Duration = secs(1);
const EARLY_PAUSE_SHARE: f64 = 0.1;

pub fn all_notes(inputs: &Inputs, plan: &FixPlan, measures: &Measures) -> Vec<Note> {
    let trace = inputs.run.trace;
    let phase = inputs.timeline().map(|input| &input.phase);
    let of_kind = |kind: NoteKind, texts: Vec<String>| texts.into_iter().map(move |text| Note::new(kind, text));
    let mut by_worth: Vec<&Finding> = plan.stalls.iter().collect();
    by_worth.sort_by_key(|stall| -stall.price.worth());
    let suspects = by_worth.into_iter().filter_map(|stall| stall.detection.suspect.clone());
    let suspects = suspects.chain(phase.and_then(unseen_dla)).chain(phase.and_then(suspect_unfused));
    let rare_stall = measures.iterations.as_ref().and_then(|stats| stats.rare_stall.clone());
    let not_checked = inputs.each().filter_map(Describe::not_checked).last().unwrap_or_else(|| {
        vec![format!(
            "Locks, syncs, launches, streams and host time were not checked: that needs {} calls and their GPU work on \
             one timeline.",
            trace.platform.api()
        )]
    });

    let mut notes = warnings::notes(inputs.run, plan);
    notes.extend(suspects.map(Note::from));
    notes.extend(board::notes(trace, plan.has(Code::LowClocks)));
    notes.extend(phase.into_iter().flat_map(ranks::notes));
    notes.extend(labels::notes(inputs));
    notes.extend(of_kind(NoteKind::Distortion, phase.map(|phase| distortion(phase, plan)).unwrap_or_default()));
    notes.extend(rare_stall.map(|text| Note::new(NoteKind::RareStall, text)));
    notes.extend(phase.and_then(early_pause));
    notes.extend(of_kind(NoteKind::NotChecked, not_checked));
    notes.extend(trace.kernel_check.map(|check| Note::new(NoteKind::Reading, kernel_check(check))));
    notes.extend(phase.and_then(teams));
    notes.extend(phase.and_then(layers));
    notes.extend(of_kind(NoteKind::Reading, trace.remarks.clone()));
    notes
}

pub fn kernel_check(KernelCheck { self_timed: own, profiled }: KernelCheck) -> String {
    let amount = |sum: CountAndTime| format!("{} in {}", words::time(sum.time), words::count(sum.count, "kernel"));
    format!("Kernel time by the reproducer's own timestamps: {}. By the profiler: {}.", amount(own), amount(profiled))
}

fn teams(phase: &PhaseView) -> Option<Note> {
    let trace = phase.trace;
    let host = &phase.graph.host;
    let leader =
        trace.threads.ids().find(|thread| host.leader(*thread) != *thread).map(|thread| host.leader(thread))?;
    let team = trace.threads.ids().filter(|thread| host.leader(*thread) == leader);
    let labels: Vec<String> = team.map(|thread| trace.thread_label(thread)).collect();
    let text =
        format!("Threads {} take turns at one job and never overlap, so they count as one.", words::list(&labels, 4));
    Some(Note::new(NoteKind::Reading, text))
}

fn layers(phase: &PhaseView) -> Option<Note> {
    phase
        .iterations
        .filter(|found| found.origin == IterationOrigin::Sequence && may_be_layers(phase.graph, &found.list))?;
    let mark = match phase.trace.platform.recorder {
        Some(Recorder::PyTorch) => "Calling the profiler's step() after each of several iterations",
        _ => "An NVTX range around your own iteration",
    };
    let text = format!(
        "No sync, transfer or optimizer step ends the iterations, so they may be the layers of a longer pass. {mark} \
         would settle it."
    );
    Some(Note::new(NoteKind::Reading, text))
}

fn distortion(phase: &PhaseView, plan: &FixPlan) -> Vec<String> {
    let graph = phase.graph;
    let mut notes = Vec::new();
    let graph_launches = graph.host.calls.ids().filter(|call| graph.kind(*call) == CallKind::GraphLaunch);
    let by_node: CountAndTime =
        graph_launches.filter(|call| graph.host.ops_of(*call).len() > 1).map(|call| graph.self_time(call)).collect();
    if by_node.count > 0 && phase.trace.platform.recorder != Some(Recorder::PyTorch) {
        notes.push(format!(
            "The profiler traced CUDA graphs node by node, which slows them: their launches took {}. Record \
                 with --cuda-graph-trace=graph (CUDA 11.7 on) for true times.",
            words::time(by_node.time)
        ));
    }
    let overhead = phase.share(phase.overlap(&phase.gaps.overhead));
    if overhead > HEAVY_OVERHEAD && !phase.trace.ops.is_empty() {
        let share = words::percent(overhead);
        notes.push(format!(
            "The profiler's own overhead fills {share} of the loop, so the program is faster without it."
        ));
    }
    if phase.trace.has(Captured::GIL_DISTURBED) && plan.has(Code::PythonGil) {
        notes.push(
            "nsys took the interpreter lock for each of its Python samples, which shortens the waits for it: without \
             the profiler python-gil may cost several times as much. --python-sampling-frequency=200 avoids that."
                .into(),
        );
    }
    if phase.trace.has(Captured::SERIALISED_KERNELS) {
        notes.push(
            "The profiler ran kernels one at a time, as it does to collect metrics. The timeline is not the \
             program's own."
                .into(),
        );
    }
    notes
}

/// On a board with a DLA, a marked stretch with nothing on the GPU, or a hole in a stream, may be a DLA task.
fn unseen_dla(phase: &PhaseView) -> Option<Suspect> {
    if !phase.timeline.may_hide_dla() {
        return None;
    }
    let marked = phase
        .iterations
        .iter()
        .filter(|found| matches!(found.origin, IterationOrigin::Marker(_)))
        .flat_map(|found| &found.list);
    let is_empty = |span: &Span| phase.timeline.busy.any.within(*span) < span.len().scaled(NEXT_TO_NOTHING);
    let empty: Vec<Duration> = marked.map(|one| one.span).filter(is_empty).map(Span::len).collect();
    let holes: Vec<Duration> = phase.graph.timing.lag.iter().copied().filter(|lag| *lag > SHORTEST_HOLE).collect();
    let seen = if !empty.is_empty() {
        let stretches = words::count(empty.len(), "stretch");
        format!("{stretches} between markers, of about {}, have next to nothing on the GPU", words::time(median(empty)))
    } else if holes.len() >= MIN_HOLES && phase.share(holes.iter().copied().sum()) > HOLES {
        let count = words::count(holes.len(), "hole");
        format!("{count}, of about {}, lie in a stream before work that was ready", words::time(median(holes)))
    } else {
        return None;
    };
    Some(Suspect {
        code: Code::DlaSerialized,
        check: format!("{seen}. They may be DLA tasks, which this recording cannot see."),
    })
}

/// A long pause before the loop that no one-time call explains.
fn early_pause(phase: &PhaseView) -> Option<Note> {
    let before_loop = Span::new(phase.timeline.busy.any.extent()?.start, phase.extent().start);
    let pause = phase.timeline.busy.any.holes(before_loop).max_by_key(|hole| hole.len())?;
    let explained: Duration = phase.tree.start_up.first_uses.iter().map(|event| event.span.overlap(pause)).sum();
    if pause.len() <= LONG_EARLY_PAUSE.max(phase.tree.extent.len().scaled(EARLY_PAUSE_SHARE))
        || 2 * explained >= pause.len()
    {
        return None;
    }
    let length = words::time(pause.len());
    let start = words::moment(pause.start);
    let text = format!("The GPU idled once for {length}, at {start}. That was so early that it counts as start-up.");
    Some(Note::new(NoteKind::Observation, text))
}
