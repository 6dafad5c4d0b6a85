//! Inputs that are no trace, cut off, hostile or too large.

use crate::built::MS;
use crate::programs::*;
use crate::support::*;

#[test]
fn a_file_that_is_no_trace_is_called_what_it_is() {
    let desk = Desk::new();
    let cases: [(&[u8], &str); 8] = [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<?xml version=\"1.0\"?><session/>", "XML"),
        (b"\x7fELF\x02\x01", "is a program"),
        (b"\x01\x02\x00\x00\x03\x04\x05", "binary data"),
        (b"Dear forum, my program is slow.", "text with no profiler's table and no timings"),
        (b"{\"orders\": []}", "is JSON"),
        (b"# trace-lens timestamps 99\n", "Upgrade"),
    ];
    for (bytes, words) in cases {
        assert_says(desk.refused(&["analyze", desk.write("run.sqlite", bytes)]), &["run.sqlite", words]);
    }
    desk.sql("shop", "CREATE TABLE orders (id)");
    assert_says(desk.refused(&["analyze", "shop"]), &["neither an nsys export nor", "orders"]);
    assert_says(desk.refused(&["analyze", "missing"]), &["missing", "cannot be opened"]);
    assert_eq!(desk.list(""), ["run.sqlite", "shop"]);
    std::fs::remove_file(desk.path("shop")).unwrap();
    assert_says(desk.refused(&["analyze", "."]), &["is a folder with no trace"]);
}

#[test]
fn a_cut_off_database_gives_what_it_holds() {
    let desk = Desk::new();
    let bytes = unpacked(&recording("sync_each"));
    let report = desk.analyze(&[desk.write("run", &bytes[..bytes.len() * 2 / 3])]);
    assert!(number(&report["totals"]["calls"]) > 100.0);
    assert_says(entry(&report["notes"], "kind", "warning"), &["cut off"]);
}

#[test]
fn impossible_rows_are_counted_and_left_out() {
    let desk = Desk::new();
    let mut run = healthy();
    run.kernels[3].end = run.kernels[3].start - MS;
    run.kernels[4].end = i64::MAX;
    run.nsys(&desk, "run");
    desk.sql("run", "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET demangledName = 9999 WHERE rowid > 477");
    let report = desk.analyze(&["run"]);
    assert_eq!(report["totals"]["kernels"], 8 * REQUESTS - 2);
    assert_says(&report["notes"], &["rows with impossible times: 2", "rows whose name is missing: 3"]);
}

#[test]
fn no_view_runs_and_the_input_stays_as_it_was() {
    let desk = Desk::new();
    let endless =
        "WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM n) SELECT start, start AS end FROM n";
    desk.sql(
        healthy().nsys(&desk, "run"),
        &format!("CREATE VIEW CUPTI_ACTIVITY_KIND_MEMCPY AS {endless}; PRAGMA journal_mode = WAL"),
    );
    let before = std::fs::read(desk.path("run")).unwrap();
    assert_eq!(desk.analyze(&["run"])["totals"]["copies"], 0);
    assert!(std::fs::read(desk.path("run")).unwrap() == before);
    assert_eq!(desk.list(""), ["run"]);
}

#[test]
fn past_a_limit_the_way_out_is_named() {
    let desk = Desk::new();
    assert_says(desk.refused(&["analyze", healthy().nsys(&desk, "run"), "--max-events", "500"]), &["--range"]);
    assert_eq!(desk.analyze(&["run", "--max-events", "500", "--range", "..40ms"])["verdict"], "gpu-bound");
    assert_says(desk.refused(&["analyze", desk.write("long", "x".repeat(2 << 20))]), &["line 1", "1 MiB"]);
    // A header that declares 2^31 pages of 4 KiB.
    let mut huge = std::fs::read(desk.path("run")).unwrap();
    huge[28] = 0x80;
    assert_says(text(&desk.pipe(&["analyze", "-"], &huge[..512]).stderr), &["32 GiB", "--range"]);
}

#[test]
fn more_events_than_fit_in_memory_are_refused() {
    let desk = Desk::new();
    // Rows are counted by their ids, and a table that fills its file could hold 15 million.
    let padded = "CREATE TABLE padding AS SELECT zeroblob(100000000);
        UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET rowid = 15000000 WHERE rowid = 1";
    desk.sql(healthy().nsys(&desk, "run"), padded);
    let args = ["-c", "ulimit -v 1400000; exec \"$0\" analyze run", env!("CARGO_BIN_EXE_trace-lens")];
    let output = desk.program("sh").env("RAYON_NUM_THREADS", "2").args(args).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_says(text(&output.stderr), &["limit of 8,960,000", "--range"]);
}

#[test]
fn a_packed_database_keeps_the_warning_about_its_log() {
    let desk = Desk::new();
    healthy().nsys(&desk, "run.sqlite");
    desk.write("run.sqlite-wal", b"\x37\x7f\x06\x82\x00\x2d\xe2\x18");
    desk.zip("run.zip", &["run.sqlite", "run.sqlite-wal"]);
    assert!(desk.program("tar").args(["cf", "run.tar", "run.sqlite", "run.sqlite-wal"]).status().unwrap().success());
    for input in ["run.sqlite", "run.zip", "run.tar"] {
        assert_says(&desk.analyze(&[input])["notes"], &["A -wal file"]);
    }
    assert_says(desk.ok(&["scrub", "run.zip", "--out", "clean"]), &["A -wal file"]);
}

#[test]
fn scrub_copies_what_a_damaged_database_holds_or_says_that_it_is_damaged() {
    let desk = Desk::new();
    let whole = unpacked(&recording("sync_each"));
    for tenths in 1..10 {
        let mut bytes = whole.clone();
        let page = bytes.len() / 4096 * tenths / 10 * 4096;
        bytes[page..page + 4096].fill(0xa5);
        let output = desk.run(&["scrub", desk.write("run", bytes), "--out", "clean"]);
        assert!(output.status.success() || text(&output.stderr).contains("damaged"), "{}", text(&output.stderr));
    }
}
