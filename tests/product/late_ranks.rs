//! Which rank is late and why, or whether it is the network. Each saving is set against the same job with no fault.

use crate::built::{MS, US};
use crate::built_job::*;
use crate::support::*;
use fastrand::Rng;
use serde_json::Value;

/// Has `rank` compute on its host for `length` if `is_late`.
fn dawdle(rank: &mut Rank, is_late: bool, length: i64) {
    if is_late {
        rank.range("app.py(9): log_images", |run| run.compute(length));
    }
}

/// A program, by whether it has its fault, and what the finding must say.
type Case = (fn(bool) -> Job, &'static [&'static str]);

fn slow_host(is_faulty: bool) -> Job {
    data_parallel(4, |rank, _| dawdle(rank, is_faulty && rank.number == 3, 6 * MS))
}

fn slow_input(is_faulty: bool) -> Job {
    data_parallel(3, |rank, _| {
        if is_faulty && rank.number == 0 {
            let until = rank.now() + 5 * MS;
            rank.range("<built-in function sleep>", |run| run.wait("nanosleep", until));
        }
    })
}

fn slow_gpu(is_faulty: bool) -> Job {
    Job::new(4, |rank, _| rank.layers(if is_faulty && rank.number == 1 { 6 * MS } else { 4 * MS }).reduce())
}

fn slow_node(is_faulty: bool) -> Job {
    Job::new(4, |rank, _| rank.layers(if is_faulty && rank.number >= 2 { 6 * MS } else { 4 * MS }).reduce())
}

fn more_work(is_faulty: bool) -> Job {
    data_parallel(4, |rank, _| {
        if is_faulty && rank.number == 2 {
            rank.launch(COMPUTE, "metrics", 3 * MS);
        }
    })
}

fn checkpoints(is_faulty: bool) -> Job {
    data_parallel(4, |rank, step| dawdle(rank, is_faulty && rank.number == 0 && step % 4 == 3, 30 * MS))
}

fn in_turn(is_faulty: bool) -> Job {
    data_parallel(4, |rank, step| dawdle(rank, is_faulty && step > 0 && step % 4 == rank.number, 6 * MS))
}

/// The late rank's partner waits for it in their pair, and is then just as late for the others.
fn in_pairs(is_faulty: bool) -> Job {
    data_parallel(6, |rank, _| {
        dawdle(rank, is_faulty && rank.number == 4, 6 * MS);
        let pair = 1 + rank.number / 2;
        rank.layers(2 * MS).meet(COMPUTE, ALL_REDUCE, pair, 100 * US);
    })
}

/// Gradients are reduced in buckets on a stream of their own, beside the backward pass.
fn buckets(length: impl Fn(usize) -> i64, transfer: i64) -> Job {
    Job::new(4, |rank, _| {
        for _ in 0..3 {
            rank.layers(length(rank.number)).wait_for(SIDE, COMPUTE);
            rank.meet(SIDE, ALL_REDUCE, 0, transfer);
        }
        rank.layers(length(rank.number)).wait_for(COMPUTE, SIDE).launch(COMPUTE, "update", 100 * US).sync(COMPUTE);
    })
}

fn overlapped(is_faulty: bool) -> Job {
    buckets(|rank| if is_faulty && rank == 2 { 4 * MS } else { 2 * MS }, 1500 * US)
}

/// Each stage receives from the one before, and sends to the one after.
fn pipeline(is_faulty: bool) -> Job {
    Job::new(3, |rank, _| {
        let stage = rank.number;
        if stage > 0 {
            rank.meet(COMPUTE, SEND_RECEIVE, stage, 100 * US);
        }
        rank.layers(if is_faulty && stage == 1 { 7 * MS } else { 4 * MS });
        if stage < 2 {
            rank.meet(COMPUTE, SEND_RECEIVE, stage + 1, 60 * US);
        }
        rank.sync(COMPUTE);
    })
}

/// Four micro-batches go forward through four stages, and then back.
fn forward_and_back(is_faulty: bool) -> Job {
    Job::new(4, |rank, _| {
        let stage = rank.number;
        let length = if is_faulty && rank.number == 2 { 3 * MS } else { 2 * MS };
        let below = Some(stage).filter(|link| *link > 0);
        let above = Some(stage + 1).filter(|link| *link < 4);
        for (from, to) in [[(below, above); 4], [(above, below); 4]].concat() {
            from.map(|link| rank.meet(COMPUTE, SEND_RECEIVE, link, 90 * US));
            rank.layers(length);
            to.map(|link| rank.meet(COMPUTE, SEND_RECEIVE, link, 50 * US));
        }
        rank.launch(COMPUTE, "update", 100 * US).sync(COMPUTE);
    })
}

/// A ring in which each rank exchanges with both neighbours in one kernel, so that a delay travels a rank a step.
fn halos(is_faulty: bool) -> Job {
    Job::new(6, |rank, _| {
        let links = [rank.number, (rank.number + 1) % 6];
        let length = if is_faulty && rank.number == 1 { 6 } else { 4 };
        rank.layers(length * MS).meet_all(COMPUTE, SEND_RECEIVE, &links, 100 * US).sync(COMPUTE);
    })
}

/// Two replicas of two ranks each, which never meet.
fn replicas(is_faulty: bool) -> Job {
    Job::new(4, |rank, _| {
        let replica = rank.number / 2;
        let length = if is_faulty && rank.number == 3 { 6300 * US } else { 4 * MS };
        rank.layers(length).meet(COMPUTE, ALL_REDUCE, replica, 50 * US).sync(COMPUTE);
    })
}

const CASES: [Case; 10] = [
    (slow_host, &["wait for rank 3: host code", "late in every step", "host-bound", "log_images"]),
    (slow_input, &["wait for rank 0: waiting for input", "input-wait"]),
    (slow_gpu, &["wait for rank 1: slower kernels", "1.49 times as long", "(inferred)"]),
    (slow_node, &["wait for ranks 2 and 3: slower kernels", "all the ranks of one host"]),
    (more_work, &["wait for rank 2: more work", "metrics: 12 launches"]),
    (checkpoints, &["wait for rank 0: host code", "3 of 12 steps (no. 4, 8 and 12)"]),
    (in_turn, &["a different one each time: host code", "No one rank is to blame"]),
    (in_pairs, &["wait for rank 4: host code"]),
    (overlapped, &["wait for rank 2: slower kernels"]),
    (pipeline, &["wait for rank 1: slower kernels"]),
];

#[test]
fn the_late_rank_is_named_with_its_reason_and_what_keeping_pace_saves() {
    for (program, words) in CASES {
        let desk = Desk::new();
        let faulty = program(true);
        for files in [faulty.nsys(&desk), faulty.kineto(&desk)] {
            let report = analyze(&desk, &files);
            assert_eq!(codes(&report), ["slow-rank"], "{words:?} in {}: {}", files[0], report["findings"]);
            assert_says(&report["findings"][0], words);
            // A profiler slows Python's host code, which makes such a saving a range.
            let confidence = if report["findings"][0]["saving_low_s"].is_null() { "high" } else { "medium" };
            assert_eq!(report["findings"][0]["confidence"], confidence);
            assert_eq!(report["verdict"], "stalled");
            // The first of the twelve steps may not be judged, nor the last where no collective holds all ranks.
            let tolerance =
                if faulty.runs[0].kernels.iter().any(|kernel| kernel.name == ALL_REDUCE) { 0.11 } else { 0.17 };
            assert_near(&report["findings"][0]["saving_s"], faulty.end_s() - program(false).end_s(), tolerance);
        }
    }
}

#[test]
fn ranks_in_step_get_no_finding_and_a_step_counts_once() {
    for (program, words) in CASES {
        let desk = Desk::new();
        let report = analyze(&desk, &program(false).nsys(&desk));
        assert_eq!((codes(&report), &report["verdict"]), (vec![], &"gpu-bound".into()), "{words:?}");
        assert_eq!(report["iterations"]["count"], STEPS, "{words:?}");
    }
}

#[test]
fn a_pipelines_bubbles_are_no_slow_rank_and_no_slow_link_but_a_slow_stage_is_found() {
    let desk = Desk::new();
    let even = forward_and_back(false);
    let faulty = forward_and_back(true);
    let report = analyze(&desk, &even.nsys(&desk));
    assert_eq!(codes(&report), [""; 0]);
    assert_says(&report["headline"], &["waiting for another rank"]);
    let report = analyze(&desk, &faulty.nsys(&desk));
    assert_says(&report["headline"], &["wait for rank 2"]);
    assert_near(&report["findings"][0]["saving_s"], faulty.end_s() - even.end_s(), 0.17);
}

#[test]
fn waits_that_travel_round_a_halo_exchange_are_no_slow_link() {
    let desk = Desk::new();
    let mut faulty = halos(true);
    let report = analyze(&desk, &faulty.nsys(&desk));
    assert_eq!(codes(&report), ["slow-rank"]);
    assert_says(&report["headline"], &["wait for rank 1"]);
    assert_near(&report["findings"][0]["saving_s"], faulty.end_s() - halos(false).end_s(), 0.17);
    for skew in [MS, 3 * MS, 20 * MS] {
        faulty.clocks[1] = skew;
        let report = analyze(&desk, &faulty.nsys(&desk));
        assert!(!codes(&report).contains(&"exposed-communication"), "{skew}");
        assert_says(&report["headline"], &["rank 1"]);
    }
}

#[test]
fn a_rank_is_set_against_those_that_it_meets() {
    let desk = Desk::new();
    let faulty = replicas(true);
    for files in [faulty.nsys(&desk), faulty.kineto(&desk)] {
        let report = analyze(&desk, &files);
        assert_says(&report["headline"], &["wait for rank 3"]);
        assert_near(&report["findings"][0]["saving_s"], faulty.end_s() - replicas(false).end_s(), 0.17);
    }
}

#[test]
fn what_every_rank_does_is_not_the_late_ranks_place() {
    let desk = Desk::new();
    let job = data_parallel(2, |rank, _| {
        rank.range("app.py(3): decode", |run| run.compute(5 * MS));
        dawdle(rank, rank.number == 1, 3 * MS);
    });
    let report = analyze(&desk, &job.kineto(&desk));
    assert_eq!(codes(&report)[0], "host-bound");
    let finding = entry(&report["findings"], "code", "slow-rank");
    assert_eq!(first_place(finding), "app.py:9 in log_images");
    assert_near(&finding["where"][0]["time_s"], 0.003 * STEPS as f64, 0.1);
    assert_eq!(items(&finding["where"]).len(), 1);
}

#[test]
fn waiting_is_no_work_but_still_counts_in_the_totals() {
    let desk = Desk::new();
    let job = slow_host(true);
    let report = analyze(&desk, &job.nsys(&desk));
    let kernels = job.runs.iter().flat_map(|run| &run.kernels);
    assert_near(
        &report["totals"]["busy_s"],
        kernels.map(|kernel| (kernel.end - kernel.start) as f64 / 1e9).sum(),
        1e-9,
    );
    // A step of 10.3 ms has 4.1 ms of kernels and 0.2 ms of transfer, and three ranks of four wait for 6 ms.
    assert_near(&report["run"]["busy_share"], 4.3 / 10.3, 0.03);
    assert_near(&entry(&report["account"], "part", "rank")["time_s"], 0.75 * 0.006 * STEPS as f64, 0.02);
    assert_near(
        &items(&report["account"]).iter().map(|part| number(&part["time_s"])).sum::<f64>().into(),
        number(&report["run"]["length_s"]),
        1e-6,
    );
    let rows = &report["ranks"]["rows"];
    let early = &entry(rows, "name", "rank 0")["collectives"][0];
    let late = &entry(rows, "name", "rank 3")["collectives"][0];
    assert_eq!([&early["count"], &early["last"], &late["last"]], [STEPS, 0, STEPS]);
    assert_near(&early["waiting_s"], 0.006 * STEPS as f64, 0.02);
    assert_near(&late["transfer_s"], 0.0002 * STEPS as f64, 1e-6);
}

#[test]
fn many_ranks_that_each_work_a_little_are_not_gpu_bound() {
    let desk = Desk::new();
    let job = Job::new(32, |rank, _| {
        let turn = rank.number as i64 * 400 * US;
        rank.compute(turn).launch(COMPUTE, "work", 900 * US).sync(COMPUTE).compute(12_400 * US - turn);
    });
    let report = analyze(&desk, &job.kineto(&desk));
    assert_ne!(report["verdict"], "gpu-bound");
    assert_near(&report["run"]["busy_share"], 0.9 / 13.3, 0.05);
}

#[test]
fn a_slow_link_is_no_slow_rank() {
    let desk = Desk::new();
    let step = |transfer| {
        Job::new(4, move |rank, _| _ = rank.layers(6 * MS).meet(COMPUTE, ALL_REDUCE, 0, transfer).sync(COMPUTE))
    };
    let report = analyze(&desk, &step(4 * MS).kineto(&desk));
    assert_eq!(codes(&report), ["exposed-communication"]);
    assert_near(&report["findings"][0]["saving_s"], step(4 * MS).end_s() - step(0).end_s(), 0.01);
    // 16 MiB in 4 ms, and each link of a ring of four carries one and a half times that.
    assert_says(
        &report["findings"][0],
        &["12 all-reduces of 16 MiB across 2 hosts", "6.3 GB/s", "No rank is to blame"],
    );
    assert_says(&analyze(&desk, &step(4 * MS).nsys(&desk))["findings"][0], &["sizes were not recorded"]);
}

#[test]
fn only_the_part_of_a_transfer_that_compute_does_not_hide_counts() {
    let desk = Desk::new();
    let slow = buckets(|_| 2 * MS, 4 * MS);
    let report = analyze(&desk, &slow.kineto(&desk));
    assert_eq!(codes(&report), ["exposed-communication"]);
    assert_near(&report["findings"][0]["saving_s"], slow.end_s() - buckets(|_| 2 * MS, 0).end_s(), 0.05);
}

#[test]
fn a_late_start_of_one_profiler_is_no_slow_rank() {
    let desk = Desk::new();
    let job = data_parallel(4, |rank, step| {
        if step == 0 {
            let start_up = if rank.number == 1 { 40 * MS } else { 0 };
            rank.launch(COMPUTE, "layer0", MS).compute(start_up);
        }
    });
    let report = analyze(&desk, &job.kineto(&desk));
    assert!(!codes(&report).contains(&"slow-rank"), "{}", report["findings"]);
    assert_says(&report["notes"], &["first collective", "not counted as a slow rank"]);
}

#[test]
fn profilers_that_start_in_different_steps_are_matched_by_time() {
    let desk = Desk::new();
    let mut job = slow_gpu(true);
    job.clocks[1] = 9 * MS;
    let from = job.runs[2].calls.iter().filter(|call| call.name == "cudaStreamSynchronize").nth(2).unwrap().end;
    let late_starter = &mut job.runs[2];
    for rows in [&mut late_starter.calls, &mut late_starter.kernels, &mut late_starter.syncs] {
        rows.retain(|event| event.start >= from);
    }
    let report = analyze(&desk, &job.nsys(&desk));
    assert_says(&report["findings"][0], &["wait for rank 1", "every step"]);
    assert_near(&report["findings"][0]["saving_s"], 9.0 * 0.002, 0.03);
}

#[test]
fn some_of_the_ranks_say_what_they_can_and_name_the_files_to_add() {
    let desk = Desk::new();
    let files = slow_host(true).kineto(&desk);
    for (given, missing) in [(&files[..1], "ranks 1 to 3"), (&files[1..3], "ranks 0 and 3")] {
        let report = analyze(&desk, given);
        assert_eq!((codes(&report), &report["verdict"]), (vec![], &"inconclusive".into()));
        assert_says(&report["headline"], &["a late rank or the network"]);
        assert_says(entry(&report["notes"], "cause", "slow-rank"), &[missing]);
    }
    let with_the_late_one = analyze(&desk, &files[2..]);
    assert_says(&with_the_late_one["findings"][0], &["wait for rank 3", "\"medium\""]);
    assert_says(&with_the_late_one["notes"], &["ranks 0 to 1"]);
}

fn essence(report: &Value) -> Vec<String> {
    let of =
        |finding: &Value| format!("{} {} {:.5}", finding["title"], finding["evidence"], number(&finding["saving_s"]));
    items(&report["findings"]).iter().map(of).chain([report["headline"].to_string()]).collect()
}

#[test]
fn shifting_a_hosts_clock_or_reordering_the_files_changes_no_finding() {
    let mut rng = Rng::with_seed(14);
    for (program, words) in CASES {
        let desk = Desk::new();
        let mut job = program(true);
        for write in [Job::nsys, Job::kineto] {
            job.clocks.fill(0);
            let before = analyze(&desk, &write(&job, &desk));
            for most in [MS, 50 * MS, 3_600_000 * MS] {
                job.clocks[rng.usize(..2)] = rng.i64(-most..most);
                let mut files = write(&job, &desk);
                rng.shuffle(&mut files);
                assert_eq!(
                    essence(&before),
                    essence(&analyze(&desk, &files)),
                    "{words:?}, {:?}, {files:?}",
                    job.clocks
                );
            }
        }
    }
}
