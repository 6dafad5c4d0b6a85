//! What making a fix adds to each run, once.

use crate::base::{Duration, millis, secs};

/// The least and the most seconds that pinning takes for each GB. Measured on a server: 576 MB were pinned in at most
/// 225 ms, and the slowest 64 MB in 28 ms. The least is a guess at half of that.
const PINNING_S_PER_GB: [f64; 2] = [0.2, 0.45];
/// The most iterations that capturing a graph adds: PyTorch's manual warms up for three, and the capture is a fourth.
const MAX_CAPTURE_ITERATIONS: i64 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FixCost {
    /// What the time goes to, such as "compiling".
    pub what: &'static str,
    pub low: Duration,
    pub high: Duration,
}

impl FixCost {
    /// Measured on small GPTs: 3.3 s with Inductor's cache filled, and 19 s without.
    pub const TORCH_COMPILE: Self = Self { what: "compiling", low: secs(3), high: secs(19) };
    /// Measured: 0.39 s for one small function, and 10 s for the training and testing of a small network.
    pub const XLA: Self = Self { what: "compiling", low: millis(400), high: secs(10) };
    /// For 4 to 8 workers. Forking one from a PyTorch process was measured at 17 to 29 ms.
    pub const LOADER_WORKERS: Self = Self { what: "starting workers", low: millis(4 * 17), high: millis(8 * 29) };

    pub fn of_capturing(iteration: Duration) -> Self {
        Self { what: "capturing the graph", low: iteration, high: MAX_CAPTURE_ITERATIONS * iteration }
    }

    /// The cost of pinning buffers of at least `min_bytes` and at most `max_bytes` in all.
    pub fn of_pinning(min_bytes: u64, max_bytes: u64) -> Self {
        let time = |bytes: u64, rate: f64| Duration::from_seconds(bytes as f64 / 1e9 * rate);
        let [fastest, slowest] = PINNING_S_PER_GB;
        Self { what: "pinning", low: time(min_bytes, fastest), high: time(max_bytes, slowest) }
    }
}
