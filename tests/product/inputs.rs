//! Databases, however they arrive.

use crate::built::{MS, Run, US};
use crate::programs::*;
use crate::support::*;
use std::io::Write;

#[test]
fn packed_and_piped_files_read_the_same() {
    let desk = Desk::new();
    let bytes = unpacked(&recording("jit_eager"));
    let mut gz = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gz.write_all(&bytes).unwrap();
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    zip.start_file("folder/run.sqlite", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(&bytes).unwrap();
    let plain = desk.analyze(&[desk.write("odd?name#.nsys-rep", &bytes)]);
    assert_eq!(plain["totals"]["kernels"], 120);
    for packed in [gz.finish().unwrap(), zip.finish().unwrap().into_inner()] {
        assert_eq!(desk.analyze(&[desk.write("packed", packed)])["findings"], plain["findings"]);
    }
    let piped: serde_json::Value =
        serde_json::from_slice(&desk.pipe(&["analyze", "-", "--json"], &bytes).stdout).unwrap();
    assert_eq!(piped["findings"], plain["findings"]);
    assert_eq!(desk.list("../tmp"), [""; 0]);
}

#[test]
fn nvprof_rows_get_their_names_and_ranges() {
    let desk = Desk::new();
    let mut run = Run::new();
    run.on(4_000_000_000);
    for _ in 0..5 {
        run.range("frame", |run| run.upload(20, 1000, MS, false).launch(20, "_ZN3net4convIfEEvPKT_", 2 * MS).sync(20));
    }
    run.nvprof(&desk, "run");
    desk.sql("run", "UPDATE CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL SET start = 0, end = 0 WHERE rowid = 5");
    let report = desk.analyze(&["run"]);
    assert_eq!((&report["totals"]["kernels"], &report["totals"]["copies"]), (&4.into(), &5.into()));
    assert_near(&report["totals"]["busy_s"], 0.013, 1e-9);
    assert_eq!(report["kernels"][0]["name"], "conv<float>");
    assert_eq!(entry(&report["calls"], "name", "cudaMemcpyAsync")["count"], 5);
    assert_eq!(entry(&report["spans"], "label", "frame")["count"], 5);
    assert_says(&report["notes"], &["rows with no times: 1"]);
}

#[test]
fn a_call_logged_twice_counts_once() {
    let desk = Desk::new();
    let mut run = healthy();
    run.calls.extend(run.calls.clone());
    assert_eq!(desk.analyze(&[run.nsys(&desk, "run")])["totals"]["calls"], 9 * REQUESTS);
}

#[test]
fn the_files_of_two_processes_join_on_one_clock() {
    let desk = Desk::new();
    let mut second = healthy();
    second.pid = 600;
    second.nsys(&desk, "second");
    desk.sql("second", "UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = utcEpochNs + 51000000");
    let report = desk.analyze(&[healthy().nsys(&desk, "first"), "second"]);
    assert_eq!(report["totals"]["kernels"], 16 * REQUESTS);
    assert_near(&report["run"]["length_s"], 0.051 + second.end_s(), 0.001);

    desk.sql("second", "UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = utcEpochNs + 2000000000");
    let one_after_the_other = desk.analyze(&["second", "first"]);
    assert_eq!(one_after_the_other["totals"]["kernels"], 8 * REQUESTS);
    assert_says(&one_after_the_other["notes"][0], &["not one run", "trace-lens compare"]);
}

#[test]
fn a_range_keeps_only_its_stretch() {
    let desk = Desk::new();
    let run = healthy();
    let inside = run.kernels.iter().filter(|kernel| kernel.end >= 20 * MS && kernel.start <= 50 * MS).count();
    assert_eq!(desk.analyze(&[run.nsys(&desk, "run"), "--range", "20ms..0.05s"])["totals"]["kernels"], inside);
    assert_says(desk.refused(&["analyze", "run", "--range", "10s..20s"]), &["nothing was recorded"]);
}

/// Two runs of about 120 ms, the second starting 2 s after the first.
fn two_files(desk: &Desk, write: for<'n> fn(&Run, &Desk, &'n str) -> &'n str) -> Run {
    let mut second = healthy();
    second.pid = 600;
    write(&healthy(), desk, "first");
    write(&second, desk, "second");
    let tables = rusqlite::Connection::open(desk.path("second")).unwrap();
    let later = if tables.table_exists(None, "StringIds").unwrap() {
        "UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = utcEpochNs + 2000000000".to_owned()
    } else {
        let shift = |table| {
            format!("UPDATE CUPTI_ACTIVITY_KIND_{table} SET start = start + 2000000000, end = end + 2000000000;")
        };
        ["RUNTIME", "CONCURRENT_KERNEL"].map(shift).concat()
    };
    desk.sql("second", &later);
    second
}

#[test]
fn a_range_is_on_the_joined_clock() {
    // An nvprof profile's zero is its first call.
    for (write, zero) in [(Run::nsys as for<'n> fn(&Run, &Desk, &'n str) -> &'n str, 0), (Run::nvprof, MS + US)] {
        let desk = Desk::new();
        let second = two_files(&desk, write);
        let inside = second
            .kernels
            .iter()
            .filter(|kernel| kernel.end - zero >= 20 * MS && kernel.start - zero <= 50 * MS)
            .count();
        for range in ["20ms..50ms", "2.02s..2.05s"] {
            let report = desk.analyze(&["second", "first", "--range", range, "--max-events", "400"]);
            assert_eq!(report["totals"]["kernels"], inside, "{range}");
            assert!(items(&report["notes"]).iter().all(|note| note["kind"] != "warning"), "{range}");
        }
    }
}

#[test]
fn timestamps_with_no_clock_are_placed_before_the_range_is_cut() {
    let desk = Desk::new();
    let run = serve(|run, request| run.compute(request * request % 17 * MS));
    let rows = run.syncs.iter().map(|sync| format!("infer,{},{}\n", sync.start + 777 * MS, sync.end + 777 * MS));
    let table = desk.write("times", format!("label,start_ns,end_ns\n{}", rows.collect::<String>()));
    let inside = run.syncs.iter().filter(|sync| sync.end >= 300 * MS && sync.start <= 400 * MS).count();
    let report = desk.analyze(&[run.nsys(&desk, "run"), table, "--range", "300ms..400ms"]);
    assert_eq!(entry(&report["spans"], "label", "infer")["count"], inside);
}

#[test]
fn the_limit_on_events_is_for_all_inputs_together() {
    let desk = Desk::new();
    let second = two_files(&desk, Run::nsys);
    // One OS call comes with each file.
    let each = second.calls.len() + second.kernels.len() + 1;
    let enough = (2 * each).to_string();
    let too_few = (2 * each - 1).to_string();
    desk.analyze(&["first", "second", "--max-events", &enough]);
    assert_says(desk.refused(&["analyze", "first", "second", "--max-events", &too_few]), &["together hold"]);
    let log = desk.write("log", "infer took 2 ms\n");
    assert_says(
        desk.refused(&["analyze", "first", "second", log, "--max-events", &enough]),
        &["beside the other inputs"],
    );
}

#[test]
fn the_limit_on_events_holds_for_json_and_inside_an_archive() {
    let desk = Desk::new();
    let json = fixture("text/trtexec_old.json");
    assert_says(desk.refused(&["analyze", &json, "--max-events", "5"]), &["more events than the limit of 5"]);
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for name in ["a.log", "b.log"] {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all("infer took 2 ms\n".repeat(10).as_bytes()).unwrap();
    }
    let archive = desk.write("logs.zip", zip.finish().unwrap().into_inner());
    desk.analyze(&[archive, "--max-events", "20"]);
    assert_says(desk.refused(&["analyze", archive, "--max-events", "19"]), &["more lines than the limit of 19"]);
}

#[test]
fn a_processs_ordinal_is_mapped_to_its_gpu() {
    let desk = Desk::new();
    healthy().nsys(&desk, "run");
    desk.sql(
        "run",
        "INSERT INTO TARGET_INFO_GPU VALUES (1, 'Second GPU', 9, 0, 132);
         CREATE TABLE TARGET_INFO_CUDA_DEVICE AS SELECT 1 AS gpuId, 0 AS cudaId, 500 AS pid",
    );
    assert_eq!(desk.analyze(&["run"])["platform"]["gpus"], serde_json::json!(["Second GPU (compute 9.0, 132 SMs)"]));
}

#[test]
fn an_export_names_the_rank_and_the_function_that_made_each_call() {
    let desk = Desk::new();
    healthy().nsys(&desk, "run");
    desk.sql(
        "run",
        "CREATE TABLE META_DATA_CAPTURE AS SELECT 'PROCESS_0:ENVIRONMENT_VARIABLE' AS name, 'RANK=\"3\"' AS value;
         INSERT INTO StringIds VALUES (900, 'cuLaunch'), (901, '/usr/lib/libcuda.so.1'), (902, 'run_model()'), (903, '/app');
         CREATE TABLE CUDA_CALLCHAINS (id, symbol, module, stackDepth);
         INSERT INTO CUDA_CALLCHAINS VALUES (1, 902, 903, 1), (1, 900, 901, 0);
         ALTER TABLE CUPTI_ACTIVITY_KIND_RUNTIME ADD COLUMN callchainId DEFAULT 1",
    );
    desk.ok(&["export", "run", "--out", "named.json"]);
    assert_says(desk.read("named.json"), &["rank 3: thread 501 CUDA", r#""args":{"from":"run_model"}"#]);
    desk.ok(&["scrub", "run", "--out", "clean"]);
    desk.ok(&["export", "clean", "--out", "clean.json"]);
    assert_says(desk.read("clean.json"), &["rank 3: thread 501 CUDA", r#""args":{"from":"run_model"}"#]);
    desk.ok(&["export", "run", "--anonymize", "--out", "hidden.json"]);
    assert!(!desk.read("hidden.json").contains("run_model"));
}
