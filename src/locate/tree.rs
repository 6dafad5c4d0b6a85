//! The stacks of some hits as one tree.

use super::stack_times::StackTime;
use crate::base::{Duration, Tally};
use crate::trace::{Frame, StackId, Stacks};
use rustc_hash::FxHashMap;

/// A branch with less than one part in this many of the time is left out.
const SMALLEST_BRANCH: i64 = 50;
/// One with this share of its parent's time only continues that.
const NEARLY_ALL: f64 = 0.95;
const DEEPEST: usize = 20;

/// Frames that call each other in a row, the outermost first, and the branches under the last.
pub struct Branch {
    pub frames: Vec<Frame>,
    pub time: Duration,
    pub branches: Vec<Branch>,
}

/// The costliest branch first.
pub fn tree(stacks: &Stacks, hits: &[StackTime]) -> Vec<Branch> {
    let mut times = Tally::default();

    for found in hits {
        for stack in found.stack.into_iter().flat_map(|stack| stacks.outwards(stack)) {
            times.add(stack, found.time);
        }
    }
    let total: Duration = hits.iter().map(|found| found.time).sum();
    let mut callees = Callees::default();
    for (stack, sum) in times.ranked().into_iter().filter(|(_, sum)| sum.time >= total / SMALLEST_BRANCH) {
        callees.entry(stacks.caller(stack)).or_default().push((stack, sum.time));
    }
    branches(stacks, &callees, None, DEEPEST)
}

type Callees = FxHashMap<Option<StackId>, Vec<(StackId, Duration)>>;

fn branches(stacks: &Stacks, callees: &Callees, caller: Option<StackId>, depth: usize) -> Vec<Branch> {
    let of = |caller: Option<StackId>| callees.get(&caller).map_or(&[][..], Vec::as_slice);
    let branch = |&(mut last, time): &(StackId, Duration)| {
        let mut frames = vec![stacks.innermost(last)];
        while let Some(&(next, _)) = of(Some(last)).first().filter(|(_, own)| *own >= time.scaled(NEARLY_ALL)) {
            frames.push(stacks.innermost(next));
            last = next;
        }
        Branch { frames, time, branches: branches(stacks, callees, Some(last), depth - 1) }
    };
    if depth == 0 { Vec::new() } else { of(caller).iter().map(branch).collect() }
}
