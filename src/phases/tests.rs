use super::{PhaseKind, PhaseTree, PhaseView};
use crate::base::{Duration, Instant, Span, SpanSet, millis, nanos, secs};
use crate::timeline::Timeline;
use crate::timeline::built::{BEFORE_CALL, MS, Run, START, trace_of};
use crate::trace::Trace;

fn serve(run: &mut Run, requests: usize) -> &mut Run {
    run.repeat(requests, |run| run.launch(20, "layer", MS).sync(20))
}

/// Finds the phases of a trace, and hands its loop to `check`.
fn with_loop<T>(trace: &Trace, check: impl FnOnce(PhaseView) -> T) -> T {
    let timeline = Timeline::new(trace);
    check(PhaseTree::new(&timeline, trace.extent().unwrap()).main_loop(&timeline))
}

fn first_uses(phase: PhaseView<'_>) -> Vec<&str> {
    phase.tree.start_up.first_uses.iter().map(|event| phase.graph.call_name(event.call)).collect()
}

#[test]
fn a_slow_call_before_the_first_kernel_is_start_up() {
    with_loop(&trace_of(|run| serve(run.call("cudaStreamCreate", 2000 * MS), 50)), |phase| {
        assert_eq!(first_uses(phase), ["cudaStreamCreate"]);
        let first_launch = nanos(START + 2 * BEFORE_CALL) + secs(2);
        assert_eq!(phase.extent().start.since_zero(), first_launch);
        assert_eq!((phase.calls().count(), phase.ops().count()), (100, 50));
        let set_up = phase.tree.listed(phase.timeline).filter(|phase| phase.kind() == PhaseKind::SetUp);
        assert_eq!(set_up.map(|phase| phase.time()).sum::<Duration>(), phase.extent().start - phase.tree.extent.start);
    });
}

#[test]
fn loads_between_the_first_kernels_are_a_warm_up() {
    let mut built = Run::new();
    for kernel in ["a", "b", "c"] {
        built.launch(20, kernel, MS).call("cuModuleLoadData", 200 * MS);
    }
    let warm = Instant::from_nanos(built.now());
    serve(&mut built, 50);
    with_loop(&built.trace(), |phase| assert_eq!((first_uses(phase).len(), phase.extent().start), (3, warm)));
}

#[test]
fn a_slow_call_that_keeps_coming_back_is_part_of_the_loop() {
    let trace = trace_of(|run| run.repeat(20, |run| serve(run, 1).call("cudaMalloc", 150 * MS)));
    with_loop(&trace, |phase| {
        assert_eq!(first_uses(phase), [""; 0]);
        assert_eq!(phase.extent().end, trace.ops.span.last().unwrap().end);
    });
}

#[test]
fn a_check_of_the_results_after_the_loop_is_left_out_and_a_late_stall_is_not() {
    let overrun = |last_kernel: &str| {
        let mut built = Run::new();
        let loop_end = Instant::from_nanos(serve(&mut built, 100).end());
        built.compute(1000 * MS).launch(20, last_kernel, MS).sync(20);
        with_loop(&built.trace(), |phase| phase.extent().end - loop_end)
    };
    assert_eq!(overrun("compare"), millis(0));
    assert!(overrun("layer") > secs(1));
}

#[test]
fn a_phase_of_several_spans_holds_only_what_lies_in_them() {
    // Each of three rounds is ten launches and their syncs, and then a pause.
    let mut built = Run::new();
    let mut rounds = Vec::new();
    for _ in 0..3 {
        let start = built.now() + BEFORE_CALL;
        rounds.push(Span::from_nanos(start, serve(&mut built, 10).now()));
        built.compute(50 * MS);
    }
    let trace = built.trace();
    let timeline = Timeline::new(&trace);
    let mut tree = PhaseTree::new(&timeline, trace.extent().unwrap());
    tree.focus_on(&timeline, &SpanSet::from_iter([rounds[0], rounds[2]]));
    let phase = tree.steady(&timeline);
    assert_eq!((phase.calls().count(), phase.ops().count()), (40, 20));
    assert_eq!((phase.calls_by_start().count(), phase.ops_by_start().count()), (40, 20));
    assert_eq!((phase.worked(), phase.kernels.total()), (millis(20), millis(20)));
    assert_eq!(phase.time(), rounds[0].len() + rounds[2].len());
    assert_eq!(phase.clip([trace.extent().unwrap()]).spans(), [rounds[0], rounds[2]]);
    assert!(!phase.contains(rounds[1].middle()));
}
