//! What to say of a GPU that is the limit: where its time goes, and what to try if no finding says.

use crate::base::{Tally, words};
use crate::catalog::{Family, Precision, bare, operation};
use crate::diagnosis::json::{FamilyRow, Report, RowJson};
use crate::inputs::next_recording::nvprof;
use crate::inputs::{Analysis, WorkKind};
use crate::trace::{Captured, Name};

/// A kernel or family under this share of the GPU's time is not mentioned.
const NOTABLE: f64 = 0.03;
const MAX_NAMED: usize = 3;
/// A kernel that fills less of the GPU than this leaves room for more work beside it.
const NARROW: f64 = 0.3;
/// With this share of the time in collectives, in graphs or in FP64, that is what to look at.
const MUCH: f64 = 0.3;
const MOST: f64 = 0.5;
/// Nsight Compute supports no GPU before Volta.
const FIRST_FOR_NCU: u32 = 7;

const NOT_EXAMINED: &str = "What happens inside the kernels was not examined: their memory access, occupancy and \
                            algorithm. They may be many times slower than they need be. A kernel profiler can tell.";

pub fn where_the_time_goes(report: &Report) -> Vec<String> {
    let mut lines = Vec::from_iter(by_family(&report.families));
    if report.gpu_lead.is_none() {
        lines.extend(by_kernel(report));
    }
    lines
}

fn by_family(families: &[FamilyRow]) -> Option<String> {
    let named = || families.iter().take(MAX_NAMED).filter(|row| row.share >= NOTABLE);
    // The kernels' own names say as much as these do.
    if named().all(|row| matches!(row.family, Family::Other | Family::Copy | Family::Graph | Family::Dla)) {
        return None;
    }
    let in_words = |row: &FamilyRow| {
        let rate = row.tflops.map(|rate| format!(" at {}", words::tflops(rate))).unwrap_or_default();
        format!("{} {}{rate}", row.label, words::percent(row.share))
    };
    Some(format!("GPU time by family: {}.", named().map(in_words).collect::<Vec<_>>().join(", ")))
}

fn by_kernel(report: &Report) -> Option<String> {
    let total = report.work_s();
    let in_words = |row: &RowJson| {
        let fills = row.fills.map_or(String::new(), |share| format!(", fills {} of the GPU", words::percent(share)));
        let launcher: Vec<&str> = [&row.operator, &row.module].into_iter().flatten().map(String::as_str).collect();
        let from = if launcher.is_empty() { String::new() } else { format!(" from {}", launcher.join(" in ")) };
        let share = words::percent(row.figures.total_s / total.max(report.totals.busy_s));
        format!("{}{from} ({share} of GPU time{fills})", row.name)
    };
    let notable = report.kernels.iter().take(MAX_NAMED).filter(|row| row.figures.total_s >= NOTABLE * total);
    let top: Vec<String> = notable.map(in_words).collect();
    if top.is_empty() { None } else { Some(format!("The time goes to {}.", words::list(&top, MAX_NAMED))) }
}

/// Adds a sentence to the summary, and perhaps a command, unless a finding leads the report.
pub fn add_next_step(run: &Analysis, report: &mut Report) {
    let (Some(first), None) = (report.kernels.first(), report.gpu_lead) else { return };
    let share_of =
        |family: Family| report.families.iter().find(|row| row.family == family).map_or(0.0, |row| row.share);
    let in_fp64: f64 =
        report.families.iter().filter(|row| row.precision == Some(Precision::Fp64)).map(|row| row.share).sum();
    let (sentence, command) = if first.kind == Some(WorkKind::Dla) {
        ("Run the network in INT8, or spread the requests over the DLA cores and the GPU.", None)
    } else if run.is_limited_by_copies() || first.kind == Some(WorkKind::Copy) {
        ("Move fewer bytes: keep data on the GPU between stages, or send a smaller type and convert it there.", None)
    } else if share_of(Family::Graph) >= MUCH {
        let command = "nsys profile --trace=cuda --cuda-graph-trace=node --export=sqlite -o run ./your-program";
        ("The graphs' kernels were not recorded, so they could not be judged.", Some(command.to_owned()))
    } else if share_of(Family::Collective) >= MUCH {
        ("Much of that is in collectives, which mostly run beside other work.", None)
    } else if in_fp64 >= MUCH {
        (
            "Much of that is in FP64. If FP32 is precise enough, most GPUs are 2 to 64 times as fast in it.",
            kernel_profile(run),
        )
    } else if first.fills.is_some_and(|share| share < NARROW) && !runs_side_by_side(report) {
        (
            "The GPU is busy but not full: a larger inference batch, or independent work on several streams, would use the rest.",
            kernel_profile(run),
        )
    } else {
        (NOT_EXAMINED, kernel_profile(run))
    };
    report.summary.push(sentence.to_owned());
    match command.filter(|_| !run.trace.platform.is_rocm) {
        Some(command) if report.record_next.is_some() => report.summary.push(format!("For that, run: {command}")),
        command => report.record_next = command.or(report.record_next.take()),
    }
}

/// Where one kernel is most of a summary's time.
pub fn add_step_for_one_kernel(run: &Analysis, report: &mut Report) {
    let Some(summary) = run.summary.as_ref().filter(|summary| summary.gpu.is_some() && run.trace.ops.is_empty()) else {
        return;
    };
    let top = run.tables.ops.iter().find(|entry| entry.kind == Some(WorkKind::Kernel));
    if top.is_some_and(|top| summary.share(top.total) >= MOST) && !run.trace.platform.is_rocm {
        let sentence = "If the program runs little longer than the GPU works, that kernel is the limit, and a kernel \
                        profiler can say why. If it runs much longer, `trace-lens record` finds the rest.";
        report.summary.push(sentence.to_owned());
        report.record_next = kernel_profile(run);
    }
}

/// On average, two kernels or more run at once.
fn runs_side_by_side(report: &Report) -> bool {
    report.totals.kernel_s >= 2.0 * report.totals.busy_s
}

/// The command that profiles the costliest kernel of the loop.
fn kernel_profile(run: &Analysis) -> Option<String> {
    let trace = run.trace;
    let kinds = run.kinds.list.iter().filter(|kind| kind.is_kernel);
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
    let sudo = if trace.platform.is_jetson() { "sudo " } else { "" };
    Some(format!("{sudo}ncu --set full {filter} -c 3 -o kernel ./your-program"))
}
