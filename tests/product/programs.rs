//! Constructed programs, each with a fault and cured. The difference between the two is the known saving.

use crate::built::{LAUNCH, MS, Run, US};

pub const REQUESTS: i64 = 60;

fn infer(run: &mut Run, stream: i64, length: i64) -> &mut Run {
    (0..8).fold(run, |run, layer| run.launch(stream, &format!("layer{}", layer % 3), length / 8)).sync(stream)
}

/// One thread that does `before` ahead of each request of 2 ms.
pub fn serve(before: impl Fn(&mut Run, i64) -> &mut Run) -> Run {
    let mut run = Run::new();
    (0..REQUESTS).for_each(|request| _ = infer(before(&mut run, request), 20, 2 * MS));
    run
}

pub fn healthy() -> Run {
    serve(|run, _| run)
}

pub fn preprocessing(length: i64) -> Run {
    serve(|run, _| run.range("decode", |run| run.compute(length)))
}

/// A frame comes every 10 ms.
pub fn camera() -> Run {
    serve(|run, request| if request == 0 { run } else { run.wait("recvmsg", (1 + 10 * request) * MS) })
}

pub fn from_an_egl_stream() -> Run {
    serve(|run, request| {
        let wait = (1 + 10 * request) * MS - run.now();
        if request == 0 { run } else { run.call("cuEGLStreamConsumerAcquireFrame", wait) }
    })
}

/// Threads that each hold a lock, and wait for it in `call`, around a whole request.
pub fn behind_a_lock(threads: i64, call: Option<&str>) -> Run {
    let mut run = Run::new();
    let mut released = 0;
    for turn in 0..REQUESTS {
        run.on(501 + turn % threads);
        call.into_iter().for_each(|call| _ = run.wait(call, released + 20 * US));
        released = infer(&mut run, 20 + turn % threads, 2 * MS + turn % 7 * 100 * US).now();
    }
    run
}

pub fn stepwise(syncs: bool) -> Run {
    let mut run = Run::new();
    for _ in 0..200 {
        run.compute(300 * US).launch(20, "step", 400 * US);
        if syncs {
            run.sync(20);
        }
    }
    run.sync(20).clone()
}

/// Uploads 24 MB for each request, which an A100's link moves in 1 ms from pinned memory.
pub fn uploading(pageable: bool) -> Run {
    serve(|run, _| run.upload(20, 24_000_000, if pageable { 5 * MS } else { MS }, pageable))
}

pub fn allocating() -> Run {
    serve(|run, _| run.call("cudaFree", 600 * US).call("cudaMalloc", 400 * US))
}

pub fn beside_a_blocker(blocks: bool) -> Run {
    blocked_during(|request| blocks && request % 4 == 2, 12 * MS)
}

/// A second thread pins memory during some requests, whose first launch waits for it.
pub fn blocked_during(chosen: impl Fn(i64) -> bool, length: i64) -> Run {
    let mut run = Run::new();
    for request in 0..REQUESTS {
        let now = run.now();
        let stall = if chosen(request) { length } else { 0 };
        if stall > 0 {
            run.on(502).wait("nanosleep", now - 50 * US).call("cudaHostAlloc", stall).on(501);
        }
        infer(run.slow_launch(20, "first", 100 * US, stall.max(LAUNCH)), 20, 2 * MS);
    }
    run
}

/// A DLA engine of 8 ms and a GPU engine of 6 ms on one thread.
pub fn two_engines(waits_between: bool) -> Run {
    let mut run = Run::new();
    run.capability = (8, 7);
    for _ in 0..20 {
        run.launch(20, "reformat", 20 * US).dla(20, 8 * MS).launch(20, "reformat", 20 * US);
        if waits_between {
            run.sync(20);
        }
        infer(&mut run, 21, 6 * MS).sync(20);
    }
    run
}

pub fn debugging(blocks: bool) -> Run {
    let mut run = Run::new();
    for layer in 0..400 {
        let run = run.compute(50 * US);
        let name = format!("layer{}", layer % 4);
        if blocks {
            run.blocking_launch(20, &name, 100 * US)
        } else {
            run.launch(20, &name, 100 * US)
        };
    }
    run.sync(20).clone()
}

/// 40 ms of host time lead into a load in each request but the first.
pub fn compiling() -> Run {
    serve(|run, request| if request == 0 { run } else { run.compute(40 * MS).call("cuModuleLoadData", 200 * US) })
}

/// Each request but the first times six candidates at a size of its own, each after a warm-up.
pub fn autotuning() -> Run {
    serve(|run, request| {
        for candidate in (0..6).filter(|_| request > 0) {
            let name = format!("conv_{request}_{candidate}");
            run.launch(20, &name, MS)
                .call("cudaEventRecord", US)
                .launch(20, &name, MS)
                .call("cudaEventRecord", US)
                .sync(20);
        }
        run
    })
}

/// 100 KB go up in this many pieces for each request.
pub fn in_pieces(pieces: i64) -> Run {
    serve(|run, _| {
        (0..pieces).fold(run, |run, _| run.compute(20 * US).upload(20, 100_000 / pieces, 2 * US, false).sync(20))
    })
}

/// Each request's input goes up on the compute stream, or on another while the request before runs.
pub fn prefetching(is_ahead: bool) -> Run {
    serve(|run, _| run.upload(if is_ahead { 21 } else { 20 }, 24_000_000, MS, false))
}

pub fn reading_results(is_behind: bool) -> Run {
    serve(|run, _| run.download(if is_behind { 21 } else { 20 }, 24_000_000, MS, false))
}

/// Between two stages, 8 MB go to the host and back.
pub fn two_stages(via_host: bool) -> Run {
    serve(|run, _| {
        run.launch(20, "backbone", MS);
        if via_host {
            run.download(20, 8_000_000, 2 * MS, true).compute(MS).upload(20, 8_000_000, MS, true)
        } else {
            run
        }
    })
}

pub fn asking() -> Run {
    serve(|run, _| run.call("cudaMemGetInfo", MS))
}

/// Six threads that launch as fast as they can.
pub fn contending() -> Run {
    let mut run = Run::new();
    (0..100).for_each(|_| _ = run.launch(20, "tiny", US));
    // From here on, the driver serves six threads in turn.
    let start = run.now();
    for turn in 0..3000 {
        let waited = (start - run.on(501 + turn % 6).now()).max(0);
        let in_call = start + (turn + 1) * 7 * US - run.compute(waited).now() - US;
        run.slow_launch(20 + turn % 6, "tiny", US, in_call);
    }
    run
}

/// Each constructed fault: its code, the run, and the cured run.
pub fn faults() -> Vec<(&'static str, Run, Run)> {
    let locked = |threads, call| ("app-lock", behind_a_lock(threads, Some(call)), behind_a_lock(threads, None));
    vec![
        ("host-bound", preprocessing(5 * MS), healthy()),
        ("input-wait", camera(), healthy()),
        ("over-sync", stepwise(true), stepwise(false)),
        ("pageable-copy", uploading(true), uploading(false)),
        ("allocation-churn", allocating(), healthy()),
        ("driver-lock", beside_a_blocker(true), beside_a_blocker(false)),
        ("dla-serialized", two_engines(true), two_engines(false)),
        ("blocking-launch", debugging(true), debugging(false)),
        ("recompile", compiling(), healthy()),
        ("recompile", autotuning(), healthy()),
        ("small-copies", in_pieces(100), in_pieces(1)),
        ("serial-copy", prefetching(false), prefetching(true)),
        ("serial-copy", reading_results(false), reading_results(true)),
        ("round-trip", two_stages(true), two_stages(false)),
        ("slow-call", asking(), healthy()),
        ("allocation-churn", serve(|run, _| run.call("cudaGraphicsEGLRegisterImage", MS)), healthy()),
        ("input-wait", from_an_egl_stream(), healthy()),
        locked(2, "pthread_mutex_lock"),
        locked(3, "sem_wait"),
        locked(2, "pthread_cond_wait"),
        locked(6, "futex"),
    ]
}
