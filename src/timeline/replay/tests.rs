//! Each prediction is set against the same program built with its cure.

use super::{CallCut, Edit, Fix, MergedEdits, Stuck, TargetStream};
use crate::base::{Duration, Instant, millis, nanos};
use crate::catalog::CallKind;
use crate::timeline::built::{BEFORE_CALL, LAUNCH, MS, Mode, Run, US, end_of, trace_of};
use crate::timeline::{Delay, HostCallId, Timeline};
use crate::trace::{OpId, Trace};

const NULL_STREAM: i64 = 7;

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
fn random_program(run: &mut Run, seed: u64) -> &mut Run {
    let mut random = fastrand::Rng::with_seed(seed);
    run.stream(NULL_STREAM, 0, Mode::Null);
    run.stream(30, 0, Mode::Blocking).stream(31, 0, Mode::Blocking).stream(40, 1, Mode::NonBlocking);
    run.launch(20, "first", 50 * US).record(1, 20).repeat(200, |run| {
        let stream = random.choice([NULL_STREAM, 20, 21, 30, 31, 40]).unwrap();
        let length = random.i64(1..400) * US;
        match random.u8(0..14) {
            0 => run.sync(stream),
            1 => run.sync_device(),
            2 => run.record(1, stream),
            3 => run.wait_for_event(stream, 1),
            4 => run.sync_event(1),
            5 => run.compute(length),
            6 => run.wait("nanosleep", run.now() + length),
            7 => run.graph_nodes(stream, 3, length),
            8 => run.download(stream, 4, length, true),
            _ => run.launch(stream, "kernel", length),
        }
    })
}

impl Timeline<'_> {
    /// When the last operation would end with these fixes.
    fn end_with(&self, fixes: &[&Fix]) -> Result<Instant, Stuck> {
        Ok(self.work_with(fixes, &[])?[0].unwrap().end)
    }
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
    let trace = trace_of(|run| run.repeat(10, |run| run.compute(MS).launch(20, "kernel", 2 * MS).sync(20)));
    let run = Timeline::new(&trace);
    let fix = Fix::cutting(CallCut::WAITS | CallCut::SELF_TIME, calls_of(&run, CallKind::StreamSync));
    let cured = end_of(|run| run.repeat(10, |run| run.compute(MS).launch(20, "kernel", 2 * MS).compute(BEFORE_CALL)));
    assert_eq!(run.end_with(&[&fix]), Ok(cured));
}

#[test]
fn unblocked_streams_run_beside_the_default_stream() {
    fn program(run: &mut Run, mode: Mode) -> &mut Run {
        run.stream(NULL_STREAM, 0, Mode::Null).stream(30, 0, mode);
        run.repeat(10, |run| run.launch(30, "work", 2 * MS).launch(NULL_STREAM, "stray", MS))
    }
    let cured = end_of(|run| program(run, Mode::NonBlocking));
    assert!(end_of(|run| program(run, Mode::Blocking)) > cured + millis(9));
    let trace = trace_of(|run| program(run, Mode::Blocking));
    assert_eq!(Timeline::new(&trace).end_with(&[&Fix::new([Edit::UnblockStreams])]), Ok(cured));
}

#[test]
fn two_fixes_that_each_move_work_both_count() {
    fn program(run: &mut Run, [a, b, c]: [i64; 3]) -> &mut Run {
        run.repeat(5, |run| run.launch(a, "a", MS).launch(b, "b", MS).launch(c, "c", MS))
    }
    let trace = trace_of(|run| program(run, [20, 20, 20]));
    let run = Timeline::new(&trace);
    let b = to_a_new_stream(&trace, "b");
    let c = to_a_new_stream(&trace, "c");
    assert_eq!(run.end_with(&[&b]), Ok(end_of(|run| program(run, [20, 21, 20]))));
    assert_eq!(run.end_with(&[&b, &c]), Ok(end_of(|run| program(run, [20, 21, 22]))));
}

#[test]
fn a_stream_that_waits_for_an_event_follows_the_work_before_it() {
    fn program(run: &mut Run, first: i64) -> &mut Run {
        run.launch(20, "first", first).record(1, 20).wait_for_event(21, 1).launch(21, "second", MS)
    }
    let trace = trace_of(|run| program(run, 5 * MS));
    let end = Timeline::new(&trace).end_with(&[&shortening(&trace, "first", millis(2))]);
    assert_eq!(end, Ok(end_of(|run| program(run, 2 * MS))));
}

#[test]
fn host_time_between_graph_replays_can_be_taken_out() {
    let trace = trace_of(|run| run.repeat(10, |run| run.graph(20, 2 * MS).sync(20).compute(3 * MS)));
    let run = Timeline::new(&trace);
    let fix = Fix::cutting(CallCut::CPU, calls_of(&run, CallKind::GraphLaunch));
    // The cut takes all host code between a sync and the next launch.
    let cured = end_of(|run| run.repeat(10, |run| run.graph(20, 2 * MS).sync(20).compute(-BEFORE_CALL)));
    assert_eq!(run.end_with(&[&fix]), Ok(cured));
}

#[test]
fn of_two_limits_on_one_delay_the_shorter_counts() {
    let trace = trace_of(|run| run.launch(20, "a", MS).compute(9 * MS).launch(20, "b", MS));
    let run = Timeline::new(&trace);
    let gap = Delay::Gap(calls_of(&run, CallKind::Launch)[1]);
    let [short, long] = [2, 5].map(|length| Fix::new([Edit::Limit(vec![(gap, millis(length))])]));
    let cured = end_of(|run| run.launch(20, "a", MS).compute(2 * MS - BEFORE_CALL).launch(20, "b", MS));
    assert_eq!([run.end_with(&[&short, &long]), run.end_with(&[&long, &short])], [Ok(cured); 2]);
}

#[test]
fn kernels_that_fill_a_gpu_gain_only_from_a_second_gpu() {
    // Two kernels of 10 ms, one after the other. A sync that does not wait costs what a launch does.
    let without_sync = |second_stream: i64| {
        let trace = trace_of(|run| {
            run.grid = (100_000, 32);
            run.stream(40, 1, Mode::NonBlocking).launch(20, "full", 10 * MS);
            run.sync(20).launch(second_stream, "full", 10 * MS)
        });
        let run = Timeline::new(&trace);
        let end = run.end_with(&[&Fix::cutting(CallCut::WAITS, calls_of(&run, CallKind::StreamSync))]);
        end.unwrap() - trace.ops.span.first().unwrap().start
    };
    assert_eq!(without_sync(21), millis(20));
    assert_eq!(without_sync(40), millis(10) + nanos(2 * (BEFORE_CALL + LAUNCH)));
}

#[test]
fn threads_behind_a_mutex_overlap_without_it() {
    let program = |run: &mut Run, is_locked: bool| {
        let mut unlocked = 0;
        for (tid, stream) in [(1, 20), (2, 21)].repeat(10) {
            run.on(tid).wait("pthread_mutex_lock", if is_locked { unlocked } else { 0 });
            unlocked = run.launch(stream, "kernel", MS).sync(stream).now();
        }
        Instant::from_nanos(run.end())
    };
    let mut locked = Run::new();
    let recorded = program(&mut locked, true);
    let trace = locked.trace();
    let run = Timeline::new(&trace);
    assert_eq!(run.end_with(&[]), Ok(recorded));
    let fix = Fix::cutting(CallCut::LOCK, calls_of(&run, CallKind::Launch));
    assert_eq!(run.end_with(&[&fix]), Ok(program(&mut Run::new(), false)));
}

#[test]
fn work_that_runs_before_the_sync_it_was_launched_after_cannot_be_replayed() {
    let mut skewed = Run::new();
    skewed.compute(MS).launch(20, "first", 100 * US).sync(20).launch(20, "second", 100 * US);
    let second = skewed.kernels.last_mut().unwrap();
    second.start = 1800 * US;
    second.end = 1900 * US;
    let trace = skewed.trace();
    assert_eq!(Timeline::new(&trace).end_with(&[]), Err(Stuck));
}
