//! A Jetson's power mode, clock ramp or heat holds the GPU back.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Mark, Page, Phase, Place};
use crate::analysis::Analysis;
use crate::analysis::stats::{Sum, mean};
use crate::trace::*;

pub const CAUSE: Cause = Cause {
    code: "low-clocks",
    phase: Phase::Steady,
    general: false,
    find,
    page: Page {
        title: "The board holds the GPU's clock down",
        what: "A Jetson caps its clocks by power mode, raises them only after the load has come, and lowers them when it is \
               hot. The same kernels can then take several times as long.",
        recognised: "From tegrastats: the GPU is loaded while its clock stays well under the highest in the log or known \
                     for the board, the clock falls as the temperature peaks, or cores are off. A low clock on an idle GPU \
                     is normal. A log cannot price the fix.",
        cure: "Choose the highest power mode with nvpmodel (the modes' numbers differ by board), pin the clocks with jetson_clocks, and cool the board.",
        language: "sh",
        before: "sudo nvpmodel -q    # a capped mode, with clocks that follow the load",
        after: "sudo nvpmodel -m 0  # MAXN on most boards; see /etc/nvpmodel.conf\nsudo jetson_clocks",
    },
};

const LOADED: f64 = 0.5;
/// A clock under this share of the highest is well under it.
const WELL_UNDER: f64 = 0.8;
/// The share of the loaded samples that must be slow.
const OFTEN: f64 = 0.2;
const FEWEST_SAMPLES: usize = 3;
/// Near the top clock of the fastest boards: a GPU that gets here is not capped, whichever cores are off.
const UNCAPPED_MHZ: f64 = 1250.0;
/// Jetsons begin to throttle between about 80 and 100 °C.
const HOT: f64 = 80.0;

/// The top GPU clock of the slowest board of a generation, in MHz. No Jetson's is under the Orin Nano's.
fn least_top_clock(trace: &Trace) -> f64 {
    match trace.platform.gpus.values().next().map(|gpu| gpu.capability) {
        Some((5, 3)) => 921.0,
        Some((6, 2) | (7, 2)) => 1100.0,
        _ => 625.0,
    }
}

fn find(run: &Analysis) -> Option<Candidate> {
    let samples = &run.trace.board.samples;
    let is_loaded = |sample: &BoardSample| sample.gpu_load.is_some_and(|load| load >= LOADED);
    let loaded = samples.iter().filter(|sample| is_loaded(sample)).count();
    let highest = samples.iter().filter_map(|sample| sample.gpu_mhz).fold(0.0, f64::max);
    let top = highest.max(least_top_clock(run.trace));
    let is_slow = |sample: &BoardSample| {
        is_loaded(sample) && sample.gpu_mhz.is_some_and(|mhz| mhz > 0.0 && mhz < WELL_UNDER * top)
    };
    let slow: Vec<&BoardSample> = samples.iter().filter(|sample| is_slow(sample)).collect();
    let is_often_slow =
        slow.len() >= FEWEST_SAMPLES.max(samples.len() / 30) && slow.len() as f64 >= OFTEN * loaded as f64;
    // Cores that the power mode has turned off are never on.
    let cores = samples.first()?.cores.len();
    let off: Vec<usize> = (0..cores)
        .filter(|core| samples.iter().all(|sample| sample.cores.get(*core).is_none_or(Option::is_none)))
        .collect();
    if !is_often_slow && (off.is_empty() || highest >= UNCAPPED_MHZ || loaded < FEWEST_SAMPLES.max(samples.len() / 10))
    {
        return None;
    }

    let heat = mean(slow.iter().filter_map(|sample| sample.celsius)).filter(|celsius| is_often_slow && *celsius >= HOT);
    let (mut evidence, mut title) = (Vec::new(), "The board runs in a capped power mode");
    let mut advice = vec!["Choose the highest power mode (`sudo nvpmodel -q` shows it; `sudo nvpmodel -m 0` on most boards), then run `sudo jetson_clocks`.".to_owned()];
    if is_often_slow {
        let clock = mean(slow.iter().filter_map(|sample| sample.gpu_mhz)).unwrap_or(0.0);
        evidence.push(format!(
            "In {} of {} with the GPU loaded, its clock was about {clock:.0} MHz; it can reach at least {top:.0} MHz.",
            words::number(slow.len()),
            words::count(loaded, "sample")
        ));
        if let Some(celsius) = heat {
            title = "Heat holds the GPU's clock down";
            evidence.push(format!("The board was at about {celsius:.0} °C then, so it is throttling (inferred)."));
            advice.insert(0, "Cool the board: `sudo jetson_clocks --fan`, and check the heat sink and airflow.".into());
        } else if highest >= WELL_UNDER * top {
            title = "The GPU's clock lags behind its load";
            evidence.push("It does get there at times, so the governor lowers it in each idle spell and raises it late (inferred).".into());
        }
    }
    evidence.extend((!off.is_empty()).then(|| format!("{} of {cores} CPU cores are off throughout, which points to a power mode that may cap the GPU too (inferred).", off.len())));
    let marked = |sample: &BoardSample| if is_often_slow { is_slow(sample) } else { is_loaded(sample) };
    let longest = samples
        .chunk_by(|a, b| marked(a) == marked(b))
        .filter(|stretch| marked(&stretch[0]))
        .max_by_key(|stretch| stretch.len())?;
    let (count, label) =
        if is_often_slow { (slow.len(), "GPU loaded at a low clock") } else { (loaded, "GPU loaded, cores off") };
    let time = scaled(samples[samples.len() - 1].time - samples[0].time, count as f64 / samples.len() as f64);
    Some(Candidate {
        title: Some(title.into()),
        confidence: if is_often_slow { Confidence::Medium } else { Confidence::Low },
        facts: vec![fact(label.into(), String::new(), Sum { count, time })],
        example: alone(Mark {
            place: Place::Board,
            span: Span::new(longest[0].time, longest[longest.len() - 1].time),
            label: label.into(),
        }),
        evidence,
        advice,
        ..Candidate::default()
    })
}
