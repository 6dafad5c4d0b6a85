//! What to say of a GPU that is the limit: where its time goes, and what to try if no finding says.

use super::measures::{Measures, WorkRow, plain_name};
use crate::base::{Duration, Tally, ratio, words};
use crate::catalog::{Family, Precision, bare, operation};
use crate::inputs::{Benchmark, NextRecording, Run, Summary, nvprof, sudo};
use crate::phases::FamilyEntry;
use crate::trace::{Captured, Name, SummaryKind, WorkKind};

/// A kernel or family under this share of the GPU's time is not mentioned. A guess.
const NOTABLE: f64 = 0.03;
const MAX_NAMED: usize = 3;
/// A kernel that fills less of the GPU than this leaves room for more work beside it. A guess.
const NARROW: f64 = 0.3;
/// With this share of the GPU's time in collectives, in graphs or in FP64, that is what to look at. A guess.
const LARGE_FAMILY: f64 = 0.3;
/// One kernel may be the limit if it takes this share of a summary's time. A guess.
const DOMINANT_KERNEL: f64 = 0.5;
/// Nsight Compute supports no GPU before Volta.
const FIRST_FOR_NCU: u32 = 7;
const NOT_EXAMINED: &str = "What happens inside the kernels was not examined: their memory access, occupancy and \
                            algorithm. They may be many times slower than they need be. A kernel profiler can tell.";

/// "GPU time by family: matrix products in FP32 70%, elementwise 20%."
pub fn by_family(families: &[FamilyEntry]) -> Option<String> {
    let named = || families.iter().take(MAX_NAMED).filter(|entry| entry.share >= NOTABLE);
    // The kernels' own names say as much as these families do.
    if named().all(|entry| matches!(entry.family, Family::Other | Family::Copy | Family::Graph | Family::Dla)) {
        return None;
    }
    let in_words = |entry: &FamilyEntry| {
        let rate = entry.flops_per_second.map(|rate| format!(" at {}", words::tflops(rate / 1e12))).unwrap_or_default();
        format!("{} {}{rate}", entry.label(), words::percent(entry.share))
    };
    Some(format!("GPU time by family: {}.", named().map(in_words).collect::<Vec<_>>().join(", ")))
}

/// "The time goes to gemm from aten::mm (60% of GPU time, fills 90% of the GPU)."
pub fn by_kernel(run: &Run, rows: &[WorkRow]) -> Option<String> {
    let total: Duration = rows.iter().map(|row| row.entry.total).sum();
    let in_words = |WorkRow { entry, fills, launcher }: &WorkRow| {
        let fills = fills.map_or(String::new(), |share| format!(", fills {} of the GPU", words::percent(share)));
        let launcher: Vec<String> = [launcher.operator, launcher.module]
            .into_iter()
            .flatten()
            .map(|name| plain_name(run.trace, name))
            .collect();
        let from = if launcher.is_empty() { String::new() } else { format!(" from {}", launcher.join(" in ")) };
        let share = words::percent(ratio(entry.total, total.max(run.totals.busy)));
        format!("{}{from} ({share} of GPU time{fills})", run.trace.short(entry.name))
    };
    let notable = rows.iter().take(MAX_NAMED).filter(|row| ratio(row.entry.total, total) >= NOTABLE);
    let top: Vec<String> = notable.map(in_words).collect();
    if top.is_empty() { None } else { Some(format!("The time goes to {}.", words::list(&top, MAX_NAMED))) }
}

/// What to try on a GPU that is the limit where no finding says, and perhaps a command for that.
pub fn next_step(run: &Run, measures: &Measures) -> Option<(&'static str, Option<NextRecording>)> {
    let first = measures.work.first()?;
    let share_of =
        |family: Family| measures.families.iter().find(|entry| entry.family == family).map_or(0.0, |entry| entry.share);
    let in_fp64 = measures.families.iter().filter(|entry| entry.precision == Some(Precision::Fp64));
    let runs_side_by_side = run.totals.kernels.time >= 2 * run.totals.busy;
    let profile = || kernel_profile(run).map(NextRecording::Other);
    Some(if first.entry.kind == Some(WorkKind::Dla) {
        ("Run the network in INT8, or spread the requests over the DLA cores and the GPU.", None)
    } else if run.main_loop().is_some_and(|phase| phase.is_limited_by_copies())
        || first.entry.kind == Some(WorkKind::Copy)
    {
        ("Move fewer bytes: keep data on the GPU between stages, or send a smaller type and convert it there.", None)
    } else if share_of(Family::Graph) >= LARGE_FAMILY {
        let command = "nsys profile --trace=cuda --cuda-graph-trace=node --export=sqlite -o run ./your-program";
        (
            "The graphs' kernels were not recorded, so they could not be judged.",
            Some(NextRecording::Nsys(command.to_owned())),
        )
    } else if share_of(Family::Collective) >= LARGE_FAMILY {
        ("Much of that is in collectives, which mostly run beside other work.", None)
    } else if in_fp64.map(|entry| entry.share).sum::<f64>() >= LARGE_FAMILY {
        ("Much of that is in FP64. If FP32 is precise enough, most GPUs are 2 to 64 times as fast in it.", profile())
    } else if first.fills.is_some_and(|share| share < NARROW) && !runs_side_by_side {
        let sentence = "The GPU is busy but not full: a larger inference batch, or independent work on several streams, \
                        would use the rest.";
        (sentence, profile())
    } else {
        (NOT_EXAMINED, profile())
    })
}

/// The same for a TensorRT engine, whose next step is a table of its layers.
pub fn next_step_for_engine(benchmark: &Benchmark) -> (Option<&'static str>, Option<NextRecording>) {
    let is_fp32 = benchmark.engine.is_some_and(|engine| engine.is_fp32);
    let lists_layers = benchmark.trace.table_totals.of(SummaryKind::OperatorWork).is_some();
    let command = "trtexec --loadEngine=your.engine --dumpProfile --separateProfileRun";
    (
        is_fp32.then_some("The engine is in FP32. If your accuracy allows, build it with --fp16."),
        (!lists_layers).then(|| NextRecording::Other(command.to_owned())),
    )
}

/// The same for a summary in which one kernel takes most of the time, though the GPU is not known to be busy.
pub fn next_step_for_one_kernel(run: &Run, summary: &Summary) -> Option<(&'static str, Option<NextRecording>)> {
    let top = run.tables.ops.iter().find(|entry| entry.kind == Some(WorkKind::Kernel))?;
    if summary.gpu.is_none() || !run.trace.ops.is_empty() || summary.share(top.total) < DOMINANT_KERNEL {
        return None;
    }
    let sentence = "If the program runs little longer than the GPU works, that kernel is the limit, and a kernel \
                    profiler can say why. If it runs much longer, `trace-lens record` finds the rest.";
    Some((sentence, kernel_profile(run).map(NextRecording::Other)))
}

/// The command that profiles the costliest kernel of the loop.
fn kernel_profile(run: &Run) -> Option<String> {
    let trace = run.trace;
    let kinds = run.gpu_work().kernels.list.iter().filter(|kind| kind.is_kernel);
    let (name, _) = *kinds.map(|kind| (kind.name, kind.sum.time)).collect::<Tally<Name>>().ranked().first()?;
    // Only letters, digits and underscores reach the shell. A dot matches any other character.
    let pattern = |text: &str| -> String {
        words::cut(text, 200).chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '.' }).collect()
    };
    let signature = trace.shown(name);
    let function = if signature == trace.recorded(name) { pattern(&bare(signature)) } else { "YOUR_KERNEL".to_owned() };
    let is_too_old = match trace.capability().unwrap_or_default().0 {
        0 => !trace.has(Captured::BY_RECENT_TOOLS),
        major => major < FIRST_FOR_NCU,
    };
    if is_too_old {
        return Some(format!(
            "{} --kernels '::{function}:1' --analysis-metrics -o kernel.nvvp ./your-program",
            nvprof(trace)
        ));
    }
    let filter = match operation(signature) {
        Some(word) => format!("--kernel-name-base demangled -k 'regex:{function}.*{}'", pattern(word)),
        None => format!("-k 'regex:{function}'"),
    };
    Some(format!("{}ncu --set full {filter} -c 3 -o kernel ./your-program", sudo(trace)))
}
