//! The phases of whole programs: constructed ones, whose loops are known, and recordings of other people's.

use crate::built::{MS, Run, US};
use crate::support::{Desk, assert_near, assert_says, codes, entry, fixture, items, number};
use serde_json::Value;

const OPTIMIZER: &str = "multi_tensor_apply_kernel<Adam>";

/// A run whose kernels fill the GPU.
pub fn with_full_grids() -> Run {
    let mut run = Run::new();
    run.grid = (10_000, 256);
    run
}

fn forward(run: &mut Run) -> &mut Run {
    ["conv", "norm", "relu", "pool"]
        .iter()
        .fold(run.upload(20, 1 << 20, 30 * US, false), |run, kernel| run.launch(20, kernel, MS / 2))
}

pub fn training_step(run: &mut Run) -> &mut Run {
    let backward = ["pool_backward", "relu_backward", "norm_backward", "conv_dgrad", "conv_wgrad", OPTIMIZER];
    backward.iter().fold(forward(run), |run, kernel| run.launch(20, kernel, 2 * MS)).sync(20)
}

pub fn evaluation_step(run: &mut Run, host_code: i64) -> &mut Run {
    forward(run.compute(host_code)).launch(20, "argmax", 20 * US).sync(20)
}

/// 200 full steps, and then 80 batches that each follow `host_code`.
pub fn starved_at_the_end(host_code: i64) -> Run {
    let mut run = with_full_grids();
    run.repeat(200, training_step).repeat(80, |run| evaluation_step(run, host_code));
    run
}

fn epochs() -> Run {
    let mut run = with_full_grids();
    run.repeat(4, |run| run.repeat(50, training_step).repeat(10, |run| evaluation_step(run, 8 * MS)));
    run
}

/// The label and the iterations of each loop that lies in no other.
fn loops(report: &Value) -> Vec<(&str, u64)> {
    let top = items(&report["phases"]).iter().filter(|phase| phase["kind"] == "loop" && phase["parent"].is_null());
    top.map(|phase| (phase["label"].as_str().unwrap(), phase["iterations"].as_u64().unwrap())).collect()
}

#[track_caller]
fn assert_covered(report: &Value) {
    let top = items(&report["phases"]).iter().filter(|phase| phase["parent"].is_null());
    assert_near(&report["run"]["length_s"], top.map(|phase| number(&phase["time_s"])).sum(), 1e-6);
}

fn whole(name: &str) -> Value {
    let report = Desk::new().analyze(&[&fixture(&format!("whole/{name}"))]);
    assert_covered(&report);
    report
}

#[test]
fn a_starved_last_phase_is_a_loop_of_its_own_in_every_format() {
    let desk = Desk::new();
    let run = starved_at_the_end(25 * MS);
    desk.write("run.json", run.kineto());
    for input in [run.nsys(&desk, "run.sqlite"), run.nvprof(&desk, "run.nvvp"), "run.json"] {
        let report = desk.analyze(&[input]);
        assert_covered(&report);
        assert_eq!(loops(&report), [("training", 200), ("evaluation", 80)], "{input}");
        assert_eq!((report["verdict"].as_str(), codes(&report)[0]), (Some("stalled"), "host-bound"), "{input}");
        assert_near(&report["findings"][0]["saving_s"], run.end_s() - starved_at_the_end(0).end_s(), 0.02);
        assert_eq!(report["iterations"]["count"], 200);
    }
}

#[test]
fn evaluation_in_four_epochs_is_one_phase_of_four_spans() {
    let desk = Desk::new();
    let report = desk.analyze(&[epochs().nsys(&desk, "run.sqlite")]);
    assert_eq!(loops(&report), [("training", 200), ("evaluation", 40)]);
    let evaluation = entry(&report["phases"], "label", "evaluation");
    assert_eq!(evaluation["span_count"], 4);
    let mut one = with_full_grids();
    let start = one.now();
    assert_near(&evaluation["time_s"], 40.0 * (evaluation_step(&mut one, 8 * MS).now() - start) as f64 / 1e9, 0.02);
}

#[test]
fn ranges_name_the_loops_and_an_epochs_range_is_no_iteration() {
    let desk = Desk::new();
    let mut by_step = with_full_grids();
    by_step.repeat(3, |run| {
        run.repeat(40, |run| run.range("fit", training_step));
        run.repeat(12, |run| run.range("validate", |run| evaluation_step(run, MS)))
    });
    assert_eq!(loops(&desk.analyze(&[by_step.nsys(&desk, "steps.sqlite")])), [("fit", 120), ("validate", 36)]);
    let mut by_epoch = with_full_grids();
    by_epoch.repeat(3, |run| {
        run.range("fit", |run| run.repeat(40, |run| training_step(run.launch(20, "volta_sgemm_128x64_nn", 10 * US))));
        run.range("validate", |run| run.repeat(12, |run| evaluation_step(run, MS)))
    });
    assert_eq!(loops(&desk.analyze(&[by_epoch.nsys(&desk, "epochs.sqlite")])), [("fit", 120), ("validate", 36)]);
}

#[test]
fn a_programs_own_timestamps_have_phases_too() {
    let mut rows = String::from("label,start_ms,end_ms\nload model,0,900\n");
    for step in 0..100 {
        rows += &format!("train,{},{}\n", 900 + 10 * step, 910 + 10 * step);
    }
    for step in 0..30 {
        rows += &format!("test,{},{}\n", 1900 + 20 * step, 1920 + 20 * step);
    }
    let desk = Desk::new();
    let report = desk.analyze(&[desk.write("times.csv", rows)]);
    assert_covered(&report);
    assert_eq!(loops(&report), [("train", 100), ("test", 30)]);
    assert_near(&entry(&report["phases"], "label", "load model")["time_s"], 0.9, 1e-6);
}

#[test]
fn very_many_loops_are_all_examined_and_the_short_ones_listed_as_one() {
    let program = |host_code: i64| {
        let mut run = with_full_grids();
        for number in 0..30 {
            run.repeat(20, |run| run.compute(host_code).launch(20, &format!("stage{number}"), MS).sync(20));
        }
        run
    };
    let desk = Desk::new();
    let report = desk.analyze(&[program(3 * MS).nsys(&desk, "run.sqlite")]);
    assert_eq!(loops(&report).iter().map(|(_, iterations)| iterations).sum::<u64>(), 600);
    assert!(loops(&report).contains(&("21 other loops", 420)));
    assert_eq!(codes(&report), ["host-bound"]);
    assert_near(&report["findings"][0]["saving_s"], program(3 * MS).end_s() - program(0).end_s(), 0.02);
}

#[test]
fn a_pause_for_typing_is_no_fault() {
    let mut run = with_full_grids();
    run.repeat(3, |run| {
        let typed = run.now() + 1000 * MS;
        run.wait("read", typed).repeat(40, |run| run.launch(20, "attention", 4 * MS).launch(20, "sample", MS).sync(20))
    });
    let desk = Desk::new();
    let report = desk.analyze(&[run.nsys(&desk, "run.sqlite")]);
    assert_eq!((report["verdict"].as_str(), codes(&report)), (Some("gpu-bound"), Vec::new()));
    assert_eq!(report["iterations"]["count"], 120);
}

#[test]
fn range_takes_a_phases_or_a_ranges_name() {
    let desk = Desk::new();
    let mut run = with_full_grids();
    run.range("first half", |run| run.repeat(100, training_step)).repeat(80, |run| evaluation_step(run, 25 * MS));
    let input = run.nsys(&desk, "run.sqlite");
    assert_eq!(desk.analyze(&[input, "--range", "First half"])["verdict"], "gpu-bound");
    let report = desk.analyze(&[input, "--range", "evaluation"]);
    assert_eq!((codes(&report)[0], &report["iterations"]["count"]), ("host-bound", &80.into()));
    assert_says(&report["command"], &["--range evaluation"]);
    assert_says(desk.refused(&["analyze", input, "--range", "testing"]), &["no phase or range", "\"evaluation\""]);
}

/// The counts follow from each program's source, and the lengths are those of the recorded processes.
#[test]
fn other_peoples_programs_are_covered_from_launch_to_exit() {
    for (name, length, counts) in [
        ("heat", 1.36, &[5001.0][..]),
        ("mempools", 1.62, &[10_000.0; 3]),
        ("black_scholes", 1.17, &[512.0]),
        ("median", 1.25, &[]),
    ] {
        let report = whole(&format!("{name}.sqlite.xz"));
        assert_near(&report["run"]["length_s"], length, 0.02);
        let found = loops(&report);
        assert_eq!(found.len(), counts.len(), "{name}");
        for ((_, iterations), count) in found.into_iter().zip(counts) {
            assert_near(&iterations.into(), *count, 0.002);
        }
    }
}

#[test]
fn imports_and_host_code_before_the_gpu_have_their_lines() {
    let report = whole("kmeans.sqlite.xz");
    assert_eq!(entry(&report["phases"], "label", "imports")["where"][0]["file"], "kmeans.py");
    // The program prints 7.5 s for its run in NumPy.
    let on_host = entry(&report["phases"], "purpose", "host-code");
    assert_near(&on_host["time_s"], 7.5, 0.05);
    assert_eq!(on_host["where"][0]["function"], "fit_xp");
    assert_eq!(entry(&whole("sgemm.sqlite.xz")["phases"], "purpose", "host-code")["label"], "randomize_matrix");
}

#[test]
fn a_loop_keeps_its_inner_loops_and_its_chores_as_children() {
    // Six sizes, each checked once and timed 50 times.
    assert_eq!(entry(&whole("sgemm.sqlite.xz")["phases"], "purpose", "inner-loop")["iterations"], 306);
    let heat = whole("heat.sqlite.xz");
    let chore = entry(&heat["phases"], "purpose", "chore");
    assert_eq!(heat["phases"][chore["parent"].as_u64().unwrap() as usize]["iterations"], 5001);
    assert_eq!(loops(&whole("rare_chore.csv"))[0].1, 96);
}

#[test]
fn one_read_back_is_not_spread_over_the_loop_before_it() {
    let report = whole("black_scholes.sqlite.xz");
    // Its 512 kernels take 22 µs each.
    assert_near(&entry(&report["phases"], "kind", "loop")["time_s"], 512.0 * 22e-6, 0.05);
    assert_eq!(entry(&report["findings"], "code", "pageable-copy")["phase"], "startup");
}

#[test]
fn work_that_was_queued_before_a_capture_is_no_start_up() {
    assert!(number(&whole("busy_lead_in.json")["run"]["startup_s"]) < 1e-3);
}

#[test]
fn kernels_that_each_run_once_are_no_loop() {
    let mut run = with_full_grids();
    for kernel in ["seed", "build", "prepare", "render", "tidy"] {
        run.launch(20, kernel, 40 * MS).sync(20);
    }
    let desk = Desk::new();
    assert_eq!(loops(&desk.analyze(&[run.nsys(&desk, "run.sqlite")])), []);
}

#[test]
fn a_pass_over_a_new_input_is_the_iteration_and_its_layers_are_not() {
    let layer = ["norm", "qkv", "permute", "softmax", "project", "gelu", "residual"];
    let mut run = with_full_grids();
    run.repeat(30, |run| {
        run.upload(20, 1 << 14, 5 * US, false).launch(20, "embed", MS);
        run.repeat(12, |run| layer.iter().fold(run, |run, kernel| run.launch(20, kernel, MS)))
    });
    let desk = Desk::new();
    assert_eq!(desk.analyze(&[run.sync(20).nsys(&desk, "run.sqlite")])["iterations"]["count"], 30);
}

#[test]
fn passes_that_feed_the_training_are_not_called_evaluation() {
    let mut run = with_full_grids();
    run.repeat(4, |run| run.repeat(60, |run| evaluation_step(run, MS)).repeat(20, training_step));
    let desk = Desk::new();
    assert_eq!(loops(&desk.analyze(&[run.nsys(&desk, "run.sqlite")])), [("forward passes", 240), ("training", 80)]);
}

#[test]
fn what_one_thread_does_after_the_loop_does_not_make_the_others_its_stages() {
    let mut run = with_full_grids();
    for thread in [501, 502] {
        run.on(thread).repeat(50, |run| run.launch(thread, "conv", MS).launch(thread, "pool", MS).sync(thread));
    }
    run.on(501).repeat(20, |run| run.launch(501, "sort", 3 * MS).sync(501));
    let desk = Desk::new();
    assert_eq!(desk.analyze(&[run.nsys(&desk, "run.sqlite")])["iterations"]["count"], 100);
}
