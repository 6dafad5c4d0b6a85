//! Pins what each fixture's diagnosis says: the terminal text, `post.md` and the findings.
//!
//! After a change of wording, run `just snapshots` and read the diff before committing it.

use crate::support::{Desk, fixture, items};
use rayon::prelude::*;
use serde_json::Value;
use std::fmt::Write;

/// The fields of a finding that schema 1 was released with.
const FIELDS: [&str; 11] = [
    "code",
    "phase",
    "title",
    "confidence",
    "saving_s",
    "saving_after_others_s",
    "symptoms",
    "example_s",
    "evidence",
    "facts",
    "advice",
];

fn findings(report: &Value) -> String {
    let mut text = String::new();
    for finding in items(&report["findings"]).iter().chain(items(&report["gpu_findings"])) {
        for field in FIELDS {
            match &finding[field] {
                Value::Array(rows) if ["evidence", "facts", "advice"].contains(&field) => {
                    for row in rows {
                        writeln!(text, "{field}: {row}").unwrap();
                    }
                }
                value => writeln!(text, "{field}: {value}").unwrap(),
            }
        }
        for place in finding["where"].as_array().into_iter().flatten() {
            writeln!(text, "where: {place}").unwrap();
        }
        text.push('\n');
    }
    text
}

/// One snapshot for each file of a fixture folder whose name ends in one of `endings`.
fn pin(folder: &str, endings: &[&str]) {
    let entries = std::fs::read_dir(fixture(folder)).unwrap();
    let mut files: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    files.retain(|file| endings.iter().any(|ending| file.ends_with(ending)));
    assert!(!files.is_empty());
    files.par_iter().for_each(|file| {
        let desk = Desk::new();
        let terminal = desk.ok(&["analyze", &fixture(&format!("{folder}/{file}")), "--out", "out"]);
        let post = desk.read("out/post.md").replace(env!("CARGO_PKG_VERSION"), "[version]");
        let findings = findings(&serde_json::from_str(&desk.read("out/report.json")).unwrap());
        let said = format!("{terminal}\n======== post.md\n{post}\n======== findings\n{findings}");
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(format!("{folder}-{file}"), said);
        });
    });
}

#[test]
fn recordings() {
    pin("recorded", &[".xz", ".csv", ".txt"]);
}

#[test]
fn reproducer_runs() {
    pin("repro", &[".xz"]);
}

#[test]
fn pasted_texts() {
    pin("text", &[".txt", ".csv", ".json"]);
}

#[test]
fn programs_with_stacks() {
    pin("lines", &[".sqlite.xz", "alone.samples.xz"]);
}

#[test]
fn pytorchs_profiler() {
    pin("pytorch", &["numpy.json.xz", "logging.json.xz", "download.json.xz"]);
}

#[test]
fn programs_on_libraries() {
    pin("libraries", &[".xz"]);
}

#[test]
fn jobs_of_several_ranks() {
    pin("ranks", &[".tar.xz"]);
}

#[test]
fn busy_gpus() {
    pin(
        "busy",
        &[
            "centres.sqlite.xz",
            "darknet.sqlite.xz",
            "passes.sqlite.xz",
            "threads.sqlite.xz",
            "llama.sqlite.xz",
            ".json.xz",
        ],
    );
}
