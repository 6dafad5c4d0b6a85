//! What a scenario showed: the predicted saving beside the measured one.

use super::Scenario;
use super::scenarios::{REQUEST, WHOLE};
use crate::base::words;
use crate::causes::{CauseFlags, Code, Recurrence};
use crate::diagnosis::Diagnosis;
use crate::diagnosis::json::{FiguresJson, FindingJson, Report};
use crate::view::Class;
use crate::view::picture::{Panel, Picture};
use crate::view::plots::{Plot, Scale, Series};
use std::fmt::Display;

const NO_CURE: &str = "The cure, a CUDA graph, needs CUDA 10.1 or later, and was skipped.";
/// CPU work is said to slow the GPU if a request takes at least this many times as long beside it. A guess.
const MIN_SLOWDOWN: f64 = 1.05;

/// One scenario, run with its fault and then cured.
pub struct Trial {
    pub scenario: &'static Scenario,
    pub threads: u32,
    pub faulty: Diagnosis,
    /// The report of the cured run. `None` if this driver cannot run the cure.
    pub cured: Option<Report>,
    /// The faulty run again, under a profiler.
    pub profiled: Option<Diagnosis>,
}

fn range(report: &Report, label: &str) -> FiguresJson {
    report.spans.iter().find(|span| span.label == label).map(|span| span.figures.clone()).unwrap_or_default()
}

fn throughput(report: &Report) -> f64 {
    range(report, REQUEST).count as f64 / range(report, WHOLE).total_s
}

impl Trial {
    /// The first finding of the planted cause's sort: in the GPU's own work, or else a stall that recurs as it does.
    fn finding<'r>(&self, report: &'r Report) -> Option<&'r FindingJson> {
        let code = Code::parse(self.scenario.name);
        if code.is_some_and(|code| code.has(CauseFlags::GPU_WORK)) {
            return report.gpu_findings.first();
        }
        let recurrence = code.map_or(Recurrence::Steady, |code| code.cause().recurrence());
        report.findings.iter().find(|finding| finding.phase == recurrence)
    }

    /// A row's cells: the cause that was found, the predicted and the measured saving, and the prediction's error.
    fn cells(&self) -> [String; 4] {
        let finding = self.finding(&self.faulty.report);
        let predicted = finding.and_then(|finding| finding.saving_s);
        let whole_s = |report: &Report| range(report, WHOLE).total_s;
        let measured = self.cured.as_ref().map(|cured| whole_s(&self.faulty.report) - whole_s(cured));
        let savings = predicted.zip(measured.filter(|saving| *saving > 0.0));
        let error = savings.map(|(predicted, measured)| format!("{:+.1}%", 100.0 * (predicted / measured - 1.0)));
        let code = finding.map(|finding| finding.code.to_string());
        [code, predicted.map(words::time_s), measured.map(words::time_s), error].map(|cell| cell.unwrap_or("-".into()))
    }

    /// For the scenario that plants no fault: whether CPU work slows the GPU on this platform, in words.
    fn beside(&self) -> Option<String> {
        let with = &self.faulty.report;
        let without = self.cured.as_ref().filter(|_| !self.scenario.plants_a_fault())?;
        let on_gpu = |report: &Report| report.totals.kernel_s / range(report, REQUEST).count as f64;
        let in_all = |report: &Report| range(report, REQUEST).median_s.unwrap_or(0.0);
        let meaning = if (on_gpu(with) / on_gpu(without)).max(in_all(with) / in_all(without)) < MIN_SLOWDOWN {
            "Your platform does not slow the GPU for CPU work; if your program sees that, look for a lock in it."
        } else {
            "Your platform itself slows the GPU when the CPU works, as shared memory or a shared power budget does."
        };
        let [gpu_with, gpu_without, all_with, all_without] =
            [on_gpu(with), on_gpu(without), in_all(with), in_all(without)].map(words::time_s);
        Some(format!(
            "A request takes the GPU {gpu_with} with the CPU thread and {gpu_without} without ({all_with} and {all_without} in all). {meaning}"
        ))
    }

    fn under_profiler(&self) -> Option<String> {
        let Diagnosis { report, kernel_check, .. } = self.profiled.as_ref()?;
        let with_worth = |finding: &FindingJson| format!("{} ({})", finding.code, report.worth(finding));
        let cause = self.finding(report).map_or("no cause".to_owned(), with_worth);
        let kernels = kernel_check.as_deref().unwrap_or_default();
        let profiler = report.platform.profiler.as_deref().unwrap_or("the profiler");
        Some(format!("{} under {profiler}: {cause}. {kernels}", self.scenario.name))
    }

    pub fn sentences(&self) -> Vec<String> {
        let [found, predicted, measured, error] = self.cells();
        let check = self.beside().unwrap_or_else(|| match self.cured {
            _ if self.finding(&self.faulty.report).is_none() => format!("Planted: {}. No cause was found; the cure saved {measured}.", self.scenario.name),
            Some(_) => format!("Planted: {}. Found: {found}. Predicted saving: {predicted}. Measured saving: {measured} (error {error}).", self.scenario.name),
            None => format!("Planted: {}. Found: {found}. Predicted saving: {predicted}. {NO_CURE}", self.scenario.name),
        });
        self.under_profiler().into_iter().chain([check]).collect()
    }
}

fn line(first: &str, [found, predicted, measured, error]: [impl Display; 4]) -> String {
    format!("{first:18} {found:18} {predicted:>10} {measured:>10} {error:>7}\n")
}

pub fn table(trials: &[Trial]) -> String {
    let gpu = trials.first().and_then(|trial| trial.faulty.report.platform.gpus.first()).map_or("", String::as_str);
    let planted = trials.iter().filter(|trial| trial.scenario.plants_a_fault());
    let rows: String = planted.map(|trial| line(trial.scenario.name, trial.cells())).collect();
    let skipped = trials.iter().any(|trial| trial.cured.is_none()).then(|| NO_CURE.to_owned());
    let remarks = trials.iter().filter_map(|trial| Some(format!("{}: {}", trial.scenario.name, trial.beside()?)));
    let remarks = remarks.chain(trials.iter().filter_map(Trial::under_profiler));
    let remarks: String = remarks.chain(skipped).map(|remark| format!("\n{}\n", textwrap::fill(&remark, 80))).collect();
    format!("{gpu}\n\n{}{rows}{remarks}", line("planted", ["found", "predicted", "measured", "error"]))
}

pub fn sweep_table(trials: &[Trial]) -> String {
    let row = |trial: &Trial| {
        let cured = trial.cured.as_ref().map_or("-".to_owned(), |cured| format!("{:.0}", throughput(cured)));
        line(&format!("{:2} {:7.0} {cured:>7}", trial.threads, throughput(&trial.faulty.report)), trial.cells())
    };
    let heading = line("    faulty   cured", ["found", "predicted", "measured", "error"]);
    format!("Requests a second, by threads\n\n{heading}{}", trials.iter().map(row).collect::<String>())
}

pub fn sweep_picture(trials: &[Trial]) -> Picture {
    let mut sorted: Vec<&Trial> = trials.iter().collect();
    sorted.sort_by_key(|trial| trial.threads);
    let series = |label: &str, colour: Class, report: fn(&Trial) -> Option<&Report>| {
        let points = sorted.iter().map(|trial| (trial.threads.into(), report(trial).map(throughput))).collect();
        Series { label: label.into(), colour, points }
    };
    let series = vec![
        series("cured", Class::Kernel, |trial| trial.cured.as_ref()),
        series("with the fault", Class::Heavy, |trial| Some(&trial.faulty.report)),
    ];
    let heading = "Requests a second, by threads".into();
    let plot = Plot { heading, x: Scale::Number(""), y: Scale::Number(""), series, marked: None };
    let title = format!("{}: throughput against threads", trials[0].scenario.name);
    Picture { title, subtitle: trials[0].faulty.report.platform.gpus.join(", "), panels: vec![Panel::Plot(plot)] }
}
