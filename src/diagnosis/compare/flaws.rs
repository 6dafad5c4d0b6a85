//! What is wrong with the inputs of a comparison.

use crate::causes::Code;
use crate::diagnosis::NoteKind;
use crate::diagnosis::json::Report;

/// Why the runs cannot be compared, if so. A run that lost some of its work, or never did it, would look faster or
/// slower for that alone.
pub fn ruling_out_comparison(before: &Report, after: &Report) -> Option<&'static str> {
    match (before.has(Code::CudaError), after.has(Code::CudaError)) {
        _ if before.cut_off => Some("BEFORE is cut off or damaged"),
        _ if after.cut_off => Some("AFTER is cut off or damaged"),
        (true, false) => Some("CUDA calls fail in BEFORE"),
        (false, true) => Some("CUDA calls fail in AFTER"),
        // Where the same calls fail in both, both skip the same work.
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
    warnings.extend(of_after.iter().filter(|text| !of_before.contains(text)).map(|text| format!("In AFTER: {text}")));
    warnings
}
