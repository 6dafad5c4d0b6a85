use crate::base::{millis, secs};
use crate::inputs::Analysis;
use crate::timeline::built::{Program, trace_of};

fn serve(run: &mut Program, requests: usize) -> &mut Program {
    run.repeat(requests, |run| run.launch(20, "layer", millis(1)).sync(20))
}

fn first_uses(run: &Analysis) -> Vec<String> {
    run.phases.first_uses.iter().map(|event| run.graph.call_name(event.call).to_owned()).collect()
}

#[test]
fn a_slow_call_before_the_first_kernel_is_start_up() {
    let trace = trace_of(|run| serve(run.call("cudaStreamCreate", secs(2)), 50));
    let run = Analysis::new(&trace).unwrap();
    assert_eq!(first_uses(&run), ["cudaStreamCreate"]);
    assert_eq!(run.phases.window.start.since_zero(), secs(2));
    assert_eq!(run.phases.steady_calls().count(), 100);
}

#[test]
fn loads_between_the_first_kernels_are_a_warm_up() {
    let mut built = Program::new();
    for kernel in ["a", "b", "c"] {
        built.launch(20, kernel, millis(1)).call("cuModuleLoadData", millis(200));
    }
    let warm = built.now();
    serve(&mut built, 50);
    let trace = built.finish();
    let run = Analysis::new(&trace).unwrap();
    assert_eq!((first_uses(&run).len(), run.phases.window.start), (3, warm));
}

#[test]
fn a_slow_call_that_keeps_coming_back_is_part_of_the_loop() {
    let trace = trace_of(|run| run.repeat(20, |run| serve(run, 1).call("cudaMalloc", millis(150))));
    let run = Analysis::new(&trace).unwrap();
    assert_eq!(first_uses(&run), [""; 0]);
    assert_eq!(run.phases.window.end, trace.ops.span.last().unwrap().end);
}

#[test]
fn a_check_of_the_results_after_the_loop_is_left_out_and_a_late_stall_is_not() {
    let window_end = |last_kernel: &str| {
        let mut built = Program::new();
        let loop_end = serve(&mut built, 100).end();
        built.compute(secs(1)).launch(20, last_kernel, millis(1));
        let trace = built.finish();
        Analysis::new(&trace).unwrap().phases.window.end - loop_end
    };
    assert_eq!(window_end("compare"), millis(0));
    assert!(window_end("layer") > secs(1));
}
