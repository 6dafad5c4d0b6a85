//! Databases, however they arrive.

use crate::built::{MS, Run};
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
    let (desk, mut run) = (Desk::new(), Run::new());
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
    let (desk, mut run) = (Desk::new(), healthy());
    run.calls.extend(run.calls.clone());
    assert_eq!(desk.analyze(&[run.nsys(&desk, "run")])["totals"]["calls"], 9 * REQUESTS);
}

#[test]
fn the_files_of_two_processes_join_on_one_clock() {
    let (desk, mut second) = (Desk::new(), healthy());
    second.pid = 600;
    second.nsys(&desk, "second");
    desk.sql("second", "UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = utcEpochNs + 2000000000");
    let report = desk.analyze(&[healthy().nsys(&desk, "first"), "second"]);
    assert_eq!(report["totals"]["kernels"], 16 * REQUESTS);
    assert_near(&report["run"]["length_s"], 2.0 + second.end_s(), 0.001);
}

#[test]
fn a_range_keeps_only_its_stretch() {
    let (desk, run) = (Desk::new(), healthy());
    let inside = run.kernels.iter().filter(|kernel| kernel.end >= 20 * MS && kernel.start <= 50 * MS).count();
    assert_eq!(desk.analyze(&[run.nsys(&desk, "run"), "--range", "20ms..0.05s"])["totals"]["kernels"], inside);
    assert_says(desk.refused(&["analyze", "run", "--range", "10s..20s"]), &["nothing was recorded"]);
}
