//! `compare`, and the gates for CI.

use crate::built::{MS, Run};
use crate::programs::*;
use crate::support::*;
use serde_json::json;

#[test]
fn a_recorded_cure_is_named_with_its_measured_saving() {
    let desk = Desk::new();
    for (name, code, saving) in [("sync_each", "over-sync", 0.4806), ("jit_eager", "startup-jit", 8.9848)] {
        let (faulty, cured) = (recording(name), recording(&format!("{name}_cured")));
        let (better, worse) = (desk.json("compare", &[&faulty, &cured]), desk.json("compare", &[&cured, &faulty]));
        assert!(items(&better["cured"]).contains(&code.into()) && items(&worse["new"]).contains(&code.into()));
        assert_near(&better["change_s"], -saving, 0.1);
        assert_near(&worse["change_s"], saving, 0.1);
        assert_near(
            &better["change_s"],
            items(&better["parts"]).iter().map(|part| number(&part["change_s"])).sum(),
            1e-9,
        );
    }
}

#[test]
fn a_run_against_its_saved_report_shows_no_change() {
    let desk = Desk::new();
    desk.ok(&["analyze", camera().nsys(&desk, "run")]);
    let same = desk.json("compare", &["run-report/report.json", "run", "--out", "both"]);
    assert_eq!([&same["change_s"], &same["cured"], &same["new"]], [&json!(0.0), &json!([]), &json!([])]);
    assert_eq!(desk.list("both"), REPORTS);
}

#[test]
fn a_report_of_schema_1_opens_whole() {
    let path = fixture("saved/report-1.json");
    let saved: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let comparison = Desk::new().json("compare", &[&path, &recording("sync_each_cured")]);
    saved.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&comparison["before"][key], value, "{key}"));
    assert_near(&comparison["change_s"], -0.4806, 0.1);
}

fn requests(count: i64, name: &str, length: i64) -> Run {
    let mut run = Run::new();
    (0..count).for_each(|_| _ = run.launch(20, name, length).launch(20, "tail", MS).sync(20));
    run
}

#[test]
fn runs_of_different_lengths_and_profilers_compare_per_iteration() {
    let desk = Desk::new();
    let (before, after) =
        (requests(40, "conv", 4 * MS).nvprof(&desk, "a"), requests(100, "conv", 3 * MS).nsys(&desk, "b"));
    let comparison = desk.json("compare", &[before, after]);
    assert_near(&comparison["change_s"], -0.040, 0.01);
    assert_says(&comparison["parts"][0], &["kernel", "conv"]);
    let other = desk.json("compare", &[after, requests(100, "sort", 3 * MS).nsys(&desk, "c")]);
    assert_says(&other["warnings"], &["different programs"]);
}

#[test]
fn gates_exit_with_1_only_when_they_fail() {
    let desk = Desk::new();
    // The slow run is 50% longer, and a third of it is host work.
    let (fast, slow) = (healthy().nsys(&desk, "fast"), preprocessing(MS).nsys(&desk, "slow"));
    let gates: [(&[&str], i32); 8] = [
        (&["compare", fast, slow, "--fail-if-slower", "40%"], 1),
        (&["compare", fast, slow, "--fail-if-slower", "60%"], 0),
        (&["compare", slow, fast, "--fail-if-slower", "5%"], 0),
        (&["analyze", slow, "--fail-on", "host-bound"], 1),
        (&["analyze", slow, "--fail-on", "app-lock"], 0),
        (&["analyze", slow, "--fail-on", "25%"], 1),
        (&["analyze", slow, "--fail-on", "40%"], 0),
        (&["analyze", slow, "--fail-on", "no-such-cause"], 2),
    ];
    for (args, status) in gates {
        assert_eq!(desk.run(&[args, &["--json"]].concat()).status.code(), Some(status), "{args:?}");
    }
}

#[test]
fn inputs_with_no_times_pass_no_gate() {
    let (desk, logs) = (Desk::new(), ["tx2", "nano"].map(|board| fixture(&format!("text/tegrastats_{board}.txt"))));
    assert_eq!(desk.json("compare", &[&logs[0], &logs[1]])["outcome"], "unknown");
    assert_says(desk.refused(&["compare", &logs[0], &logs[1], "--fail-if-slower", "5%"]), &["cannot be judged"]);
}

#[test]
fn a_cause_that_one_profiler_cannot_see_is_not_cured() {
    let desk = Desk::new();
    let comparison = desk.json("compare", &[camera().nsys(&desk, "a"), camera().nvprof(&desk, "b")]);
    assert_eq!([&comparison["cured"], &comparison["new"]], [&json!([]), &json!([])]);
    assert_says(&comparison["warnings"], &["Only one recording has OS calls"]);
}
