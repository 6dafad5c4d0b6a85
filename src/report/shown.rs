//! A report's findings as the templates take them.

use crate::diagnosis::json::{FindingJson, Report};
use crate::view::plan_rows;
use serde::Serialize;

#[derive(Serialize)]
pub struct Shown<'r> {
    /// The finding's index in `Report::all_findings`.
    place: usize,
    /// The number of the finding's step, where the plan is shown.
    number: Option<usize>,
    finding: &'r FindingJson,
    title: String,
    worth: String,
    whereabouts: Option<String>,
}

/// A report's findings, in the order to show them.
pub fn findings(report: &Report) -> Vec<Shown<'_>> {
    let shows_plan = !plan_rows::rows(report).is_empty();
    let shown = |(place, finding)| {
        let whereabouts = report.whereabouts(finding);
        let number = report.step_of(finding).map(|(number, _)| number).filter(|_| shows_plan);
        let title = if number.is_some() { finding.title.clone() } else { report.title(finding) };
        Shown { place, number, finding, title, worth: report.worth(finding), whereabouts }
    };
    report.in_order().into_iter().map(shown).collect()
}
