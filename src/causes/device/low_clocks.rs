//! A Jetson's power mode, clock ramp or heat holds the GPU back.

use crate::base::{CountAndTime, Duration, MIN_REPEATS, Span, fraction, mean, secs, words};
use crate::catalog::Jetson;
use crate::causes::{
    Cause, CauseFlags, Confidence, Detector, Gauge, Hint, ManualPage, Mark, Tip, Wording, longest_stretch,
};
use crate::inputs::Board;
use crate::trace::BoardSample;

pub const CAUSE: Cause = Cause {
    code: "low-clocks",
    flags: CauseFlags::OUTSIDE,
    detectors: &[Detector::Board(in_board_log)],
    page: ManualPage {
        title: "The board holds the GPU's clock down",
        what: "A Jetson caps its clocks by power mode, raises them only after the load has come, and lowers them when it is \
               hot. The same kernels can then take several times as long.",
        recognised: "From tegrastats: the GPU is loaded while its clock stays well under the highest in the log or known \
                     for the board, the clock falls as the temperature peaks, or cores are off. A low clock on an idle GPU \
                     is normal. A log cannot price the fix, and has no clocks unless tegrastats ran as root.",
        cure: "Choose the highest power mode with nvpmodel, pin the clocks with jetson_clocks, and cool the board. The \
               modes' numbers differ by board: 0 is a slow one on a Xavier NX and an Orin Nano Super. The power supply \
               must carry the mode, and a change may need a reboot.",
        language: "sh",
        before: "sudo nvpmodel -q    # a capped mode, with clocks that follow the load",
        after: "grep '^< POWER_MODEL' /etc/nvpmodel.conf\nsudo nvpmodel -m ID  # MAXN_SUPER, MAXN, or the one with the most watts and cores\nsudo jetson_clocks",
    },
};

/// The GPU counts as loaded from this load on; a low clock on an idle GPU is normal. A guess. A capped Xavier NX was
/// measured at over 90%.
const LOADED: f64 = 0.5;
/// A clock under this share of the board's top clock is low. A guess.
const LOW_CLOCK: f64 = 0.8;
/// The share of the loaded samples that must have a low clock, so that a brief dip is not reported. A guess.
const MIN_SLOW_SHARE: f64 = 0.2;
/// At least one sample in this many must have a low clock, so that a few in a mostly idle log do not count. A guess.
const RAREST_SLOW: usize = 30;
/// Cores that are off count only if the GPU is loaded in at least one sample in this many. A guess.
const RAREST_LOADED: usize = 10;
/// A low clock that lasts this long counts, however small a share of the log it is. A guess.
const LONG_SPELL: Duration = secs(300);
/// Under full load the governor raises the clock well within this time. A clock that stays low is capped. A guess.
const MAX_RAMP: Duration = secs(10);
/// The GPU, or a CPU core, is fully loaded from this mean load on. A guess.
const FULL_LOAD: f64 = 0.85;
/// A GPU that reaches this clock is not capped, whichever cores are off. A guess, near the top clock of the fastest
/// boards.
const UNCAPPED_MHZ: f64 = 1250.0;
/// The top clock that is assumed of an unknown board. No Jetson's is under the Orin Nano's.
const MIN_TOP_MHZ: f64 = 625.0;
/// On a hot board, a clock under this share of the top one is low, since throttling goes in small steps. A guess.
const THROTTLED_CLOCK: f64 = 0.9;
/// Some boards are set to throttle early. From this temperature on, a clock that falls as the board warms counts as
/// throttled. A guess.
const WARM_CELSIUS: f64 = 80.0;
/// The board must be this many degrees warmer at a low clock than at a high one, or the link may be noise. A guess.
const MIN_WARMING: f64 = 2.0;

struct LowClocks {
    /// How many samples have the GPU loaded.
    loaded: usize,
    /// `None` where the only sign is cores that are off.
    slow: Option<SlowSamples>,
    cores_off: usize,
    /// The longest run of slow samples, or else of loaded ones.
    longest: Span,
}

/// The samples with the GPU loaded at a low clock.
#[derive(Clone, Copy)]
struct SlowSamples {
    samples: usize,
    mhz: f64,
    top_mhz: f64,
    why: SlowClockReason,
}

#[derive(Clone, Copy)]
enum SlowClockReason {
    Heat {
        celsius: f64,
    },
    Governor,
    /// The clock stays low under full load, and is high at other times.
    Capped,
    PowerMode,
}

fn in_board_log(board: &Board) -> Option<Hint> {
    let low = LowClocks::detect(board)?;
    let confidence = if low.slow.is_some() { Confidence::Medium } else { Confidence::Low };
    Hint { confidence, wording: low.wording(board), ..Hint::default() }.advising(low.advice())
}

impl LowClocks {
    fn detect(board: &Board) -> Option<Self> {
        let samples = board.samples;
        // Cores that the power mode has turned off are never on.
        let is_off = |core: &usize| samples.iter().all(|sample| sample.cores.get(*core).is_none_or(Option::is_none));
        let cores_off = (0..samples.first()?.cores.len()).filter(is_off).count();
        let loaded = samples.iter().filter(|sample| is_loaded(sample)).count();
        let highest_mhz = samples.iter().filter_map(|sample| sample.gpu_mhz).fold(0.0, f64::max);
        let jetson = board.trace.platform.jetson();
        let top_mhz = highest_mhz.max(jetson.map_or(MIN_TOP_MHZ, Jetson::least_top_mhz));
        let is_under = |sample: &BoardSample, mhz: f64| {
            is_loaded(sample) && sample.gpu_mhz.is_some_and(|clock| clock > 0.0 && clock < mhz)
        };
        let hot = hot_from(samples, jetson, highest_mhz);
        let is_throttled = |sample: &BoardSample| {
            is_under(sample, THROTTLED_CLOCK * top_mhz) && sample.celsius.is_some_and(|celsius| celsius >= hot)
        };
        let is_slow = |sample: &BoardSample| is_under(sample, LOW_CLOCK * top_mhz);
        let why =
            if highest_mhz >= LOW_CLOCK * top_mhz { SlowClockReason::Governor } else { SlowClockReason::PowerMode };
        let found = |is_meant: &dyn Fn(&BoardSample) -> bool, why: Option<SlowClockReason>| {
            let slow: Vec<&BoardSample> = samples.iter().filter(|sample| is_meant(sample)).collect();
            let longest = longest_stretch(samples, is_meant)?;
            let is_often = slow.len() >= samples.len() / RAREST_SLOW && fraction(slow.len(), loaded) >= MIN_SLOW_SHARE;
            // Throttling comes and goes within its spell.
            let in_all = board.trace.board.extent()?.len().scaled(fraction(slow.len(), samples.len()));
            let is_long = if why.is_none() { in_all } else { longest.len() } >= LONG_SPELL;
            if slow.len() < MIN_REPEATS || !is_often && !is_long {
                return None;
            }
            let why = match why {
                None => SlowClockReason::Heat { celsius: mean(slow.iter().filter_map(|sample| sample.celsius))? },
                Some(SlowClockReason::Governor)
                    if longest.len() >= MAX_RAMP
                        && mean(slow.iter().filter_map(|sample| sample.gpu_load))? >= FULL_LOAD =>
                {
                    SlowClockReason::Capped
                }
                Some(why) => why,
            };
            let slow = SlowSamples {
                samples: slow.len(),
                mhz: mean(slow.iter().filter_map(|sample| sample.gpu_mhz))?,
                top_mhz,
                why,
            };
            Some(Self { loaded, slow: Some(slow), cores_off, longest })
        };
        if let Some(slow) = found(&is_throttled, None).or_else(|| found(&is_slow, Some(why))) {
            return Some(slow);
        }
        // A Xavier NX has its top clock in modes with few cores too, so there they matter only if those are busy.
        let has_spare_cores =
            mean(samples.iter().filter_map(BoardSample::busiest_core)).is_some_and(|load| load < FULL_LOAD);
        let is_at_top =
            jetson == Some(Jetson::Xavier) && highest_mhz >= Jetson::Xavier.least_top_mhz() && has_spare_cores;
        if cores_off > 0
            && highest_mhz < UNCAPPED_MHZ
            && !is_at_top
            && loaded >= MIN_REPEATS.max(samples.len() / RAREST_LOADED)
        {
            return Some(Self { loaded, slow: None, cores_off, longest: longest_stretch(samples, is_loaded)? });
        }
        None
    }

    fn wording(&self, board: &Board) -> Wording {
        let board = &board.trace.board;
        let mut wording = Wording { title: Some("The board runs in a capped power mode".into()), ..Wording::default() };
        if let Some(SlowSamples { samples, mhz, top_mhz, why }) = self.slow {
            wording.say(format!(
                "In {} of {} with the GPU loaded, its clock was about {mhz:.0} MHz; it can reach at least \
                     {top_mhz:.0} MHz.",
                words::number(samples),
                words::count(self.loaded, "sample")
            ));
            if self.longest.len() >= LONG_SPELL {
                let length = words::long_time(self.longest.len());
                let start = words::long_time(self.longest.start.since_zero());
                wording.say(format!("The longest such stretch lasts {length}, from {start} into the log."));
            }
            match why {
                SlowClockReason::Heat { celsius } => {
                    wording.title = Some("Heat holds the GPU's clock down".into());
                    wording
                        .say(format!("The board was at about {celsius:.0} °C then, so it is throttling (inferred)."));
                }
                SlowClockReason::Governor => {
                    wording.title = Some("The GPU's clock lags behind its load".into());
                    wording.say("It does get there at times, so the governor lowers it in each idle spell and raises it late (inferred).");
                }
                SlowClockReason::Capped => {
                    wording.title = Some("The GPU's clock is held down under full load".into());
                    wording.say("The board is not hot then, so a power limit or a change of mode held it (inferred).");
                }
                SlowClockReason::PowerMode => {}
            }
        }
        if self.cores_off > 0 {
            wording.say(format!(
                "{} of {} CPU cores are off throughout, which points to a power mode that may cap the GPU too (inferred).",
                self.cores_off,
                board.samples[0].cores.len()
            ));
        }
        let (count, label) = match self.slow {
            Some(slow) => (slow.samples, "GPU loaded at a low clock"),
            None => (self.loaded, "GPU loaded, cores off"),
        };
        let time = board.extent().unwrap_or_default().len().scaled(fraction(count, board.samples.len()));
        wording.fact(label, "", CountAndTime { count, time });
        let gauge = if self.slow.is_some() { Gauge::GpuClock } else { Gauge::GpuLoad };
        let heat = match self.slow {
            Some(SlowSamples { why: SlowClockReason::Heat { celsius }, .. }) => {
                Some(Mark::on_board(Gauge::Heat, self.longest, &format!("about {celsius:.0} °C")))
            }
            _ => None,
        };
        wording.show(Mark::on_board(gauge, self.longest, label), heat);
        wording
    }

    fn advice(&self) -> Vec<Tip> {
        if let Some(SlowSamples { why: SlowClockReason::Heat { .. }, .. }) = self.slow {
            return vec![Tip::new(
                "Cool the board: check the heat sink, the fan and the airflow. `sudo jetson_clocks --fan` runs the fan at \
                 full speed. If it cannot be cooled, a lower mode of nvpmodel runs more evenly.",
            )];
        }
        vec![Tip::new(
            "List the power modes with `grep '^< POWER_MODEL' /etc/nvpmodel.conf`. Choose MAXN_SUPER, MAXN or else the \
             one with the most watts and cores, with `sudo nvpmodel -m ID`. Then run `sudo jetson_clocks`. The power \
             supply must carry that mode, and a change may need a reboot.",
        )]
    }
}

fn is_loaded(sample: &BoardSample) -> bool {
    sample.gpu_load.is_some_and(|load| load >= LOADED)
}

/// The temperature from which a low clock is put down to heat. `highest_mhz` is the highest clock in the log.
fn hot_from(samples: &[BoardSample], jetson: Option<Jetson>, highest_mhz: f64) -> f64 {
    let is_fast = |sample: &BoardSample| sample.gpu_mhz.is_some_and(|mhz| mhz >= THROTTLED_CLOCK * highest_mhz);
    let heat_when = |fast: bool| {
        mean(
            samples
                .iter()
                .filter(|sample| is_loaded(sample) && is_fast(sample) == fast)
                .filter_map(|sample| sample.celsius),
        )
    };
    let limit = Jetson::hot_celsius(jetson);
    match (heat_when(true), heat_when(false)) {
        (Some(fast), Some(slow)) if slow >= fast + MIN_WARMING => (fast + MIN_WARMING).max(WARM_CELSIUS).min(limit),
        _ => limit,
    }
}
