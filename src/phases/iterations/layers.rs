//! Launches that repeat may be the layers of one pass. A trace of PyTorch's profiler can show that they are.

use super::Iteration;
use crate::base::{Column, Tally, fraction};
use crate::catalog::{CallKind, PROFILER_STEP, is_optimizer_step};
use crate::timeline::{DependencyGraph, HostCallId};
use crate::trace::{FrameKind, Name, OpId, Scope};

/// A pass holds this share of the launches, and at least this many layers.
const HOLDS_MOST: f64 = 0.8;
const MIN_LAYERS: usize = 2;

/// Nothing but their repeating says that a framework's launches are passes of a loop.
pub fn may_be_layers(graph: &DependencyGraph, repeats: &[Iteration]) -> bool {
    if !graph.trace.platform.may_be_python() {
        return false;
    }
    let Some(thread) = repeats.get(repeats.len() / 2).and_then(|middle| middle.thread) else { return false };
    let ops = &graph.trace.ops;
    let updates: Column<Name, bool> = graph.trace.names.iter().map(|(_, text)| is_optimizer_step(text)).collect();
    let ends_a_pass = |call: HostCallId| {
        let is_mark = |op: OpId| ops.kind[op].is_transfer() || updates[ops.name[op]];
        graph.syncs(call) || graph.kind(call) == CallKind::GraphLaunch || graph.host.first_op(call).is_some_and(is_mark)
    };
    let count = repeats.iter().filter(|one| one.thread == Some(thread)).count();
    let ends = graph.host.chain_of(thread).filter(|call| ends_a_pass(*call));
    2 * ends.take(count / 2 + 1).count() < count
}

/// The calls of the outermost module, or the profiler's one step, if the repeats lie inside those.
pub fn passes_around(graph: &DependencyGraph, repeats: &[Iteration]) -> Option<Vec<Iteration>> {
    let trace = graph.trace;
    let host = &graph.host;
    let call = trace.names.find(PROFILER_STEP);
    if trace.scopes.is_empty() && call.is_none() {
        return None;
    }
    let calls = trace.ranges.iter().filter(|range| Some(range.name) == call);
    let calls: Vec<Iteration> = calls.map(|range| Iteration { span: range.span, thread: Some(range.thread) }).collect();
    let holds_the_repeats = |passes: &Vec<Iteration>| {
        let calls = passes.iter().filter_map(|pass| Some(host.during(pass.thread?, pass.span)));
        let launched = calls.map(|calls| host.launched_by(&calls)).sum();
        MIN_LAYERS * passes.len() <= repeats.len() && fraction(launched, trace.ops.len()) >= HOLDS_MOST
    };
    // A loop that reads each result back is a loop, even inside one call.
    let has_results = |passes: &Vec<Iteration>| {
        let inside = passes.iter().filter_map(|pass| Some(host.during(pass.thread?, pass.span))).flatten();
        let ends = inside.filter(|call| graph.syncs(*call) || graph.kind(*call) == CallKind::GraphLaunch).count();
        ends >= repeats.len() - 1
    };
    [outermost_modules(graph), calls].into_iter().find(|passes| holds_the_repeats(passes) && !has_results(passes))
}

/// The calls of the class with the most time, among the modules that no other calls.
fn outermost_modules(graph: &DependencyGraph) -> Vec<Iteration> {
    let stacks = &graph.trace.stacks;
    let class = |scope: &Scope| {
        let own = Some(stacks.innermost(scope.stack)).filter(|frame| frame.kind == FrameKind::Module)?;
        if stacks.frames(scope.stack).skip(1).any(|frame| frame.kind == FrameKind::Module) {
            None
        } else {
            own.function
        }
    };
    let calls: Vec<(Name, Scope)> =
        graph.trace.scopes.iter().filter_map(|scope| Some((class(&scope)?, scope))).collect();
    let times: Tally<Name> = calls.iter().map(|(class, scope)| (*class, scope.span.len())).collect();
    let main = times.ranked().first().map(|(class, _)| *class);
    let own = calls.into_iter().filter(|(class, _)| Some(*class) == main);
    own.map(|(_, scope)| Iteration { span: scope.span, thread: Some(scope.thread) }).collect()
}
