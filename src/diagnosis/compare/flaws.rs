//! What is wrong with the inputs of a comparison.

use crate::causes::Code;
use crate::diagnosis::NoteKind;
use crate::diagnosis::json::Report;

/// A run that lost some of its work, or never did it, would look faster or slower for that alone.
pub fn ruling_out_comparison(before: &Report, after: &Report) -> Option<String> {
    for (side, report) in [("BEFORE", before), ("AFTER", after)] {
        if report.cut_off {
            return Some(format!("{side} is cut off or damaged"));
        }
    }
    // Where the same calls fail in both, both skip the same work.
    match (before.has(Code::CudaError), after.has(Code::CudaError)) {
        (true, false) => Some("CUDA calls fail in BEFORE".to_owned()),
        (false, true) => Some("CUDA calls fail in AFTER".to_owned()),
        _ => None,
    }
}

/// What `analyze` warns of in either input.
pub fn warnings(before: &Report, after: &Report) -> Vec<String> {
    let [of_before, of_after] = [before, after].map(|report| -> Vec<&String> {
        report.notes.iter().filter(|note| note.kind == NoteKind::Warning).map(|note| &note.text).collect()
    });
    let mut warnings = Vec::new();
    for text in &of_before {
        let side = if of_after.contains(text) { "both runs" } else { "BEFORE" };
        warnings.push(format!("In {side}: {text}"));
    }
    for text in of_after.iter().filter(|text| !of_before.contains(text)) {
        warnings.push(format!("In AFTER: {text}"));
    }
    warnings
}
