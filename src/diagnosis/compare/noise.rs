//! How far a time may move between two runs with nothing changed.

use crate::base::ORDINARY_START_UP;

/// A change under this share of the time is always noise: no two runs repeat more exactly. A guess.
pub const MIN_NOISE: f64 = 0.01;
/// A loop's noise is at most this share of it where a cause may have made the iterations uneven. A guess.
const MAX_NOISE_BESIDE_A_CAUSE: f64 = 0.1;
/// The share by which the host's work varies. In pairs of recordings, untouched C++ functions differed by 2% and
/// Python's imports by 10 to 20%.
const HOST_NOISE: f64 = 0.15;
/// The host's one-off work varies by this many seconds, however short it is. In pairs of recordings of C++ programs,
/// the time before the first CUDA call differed by up to 0.09 s.
const LEAST_HOST_NOISE_S: f64 = 0.1;
/// The share by which kernels and copies vary that run only once. A guess.
const ONE_OFF_GPU_NOISE: f64 = 0.05;
/// The share by which a start-up varies that is longer than an ordinary one. A guess.
const START_UP_NOISE: f64 = 0.25;
/// Imports take up to this many seconds. Those of the whole Python programs that we recorded took 1 to 8.
pub const LONGEST_IMPORTS_S: f64 = 8.0;

/// How uneven a loop's iterations are in one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unevenness {
    /// The iterations' spread, as a share of their median.
    spread: f64,
    count: usize,
}

impl Unevenness {
    pub fn new(spread_s: f64, median_s: f64, count: usize) -> Self {
        Self { spread: if median_s > 0.0 { spread_s / median_s } else { 0.0 }, count }
    }

    /// Uneven iterations even out over a long loop, which then varies no more than any work of the host's.
    fn of_whole_loop(self) -> f64 {
        self.spread.min(HOST_NOISE.max(self.spread / (self.count.max(1) as f64).sqrt()))
    }
}

/// The noise of a loop that takes `time_s`. `has_reason` says that a cause in the loop is cured or new, or that a
/// count or a kernel changed much.
pub fn of_loop(time_s: f64, runs: [Unevenness; 2], has_reason: bool) -> f64 {
    let [before, after] = runs.map(Unevenness::of_whole_loop);
    // The spread of iterations that a cause made uneven says nothing of how well the run repeats.
    let share = if has_reason { before.min(after).min(MAX_NOISE_BESIDE_A_CAUSE) } else { before.max(after) };
    time_s * share.max(MIN_NOISE)
}

pub fn of_host_work(time_s: f64) -> f64 {
    (HOST_NOISE * time_s).max(LEAST_HOST_NOISE_S)
}

/// The noise of one-off GPU work, in which the GPU works for `busy_s` and waits for the host for `idle_s`.
pub fn of_gpu_work(busy_s: f64, idle_s: f64) -> f64 {
    ONE_OFF_GPU_NOISE * busy_s + of_host_work(idle_s).min(idle_s)
}

pub fn of_start_up(time_s: f64) -> f64 {
    (START_UP_NOISE * time_s).max(ORDINARY_START_UP.seconds())
}

/// The noise of a sum of times that vary apart from each other.
pub fn of_sum(noises_s: impl Iterator<Item = f64>) -> f64 {
    noises_s.fold(0.0, f64::hypot)
}
