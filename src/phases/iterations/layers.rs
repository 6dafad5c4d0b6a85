//! Launches that repeat may be the layers of one pass. A trace of PyTorch's profiler can show that they are.

use super::Iteration;
use crate::base::{Column, Tally, fraction};
use crate::catalog::{CallKind, PROFILER_STEP, is_optimizer_step};
use crate::timeline::{DependencyGraph, HostCallId};
use crate::trace::{FrameKind, Name, OpId, Scope};

/// Share of all operations that module calls or profiler steps must launch to count as the iterations. A guess.
const MIN_LAUNCH_SHARE: f64 = 0.8;
/// Fewest repeats in each pass, on average, for the repeats to count as its layers. A guess.
const MIN_LAYERS: usize = 2;

/// Whether a framework's repeating launches may be layers and not iterations: there is under one sync, transfer, graph
/// launch or optimizer step for every two repeats.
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
    let count = repeats.iter().filter(|repeat| repeat.thread == Some(thread)).count();
    let ends = graph.host.chain_of(thread).filter(|call| ends_a_pass(*call));
    2 * ends.take(count / 2 + 1).count() < count
}

/// The calls of the outermost module, or else the `ProfilerStep` ranges, if `repeats` repeats are layers in them.
pub fn passes_around(graph: &DependencyGraph, repeats: usize) -> Option<Vec<Iteration>> {
    let DependencyGraph { trace, host, .. } = graph;
    let step_name = trace.names.find(PROFILER_STEP);
    let steps = trace.ranges.iter().filter(|range| Some(range.name) == step_name);
    let steps: Vec<Iteration> = steps.map(|range| Iteration { span: range.span, thread: Some(range.thread) }).collect();
    let calls_of = |pass: &Iteration| Some(host.during(pass.thread?, pass.span));
    let holds_the_repeats = |passes: &Vec<Iteration>| {
        let launched = passes.iter().filter_map(calls_of).map(|calls| host.launched_by(&calls)).sum();
        MIN_LAYERS * passes.len() <= repeats && fraction(launched, trace.ops.len()) >= MIN_LAUNCH_SHARE
    };
    // A loop that reads each result back is a loop, even inside one call.
    let has_results = |passes: &Vec<Iteration>| {
        let inside = passes.iter().filter_map(calls_of).flatten();
        let ends = inside.filter(|call| graph.syncs(*call) || graph.kind(*call) == CallKind::GraphLaunch).count();
        ends + 1 >= repeats
    };
    [outermost_modules(graph), steps].into_iter().find(|passes| holds_the_repeats(passes) && !has_results(passes))
}

/// The calls of the class with the most time, among the modules that no other calls.
fn outermost_modules(graph: &DependencyGraph) -> Vec<Iteration> {
    let stacks = &graph.trace.stacks;
    let class = |scope: &Scope| {
        let frame = stacks.innermost(scope.stack);
        let is_nested = || stacks.frames(scope.stack).skip(1).any(|frame| frame.kind == FrameKind::Module);
        if frame.kind == FrameKind::Module && !is_nested() { frame.function } else { None }
    };
    let calls: Vec<_> = graph.trace.scopes.iter().filter_map(|scope| Some((class(&scope)?, scope))).collect();
    let times: Tally<Name> = calls.iter().map(|(class, scope)| (*class, scope.span.len())).collect();
    let main = times.ranked().first().map(|(class, _)| *class);
    let main_calls = calls.into_iter().filter(|(class, _)| Some(*class) == main);
    main_calls.map(|(_, scope)| Iteration { span: scope.span, thread: Some(scope.thread) }).collect()
}
