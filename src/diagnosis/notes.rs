//! What is worth knowing and is no ranked cause: damage, distortion, suspects, and checks that could not run.

use super::found::Found;
use super::labels;
use super::pricing::{DOUBTFUL, Priced, Unfinished};
use super::report::{Note, NoteKind};
use crate::analysis::stats::median;
use crate::analysis::unprofiled::Unprofiled;
use crate::analysis::{Analysis, Origin, StepId};
use crate::causes::{Code, Suspect};
use crate::trace::{CallKind, Captured, Duration, KernelCheck, Span, Sum, millis, ratio, secs, words};

/// The profiler distorts a run when its recorded overhead takes this share of the steady state.
const HEAVY_OVERHEAD: f64 = 0.05;
/// A marked stretch in which the GPU works for less than this share has next to nothing on it.
const NEXT_TO_NOTHING: f64 = 0.2;
/// Holes in streams are worth a note when this many, each this long, fill this share of the steady state.
const FEWEST_HOLES: usize = 3;
const SHORTEST_HOLE: Duration = millis(1);
const HOLES: f64 = 0.1;
/// An idle stretch before the loop is worth a note if it is longer than this, and than this share of the run.
const LONG_EARLY_PAUSE: Duration = secs(1);
const EARLY_PAUSE_SHARE: f64 = 0.1;
/// The replay has met the unprofiled time if that is within these multiples of its own.
const MET_FROM: f64 = 0.9;
const MET_UP_TO: f64 = 1.1;
const MOST_COMPLAINTS: usize = 2;

pub fn notes(run: &Analysis, priced: &Priced, rare_stall: Option<Note>) -> Vec<Note> {
    let of_kind = |kind: NoteKind, texts: Vec<String>| texts.into_iter().map(move |text| Note::new(kind, text));
    let mut by_worth: Vec<&Found> = priced.found.iter().collect();
    by_worth.sort_by_key(|found| -found.worth());
    let suspects = by_worth.into_iter().filter_map(|found| found.evidence.suspect(run)).chain(unseen_dla(run));

    let lost = lost_launches(run);
    let has_lost_rows = lost.as_ref().is_some_and(|note| note.kind == NoteKind::Warning);
    let mut notes: Vec<Note> = of_kind(NoteKind::Warning, warnings(run, priced, has_lost_rows)).collect();
    notes.extend(lost);
    notes.extend(suspects.map(Note::from));
    notes.extend(labels::notes(run));
    notes.extend(of_kind(NoteKind::Distortion, distortion(run)));
    notes.extend(rare_stall);
    notes.extend(early_pause(run));
    notes.extend(of_kind(NoteKind::NotChecked, not_checked(run)));
    notes.extend(run.trace.kernel_check.map(|check| Note::new(NoteKind::Reading, kernel_check(check))));
    notes.extend(teams(run));
    notes.extend(of_kind(NoteKind::Reading, run.trace.remarks.clone()));
    notes
}

impl From<Suspect> for Note {
    fn from(Suspect { code, check }: Suspect) -> Self {
        Self { kind: NoteKind::Suspect, cause: Some(code), text: format!("Suspect {code}: {check}") }
    }
}

pub fn kernel_check(KernelCheck { own, profiled }: KernelCheck) -> String {
    let amount = |sum: Sum| format!("{} in {}", words::time(sum.time), words::count(sum.count, "kernel"));
    format!("Kernel time by the reproducer's own timestamps: {}. By the profiler: {}.", amount(own), amount(profiled))
}

/// Launches with no kernel row, if the trace has kernels at all. Those still queued as the capture ended lose nothing.
fn lost_launches(run: &Analysis) -> Option<Note> {
    let graph = &run.graph;
    let lost: Vec<StepId> = graph.chains.steps.ids().filter(|step| graph.is_lost(*step)).collect();
    if lost.is_empty() || !run.is_replayable() {
        return None;
    }
    let launches = words::count(lost.len(), "launch");
    let end = run.busy.extent()?.end + graph.pace.short_gap;
    let was_queued =
        |step: &StepId| graph.span(*step).start <= end && graph.chains.launched_by(&graph.chains.later(*step)) == 0;
    if lost.iter().all(was_queued) {
        return Some(Note::new(
            NoteKind::Reading,
            format!("The capture ends before the kernels of its last {launches}."),
        ));
    }
    let text = format!(
        "The trace has no kernel row for {launches}: the profiler lost them, or they failed. The GPU was probably \
         busier than it looks, and no saving is claimed for that time."
    );
    Some(Note::new(NoteKind::Warning, text))
}

fn unprofiled(run: &Analysis) -> Option<String> {
    let Unprofiled { given, means, .. } = *run.unprofiled.as_ref()?;
    let Some((recorded, modelled)) = means else {
        return Some(
            "--unprofiled was not used: it needs CUDA calls, their GPU work and iterations. Mark each iteration with \
             an NVTX range or --marker."
                .to_owned(),
        );
    };
    let why = match ratio(given, modelled) {
        ..=MET_FROM => format!("with the quickest host that is plausible it still takes {}", words::time(modelled)),
        MET_UP_TO.. => "that is longer than under the profiler, so nothing was scaled".to_owned(),
        _ => return None,
    };
    Some(format!(
        "--unprofiled gave {} for an iteration that was recorded at {}: {why}. Check that both mean the same \
         iteration, and that your timing waits for the GPU.",
        words::time(given),
        words::time(recorded)
    ))
}

fn teams(run: &Analysis) -> Option<Note> {
    let (trace, chains) = (run.trace, &run.graph.chains);
    let leader =
        trace.threads.ids().find(|thread| chains.leader(*thread) != *thread).map(|thread| chains.leader(thread))?;
    let team = trace.threads.ids().filter(|thread| chains.leader(*thread) == leader);
    let labels: Vec<String> = team.map(|thread| trace.thread_label(thread)).collect();
    let text =
        format!("Threads {} take turns at one job and never overlap, so they count as one.", words::list(&labels, 4));
    Some(Note::new(NoteKind::Reading, text))
}

fn warnings(run: &Analysis, priced: &Priced, has_lost_rows: bool) -> Vec<String> {
    let (trace, mut warnings) = (run.trace, run.trace.warnings.clone());
    if trace.ops.is_empty() || has_lost_rows {
        warnings.extend(trace.complaints.iter().take(MOST_COMPLAINTS).cloned());
    }
    warnings.extend(unprofiled(run));
    let damage: Vec<String> =
        trace.damage.iter().map(|(what, rows)| format!("{what}: {}", words::number(*rows))).collect();
    if !damage.is_empty() {
        warnings.push(format!("The input has {}.", damage.join("; ")));
    }
    for unfinished in &priced.unfinished {
        warnings.push(match unfinished {
            Unfinished::Recording => {
                "The replay could not finish: the trace has work that starts before the calls it must follow, as \
                     when clocks are skewed or rows are lost. No saving in the loop is known, and the causes listed \
                     may not matter. Record the run again."
                    .to_owned()
            }
            Unfinished::Fix(code) => {
                format!("The replay could not finish with the fix for {code}, so its saving is withheld.")
            }
            Unfinished::Combination => {
                "The replay could not finish with some fixes made together, so their joint saving is not known, \
                     and one cause may be another's symptom."
                    .to_owned()
            }
        });
    }
    if let Some(check) = &priced.self_check
        && check.error > DOUBTFUL
    {
        warnings.push(format!(
            "The replay cannot explain {} of the loop: something that the trace does not show delays the \
                 GPU. Savings are less certain.",
            words::percent(check.error)
        ));
    }
    warnings
}

fn distortion(run: &Analysis) -> Vec<String> {
    let (graph, mut notes) = (&run.graph, Vec::new());
    let graph_launches = graph.chains.steps.ids().filter(|step| graph.kind(*step) == CallKind::GraphLaunch);
    let by_node: Sum =
        graph_launches.filter(|step| graph.chains.ops_of(*step).len() > 1).map(|step| graph.own(step)).collect();
    if by_node.count > 0 {
        notes.push(format!(
            "The profiler traced CUDA graphs node by node, which slows them: their launches took {}. Record \
                 with --cuda-graph-trace=graph for true times.",
            words::time(by_node.time)
        ));
    }
    let overhead = run.share_of_loop(run.pauses.overhead.within(run.phases.window));
    if overhead > HEAVY_OVERHEAD && !run.trace.ops.is_empty() {
        let share = words::percent(overhead);
        notes.push(format!(
            "The profiler's own overhead fills {share} of the loop, so the program is faster without it."
        ));
    }
    if run.trace.has(Captured::SERIALISED_KERNELS) {
        notes.push(
            "The profiler ran kernels one at a time, as it does to collect metrics. The timeline is not the \
             program's own."
                .into(),
        );
    }
    notes
}

/// On a board with a DLA, a marked stretch with nothing on the GPU, or a hole in a stream, may be a DLA task.
fn unseen_dla(run: &Analysis) -> Option<Suspect> {
    if !run.may_hide_dla() {
        return None;
    }
    let marked =
        run.iterations.iter().filter(|found| matches!(found.origin, Origin::Marker(_))).flat_map(|found| &found.list);
    let is_empty = |span: &Span| run.busy.within(*span) < span.len().scaled(NEXT_TO_NOTHING);
    let empty: Vec<Duration> = marked.map(|one| one.span).filter(is_empty).map(Span::len).collect();
    let holes: Vec<Duration> = run.graph.timing.lag.iter().copied().filter(|lag| *lag > SHORTEST_HOLE).collect();
    let seen = if !empty.is_empty() {
        let stretches = words::count(empty.len(), "stretch");
        format!("{stretches} between markers, of about {}, have next to nothing on the GPU", words::time(median(empty)))
    } else if holes.len() >= FEWEST_HOLES && run.share_of_loop(holes.iter().copied().sum()) > HOLES {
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
fn early_pause(run: &Analysis) -> Option<Note> {
    let before_loop = Span::new(run.busy.extent()?.start, run.phases.window.start);
    let pause = run.busy.holes(before_loop).max_by_key(|hole| hole.len())?;
    let explained: Duration = run.phases.first_uses.iter().map(|event| event.span.overlap(pause)).sum();
    if pause.len() <= LONG_EARLY_PAUSE.max(run.run.len().scaled(EARLY_PAUSE_SHARE)) || 2 * explained >= pause.len() {
        return None;
    }
    let (length, start) = (words::time(pause.len()), words::moment(pause.start));
    let text = format!("The GPU idled once for {length}, at {start}. That was so early that it counts as start-up.");
    Some(Note::new(NoteKind::Observation, text))
}

fn not_checked(run: &Analysis) -> Vec<String> {
    let (trace, graph, mut notes) = (run.trace, &run.graph, Vec::new());
    if !run.is_replayable() {
        return vec![
            "Locks, syncs, launches, streams and host time were not checked: that needs CUDA calls and their \
             GPU work on one timeline."
                .into(),
        ];
    }
    if !trace.has(Captured::OS_CALLS) {
        let causes = if trace.has(Captured::SCHEDULER) { "python-gil was" } else { "python-gil and input-wait were" };
        let why = match trace.platform.cuda_only_profiler {
            Some(profiler) => format!("{profiler} records no OS calls"),
            None => "no OS calls were recorded (--trace=osrt)".to_owned(),
        };
        notes.push(format!("{causes} not checked, and app-lock only by timing: {why}."));
    }
    if graph.modes.inferred {
        notes.push("default-stream was checked only by timing: some streams' flags were not recorded.".into());
    }
    if graph.capacity.assumed {
        notes.push("The GPU's size was not recorded, so how far kernels can overlap is assumed.".into());
    }
    if trace.ranges.is_empty() && trace.samples.is_empty() {
        notes.push("Host time has no names: there are no NVTX ranges and no CPU samples.".into());
    }
    if run.may_hide_dla() {
        let why = match trace.platform.cuda_only_profiler {
            Some(profiler) => format!("{profiler} cannot see the DLA, so its work looks like idle time."),
            None => "no DLA submission was recorded, and the DLA cannot be seen otherwise.".to_owned(),
        };
        notes.push(format!(
            "dla-serialized was not checked: {why} If you use the DLA, record with `nsys profile \
             --trace=cuda,nvtx,osrt,cudla`."
        ));
    }
    if trace.platform.is_jetson() && trace.board.samples.is_empty() {
        notes.push("low-clocks was not checked: give a tegrastats log of the same run beside the trace.".into());
    }
    notes
}
