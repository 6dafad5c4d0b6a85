//! A report's findings as the templates take them.

use crate::diagnosis::json::{FindingJson, Report};
use serde::Serialize;

#[derive(Serialize)]
pub struct Shown<'r> {
    /// The finding's index in `Report::all_findings`.
    place: usize,
    finding: &'r FindingJson,
    title: String,
    worth: String,
    whereabouts: Option<String>,
}

/// A report's findings, in the order to show them.
pub fn findings(report: &Report) -> Vec<Shown<'_>> {
    let shown = |(place, finding)| {
        let whereabouts = report.whereabouts(finding);
        Shown { place, finding, title: report.title(finding), worth: report.worth(finding), whereabouts }
    };
    report.in_order().into_iter().map(shown).collect()
}
