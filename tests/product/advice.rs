//! Advice must not break a program: tips carry their conditions, the manual's samples are those that were checked on a
//! GPU, and no GPU is promised more than its published rates.

use crate::built::{MS, Run, US};
use crate::programs::{allocating, faults, serve};
use crate::support::*;
use rayon::prelude::*;
use serde_json::Value;

/// Names of ranges that give away PyTorch, TensorRT, JAX, CuPy, Numba and TensorFlow, and one that gives away nothing.
const FRAMEWORKS: [&str; 7] = ["libtorch", "nvinfer", "jaxlib", "cupy_", "cudapy::", "libtensorflow", "own"];

/// Recordings of the causes that no constructed fault shows.
const RECORDINGS: [&str; 7] = [
    "recorded/default_stream",
    "recorded/gil",
    "recorded/py_batch_one",
    "busy/acc_outer_loop",
    "busy/forty_blocks",
    "busy/nchw_layers",
    "busy/thrust_passes",
];

/// A tip that names the action must also have one of the conditions.
const CONDITIONS: [(&str, &[&str]); 21] = [
    ("non_blocking=True", &["synchronize", "until its copy is over"]),
    ("torch.cuda.stream(", &["wait_stream"]),
    ("copy to a pinned tensor", &["side.synchronize() before you read"]),
    ("upload the next pinned batch", &["record_stream"]),
    ("cudaMemcpyAsync", &["before the host reads or refills"]),
    ("empty_pinned", &["Synchronize"]),
    ("pinned_array", &["Synchronize"]),
    ("on a second stream", &["with events"]),
    ("Non-blocking streams", &["race"]),
    ("cudaMallocAsync", &["build with CUDA 11.2"]),
    ("Allocate once", &["last use"]),
    ("other processes", &["share no variables"]),
    ("multiprocessing", &["share no variables"]),
    ("num_workers", &["IterableDataset"]),
    ("Pad changing shapes", &["mask"]),
    ("fused=True", &["Adam"]),
    ("in a CUDA graph", &["same buffer", "an address changes"]),
    ("DLPack", &["clone"]),
    ("channels_last)", &[".reshape()"]),
    ("collapse(n)", &["independent"]),
    ("one thread for each element", &["check its bounds"]),
];

fn tips_in(report: &Value) -> Vec<String> {
    let all = items(&report["findings"]).iter().chain(items(&report["gpu_findings"]));
    all.flat_map(|finding| items(&finding["advice"])).map(|tip| tip.as_str().unwrap().to_owned()).collect()
}

fn analyze(run: &Run) -> Value {
    let desk = Desk::new();
    desk.analyze(&[run.nsys(&desk, "run")])
}

/// Twenty requests that fill the GPU with these kernels.
fn busy_with(kernels: &[&str]) -> Run {
    let mut run = Run::new();
    run.grid = (4000, 256);
    for _ in 0..20 {
        for name in kernels {
            run.launch(7, name, 2 * MS);
        }
        run.sync(7);
    }
    run
}

#[test]
fn a_tip_that_needs_a_condition_states_it() {
    let operators = ["sin", "exp", "tanh"]
        .map(|name| format!("void at::native::vectorized_elementwise_kernel<4, at::native::{name}_kernel_cuda>(int)"));
    let mut runs = vec![busy_with(&operators.each_ref().map(String::as_str))];
    let loading = serve(|run, _| run.compute(5 * MS).upload(20, 1_000_000, 50 * US, false));
    for faulty in faults().into_iter().map(|(_, faulty, _)| faulty).chain([loading]) {
        for framework in FRAMEWORKS {
            let mut run = faulty.clone();
            // The driver of this GPU has cudaMallocAsync.
            run.capability = (8, 7);
            run.range(framework, |run| run.compute(US));
            runs.push(run);
        }
    }
    let mut tips: Vec<String> = runs.par_iter().flat_map(|run| tips_in(&analyze(run))).collect();
    for name in RECORDINGS {
        tips.extend(tips_in(&Desk::new().analyze(&[&fixture(&format!("{name}.sqlite.xz"))])));
    }
    for (action, conditions) in CONDITIONS {
        let naming: Vec<&String> = tips.iter().filter(|tip| tip.contains(action)).collect();
        assert!(!naming.is_empty(), "no tip names {action:?}");
        for tip in naming {
            assert!(conditions.iter().any(|condition| tip.contains(condition)), "{conditions:?} is not in: {tip}");
        }
    }
}

#[test]
fn a_pool_is_not_advised_where_the_driver_may_lack_it() {
    let mut run = allocating();
    run.capability = (6, 2);
    let tips = tips_in(&analyze(&run)).join(" ");
    assert!(tips.contains("Allocate once") && !tips.contains("cudaMallocAsync"), "{tips}");
}

#[test]
fn every_sample_is_the_one_that_was_checked_on_a_gpu() {
    let checked: Value = serde_json::from_str(include_str!("../samples/checked.json")).unwrap();
    let manual = Desk::new().ok(&["explain", "--markdown"]);
    let sections: Vec<&str> = manual.split("\n## ").skip(1).collect();
    assert!(!sections.is_empty(), "{manual}");
    for section in sections {
        let code = section.lines().next().unwrap();
        let blocks = section.split("```").skip(1).step_by(2);
        let printed: Vec<&str> = blocks.map(|block| block.split_once('\n').unwrap().1.trim_end()).collect();
        let sample = &checked["samples"][code];
        let texts = ["before", "after"].map(|side| sample[side].as_str().unwrap_or_default());
        assert_eq!(printed, texts, "{code}: run `just samples` on a GPU");
        let outcome = sample["outcome"].as_str().unwrap();
        assert!(outcome.starts_with("same") || outcome.starts_with("not run"), "{code}: {outcome}");
    }
    for (idiom, outcome) in checked["idioms"].as_object().unwrap() {
        assert_eq!(outcome, "right only with its condition", "{idiom}");
    }
}

/// The finding for 40 ms of matrix products in plain FP32 on this GPU.
fn fp32_on(name: &str, capability: (i64, i64)) -> Value {
    let desk = Desk::new();
    let mut run = busy_with(&["ampere_sgemm_128x128_nn"]);
    run.capability = capability;
    desk.sql(run.nsys(&desk, "run"), &format!("UPDATE TARGET_INFO_GPU SET name = '{name}'"));
    entry(&desk.analyze(&["run"])["gpu_findings"], "code", "no-tensor-cores").clone()
}

/// The number before these words.
fn figure_before(text: &str, words: &str) -> Option<f64> {
    text.split_once(words)?.0.rsplit(' ').next()?.parse().ok()
}

#[test]
fn a_gpu_is_promised_the_factors_of_its_published_rates() {
    // Dense TFLOP/s in FP32, TF32 and FP16 with sums in FP32.
    for (name, capability, [fp32, tf32, fp16]) in [
        ("NVIDIA H20", (9, 0), [44.0, 74.0, 148.0]),
        ("NVIDIA H20-3e", (9, 0), [44.0, 74.0, 148.0]),
        ("NVIDIA H200", (9, 0), [66.9, 494.7, 989.4]),
        ("NVIDIA H100 80GB HBM3", (9, 0), [66.9, 494.7, 989.4]),
        ("NVIDIA L40", (8, 9), [90.5, 90.5, 181.0]),
        ("NVIDIA L40S", (8, 9), [91.6, 183.0, 362.0]),
        ("NVIDIA L20", (8, 9), [59.8, 59.8, 119.5]),
        ("NVIDIA L4", (8, 9), [30.3, 60.0, 121.0]),
        ("NVIDIA A100-SXM4-40GB", (8, 0), [19.5, 156.0, 312.0]),
        ("NVIDIA A40", (8, 6), [37.4, 74.8, 149.7]),
        ("NVIDIA GeForce RTX 4090", (8, 9), [82.6, 82.6, 165.2]),
        ("NVIDIA B200", (10, 0), [80.0, 1100.0, 2250.0]),
        ("Tesla T4", (7, 5), [8.1, 0.0, 65.0]),
    ] {
        let finding = fp32_on(name, capability);
        let said = finding["evidence"][0].as_str().unwrap();
        let in_tf32 = figure_before(said, " times as fast in TF32");
        let in_fp16 = figure_before(said, " times in FP16").or(figure_before(said, " times as fast in FP16"));
        assert_eq!(in_tf32.is_some(), tf32 > fp32, "{name}: {said}");
        if let Some(in_tf32) = in_tf32 {
            assert_near(&in_tf32.into(), tf32 / fp32, 0.06);
        }
        assert_near(&in_fp16.into(), fp16 / fp32, 0.03);
        assert!(number(&finding["saving_s"]) <= 0.040 * (1.0 - fp32 / fp16), "{name}: {finding}");
    }
}

#[test]
fn a_gpu_that_is_not_listed_gets_no_factor_and_only_a_least_saving() {
    for (name, capability) in [
        ("NVIDIA H2000", (9, 0)),
        ("NVIDIA A10G", (8, 6)),
        ("NVIDIA GeForce RTX 5090 D", (12, 0)),
        ("NVIDIA CMP 170HX", (8, 0)),
        ("NVIDIA Graphics Device", (7, 5)),
        ("", (10, 3)),
    ] {
        let finding = fp32_on(name, capability);
        let said = finding["evidence"].to_string();
        assert!(said.contains("not listed") && !said.contains("times") && !said.contains("twice"), "{name}: {said}");
        assert_eq!([&finding["saving_s"], &finding["saving_high_s"]], [&Value::Null; 2], "{name}");
        // The least of any listed GPU is twice the rate, which would save 20 ms.
        assert!((0.005..0.020).contains(&number(&finding["saving_at_least_s"])), "{name}: {finding}");
    }
}

#[test]
fn a_training_job_is_not_told_of_requests_or_inference() {
    let tips_with = |kernel: &str| {
        let mut run = Run::new();
        run.call("cudaStreamCreateWithFlags", 3000 * MS);
        run.repeat(20, |run| run.repeat(50, |run| run.launch(7, "layer", US)).launch(7, kernel, US).sync(7));
        tips_in(&analyze(&run)).join(" ")
    };
    assert_says(tips_with("softmax"), &["keep the process alive", "For inference"]);
    let in_training = tips_with("multi_tensor_apply_kernel");
    assert!(!["alive", "request", "inference"].iter().any(|word| in_training.contains(word)), "{in_training}");
}

#[test]
fn compiling_at_start_up_is_named_with_its_cache() {
    let mut run = Run::new();
    run.range("XlaCompile:#module=jit_step#", |run| run.compute(4000 * MS));
    run.repeat(20, |run| run.launch(7, "fusion", 10 * MS).sync(7));
    let report = analyze(&run);
    let finding = entry(&report["findings"], "code", "first-use");
    assert_near(&finding["saving_s"], 4.0, 0.02);
    assert_says(&finding["title"], &["XLA"]);
    assert_says(&finding["advice"][0], &["jax_compilation_cache_dir"]);
}

#[test]
fn a_recompiling_loop_is_told_its_own_cure_first() {
    for (name, cure) in [("jit_in_loop", "jax.jit once"), ("autotune_shapes", "cudnn.benchmark = False")] {
        let report = Desk::new().analyze(&[&fixture(&format!("libraries/{name}.sqlite.xz"))]);
        assert_says(&entry(&report["findings"], "code", "recompile")["advice"][0], &[cure]);
    }
}
