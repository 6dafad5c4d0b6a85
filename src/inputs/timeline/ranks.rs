//! How the GPUs of a job spend the loop, in words.

use crate::base::{SpanSet, words};
use crate::phases::PhaseView;
use crate::timeline::GpuUsage;

/// With more GPUs than this, only the least and the most busy are named.
const MAX_LISTED: usize = 4;
/// A difference between GPUs is worth a word from this share of the loop. A guess.
const NOTABLE: f64 = 0.05;

/// With several GPUs, one that is busy would hide one that starves.
pub fn each_gpu(phase: &PhaseView) -> Option<String> {
    let share = |load: &GpuUsage| words::percent(phase.share(phase.worked_by(load)));
    let named = |load: &GpuUsage| format!("{} for {}", load.name(phase.graph), share(load));
    let by_work = |load: &&GpuUsage| phase.worked_by(load);
    let least = phase.timeline.usage.iter().min_by_key(by_work)?;
    let most = phase.timeline.usage.iter().rev().max_by_key(by_work)?;
    let each = match phase.timeline.usage.len() {
        _ if phase.share(by_work(&most) - by_work(&least)) < NOTABLE => return None,
        ..=MAX_LISTED => words::list(&phase.timeline.usage.iter().map(named).collect::<Vec<_>>(), MAX_LISTED),
        _ => format!("from {} to {}", named(least), named(most)),
    };
    Some(format!("Each GPU worked for a share of the loop: {each}."))
}

/// Whether it is a rank or the network.
pub fn collectives(phase: &PhaseView) -> Option<String> {
    let collectives = &phase.graph.collectives;
    if !collectives.list.iter().any(|collective| collective.is_whole) || collectives.ranks.len() < 2 {
        return None;
    }
    let share = |time: fn(&GpuUsage) -> &SpanSet| words::percent(phase.share(phase.mean_time(time)));
    Some(format!(
        "The mean rank spends {} of the loop just waiting in collectives, and {} just transferring, which counts as work.",
        share(|load| &load.waiting),
        share(|load| &load.transferring)
    ))
}
