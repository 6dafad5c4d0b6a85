//! The plan: each step's saving is set against the same program built with that step's cure.

use crate::built::{MS, Run, US};
use crate::phases::{evaluation_step, training_step, with_full_grids};
use crate::support::{Desk, assert_near, assert_says, entry, fixture, items, number};
use serde_json::Value;

fn steps(report: &Value) -> Vec<&str> {
    items(&report["plan"]).iter().map(|step| step["code"].as_str().unwrap()).collect()
}

fn analyzed(run: &Run) -> Value {
    let desk = Desk::new();
    desk.analyze(&[run.nsys(&desk, "run.sqlite")])
}

#[test]
fn each_step_adds_what_its_cure_does_after_those_before_it() {
    let program = |host_code: i64, allocates: bool| {
        let mut run = with_full_grids();
        run.repeat(100, |run| training_step(if allocates { run.call("cudaFree", 5 * MS) } else { run }));
        run.repeat(80, |run| evaluation_step(run, host_code));
        run
    };
    let ends = [program(25 * MS, true), program(0, true), program(0, false)].map(|run| run.end_s());
    let report = analyzed(&program(25 * MS, true));
    assert_eq!(steps(&report), ["host-bound", "allocation-churn"]);
    let mut left = number(&report["run"]["length_s"]);
    for (step, pair) in items(&report["plan"]).iter().zip(ends.windows(2)) {
        left -= pair[0] - pair[1];
        assert_near(&step["saving_s"], pair[0] - pair[1], 0.02);
        assert_near(&step["after_s"], left, 0.02);
    }
    assert_near(&report["all_fixes"]["steady_s"], left, 0.02);
    let phase_of =
        |step: usize| &report["phases"][report["plan"][step]["phases"][0]["phase"].as_u64().unwrap() as usize];
    assert_eq!([&phase_of(0)["label"], &phase_of(1)["label"]], ["evaluation", "training"]);
}

#[test]
fn one_cause_in_two_loops_is_one_finding_and_one_step() {
    let program = |host_code: i64| {
        let mut run = with_full_grids();
        run.repeat(2, |run| {
            run.repeat(50, |run| training_step(run.compute(host_code)))
                .repeat(20, |run| evaluation_step(run, host_code))
        });
        run
    };
    let report = analyzed(&program(50 * MS));
    assert_eq!(steps(&report), ["host-bound"]);
    assert_near(&report["plan"][0]["saving_s"], program(50 * MS).end_s() - program(0).end_s(), 0.02);
    assert_near(&report["findings"][0]["saving_per_iteration_s"], 0.050, 0.03);
    assert_says(&report["findings"][0]["evidence"], &["training", "evaluation"]);
}

#[test]
fn a_later_loop_that_its_input_paces_does_not_swallow_an_earlier_saving() {
    let program = |host_code: i64| {
        let mut run = with_full_grids();
        run.repeat(100, |run| training_step(run.compute(host_code)));
        let opened = run.now();
        for frame in 1..=40 {
            evaluation_step(run.wait("recvmsg", opened + frame * 5 * MS), 0);
        }
        run
    };
    let report = analyzed(&program(50 * MS));
    let saving = &entry(&report["plan"], "code", "host-bound")["saving_s"];
    assert_near(saving, program(50 * MS).end_s() - program(0).end_s(), 0.02);
}

#[test]
fn a_wait_at_the_start_of_each_epoch_hides_nothing() {
    let program = |host_code: i64| {
        let mut run = with_full_grids();
        run.repeat(3, |run| {
            let started = run.now() + 100 * MS;
            run.wait("sem_wait", started).repeat(100, |run| training_step(run.compute(host_code)))
        });
        run
    };
    let report = analyzed(&program(50 * MS));
    assert_near(&report["plan"][0]["saving_s"], program(50 * MS).end_s() - program(0).end_s(), 0.02);
}

#[test]
fn a_last_download_is_priced_though_no_kernel_follows_it() {
    let mut run = with_full_grids();
    run.repeat(20, training_step).compute(20 * MS).download(20, 1 << 30, 200 * MS, true).compute(US);
    let report = analyzed(&run);
    let finding = entry(&report["findings"], "code", "pageable-copy");
    assert_eq!(finding["phase"], "startup");
    assert!((0.1..0.2).contains(&number(&finding["saving_s"])));
    assert!(steps(&report).contains(&"pageable-copy"));
}

#[test]
fn ordinary_start_up_is_a_phase_and_a_very_long_call_leads() {
    let program = |first_call: i64| {
        let mut run = with_full_grids();
        run.call("cudaStreamCreateWithFlags", first_call).repeat(300, training_step);
        run
    };
    let ordinary = analyzed(&program(1500 * MS));
    assert_eq!((ordinary["verdict"].as_str(), steps(&ordinary)), (Some("gpu-bound"), Vec::new()));
    assert_near(&entry(&ordinary["phases"], "purpose", "warm-up")["time_s"], 1.5, 0.01);
    let long = analyzed(&program(20_000 * MS));
    assert_eq!((long["verdict"].as_str(), steps(&long)), (Some("stalled"), vec!["first-use"]));
}

/// The savings are those that each program's author measured with their own faster version.
#[test]
fn other_peoples_programs_get_their_authors_fix_first() {
    for (name, code, measured) in
        [("heat", "round-trip", 0.735), ("mempools", "allocation-churn", 0.688), ("median", "pageable-copy", 0.082)]
    {
        let report = Desk::new().analyze(&[&fixture(&format!("whole/{name}.sqlite.xz"))]);
        assert_eq!(steps(&report)[0], code);
        assert_near(&report["plan"][0]["saving_s"], measured, 0.25);
    }
}

#[test]
fn a_fix_says_what_it_costs_and_host_code_is_only_a_ceiling() {
    let report = Desk::new().analyze(&[&fixture("whole/median.sqlite.xz")]);
    assert_says(&report["plan"][0]["cost"]["text"], &["Pinning adds", "pays only where"]);
    assert_eq!(entry(&report["plan"], "code", "host-bound")["saving_low_s"], 0.0);
}

#[test]
fn a_read_back_that_waits_behind_the_whole_loop_is_no_part_of_it() {
    let mut run = with_full_grids();
    run.repeat(300, |run| run.launch(20, "diagonal", MS).launch(20, "inner", 2 * MS));
    let report = analyzed(run.download(20, 1 << 30, 200 * MS, true));
    assert_eq!(report["verdict"], "gpu-bound");
    assert_eq!(entry(&report["findings"], "code", "pageable-copy")["phase"], "startup");
}

#[test]
fn host_code_that_fills_a_quick_python_loop_is_found_however_short_it_is() {
    let program = |host_code: i64| {
        let mut run = with_full_grids();
        run.repeat(500, |run| {
            run.compute(host_code).launch(20, "relax", 20 * US).download(20, 1 << 12, 5 * US, false).sync(20)
        });
        run
    };
    let desk = Desk::new();
    let report = desk.analyze(&[desk.write("run.json", program(200 * US).kineto())]);
    let finding = &report["findings"][0];
    assert_eq!(finding["code"], "host-bound");
    assert_near(&finding["saving_s"], program(200 * US).end_s() - program(0).end_s(), 0.05);
}

#[test]
fn a_fix_of_the_kernels_that_saves_far_more_comes_before_the_stall() {
    let mut run = Run::new();
    run.grid = (4, 1024);
    run.repeat(200, |run| run.compute(MS).launch(20, "attend", 5 * MS).sync(20));
    let report = analyzed(&run);
    assert_eq!((steps(&report)[0], &report["verdict"]), ("small-grid", &"stalled".into()));
    assert_says(&report["headline"], &["too few threads to fill the GPU, and the "]);
}
