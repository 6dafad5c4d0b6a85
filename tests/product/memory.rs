//! Under any limit on memory, a command finishes or names the way out, and leaves nothing behind.

use crate::programs::*;
use crate::support::*;

/// The exit status under a limit on the data segment, in MB.
fn capped(desk: &Desk, megabytes: u32, args: &[&str]) -> i32 {
    let script = format!("ulimit -d {}; exec \"$0\" \"$@\"", 1024 * megabytes);
    let mut shell = desk.program("sh");
    shell.env("RAYON_NUM_THREADS", "2").args(["-c", &script, env!("CARGO_BIN_EXE_trace-lens")]);
    let output = shell.args(args).output().unwrap();
    let status = output.status.code();
    let said = text(&output.stderr);
    assert!(matches!(status, Some(0 | 2)), "{args:?} under {megabytes} MB: {:?} {said}", output.status);
    if status == Some(2) {
        assert!(said.contains("--range") || said.contains("shorter run"), "{args:?} under {megabytes} MB: {said}");
    }
    assert_eq!(desk.list("../tmp"), [""; 0], "{args:?} under {megabytes} MB");
    status.unwrap()
}

fn is_refused_and_then_runs(desk: &Desk, args: &[&str]) {
    let statuses = [24, 40, 56, 72, 96, 128, 2000].map(|megabytes| capped(desk, megabytes, args));
    assert_eq!((statuses[0], statuses[6]), (2, 0), "{args:?}");
}

#[test]
fn a_packed_trace_is_analyzed_or_refused() {
    let desk = Desk::new();
    is_refused_and_then_runs(&desk, &["analyze", &recording("one_blocker"), "--json"]);
}

#[test]
fn a_limit_just_over_a_gigabyte_leaves_room_for_a_small_trace() {
    let desk = Desk::new();
    for megabytes in [1040, 1070, 1100] {
        assert_eq!(capped(&desk, megabytes, &["analyze", &recording("app_mutex"), "--json"]), 0, "{megabytes} MB");
    }
}

#[test]
fn a_trace_is_scrubbed_or_refused() {
    let desk = Desk::new();
    is_refused_and_then_runs(&desk, &["scrub", healthy().nsys(&desk, "run"), "--out", "clean.xz"]);
    assert_eq!(desk.list(""), ["clean.xz", "run"]);
}

#[test]
fn many_timestamps_are_analyzed_or_refused() {
    let desk = Desk::new();
    let rows: String = (0..30_000).map(|frame| format!("frame,1,{frame}.0,{frame}.5\n")).collect();
    let times = desk.write("times", format!("label,thread,start_s,end_s\n{rows}"));
    is_refused_and_then_runs(&desk, &["analyze", times, "--json"]);
}
