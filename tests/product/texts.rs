//! What people paste. The expected figures are plain counts of the samples.

use crate::programs::healthy;
use crate::support::*;
use serde_json::Value;

fn read(name: &str) -> Value {
    Desk::new().analyze(&[&fixture(&format!("text/{name}"))])
}

#[test]
fn every_tegrastats_dialect_gives_its_load_and_its_finding() {
    let boards: [(&str, u32, Option<f64>, &[&str]); 6] = [
        ("tx1", 5, Some(0.05), &["host-bound"]),
        ("tx2", 5, Some(0.98), &["low-clocks"]),
        ("nano", 4, Some(0.97), &[]),
        ("xavier", 4, Some(0.3), &[]),
        ("orin_hot", 6, Some(0.99), &["low-clocks"]),
        ("no_load", 4, None, &[]),
    ];
    for (board, samples, load, found) in boards {
        let report = read(&format!("tegrastats_{board}.txt"));
        assert_eq!((&report["board"]["samples"], &*codes(&report)), (&samples.into(), found), "{board}");
        assert_eq!(report["board"]["gpu_load_mean"].as_f64().map(|load| (load * 100.0).round() / 100.0), load);
    }
    assert_says(&read("tegrastats_orin_hot.txt")["findings"], &["Heat", "nvpmodel", "jetson_clocks"]);
    assert_eq!(read("tegrastats_xavier.txt")["board"]["dla_on_share"], 0.75);
    let tx2 = &read("tegrastats_tx2.txt")["board"];
    assert_eq!((&tx2["celsius_max"], &tx2["watts_mean"]), (&41.0.into(), &6.0.into()));
}

#[test]
fn tegrastats_joins_a_trace_only_if_the_clocks_meet() {
    let desk = Desk::new();
    let log = std::fs::read_to_string(fixture("text/tegrastats_xavier.txt")).unwrap();
    let beside = |log: &str| desk.analyze(&[healthy().nsys(&desk, "run"), desk.write("log", log)])["notes"].to_string();
    assert_says(beside(&log), &["another run"]);
    // The constructed run starts at 20:26:40 UTC on that day.
    assert_says(beside(&log.replace("03-14-2026 09:30:1", "05-28-2026 20:26:4")), &["by the wall clock"]);
}

#[test]
fn summaries_and_gpu_traces_give_their_totals() {
    let summaries =
        ["nvprof_summary.txt", "nvprof_summary.csv", "nsys_stats_old.txt"].map(|name| (name, 300, 0.38, 100));
    let traces = ["nvprof_gpu_trace.txt", "nvprof_gpu_trace.csv"].map(|name| (name, 2, 0.00275, 2));
    for (name, kernels, kernel_s, copies) in summaries.into_iter().chain(traces) {
        let totals = &read(name)["totals"];
        assert_eq!((&totals["kernels"], &totals["copies"]), (&kernels.into(), &copies.into()), "{name}");
        assert_near(&totals["kernel_s"], kernel_s, 1e-9);
    }
}

#[test]
fn a_profilers_csv_survives_a_spreadsheet() {
    let desk = Desk::new();
    for name in ["nvprof_summary.csv", "nvprof_gpu_trace.csv"] {
        let text = std::fs::read_to_string(fixture(&format!("text/{name}"))).unwrap();
        let saved = text.replace(", ", " ").replace(',', ";").replace('.', ",").replace("Name", "NAME");
        assert_eq!(desk.analyze(&[desk.write("saved", saved)])["totals"], read(name)["totals"], "{name}");
    }
}

#[test]
fn a_pasted_summary_gets_the_advice_that_the_trace_would() {
    let report = read("nvprof_summary.txt");
    assert_says(
        entry(&report["findings"], "code", "first-use"),
        &["cudaStreamCreateWithFlags took 20.0 s", "maxwell_"],
    );
    assert_says(entry(&report["findings"], "code", "allocation-churn"), &["cudaMalloc (100 calls)"]);
    assert_says(&report["summary"], &["380 ms in cudaStreamSynchronize is the host waiting"]);
    assert_says(&report["notes"], &["ComputeCache", "2 lines not understood: line 1 and 4"]);
    assert_says(&report["record_next"], &["nsys profile"]);
}

#[test]
fn trtexec_times_say_whether_enqueueing_is_the_limit() {
    let new = read("trtexec_new.json");
    let old = read("trtexec_old.json");
    assert_eq!((&new["verdict"], codes(&old)), (&"gpu-bound".into(), vec!["launch-bound"]));
    assert_eq!(entry(&new["spans"], "label", "compute")["median_s"], 0.02);
    assert_eq!(entry(&old["spans"], "label", "copy in")["count"], 6);
}

#[test]
fn a_log_pasted_around_trtexecs_times_is_not_dropped_in_silence() {
    let desk = Desk::new();
    let [json, log] = ["trtexec_new.json", "tegrastats_nano.txt"]
        .map(|name| std::fs::read_to_string(fixture(&format!("text/{name}"))).unwrap());
    for (paste, warns) in
        [(format!("{log}{json}"), true), (format!("{json}{log}"), true), (format!("```json\n{json}\n```"), false)]
    {
        let report = desk.analyze(&[desk.write("paste", &paste)]);
        assert_eq!(report["notes"].to_string().contains("was not read"), warns, "{paste}");
    }
}

#[test]
fn a_last_line_cut_in_half_loses_nothing_else() {
    let desk = Desk::new();
    for (name, cut, path, left) in
        [("tegrastats_nano.txt", 200, "/board/samples", 3), ("trtexec_new.json", 60, "/iterations/count", 5)]
    {
        let bytes = std::fs::read(fixture(&format!("text/{name}"))).unwrap();
        let output = desk.pipe(&["analyze", "-", "--json"], &bytes[..bytes.len() - cut]);
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report.pointer(path).unwrap(), left, "{name}");
        assert_says(&report["notes"], &["not understood"]);
    }
}

#[test]
fn a_free_that_waits_for_the_gpu_is_not_start_up() {
    let desk = Desk::new();
    let summary = "==7== Profiling result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
 GPU activities:  100.00%  3.00000s         1  3.00000s  3.00000s  3.00000s  solve(float*)
      API calls:   99.99%  3.00010s         1  3.00010s  3.00010s  3.00010s  cudaFree
                    0.01%  30.000us         1  30.000us  30.000us  30.000us  cudaLaunchKernel
";
    let report = desk.analyze(&[desk.write("pasted", summary)]);
    assert_eq!(codes(&report), [""; 0]);
    assert_says(&report["summary"], &["in cudaFree is the host waiting"]);
}

#[test]
fn fragments_and_retyped_tables_name_what_they_were_built_to_show() {
    let pastes: [(&str, &str, &[&str], &str); 13] = [
        ("bare_numbers", "stalled", &["first-use"], "first iteration"),
        ("costly_query_call", "stalled", &["slow-call"], "cudaGetDeviceProperties"),
        ("cut_gpu_table", "stalled", &["first-use"], "start-up"),
        ("gpu_table_only", "stalled", &["copy-bound"], "98%"),
        ("gpu_trace_cut_device", "stalled", &["pageable-copy"], "pageable"),
        ("grouped_digits", "inconclusive", &[], "smooth, takes 79%"),
        ("jetpack7", "inconclusive", &[], "no GPU load"),
        ("markdown_table", "stalled", &["first-use"], "start-up"),
        ("polling", "inconclusive", &["over-sync"], "cuStreamQuery"),
        ("stage_per_line", "inconclusive", &["first-use"], "first iteration"),
        ("tiny_launches", "stalled", &["launch-bound"], "Launching"),
        ("torch_table", "stalled", &["allocation-churn"], "allocates"),
        ("trtexec_7", "gpu-bound", &[], "5.00 ms"),
    ];
    for (name, verdict, causes, headline) in pastes {
        let report = read(&format!("{name}.txt"));
        assert_eq!((&report["verdict"], &*codes(&report)), (&verdict.into(), causes), "{name}");
        assert_says(&report["headline"], &[headline]);
    }
}

#[test]
fn a_copy_within_the_host_is_no_transfer() {
    let desk = Desk::new();
    let table = std::fs::read_to_string(fixture("text/gpu_trace_cut_device.txt")).unwrap();
    let report = desk.analyze(&[desk.write("trace.txt", table.replace("HtoD", "HtoH").replace("DtoH", "HtoH"))]);
    assert_eq!(codes(&report), [""; 0]);
}
