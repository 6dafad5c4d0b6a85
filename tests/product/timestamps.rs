//! The user's own timestamps, alone and beside a trace.

use crate::programs::healthy;
use crate::support::*;

#[test]
fn every_way_of_saving_two_inferences_of_250_ms_reads_the_same() {
    let desk = Desk::new();
    let plain = "label,thread,start,end\ninfer,1,10.0,10.25\ninfer,1,11.0,11.25\n";
    let tables = [
        plain,
        "infer,1,10.0,10.25\ninfer,1,11.0,11.25",
        "\u{feff}My timings\r\n\r\nLABEL;Start (ms);END (ms)\r\ninfer;1.000,5;1.250,5\r\n;;\r\ninfer;2.000,5;2.250,5\r\n",
        "name\tstart_us\tduration_us\ninfer\t0\t250000\ninfer\t900000\t250000\n",
        "label,duration\n\"infer\",250 ms\ninfer,0.25s\n",
        "label,start,end\ninfer,1780000000000000000,1780000000250000000\ninfer,1780000001000000000,1780000001250000000\n",
        "label,start,end\ninfer,2026-05-01T10:00:00Z,2026-05-01T10:00:00.25Z\ninfer,2026-05-01T12:00:01+02:00,2026-05-01T12:00:01.25+02:00\n",
        "loading\n[INFO] infer #1 took 0.25s\nsaved\n[INFO] infer #2 took 250 ms\n",
        "frame,decode_ms,infer_ms\n1,4.5,250\n2,4.0,0.25 s\n",
        "frame;Decode (ms);Infer (ms)\n1;4,5;250,0\n2;4;250\n",
        "Speed: 1.2ms preprocess, 250.0ms infer\nSpeed: 1.1ms preprocess, 250.0ms infer\n",
        "[detector-1] frame 1: infer took 0m0.25s\n[detector-1] frame 2: infer took 0m0.25s\n",
    ];
    let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in tables.map(str::as_bytes).into_iter().chain([&*utf16]) {
        let spans = &desk.analyze(&[desk.write("times", bytes)])["spans"];
        let infer = entry(spans, "label", "infer");
        assert_eq!((&infer["count"], &infer["median_s"]), (&2.into(), &0.25.into()), "{}", text(bytes));
    }
}

#[test]
fn a_stray_byte_changes_no_other_line() {
    let desk = Desk::new();
    let log = ["décodage took 250 µs\n".as_bytes(), b"caf\xe9\n", "décodage took 250 µs\n".as_bytes()].concat();
    let report = desk.analyze(&[desk.write("log", log)]);
    assert_eq!(entry(&report["spans"], "label", "décodage")["total_s"], 0.0005);
    assert_says(&report["notes"], &["Line 2 holds bytes that are not UTF-8"]);
}

#[test]
fn microseconds_saved_as_windows_1252_stay_microseconds() {
    let desk = Desk::new();
    let texts: [&[u8]; 3] = [b"label,duration_\xb5s\na,250\n", b"label,duration\na,250 \xb5s\n", b"a took 250 \xb5s\n"];
    for bytes in texts {
        assert_eq!(desk.analyze(&[desk.write("times", bytes)])["spans"][0]["total_s"], 0.00025);
    }
}

#[test]
fn what_is_ambiguous_names_the_flag_that_settles_it() {
    let desk = Desk::new();
    for (table, flag, value, median) in [
        ("label,start,end\na,0,250\na,1000,1250\n", "--unit", "ms", 0.25),
        ("frame\tinfer_ms\n1\t1,250\n2\t1,250\n", "--decimal", "comma", 0.00125),
        ("label\tduration_ms\na\t1,250\na\t1,250\n", "--decimal", "point", 1.25),
    ] {
        assert_says(desk.refused(&["analyze", desk.write("times", table)]), &[flag]);
        assert_eq!(desk.analyze(&["times", flag, value])["spans"][0]["median_s"], median);
    }
}

#[test]
fn log_lines_show_a_slow_first_iteration() {
    let report = Desk::new().analyze(&[&fixture("recorded/jit_eager.stdout.txt")]);
    assert_eq!(codes(&report), ["first-use"]);
    assert_near(&report["findings"][0]["saving_s"], 9.58 - 0.03, 1e-6);
}

#[test]
fn alone_they_say_which_label_slows_which() {
    let desk = Desk::new();
    let rows = (0..20).map(|second| match second % 2 {
        0 => format!("infer,a,{second}.0,{second}.1\n"),
        _ => format!("infer,a,{second}.0,{second}.3\ntrack,b,{second}.0,{second}.25\n"),
    });
    let report = desk.analyze(&[desk.write("times", rows.collect::<String>())]);
    assert_says(
        &report["notes"],
        &["infer\\\" is slower while \\\"track\\\" runs: 300 ms against 100 ms", "python-gil"],
    );
}

#[test]
fn beside_their_trace_they_are_its_iterations() {
    let report = Desk::new().analyze(&[&recording("gil"), &fixture("recorded/gil.timestamps.csv")]);
    assert_eq!((&report["iterations"]["label"], &report["iterations"]["count"]), (&"infer".into(), &20.into()));
    assert_eq!(codes(&report)[0], "python-gil");
    assert_says(&report["notes"], &["by the wall clock"]);
}

#[test]
fn those_of_another_run_get_a_warning() {
    let desk = Desk::new();
    let report = desk.analyze(&[healthy().nsys(&desk, "run"), &fixture("recorded/gil.timestamps.csv")]);
    assert_says(entry(&report["notes"], "kind", "warning"), &["another run"]);
    assert_eq!(report["iterations"]["source"], "sequence");
}

#[test]
fn monotonic_times_are_tied_by_the_traces_own_reading_of_that_clock() {
    let desk = Desk::new();
    let table = desk.write("times", "label,start_s,end_s\na,5000.01,5000.02\na,5000.03,5000.04\n");
    assert_says(&desk.analyze(&[healthy().nsys(&desk, "run"), table])["notes"], &["by CLOCK_MONOTONIC"]);
}

#[test]
fn a_stages_cell_that_is_no_time_is_counted() {
    let desk = Desk::new();
    let report = desk.analyze(&[desk.write("times", "frame,decode_ms,infer_ms\n1,n/a,250\n2,4,250\n3,,250\n")]);
    assert_eq!(entry(&report["spans"], "label", "infer")["count"], 3);
    assert_says(&report["notes"], &["cells that hold no time: 1"]);
}
