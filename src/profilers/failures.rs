//! What a profiler's complaints mean, and what to do about them.

const NO_PERMISSION: &str = "The profiler lacks permission. Run `sudo trace-lens record ...` (a Jetson always needs that), or \
                             allow profiling for all users with the driver option NVreg_RestrictProfilingToAdminUsers=0.";
const TOO_NEW: &str = "nvprof cannot profile GPUs of compute capability 8.0 or later. Install Nsight Systems (nsys).";
const NO_LIBRARY: &str = "nsys's importer lacks a library. Install libdw1 and libelf1, or a full Nsight Systems.";
pub const NOTHING_SEEN: &str = "The profiler saw no CUDA work. Check that the program reached the GPU and exited normally \
                            (a killed process loses its buffers), and that the profiler is no older than the driver.";

const KNOWN: [(&str, &str); 10] = [
    ("err_nvgpuctrperm", NO_PERMISSION),
    ("insufficient privilege", NO_PERMISSION),
    ("does not have permission", NO_PERMISSION),
    ("requires root", NO_PERMISSION),
    ("permission denied", NO_PERMISSION),
    ("not supported on devices with compute capability", TOO_NEW),
    ("libdw.so", NO_LIBRARY),
    ("importer binary and its dependencies were not found", NO_LIBRARY),
    ("no kernels were profiled", NOTHING_SEEN),
    ("no cuda application was profiled", NOTHING_SEEN),
];

/// The advice for the first known complaint in what a profiler printed.
pub fn explain(said: &str) -> Option<&'static str> {
    let said = said.to_lowercase();
    KNOWN.iter().find(|(complaint, _)| said.contains(complaint)).map(|(_, advice)| *advice)
}
