//! Each prediction is set against the same program built with its cure.

use super::{CallCut, Edit, Fix, MergedEdits, Stuck, TargetStream};
use crate::base::{Duration, Instant, Span, micros, millis};
use crate::catalog::CallKind;
use crate::timeline::built::{NULL_STREAM, Program, end_of, trace_of};
use crate::timeline::{HostCallId, Timeline};
use crate::trace::{OpId, StreamMode, Trace};

fn calls_of(run: &Timeline, kind: CallKind) -> Vec<HostCallId> {
    run.graph.host.calls.ids().filter(|call| run.graph.kind(*call) == kind).collect()
}

fn ops_named(trace: &Trace, name: &str) -> impl Iterator<Item = OpId> {
    trace.ops.ids().filter(move |op| trace.recorded(trace.ops.name[*op]) == name)
}

fn to_a_new_stream(trace: &Trace, name: &str) -> Fix {
    Fix::new([Edit::Move(ops_named(trace, name).map(|op| (op, TargetStream::NewStream(0))).collect())])
}

fn shortening(trace: &Trace, name: &str, work: Duration) -> Fix {
    Fix::new([Edit::Work(ops_named(trace, name).map(|op| (op, work)).collect())])
}

/// One thread that does all that the builder knows, on two GPUs, in a random order.
fn random_program(run: &mut Program, seed: u64) -> &mut Program {
    let mut random = fastrand::Rng::with_seed(seed);
    run.stream(30, 0, StreamMode::Blocking).stream(31, 0, StreamMode::Blocking).stream(40, 1, StreamMode::NonBlocking);
    run.launch(20, "first", micros(50)).record(1, 20).repeat(200, |run| {
        let stream = random.choice([NULL_STREAM, 20, 21, 30, 31, 40]).unwrap();
        let length = micros(random.i64(1..400));
        match random.u8(0..14) {
            0 => run.sync(stream),
            1 => run.sync_device(),
            2 => run.record(1, stream),
            3 => run.wait_for_event(stream, 1),
            4 => run.sync_event(1),
            5 => run.compute(length),
            6 => run.wait("nanosleep", run.now() + length),
            7 => run.graph_nodes(stream, 3, length),
            8 => run.read_back(stream, length),
            _ => run.launch(stream, "kernel", length),
        }
    })
}

#[test]
fn an_empty_fix_gives_back_the_recording() {
    for seed in 0..40 {
        let trace = trace_of(|run| random_program(run, seed));
        let run = Timeline::new(&trace);
        let times = run.schedule_with(&MergedEdits::new(&run.graph, &[&Fix::default()])).unwrap();
        for op in trace.ops.ids() {
            assert_eq!(times.op(op), trace.ops.span[op], "seed {seed}");
        }
        for call in run.graph.host.calls.ids() {
            assert_eq!(times.call(call), run.graph.span(call), "seed {seed}");
        }
    }
}

#[test]
fn without_its_syncs_the_host_works_beside_the_gpu() {
    let trace = trace_of(|run| run.repeat(10, |run| run.compute(millis(1)).launch(20, "kernel", millis(2)).sync(20)));
    let run = Timeline::new(&trace);
    let fix = Fix::cutting(CallCut::WAITS | CallCut::SELF_TIME, calls_of(&run, CallKind::StreamSync));
    let cured = end_of(|run| run.repeat(10, |run| run.compute(millis(1)).launch(20, "kernel", millis(2))));
    assert_eq!(run.end_with(&[&fix]), Ok(cured));
}

#[test]
fn unblocked_streams_run_beside_the_default_stream() {
    let program = |run: &mut Program, mode: StreamMode| {
        run.stream(30, 0, mode)
            .repeat(10, |run| run.launch(30, "work", millis(2)).launch(NULL_STREAM, "stray", millis(1)));
    };
    let mut fenced = Program::new();
    let mut cured = Program::new();
    program(&mut fenced, StreamMode::Blocking);
    program(&mut cured, StreamMode::NonBlocking);
    assert!(fenced.end() > cured.end() + millis(9));
    let trace = fenced.finish();
    assert_eq!(Timeline::new(&trace).end_with(&[&Fix::new([Edit::UnblockStreams])]), Ok(cured.end()));
}

#[test]
fn two_fixes_that_each_move_work_both_count() {
    let program = |run: &mut Program, [a, b, c]: [u32; 3]| {
        run.repeat(5, |run| run.launch(a, "a", millis(1)).launch(b, "b", millis(1)).launch(c, "c", millis(1))).end()
    };
    let mut queued = Program::new();
    program(&mut queued, [20, 20, 20]);
    let trace = queued.finish();
    let run = Timeline::new(&trace);
    let b = to_a_new_stream(&trace, "b");
    let c = to_a_new_stream(&trace, "c");
    assert_eq!(run.end_with(&[&b]), Ok(program(&mut Program::new(), [20, 21, 20])));
    assert_eq!(run.end_with(&[&b, &c]), Ok(program(&mut Program::new(), [20, 21, NULL_STREAM])));
}

#[test]
fn a_stream_that_waits_for_an_event_follows_the_work_before_it() {
    let program = |run: &mut Program, first: Duration| {
        run.launch(20, "first", first).record(1, 20).wait_for_event(21, 1).launch(21, "second", millis(1)).end()
    };
    let mut slow = Program::new();
    program(&mut slow, millis(5));
    let trace = slow.finish();
    let end = Timeline::new(&trace).end_with(&[&shortening(&trace, "first", millis(2))]);
    assert_eq!(end, Ok(program(&mut Program::new(), millis(2))));
}

#[test]
fn host_time_between_graph_replays_can_be_taken_out() {
    let trace = trace_of(|run| run.repeat(10, |run| run.graph(20, millis(2)).sync(20).compute(millis(3))));
    let run = Timeline::new(&trace);
    let fix = Fix::cutting(CallCut::CPU, calls_of(&run, CallKind::GraphLaunch));
    assert_eq!(run.end_with(&[&fix]), Ok(end_of(|run| run.repeat(10, |run| run.graph(20, millis(2)).sync(20)))));
}

#[test]
fn kernels_that_fill_a_gpu_gain_only_from_a_second_gpu() {
    // Two kernels of 10 ms, one after the other. Without the sync they start 12 µs apart.
    let without_sync = |second_stream: u32| {
        let trace = trace_of(|run| {
            run.stream(40, 1, StreamMode::NonBlocking).launch_blocks(20, "full", millis(10), 100_000);
            run.sync(20).launch_blocks(second_stream, "full", millis(10), 100_000)
        });
        let run = Timeline::new(&trace);
        let end = run.end_with(&[&Fix::cutting(CallCut::WAITS, calls_of(&run, CallKind::StreamSync))]);
        end.unwrap() - trace.ops.span.first().unwrap().start
    };
    assert_eq!(without_sync(21), millis(20));
    assert_eq!(without_sync(40), millis(10) + micros(12));
}

#[test]
fn threads_behind_a_mutex_overlap_without_it() {
    let program = |run: &mut Program, is_locked: bool| {
        let mut unlocked = Instant::ZERO;
        for (tid, stream) in [(1, 20), (2, 21)].repeat(10) {
            run.on(tid).wait("pthread_mutex_lock", if is_locked { unlocked } else { Instant::ZERO });
            unlocked = run.launch(stream, "kernel", millis(1)).sync(stream).now();
        }
        run.end()
    };
    let mut locked = Program::new();
    let recorded = program(&mut locked, true);
    let trace = locked.finish();
    let run = Timeline::new(&trace);
    assert_eq!(run.end_with(&[]), Ok(recorded));
    let fix = Fix::cutting(CallCut::LOCK, calls_of(&run, CallKind::Launch));
    assert_eq!(run.end_with(&[&fix]), Ok(program(&mut Program::new(), false)));
}

#[test]
fn work_that_runs_before_the_sync_it_was_launched_after_cannot_be_replayed() {
    let mut skewed = Program::new();
    skewed.compute(millis(1)).launch(20, "first", micros(100)).sync(20).launch(20, "second", micros(100));
    *skewed.trace.ops.span.last_mut().unwrap() = Span::from_nanos(800_000, 900_000);
    let trace = skewed.finish();
    assert_eq!(Timeline::new(&trace).end_with(&[]), Err(Stuck));
}
