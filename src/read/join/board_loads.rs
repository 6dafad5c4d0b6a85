//! NVML's loads beside a Jetson's log of the same run.

use crate::base::{Duration, secs};
use crate::trace::{BoardSample, Builder};

/// A board's log stamps whole seconds, so a load from this near is as good as its own.
const NEAR: Duration = secs(1);

/// The log stands in for NVML's samples, and takes their load where it has none, as on a Thor.
pub fn merge(whole: &mut Builder, log: &mut Builder) {
    if !log.platform.has_jetson_log || whole.platform.has_jetson_log || !log.board.tied {
        return;
    }
    let mut loads: Vec<BoardSample> = std::mem::take(&mut whole.board.samples);
    loads.sort_by_key(|load| load.time);
    for sample in log.board.samples.iter_mut().filter(|sample| sample.gpu_load.is_none()) {
        let next = loads.partition_point(|load| load.time < sample.time);
        let nearest = loads.get(next).or(loads.last()).filter(|load| (load.time - sample.time).abs() <= NEAR);
        sample.gpu_load = nearest.and_then(|load| load.gpu_load);
    }
}
