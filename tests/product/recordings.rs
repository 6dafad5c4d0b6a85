//! Real recordings, against what was measured when they were made.

use crate::support::*;
use rayon::prelude::*;
use serde_json::Value;
use std::collections::BTreeMap;

/// The checks that a case has truth for, each with whether it passed and what was seen.
fn judge(report: &Value, case: &Value) -> Vec<(&'static str, bool, String)> {
    let is_near = |value: &Value, truth: &Value, share: f64| {
        value.as_f64().is_some_and(|value| (value - number(truth)).abs() <= share * number(truth))
    };
    let mut totals = case["totals"].as_object().into_iter().flatten();
    let is_read = totals.all(|(name, total)| is_near(&report["totals"][name], total, 1e-6));
    let mut checks = vec![("read", is_read && !report.to_string().contains("canary"), report["totals"].to_string())];
    for (rank, cause) in case["causes"].as_array().into_iter().flatten().enumerate() {
        let mut ranked = findings(report, cause["phase"].as_str().unwrap());
        ranked.retain(|finding| cause["may_follow"].as_array().is_none_or(|codes| !codes.contains(&finding["code"])));
        let place = ranked.iter().position(|finding| items(&cause["codes"]).contains(&finding["code"]));
        let saving = place.map_or(&Value::Null, |place| &ranked[place]["saving_s"]);
        checks.push(("cause", place == Some(rank) && report["verdict"] == "stalled", format!("{:?}", codes(report))));
        if let Some(expected) = cause["where"].as_str() {
            let named = place.map(|place| first_place(ranked[place])).unwrap_or_default();
            checks.push(("where", named.contains(expected), named));
        }
        if !cause["saving_s"].is_null() {
            let is_close = is_near(saving, &cause["saving_s"], case["tolerance"].as_f64().unwrap_or(0.1));
            checks.push(("saving", is_close, format!("{saving} for {cause}")));
        }
    }
    if let Some(cause) = case.get("gpu_cause") {
        let first = &report["gpu_findings"][0];
        checks.push(("cause", first["code"] == cause["code"], first["code"].to_string()));
        let [low, high] = ["saving_low_s", "saving_high_s"].map(|end| first[end].as_f64().unwrap_or(0.0));
        let holds = (0.9 * low..=1.1 * high).contains(&number(&cause["saving_s"]));
        checks.push(("saving", holds, format!("{low} to {high} for {cause}")));
        if let Some(expected) = cause["where"].as_str() {
            checks.push(("where", first_place(first).contains(expected), first_place(first)));
        }
    }
    if let Some(passes) = case["iterations"].as_u64() {
        let count = &report["iterations"]["count"];
        checks.push(("steps", count.as_u64().is_some_and(|count| count.abs_diff(passes) <= 1), count.to_string()));
    }
    let claims_more = |finding: &Value, limit: f64| finding["saving_s"].as_f64().is_none_or(|saving| saving > limit);
    if case["healthy"] == true {
        let is_alarm = |finding: &&Value| claims_more(finding, 0.1 * number(&case["loop_s"]));
        let is_quiet = report["verdict"] == "gpu-bound" && !findings(report, "steady").iter().any(is_alarm);
        let is_waste =
            |finding: &Value| case["efficient"] == true && claims_more(finding, 0.25 * number(&case["loop_s"]));
        let is_quiet = is_quiet && !items(&report["gpu_findings"]).iter().any(is_waste);
        checks.push(("quiet", is_quiet, format!("{:?}", codes(report))));
    }
    if let Some(absent) = case.get("absent") {
        let is_alarm =
            |finding: &Value| finding["code"] == absent["code"] && claims_more(finding, number(&absent["above_s"]));
        let mut all = items(&report["findings"]).iter().chain(items(&report["gpu_findings"]));
        checks.push(("quiet", !all.any(is_alarm), absent.to_string()));
    }
    checks
}

/// TRUTH names a folder to check in place of the fixtures.
#[test]
fn recordings_match_their_measured_truth() {
    let ours = ["recorded", "libraries", "repro", "lines", "pytorch", "busy"].map(fixture).to_vec();
    let folders = std::env::var("TRUTH").map_or(ours, |folder| vec![folder]);
    let desk = Desk::new();
    let mut counts = BTreeMap::<&str, (u32, u32)>::new();
    for folder in folders {
        let cases: Vec<Value> =
            serde_json::from_slice(&std::fs::read(format!("{folder}/truth.json")).unwrap()).unwrap();
        let analyze = |case: &Value| {
            let files = ["file", "beside"].map(|key| case[key].as_str().map(|file| format!("{folder}/{file}")));
            let flags = case["flags"].as_array().into_iter().flatten().map(|flag| flag.as_str().unwrap());
            desk.analyze(&files.iter().flatten().map(String::as_str).chain(flags).collect::<Vec<_>>())
        };
        for (case, report) in cases.iter().zip(cases.par_iter().map(analyze).collect::<Vec<_>>()) {
            for (check, passed, seen) in judge(&report, case) {
                let count = counts.entry(check).or_default();
                *count = (count.0 + u32::from(passed), count.1 + 1);
                if !passed {
                    println!("{check} {}: {seen}", case["file"]);
                }
            }
        }
    }
    println!("passed and tried: {counts:?}");
    assert!(!counts.is_empty() && counts.values().all(|(passed, tried)| passed == tried));
}

#[test]
fn the_evidence_is_in_the_users_terms() {
    let desk = Desk::new();
    let expected: [(&str, &[&str]); 4] = [
        ("jit_eager", &["cuLibraryLoadData", "code=sm_90"]),
        ("app_mutex", &["pthread_mutex_lock"]),
        ("cpu_bound_sampled", &["preprocess"]),
        ("py_batch_one", &["In PyTorch"]),
    ];
    expected.iter().for_each(|(name, words)| assert_says(&desk.analyze(&[&recording(name)])["findings"], words));
}

#[test]
fn tables_agree_with_nsys_stats_of_the_same_trace() {
    let desk = Desk::new();
    let ours = desk.analyze(&[&recording("pageable")]);
    // Name, count and total are the last, third and second cells of the profiler's own rows.
    let stats = std::fs::read_to_string(fixture("text/nsys_stats.csv")).unwrap();
    let rows: Vec<Vec<&str>> = stats.lines().map(|line| line.split(',').collect()).collect();
    let calls: Vec<&Vec<&str>> = rows.iter().filter(|row| row.len() == 9 && row[8].starts_with("cu")).collect();
    assert!(calls.len() > 5);
    for row in calls {
        let call = entry(&ours["calls"], "name", row[8].trim_end_matches("_v2"));
        assert_eq!(call["count"].to_string(), row[2]);
        assert_near(&call["total_s"], row[1].parse::<f64>().unwrap() / 1e9, 1e-9);
    }
    for pasted in ["nsys_stats.csv", "nsys_stats.txt"] {
        let theirs = desk.analyze(&[&fixture(&format!("text/{pasted}"))]);
        ["kernels", "kernel_s", "copies", "calls"]
            .iter()
            .for_each(|key| assert_eq!(theirs["totals"][key], ours["totals"][key]));
    }
}

#[test]
fn the_thread_count_changes_nothing() {
    let desk = Desk::new();
    let on = |threads| {
        let mut command = desk.command(&["analyze", &recording("default_stream"), "--out", threads]);
        assert!(command.env("RAYON_NUM_THREADS", threads).output().unwrap().status.success());
        REPORTS.map(|name| std::fs::read(desk.path(threads).join(name)).unwrap())
    };
    assert!(on("1") == on("7"));
}
