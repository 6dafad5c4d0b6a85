//! What must hold for any trace, on seeded random ones.

use crate::built::{MS, Run, US};
use crate::programs::faults;
use crate::support::*;
use fastrand::Rng;
use serde_json::Value;

/// A few threads, each repeating a random request.
pub fn random_run(rng: &mut Rng) -> Run {
    let mut run = Run::new();
    for thread in 0..rng.i64(1..=3) {
        let request: Vec<(u8, i64)> = (0..rng.usize(2..8)).map(|_| (rng.u8(0..9), rng.i64(5 * US..2 * MS))).collect();
        let stream = 20 + thread;
        run.on(501 + thread);
        for _ in 0..rng.usize(5..25) {
            run.launch(stream, "first", 100 * US);
            for &(action, usual) in &request {
                let length = usual + rng.i64(0..usual / 4);
                let now = run.now();
                match action {
                    0 => run.range("work", |run| run.compute(length)),
                    1 => run.sync(stream),
                    2 => run.call("cudaMalloc", length),
                    3 => run.wait("pthread_mutex_lock", now + length),
                    4 => run.wait("nanosleep", now + length),
                    5 => run.upload(stream, 1 << 22, length, usual % 2 == 0),
                    _ => run.launch(stream, &format!("kernel{action}"), length),
                };
            }
        }
        run.sync(stream);
    }
    run
}

fn runs() -> Vec<Run> {
    let random = (0..20).map(|seed| random_run(&mut Rng::with_seed(seed)));
    faults().into_iter().map(|(_, faulty, _)| faulty).chain(random).collect()
}

fn essence(report: &Value) -> Vec<[&Value; 4]> {
    let findings = items(&report["findings"]).iter().chain(items(&report["gpu_findings"]));
    findings
        .map(|finding| [&report["verdict"], &finding["code"], &finding["confidence"], &finding["saving_s"]])
        .collect()
}

#[test]
fn shifting_renaming_renumbering_and_reordering_change_no_finding() {
    let desk = Desk::new();
    let mut rng = Rng::with_seed(1);
    for (index, run) in runs().into_iter().enumerate() {
        let mut changed = run.clone();
        let by = rng.i64(1..1_000_000 * MS);
        changed.map(
            |host| (host.lane, host.start, host.end) = (9000 - host.lane, host.start + by, host.end + by),
            |op| (op.lane, op.start, op.end) = (300 - op.lane, op.start + by, op.end + by),
        );
        changed.kernels.iter_mut().for_each(|kernel| kernel.name = kernel.name.chars().rev().collect());
        for rows in [&mut changed.calls, &mut changed.kernels, &mut changed.waits, &mut changed.ranges] {
            rng.shuffle(rows);
        }
        let [before, after] = [run, changed].map(|run| desk.analyze(&[run.nsys(&desk, "run")]));
        assert_eq!(essence(&before), essence(&after), "run {index}");
    }
}

#[test]
fn savings_lie_within_the_run_and_the_account_adds_up() {
    let desk = Desk::new();
    for (index, run) in runs().into_iter().enumerate() {
        let report = desk.analyze(&[run.nsys(&desk, "run")]);
        let first = run.calls.iter().chain(&run.ranges).map(|event| event.start).min().unwrap();
        let length = (run.calls.iter().chain(&run.kernels).map(|event| event.end).max().unwrap() - first) as f64 / 1e9;
        for saving in items(&report["findings"]).iter().filter_map(|finding| finding["saving_s"].as_f64()) {
            assert!((0.0..=length).contains(&saving), "run {index}: {saving} of {length}");
        }
        for finding in items(&report["gpu_findings"]).iter().filter(|finding| !finding["saving_s"].is_null()) {
            let [low, likely, high] = ["saving_low_s", "saving_s", "saving_high_s"].map(|end| number(&finding[end]));
            assert!(
                0.0 <= low && low <= likely && likely <= high && high <= length.min(2.5 * low),
                "run {index}: {finding}"
            );
        }
        let parts = || items(&report["account"]).iter().map(|part| number(&part["time_s"]));
        assert!(parts().all(|time| time > 0.0), "run {index}");
        assert_near(&report["run"]["length_s"], parts().sum(), 1e-9);
    }
}
