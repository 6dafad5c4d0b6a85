//! The table of the plan that every output shows.

use crate::causes::Code;
use crate::diagnosis::json::{Amount, Report, StepJson};
use serde::Serialize;

#[derive(Serialize)]
pub struct PlanRow {
    /// The step's number, from 1.
    pub number: usize,
    /// The finding's index in `Report::all_findings`.
    pub finding: usize,
    pub code: Code,
    pub action: String,
    /// "main.py:38", or nothing.
    pub place: String,
    pub saving: Amount,
    /// How long the run takes with this step and those before it.
    pub after: Amount,
    pub cost: Option<String>,
    /// The fix may cost more than it saves in a run of this length.
    pub may_not_pay: bool,
}

/// Empty if no step has a price: the table would then only repeat the findings.
pub fn rows(report: &Report) -> Vec<PlanRow> {
    if report.plan.iter().all(|step| step.saving_s.is_none()) {
        return Vec::new();
    }
    let row = |(index, step): (usize, &StepJson)| PlanRow {
        number: index + 1,
        finding: step.finding,
        code: step.code,
        action: step.action.clone(),
        place: step.places.first().map(|place| place.short()).unwrap_or_default(),
        saving: step.saving(),
        after: report.length_after(index),
        cost: step.cost.as_ref().map(|cost| cost.text.clone()),
        may_not_pay: step.cost.as_ref().is_some_and(|cost| Some(cost.high_s) >= step.saving_low_s.or(step.saving_s)),
    };
    report.plan.iter().enumerate().map(row).collect()
}
