//! How real programs are modelled: teams of threads, passes, phases, unseen time and the profiler's cost.
//! The runs are constructed, so their answers are known.

use crate::built::{MS, Run, US};
use crate::programs::*;
use crate::support::*;
use serde_json::Value;

fn layers<'r>(run: &'r mut Run, prefix: &str, length: i64) -> &'r mut Run {
    (0..12).fold(run, |run, layer| run.compute(20 * US).launch(20, &format!("{prefix}{layer}"), length))
}

/// Twenty steps whose backward pass is on a second thread. `before` comes ahead of each.
fn training(before: impl Fn(&mut Run, i64) -> &mut Run) -> Run {
    let mut run = Run::new();
    for step in 0..20 {
        layers(before(&mut run, step), "at::native::forward", 200 * US).hand_to(502);
        layers(&mut run, "backward", 200 * US).hand_to(501).launch(20, "update", 200 * US).sync(20);
    }
    run
}

fn text_of(report: &Value) -> String {
    ["headline", "summary", "findings", "notes"].map(|part| report[part].to_string()).concat()
}

#[test]
fn threads_that_take_turns_have_one_iteration_and_one_idle_time() {
    let desk = Desk::new();
    let loading = |time| {
        training(move |run, step| run.compute(if step > 0 { time } else { 0 }).upload(20, 1 << 20, 40 * US, false))
    };
    let report = desk.analyze(&[loading(10 * MS).nsys(&desk, "run")]);
    let finding = &report["findings"][0];
    assert_eq!((&report["iterations"]["count"], &finding["code"]), (&20.into(), &"host-bound".into()));
    assert_near(&finding["facts"][0]["time_s"], 0.19, 0.02);
    assert_near(&finding["saving_s"], loading(10 * MS).end_s() - loading(0).end_s(), 0.02);
    assert_near(&finding["saving_per_iteration_s"], 0.0095, 0.02);
    assert_says(finding, &["end in an upload of 1 MiB", "num_workers", "other processes"]);
}

#[test]
fn a_checkpoint_is_told_from_a_loader_and_is_no_iteration() {
    let desk = Desk::new();
    let saving =
        training(
            |run, step| {
                if step % 6 == 5 { run.download(20, 40 << 20, MS, false).sync(20).compute(50 * MS) } else { run }
            },
        );
    let report = desk.analyze(&[saving.nsys(&desk, "run")]);
    assert_eq!(report["iterations"]["count"], 20);
    assert_says(&report["findings"][0], &["come in 3 of 20 iterations", "follow 40 MiB of downloads", "torch.save"]);
    assert!(!text_of(&report).contains("num_workers"));
}

#[test]
fn a_token_is_one_pass_though_a_kernel_changes_with_the_length() {
    let desk = Desk::new();
    let mut run = Run::new();
    for token in 0..32 {
        run.launch(20, "embed", 100 * US);
        let attention = if token % 4 == 0 { "attend_aligned" } else { "attend" };
        (0..6).for_each(|_| _ = run.launch(20, attention, 100 * US).launch(20, "mlp", 100 * US));
        run.launch(20, "head", 100 * US).sync(20);
    }
    assert_eq!(desk.analyze(&[run.nsys(&desk, "run")])["iterations"]["count"], 32);
}

#[test]
fn an_inference_lasts_until_the_next_and_not_for_its_enqueue() {
    let desk = Desk::new();
    let mut run = Run::new();
    (0..20).for_each(|_| _ = run.range("ExecutionContext::enqueue", |run| layers(run, "layer", MS)).sync(20));
    assert_near(&desk.analyze(&[run.nsys(&desk, "run")])["iterations"]["median_s"], 0.012, 0.01);
}

#[test]
fn ranks_share_their_iterations() {
    let desk = Desk::new();
    let rank = |pid, name| {
        let mut run = serve(|run, _| run.launch(20, "ncclDevKernel_AllReduce", 100 * US));
        run.pid = pid;
        run.nsys(&desk, name)
    };
    assert_eq!(desk.analyze(&[rank(500, "a"), rank(600, "b")])["iterations"]["count"], REQUESTS);
}

#[test]
fn compiling_in_the_first_iterations_alone_is_start_up() {
    let desk = Desk::new();
    let run = serve(|run, request| if request < 3 { run.compute(900 * MS).call("cuModuleLoadData", MS) } else { run });
    assert_eq!(codes(&desk.analyze(&[run.nsys(&desk, "run")])), ["first-use"]);
}

#[test]
fn compiling_in_each_iteration_of_a_short_capture_recurs() {
    let desk = Desk::new();
    let mut run = Run::new();
    (0..3).for_each(|_| _ = layers(run.compute(900 * MS).call("cuModuleLoadData", MS), "layer", MS).sync(20));
    assert_eq!(codes(&desk.analyze(&[run.nsys(&desk, "run")]))[0], "recompile");
}

#[test]
fn launches_that_nothing_ends_are_said_to_be_perhaps_layers() {
    let desk = Desk::new();
    let mut run = Run::new();
    (0..24).for_each(|_| _ = layers(&mut run, "at::native::part", 200 * US));
    let doubts = |run: &Run| text_of(&desk.analyze(&[run.nsys(&desk, "run")])).contains("layers of a longer pass");
    assert!(doubts(run.sync(20)));
    assert!(!doubts(&training(|run, _| run)));
}

#[test]
fn a_program_that_times_its_own_stages_is_not_autotuning() {
    let desk = Desk::new();
    let timed = serve(|run, _| {
        (0..5).fold(run, |run, stage| {
            run.call("cudaEventRecord", US)
                .launch(20, &format!("stage{stage}"), MS)
                .call("cudaEventRecord", US)
                .sync(20)
        })
    });
    let report = desk.analyze(&[timed.nsys(&desk, "run")]);
    assert_eq!((&report["verdict"], &report["iterations"]["count"]), (&"gpu-bound".into(), &REQUESTS.into()));
}

#[test]
fn a_wait_for_a_compiler_is_start_up_and_the_headline_says_so() {
    let desk = Desk::new();
    let mut run = Run::new();
    run.call("cudaMalloc", 100 * US).wait("waitpid", 20_000 * MS);
    (0..30).for_each(|layer| _ = run.compute(MS).launch(20, &format!("layer{layer}"), 10 * US));
    let report = desk.analyze(&[run.nsys(&desk, "run")]);
    assert_eq!(report["verdict"], "inconclusive");
    assert_says(&report["headline"], &["start-up"]);
    assert_says(&report["summary"], &["waitpid", "child process"]);
}

#[test]
fn an_upload_of_the_weights_is_no_first_use() {
    let desk = Desk::new();
    let mut run = serve(|run, request| if request == 0 { run.upload(20, 700_000_000, 1500 * MS, true) } else { run });
    // A pageable upload returns once its last part is staged, just before it ends.
    run.calls[0].end -= 100 * US;
    assert_eq!(codes(&desk.analyze(&[run.nsys(&desk, "run")])), ["pageable-copy"]);
}

#[test]
fn time_that_the_trace_does_not_show_is_named_and_not_priced() {
    let desk = Desk::new();
    for call in ["cudaLaunchHostFunc", "cudaMemPrefetchAsync", "cudaGraphicsMapResources"] {
        let before_sync = serve(|run, _| run.launch(20, "first", 100 * US).hold(20, call, 3 * MS).sync(20));
        let before_kernels = serve(|run, _| run.hold(20, call, 3 * MS));
        for run in [before_sync, before_kernels] {
            let report = desk.analyze(&[run.nsys(&desk, "run")]);
            assert_eq!((codes(&report), &report["verdict"]), (vec![], &"inconclusive".into()), "{call}");
            assert_says(&report["headline"], &[call]);
        }
    }
}

#[test]
fn launches_with_no_kernel_row_are_counted_and_not_priced() {
    let desk = Desk::new();
    let mut run = healthy();
    run.kernels.drain(100..301);
    let report = desk.analyze(&[run.nsys(&desk, "run")]);
    assert_eq!(codes(&report), [""; 0]);
    assert_says(&report["notes"], &["no kernel row for 201 launches"]);
}

#[test]
fn graphs_and_copies_with_no_row_are_not_priced() {
    let desk = Desk::new();
    let graphs = serve(|run, _| run.hold(20, "cudaGraphLaunch", 3 * MS).sync(20));
    let mut copies = prefetching(false);
    copies.transfers.clear();
    for (run, warning) in [(graphs, "no kernel row for 60 launches"), (copies, "60 copy calls but no row")] {
        let report = desk.analyze(&[run.nsys(&desk, "run")]);
        assert_eq!(codes(&report), [""; 0], "{warning}");
        assert_says(&report["notes"], &[warning]);
    }
}

#[test]
fn the_profilers_own_reason_for_an_empty_capture_is_passed_on_and_survives_scrub() {
    let desk = Desk::new();
    desk.sql(
        Run::new().nsys(&desk, "run"),
        "CREATE TABLE DIAGNOSTIC_EVENT (text); INSERT INTO DIAGNOSTIC_EVENT VALUES ('see /home/canary/out.log'),
         ('Installed CUDA driver version (13.1) is not supported by this build of Nsight Systems. See /home/canary')",
    );
    desk.ok(&["scrub", "run", "--out", "safe.sqlite"]);
    assert!(!desk.read("safe.sqlite").contains("canary"));
    for input in ["run", "safe.sqlite"] {
        assert_says(&desk.analyze(&[input])["notes"], &["driver (CUDA 13.1) is not supported"]);
    }
}

#[test]
fn migrations_inside_kernels_are_page_faults_in_both_profilers() {
    let desk = Desk::new();
    let mut run = Run::new();
    (0..10).for_each(|_| _ = run.launch(20, "add", 10 * MS).sync(20));
    // 80 migrations of 300 KB in the first 8 ms of each kernel. Prefetched, an A100's link moves them in 1 ms.
    let rows = |zero: i64, rest: &str| {
        let starts =
            run.kernels.iter().flat_map(|kernel| (0..80).map(move |page| zero + kernel.start + page * 100 * US));
        starts.map(|start| format!("({},{},{rest})", start + 50 * US, start + 100 * US)).collect::<Vec<_>>().join(",")
    };
    let copies = "CUPTI_ACTIVITY_KIND_MEMCPY (start,end,globalPid,bytes,copyKind,migrationCause)";
    let values = rows(0, &format!("{},300000,11,2", run.pid << 24));
    desk.sql(run.nsys(&desk, "nsys"), &format!("CREATE TABLE {copies}; INSERT INTO {copies} VALUES {values}"));
    let counters = "CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER (start,end,counterKind,value,dstId,flags)";
    let values = rows(crate::built::EPOCH, "1,300000,0,2");
    desk.sql(run.nvprof(&desk, "nvprof"), &format!("CREATE TABLE {counters}; INSERT INTO {counters} VALUES {values}"));
    desk.ok(&["scrub", "nvprof", "--out", "safe.nvvp"]);
    for (input, copies) in [("nsys", 800), ("nvprof", 0), ("safe.nvvp", 0)] {
        let report = desk.analyze(&[input]);
        assert_eq!((codes(&report), &report["totals"]["copies"]), (vec!["page-faults"], &copies.into()), "{input}");
        assert_near(&report["findings"][0]["saving_s"], 0.070, 0.01);
    }
}

#[test]
fn a_frame_filter_is_a_round_trip_only_on_condition_and_pinning_comes_first() {
    let desk = Desk::new();
    let filter = |pageable| {
        let mut run = Run::new();
        for _ in 0..30 {
            run.upload(20, 8_000_000, 2 * MS, pageable).launch(20, "filter", MS).download(
                20,
                8_000_000,
                2 * MS,
                pageable,
            );
        }
        desk.analyze(&[run.sync(20).nsys(&desk, "run")])
    };
    let report = filter(true);
    assert_eq!(codes(&report)[..2], ["pageable-copy", "round-trip"]);
    assert_says(&report["findings"][1], &["only if it is the same data"]);
    // These uploads are queued before the downloads have ended.
    assert!(!codes(&filter(false)).contains(&"round-trip"));
}

#[test]
fn processes_whose_short_kernels_overlap_are_not_taking_turns() {
    let desk = Desk::new();
    let process = |pid: i64, name| {
        let mut run = Run::new();
        run.compute(pid % 500 * US).pid = pid;
        // Sharing the SMs makes some kernels of each far longer than others.
        (0..300).for_each(|at| _ = run.launch(20, "layer", if at % 5 == 0 { 2 * MS } else { 300 * US }));
        run.sync(20).nsys(&desk, name)
    };
    assert_eq!(codes(&desk.analyze(&[process(500, "a"), process(600, "b")])), [""; 0]);
}

#[test]
fn being_preempted_is_not_waiting_for_input() {
    let desk = Desk::new();
    let off_cpu = |stretches: &[(i64, i64)]| {
        let run = serve(|run, _| run.compute(20 * MS));
        let mut rows = Vec::new();
        for (sync, (from, to)) in run.syncs.iter().flat_map(|sync| stretches.iter().map(move |part| (sync, part))) {
            let thread = run.pid << 24 | 501;
            rows.push(format!("({thread},{},0,0),({thread},{},1,0)", sync.end + from * MS, sync.end + to * MS));
        }
        let table = "SCHED_EVENTS (globalTid,start,isSchedIn,threadState)";
        desk.sql(
            run.nsys(&desk, "run"),
            &format!("CREATE TABLE {table}; INSERT INTO {table} VALUES {}", rows.join(",")),
        );
        desk.analyze(&["run"])
    };
    let preempted = off_cpu(&[(2, 6), (9, 13), (15, 19)]);
    assert_eq!(codes(&preempted), ["host-bound"]);
    assert_says(&preempted["findings"][0], &["taking its core"]);
    assert_eq!(codes(&off_cpu(&[(1, 19)]))[0], "input-wait");
}

#[test]
fn the_interpreter_lock_is_suspected_only_when_the_gaps_point_to_it() {
    let desk = Desk::new();
    let suspects = |gaps: [i64; 2]| {
        let run = serve(|run, _| run.compute(gaps[0]).launch(20, "at::native::fill", 10 * US).compute(gaps[1]));
        desk.analyze(&[run.nvprof(&desk, "run")])["notes"].to_string().contains("Suspect python-gil")
    };
    assert!(suspects([5100 * US, 5100 * US]));
    assert!(!suspects([10 * MS, 0]));
}

/// Launches of 26 µs with the profiler, and kernels of 20 µs.
fn close_to_the_limit() -> Run {
    let mut run = Run::new();
    (0..20).for_each(|_| {
        _ = (0..20).fold(&mut run, |run, block| layers(run, &format!("block{block}_"), 19 * US)).sync(20)
    });
    run
}

#[test]
fn a_finding_that_tracing_could_explain_says_so_and_the_unprofiled_time_settles_it() {
    let desk = Desk::new();
    let run = close_to_the_limit().nsys(&desk, "run");
    let recorded = desk.analyze(&[run]);
    let finding = &recorded["findings"][0];
    assert_eq!((&finding["code"], &finding["confidence"]), (&"launch-bound".into(), &"medium".into()));
    assert_says(finding, &["--unprofiled"]);

    // The 240 kernels take 4.56 ms. What is over that is the launches' doing.
    let quick = desk.analyze(&[run, "--unprofiled", "4.9ms"]);
    assert_eq!((&quick["verdict"], &quick["totals"]), (&"gpu-bound".into(), &recorded["totals"]));
    let slow = desk.analyze(&[run, "--unprofiled", "6ms"]);
    assert_eq!((&slow["verdict"], &slow["findings"][0]["confidence"]), (&"stalled".into(), &"high".into()));
    assert_near(&slow["findings"][0]["saving_per_iteration_s"], 0.00144, 0.1);
}

#[test]
fn a_helper_on_the_loops_stream_does_not_hold_up_the_unprofiled_run() {
    let desk = Desk::new();
    let mut run = Run::new();
    for step in 0..20 {
        (0..20).fold(&mut run, |run, block| layers(run, &format!("block{block}_"), 19 * US)).sync(20);
        if step == 15 {
            run.hand_to(502).download(20, 1 << 20, 40 * US, false).on(501).compute(200 * US);
            run.on(502).call("cudaStreamQuery", 3 * MS).on(501);
        }
    }
    let report = desk.analyze(&[run.nsys(&desk, "run"), "--unprofiled", "4.9ms"]);
    assert_eq!((&report["verdict"], codes(&report).contains(&"default-stream")), (&"gpu-bound".into(), false));
    assert_near(&report["unprofiled"]["modelled_s"], 0.0049, 0.03);
}

#[test]
fn an_unprofiled_time_that_cannot_be_met_is_a_warning_and_a_bad_one_is_refused() {
    let desk = Desk::new();
    let run = close_to_the_limit().nsys(&desk, "run");
    assert_says(&desk.analyze(&[run, "--unprofiled", "1ms"])["notes"], &["it still takes"]);
    let unused = desk.analyze(&[run, "--unprofiled", "1s"]);
    assert_says(&unused["notes"], &["longer than under the profiler"]);
    assert_eq!(unused["findings"][0]["confidence"], "medium");
    assert_says(&desk.analyze(&[&fixture("text/nsys_stats.txt"), "--unprofiled", "1s"])["notes"], &["was not used"]);
    assert_says(desk.refused(&["analyze", run, "--unprofiled", "15"]), &["unit"]);
    assert_says(desk.refused(&["analyze", run, "--unprofiled", "0"]), &["longer than 0"]);
}

#[test]
fn a_report_that_counted_each_threads_passes_is_matched_by_its_kernels() {
    let desk = Desk::new();
    let slow = training(|run, _| run.compute(5 * MS));
    let fast = training(|run, _| run);
    let mut old = desk.analyze(&[slow.nsys(&desk, "slow")]);
    old.as_object_mut().unwrap().remove("phases");
    old["iterations"].as_object_mut().unwrap().remove("counts_passes");
    old["iterations"]["count"] = 40.into();
    old["iterations"]["steady_count"] = 40.into();
    let comparison = desk.json("compare", &[desk.write("old.json", old.to_string()), fast.nsys(&desk, "fast")]);
    assert_near(&comparison["change_s"], -0.095, 0.02);
    assert_near(&comparison["per_iteration"]["after_s"], (fast.end_s() - 0.001) / 20.0, 0.02);
}

#[test]
fn the_first_card_is_the_headlines() {
    let desk = Desk::new();
    let run = serve(
        |run, request| if request == 0 { run.call("cudaStreamCreateWithFlags", 5000 * MS) } else { run.compute(MS) },
    );
    desk.ok(&["analyze", run.nsys(&desk, "run"), "--out", "out"]);
    for (file, mark) in [("out/report.html", "<h3>"), ("out/post.md", "### ")] {
        let page = desk.read(file);
        assert!(page.split(mark).nth(1).unwrap().starts_with("1. One-time start-up"), "{file}");
    }
}
