use super::{IterationOrigin, Iterations, find_loops};
use crate::base::{median, nanos};
use crate::timeline::Timeline;
use crate::timeline::built::{BEFORE_CALL, LAG, LAUNCH, MS, Run, SYNC, trace_of};
use crate::trace::{Aliases, Trace};

fn request(run: &mut Run) -> &mut Run {
    run.launch(20, "conv", 2 * MS).launch(20, "relu", MS).sync(20)
}

fn only_loop(trace: &Trace) -> Iterations {
    let mut loops = find_loops(&Timeline::new(trace));
    assert_eq!(loops.len(), 1);
    loops.remove(0).iterations
}

fn found(trace: &Trace) -> (IterationOrigin, usize) {
    let iterations = only_loop(trace);
    (iterations.origin, iterations.list.len())
}

#[test]
fn a_repeating_sequence_gives_its_count_and_period() {
    let trace = trace_of(|run| run.launch(21, "set up", 5 * MS).repeat(30, request));
    assert_eq!(found(&trace), (IterationOrigin::Sequence, 30));
    let period = median(only_loop(&trace).lengths());
    assert_eq!(period, nanos(2 * BEFORE_CALL + LAUNCH + 2 * LAG + 3 * MS + SYNC));
}

#[test]
fn a_sequence_of_uneven_requests_is_cut_at_its_syncs() {
    let mut layers = [10, 11, 10, 9, 10, 10, 11].into_iter().cycle();
    let mut extra = fastrand::Rng::with_seed(1);
    let trace = trace_of(|run| {
        run.repeat(30, |run| {
            run.repeat(layers.next().unwrap() + extra.usize(0..2), |run| run.launch(20, "layer", MS)).sync(20)
        })
    });
    assert_eq!(found(&trace), (IterationOrigin::Sequence, 30));
}

#[test]
fn the_range_that_holds_the_launches_is_chosen() {
    let trace =
        trace_of(|run| run.repeat(10, |run| run.range("load", |run| run.compute(9 * MS)).range("infer", request)));
    assert_eq!(found(&trace), (IterationOrigin::Nvtx(trace.names.find("infer").unwrap()), 10));
}

#[test]
fn numbered_ranges_are_one_family_even_when_their_names_are_hidden() {
    let mut run = Run::new();
    for frame in 0..12 {
        run.range(&format!("frame {frame}"), |run| run.repeat(3, request));
    }
    let mut trace = run.trace();
    Aliases::default().apply(&mut trace);
    assert_eq!(found(&trace), (IterationOrigin::Nvtx(trace.names.find("frame 0").unwrap()), 12));
}

#[test]
fn markers_count_singly_or_in_pairs() {
    let mark = |run: &mut Run| {
        run.launch(20, "mark", 0);
    };
    for (is_paired, iterations) in [(false, 9), (true, 10)] {
        let mut run = Run::new();
        for _ in 0..10 {
            mark(&mut run);
            request(&mut run);
            if is_paired {
                mark(&mut run);
            }
        }
        let mut trace = run.trace();
        let marker = trace.names.find("mark").unwrap();
        trace.markers.push(marker);
        assert_eq!(found(&trace), (IterationOrigin::Marker(marker), iterations));
    }
}

#[test]
fn work_that_never_repeats_has_none() {
    let mut run = Run::new();
    for kernel in 0..30 {
        run.launch(20, &format!("k{kernel}"), MS);
    }
    assert!(find_loops(&Timeline::new(&run.trace())).is_empty());
}
