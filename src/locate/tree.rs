//! Merges stack times into one call tree.

use super::stack_times::StackTime;
use crate::base::{Duration, Tally};
use crate::trace::{Frame, StackId, Stacks};
use rustc_hash::FxHashMap;

/// A branch with less than the total time divided by this is not shown.
const SMALL_BRANCH_DIVISOR: i64 = 50;
/// A callee with this share of a branch's time is shown as part of that branch, and not as a new one.
const NEARLY_ALL: f64 = 0.95;
/// The tree is shown to this many levels of branches.
const MAX_DEPTH: usize = 20;

/// Frames that call each other in a row, the outermost first, and the branches under the last.
pub struct Branch {
    pub frames: Vec<Frame>,
    pub time: Duration,
    pub branches: Vec<Branch>,
}

/// Returns the outermost branches of the call tree, the costliest first.
pub fn tree(stacks: &Stacks, stack_times: &[StackTime]) -> Vec<Branch> {
    let mut times = Tally::default();

    for stack_time in stack_times {
        for stack in stack_time.stack.into_iter().flat_map(|stack| stacks.outwards(stack)) {
            times.add(stack, stack_time.time);
        }
    }
    let total: Duration = stack_times.iter().map(|stack_time| stack_time.time).sum();
    let mut callees = Callees::default();
    for (stack, sum) in times.ranked().into_iter().filter(|(_, sum)| sum.time >= total / SMALL_BRANCH_DIVISOR) {
        callees.entry(stacks.caller(stack)).or_default().push((stack, sum.time));
    }
    branches(stacks, &callees, None, MAX_DEPTH)
}

/// For each stack, the stacks that it calls and their times, the most time first. The key `None` gives the roots.
type Callees = FxHashMap<Option<StackId>, Vec<(StackId, Duration)>>;

fn branches(stacks: &Stacks, callees: &Callees, caller: Option<StackId>, depth: usize) -> Vec<Branch> {
    let called_by = |caller: Option<StackId>| callees.get(&caller).map_or(&[][..], Vec::as_slice);
    let branch = |&(mut last, time): &(StackId, Duration)| {
        let mut frames = vec![stacks.innermost(last)];
        while let Some(&(next, _)) = called_by(Some(last)).first().filter(|(_, part)| *part >= time.scaled(NEARLY_ALL))
        {
            frames.push(stacks.innermost(next));
            last = next;
        }
        Branch { frames, time, branches: branches(stacks, callees, Some(last), depth - 1) }
    };
    if depth == 0 { Vec::new() } else { called_by(caller).iter().map(branch).collect() }
}
