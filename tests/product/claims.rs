//! A report claims no more than its trace shows.

use crate::built::{MS, Run, US};
use crate::programs::*;
use crate::support::*;
use rayon::prelude::*;
use serde_json::Value;

#[test]
fn a_busy_gpu_is_not_called_efficient() {
    let desk = Desk::new();
    let mut run = healthy();
    run.grid = (500_000, 256);
    let summary = desk.analyze(&[run.nsys(&desk, "run")])["summary"].to_string();
    assert!(summary.contains("inside the kernels was not examined") && !summary.contains("efficient"), "{summary}");
}

/// The cases with `--unprofiled` hold the saving that was measured with no profiler.
#[test]
fn a_saving_that_tracing_inflates_is_a_range_that_reaches_the_true_one() {
    let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(fixture("libraries/truth.json")).unwrap()).unwrap();
    let measured = cases.par_iter().filter(|case| case["flags"].is_array() && case["causes"][0]["saving_s"].is_f64());
    let inflated = measured.filter(|case| {
        let report = Desk::new().analyze(&[&fixture(&format!("libraries/{}", case["file"].as_str().unwrap()))]);
        let finding = &report["findings"][0];
        let true_saving = number(&case["causes"][0]["saving_s"]);
        let is_inflated = true_saving < 0.8 * number(&finding["saving_s"]);
        if is_inflated {
            assert!(number(&finding["saving_low_s"]) <= true_saving && finding["confidence"] != "high", "{case}");
        }
        is_inflated
    });
    assert!(inflated.count() >= 2);
}

#[test]
fn every_output_gives_that_range_and_unprofiled_settles_it() {
    let desk = Desk::new();
    let input = fixture("libraries/solver_steps.sqlite.xz");
    let terminal = desk.ok(&["analyze", &input, "--svg", "--out", "out"]);
    let step = &desk.analyze(&[&input])["plan"][0];
    let low = format!("{:.2}", 1e3 * number(&step["saving_low_s"]));
    let high = format!("{:.1} ms", 1e3 * number(&step["saving_high_s"]));
    let files = ["post.md", "report.html", "timeline.svg"].map(|name| desk.read(&format!("out/{name}")));
    for output in [terminal, desk.ok(&["export", &input, "--out", "-"])].into_iter().chain(files) {
        assert!(output.contains(&format!("{low} ms to {high}")) || output.contains(&format!("{low}–{high}")));
    }
    assert!(desk.analyze(&[&input, "--unprofiled", "0.0102ms"])["findings"][0]["saving_low_s"].is_null());
    let waiting = &desk.analyze(&[camera().nsys(&desk, "run")])["findings"][0];
    assert_eq!((&waiting["saving_low_s"], &waiting["confidence"]), (&Value::Null, &"high".into()));
}

#[test]
fn calls_that_fail_after_a_kernels_fault_lead_the_report() {
    let desk = Desk::new();
    let report = desk.analyze(&[&recording("failed_calls")]);
    assert_eq!((codes(&report)[0], &report["lead"], &report["verdict"]), ("cuda-error", &0.into(), &"stalled".into()));
    assert_says(&report["findings"][0], &["404 of 617", "illegal memory access", "compute-sanitizer"]);
    assert!(!report["notes"].to_string().contains("profiler") && report["record_next"].is_null());
    assert_eq!(desk.run(&["analyze", &recording("failed_calls"), "--json", "--fail-on", "20%"]).status.code(), Some(1));
}

/// Gives the calls that `which` picks a status.
fn with_status(desk: &Desk, database: &str, status: u32, which: &str) {
    let table = "CUPTI_ACTIVITY_KIND_RUNTIME";
    let statements = format!(
        "ALTER TABLE {table} ADD returnValue DEFAULT 0; UPDATE {table} SET returnValue = {status} WHERE {which}"
    );
    desk.sql(database, &statements);
}

#[test]
fn only_a_status_that_loses_work_is_an_error() {
    let desk = Desk::new();
    for (call, status, only_the_first, is_error) in [
        ("cudaStreamQuery", 600, false, false),
        ("cuModuleGetFunction", 500, false, false),
        ("cudaPointerGetAttributes", 1, false, false),
        ("cudaStreamSynchronize", 4, false, false),
        ("cudaMalloc", 2, false, false),
        ("cudaLaunchKernelExC", 9, false, true),
        ("cudaMemcpy", 1, true, true),
        ("cudaStreamQuery", 710, false, true),
    ] {
        let run = serve(|run, _| run.compute(5 * MS).call(call, 5 * US));
        let named = format!("nameId = (SELECT id FROM StringIds WHERE value = '{call}')");
        with_status(&desk, run.nsys(&desk, "run"), status, if only_the_first { "rowid = 1" } else { &named });
        let expected = if is_error { "cuda-error" } else { "host-bound" };
        assert_eq!(codes(&desk.analyze(&["run"]))[0], expected, "{call} {status}");
    }
    let mut out_of_memory = healthy();
    let last = out_of_memory.compute(MS).call("cudaMalloc", 5 * US).calls.len();
    with_status(&desk, out_of_memory.nsys(&desk, "run"), 2, &format!("rowid = {last}"));
    assert_says(&desk.analyze(&["run"])["headline"], &["out of memory"]);
}

#[test]
fn an_old_runtimes_statuses_are_known_and_a_run_that_fails_is_not_compared() {
    let desk = Desk::new();
    with_status(&desk, healthy().nvprof(&desk, "failing"), 77, "rowid > 100");
    assert_says(&desk.analyze(&["failing"])["findings"][0], &["illegal memory access", "last one recorded is layer"]);
    let said = desk.refused(&["compare", healthy().nvprof(&desk, "sound"), "failing", "--fail-if-slower", "5%"]);
    assert_says(said, &["CUDA calls fail in AFTER"]);
}

#[test]
fn a_kernel_that_outlasts_later_ones_is_cut() {
    let desk = Desk::new();
    let sound = healthy();
    let mut overrun = healthy();
    overrun.kernels[10].end += 800 * MS;
    let expected = desk.analyze(&[sound.nsys(&desk, "sound")]);
    let mut in_a_graph = overrun.clone();
    in_a_graph.kernels[11].id = in_a_graph.kernels[10].id;
    for input in [overrun.nsys(&desk, "run"), in_a_graph.nsys(&desk, "graph"), desk.write("run.json", overrun.kineto())]
    {
        let report = desk.analyze(&[input]);
        assert_near(&report["totals"]["busy_s"], number(&expected["totals"]["busy_s"]), 0.001);
        assert_near(&report["run"]["steady_s"], number(&expected["run"]["steady_s"]), 0.001);
        assert_says(&report["notes"][0], &["1 GPU operation", "impossible"]);
    }
}

#[test]
fn no_saving_exceeds_the_time_that_it_comes_from() {
    let check = |seed: u64| {
        let desk = Desk::new();
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut run = crate::properties::random_run(rng);
        // Work after a long pause lies outside the loop, and the replay ends with it.
        run.compute(rng.i64(1..3000) * MS).launch(20, "check", 10 * US).sync(20);
        let report = desk.analyze(&[run.nsys(&desk, "run")]);
        for finding in items(&report["findings"]).iter().chain(items(&report["gpu_findings"])) {
            let whole = &report["run"][if finding["phase"] == "steady" { "steady_s" } else { "length_s" }];
            for field in ["saving_s", "saving_high_s", "saving_after_others_s"] {
                assert!(finding[field].as_f64().unwrap_or(0.0) <= number(whole), "seed {seed}: {finding}");
            }
        }
    };
    (0..24).into_par_iter().for_each(check);
}

#[test]
fn a_collective_under_another_name_still_shows_the_late_rank() {
    const RECORDED: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";
    let desk = Desk::new();
    assert!(desk.program("tar").args(["xf", &fixture("ranks/host_torch.tar.xz")]).status().unwrap().success());
    let ranks = ["rank0.json", "rank1.json"].map(|file| desk.read(file));
    for (name, is_marked) in [
        ("rccl_main_kernel", false),
        ("sglang::cross_device_reduce_1stage", false),
        ("exchange", true),
        ("exchange", false),
    ] {
        for (file, json) in ["a", "b"].into_iter().zip(&ranks) {
            let mark = if is_marked { "trace_lens_collective" } else { "unread" };
            desk.write(file, json.replace(RECORDED, name).replace("trace_lens_collective", mark));
        }
        assert_says(&desk.analyze(&["a", "b"])["headline"], &["wait for rank 1: host code"]);
    }
    desk.write("b", desk.read("b").replacen("\"cat\":\"kernel\",\"name\":\"exchange", "\"name\":\"missed", 1));
    assert_says(&desk.analyze(&["a", "b"])["headline"], &["wait for rank 1"]);
}

#[test]
fn on_rocm_a_name_from_the_trace_loses_no_sentence() {
    let desk = Desk::new();
    for name in ["LAMMPS_force", "MPS_step", "nvidia_port", "cudaMemWalk"] {
        let mut run = Run::new();
        (0..20).for_each(|_| _ = run.launch(20, name, 2 * MS).sync(20));
        let on_rocm = run.kineto().replace("\"cudaLaunch", "\"hipLaunch").replace("\"cudaStream", "\"hipStream");
        let [cuda, rocm] = [run.kineto(), on_rocm].map(|json| {
            let report = desk.analyze(&[desk.write("run", json)]);
            format!("{}{}", report["summary"], report["gpu_findings"][0]["evidence"]).matches(name).count()
        });
        assert!(cuda > 0 && rocm == cuda, "{name}: {rocm} of {cuda}");
    }
}
