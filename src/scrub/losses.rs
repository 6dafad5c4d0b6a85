//! What an anonymized copy can no longer say, found by diagnosing both it and the original.

use crate::base::words;
use crate::diagnosis::json::{FindingJson, Report};
use crate::diagnosis::{Invocation, diagnose};
use crate::inputs::Run;
use crate::trace::Trace;
use anyhow::Result;

/// A saving that moves by less than this share counts as unchanged. A guess.
const SAVING_TOLERANCE: f64 = 0.01;

pub fn report_of(trace: &Trace) -> Result<Report> {
    Ok(diagnose(&Run::new(trace)?, Invocation::default())?.report)
}

/// Lines that tell the user how the copy's diagnosis differs from the original's.
pub fn losses(original: &Report, copy: &Report) -> Vec<String> {
    let says_the_same =
        |a: &FindingJson, b: &FindingJson| a.evidence == b.evidence && a.facts == b.facts && a.places == b.places;
    let mut lines = Vec::new();
    for finding in original.all_findings() {
        let loss = match copy.all_findings().find(|other| other.code == finding.code) {
            None => "is no longer found".to_owned(),
            Some(other) if !saves_the_same(finding, other) => {
                format!("now {}, where it {}", copy.worth(other), original.worth(finding))
            }
            Some(other) if says_the_same(finding, other) => continue,
            Some(_) => "is still found, but points at numbers where it named your code".to_owned(),
        };
        lines.push(format!("- {} {loss}", finding.code));
    }
    for finding in copy.all_findings().filter(|finding| !original.has(finding.code)) {
        lines.push(format!("- {} is found only in the copy", finding.code));
    }
    let iterations = |report: &Report| report.iterations.as_ref().map(|steps| (steps.source, steps.count));
    if iterations(original) != iterations(copy) {
        lines.push("- the iterations are told apart differently".to_owned());
    }
    let mut unseen = original.platform.software.clone();
    unseen.retain(|software| !copy.platform.software.contains(software));
    if !unseen.is_empty() {
        let software = words::list(&unseen, unseen.len());
        lines.push(format!("- the advice no longer knows that the program uses {software}"));
    }
    let heading = if lines.is_empty() { "No finding needs those names." } else { "Without those names:" };
    lines.insert(0, heading.to_owned());
    lines
}

fn saves_the_same(original: &FindingJson, copy: &FindingJson) -> bool {
    match (original.saving_s, copy.saving_s) {
        (Some(original), Some(copy)) => (original - copy).abs() <= SAVING_TOLERANCE * original,
        (original, copy) => original == copy,
    }
}
