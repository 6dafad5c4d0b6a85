//! What a board's log says by itself: its load, its heat, and what it leaves out.

use crate::base::{mean, words};
use crate::catalog::Jetson;
use crate::diagnosis::json::{BoardJson, Note, NoteKind};
use crate::trace::{BoardSample, Trace};

/// The program is taken to run from the first sample with this load to the last.
const RUNNING: f64 = 0.5;
/// That stretch stands for the log if it has this many samples, and one in this many of all.
const MIN_SAMPLES: usize = 3;
const RAREST: usize = 4;

/// People start tegrastats before their program, and stop it after.
fn while_running(samples: &[BoardSample]) -> &[BoardSample] {
    let runs = |sample: &BoardSample| sample.gpu_load.is_some_and(|load| load >= RUNNING);
    match (samples.iter().position(runs), samples.iter().rposition(runs)) {
        (Some(first), Some(last)) if last + 1 - first >= MIN_SAMPLES.max(samples.len() / RAREST) => {
            &samples[first..=last]
        }
        _ => samples,
    }
}

pub fn load(trace: &Trace) -> Option<f64> {
    mean(while_running(&trace.board.samples).iter().filter_map(|sample| sample.gpu_load))
}

pub fn headline(load: Option<f64>) -> String {
    match load {
        Some(load) => {
            format!("The GPU's load is {}, and tegrastats cannot show why it is no higher", words::percent(load))
        }
        None => "This tegrastats log has no GPU load, so it cannot say what the limit is".to_owned(),
    }
}

pub fn sentences(trace: &Trace, board: &BoardJson) -> Vec<String> {
    let mean_load = board.gpu_load_mean.map_or("not logged".to_owned(), words::percent);
    let parts = [
        board.cpu_load_mean.map(|load| format!("CPU load {}", words::percent(load))),
        board.celsius_max.map(|celsius| format!("up to {celsius:.0} °C")),
        board.watts_mean.map(|watts| format!("{watts:.1} W")),
        board.dla_on_share.map(|share| format!("DLA powered in {} (its load is never logged)", words::percent(share))),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    let samples = words::count(board.samples, "tegrastats sample");
    let mut lines = vec![format!("In {samples} the GPU's mean load is {mean_load}; {}.", parts.join(", "))];
    if let Some(running) = load(trace).map(words::percent).filter(|running| *running != mean_load) {
        lines.push(format!("Without the quiet samples at the log's ends, it is {running}."));
    }
    if board.gpu_load_mean.is_none() && trace.platform.jetson() == Some(Jetson::Thor) {
        lines.push("On Thor, nvidia-smi shows the GPU's load.".to_owned());
    }
    lines
}

/// `has_finding` says that low-clocks is reported.
pub fn notes(trace: &Trace, has_finding: bool) -> Vec<Note> {
    let board = &trace.board;
    let mut notes = Vec::new();
    if !trace.platform.has_jetson_log {
        return notes;
    }
    if !board.has_gpu_clock() {
        let what = if has_finding { "How far the clocks are held down" } else { "low-clocks" };
        let text = format!(
            "{what} was not checked: the log has no GPU clock. Run `sudo tegrastats`, since only root gets the clocks."
        );
        notes.push(Note::new(NoteKind::Warning, text));
    } else if board.samples.iter().all(|sample| sample.gpu_load.is_none()) {
        let text = "low-clocks was not checked: with no GPU load in the log, a low clock may only mean an idle GPU.";
        notes.push(Note::new(NoteKind::NotChecked, text.to_owned()));
    }
    let hottest = board.samples.iter().filter_map(|sample| sample.celsius).fold(0.0, f64::max);
    if hottest >= Jetson::hot_celsius(trace.platform.jetson()) && !has_finding {
        let seen =
            if board.has_gpu_clock() { "The log does not show it throttling yet" } else { "It may be throttling" };
        let text = format!(
            "The board reached {hottest:.0} °C, near where it lowers its clocks. {seen}: check the heat sink, the fan and the airflow."
        );
        notes.push(Note::new(NoteKind::Observation, text));
    }
    notes
}
