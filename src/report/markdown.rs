//! `post.md`, ready to paste into Discourse or GitHub.

use super::shown;
use super::templates::render;
use crate::diagnosis::compare::Comparison;
use crate::diagnosis::json::Report;
use crate::view::{phase_rows, plan_rows};
use anyhow::Result;
use serde_json::json;

/// The longest post. Discourse takes 32,000 characters, and the user has something to say too.
const MAX_CHARACTERS: usize = 28_000;
/// The most rows in a post's table of phases. A guess at what a reader of a forum takes in.
const MAX_PHASES: usize = 10;

pub fn post(report: &Report) -> Result<String> {
    let mut text = String::new();
    let phases = phase_rows::rows(report, MAX_PHASES);
    let plan = plan_rows::rows(report);
    for count in (1..=4).rev() {
        let context = json!({ "report": report, "phases": phases, "plan": plan, "findings": shown::findings(report), "count": count });
        text = render("post.md", &context, &[report])?;
        if text.chars().count() <= MAX_CHARACTERS {
            break;
        }
    }
    Ok(text)
}

pub fn comparison(comparison: &Comparison, command: &str) -> Result<String> {
    let context = json!({ "comparison": comparison, "phases": comparison.shown_phases(), "command": command });
    render("compare.md", &context, &[&comparison.before, &comparison.after])
}
