//! NVML's loads beside a Jetson's log of the same run.

use crate::base::{Duration, secs};
use crate::trace::{BoardSample, Builder};

/// A line of the log takes NVML's GPU load only from a sample this close, since tegrastats stamps whole seconds.
const MAX_SAMPLE_DISTANCE: Duration = secs(1);

/// Replaces NVML's samples with the Jetson's log. Lines with no GPU load, as on a Thor, take it from those samples.
pub fn merge(joined: &mut Builder, log: &mut Builder) {
    if !log.platform.has_jetson_log || joined.platform.has_jetson_log || !log.board.tied {
        return;
    }
    let mut loads: Vec<BoardSample> = std::mem::take(&mut joined.board.samples);
    loads.sort_by_key(|load| load.time);
    for sample in log.board.samples.iter_mut().filter(|sample| sample.gpu_load.is_none()) {
        let next = loads.partition_point(|load| load.time < sample.time);
        let nearest =
            loads.get(next).or(loads.last()).filter(|load| (load.time - sample.time).abs() <= MAX_SAMPLE_DISTANCE);
        sample.gpu_load = nearest.and_then(|load| load.gpu_load);
    }
}
