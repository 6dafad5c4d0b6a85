//! Where a finding lies, in every output, from the stacks that nsys recorded of `fixtures/programs`.

use crate::programs::preprocessing;
use crate::support::*;
use serde_json::Value;

fn with_stacks(name: &str) -> String {
    fixture(&format!("lines/{name}.sqlite.xz"))
}

#[test]
fn every_output_names_the_line() {
    let desk = Desk::new();
    let input = with_stacks("camera");
    assert_says(desk.ok(&["analyze", &input, "--svg", "--out", "out"]), &["lines.py:46 in step"]);
    desk.ok(&["export", &input, "--out", "out/perfetto.json"]);
    for file in ["post.md", "report.html", "timeline.svg", "perfetto.json"] {
        assert_says(desk.read(&format!("out/{file}")), &["lines.py:46"]);
    }
}

#[test]
fn a_line_gets_the_library_that_it_calls_and_a_sleep_gets_none() {
    let desk = Desk::new();
    let library = |name| desk.analyze(&[&with_stacks(name)])["findings"][0]["where"][0]["library"].clone();
    assert_eq!((library("video"), library("camera")), ("OpenCV".into(), Value::Null));
}

#[test]
fn a_lock_has_its_holder_first_and_then_its_waiter() {
    let report = Desk::new().analyze(&[&with_stacks("tracker"), &fixture("lines/tracker.samples.xz")]);
    let places = items(&report["findings"][0]["where"]);
    let line = |holds: bool| &places.iter().find(|place| (place["holds"] == true) == holds).unwrap()["line"];
    assert_eq!((&places[0]["holds"], line(true), line(false)), (&true.into(), &55.into(), &62.into()));
}

#[test]
fn with_no_stacks_the_range_is_named() {
    let desk = Desk::new();
    let report = desk.analyze(&[preprocessing(5_000_000).nsys(&desk, "run")]);
    assert_eq!(first_place(&report["findings"][0]), "decode");
    assert_says(&report["notes"], &["trace-lens record"]);
}

#[test]
fn an_export_that_dropped_the_frames_gets_the_flag() {
    let desk = Desk::new();
    desk.sql(desk.write("run", unpacked(&with_stacks("camera"))), "UPDATE NVTX_EVENTS SET jsonText = NULL");
    let report = desk.analyze(&["run"]);
    assert_eq!(codes(&report)[0], "input-wait");
    assert_says(&report["notes"], &["--include-json true"]);
}

/// The layout is that of `nsys export --include-blobs true`, version 2025.3.
#[test]
fn frames_exported_as_bytes_read_the_same() {
    let desk = Desk::new();
    desk.sql(
        desk.write("run", unpacked(&with_stacks("camera"))),
        "CREATE TABLE NVTX_PAYLOAD_SCHEMAS (domainId, name, payloadSize);
         INSERT INTO NVTX_PAYLOAD_SCHEMAS VALUES (1, 'Python Periodic Sampling', NULL), (1, NULL, 24);
         CREATE TABLE NVTX_PAYLOAD_SCHEMA_ENTRIES (domainId, name, offset);
         INSERT INTO NVTX_PAYLOAD_SCHEMA_ENTRIES VALUES
             (1, 'Thread state', 8), (1, 'Frames', 16), (1, 'Function', NULL), (1, 'File', 8), (1, 'Line', 16);
         CREATE TABLE NVTX_PAYLOAD_ENUM_ENTRIES AS SELECT 1 AS domainId, 'Running' AS name, 1 AS value;",
    );
    let db = rusqlite::Connection::open(desk.path("run")).unwrap();
    let mut list = db.prepare("SELECT rowid, jsonText FROM NVTX_EVENTS WHERE jsonText IS NOT NULL").unwrap();
    let rows: Vec<(i64, String)> =
        list.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap().flatten().collect();
    for (row, json) in rows {
        let payload: Value = serde_json::from_str(&json).unwrap();
        let frames = items(&payload["Python"]["Frames"]).iter();
        let fields = frames.flat_map(|frame| ["Function", "File", "Line"].map(|key| frame[key].as_i64().unwrap()));
        let bytes: Vec<u8> = [1, 1].into_iter().chain(fields).flat_map(i64::to_le_bytes).collect();
        db.execute("UPDATE NVTX_EVENTS SET jsonText = NULL, binaryData = ? WHERE rowid = ?", (bytes, row)).unwrap();
    }
    assert_eq!(first_place(&desk.analyze(&["run"])["findings"][0]), "lines.py:46 in step");
}

#[test]
fn scrub_keeps_the_frames_and_anonymize_hides_them() {
    let desk = Desk::new();
    let input = with_stacks("numpy_between_stages_stacks");
    desk.ok(&["scrub", &input, "--out", "clean"]);
    assert!(!desk.read("clean").contains("canary"));
    assert_eq!(desk.analyze(&["clean"])["findings"], desk.analyze(&[&input])["findings"]);

    let printed = desk.ok(&["analyze", &input, "--anonymize", "--svg", "--out", "out"]);
    desk.ok(&["scrub", &input, "--anonymize", "--out", "out/hidden"]);
    let files = desk.list("out").into_iter().map(|name| desk.read(&format!("out/{name}")));
    for text in files.chain([printed]) {
        assert!(!text.contains("programs.py") && !text.contains("numpy_between_stages"));
    }
    assert_eq!(desk.analyze(&["out/hidden"])["findings"][0]["where"][0]["line"], 263);
}

/// nsys records the sleep twice: as an OS call with a stack, and as time off the CPU with none.
#[test]
fn a_sleep_has_all_its_time_at_its_place() {
    let finding = &Desk::new().analyze(&[&fixture("lines/sleeping.sqlite.xz")])["findings"][0];
    assert_eq!((&finding["code"], first_place(finding)), (&"input-wait".into(), "main".to_owned()));
    assert_near(&finding["where"][0]["time_s"], 200.0 * 0.003, 0.05);
}
