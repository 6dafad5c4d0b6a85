//! Opens a saved `report.json`. This is the only file that knows how the reports of earlier releases differ.

use super::{Report, SCHEMA};
use crate::base::words::printable;
use crate::phases::IterationSource;
use crate::trace::WorkKind;
use anyhow::{Context, Result, bail};
use serde_json::Value;

/// Release 0.1.0 said only in these warnings that its input was cut off.
const CUT_OFF_IN_0_1: [&str; 2] = ["The database is cut off or damaged", "The file is cut off, as when"];

impl Report {
    /// Reads the text of a `report.json`. `None` for JSON that is not a report.
    pub fn from_json(text: &str) -> Result<Option<Self>> {
        let mut value: Value =
            serde_json::from_str(text).context("is damaged JSON. If it was a report.json, make it again")?;
        let Some(schema) = value.get("schema").and_then(Value::as_u64) else { return Ok(None) };
        if schema > SCHEMA.into() {
            bail!("is a report of schema {schema}, and this trace-lens reads up to {SCHEMA}. Upgrade it");
        }
        if value.get("verdict").is_none() {
            bail!("is not the report of one run. Give compare the report.json that `analyze` wrote");
        }
        make_printable(&mut value);
        // Two releases were numbered 0.1.0. The first lacks this field.
        let is_first_release = value.get("anonymized").is_none();
        let mut report: Report = serde_json::from_value(value)
            .context("is a damaged report, or one from a newer trace-lens. Make it again, or upgrade")?;
        if report.version == "0.1.0" {
            if is_first_release {
                report.recover_typed_fields();
            }
            let says_cut_off = |text: &str| CUT_OFF_IN_0_1.iter().any(|warning| text.starts_with(warning));
            report.cut_off = report.notes.iter().any(|note| says_cut_off(&note.text));
        }
        Ok(Some(report))
    }

    /// Recovers the fields that the first release wrote only into text. Its wording is frozen, so parsing it is safe.
    fn recover_typed_fields(&mut self) {
        self.anonymized = self.command.ends_with(" --anonymize");
        self.platform.gpu_model = self.platform.gpus.first().and_then(|gpu| gpu.split(" (").next()).map(str::to_owned);
        for row in &mut self.kernels {
            row.kind = Some(match row.name.to_lowercase().as_str() {
                "[dla task]" => WorkKind::Dla,
                "[graph replay]" => WorkKind::Graph,
                "[memset]" | "[cuda memset]" => WorkKind::Memset,
                name if name.starts_with('[') => WorkKind::Copy,
                _ => WorkKind::Kernel,
            });
        }
    }
}

/// Whose count of iterations a comparison can use.
#[derive(Clone, Copy, PartialEq)]
pub enum UsableCounts {
    Both,
    OnlyBefore,
    OnlyAfter,
}

impl UsableCounts {
    /// What to say where only one count can be used, and nothing else matches the two runs' work.
    pub const WARNING: &str = "One report is from a release that counted iterations in another way, and the kernels \
                               cannot match the work, so both runs are taken to do the same amount. Analyze its trace \
                               again.";

    /// The first release counted each thread's passes, and sometimes several passes as one. Its counts agree with later
    /// ones only where the program's own timers gave them.
    pub fn of(before: &Report, after: &Report) -> Self {
        let (Some(before), Some(after)) = (&before.iterations, &after.iterations) else { return Self::Both };
        let is_timed = |source| matches!(source, IterationSource::Timestamps | IterationSource::Trtexec);
        match (before.counts_passes, after.counts_passes) {
            _ if is_timed(before.source) && is_timed(after.source) => Self::Both,
            (true, false) => Self::OnlyBefore,
            (false, true) => Self::OnlyAfter,
            _ => Self::Both,
        }
    }
}

/// A stranger's report is no more to be trusted with a terminal than a stranger's trace.
fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text),
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}
