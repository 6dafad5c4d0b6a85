//! How the GPUs of a job spend the loop, in words.

use crate::base::{SpanSet, words};
use crate::phases::PhaseView;
use crate::timeline::GpuUsage;

/// With more GPUs than this, only the least and the most busy are named.
const MAX_LISTED: usize = 4;
/// The GPUs are listed one by one if the most and the least busy differ by this share of the loop. A guess.
const NOTABLE_DIFFERENCE: f64 = 0.05;

/// A sentence on how busy each GPU is, since in the mean a busy GPU would hide one that starves.
pub fn each_gpu(phase: &PhaseView) -> Option<String> {
    let share = |gpu: &GpuUsage| words::percent(phase.share(phase.worked_by(gpu)));
    let named = |gpu: &GpuUsage| format!("{} for {}", gpu.name(phase.graph), share(gpu));
    let by_work = |gpu: &&GpuUsage| phase.worked_by(gpu);
    let least = phase.timeline.usage.iter().min_by_key(by_work)?;
    let most = phase.timeline.usage.iter().rev().max_by_key(by_work)?;
    let each = match phase.timeline.usage.len() {
        _ if phase.share(by_work(&most) - by_work(&least)) < NOTABLE_DIFFERENCE => return None,
        ..=MAX_LISTED => words::list(&phase.timeline.usage.iter().map(named).collect::<Vec<_>>(), MAX_LISTED),
        _ => format!("from {} to {}", named(least), named(most)),
    };
    Some(format!("Each GPU worked for a share of the loop: {each}."))
}

/// A sentence that splits the time in collectives into waiting for a late rank and transferring over the network.
pub fn collectives(phase: &PhaseView) -> Option<String> {
    let collectives = &phase.graph.collectives;
    if !collectives.list.iter().any(|collective| collective.is_whole) || collectives.ranks.len() < 2 {
        return None;
    }
    let share = |time: fn(&GpuUsage) -> &SpanSet| words::percent(phase.share(phase.mean_time(time)));
    Some(format!(
        "The mean rank spends {} of the loop just waiting in collectives, and {} just transferring, which counts as \
         work.",
        share(|gpu| &gpu.waiting),
        share(|gpu| &gpu.transferring)
    ))
}
