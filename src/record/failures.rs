//! What a profiler's complaints mean, and what to do about them.

const NO_PERMISSION: &str = "The profiler lacks permission. Run `sudo trace-lens record ...` (a Jetson always needs that), or \
                             allow profiling for all users with the driver option NVreg_RestrictProfilingToAdminUsers=0.";
const TOO_NEW: &str = "nvprof cannot profile GPUs of compute capability 8.0 or later. Install Nsight Systems (nsys).";
const NO_LIBRARY: &str = "nsys's importer lacks a library. Install libdw1 and libelf1, or a full Nsight Systems.";
pub const NOTHING_SEEN: &str = "The profiler saw no CUDA work. Check that the program reached the GPU and exited normally \
                            (a killed process loses its buffers), and that the profiler is no older than the driver.";

pub const FORKED_CURE: &str = "Start workers with multiprocessing.set_start_method(\"spawn\"), or record with `nsys profile \
                               --trace-fork-before-exec=true`, which can deadlock.";

/// Each complaint with its advice, and the marks of which its line must have one, where a program might say the same.
const KNOWN: [(&str, &[&str], &str); 10] = [
    ("err_nvgpuctrperm", &[], NO_PERMISSION),
    ("insufficient privilege", OF_PROFILING, NO_PERMISSION),
    ("does not have permission", OF_PROFILING, NO_PERMISSION),
    ("requires root", OF_PROFILING, NO_PERMISSION),
    ("permission denied", OF_A_PROFILER, NO_PERMISSION),
    ("not supported on devices with compute capability", &[], TOO_NEW),
    ("libdw.so", &[], NO_LIBRARY),
    ("importer binary and its dependencies were not found", &[], NO_LIBRARY),
    ("no kernels were profiled", &[], NOTHING_SEEN),
    ("no cuda application was profiled", &[], NOTHING_SEEN),
];
/// nvprof begins its lines with `==123==` or a row of those signs. nsys keeps its files under /tmp/nvidia.
const OF_A_PROFILER: &[&str] = &["== error", "== warning", "nsight", "/tmp/nvidia", "perf_event"];
const OF_PROFILING: &[&str] = &["== error", "== warning", "nsight", "nsys", "profiling", "to profile", "tracing"];

/// The advice for the first known complaint in what a profiler printed, among its program's own errors.
pub fn explain(said: &str) -> Option<&'static str> {
    let said = said.to_lowercase();
    let is_said = |complaint: &str, marks: &[&str]| {
        let mut lines = said.lines().filter(|line| line.contains(complaint));
        lines.any(|line| marks.is_empty() || marks.iter().any(|mark| line.contains(mark)))
    };
    KNOWN.iter().find(|(complaint, marks, _)| is_said(complaint, marks)).map(|(.., advice)| *advice)
}
