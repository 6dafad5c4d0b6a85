//! `record`, with shell scripts standing in for the profilers, and `repro` where there is no GPU.

use crate::programs::*;
use crate::support::*;
use std::os::unix::fs::PermissionsExt;

const NSYS: &str = r#"
case "$1 $2" in
"profile --help") echo "'cuda', 'osrt', 'python-gil'" ;;
profile*) printf '%s\n' "$@" > arguments; while [ "$1" != --output ]; do shift; done; echo report > "$2.nsys-rep" ;;
export*) cp canned "$5" ;;
esac"#;

fn install(desk: &Desk, name: &str, script: &str) {
    std::fs::create_dir_all(desk.path("bin")).unwrap();
    // Written by a child, since a file that this process has open for writing cannot be run by its other threads.
    let path = desk.path("bin").join(name);
    let source = desk.write("../script", format!("#!/bin/sh\n{script}\n"));
    assert!(desk.program("cp").arg(source).arg(&path).status().unwrap().success());
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn record_passes_arguments_untouched_and_analyzes_with_tegrastats() {
    let desk = Desk::new();
    camera().nsys(&desk, "canned");
    install(&desk, "nsys", &format!("until [ -s board ] || [ \"$2\" = --help ]; do sleep 0.05; done{NSYS}"));
    install(&desk, "python3", "");
    install(
        &desk,
        "tegrastats",
        &format!("cat '{}'; echo $$ > board; exec sleep 60", fixture("text/tegrastats_nano.txt")),
    );
    let output = desk.run(&["record", "--out", "out", "--", "python3", "a b; $HOME", "--out"]);
    assert_says(text(&output.stdout), &["input-wait", "scrub"]);
    assert_says(text(&output.stderr), &["Running", "nsys profile"]);
    assert_says(desk.read("arguments"), &["--trace=cuda,nvtx,osrt,python-gil\n", "\npython3\na b; $HOME\n--out\n"]);
    assert_says(desk.read("out/report.json"), &["\"samples\": 4"]);
    assert!(!desk.read("out/report.json").contains("no usable time"));
    assert!(!std::path::Path::new("/proc").join(desk.read("board").trim()).exists());
}

#[test]
fn record_reads_what_nvprof_leaves() {
    let desk = Desk::new();
    allocating().nvprof(&desk, "canned");
    install(&desk, "nvprof", r#"cp canned "$(echo "$3" | sed s/%p/77/)""#);
    assert_says(desk.ok(&["record", "--profiler", "nvprof", "--", "true"]), &["allocation-churn"]);
}

#[test]
fn the_usual_failures_are_explained() {
    let desk = Desk::new();
    for (complaint, advice) in [
        ("Error: ERR_NVGPUCTRPERM", "sudo trace-lens record"),
        ("nvprof is not supported on devices with compute capability 8.0", "Install Nsight Systems"),
        ("No kernels were profiled.", "saw no CUDA work"),
    ] {
        install(&desk, "nvprof", &format!("echo '{complaint}' >&2; exit 1"));
        assert_says(desk.refused(&["record", "--profiler", "nvprof", "--", "true"]), &[advice]);
    }
    assert_says(desk.refused(&["record", "--profiler", "nvprof", "--", "no-such"]), &["no such program"]);
}

#[test]
fn an_nsys_report_is_exported_or_the_command_is_given() {
    let desk = Desk::new();
    camera().nsys(&desk, "canned");
    let report = desk.write("my run.nsys-rep", "NVIDIA Tegra Profiler Report");
    install(&desk, "nsys", NSYS);
    assert_eq!(codes(&desk.analyze(&[report]))[0], "input-wait");
    install(&desk, "nsys", "exit 1");
    assert_says(desk.refused(&["analyze", report]), &["nsys export --type sqlite --output 'my run.sqlite'"]);
}

#[test]
fn repro_lists_its_scenarios_and_simulates_nothing() {
    let desk = Desk::new();
    assert_says(desk.ok(&["repro"]), &["startup-jit", "app-lock", "cpu-beside-gpu"]);
    let output = desk.command(&["repro", "app-lock"]).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    assert_eq!((output.status.code(), desk.list("").len()), (Some(2), 0));
    assert_says(text(&output.stderr), &["NVIDIA driver"]);
}
